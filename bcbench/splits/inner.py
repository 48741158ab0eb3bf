"""Splits within the training samples of one outer fold. No test sample is used."""

import numpy as np

from bcbench.core.arrays import Array, factorize
from bcbench.splits.partition import partition_rows, select_holdout
from bcbench.splits.protocol import InnerProtocol

NO_VALIDATION_FOLD = -1
"""The inner fold id of a sample that is never validated on."""

_STACKING_FOLD_COUNT = 3


def assign_inner_folds(strata: Array, split_group_ids: Array, inner: InnerProtocol, seed: int) -> tuple[Array, Array]:
    """Return each sample's inner fold, and its stacking fold, which is used to cross-fit ensembles.

    With several inner folds these are the same. A single inner holdout is split again for the ensembles.
    """
    rng = np.random.default_rng([seed, 2])
    if inner.folds:
        fold_ids = _assign_folds(strata, split_group_ids, inner.folds, rng)
        return fold_ids, fold_ids
    is_validation = select_holdout(strata, split_group_ids, inner.holdout or 0, rng)
    inner_fold_ids, stacking_fold_ids = np.full((2, len(strata)), NO_VALIDATION_FOLD)
    if is_validation.any() and not is_validation.all():
        inner_fold_ids[is_validation] = 0
        stacking_fold_ids[is_validation] = _assign_folds(
            strata[is_validation], split_group_ids[is_validation], _STACKING_FOLD_COUNT, rng
        )
    return inner_fold_ids, stacking_fold_ids


def subsample(strata: Array, split_group_ids: Array, fraction: float, seed: int) -> Array:
    """Return the indices of about `fraction` of each stratum, in whole groups."""
    if fraction >= 1:
        return np.arange(len(strata))
    return np.flatnonzero(select_holdout(strata, split_group_ids, fraction, np.random.default_rng([seed, 3])))


def _assign_folds(strata: Array, split_group_ids: Array, max_fold_count: int, rng: np.random.Generator) -> Array:
    fold_count = min(max_fold_count, len(np.unique(split_group_ids)))
    if fold_count < 2:
        return np.full(len(strata), NO_VALIDATION_FOLD)
    return factorize(partition_rows(strata, split_group_ids, [1 / fold_count] * fold_count, rng))
