"""One learner of a pipeline, and how its input is built from features or from other learners' predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from bcbench.core.arrays import Array, Ragged
from bcbench.core.component import Component
from bcbench.core.learner import Learner, State
from bcbench.core.registry import get_kind
from bcbench.ensembles.context import SpatialPredictions
from bcbench.tasks.base import Task

InputKind = Literal["values", "head", "members", "placed", "samples", "groups"]
"""What a learner is applied to. Exported models store these names.

| Kind | Input |
| --- | --- |
| `values`, `head` | That array of each extractor's `Features`, side by side |
| `members` | The members' predictions, stacked |
| `placed` | The single member's predictions, with each row's coordinates |
| `samples`, `groups` | The single member's predictions, gathered by sample or by group |
"""


@dataclass(frozen=True)
class RowContext:
    """Which sample each row belongs to, and what is known about each sample of the dataset.

    Attributes:
        sample_indices: One for each row.
        group_ids: An integer for each sample. Only the input kind `groups` needs them.
        coordinates: The slide, x and y of each sample. Only the input kind `placed` needs them.
    """

    sample_indices: Array
    group_ids: Array | None = None
    coordinates: Array | None = None


@dataclass(frozen=True)
class PipelineNode:
    learner: Learner
    input_kind: InputKind

    @property
    def reads_features(self) -> bool:
        return self.input_kind in ("values", "head")

    def build_input(self, arrays: Sequence[Array], context: RowContext | None = None) -> Any:
        """Return the learner's `x`, from an array of features for each extractor or of predictions for each member."""
        if self.reads_features:
            x = arrays[0] if len(arrays) == 1 else np.hstack(arrays)
            return x if x.dtype in (np.float32, np.float64) else x.astype(np.float32)
        if self.input_kind == "members":
            return np.stack(arrays, axis=1)
        assert context is not None
        [p] = arrays
        if self.input_kind == "placed":
            assert context.coordinates is not None
            return SpatialPredictions(p, context.coordinates[context.sample_indices])
        bag_ids = context.sample_indices
        if self.input_kind == "groups":
            assert context.group_ids is not None
            bag_ids = context.group_ids[bag_ids]
        return Ragged(p[np.argsort(bag_ids, kind="stable")], np.unique(bag_ids, return_counts=True)[1])


@dataclass(frozen=True)
class FittedLearner:
    """A learner with its fitted state. `link_coefficients` turn its margins into predictions, if it is uncalibrated."""

    learner: Learner
    task: Task
    state: State
    link_coefficients: Array | None

    def predict(self, x: Any) -> Array:
        output = check_finite(np.asarray(self.learner.apply(self.state, x), float), self.learner)
        if self.link_coefficients is None:
            return self.task.validate_predictions(output, self.learner)
        return self.task.apply_link(self.link_coefficients, output)

    def predict_labels(self, p: Array) -> Array:
        return self.learner.predict_labels(self.state, p)


def check_finite(values: Array, component: Component) -> Array:
    """Return `values`, which `component` computed, or raise `ValueError` if any is NaN or infinite."""
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise ValueError(
            f"{get_kind(component)} returned {np.count_nonzero(~np.isfinite(values)):,} NaN or infinite values in an "
            f"array of shape {values.shape}; all must be finite"
        )
    return values
