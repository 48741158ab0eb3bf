"""Turns ids into the groups that splits keep together."""

import re

import numpy as np

from bcbench.core.arrays import Array, encode_values, factorize
from bcbench.core.errors import BcbenchError, format_truncated_list
from bcbench.core.source import GroupPattern
from bcbench.datasets.missing import MISSING_WORDS
from bcbench.datasets.normalization import format_count, normalize_values, unify_spellings
from bcbench.datasets.problems import DataError, Problem

UNKNOWN_GROUP_PREFIX = "unknown, row "
"""The prefix of the group that a row with no patient forms by itself."""
_MISSING_IDS = MISSING_WORDS | {"-", "none", "unknown"}
_MAX_MISSING_FRACTION = 0.1


def is_grouping_disabled(group: object) -> bool:
    """Return whether a `group` setting says that there are no groups."""
    return isinstance(group, str) and group.strip().lower() == "none"


def extract_groups(values: Array, pattern: str) -> Array:
    """Return the first capture group that matched in each value, or the whole match if `pattern` has no group.

    An empty value stays empty.
    """
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise BcbenchError(f"group: the pattern '{pattern}' is not a regular expression: {error}.") from error
    distinct, indices = encode_values(values)
    groups = []
    for value in distinct.tolist():
        match = compiled.search(value)
        captures = () if match is None else match.groups() or (match[0],)
        group = next((capture for capture in captures if capture is not None), "")
        if value and not group:
            raise BcbenchError(
                f"group: the pattern '{pattern}' finds nothing in \"{value}\". It must match all values."
            )
        groups.append(group)
    return np.array(groups)[indices]


def unify_ids(ids: Array) -> Array:
    """Return ids in one spelling for each patient, and "" for a missing one.

    Letter case, spacing and leading zeros are ignored, since a spreadsheet turns 000107 into 107.
    """
    import pyarrow as pa
    import pyarrow.compute as pc

    if _are_plain_integers(ids):
        return ids
    distinct, indices = encode_values(ids)
    keys = normalize_values(pa.array(distinct.tolist(), pa.string()))
    is_missing = np.asarray(pc.is_in(keys, pa.array(sorted(_MISSING_IDS))))
    keys = pc.replace_substring_regex(keys, r"(^|[^\d.,])0+(\d)", r"\1\2")
    return np.where(is_missing, "", distinct[unify_spellings(keys, np.bincount(indices))])[indices]


def build_groups(
    ids: Array, grouping: GroupPattern, row_numbers: Array, noun: str, requires_ids: bool = True
) -> tuple[Array, list[str]]:
    """Return each sample's group, and notices.

    Args:
        ids: The values of `grouping.column`, or the paths of images if that is None.
        row_numbers: Each sample's number, used in the name of its group if it has no id.
        noun: "row" or "image", for messages.
        requires_ids: Whether to raise if many ids are missing, which suggests merged cells in a spreadsheet.
    """
    groups = unify_ids(ids if grouping.pattern is None else extract_groups(ids, grouping.pattern))
    origin = "their paths" if grouping.column is None else f'column "{grouping.column}"'
    is_missing = groups == ""
    missing_samples = format_count(is_missing.sum(), noun)
    if requires_ids and is_missing.mean() > _MAX_MISSING_FRACTION:
        message = (
            f"{origin} has {missing_samples} with no patient, so a patient could be on both sides of a split. Fill it "
            f"in everywhere (undo merged cells), unless every {noun} is a different patient."
        )
        raise DataError(Problem(message, {"group": "none"}))
    names = encode_values(groups[~is_missing])[0]
    if len(names) == 1 and len(groups) > 1 and not is_missing.any():
        message = (
            f'{origin} has the one value "{names[0]}" in every {noun}, so it cannot separate patients. Restore the '
            f"ids, unless every {noun} is a different patient."
        )
        raise DataError(Problem(message, {"group": "none"}))
    summary = format_count(len(names), "group")
    if grouping.pattern is not None:
        ellipsis = ", ..." if len(names) > 4 else ""
        summary += f" ({format_truncated_list(names[:4], 4)}{ellipsis})"
    notices = [f"splits are grouped by {origin}: {summary} in {format_count(len(ids), noun)}."]
    if is_missing.any():
        notices.append(f"{missing_samples} with no patient: each is a group of its own.")
        groups = np.where(is_missing, np.strings.add(UNKNOWN_GROUP_PREFIX, row_numbers.astype(str)), groups)
    return groups, notices


def encode_groups(ids: Array) -> Array:
    """Return an integer for each id, from 0. Each missing id gets its own."""
    is_missing = ids == ""
    return factorize(np.where(is_missing, -1 - np.arange(len(ids)), factorize(ids)) if is_missing.any() else ids)


def is_nested(inner_codes: Array, outer_codes: Array) -> bool:
    """Return whether each inner group lies within one outer group."""
    outer_by_inner = np.zeros(inner_codes.max() + 1, int)
    outer_by_inner[inner_codes] = outer_codes
    return bool((outer_by_inner[inner_codes] == outer_codes).all())


def _are_plain_integers(ids: Array) -> bool:
    """Return whether every id is empty, or ASCII digits with no leading zero."""
    characters = np.ascontiguousarray(ids).view(np.uint32).reshape(len(ids), ids.itemsize // 4)
    is_digit_or_padding = (characters - ord("0") <= 9) | (characters == 0)
    return bool(is_digit_or_padding.all() and not characters[characters[:, 0] == ord("0"), 1:].any())
