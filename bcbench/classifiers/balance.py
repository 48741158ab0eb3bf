"""A classifier's `balance` setting, which equalises the classes of its training rows."""

from dataclasses import replace
from typing import Literal

import numpy as np

from bcbench.classifiers.class_weights import compute_balanced_weights
from bcbench.core.arrays import Array
from bcbench.core.training import Training

BalanceMethod = Literal["weights", "undersample", "smote"]

# Undersampling to the size of a class with one or two rows would leave too few rows to fit on.
_MIN_UNDERSAMPLED_CLASS_SIZE = 10
_SMOTE_NEIGHBOR_COUNT = 5


def balance_classes(training: Training, method: BalanceMethod) -> tuple[Training, Array | None]:
    """Return the rows to fit on, and their weights, which are None unless `method` is "weights".

    `training.x` is a feature matrix, which is already standardised if the classifier is `scaled`.
    """
    if method == "weights":
        return training, compute_balanced_weights(training.y)
    rng = np.random.default_rng(training.seed)
    rows_by_class = [np.flatnonzero(training.y == label) for label in np.unique(training.y)]
    if method == "smote":
        return _oversample_with_smote(training, rows_by_class, rng), None
    return _undersample(training, rows_by_class, rng), None


def _undersample(training: Training, rows_by_class: list[Array], rng: np.random.Generator) -> Training:
    class_size = max(min(map(len, rows_by_class)), _MIN_UNDERSAMPLED_CLASS_SIZE)
    sampled_rows = np.concatenate([rng.permutation(rows)[:class_size] for rows in rows_by_class])
    return training.take_rows(np.sort(sampled_rows))


def _oversample_with_smote(training: Training, rows_by_class: list[Array], rng: np.random.Generator) -> Training:
    """Grow each class to the largest one's size, by interpolating between neighbours in it (Chawla et al. 2002).

    A synthetic row has the split group of its source row, and is never scored.
    """
    from sklearn.neighbors import NearestNeighbors

    original_count = len(training.y)
    class_size = max(map(len, rows_by_class))
    source_rows = [np.arange(original_count)]
    neighbor_rows = [np.arange(0)]
    for rows in rows_by_class:
        if len(rows) == class_size:
            continue
        sources = np.resize(rng.permutation(len(rows)), class_size - len(rows))
        neighbor_count = min(_SMOTE_NEIGHBOR_COUNT, len(rows) - 1)
        if neighbor_count:
            search = NearestNeighbors(n_neighbors=neighbor_count).fit(training.x[rows])
            neighbors = search.kneighbors(return_distance=False)[
                sources, rng.integers(neighbor_count, size=len(sources))
            ]
        else:  # a class of one row is duplicated
            neighbors = sources
        source_rows.append(rows[sources])
        neighbor_rows.append(rows[neighbors])
    oversampled = training.take_rows(np.concatenate(source_rows))
    x = oversampled.x.astype(np.result_type(oversampled.x, np.float32), copy=False)
    fractions = rng.random((len(x) - original_count, 1))
    x[original_count:] += fractions * (x[np.concatenate(neighbor_rows)] - x[original_count:])
    return replace(oversampled, x=x, is_original=oversampled.is_original & (np.arange(len(x)) < original_count))
