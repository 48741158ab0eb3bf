"""Computes the scores and intervals of one leaderboard, with one model's predictions in memory at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bcbench.core.arrays import Array
from bcbench.core.errors import BcbenchError
from bcbench.core.experiments import ExperimentKey
from bcbench.core.metric import Metric
from bcbench.metrics.base import HeldOutPredictions, SummableMetric
from bcbench.metrics.intervals import IntervalEstimator
from bcbench.metrics.ranking import compute_delong_components
from bcbench.metrics.resampling import bootstrap_score, is_metric_applicable
from bcbench.report.analysis.blocks import assign_blocks, rank_over_blocks
from bcbench.report.analysis.leaderboard import list_score_columns
from bcbench.report.analysis.plugin_metrics import MetricEvaluator
from bcbench.results.directory import ResultsDirectory
from bcbench.results.predictions import Predictions
from bcbench.results.records import DatasetRecord, ExperimentRecord, ProtocolRecord
from bcbench.stats.ranks import TIE_TOLERANCE, Ranks
from bcbench.stats.resampling import ResamplingDesign, ScoreEstimate


@dataclass(frozen=True)
class ModelScores:
    """The scores of one experiment that succeeded.

    Attributes:
        record: The experiment.
        estimate: The score in the run's metric.
        values: The scores and intervals, by column of `leaderboard.csv`.
        fold_scores: The score in each fold, by metric.
        test_inputs: For a single test set, the input of each paired test that applies, by test.
        block_scores: The score in the run's metric on each block of patients.
    """

    record: ExperimentRecord
    estimate: ScoreEstimate
    values: dict[str, Any]
    fold_scores: dict[str, Array]
    test_inputs: dict[str, Array]
    block_scores: Array


@dataclass(frozen=True)
class LeaderboardScores:
    """The scores of one dataset, protocol and level, before any test.

    Attributes:
        metric: The run's metric.
        records: All experiments, including those that failed.
        design: None if every experiment failed.
        models: The experiments that succeeded, best first.
        baseline_scores: The scores of the majority-class baseline, by metric.
    """

    protocol: ProtocolRecord
    dataset: DatasetRecord
    metric: Metric
    records: Sequence[ExperimentRecord]
    design: ResamplingDesign | None
    models: list[ModelScores]
    baseline_scores: dict[str, float]

    @property
    def ranked(self) -> list[ModelScores]:
        """The models whose score in `metric` is defined."""
        return [model for model in self.models if not np.isnan(model.estimate.value)]


def score_leaderboard(
    directory: ResultsDirectory, records: Sequence[ExperimentRecord], evaluator: MetricEvaluator, alpha: float
) -> LeaderboardScores:
    """Score `records`, which have one dataset, protocol and level, with intervals at level `alpha`."""
    first_key = records[0].key
    dataset = directory.get_dataset(first_key.dataset)
    protocol = directory.get_protocol(first_key.dataset, first_key.protocol)
    metric_name = directory.run.metric
    metric = evaluator.get_metric(metric_name)
    design = None
    models = []
    baseline_scores = {}
    for record in records:
        if record.status != "ok":
            continue
        predictions = directory.read_predictions(record.key)
        if design is None:
            design = build_design(predictions, protocol)
            blocks = assign_blocks(design)
            y = predictions.y
            baseline = _build_baseline_predictions(design, y, record, dataset)
            baseline_key = ExperimentKey(first_key.dataset, first_key.protocol, "", "", "", first_key.level)
            for name in (metric_name, "accuracy"):
                baseline_scores[name] = evaluator.evaluate(name, baseline_key, baseline, ())[0].value
        elif not np.array_equal(predictions.y, y):
            raise BcbenchError(f"the predictions of {record.key.model} are for other samples. Run the spec again.")
        held_out = _attach_design(design, record, predictions)
        models.append(_score_model(record, held_out, blocks, evaluator, metric_name, alpha))

    def get_sort_key(model: ModelScores) -> float:
        # Rounding leaves tied models in the spec's order.
        return np.nan_to_num(np.round(-metric.orient_score(model.estimate.value) / TIE_TOLERANCE), nan=np.inf)

    models.sort(key=get_sort_key)
    return LeaderboardScores(protocol, dataset, metric, records, design, models, baseline_scores)


def rank_experiments(
    directory: ResultsDirectory,
    records: Sequence[ExperimentRecord],
    protocol: ProtocolRecord,
    evaluator: MetricEvaluator,
    metric_name: str,
) -> Ranks | None:
    """Rank some experiments of one leaderboard over blocks of patients.

    Return None if a class has too few patients, or if the metric does not apply to the leaderboard.
    """
    metric = evaluator.get_metric(metric_name)
    design = build_design(directory.read_predictions(records[0].key), protocol)
    blocks = assign_blocks(design)
    if not blocks or not is_metric_applicable(metric, design):
        return None
    estimates = []
    block_scores = []
    for record in records:
        predictions = _attach_design(design, record, directory.read_predictions(record.key))
        estimate, scores = evaluator.evaluate(metric_name, record.key, predictions, blocks)
        estimates.append(estimate)
        block_scores.append(scores)
    return rank_over_blocks(metric, np.array(block_scores), estimates)


def is_constant_model(record: ExperimentRecord) -> bool:
    return bool(record.folds) and all(fold.constant for fold in record.folds)


def build_design(predictions: Predictions, protocol: ProtocolRecord) -> ResamplingDesign:
    """Return the design of any one model's `predictions`. Its strata are the classes."""
    groups = None
    # If each patient has one sample, the patient score would only repeat the accuracy.
    if not predictions.group.null_count and len(predictions.group.unique()) < len(predictions.sample.unique()):
        groups = predictions.group.indices.to_numpy()
    return ResamplingDesign(
        predictions.repeat,
        predictions.fold,
        predictions.unit,
        strata=predictions.y,
        stratum_count=predictions.p.shape[1],
        test_fraction=protocol.test_fraction,
        groups=groups,
    )


def compute_test_inputs(predictions: HeldOutPredictions, metric: Metric) -> dict[str, Array]:
    """For a single test set, return what each applicable paired test needs from one model, by test."""
    design = predictions.design
    if len(design.folds) > 1:
        return {}
    inputs = {}
    if design.unit_count == len(predictions.y):
        inputs["mcnemar"] = predictions.predicted == predictions.y
        if design.stratum_count == len(design.stratum_unit_counts) == 2:
            inputs["delong"] = compute_delong_components(predictions.y, predictions.p)
    if isinstance(metric, SummableMetric) and metric.paired_test not in inputs:
        inputs["group_bootstrap"] = bootstrap_score(metric, predictions)
    return inputs


def _attach_design(design: ResamplingDesign, record: ExperimentRecord, predictions: Predictions) -> HeldOutPredictions:
    y = predictions.y.astype(np.intp)
    predicted = predictions.predicted.astype(np.intp)
    return HeldOutPredictions(design, y, predictions.p, predicted, is_constant_model(record))


def _score_model(
    record: ExperimentRecord,
    predictions: HeldOutPredictions,
    blocks: Sequence[Array],
    evaluator: MetricEvaluator,
    metric_name: str,
    alpha: float,
) -> ModelScores:
    interval_estimator = IntervalEstimator(predictions, alpha)
    estimates = {}
    block_scores = {}
    values: dict[str, Any] = {}
    for name, metric in evaluator.metrics.items():
        if not is_metric_applicable(metric, predictions.design):
            continue
        # A later table may rank by any metric, and cannot recompute those of a plugin.
        needs_blocks = name == metric_name or not metric.is_built_in
        estimate, block_scores[name] = evaluator.evaluate(name, record.key, predictions, blocks if needs_blocks else ())
        estimates[name] = estimate
        low, high = interval_estimator.compute_interval(metric, estimate)
        values.update(zip(list_score_columns(name), (estimate.value, round(low, 12), round(high, 12)), strict=True))
    values["pooled"] = " ".join(name for name, estimate in estimates.items() if estimate.is_pooled)
    fold_scores = {name: estimate.fold_scores for name, estimate in estimates.items()}
    test_inputs = compute_test_inputs(predictions, evaluator.metrics[metric_name])
    return ModelScores(record, estimates[metric_name], values, fold_scores, test_inputs, block_scores[metric_name])


def _build_baseline_predictions(
    design: ResamplingDesign, y: Array, record: ExperimentRecord, dataset: DatasetRecord
) -> HeldOutPredictions:
    """Predict each fold's most frequent training class, with the class proportions as probabilities."""
    majority_classes = {(fold.repeat, fold.fold): dataset.classes.index(fold.commonest) for fold in record.folds}
    proportions = np.bincount(y, minlength=design.stratum_count) / len(y)
    fold_labels = np.array([majority_classes.get(fold, proportions.argmax()) for fold in design.folds], np.intp)
    p = np.tile(proportions, (len(y), 1))
    return HeldOutPredictions(design, y.astype(np.intp), p, fold_labels[design.by_fold.row_parts], is_constant=True)
