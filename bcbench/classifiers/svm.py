"""Support vector machines."""

from typing import Any, Literal

import numpy as np

from bcbench.classifiers.base import Classifier
from bcbench.core.arrays import Array
from bcbench.core.learner import Resources, State
from bcbench.core.memo import cache_by_array_identity
from bcbench.core.space import Params, SearchSpace, between
from bcbench.portable.conversion import KERNELS, convert_svc

# Up to this many rows, the kernel matrix and its cached dot products take at most 0.6 GB.
_MAX_GRAM_ROW_COUNT = 6000
# With at least this many features, the classes are separable. A small C then has the best inner score by chance.
_SEPARABLE_FEATURE_COUNT = 1000
_MAX_FEASIBLE_ROW_COUNT = 50_000


def get_max_gram_row_count(feature_count: int) -> int:
    """Return the maximum row count for a precomputed kernel. With many features, the speed-up justifies 1.6 GB."""
    return 10_000 if feature_count >= 256 else _MAX_GRAM_ROW_COUNT


class Svm(Classifier):
    """A support vector machine on standardised features (`SVC`), with an RBF kernel by default.

    Margins become probabilities by Platt scaling on the inner folds, which are grouped by patient. With `balance` or
    `class_weight`, Platt scaling fits only a slope, so that the predicted class is the one with the largest margin.
    """

    estimator_path = "sklearn.svm.SVC"
    scaled = True
    common_settings = ("class_weight", "degree", "gamma")
    defaults = {"kernel": "rbf", "C": 1.0}
    unsupported_settings = {
        "probability": "probabilities always come from Platt scaling on the inner folds, grouped by patient.",
        "break_ties": "the predicted class is always the one with the highest probability.",
    }

    def get_estimator_class(self) -> Any:
        from sklearn.svm import SVC

        return SVC

    @property
    def calibrated(self) -> bool:
        return False

    def get_base_params(self, feature_count: int) -> Params:
        if self.list_setting_values("kernel") == ["linear"]:
            return self.defaults | {"C": min(1.0, 3 / feature_count)}
        params = self.defaults | {"gamma": (0.05 if self._is_meta_learner else 1) / feature_count}
        if feature_count >= _SEPARABLE_FEATURE_COUNT:
            params["C"] = 3.0
        return params

    def get_base_search_space(self, feature_count: int) -> SearchSpace:
        if self.list_setting_values("kernel") == ["linear"]:
            return {"C": between(0.03 / feature_count, 100 / feature_count, log=True)}
        if feature_count >= _SEPARABLE_FEATURE_COUNT:
            return {
                "C": between(3.0, 300.0, log=True),
                "gamma": between(0.1 / feature_count, 3 / feature_count, log=True),
            }
        max_c = 10.0 if self._is_meta_learner else 300.0
        max_gamma = (0.3 if self._is_meta_learner else 10) / feature_count
        return {"C": between(0.1, max_c, log=True), "gamma": between(0.01 / feature_count, max_gamma, log=True)}

    def train(self, x: Array, y: Array, weights: Array | None, params: Params, seed: int) -> State:
        if params["kernel"] == "precomputed":
            raise ValueError("the features are not a kernel matrix, so `kernel: precomputed` is not supported")
        # Both shapes describe the same fitted model, and only "ovr" has a column for each class.
        if params.get("decision_function_shape") == "ovo":
            params = params | {"decision_function_shape": "ovr"}
        gamma = params.get("gamma", "scale")
        # An invalid gamma is passed to the library, which reports it.
        if len(x) > get_max_gram_row_count(x.shape[1]) or params["kernel"] not in KERNELS or not _is_valid_gamma(gamma):
            return super().train(x, y, weights, params, seed)
        # libsvm computes kernels one pair at a time. BLAS is ten times faster, and the trials share its dot products.
        kernel = {
            "name": params["kernel"],
            "gamma": _resolve_gamma(gamma, x),
            "degree": params.get("degree", 3),
            "coef0": params.get("coef0", 0.0),
        }
        gram_matrix = _compute_gram_matrix(x, x, **kernel)
        state = super().train(gram_matrix, y, weights, params | {"kernel": "precomputed"}, seed)
        return state | {"kernel": kernel, "rows": x}

    def scores(self, state: State, x: Array) -> Array:
        if "kernel" not in state:
            return super().scores(state, x)
        # A single chunk must be `x` itself, because the dot products are cached by array identity.
        chunks = [x] if len(x) <= _MAX_GRAM_ROW_COUNT else np.array_split(x, len(x) // _MAX_GRAM_ROW_COUNT + 1)
        margins = [
            state["estimator"].decision_function(_compute_gram_matrix(chunk, state["rows"], **state["kernel"]))
            for chunk in chunks
        ]
        return np.concatenate(margins)

    def convert_state(self, state: State) -> State:
        if "kernel" not in state:
            return super().convert_state(state)
        portable_state = {name: value for name, value in state.items() if name not in ("kernel", "rows")}
        estimator = state["estimator"]
        support_vectors = state["rows"][estimator.support_]
        return portable_state | {"estimator": convert_svc(estimator, support_vectors, state["kernel"])}

    def estimate_resources(self, row_count: float, feature_count: int) -> Resources:
        """Estimate the cost of a fit, with coefficients fitted to CPU times measured on 7,000 rows."""
        max_gram_rows = get_max_gram_row_count(feature_count)
        kernel_seconds = 6e-10 * feature_count * (0.05 if row_count <= max_gram_rows else 1)
        warning = (
            f"an SVM's fit time grows at least with the square of its rows, and this one has {row_count:,.0f} rows. "
            "Use `logistic`, `sgd` or `lightgbm`, or give it a `timeout`."
        )
        return Resources(
            row_count**2 * (2e-8 + kernel_seconds),
            input_copy_count=2,
            extra_bytes=min(17 * max_gram_rows**2, 24 * row_count**2),
            warning=warning if row_count > _MAX_FEASIBLE_ROW_COUNT else "",
        )


def _is_valid_gamma(gamma: object) -> bool:
    return gamma in ("scale", "auto") or (isinstance(gamma, int | float) and gamma >= 0)


def _resolve_gamma(gamma: float | Literal["scale", "auto"], x: Array) -> float:
    """Resolve "scale" and "auto" as `SVC` does."""
    if gamma == "scale":
        return 1 / (x.shape[1] * (float(x.var()) or 1))
    if gamma == "auto":
        return 1 / x.shape[1]
    return gamma


def _compute_gram_matrix(x: Array, training_x: Array, name: str, gamma: float, degree: int, coef0: float) -> Array:
    """Return the values of the kernel `name`, of shape (len(x), len(training_x))."""
    if name == "rbf":
        exponents = _get_squared_distances(x, training_x) * -gamma
        return np.exp(exponents, out=exponents)
    if name == "linear":
        return _get_dot_products(x, training_x)
    shifted_products = gamma * _get_dot_products(x, training_x) + coef0
    return shifted_products**degree if name == "poly" else np.tanh(shifted_products)


@cache_by_array_identity
def _get_dot_products(x: Array, training_x: Array) -> Array:
    return _compute_dot_products(x, training_x)


@cache_by_array_identity
def _get_squared_distances(x: Array, training_x: Array) -> Array:
    distances = _compute_dot_products(x, training_x)
    distances *= -2
    distances += np.einsum("ij,ij->i", x, x, dtype=np.float64)[:, None]
    distances += np.einsum("ij,ij->i", training_x, training_x, dtype=np.float64)
    return np.maximum(distances, 0, out=distances)


def _compute_dot_products(x: Array, training_x: Array) -> Array:
    """Return a new matrix of dot products in double precision, as libsvm computes them."""
    left = x.astype(np.float64, copy=False)
    right = left if training_x is x else training_x.astype(np.float64, copy=False)
    return left @ right.T
