"""Spatial context: a patch's score, smoothed with its neighbours' on the same slide."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from bcbench.classifiers.margins import compute_softmax
from bcbench.core.arrays import Array
from bcbench.core.learner import Learner, State
from bcbench.core.space import Params
from bcbench.core.training import Training
from bcbench.ensembles.base import compute_selection_score

_NEIGHBOR_COUNT = 64
_RELATIVE_WIDTHS = (0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
"""Kernel widths, in units of the median distance from a patch to its nearest neighbour."""
_SELF_WEIGHTS = (1.0, 2.0, 4.0)


@dataclass(frozen=True)
class SpatialPredictions:
    """Predictions for patches, with their positions.

    Attributes:
        p: Probabilities of shape (row_count, class_count).
        coordinates: Each row's slide index, x and y, of shape (row_count, 3). An unknown position is NaN.
    """

    p: Array
    coordinates: Array

    def __len__(self) -> int:
        return len(self.p)

    def __getitem__(self, rows: Array) -> SpatialPredictions:
        return SpatialPredictions(self.p[rows], self.coordinates[rows])


class Context(Learner):
    """A Gaussian-weighted mean of the log probabilities of nearby patches.

    Smoothing uses the neighbours' coordinates and probabilities, never their labels. Neighbours come only from the
    rows passed to `apply`. The kernel width, where 0 disables smoothing, and the weight of the patch itself are
    selected on the inner predictions.
    """

    libraries = ("scipy",)

    def fit(self, training: Training, params: Params) -> State:
        distances, neighbors = _find_neighbors(training.x.coordinates)
        nearest_distances = distances[:, 0]
        spacings = nearest_distances[np.isfinite(nearest_distances) & (nearest_distances > 0)]
        candidates = [(0.0, 1.0)]
        if len(spacings):
            median_spacing = float(np.median(spacings))
            candidates += product([width * median_spacing for width in _RELATIVE_WIDTHS], _SELF_WEIGHTS)

        def score_candidate(candidate: tuple[float, float]) -> float:
            p = _smooth_probabilities(training.x.p, distances, neighbors, *candidate)
            return compute_selection_score(training, p)

        width, self_weight = max(candidates, key=score_candidate)
        return {"width": width, "own": self_weight}

    def apply(self, state: State, x: SpatialPredictions) -> Array:
        distances, neighbors = _find_neighbors(x.coordinates)
        return _smooth_probabilities(x.p, distances, neighbors, state["width"], state["own"])

    def get_fit_metadata(self, state: State) -> dict[str, Any]:
        return {"context_width": state["width"], "context_own_weight": state["own"]}


def _find_neighbors(coordinates: Array) -> tuple[Array, Array]:
    """Return the distances and the row indices of each patch's nearest neighbours on its slide.

    Both have the shape (row_count, _NEIGHBOR_COUNT). Where a slide has too few patches, the distance is infinite.
    """
    from scipy.spatial import KDTree

    row_count = len(coordinates)
    # A patch with no coordinates gets a unique, negative slide index, so that it has no neighbours.
    isolated_coordinates = np.column_stack([-1.0 - np.arange(row_count), np.zeros((row_count, 2))])
    coordinates = np.where(np.isnan(coordinates).any(1, keepdims=True), isolated_coordinates, coordinates)
    # Scale the slide index, so that patches on different slides are further apart than `max_distance`.
    max_distance = 2 * np.ptp(coordinates[:, 1:]) + 1
    points = coordinates * [2 * max_distance, 1, 1]
    distances, rows = KDTree(points).query(points, _NEIGHBOR_COUNT + 1, distance_upper_bound=max_distance)
    # On a grid, several patches tie with the last neighbour. Excluding all of them keeps the neighbourhood symmetric.
    distances[distances >= distances[:, -1:] * (1 - 1e-9)] = np.inf
    return distances[:, 1:].astype(np.float32), np.minimum(rows[:, 1:], row_count - 1)


def _smooth_probabilities(p: Array, distances: Array, neighbors: Array, width: float, self_weight: float) -> Array:
    if not width:
        return p
    log_p = np.log(p + 1e-4)
    weights = np.exp(-0.5 * (distances / width) ** 2)
    neighbor_sums = np.column_stack([(weights * column[neighbors]).sum(1) for column in log_p.T])
    return compute_softmax((self_weight * log_p + neighbor_sums) / (self_weight + weights.sum(1, keepdims=True)))
