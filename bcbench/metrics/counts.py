"""The counts of each class from which the metrics of predicted labels are computed."""

from typing import NamedTuple, Self

import numpy as np

from bcbench.core.arrays import Array
from bcbench.metrics.base import HeldOutPredictions
from bcbench.stats.resampling import UnitCells


class ClassCounts(NamedTuple):
    """The first axis of each array is the class. Any further axes index sets of rows, such as folds."""

    true_positives: Array
    actual_counts: Array
    predicted_counts: Array

    @classmethod
    def from_labels(cls, y: Array, predicted: Array, class_count: int) -> Self:
        label_sets = y[y == predicted], y, predicted
        return cls(*(np.bincount(labels, minlength=class_count).astype(float) for labels in label_sets))

    @property
    def row_count(self) -> Array:
        return self.actual_counts.sum(0)

    @property
    def true_negatives(self) -> Array:
        return self.row_count - self.actual_counts - self.predicted_counts + self.true_positives

    @property
    def has_several_classes(self) -> Array:
        return (self.actual_counts > 0).sum(0) > 1

    def compute_macro_average(self, class_scores: Array) -> Array:
        """Return the mean of `class_scores` over the classes that are present, or NaN where only one is."""
        is_present = self.actual_counts > 0
        mean = np.where(is_present, class_scores, 0).sum(0) / np.maximum(is_present.sum(0), 1)
        return np.where(self.has_several_classes, mean, np.nan)


def count_classes_by_cell(predictions: HeldOutPredictions, cells: UnitCells) -> Array:
    """Return the fields of `ClassCounts`, with shape (3, class_count, cell_count)."""
    y = predictions.y
    class_count = predictions.p.shape[1]
    true_positives = cells.count_by_cell(y, class_count, y == predictions.predicted)
    actual_counts = cells.count_by_cell(y, class_count)
    predicted_counts = cells.count_by_cell(predictions.predicted, class_count)
    return np.stack([true_positives, actual_counts, predicted_counts])
