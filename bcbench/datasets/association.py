"""Tests whether one column's values almost determine the label."""

import numpy as np

from bcbench.core.arrays import Array

_MAX_ERROR_RATE = 0.03
_MAX_ERROR_RATIO = 0.25
"""Relative to the error count of the majority-class baseline, so that a rare class must be predicted too."""
_MIN_ROWS_PER_CATEGORY = 3
_MIN_LOG_ODDS = 5.0
_PRESCREEN_ROW_COUNT = 300
_PRESCREEN_ERROR_RATE = 0.1


def is_determined(y: Array, values: Array, column_count: int) -> bool:
    """Return whether a rule on `values` predicts `y` almost without error, and far beyond chance.

    The rule is a class for each distinct value, or for numbers a class for each interval. The significance test
    is minimum description length: the rule and its errors must be much shorter to encode than `y`, after a correction
    for `column_count` tests.

    Args:
        y: Class indices. The rows must be independent, and in random order.
        values: Floats, or categories as text or integers, with none missing.
        column_count: The number of columns that are being tested.
    """
    if len(y) > _PRESCREEN_ROW_COUNT:
        sample = values[:_PRESCREEN_ROW_COUNT]
        category_errors, boundary_count, category_count = _count_errors(y[:_PRESCREEN_ROW_COUNT], sample)
        is_continuous = sample.dtype.kind == "f" and category_count > 0.9 * len(sample) and (sample % 1 > 0).any()
        error_count = boundary_count if is_continuous else min(category_errors, boundary_count)
        if error_count > _PRESCREEN_ERROR_RATE * _PRESCREEN_ROW_COUNT:
            return False
    class_sizes = np.bincount(y)
    class_sizes = class_sizes[class_sizes > 0]
    row_count = len(y)
    class_count = len(class_sizes)
    if class_count < 2:
        return False
    max_errors = min(_MAX_ERROR_RATE * row_count, _MAX_ERROR_RATIO * (row_count - class_sizes.max()))
    # Description lengths, in nats.
    label_length = -(class_sizes * np.log(class_sizes / row_count)).sum()
    max_length = label_length - np.log(column_count) - _MIN_LOG_ODDS
    error_length = np.log(row_count * (class_count - 1))
    category_errors, boundary_count, category_count = _count_errors(y, values)
    fits_categories = (
        category_count * _MIN_ROWS_PER_CATEGORY <= row_count
        and category_errors <= max_errors
        and category_count * np.log(class_count) + category_errors * error_length <= max_length
    )
    fits_intervals = boundary_count - (class_count - 1) <= max_errors and boundary_count * error_length <= max_length
    return bool(fits_categories or fits_intervals)


def _count_errors(y: Array, values: Array) -> tuple[int, float, int]:
    """Return (error_count, boundary_count, category_count) for predicting `y` from `values`.

    `error_count` is for predicting the majority class of each distinct value. `boundary_count` is the number of times
    that `y` changes when sorted by `values`, or infinity if they are not floats. `category_count` is the number of
    distinct values.
    """
    order = np.argsort(values, kind="stable")
    y = y[order]
    values = values[order]
    categories = np.r_[0, np.cumsum(values[1:] != values[:-1])]
    class_count = int(y.max()) + 1
    pair_codes, pair_counts = np.unique(categories * class_count + y, return_counts=True)
    category_starts = np.flatnonzero(np.diff(pair_codes // class_count, prepend=-1))
    correct_count = int(np.maximum.reduceat(pair_counts, category_starts).sum())
    boundary_count = float(np.count_nonzero(np.diff(y))) if values.dtype.kind == "f" else np.inf
    return len(y) - correct_count, boundary_count, len(category_starts)
