"""AUC and average precision from sorted scores, and each row's contribution to them."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from bcbench.core.arrays import Array
from bcbench.metrics.base import HeldOutPredictions, divide_sums
from bcbench.stats.resampling import UnitCells


@dataclass(frozen=True)
class Ranking:
    """One class against the rest. Each distinct score is a threshold, and thresholds are in decreasing order.

    Attributes:
        positives: The number of positive rows at each threshold.
        negatives: The number of negative rows at each threshold.
        row_thresholds: The index of each row's threshold.
    """

    positives: Array
    negatives: Array
    row_thresholds: Array

    @classmethod
    def from_scores(cls, is_positive: Array, scores: Array) -> Self:
        order = np.argsort(-scores)
        sorted_scores = scores[order]
        row_thresholds = np.zeros(len(scores), np.intp)
        row_thresholds[order[1:]] = np.cumsum(sorted_scores[1:] != sorted_scores[:-1])
        row_counts = np.bincount(row_thresholds)
        positives = np.bincount(row_thresholds[is_positive], minlength=len(row_counts))
        return cls(positives, row_counts - positives, row_thresholds)

    def compute_auc(self) -> float:
        positives_above = self.positives.cumsum() - self.positives / 2
        return float(positives_above @ self.negatives / self.positives.sum() / self.negatives.sum())

    def compute_precisions(self) -> Array:
        return self.positives.cumsum() / (self.positives + self.negatives).cumsum()

    def compute_average_precision(self) -> float:
        return float(self.compute_precisions() @ self.positives / self.positives.sum())

    def compute_auc_terms(self, is_positive: Array) -> Array:
        """Return each row's placement value (DeLong et al. 1988). Those of negative rows are centred on zero."""
        positive_terms = 1 - (self.negatives.cumsum() - self.negatives / 2) / self.negatives.sum()
        negative_terms = (self.positives.cumsum() - self.positives / 2) / self.positives.sum() - self.compute_auc()
        return np.where(is_positive, positive_terms[self.row_thresholds], negative_terms[self.row_thresholds])

    def compute_precision_terms(self, is_positive: Array) -> Array:
        """Return the derivative of the sum of the positive rows' precisions with respect to each row's weight."""
        precisions = self.compute_precisions()
        weights = self.positives / (self.positives + self.negatives).cumsum()
        positive_terms = precisions + (weights * (1 - precisions))[::-1].cumsum()[::-1]
        negative_terms = -(weights * precisions)[::-1].cumsum()[::-1]
        return np.where(is_positive, positive_terms[self.row_thresholds], negative_terms[self.row_thresholds])


def list_ranked_classes(y: Array, class_count: int) -> list[int]:
    """Return the classes that a ranking metric averages over. There are none if only one class is present."""
    present = np.flatnonzero(np.bincount(y, minlength=class_count)).tolist()
    if len(present) < 2:
        return []
    return present[1:] if class_count == 2 else present


def rank_each_class(y: Array, p: Array) -> list[Ranking]:
    """Return a ranking for each of `list_ranked_classes`, or none if `p` has a NaN."""
    if np.isnan(p).any():
        return []
    return [Ranking.from_scores(y == label, p[:, label]) for label in list_ranked_classes(y, p.shape[1])]


class RankingSums(NamedTuple):
    """Each array has shape (4, class_count, cell_count): see `evaluate_ranking_sums`.

    The sums are exact for a whole fold or repeat, and a first-order approximation for any other weighting of its cells.
    """

    auc: Array
    average_precision: Array


def sum_ranking_terms(predictions: HeldOutPredictions, cells: UnitCells) -> RankingSums:
    y = predictions.y
    p = predictions.ranking_p
    class_count = p.shape[1]
    classes_by_part = [list_ranked_classes(y[rows], class_count) for rows in cells.part_slices]
    auc_sums = []
    precision_sums = []
    for label in [1] if class_count == 2 else range(class_count):
        is_positive = y == label
        auc_terms = np.zeros(len(y))
        precision_terms = np.zeros(len(y))
        for rows, ranked_classes in zip(cells.part_slices, classes_by_part, strict=True):
            if label in ranked_classes:
                ranking = Ranking.from_scores(is_positive[rows], p[rows, label])
                auc_terms[rows] = ranking.compute_auc_terms(is_positive[rows])
                precision_terms[rows] = ranking.compute_precision_terms(is_positive[rows])
        positive_sums, negative_sums, precision_sum, *row_counts = cells.sum_by_cell(
            auc_terms * is_positive, auc_terms * ~is_positive, precision_terms, is_positive, ~is_positive
        )
        auc_sums.append(np.stack([positive_sums, negative_sums, *row_counts]))
        precision_sums.append(np.stack([precision_sum, np.zeros_like(precision_sum), *row_counts]))
    return RankingSums(np.stack(auc_sums, axis=1), np.stack(precision_sums, axis=1))


def evaluate_ranking_sums(sums: Array) -> Array:
    """Return the mean over the classes that have both positive and negative rows.

    The first axis of `sums` has the terms to divide by the positive count, those to divide by the negative count, and
    those two counts.
    """
    positive_sums, negative_sums, positive_counts, negative_counts = sums
    is_defined = (positive_counts > 0) & (negative_counts > 0)
    class_scores = positive_sums / np.maximum(positive_counts, 1) + negative_sums / np.maximum(negative_counts, 1)
    return divide_sums((class_scores * is_defined).sum(0), is_defined.sum(0))


def compute_delong_components(y: Array, p: Array) -> Array:
    """Return each row's term in DeLong's variance of a two-class AUC, scaled so that their squares sum to it."""
    is_positive = y == 1
    ranking = Ranking.from_scores(is_positive, p[:, 1])
    terms = ranking.compute_auc_terms(is_positive)
    centred_terms = np.where(is_positive, terms - ranking.compute_auc(), terms)
    class_sizes = np.where(is_positive, is_positive.sum(), (~is_positive).sum())
    with np.errstate(divide="ignore", invalid="ignore"):
        return centred_terms / np.sqrt(class_sizes * (class_sizes - 1))
