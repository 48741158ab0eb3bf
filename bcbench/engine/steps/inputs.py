"""What a learner is fitted on in one fold: features, or other learners' predictions."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from bcbench.core.arrays import Array
from bcbench.core.errors import BcbenchError
from bcbench.core.metric import Metric
from bcbench.core.training import Training
from bcbench.engine.steps.blocks import FeatureBlock, gather_rows
from bcbench.engine.steps.folds import AggregationLevel, FoldData, TrainingRows
from bcbench.engine.store import Key, Store
from bcbench.pipeline.node import PipelineNode, RowContext
from bcbench.splits.inner import NO_VALIDATION_FOLD


@dataclass(frozen=True)
class InnerSplit:
    """One inner fold. `validation_indices` are the positions of `x` and `y` among the learner's rows."""

    training: Training
    x: Any
    y: Array
    validation_indices: Array


@dataclass(frozen=True)
class LearnerInputs:
    """A learner's rows in one outer fold.

    Attributes:
        fold_ids: The inner fold that validates on each of `rows`.
        sample_indices: The samples that `rows` derive from.
        read_training_x: Returns the input for (positions in `rows`, inner fold). Its extractors are fitted without
            the targets of that inner fold, or with all training targets if the inner fold is None.
        input_count: The number of features or of members.
    """

    fold: FoldData
    rows: TrainingRows
    fold_ids: Array
    sample_indices: Array
    read_training_x: Callable[[Array, int | None], Any]
    read_test_x: Callable[[], Any]
    input_count: int

    @property
    def is_validated(self) -> Array:
        """A mask of the rows that get an out-of-fold prediction."""
        return (self.fold_ids != NO_VALIDATION_FOLD) & self.rows.is_original

    def make_training(self, positions: Array, inner_fold: int | None, metric: Metric | None) -> Training:
        return self.fold.make_training(self.rows[positions], self.read_training_x(positions, inner_fold), metric)

    def iter_inner_splits(self, metric: Metric | None, positions: Array | None = None) -> Iterator[InnerSplit]:
        """Yield the inner folds of the rows at `positions`, or of all rows."""
        positions = np.arange(len(self.rows)) if positions is None else positions
        fold_ids = self.fold_ids[positions]
        inner_folds = np.setdiff1d(fold_ids, [NO_VALIDATION_FOLD]).tolist()
        if not inner_folds or (fold_ids == inner_folds[0]).all():
            group_count = len(np.unique(self.rows.split_group_ids[positions]))
            raise BcbenchError(
                f"cannot create inner folds from too few patients: the training rows have {group_count} independent "
                "groups, and at least 2 are required. Use more outer folds."
            )
        for inner_fold in inner_folds:
            validation = positions[(fold_ids == inner_fold) & self.rows.is_original[positions]]
            training = self.make_training(positions[fold_ids != inner_fold], inner_fold, metric)
            yield InnerSplit(
                training, self.read_training_x(validation, inner_fold), self.rows.y[validation], validation
            )

    def merge_validation_predictions(self, predictions: Iterable[tuple[Array, Array]]) -> Array:
        """Return a prediction for each validated row, from each inner fold's validation indices and predictions."""
        merged = np.zeros((len(self.rows), self.fold.task.output_count))
        for validation_indices, p in predictions:
            merged[validation_indices] = p
        return merged[self.is_validated]


@dataclass(frozen=True)
class FeatureInputs:
    """The feature blocks that a learner reads.

    `inner_blocks[i]` has the blocks fitted without inner fold i. `inner_blocks` is empty if no extractor uses targets.
    """

    blocks: tuple[FeatureBlock, ...]
    inner_blocks: tuple[tuple[FeatureBlock, ...], ...] = ()

    def load(self, node: PipelineNode, store: Store, fold: FoldData) -> LearnerInputs:
        rows = fold.training_rows
        open_chunks = cache(lambda block, array_name: block.open_chunks(store, array_name))

        def read_x(blocks: tuple[FeatureBlock, ...], row_indices: Array) -> Array:
            return node.build_input([gather_rows(open_chunks(block, node.input_kind), row_indices) for block in blocks])

        def read_training_x(positions: Array, inner_fold: int | None) -> Array:
            blocks = self.inner_blocks[inner_fold] if self.inner_blocks and inner_fold is not None else self.blocks
            return read_x(blocks, rows.row_indices[positions])

        return LearnerInputs(
            fold,
            rows,
            rows.inner_fold_ids,
            rows.sample_indices,
            read_training_x,
            read_test_x=lambda: read_x(self.blocks, fold.test_row_indices),
            input_count=sum(open_chunks(block, "values")[0].shape[1] for block in self.blocks),
        )


@dataclass(frozen=True)
class MemberInputs:
    """Other learners' predictions. They are out-of-fold already, so every inner fold uses the same ones.

    Attributes:
        test_keys: Each member's predictions for the test rows.
        validation_keys: Each member's out-of-fold predictions. It is empty for a fixed rule, which needs none.
        level: The level of the learner's own rows, if that is not the level of the feature blocks.
        coordinates_key: Each sample's slide, x and y, if the learner needs them.
    """

    test_keys: tuple[Key, ...]
    validation_keys: tuple[Key, ...]
    level: AggregationLevel | None = None
    coordinates_key: Key | None = None

    def load(self, node: PipelineNode, store: Store, fold: FoldData) -> LearnerInputs:
        group_ids = self.level.read_group_ids(store) if self.level else None
        coordinates = store.read(self.coordinates_key).arrays["coordinates"] if self.coordinates_key else None

        def read_x(keys: tuple[Key, ...], sample_indices: Array) -> Any:
            context = RowContext(sample_indices, group_ids, coordinates)
            return node.build_input([store.read(key).arrays["p"] for key in keys], context)

        validation_rows = fold.training_rows.validation_rows
        rows = self.level.aggregate_validation_rows(store, fold) if self.level else validation_rows
        x: Any = read_x(self.validation_keys, validation_rows.sample_indices) if self.validation_keys else None
        return LearnerInputs(
            fold,
            rows,
            rows.stacking_fold_ids,
            validation_rows.sample_indices,
            read_training_x=lambda positions, inner_fold: x[positions],
            read_test_x=lambda: read_x(self.test_keys, fold.test_sample_indices),
            input_count=len(self.test_keys),
        )
