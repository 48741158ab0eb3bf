"""Nearest neighbours."""

from typing import Any

import numpy as np

from bcbench.classifiers.base import Classifier
from bcbench.core.arrays import Array
from bcbench.core.learner import Resources, State
from bcbench.core.memo import cache_by_array_identity
from bcbench.core.space import Params, between, one_of

_MAX_TUNED_NEIGHBORS = 50
_TIE_TOLERANCE = 1e-4


class Knn(Classifier):
    """k nearest neighbours on standardised features (`KNeighborsClassifier`). k is at most the number of rows."""

    estimator_path = "sklearn.neighbors.KNeighborsClassifier"
    scaled = True
    data_dependent_settings = ("metric_params",)
    defaults = {"n_neighbors": 15, "weights": "distance", "algorithm": "brute"}
    ranges = {"n_neighbors": between(3, _MAX_TUNED_NEIGHBORS, log=True), "weights": one_of("distance", "uniform")}
    meta_defaults = {"n_neighbors": 50, "weights": "uniform", "algorithm": "auto"}
    meta_ranges = {"n_neighbors": between(15, 300, log=True)}

    def get_estimator_class(self) -> Any:
        from sklearn.neighbors import KNeighborsClassifier

        return KNeighborsClassifier

    def depends_on_data(self, name: str) -> bool:
        return "metric_params" in self.library_settings and name in ("metric", "metric_params")

    def resolve_params(self, params: Params, row_count: int, feature_count: int) -> Params:
        if type(params["n_neighbors"]) is not int:  # the library reports the invalid value
            return params
        return params | {"n_neighbors": min(params["n_neighbors"], row_count)}

    def train(self, x: Array, y: Array, weights: Array | None, params: Params, seed: int) -> State:
        state = super().train(x, y, weights, params, seed)
        is_brute_euclidean = params.keys() == self.defaults.keys() and params["algorithm"] == "brute"
        if weights is None and is_brute_euclidean and params["n_neighbors"] <= min(_MAX_TUNED_NEIGHBORS, len(y) - 1):
            state["training_rows"] = x, y
        return state

    def scores(self, state: State, x: Array) -> Array:
        """Share one neighbour search among tuning trials. The estimator predicts rows with tied or tiny distances."""
        estimator = state["estimator"]
        if "training_rows" not in state:
            return estimator.predict_proba(x)
        training_x, training_y = state["training_rows"]
        distances, indices = _search_neighbors(training_x, x)
        neighbor_count = estimator.n_neighbors
        tolerances = _TIE_TOLERANCE * distances[:, neighbor_count]
        is_tied = distances[:, neighbor_count] - distances[:, neighbor_count - 1] <= tolerances
        is_tied |= distances[:, 0] <= tolerances
        labels = training_y[indices[~is_tied, :neighbor_count]]
        if estimator.weights == "distance":
            vote_weights = 1 / distances[~is_tied, :neighbor_count]
        else:
            vote_weights = np.ones(labels.shape)
        votes = np.column_stack([(vote_weights * (labels == label)).sum(1) for label in estimator.classes_])
        probabilities = np.empty((len(x), len(estimator.classes_)))
        probabilities[~is_tied] = votes / votes.sum(1, keepdims=True)
        if is_tied.any():
            probabilities[is_tied] = estimator.predict_proba(x[is_tied])
        return probabilities

    def convert_state(self, state: State) -> State:
        return super().convert_state({name: value for name, value in state.items() if name != "training_rows"})

    def estimate_resources(self, row_count: float, feature_count: int) -> Resources:
        """Estimate the cost of a fit, with coefficients fitted to CPU times measured on 7,000 rows."""
        return Resources(row_count**2 * (2e-9 + 3.5e-11 * feature_count), input_copy_count=2)


@cache_by_array_identity
def _search_neighbors(training_x: Array, x: Array) -> tuple[Array, Array]:
    from sklearn.neighbors import NearestNeighbors

    neighbor_count = min(_MAX_TUNED_NEIGHBORS + 1, len(training_x))
    return NearestNeighbors(n_neighbors=neighbor_count, algorithm="brute").fit(training_x).kneighbors(x)
