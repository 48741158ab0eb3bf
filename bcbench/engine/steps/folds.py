"""The fold data that a step reads: the rows, and the training targets. No test target is in the store."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from bcbench.core.arrays import Array, Ragged
from bcbench.core.metric import Metric
from bcbench.core.training import Training
from bcbench.engine.store import Key, Store
from bcbench.splits.inner import NO_VALIDATION_FOLD
from bcbench.tasks.base import Task


@dataclass(frozen=True)
class TrainingRows:
    """Training rows of a feature block, or the images or patients that they are aggregated to.

    Attributes:
        row_indices: Each row's index in a feature block.
        is_original: False for an augmented copy.
        inner_fold_ids: The inner fold that validates on each row.
        stacking_fold_ids: Replaces `inner_fold_ids` for a learner fitted on other learners' out-of-fold predictions.
    """

    row_indices: Array
    sample_indices: Array
    is_original: Array
    y: Array
    split_group_ids: Array
    inner_fold_ids: Array
    stacking_fold_ids: Array

    def __len__(self) -> int:
        return len(self.row_indices)

    def __getitem__(self, rows: Array) -> TrainingRows:
        return TrainingRows(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def validation_rows(self) -> TrainingRows:
        """The rows that get an out-of-fold prediction."""
        return self[self.is_original & (self.inner_fold_ids != NO_VALIDATION_FOLD)]


@dataclass(frozen=True)
class FoldData:
    """The data that `FoldReference.load` returns.

    `layout` has shape (row_count, 3): the sample index, tile index and augmentation index of each feature row.
    """

    training_rows: TrainingRows
    test_row_indices: Array
    test_sample_indices: Array
    layout: Array
    task: Task
    seed: int

    def make_training(
        self, rows: TrainingRows, x: Any, metric: Metric | None = None, checkpoint_directory: Path | None = None
    ) -> Training:
        output_count = self.task.output_count
        return Training(
            x, rows.y, output_count, rows.split_group_ids, rows.is_original, self.seed, metric, checkpoint_directory
        )

    def pack_sample_mask(self, sample_indices: Array) -> Array:
        """Return one bit for each sample of the dataset. Each step that fits records such a mask for the audit."""
        mask = np.zeros(self.layout[-1, 0] + 1, bool)
        mask[sample_indices] = True
        return np.packbits(mask)


@dataclass(frozen=True)
class FoldReference:
    """The store keys and settings that identify a fold in a step's cache key.

    `tile_index_key` is None unless images are tiled.
    """

    fold_key: Key
    task: Task
    tile_index_key: Key | None = None
    copy_count: int = 1

    def load(self, store: Store) -> FoldData:
        entry = store.read(self.fold_key)
        arrays = entry.arrays
        sample_count = entry.info["sample_count"]
        if self.tile_index_key is None:
            tile_counts = np.ones(sample_count, int)
        else:
            tile_counts = store.read(self.tile_index_key).arrays["tile_counts"]
        layout = build_row_layout(tile_counts, self.copy_count)
        sample_indices = layout[:, 0]
        is_original = layout[:, 2] == 0
        training_positions = np.full(sample_count, -1)
        training_positions[arrays["train"]] = np.arange(len(arrays["train"]))
        is_test_sample = np.zeros(sample_count, bool)
        is_test_sample[arrays["test"]] = True
        train = np.flatnonzero(training_positions[sample_indices] >= 0)
        test = np.flatnonzero(is_test_sample[sample_indices] & is_original)
        positions = training_positions[sample_indices[train]]
        per_sample_names = ("y", "split_group_ids", "inner_fold_ids", "stacking_fold_ids")
        per_sample_arrays = {name: arrays[name][positions] for name in per_sample_names}
        rows = TrainingRows(train, sample_indices[train], is_original[train], **per_sample_arrays)
        return FoldData(rows, test, sample_indices[test], layout, self.task, entry.info["seed"])


def build_row_layout(tile_counts: Array, copy_count: int) -> Array:
    """Return the sample, tile and copy of each row, in the order that every feature block has."""
    tiles = Ragged(np.arange(tile_counts.sum()), tile_counts)
    samples_and_tiles = np.column_stack([tiles.row_indices, tiles.values - tiles.offsets[tiles.row_indices]])
    copies = np.tile(np.arange(copy_count), len(samples_and_tiles))
    return np.column_stack([samples_and_tiles.repeat(copy_count, 0), copies])


@dataclass(frozen=True)
class AggregationLevel:
    """What predictions are aggregated to: samples, or the groups under `group_ids_key` if that is set.

    `group_label` is the spec's rule for the target of a group whose samples disagree.
    """

    group_ids_key: Key | None = None
    group_label: str | None = None

    def read_group_ids(self, store: Store) -> Array | None:
        return None if self.group_ids_key is None else store.read(self.group_ids_key).arrays["group_ids"]

    def aggregate_validation_rows(self, store: Store, fold: FoldData) -> TrainingRows:
        """Return one row for each sample or group that has out-of-fold predictions, with the target of its samples."""
        rows = fold.training_rows
        validation_rows = rows.validation_rows
        samples = rows[np.unique(rows.sample_indices, return_index=True)[1]]
        group_ids = self.read_group_ids(store)
        bag_ids = np.arange(fold.layout[-1, 0] + 1) if group_ids is None else group_ids
        validated_bag_ids, first_rows = np.unique(bag_ids[validation_rows.sample_indices], return_index=True)
        targets = fold.task.aggregate_targets(bag_ids[samples.sample_indices], samples.y, self.group_label)
        return replace(validation_rows[first_rows], y=targets[validated_bag_ids])
