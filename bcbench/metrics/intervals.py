"""The confidence interval of a score: the jackknife interval, widened to include small-sample bounds.

A jackknife uses only the observed errors. With few positives, few positive predictions or few errors, it
underestimates the variance, or estimates zero. The small-sample bounds here depend on the counts instead.
"""

from functools import cached_property

import numpy as np
from scipy.special import ndtri

from bcbench.core.arrays import Array
from bcbench.core.metric import Metric
from bcbench.metrics.base import HeldOutPredictions
from bcbench.metrics.classification import Auc, CountMetric, MeanLoss
from bcbench.metrics.counts import ClassCounts
from bcbench.stats.intervals import compute_binomial_interval, compute_jackknife_interval
from bcbench.stats.resampling import ScoreEstimate

_BISECTION_STEPS = 40


def compute_auc_bounds(auc: float, positive_count: float, negative_count: float, alpha: float) -> tuple[float, float]:
    """Return the score interval for Hanley and McNeil's variance: method 5 of Newcombe (2006)."""
    z_squared = float(ndtri(1 - alpha / 2)) ** 2
    mean_count = (positive_count + negative_count) / 2

    def find_bound(outside: float) -> float:
        inside = auc
        for _ in range(_BISECTION_STEPS):
            theta = (inside + outside) / 2
            inflation = 1 + (mean_count - 1) * ((1 - theta) / (2 - theta) + theta / (1 + theta))
            variance = theta * (1 - theta) * inflation / (positive_count * negative_count)
            if (auc - theta) ** 2 <= z_squared * variance:
                inside = theta
            else:
                outside = theta
        return inside

    return find_bound(0.0), find_bound(1.0)


class IntervalEstimator:
    """Computes intervals at level `alpha` for the scores of one model's test predictions."""

    def __init__(self, predictions: HeldOutPredictions, alpha: float) -> None:
        self._predictions = predictions
        self._alpha = alpha
        self._class_count = predictions.p.shape[1]
        self._is_correct = predictions.predicted == predictions.y

    def compute_interval(self, metric: Metric, estimate: ScoreEstimate) -> tuple[float, float]:
        """Return the smallest interval that contains the jackknife interval and any small-sample bounds, or NaN."""
        value = estimate.value
        if np.isnan(value) or estimate.design.unit_count < 2:
            return np.nan, np.nan
        low, high = compute_jackknife_interval(estimate, metric.value_range, self._alpha, isinstance(metric, MeanLoss))
        denominator = self._select_denominator(metric)
        if denominator is not None:
            trial_count = self._count_effective_samples(denominator, self._is_correct)
            exact_low, exact_high = compute_binomial_interval(value, trial_count, self._alpha)
            if np.isnan(low) or value in (0, 1):
                return exact_low, exact_high
        elif np.isnan(low):
            return np.nan, np.nan
        else:
            exact_low, exact_high = self._compute_small_sample_bounds(metric, value)
        min_value, max_value = metric.value_range
        return max(min(low, exact_low), min_value), min(max(high, exact_high), max_value)

    def _select_denominator(self, metric: Metric) -> Array | None:
        if not isinstance(metric, CountMetric):
            return None
        return metric.select_denominator(self._predictions.y, self._predictions.predicted, self._class_count)

    def _compute_small_sample_bounds(self, metric: Metric, value: float) -> tuple[float, float]:
        """Return the bounds for a metric that is not a proportion, or (value, value) if the metric has none."""
        if self._predictions.is_constant:
            return value, value
        if isinstance(metric, Auc):
            return self._compute_auc_bounds(value)
        if isinstance(metric, CountMetric):
            observed, *shifted = metric.evaluate_counts(self._shifted_counts)
            changes = np.nan_to_num(np.array(shifted) - observed)
            return value + changes.min(), value + changes.max()
        return value, value

    def _count_effective_samples(self, mask: Array, values: Array) -> float:
        """Return the number of independent samples that the rows in `mask` are equivalent to, for the mean of `values`.

        It is at least Kish's effective number of units, and at most the number of rows in one repeat.
        """
        design = self._predictions.design
        units = design.row_blocks[mask]
        residuals = values[mask] - values[mask].mean()
        unit_sizes = np.bincount(units).astype(float)
        effective_unit_count = unit_sizes.sum() ** 2 / (unit_sizes @ unit_sizes)
        between_units = (np.bincount(units, residuals) ** 2).sum()
        estimated_count = len(units) * (residuals @ residuals) / between_units if between_units > 1e-12 else 0
        # In a repeated holdout, a sample is tested fewer times than there are repeats.
        tests_per_sample = max(1.0, len(mask) / design.sample_count)
        return float(min(max(estimated_count, effective_unit_count), len(units) / tests_per_sample))

    def _compute_auc_bounds(self, auc: float) -> tuple[float, float]:
        """With more than two classes, use the class sizes of a two-class AUC that has about the same variance."""
        y = self._predictions.y
        p = self._predictions.p
        counts = np.array([self._count_effective_samples(y == label, p[:, label]) for label in np.unique(y)])
        if len(counts) > 2:
            counts = np.full(2, len(counts) ** 2 / (1 / counts).sum() / 2)
        return compute_auc_bounds(auc, counts[1], counts[0], self._alpha)

    @cached_property
    def _shifted_counts(self) -> ClassCounts:
        """The observed counts, followed by those with one class's recall at its lower or its upper exact bound."""
        y = self._predictions.y
        class_count = self._class_count
        pair_counts = np.bincount(y * class_count + self._predictions.predicted, minlength=class_count**2)
        confusion = pair_counts.reshape(class_count, class_count).astype(float)
        actual_counts = confusion.sum(1)
        true_positives = [confusion.diagonal()]
        predicted_counts = [confusion.sum(0)]
        for label in np.flatnonzero(actual_counts):
            is_other = np.arange(class_count) != label
            errors = np.where(is_other, confusion[label], 0.0)
            if not errors.any():
                errors = is_other.astype(float)
            trial_count = self._count_effective_samples(y == label, self._is_correct)
            observed_recall = confusion[label, label] / actual_counts[label]
            for recall in compute_binomial_interval(observed_recall, trial_count, self._alpha):
                shifted_row = actual_counts[label] * np.where(is_other, (1 - recall) * errors / errors.sum(), recall)
                true_positives.append(np.where(is_other, true_positives[0], shifted_row))
                predicted_counts.append(predicted_counts[0] - confusion[label] + shifted_row)
        repeated_actual_counts = np.tile(actual_counts, (len(true_positives), 1))
        return ClassCounts(np.array(true_positives).T, repeated_actual_counts.T, np.array(predicted_counts).T)
