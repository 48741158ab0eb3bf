"""The metrics that rank and tune models, with their resampling and their intervals."""

import re
from collections.abc import Mapping

from bcbench.core.arrays import Array
from bcbench.core.metric import Metric
from bcbench.core.registry import REGISTRY, get_component_class
from bcbench.metrics.base import SummableMetric
from bcbench.metrics.classification import PatientScore, RankingMetric
from bcbench.metrics.ranking import rank_each_class

BUILT_IN_METRICS: dict[str, SummableMetric] = {
    name: get_component_class("metric", name)() for name in REGISTRY["metric"]
}
"""The built-in metrics that a spec can rank and tune by, in the order of the columns of `leaderboard.csv`."""

REPORTED_METRICS: dict[str, SummableMetric] = BUILT_IN_METRICS | {"patient_score": PatientScore()}
"""The built-in metrics that a report can show. The patient score needs each row's group, so no spec ranks by it."""


def list_metric_aliases(metrics: Mapping[str, Metric] = BUILT_IN_METRICS) -> list[str]:
    return [alias for metric in metrics.values() for alias in metric.aliases]


def resolve_metric_name(raw_name: str, metrics: Mapping[str, Metric] = BUILT_IN_METRICS) -> str:
    """Return the name in `metrics` for any spelling or alias of it. An unknown name is only normalised."""
    spelling = re.sub(r"[\s_-]+", "_", raw_name.strip().lower())
    if spelling in metrics:
        return spelling
    return next((name for name, metric in metrics.items() if spelling in metric.aliases), spelling)


def compute_scores(metrics: Mapping[str, Metric], y: Array, p: Array, predicted: Array) -> dict[str, float]:
    """Return the score in each of `metrics`, by name, or NaN where it is undefined. See `Metric.compute` for shapes."""
    rankings = None
    scores = {}
    for name, metric in metrics.items():
        if isinstance(metric, RankingMetric) and metric.is_built_in:  # a plugin's subclass may override `compute`
            if rankings is None:
                rankings = rank_each_class(y, p)  # sorting takes most of the time, so it is done once
            scores[name] = metric.average_over_classes(rankings)
        else:
            scores[name] = float(metric.compute(y, p, predicted))
    return scores
