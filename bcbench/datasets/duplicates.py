"""Finds rows of a table that are copies of one another.

Different patients often have identical rows if all columns are coarse (have few distinct values), and grouping those
rows would distort the splits. So identical rows are copies only if they are unlikely to match by chance.
A pattern is one distinct combination of values in a row.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from bcbench.core.arrays import Array, Arrays, factorize
from bcbench.core.dataset import Dataset

_MAX_EXPECTED_MATCHES = 0.1
"""For one row: the number of other rows that would match it by chance."""
_MAX_EXPECTED_PAIRS = 0.001
"""For a whole table: the number of pairs of rows that would match by chance."""
_MAX_COARSE_VALUES = 20
_COMMON_NEAR_MATCH_COUNT = 2
"""A pattern with this many near matches is common, so a repeat of it may be due to chance."""
_MIN_OVERSAMPLED_PATTERNS = 8
_PRESCREEN_COLUMN_COUNT = 8


def link_duplicate_rows(dataset: Dataset) -> Dataset:
    """Return the dataset with `duplicate_ids` set, if some rows are copies."""
    duplicate_ids = find_duplicates(dataset.columns, dataset.labels) if dataset.columns else None
    return dataset if duplicate_ids is None else _add_duplicates(dataset, duplicate_ids, "")


def link_partial_duplicates(dataset: Dataset, used_names: Collection[str]) -> Dataset:
    """Extend `duplicate_ids` to rows that are equal in the columns `used_names`, unless a chance match is likely."""
    if not 0 < len(used_names) < len(dataset.columns):
        return dataset
    columns = [dataset.columns[name] for name in used_names]
    pattern_ids = _identify_patterns(columns)
    if pattern_ids is None:
        return dataset
    is_copy = _estimate_match_probabilities(columns, pattern_ids) * len(dataset) ** 2 / 2 < _MAX_EXPECTED_PAIRS
    rows = np.arange(len(dataset))
    previous_ids = rows if dataset.duplicate_ids is None else factorize(dataset.duplicate_ids)
    duplicate_ids = factorize(np.where(is_copy[pattern_ids], pattern_ids, len(dataset) + previous_ids))
    if duplicate_ids.max() == previous_ids.max():
        return dataset
    return _add_duplicates(dataset, duplicate_ids, " in the columns that the models use")


def find_duplicates(columns: Arrays, labels: Array) -> Array | None:
    """Return an id for each row that is equal for copies, or None if there are no copies."""
    values = list(columns.values())
    pattern_ids = _identify_patterns(values)
    if pattern_ids is None:
        return None
    row_count = len(pattern_ids)
    _, first_rows, sizes = np.unique(pattern_ids, return_index=True, return_counts=True)
    is_rare = row_count * _estimate_match_probabilities(values, pattern_ids) < _MAX_EXPECTED_MATCHES
    # Columns are seldom independent, so a pattern is also common if it has many rows, or near matches.
    is_rare &= sizes <= max(20, row_count / 20)
    is_rare &= _count_near_matches([column[first_rows] for column in values]) < _COMMON_NEAR_MATCH_COUNT
    is_copy = is_rare[pattern_ids]
    y = factorize(labels)
    for class_index in _find_oversampled_classes(values, pattern_ids, y):
        is_copy |= np.isin(pattern_ids, pattern_ids[y == class_index])
    duplicate_ids = factorize(np.where(is_copy, first_rows[pattern_ids], np.arange(row_count)))
    return duplicate_ids if duplicate_ids.max() + 1 < row_count else None


def find_shared_rows(columns: Arrays, training_count: int) -> Array:
    """Return the test rows that are copies of training rows, as pairs (test index, training index).

    The first `training_count` rows of `columns` are the training set. Two cohorts are expected to share some coarse
    rows, so a match counts only if it is improbable for the whole table, or if there are far more than expected.
    """
    values = list(columns.values())
    pattern_ids = _identify_patterns(values)
    if pattern_ids is None:
        return np.empty((0, 2), int)
    first_rows = np.unique(pattern_ids, return_index=True)[1]
    training_ids = pattern_ids[:training_count]
    test_ids = pattern_ids[training_count:]
    probabilities = _estimate_match_probabilities(values, pattern_ids)[test_ids]
    is_shared = first_rows[test_ids] < training_count
    # Correlated columns match more often than independent ones, as the matches within the training set show.
    training_match_rate = np.mean(np.bincount(training_ids)[training_ids] > 1)
    expected_count = max(np.minimum(probabilities * training_count, 1).sum(), training_match_rate * len(test_ids))
    if is_shared.sum() <= 3 * expected_count + 5:
        is_shared &= probabilities * training_count * len(test_ids) < _MAX_EXPECTED_PAIRS
        near_match_counts = _count_near_matches([column[first_rows] for column in values])
        is_shared &= near_match_counts[test_ids] < _COMMON_NEAR_MATCH_COUNT
    return np.column_stack([np.flatnonzero(is_shared), first_rows[test_ids[is_shared]]])


def _add_duplicates(dataset: Dataset, duplicate_ids: Array, scope: str) -> Dataset:
    copy_count = int((np.bincount(duplicate_ids)[duplicate_ids] > 1).sum())
    notice = f"{copy_count:,} rows have an identical copy{scope}, and copies stay on one side of every split."
    return replace(dataset, duplicate_ids=duplicate_ids).with_notice(notice)


def _identify_patterns(columns: list[Array]) -> Array | None:
    """Return an id for each row, equal for identical rows and in order of first appearance; None if all rows differ."""
    row_count = len(columns[0])
    numeric_columns = [values for values in columns if values.dtype.kind == "f"][:_PRESCREEN_COLUMN_COUNT]
    # A random projection of a few columns shows cheaply that all rows differ, which is the usual case.
    keys = np.zeros(row_count)
    for weight, values in zip(np.random.default_rng(0).random(len(numeric_columns)), numeric_columns, strict=True):
        keys += weight * np.where(np.isnan(values), 0, values)
    if np.diff(np.sort(keys)).all():
        return None
    rows = np.arange(row_count)
    pattern_ids = factorize(keys)
    for values in columns:
        is_shared = np.bincount(pattern_ids)[pattern_ids] > 1
        rows = rows[is_shared]
        pattern_ids = factorize(pattern_ids[is_shared] * row_count + factorize(values[rows]))
    row_ids = np.arange(row_count)
    row_ids[rows] = row_count + pattern_ids
    row_ids = factorize(row_ids)
    return row_ids if row_ids.max() + 1 < row_count else None


def _estimate_match_probabilities(columns: list[Array], pattern_ids: Array) -> Array:
    """Return, for each pattern id in ascending order, the probability that a row with independent columns has it."""
    first_rows = np.unique(pattern_ids, return_index=True)[1]
    log_probabilities = np.zeros(len(first_rows))
    for column in columns:
        distinct, indices, counts = np.unique(column[first_rows], return_inverse=True, return_counts=True)
        min_probability = 1 / len(first_rows)
        finite = distinct[~np.isnan(distinct)] if column.dtype.kind == "f" else distinct[:0]
        if len(finite) > 1:  # the precision of a measurement limits the chance of a match
            min_probability = min(min_probability, max(np.diff(finite).min() / np.ptp(finite), 1e-15))
        frequencies = (counts[indices] - 1) / max(len(first_rows) - 1, 1)
        log_probabilities += np.log(np.maximum(frequencies, min_probability))
    return np.exp(log_probabilities)


def _count_near_matches(columns: list[Array]) -> Array:
    """Return, for each row, the number of rows that differ from it in one coarse column only. Rows must be distinct."""

    def hash_column(index: int) -> tuple[Array, bool]:
        """Return a random hash of each row's value, and whether the column is coarse."""
        value_codes = factorize(columns[index])
        value_count = value_codes.max() + 1
        value_hashes = np.random.default_rng(index).integers(2**63, size=value_count)
        return value_hashes[value_codes], value_count <= _MAX_COARSE_VALUES

    row_hashes = sum(hash_column(index)[0] for index in range(len(columns)))
    match_counts = np.zeros(len(columns[0]), int)
    for column_hashes, is_coarse in map(hash_column, range(len(columns))):
        if is_coarse:
            partial_codes = factorize(row_hashes - column_hashes)
            match_counts += np.bincount(partial_codes)[partial_codes] - 1
    return match_counts


def _find_oversampled_classes(columns: list[Array], pattern_ids: Array, y: Array) -> list[int]:
    """Return the classes whose rows were copied in bulk, as random oversampling does.

    By chance, only a class's common patterns repeat. After oversampling, its rare patterns repeat too.
    """
    repeat_rates = {}
    expected_rates = {}
    is_replicated = {}
    for class_index in np.unique(y).tolist():
        rows = np.flatnonzero(y == class_index)
        sizes = np.unique(pattern_ids[rows], return_counts=True)[1]
        if len(sizes) >= 2 * _MIN_OVERSAMPLED_PATTERNS:
            probabilities = _estimate_match_probabilities([column[rows] for column in columns], pattern_ids[rows])
            rarer_half = np.argsort(probabilities, kind="stable")[: len(sizes) // 2]
            repeat_rates[class_index] = np.mean(sizes[rarer_half] > 1)
            expected_rates[class_index] = np.mean(probabilities[rarer_half]) * len(sizes)
            is_replicated[class_index] = np.gcd.reduce(sizes) > 1
    lowest_rate = min(repeat_rates.values(), default=0)
    return [
        class_index
        for class_index, rate in repeat_rates.items()
        if is_replicated[class_index] or rate >= max(0.4, 4 * expected_rates[class_index], 3 * lowest_rate)
    ]
