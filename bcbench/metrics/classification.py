"""Classification metrics, as docs/statistics.md defines them. An undefined score is NaN, never 0."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from bcbench.core.arrays import Array
from bcbench.metrics.base import HeldOutPredictions, SummableMetric, divide_sums
from bcbench.metrics.counts import ClassCounts, count_classes_by_cell
from bcbench.metrics.ranking import Ranking, evaluate_ranking_sums, rank_each_class, sum_ranking_terms
from bcbench.stats.resampling import UnitCells


class CountMetric(SummableMetric):
    """A metric of the predicted labels."""

    value_range = (0.0, 1.0)

    def compute(self, y: Array, p: Array, predicted: Array) -> float:
        if len(y) == 0:
            return np.nan
        return float(self.evaluate_counts(ClassCounts.from_labels(y, predicted, p.shape[1])))

    def compute_sums(self, predictions: HeldOutPredictions, cells: UnitCells) -> Array:
        return predictions.get_cached_sums(count_classes_by_cell, cells)

    def evaluate_sums(self, sums: Array) -> Array:
        return self.evaluate_counts(ClassCounts(*sums))

    @abstractmethod
    def evaluate_counts(self, counts: ClassCounts) -> Array:
        """Return the score of each set of rows in `counts`."""

    def select_denominator(self, y: Array, predicted: Array, class_count: int) -> Array | None:
        """If the score is the proportion of correct predictions among some rows, return a mask of those rows."""
        return None


class ClassWiseMetric(CountMetric):
    """The score of the positive class if there are two classes, and otherwise the macro average."""

    needs_both_classes: ClassVar[bool] = True
    """Whether the two-class score is undefined for rows of one class."""

    def evaluate_counts(self, counts: ClassCounts) -> Array:
        class_scores = self.compute_class_scores(counts)
        if len(class_scores) > 2:
            # A class that is never predicted counts as 0, since omitting it would reward a model that ignores it.
            return counts.compute_macro_average(np.nan_to_num(class_scores))
        if self.needs_both_classes:
            return np.where(counts.has_several_classes, class_scores[1], np.nan)
        return class_scores[1]

    @abstractmethod
    def compute_class_scores(self, counts: ClassCounts) -> Array:
        """Return the score of each class against the rest."""


class RankingMetric(SummableMetric):
    """A metric of the order of the predictions: that of the positive class, or the mean over several classes."""

    value_range = (0.0, 1.0)
    is_rank_based = True

    def compute(self, y: Array, p: Array, predicted: Array) -> float:
        if len(y) == 0:
            return np.nan
        return self.average_over_classes(rank_each_class(y, p))

    def average_over_classes(self, rankings: Sequence[Ranking]) -> float:
        return sum(map(self.evaluate_ranking, rankings)) / len(rankings) if rankings else np.nan

    def evaluate_sums(self, sums: Array) -> Array:
        return evaluate_ranking_sums(sums)

    @abstractmethod
    def evaluate_ranking(self, ranking: Ranking) -> float:
        """Return the score of one class against the rest."""


class MeanLoss(SummableMetric):
    """The mean over rows of a loss of the predicted probabilities."""

    higher_is_better = False

    def compute(self, y: Array, p: Array, predicted: Array) -> float:
        if len(y) == 0:
            return np.nan
        return float(self.compute_row_losses(y, p).mean())

    def compute_sums(self, predictions: HeldOutPredictions, cells: UnitCells) -> Array:
        losses = self.compute_row_losses(predictions.y, predictions.p)
        return cells.sum_by_cell(losses, np.ones(len(losses)))

    def evaluate_sums(self, sums: Array) -> Array:
        return divide_sums(*sums)

    @abstractmethod
    def compute_row_losses(self, y: Array, p: Array) -> Array:
        """Return the loss of each row."""


class Accuracy(CountMetric):
    """The proportion of rows that are predicted correctly."""

    paired_test = "mcnemar"

    def evaluate_counts(self, counts: ClassCounts) -> Array:
        return _divide(counts.true_positives.sum(0), counts.row_count)

    def select_denominator(self, y: Array, predicted: Array, class_count: int) -> Array | None:
        return np.ones(len(y), bool)


class BalancedAccuracy(CountMetric):
    """The mean of the sensitivities of the classes."""

    column_heading = "Bal. acc."

    def evaluate_counts(self, counts: ClassCounts) -> Array:
        return counts.compute_macro_average(_divide(counts.true_positives, counts.actual_counts))


class Precision(ClassWiseMetric):
    """The positive predictive value."""

    aliases = ("ppv",)

    def compute_class_scores(self, counts: ClassCounts) -> Array:
        return _divide(counts.true_positives, counts.predicted_counts)

    def select_denominator(self, y: Array, predicted: Array, class_count: int) -> Array | None:
        return predicted == 1 if class_count == 2 else None


class Recall(ClassWiseMetric):
    """The sensitivity."""

    aliases = ("sensitivity",)
    needs_both_classes = False

    def compute_class_scores(self, counts: ClassCounts) -> Array:
        return _divide(counts.true_positives, counts.actual_counts)

    def select_denominator(self, y: Array, predicted: Array, class_count: int) -> Array | None:
        return y == 1 if class_count == 2 else None


class Specificity(ClassWiseMetric):
    """The proportion of negative rows that are predicted as negative."""

    needs_both_classes = False

    def compute_class_scores(self, counts: ClassCounts) -> Array:
        return _divide(counts.true_negatives, counts.row_count - counts.actual_counts)

    def select_denominator(self, y: Array, predicted: Array, class_count: int) -> Array | None:
        return y == 0 if class_count == 2 else None


class Npv(ClassWiseMetric):
    """The negative predictive value."""

    display_name = "NPV"

    def compute_class_scores(self, counts: ClassCounts) -> Array:
        return _divide(counts.true_negatives, counts.row_count - counts.predicted_counts)

    def select_denominator(self, y: Array, predicted: Array, class_count: int) -> Array | None:
        return predicted == 0 if class_count == 2 else None


class F1(ClassWiseMetric):
    """The harmonic mean of precision and recall."""

    aliases = ("f1_score",)
    display_name = "F1"

    def compute_class_scores(self, counts: ClassCounts) -> Array:
        return _divide(2 * counts.true_positives, counts.actual_counts + counts.predicted_counts)


class Auc(RankingMetric):
    """The area under the ROC curve."""

    aliases = ("auroc", "roc_auc")
    display_name = "AUC"
    paired_test = "delong"

    def evaluate_ranking(self, ranking: Ranking) -> float:
        return ranking.compute_auc()

    def compute_sums(self, predictions: HeldOutPredictions, cells: UnitCells) -> Array:
        return predictions.get_cached_sums(sum_ranking_terms, cells).auc


class AveragePrecision(RankingMetric):
    """The area under the precision-recall curve, as a step function."""

    column_heading = "Avg. prec."

    def evaluate_ranking(self, ranking: Ranking) -> float:
        return ranking.compute_average_precision()

    def compute_sums(self, predictions: HeldOutPredictions, cells: UnitCells) -> Array:
        return predictions.get_cached_sums(sum_ranking_terms, cells).average_precision


class Mcc(CountMetric):
    """Matthews' correlation coefficient."""

    value_range = (-1.0, 1.0)
    display_name = "MCC"

    def evaluate_counts(self, counts: ClassCounts) -> Array:
        n = counts.row_count
        actual_variance = n * n - (counts.actual_counts**2).sum(0)
        predicted_variance = n * n - (counts.predicted_counts**2).sum(0)
        with np.errstate(invalid="ignore"):
            return _scale_excess_agreement(counts, np.sqrt(actual_variance * predicted_variance))


class Kappa(CountMetric):
    """Cohen's kappa."""

    value_range = (-1.0, 1.0)

    def evaluate_counts(self, counts: ClassCounts) -> Array:
        n = counts.row_count
        return _scale_excess_agreement(counts, n * n - _count_chance_agreements(counts))


class LogLoss(MeanLoss):
    """The mean negative logarithm of the probability of the true class."""

    aliases = ("logloss",)
    value_range = (0.0, np.inf)

    def compute_row_losses(self, y: Array, p: Array) -> Array:
        return -np.log(np.clip(p[np.arange(len(y)), y].astype(float), np.finfo(float).eps, 1))


class Brier(MeanLoss):
    """The mean squared error of the probabilities."""

    aliases = ("brier_score",)
    value_range = (0.0, 1.0)
    display_name = "Brier score"
    column_heading = "Brier"

    def compute_row_losses(self, y: Array, p: Array) -> Array:
        if p.shape[1] == 2:
            return (p[:, 1] - y) ** 2
        return ((p - (y[:, None] == np.arange(p.shape[1]))) ** 2).mean(1)


class PatientScore(SummableMetric):
    """The mean of the per-patient accuracies, reported only where patients have several samples."""

    value_range = (0.0, 1.0)

    def compute(self, y: Array, p: Array, predicted: Array, patient_weights: Array | None = None) -> float:
        """Without `patient_weights`, each row counts as one patient."""
        return float(np.average(y == predicted, weights=patient_weights))

    def compute_sums(self, predictions: HeldOutPredictions, cells: UnitCells) -> Array:
        weights = predictions.design.patient_weights
        assert weights is not None
        return cells.sum_by_cell(weights * (predictions.y == predictions.predicted), weights)

    def evaluate_sums(self, sums: Array) -> Array:
        return divide_sums(*sums)


def _divide(numerators: Array, denominators: Array) -> Array:
    with np.errstate(divide="ignore", invalid="ignore"):
        return numerators / denominators


def _count_chance_agreements(counts: ClassCounts) -> Array:
    """Return the number of ordered pairs of rows in which the label of one equals the prediction for the other."""
    return (counts.actual_counts * counts.predicted_counts).sum(0)


def _scale_excess_agreement(counts: ClassCounts, denominator: Array) -> Array:
    excess = counts.row_count * counts.true_positives.sum(0) - _count_chance_agreements(counts)
    return np.where(counts.has_several_classes & (denominator > 0), _divide(excess, denominator), np.nan)
