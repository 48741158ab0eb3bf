"""Outer folds. They depend only on the seed, the samples and the protocol."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bcbench.core.arrays import Array, factorize
from bcbench.core.dataset import Dataset
from bcbench.core.errors import BcbenchError, format_truncated_list
from bcbench.splits.fold_file import read_folds
from bcbench.splits.partition import partition_rows, select_holdout
from bcbench.splits.protocol import MAX_FOLD_COUNT, Protocol, Split

type _TestMasks = Iterator[tuple[int, int, Array]]
"""The repeat, the fold number and a mask of the test samples, for each fold."""


@dataclass(frozen=True, eq=False)
class Fold:
    """One division of a dataset.

    Attributes:
        train: The indices of the training samples.
        test: The indices of the test samples.
        training_fraction: Below 1 for a point of a learning curve.
        keeps_models: Whether fitted models are stored, for export or explanation, and not only their predictions.
    """

    repeat: int
    fold: int
    train: Array
    test: Array
    training_fraction: float = 1.0
    keeps_models: bool = False

    def derive_seed(self, study_seed: int) -> int:
        """Return the seed of everything that is fitted in this fold. It fits in a signed 32-bit integer."""
        return int(np.random.SeedSequence([study_seed, self.repeat, self.fold, 1]).generate_state(1)[0] >> 1)


def get_split_group_ids(dataset: Dataset, protocol: Protocol) -> Array:
    """Return an id for each sample. Samples with equal ids are never divided between training and test."""
    return np.arange(len(dataset)) if protocol.group == "none" else dataset.split_group_ids


def make_outer_folds(
    dataset: Dataset, strata: Array, protocol: Protocol, seed: int, external_count: int = 0
) -> tuple[list[Fold], list[str]]:
    """Return the folds, and any notices.

    Args:
        strata: An integer for each sample. Random splits keep the proportion of each stratum.
        external_count: With `split: {test: OTHER}`, the number of samples at the end that are OTHER's.
    """
    split_group_ids = get_split_group_ids(dataset, protocol)
    split = protocol.split
    if split.folds or split.holdout:
        test_masks = _iter_random_test_masks(strata, split_group_ids, split, seed)
    elif split.file:
        test_masks = read_folds(split.file, dataset, keeps_groups=protocol.keeps_groups(dataset))
    elif split.test:
        test_masks = iter([(0, 0, np.arange(len(dataset)) >= len(dataset) - external_count)])
    else:
        test_masks = _iter_leave_out_masks(dataset, split)
    folds = []
    max_withheld_count = 0
    for repeat, fold_number, is_test in test_masks:
        if not is_test.any():
            raise BcbenchError(f"fold {fold_number} has no test samples. Use fewer folds, or a larger holdout.")
        # In a split that the user defines, a patient or a duplicate may be in both the training and test sets.
        is_withheld = ~is_test & np.isin(split_group_ids, split_group_ids[is_test])
        max_withheld_count = max(max_withheld_count, int(is_withheld.sum()))
        folds.append(Fold(repeat, fold_number, np.flatnonzero(~is_test & ~is_withheld), np.flatnonzero(is_test)))
    if not max_withheld_count:
        return folds, []
    reason = "they share a patient or content with test samples"
    return folds, [f"up to {max_withheld_count:,} samples per fold are excluded from training: {reason}."]


def _iter_random_test_masks(strata: Array, split_group_ids: Array, split: Split, seed: int) -> _TestMasks:
    for repeat in range(split.repeats):
        rng = np.random.default_rng([seed, repeat])
        if split.holdout:
            yield repeat, 0, select_holdout(strata, split_group_ids, split.holdout, rng)
        elif split.folds:
            fold_ids = partition_rows(strata, split_group_ids, [1 / split.folds] * split.folds, rng)
            yield from ((repeat, fold_number, fold_ids == fold_number) for fold_number in range(split.folds))


def _iter_leave_out_masks(dataset: Dataset, split: Split) -> _TestMasks:
    if split.leave_out:
        values = dataset.get_column_text(split.leave_out)
        if (values == "").any():
            samples = format_truncated_list(dataset.samples[values == ""])
            raise BcbenchError(f'column "{split.leave_out}" is empty for samples {samples}. Fill it in.')
    else:  # without patients, each sample is a group, together with its duplicates
        values = dataset.split_group_ids if dataset.groups is None else dataset.groups
    fold_ids = factorize(values)
    fold_count = fold_ids.max() + 1
    if not 2 <= fold_count <= MAX_FOLD_COUNT:
        raise BcbenchError(
            f"this makes {fold_count:,} folds, and there must be 2 to {MAX_FOLD_COUNT:,}. Use {{folds: 5}}."
        )
    return ((0, fold_number, fold_ids == fold_number) for fold_number in range(fold_count))
