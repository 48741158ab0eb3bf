"""Scores models in all of a run's metrics, and saves the scores of plugin metrics.

Opening a results directory never runs plugin code. So the run saves each plugin metric's direction and range, and each
model's fold scores and jackknife replicates, and any later report uses those.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from bcbench.core.arrays import Array
from bcbench.core.errors import BcbenchError
from bcbench.core.experiments import ExperimentKey
from bcbench.core.metric import Metric
from bcbench.metrics import REPORTED_METRICS
from bcbench.metrics.base import HeldOutPredictions
from bcbench.metrics.resampling import estimate_score, score_blocks
from bcbench.report.csv_io import COLUMN_TYPES
from bcbench.stats.resampling import ScoreEstimate

PLUGIN_METRICS_FILE = "artifacts/metrics.json"

_RESERVED_NAMES = {*COLUMN_TYPES, *REPORTED_METRICS, "n_features", "trials", "fit_seconds", "predict_ms", "all"}
_RANGE_TOLERANCE = 1e-9


class _JsonRecord(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings", defer_build=True)  # JSON has no NaN or infinity


class MetricProperties(_JsonRecord):
    name: str
    higher_is_better: bool
    value_range: tuple[float, float]
    aliases: tuple[str, ...]
    is_rank_based: bool


class SavedScore(_JsonRecord):
    """The fields of one model's `ScoreEstimate` in one metric, and its scores for Friedman's test."""

    metric: str
    key: ExperimentKey
    value: float
    fold_scores: list[float]
    is_pooled: bool
    deviations: list[float]
    block_scores: list[float]


class PluginMetricsFile(_JsonRecord):
    metrics: list[MetricProperties]
    scores: list[SavedScore]


class PluginMetric(Metric):
    """Represents a plugin's metric in a report, with or without its code.

    No fast path for a built-in metric applies to it, even if the plugin's class inherits from one.
    """

    properties: MetricProperties
    plugin_compute: Callable[[Array, Array, Array], float] | None = None

    @property
    def name(self) -> str:
        return self.properties.name

    @property
    def is_built_in(self) -> bool:
        return False

    @property
    def higher_is_better(self) -> bool:  # type: ignore[override]
        return self.properties.higher_is_better

    @property
    def value_range(self) -> tuple[float, float]:  # type: ignore[override]
        return self.properties.value_range

    @property
    def aliases(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.properties.aliases

    @property
    def is_rank_based(self) -> bool:  # type: ignore[override]
        return self.properties.is_rank_based

    def compute(self, y: Array, p: Array, predicted: Array) -> float:
        """Return the plugin's score, or NaN if that is infinite."""
        if self.plugin_compute is None:
            raise BcbenchError(f'the metric "{self.name}" cannot be computed without its plugin. Run the spec again.')
        try:
            score = float(self.plugin_compute(y, p, predicted))
        except Exception as error:
            raise BcbenchError(
                f'the metric "{self.name}" failed on {len(y):,} rows with {type(error).__name__}: {error}. '
                "Its compute method must return a number, or NaN where the score is undefined."
            ) from error
        if not math.isfinite(score):
            return math.nan
        low, high = self.value_range
        if not low - _RANGE_TOLERANCE <= score <= high + _RANGE_TOLERANCE:
            raise BcbenchError(
                f'the metric "{self.name}" returned {score:g}, which is outside its value_range=({low:g}, {high:g}). '
                "Correct its compute method or its value_range."
            )
        return min(max(score, low), high)


class MetricEvaluator:
    """Scores predictions in the built-in metrics and in a run's plugin metrics.

    Attributes:
        metrics: Every metric, by name, with the built-in ones first.
    """

    def __init__(
        self,
        plugin_metrics: Sequence[PluginMetric] = (),
        saved_scores: Iterable[SavedScore] = (),
        source_file: Path = Path(PLUGIN_METRICS_FILE),
    ) -> None:
        self.metrics: dict[str, Metric] = {**REPORTED_METRICS, **{metric.name: metric for metric in plugin_metrics}}
        self._plugin_metrics = plugin_metrics
        self._scores = {(score.metric, score.key): score for score in saved_scores}
        self._source_file = source_file

    @classmethod
    def from_metrics(cls, metrics: Mapping[str, Metric]) -> Self:
        """Return an evaluator that runs the code of the plugin metrics among `metrics`."""
        return cls([_wrap_plugin_metric(name, metric) for name, metric in metrics.items() if not metric.is_built_in])

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Return an evaluator that uses the scores that `save` wrote in `directory`, if there are any."""
        file = directory / PLUGIN_METRICS_FILE
        if not file.exists():
            return cls(source_file=file)
        try:
            content = PluginMetricsFile.model_validate_json(file.read_bytes())
        except (OSError, ValueError) as error:
            raise _make_missing_scores_error(file) from error
        return cls([PluginMetric(properties=properties) for properties in content.metrics], content.scores, file)

    def save(self, directory: Path) -> None:
        """Write `PLUGIN_METRICS_FILE` in `directory`. A run without plugin metrics has no such file."""
        file = directory / PLUGIN_METRICS_FILE
        if not self._plugin_metrics:
            file.unlink(missing_ok=True)
            return
        properties = [metric.properties for metric in self._plugin_metrics]
        content = PluginMetricsFile(metrics=properties, scores=list(self._scores.values()))
        file.write_text(content.model_dump_json(), encoding="utf-8")

    def get_metric(self, name: str) -> Metric:
        """Return a metric that the run's records name. If it is unknown, its saved scores have been lost."""
        if name not in self.metrics:
            raise _make_missing_scores_error(self._source_file)
        return self.metrics[name]

    def evaluate(
        self, name: str, key: ExperimentKey, predictions: HeldOutPredictions, blocks: Sequence[Array]
    ) -> tuple[ScoreEstimate, Array]:
        """Return the estimate of the model `key` in the metric `name`, and its score on each of `blocks`."""
        metric = self.get_metric(name)
        if isinstance(metric, PluginMetric) and metric.plugin_compute is None:
            return self._restore_score(name, key, predictions, len(blocks))
        estimate = estimate_score(metric, predictions)
        block_scores = score_blocks(metric, predictions, blocks, estimate.is_pooled)
        if isinstance(metric, PluginMetric):
            self._scores[name, key] = SavedScore(
                metric=name,
                key=key,
                value=estimate.value,
                fold_scores=estimate.fold_scores.tolist(),
                is_pooled=estimate.is_pooled,
                deviations=estimate.deviations.tolist(),
                block_scores=block_scores.tolist(),
            )
        return estimate, block_scores

    def _restore_score(
        self, name: str, key: ExperimentKey, predictions: HeldOutPredictions, block_count: int
    ) -> tuple[ScoreEstimate, Array]:
        design = predictions.design.coarse
        score = self._scores.get((name, key))
        expected_lengths = [len(design.folds), design.block_count, block_count]
        if score is None or [*map(len, (score.fold_scores, score.deviations, score.block_scores))] != expected_lengths:
            raise _make_missing_scores_error(self._source_file)
        fold_scores = np.array(score.fold_scores)
        estimate = ScoreEstimate(score.value, fold_scores, score.is_pooled, np.array(score.deviations), design)
        return estimate, np.array(score.block_scores)


def _wrap_plugin_metric(name: str, metric: Metric) -> PluginMetric:
    if name in _RESERVED_NAMES or name.endswith(("_lo", "_hi")):
        raise BcbenchError(f'the metric name "{name}" conflicts with a column of the results files. Rename its class.')
    properties = MetricProperties(
        name=name,
        higher_is_better=metric.higher_is_better,
        value_range=metric.value_range,
        aliases=metric.aliases,
        is_rank_based=metric.is_rank_based,
    )
    return PluginMetric(properties=properties, plugin_compute=metric.compute)


def _make_missing_scores_error(file: Path) -> BcbenchError:
    return BcbenchError(
        f"{file}: this file, which has the scores of plugin metrics, is missing or damaged. "
        "Copy the directory again, or run its spec again with --force."
    )
