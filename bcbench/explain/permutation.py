"""Permutation importance on held-out rows (Breiman 2001)."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched

import numpy as np

from bcbench.core.arrays import Array
from bcbench.core.dataset import Dataset
from bcbench.core.metric import Metric

_MAX_BATCH_CELLS = 4_000_000
_MIN_FOLD_ROW_COUNT = 10

type _Variant = tuple[str | None, Array]
"""The name of a column to permute, or None for no change, and the row indices that supply its permuted values."""


@dataclass(frozen=True)
class HeldOutFold:
    """A fold's test rows, and the model that was fitted without them.

    Attributes:
        predict: Returns the probabilities and the predicted class of each sample.
    """

    repeat: int
    rows: Array
    predict: Callable[[Dataset], tuple[Array, Array]]


def compute_importances(
    dataset: Dataset,
    folds: Sequence[HeldOutFold],
    metric: Metric,
    permutation_count: int,
    seed: int,
    thread_count: int = 1,
) -> Array:
    """Return how much `metric` worsens, on average, when each column is permuted among a fold's test rows.

    The shape is (fold_count, column_count). If any fold is too small or does not define `metric`, as with one patient
    in each, the folds of each repeat are pooled, and the shape is (repeat_count, column_count).
    """
    if all(_can_score_fold(dataset, fold, metric) for fold in folds):
        fold_sets = [[fold] for fold in folds]
    else:
        repeats = dict.fromkeys(fold.repeat for fold in folds)
        fold_sets = [[fold for fold in folds if fold.repeat == repeat] for repeat in repeats]
    rng = np.random.default_rng(seed)
    permutations = [
        [rng.permutation(_concatenate_rows(fold_set)) for _ in range(permutation_count)] for fold_set in fold_sets
    ]
    with ThreadPoolExecutor(thread_count) as pool:  # the libraries release the GIL while they predict
        return np.array(list(pool.map(partial(_compute_score_drops, dataset, metric), fold_sets, permutations)))


def _can_score_fold(dataset: Dataset, fold: HeldOutFold, metric: Metric) -> bool:
    if len(fold.rows) < _MIN_FOLD_ROW_COUNT:
        return False
    y = dataset.y[fold.rows]
    perfect_p = np.eye(len(dataset.classes))[y]
    return not np.isnan(metric.compute(y, perfect_p, y))


def _concatenate_rows(folds: list[HeldOutFold]) -> Array:
    return np.concatenate([fold.rows for fold in folds])


def _compute_score_drops(
    dataset: Dataset, metric: Metric, folds: list[HeldOutFold], permutations: list[Array]
) -> Array:
    """Return the mean drop in the pooled score of `folds`, for each column."""
    rows = _concatenate_rows(folds)
    y = dataset.y[rows]
    variants: list[_Variant] = [(None, rows)]
    variants += [(name, permutation) for name in dataset.columns for permutation in permutations]
    batch_size = max(_MAX_BATCH_CELLS // (len(rows) * len(dataset.columns)), 1)
    scores = []
    for batch in batched(variants, batch_size, strict=False):
        for p, predicted in zip(*_predict_variants(dataset, folds, batch), strict=True):
            scores.append(metric.orient_score(metric.compute(y, p, predicted)))
    baseline_score, *permuted_scores = scores
    return baseline_score - np.reshape(permuted_scores, (len(dataset.columns), len(permutations))).mean(1)


def _predict_variants(dataset: Dataset, folds: list[HeldOutFold], variants: Sequence[_Variant]) -> tuple[Array, Array]:
    """Return probabilities of shape (variant_count, row_count, class_count), and the predicted classes.

    Each fold predicts all `variants` in one call.
    """
    p_by_fold = []
    predicted_by_fold = []
    start = 0
    for fold in folds:
        end = start + len(fold.rows)
        fold_variants = [(name, source_rows[start:end]) for name, source_rows in variants]
        p, predicted = fold.predict(_stack_variants(dataset, fold.rows, fold_variants))
        p_by_fold.append(p.reshape(len(variants), -1, p.shape[1]))
        predicted_by_fold.append(predicted.reshape(len(variants), -1))
        start = end
    return np.concatenate(p_by_fold, axis=1), np.concatenate(predicted_by_fold, axis=1)


def _stack_variants(dataset: Dataset, rows: Array, variants: list[_Variant]) -> Dataset:
    """Return a dataset with one copy of `rows` for each variant."""
    copies = replace(dataset, meta={}).take_rows(np.tile(rows, len(variants)))
    for index, (name, source_rows) in enumerate(variants):
        if name is not None:
            copies.columns[name][index * len(rows) : (index + 1) * len(rows)] = dataset.columns[name][source_rows]
    return copies
