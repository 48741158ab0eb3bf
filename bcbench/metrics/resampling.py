"""Scores one model's test predictions in any metric: over folds, in resamples, and on blocks of patients."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from bcbench.core.arrays import Array
from bcbench.core.metric import Metric
from bcbench.metrics.base import HeldOutPredictions, SummableMetric
from bcbench.metrics.classification import PatientScore
from bcbench.stats.resampling import ResamplingDesign, ScoreEstimate, UnitCells, compute_jackknife

_SCORE_DECIMALS = 13


def is_metric_applicable(metric: Metric, design: ResamplingDesign) -> bool:
    return design.patient_weights is not None or not isinstance(metric, PatientScore)


def estimate_score(metric: Metric, predictions: HeldOutPredictions) -> ScoreEstimate:
    """Return the mean score over folds, with its jackknife replicates.

    A metric without sums is recomputed for each replicate, on the coarse design. That takes at most
    `MAX_COARSE_BLOCK_COUNT` + 1 calls of `compute` for each fold, and for each repeat too if the score is pooled.
    """
    if isinstance(metric, SummableMetric):
        return compute_jackknife(predictions.design, partial(_score_parts_from_sums, metric, predictions))
    return compute_jackknife(predictions.design.coarse, partial(_score_parts_by_recomputing, metric, predictions))


def bootstrap_score(metric: SummableMetric, predictions: HeldOutPredictions) -> Array:
    """Return the score in each resample of the units of a single test set. All models get the same resamples."""
    design = predictions.design
    return metric.evaluate_sums(metric.compute_sums(predictions, design.by_fold) @ design.bootstrap_counts)


def score_blocks(metric: Metric, predictions: HeldOutPredictions, blocks: Sequence[Array], is_pooled: bool) -> Array:
    """Return the score on each of `blocks`, which are row indices from all folds. See `ScoreEstimate.is_pooled`."""
    if not blocks:
        return np.empty(0)
    y = predictions.y
    p = predictions.p
    predicted = predictions.predicted
    weights = predictions.design.patient_weights
    if isinstance(metric, PatientScore) and weights is not None:
        return np.array([metric.compute(y[rows], p[rows], predicted[rows], weights[rows]) for rows in blocks])
    if metric.is_rank_based and is_pooled:
        p = predictions.ranking_p
    elif metric.is_rank_based:
        # Each fold has its own fit, so only the percentiles within a fold are comparable between folds.
        p = np.vstack([_convert_to_percentiles(p[rows]) for rows in predictions.design.by_fold.part_slices])
    return np.array([metric.compute(y[rows], p[rows], predicted[rows]) for rows in blocks])


def _score_parts_from_sums(
    metric: SummableMetric, predictions: HeldOutPredictions, cells: UnitCells
) -> tuple[Array, Array]:
    cell_sums = metric.compute_sums(predictions, cells)
    part_sums = cells.sum_by_part(cell_sums)
    part_scores = metric.evaluate_sums(part_sums).round(_SCORE_DECIMALS)
    return part_scores, metric.evaluate_sums(part_sums[..., cells.cell_parts] - cell_sums)


def _score_parts_by_recomputing(
    metric: Metric, predictions: HeldOutPredictions, cells: UnitCells
) -> tuple[Array, Array]:
    p = predictions.ranking_p if metric.is_rank_based else predictions.p

    def score_rows(rows: Array) -> float:
        # Indexing with an array copies, so a metric that modifies its arguments cannot affect another.
        return metric.compute(predictions.y[rows], p[rows], predictions.predicted[rows]) if len(rows) else np.nan

    part_rows = [np.arange(rows.start, rows.stop) for rows in cells.part_slices]
    part_scores = np.array([score_rows(rows) for rows in part_rows], float)
    replicates = np.full(len(cells.cell_parts), np.nan)
    if not np.isnan(part_scores).any():  # otherwise their mean is undefined, and the replicates are not used
        for cell, part in enumerate(cells.cell_parts):
            rows = part_rows[part]
            replicates[cell] = score_rows(rows[cells.row_cells[rows] != cell])
    return part_scores.round(_SCORE_DECIMALS), replicates


def _convert_to_percentiles(p: Array) -> Array:
    """Replace each column by its mid-ranks, scaled to (0, 1)."""
    percentiles = np.zeros(p.shape)
    is_binary = p.shape[1] == 2
    for column in [1] if is_binary else range(p.shape[1]):
        _, inverse, counts = np.unique(p[:, column], return_inverse=True, return_counts=True)
        percentiles[:, column] = ((counts.cumsum() - counts / 2) / len(p))[inverse]
    if is_binary:
        percentiles[:, 0] = 1 - percentiles[:, 1]
    return percentiles
