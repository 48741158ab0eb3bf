"""Tests whether rows that share a value are more alike than chance allows, as the rows of one patient are.

Pairs of rows with equal values are compared with pairs whose values are adjacent in sorted order. For a measurement,
both kinds of pair are about equally similar. For an id, whose order means nothing, only the equal pairs are similar.
"""

from dataclasses import dataclass

import numpy as np

from bcbench.core.arrays import Array, factorize

_MAX_PAIR_COUNT = 500
_MIN_KAPPA = 0.8
_MIN_NEGATIVE_LOG_P = 6.0
_CLOSE_QUANTILE = 0.2
_MIN_CLOSE_FRACTION = 0.75


@dataclass(frozen=True)
class RowPairs:
    """Pairs of rows from different split groups, as indices of shape (pair_count, 2) in random order.

    Attributes:
        equal: The pairs with equal values.
        adjacent: The pairs whose values are adjacent in sorted order.
        repeated_value_count: The number of values that occur in several split groups.
    """

    equal: Array
    adjacent: Array
    repeated_value_count: int


def pair_rows(values: Array, split_group_ids: Array, rows: Array) -> RowPairs:
    """Pair `rows`, which are in random order, that have equal or adjacent `values` and different `split_group_ids`."""
    value_codes = factorize(values[rows])
    keys = value_codes * len(split_group_ids) + split_group_ids[rows]
    first_indices = np.sort(np.unique(keys, return_index=True)[1])
    rows = rows[first_indices]  # one row for each split group and value
    order = np.argsort(values[rows], kind="stable")
    pairs = np.column_stack([rows[order[:-1]], rows[order[1:]]])[np.argsort(order[:-1])]
    pairs = pairs[split_group_ids[pairs[:, 0]] != split_group_ids[pairs[:, 1]]]
    is_equal = values[pairs[:, 0]] == values[pairs[:, 1]]
    repeated_value_count = len(np.unique(values[pairs[is_equal, 0]]))
    return RowPairs(pairs[is_equal][:_MAX_PAIR_COUNT], pairs[~is_equal][:_MAX_PAIR_COUNT], repeated_value_count)


def has_close_features(features: Array, is_compared: Array, pairs: RowPairs) -> bool:
    """Return whether `pairs.equal` are much closer in feature space than `pairs.adjacent`.

    `features` holds z-scores of shape (row_count, feature_count), and `is_compared` is a mask of its columns.
    """
    if is_compared.sum() < 2:
        return False
    equal_distances, adjacent_distances = (
        np.abs(features[rows[:, 0]] - features[rows[:, 1]]) @ is_compared for rows in (pairs.equal, pairs.adjacent)
    )
    limit = min(np.quantile(adjacent_distances, _CLOSE_QUANTILE), np.median(adjacent_distances) / 2)
    return bool(np.mean(equal_distances < limit) >= _MIN_CLOSE_FRACTION)


def has_equal_labels(y: Array, pairs: RowPairs, test_count: int, skip_adjacent_check: bool = False) -> bool:
    """Return whether equal values imply equal class indices `y`, corrected for `test_count` such tests.

    If adjacent values also have equal labels, the column is a measurement, and the result is False.
    `skip_adjacent_check` disables that check.
    """
    agrees = y[pairs.equal[:, 0]] == y[pairs.equal[:, 1]]
    if not len(agrees):
        return False
    chance = ((np.bincount(y) / len(y)) ** 2).sum()
    if not skip_adjacent_check:
        adjacent_agreement = np.mean(y[pairs.adjacent[:, 0]] == y[pairs.adjacent[:, 1]])
        if adjacent_agreement > (1 + chance) / 2:
            return False
        chance = max(adjacent_agreement, chance)
    # At most k disagreements in n pairs have a probability of about n**k * chance**(n - k) or less.
    negative_log_p = -agrees.sum() * np.log(chance) - (~agrees).sum() * np.log(len(agrees))
    is_significant = negative_log_p >= np.log(test_count) + _MIN_NEGATIVE_LOG_P
    return bool(is_significant and agrees.mean() - chance >= _MIN_KAPPA * (1 - chance))


def has_consistent_labels(group_codes: Array, y: Array, test_count: int) -> bool:
    """Return whether the rows of a group share their class, far beyond chance."""
    rows = np.random.default_rng(0).permutation(len(y))
    return has_equal_labels(y, pair_rows(group_codes, np.arange(len(y)), rows), test_count, skip_adjacent_check=True)
