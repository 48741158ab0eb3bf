"""The ROC, precision-recall, calibration and decision curves of one class against the rest."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bcbench.core.arrays import Array
from bcbench.metrics.ranking import Ranking

_GRID = np.linspace(0, 1, 401)


@dataclass(frozen=True)
class BinaryOutcomes:
    """The predictions for one class in all folds.

    Attributes:
        is_positive: Whether each row is of the class.
        p: Each row's predicted probability of the class.
        fold_offsets: The first row of each fold but the first. Each fold has its own fit, and so its own ranking.
    """

    is_positive: Array
    p: Array
    fold_offsets: Array

    @cached_property
    def rankings(self) -> list[Ranking]:
        """The ranking of each fold that has both positive and negative rows."""
        folds = zip(np.split(self.is_positive, self.fold_offsets), np.split(self.p, self.fold_offsets), strict=True)
        return [Ranking.from_scores(mask, p) for mask, p in folds if mask.any() and not mask.all()]

    def average_over_folds(self, evaluate: Callable[[Ranking], Array | float]) -> Array:
        """Return the mean of `evaluate` over `rankings`, or NaN if there is none."""
        return np.array([evaluate(ranking) for ranking in self.rankings] or [np.nan]).mean(0)


def compute_roc_curve(outcomes: BinaryOutcomes) -> tuple[Array, Array, float]:
    """Return false positive rates, the mean true positive rate over folds at each, and the mean area."""

    def interpolate_curve(ranking: Ranking) -> Array:
        false_positive_rates = np.r_[0, ranking.negatives.cumsum() / ranking.negatives.sum()]
        true_positive_rates = np.r_[0, ranking.positives.cumsum() / ranking.positives.sum()]
        return np.interp(_GRID, false_positive_rates, true_positive_rates)

    mean_rates = np.broadcast_to(outcomes.average_over_folds(interpolate_curve), _GRID.shape)
    return np.r_[0, _GRID], np.r_[0, mean_rates], float(outcomes.average_over_folds(Ranking.compute_auc))


def compute_precision_recall_curve(outcomes: BinaryOutcomes) -> tuple[Array, Array, float]:
    """Return recalls, the mean precision at the first threshold that reaches each, and the mean average precision."""
    recalls = _GRID[1:]

    def sample_curve(ranking: Ranking) -> Array:
        thresholds = np.searchsorted(ranking.positives.cumsum() / ranking.positives.sum(), recalls)
        return ranking.compute_precisions()[thresholds]

    precisions = np.broadcast_to(outcomes.average_over_folds(sample_curve), recalls.shape)
    return recalls, precisions, float(outcomes.average_over_folds(Ranking.compute_average_precision))


def compute_calibration_curve(outcomes: BinaryOutcomes, bin_count: int = 10) -> tuple[Array, Array]:
    """Return the mean probability and the proportion of positives in up to `bin_count` bins of about equal size."""
    edges = np.quantile(outcomes.p, np.linspace(0, 1, bin_count + 1)[1:-1])
    row_bins = np.searchsorted(edges, outcomes.p)
    sizes = np.bincount(row_bins)
    is_occupied = sizes > 0
    mean_probabilities = np.bincount(row_bins, outcomes.p)[is_occupied] / sizes[is_occupied]
    proportions = np.bincount(row_bins, outcomes.is_positive)[is_occupied] / sizes[is_occupied]
    return mean_probabilities, proportions


def compute_net_benefit(outcomes: BinaryOutcomes, thresholds: Array) -> Array:
    """Return true positives minus false positives times each threshold's odds, per sample (Vickers and Elkin 2006)."""

    def count_at_or_above(mask: Array) -> Array:
        return mask.sum() - np.searchsorted(np.sort(outcomes.p[mask]), thresholds)

    true_positives = count_at_or_above(outcomes.is_positive)
    false_positives = count_at_or_above(~outcomes.is_positive)
    return (true_positives - false_positives * thresholds / (1 - thresholds)) / len(outcomes.p)
