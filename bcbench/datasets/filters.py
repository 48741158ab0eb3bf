"""A source's `where` setting: which values of a column it keeps."""

from collections.abc import Mapping
from itertools import compress
from typing import Any

import numpy as np

from bcbench.core.arrays import Array
from bcbench.core.errors import BcbenchError
from bcbench.datasets.normalization import find_matching_values, parse_number

_BOUNDS = {"min": np.greater_equal, "low": np.greater_equal, "max": np.less_equal, "high": np.less_equal}


def describe_filter(where: Mapping[str, Any]) -> str:
    """Return the reason for the exclusions of a filter, as in `outside the filter (site A or B; age at least 18)`."""
    conditions = []
    for column, condition in where.items():
        if isinstance(condition, dict):
            relations = {key: "at least" if str(key).lower() in ("min", "low") else "at most" for key in condition}
            text = " and ".join(f"{relations[key]} {bound}" for key, bound in condition.items())
        else:
            text = " or ".join("empty" if value is None else str(value) for value in list_values(condition))
        conditions.append(f"{column} {text}")
    return f"outside the filter ({'; '.join(conditions)})"


def list_values(condition: Any) -> list[Any]:
    """Return the accepted values of a condition that is one value or a list."""
    return list(condition) if isinstance(condition, list | tuple) else [condition]


def match_rows(texts: Array, column: str, condition: Any) -> Array:
    """Return a mask of the `texts` that meet a condition. An empty selection is not an error here."""
    distinct = np.unique(texts).tolist()
    if isinstance(condition, dict):
        matches = select_range([text for text in distinct if parse_number(text) is not None], column, condition)
    else:
        matches = [
            text
            for value in list_values(condition)
            for text in find_matching_values("" if value is None else value, distinct)
        ]
    return np.isin(texts, matches)


def select_range(distinct: list[str], column: str, bounds: Mapping[Any, object]) -> list[str]:
    """Return those of a column's `distinct` values that lie within `bounds`."""
    texts = [text for text in distinct if text]
    try:
        numbers = np.array([parse_number(text) or float(text.replace(",", ".")) for text in texts])
    except ValueError as error:
        raise BcbenchError(f"where: {column} is not all numbers, so it takes no range. List its values.") from error
    is_in_range = np.ones(len(texts), bool)
    for key, bound in bounds.items():
        if str(key).lower() not in _BOUNDS or not isinstance(bound, int | float):
            raise BcbenchError(f"where: write a range of {column} as {{min: 18, max: 65}}, not with {key}: {bound}.")
        is_in_range &= _BOUNDS[key.lower()](numbers, bound)
    return list(compress(texts, is_in_range))
