"""The spellings of a missing value, in lower case, and the numeric codes that often stand for one."""

import string

import numpy as np

from bcbench.core.arrays import Array, Arrays

_SPREADSHEET_ERRORS = {"#n/a", "#nv", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"}
_EXPORT_MARKERS = {
    *("'--", "[not available]", "[not applicable]", "[not evaluated]", "[not reported]", "[not completed]"),
    *("[unknown]", "[discrepancy]", "[pending]", "[redacted]"),
}
_EXTENDED_MISSING_VALUES = {f".{letter}" for letter in string.ascii_lowercase + "_"}  # Stata and SAS

MISSING_WORDS = frozenset(
    {"", "?", "na", "n/a", "n.a.", "nan", "nat", "null", "<na>", "\\n"}
    | _SPREADSHEET_ERRORS
    | _EXPORT_MARKERS
    | _EXTENDED_MISSING_VALUES
)
"""Missing in any column."""
MISSING_NUMBER_WORDS = MISSING_WORDS | {
    *("-", "--", "\u2013", "\u2014", ".", "none", "missing", "unknown"),
    *("not available", "not applicable", "not reported"),
}
"""Missing among numbers and dates. In a categorical column, the additional words may be categories."""

_POSITIVE_CODES = {
    *(9, 77, 88, 97, 98, 99, 99.9, 99.99, 777, 888, 997, 998, 999, 999.9, 999.99, 7777, 8888, 9997, 9998, 9999),
    *(9999.9, 99998, 99999, 999999, 9999999, 99999999),
}
_CODES = frozenset({*_POSITIVE_CODES, *(-code for code in _POSITIVE_CODES), -1, -7, -8})
_MIN_GAP_RATIO = 3
_MIN_MEASUREMENT_VALUES = 10
_MIN_LARGE_CODE = 777
"""A smaller code, such as 99, is a more plausible measurement, so it needs a larger gap to the other values."""
_SIMILAR_COLUMN_COUNTS = (30, 1000)
"""If 30 other columns have a maximum near a code, one row may equal the code by chance; if 1000 do, two rows may."""


def find_table_missing_codes(columns: Arrays) -> dict[str, list[float]]:
    """Return the missing codes of each numeric column that has some, corrected for the number of columns."""
    suspect_names = {name for name, values in columns.items() if find_missing_codes(values)}
    if not suspect_names:
        return {}
    other_maxima = np.array([np.fmax.reduce(values) for name, values in columns.items() if name not in suspect_names])
    codes = {
        name: find_missing_codes(values, other_maxima) for name, values in columns.items() if name in suspect_names
    }
    return {name: column_codes for name, column_codes in codes.items() if column_codes}


def find_missing_codes(values: Array, other_maxima: Array | None = None) -> list[float]:
    """Return the values such as 999 and -99 that lie so far outside the rest of a column that they must be codes.

    Args:
        other_maxima: The maximum of each of the table's other columns. The more of them are near a code, the likelier
            it is that some column's maximum equals the code by chance, and the more rows must have it.
    """
    if not len(values) or {float(np.fmin.reduce(values)), float(np.fmax.reduce(values))}.isdisjoint(_CODES):
        return []
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    # A column may have several codes, such as 998 and 999, so strip all candidates from both ends of `distinct`.
    start = 0
    stop = len(distinct)
    while start < stop and distinct[start] < 0 and distinct[start] in _CODES:
        start += 1
    while start < stop and distinct[stop - 1] > 0 and distinct[stop - 1] in _CODES:
        stop -= 1
    if stop - start < 2:
        return []
    codes = []
    for index in range(stop, len(distinct)):
        row_count = int(counts[index:].sum()) - _count_chance_rows(distinct[index], other_maxima)
        if row_count > 0 and _is_outlying_code(distinct[index], row_count, distinct[start:index]):
            codes += distinct[index:].tolist()
            break
    for index in reversed(range(start)):
        if _is_outlying_code(distinct[index], int(counts[: index + 1].sum()), distinct[index + 1 : stop]):
            codes += distinct[: index + 1].tolist()
            break
    return codes


def _count_chance_rows(code: float, other_maxima: Array | None) -> int:
    if other_maxima is None:
        return 0
    similar_count = np.count_nonzero((other_maxima >= code / 2) & (other_maxima <= 2 * code))
    return int(np.searchsorted(_SIMILAR_COLUMN_COUNTS, similar_count, side="right"))


def _is_outlying_code(code: float, row_count: int, other_values: Array) -> bool:
    """`other_values` are the column's sorted distinct values, and lie on one side of `code`."""
    value_range = other_values[-1] - other_values[0]
    gap = np.abs(other_values[[0, -1]] - code).min()
    if code == -1:  # also an ordinary value of a score or a difference
        return bool(other_values[0] >= 0 and row_count >= 2 and _has_isolated_minimum(other_values, gap))
    if code < 0 <= other_values[0]:
        return True
    if abs(code) < _MIN_LARGE_CODE:
        return bool(gap >= _MIN_GAP_RATIO * value_range and (row_count >= 2 or abs(code) > 9))
    return bool(gap >= value_range or (row_count >= 3 and gap >= value_range / 10))


def _has_isolated_minimum(other_values: Array, gap: float) -> bool:
    return len(other_values) > _MIN_MEASUREMENT_VALUES and gap > _MIN_GAP_RATIO * np.median(np.diff(other_values))
