"""A generalised additive model."""

from collections.abc import Iterable

import numpy as np

from bcbench.classifiers.linear import PenalisedLogistic
from bcbench.core.arrays import Array
from bcbench.core.learner import State
from bcbench.core.space import Params, SearchSpace, between

# The knots span this many standard deviations on each side of the mean. Beyond them, a curve is a straight line.
_KNOT_LIMIT = 2.5
_SPLINE_PARAMS = ("lam", "n_knots", "degree")
_VALUES_PER_CHUNK = 2**18


class Gam(PenalisedLogistic):
    """A logistic additive model: each standardised feature adds a smooth curve of its own to the log-odds.

    A curve is a straight line plus a P-spline (Eilers and Marx 1996) on scikit-learn's `SplineTransformer`, with
    `n_knots` evenly spaced knots and the given `degree`. `C` is the inverse strength of the whole penalty, as in
    `logistic`. `lam` is the weight of the curvature penalty: as it grows, the model approaches `logistic`.
    """

    fit_cost = (5e-7, 0.9)
    estimator_path = "bcbench.classifiers.gam.Gam(sklearn.linear_model.LogisticRegression)"

    def list_parameter_names(self) -> Iterable[str]:
        return [*_SPLINE_PARAMS, "C", "class_weight", "max_iter", "tol"]

    def get_base_params(self, feature_count: int) -> Params:
        knot_count = 6 if feature_count <= 200 else 3  # each knot adds `feature_count` columns
        return {"C": min(1.0, 30 / feature_count), "lam": 1.0, "n_knots": knot_count, "degree": 3, "max_iter": 1000}

    def get_base_search_space(self, feature_count: int) -> SearchSpace:
        return {"C": between(min(1e-2, 0.3 / feature_count), 10.0, log=True), "lam": between(0.03, 100.0, log=True)}

    def train(self, x: Array, y: Array, weights: Array | None, params: Params, seed: int) -> State:
        spline_params = {name: params[name] for name in _SPLINE_PARAMS}
        if not spline_params["lam"] > 0:
            raise ValueError(f"lam must be above 0, not {spline_params['lam']}.")
        logistic_params = {name: value for name, value in params.items() if name not in _SPLINE_PARAMS}
        state = super().train(_build_design_matrix(x, **spline_params), y, weights, logistic_params, seed)
        return state | {"curves": spline_params}

    def scores(self, state: State, x: Array) -> Array:
        return super().scores(state, _build_design_matrix(x, **state["curves"]))


def _build_design_matrix(x: Array, lam: float, n_knots: int, degree: int) -> Array:
    """Return the features, followed by the spline columns of each one.

    The splines are reparameterised so that a ridge penalty equals a penalty on their weights' second differences.
    """
    from sklearn.preprocessing import SplineTransformer

    row_count, feature_count = x.shape
    splines = SplineTransformer(n_knots, degree, extrapolation="constant").fit([[-_KNOT_LIMIT], [_KNOT_LIMIT]])
    second_differences = np.diff(np.eye(splines.n_features_out_), 2, axis=0)
    reparameterisation = np.linalg.pinv(second_differences) / np.sqrt(lam)
    column_count = feature_count * (1 + reparameterisation.shape[1])
    design_matrix = np.empty((row_count, column_count), np.result_type(x, np.float32))
    design_matrix[:, :feature_count] = x
    chunk_size = max(_VALUES_PER_CHUNK // feature_count, 1)
    for start in range(0, row_count, chunk_size):
        chunk = x[start : start + chunk_size]
        spline_values = splines.transform(chunk.reshape(-1, 1)) @ reparameterisation
        design_matrix[start : start + chunk_size, feature_count:] = spline_values.reshape(len(chunk), -1)
    return design_matrix
