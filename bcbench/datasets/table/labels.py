"""A table's label column."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bcbench.core.arrays import Array, encode_values
from bcbench.core.errors import BcbenchError, format_truncated_list
from bcbench.core.source import Source
from bcbench.datasets.filters import describe_filter, match_rows
from bcbench.datasets.missing import MISSING_NUMBER_WORDS, MISSING_WORDS, find_missing_codes
from bcbench.datasets.normalization import (
    format_count,
    normalize_value,
    parse_number,
    sort_naturally,
    split_words,
    unify_spellings,
)
from bcbench.datasets.positive import is_recognized_class_name
from bcbench.datasets.problems import Problem
from bcbench.datasets.table.cells import Cells
from bcbench.datasets.table.parsing.grid import convert_to_text, is_text
from bcbench.datasets.table.settings import TableSettings

MAX_CLASS_COUNT = 200
_MAX_NUMERIC_CLASS_COUNT = 20
_MAX_GUESSED_CLASS_COUNT = 20
_LABEL_NAMES = ("label", "target", "diagnosis", "class", "classification", "outcome", "status", "y")
_AMBIGUOUS_WORDS = {"na", "none", "-", "null", "unknown", "missing"}
"""Words that may name a class, or mean that the label is missing."""


def read_labels(
    cells: Cells, name: str, missing: Sequence[str] | None, source: Source
) -> tuple[Array, list[str], dict[str, int]]:
    """Return each row's label, or "" for none; notices; and the number of unlabelled rows by reason for exclusion.

    Args:
        missing: More values that mean no label. With an empty list, only "" and "?" are missing.
        source: The settings. A class in `positive` or `labels` is never read as missing, and an unlabelled row that
            fails `where` is counted as filtered out.
    """
    named_classes = [*filter(None, [source.positive]), *chain.from_iterable(source.labels.values())]
    distinct, indices = encode_values(cells.get_text(name))
    counts = np.bincount(indices)
    keys = list(map(normalize_value, distinct.tolist()))
    spellings = distinct[unify_spellings(pa.array(keys), counts)]
    missing_keys = {"", "?"}
    if missing is None or missing:
        missing_keys |= _infer_missing_labels(keys, counts) | set(map(normalize_value, missing or ()))
        if "na" in keys and _is_na_missing_elsewhere(cells, name):
            missing_keys.add("na")
    missing_keys -= set(map(normalize_value, named_classes))
    is_missing = np.array([key in missing_keys for key in keys])
    classes = sorted(set(spellings[~is_missing].tolist()))
    if not classes:
        raise BcbenchError(f'{cells.source_name}: column "{name}" has no labels in it. Check `label`.')
    if len(classes) > max(min(MAX_CLASS_COUNT, len(cells) / 2), 10) and not named_classes:
        raise BcbenchError(
            f'{cells.source_name}: column "{name}" has {len(classes):,} different values in {len(cells):,} rows '
            f"({format_truncated_list(classes, 3)}), so it holds no classes. Check `label`."
        )
    respelled = np.flatnonzero((distinct != spellings) & ~is_missing)
    notices = [f'label "{distinct[index]}" is read as "{spellings[index]}".' for index in respelled]
    unlabelled_rows = np.flatnonzero(is_missing[indices])
    eligible_rows = _filter_rows(cells, unlabelled_rows, source.where)
    exclusions = {
        describe_filter(source.where): len(unlabelled_rows) - len(eligible_rows),
        "with no label": len(eligible_rows),
    }
    if len(eligible_rows):
        markers = format_truncated_list(
            f'"{text}"' if text else "empty" for text in np.unique(distinct[indices[eligible_rows]])
        )
        hint = " If that is a class, set `missing: []`." if _AMBIGUOUS_WORDS & missing_keys & set(keys) else ""
        notices.append(f"left out {format_count(len(eligible_rows), 'row')} with no label ({markers}).{hint}")
    if missing is None:
        ambiguous_classes = [text for text in classes if normalize_value(text) in MISSING_NUMBER_WORDS]
        notices += [
            f'"{text}" is a class. If it means no label, set `missing: ["{text}"]`.' for text in ambiguous_classes
        ]
    return np.where(is_missing, "", spellings)[indices], notices, exclusions


def get_class_codes(cells: Cells, name: str, classes: list[str]) -> list[str] | None:
    """Return the code of each class, if the label column `name` holds SPSS or Stata value labels."""
    if name not in cells.value_labels:
        return None
    codes_by_label = {label: code for code, label in reversed(cells.value_labels[name].items())}
    return [codes_by_label[label] for label in classes]


def check_numeric_label(cells: Cells, name: str, classes: list[str], y: Array, source: TableSettings) -> list[Problem]:
    """Return a problem if a numeric label has a code for missing, or so many values that it may be a measurement.

    `y` holds each row's index into `classes`.
    """
    numbers = [parse_number(text) for text in get_class_codes(cells, name, classes) or classes]
    if None in numbers or name in map(cells.resolve_name, source.categories) or source.labels:
        return []
    if len(classes) <= _MAX_NUMERIC_CLASS_COUNT or name in cells.categorical:
        is_filtered = any(key.lower() == "label" or cells.find_name(key) == name for key in source.where)
        return [] if is_filtered else _find_missing_code_problems(cells, name, np.array(numbers)[y])
    first, *_, last = sort_naturally(classes)
    message = (
        f'{cells.source_name}: the label "{name}" has {len(classes)} different numbers, from {first} to '
        f"{last}, so it looks like a measurement. Choose another `label`, or merge its values with `labels`, unless "
        "each is a class."
    )
    return [Problem(message, {"categories": [name]})]


def guess_label(cells: Cells) -> str:
    """Return the likeliest label among the columns with few distinct values.

    In order of priority: one that is named like a label, the only text column of a file with no header, and the last
    column of the file.
    """
    values = {name: convert_to_text(pc.unique(column)) for name, column in cells.columns.items()}
    max_count = min(_MAX_GUESSED_CLASS_COUNT, len(cells) / 2)
    candidates = [name for name, distinct in values.items() if 2 <= len(distinct) <= max_count]
    for label_name in _LABEL_NAMES:
        for name in candidates:
            if split_words(name) == [label_name]:
                return name
    text_candidates = [
        name
        for name in candidates
        if any(text.isalpha() and text.casefold() not in MISSING_NUMBER_WORDS for text in values[name].to_pylist())
    ]
    if len(text_candidates) == 1 and not cells.has_header:
        return text_candidates[0]
    if cells.names[-1] in candidates:
        return cells.names[-1]
    hint = f" These have few values: {format_truncated_list(candidates, 10)}." if candidates else ""
    raise BcbenchError(f"{cells.source_name}: give the column that holds the classes, with --label.{hint}")


def _find_missing_code_problems(cells: Cells, name: str, values: Array) -> list[Problem]:
    codes = find_missing_codes(values)
    if not codes:
        return []
    is_code = np.isin(values, codes)
    numbers = [int(code) if code.is_integer() else code for code in codes]
    message = (
        f"{cells.format_location(int(is_code.argmax()), name)}: the label {format_truncated_list(numbers)} looks like "
        f"a code for missing, and not a class. It is in {is_code.sum():,} of {len(values):,} rows."
    )
    return [Problem(message, {"missing": [{name: numbers}]}, {"categories": [name]})]


def _is_na_missing_elsewhere(cells: Cells, label_name: str) -> bool:
    """Return whether another column has NA among numbers, where it can only mean missing."""
    for name, column in cells.columns.items():
        if name != label_name and is_text(column) and pc.any(pc.equal(column, "NA")).as_py():
            values = [
                value for value in pc.unique(column).to_pylist() if normalize_value(value) not in MISSING_NUMBER_WORDS
            ]
            if 2 * sum(parse_number(value) is not None for value in values) > len(values):
                return True
    return False


def _filter_rows(cells: Cells, rows: Array, where: Mapping[str, Any]) -> Array:
    if not len(rows):
        return rows
    for reference, condition in where.items():
        name = cells.find_name(reference)
        if name is not None:
            rows = rows[match_rows(cells.get_text(name)[rows], reference, condition)]
        elif reference.lower() == "label":
            rows = rows[:0]
    return rows


def _infer_missing_labels(keys: list[str], counts: Array) -> set[str]:
    """Return the label keys that mean missing. NA may be North America, and None may be the class with no disease."""
    sizes: Counter[str] = Counter()
    for key, count in zip(keys, counts, strict=True):
        sizes[key] += count
    class_sizes = {key: size for key, size in sizes.items() if key not in MISSING_NUMBER_WORDS}
    ambiguous_keys = _AMBIGUOUS_WORDS & set(sizes)
    if len(class_sizes) < 2:
        return set(MISSING_NUMBER_WORDS - ambiguous_keys)
    if all(parse_number(key) is not None for key in class_sizes):
        return set(MISSING_NUMBER_WORDS)
    is_complete_pair = len(class_sizes) == 2 and any(map(is_recognized_class_name, class_sizes))
    min_size = min(class_sizes.values()) / 2
    class_keys = {
        key
        for key in ambiguous_keys
        if key not in MISSING_WORDS | {"-"} or (not is_complete_pair and sizes[key] >= min_size)
    }
    return set(MISSING_NUMBER_WORDS - class_keys)
