"""Predictors that hold only fitted parameters. Each reproduces the output of the estimator that it was converted from.

Their class and field names are part of the exported model format: renaming one needs a migration.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Link = Literal["identity", "logistic", "softmax", "modified_huber"]
InputDtype = Literal["float32", "float64"]

_KERNEL_VALUES_PER_CHUNK = 2**24


class Predictor:
    """The base of the dataclasses that `archive` stores field by field."""


def apply_link(link: Link, raw_scores: Array) -> Array:
    """Convert raw scores to probabilities.

    Args:
        link: `logistic` and `modified_huber` score each class against the rest, and then normalise each row.
        raw_scores: Shape (rows, classes), or (rows, 1) for the second of two classes.

    Returns:
        Shape (rows, classes).
    """
    raw_scores = raw_scores.astype(np.float64, copy=False)
    if link == "softmax":
        scores = np.exp(raw_scores - raw_scores.max(1, keepdims=True))
    elif link == "logistic":
        scores = np.exp(-np.logaddexp(0, -raw_scores))
    elif link == "modified_huber":
        scores = (np.clip(raw_scores, -1, 1) + 1) / 2
    else:
        scores = raw_scores
    if scores.shape[1] == 1:
        return np.column_stack([np.maximum(1 - scores, 0), scores])
    scores = np.where(scores.any(1, keepdims=True), scores, 1.0)
    return scores / scores.sum(1, keepdims=True)


@dataclass(frozen=True)
class LinearPredictor(Predictor):
    coefficients: Array
    """Shape (outputs, features)."""
    intercepts: Array
    link: Link

    def decision_function(self, x: Array) -> Array:
        margins = x @ self.coefficients.T + self.intercepts
        return margins[:, 0] if margins.shape[1] == 1 else margins

    def predict_proba(self, x: Array) -> Array:
        return apply_link(self.link, self.decision_function(x).reshape(len(x), -1))


@dataclass(frozen=True)
class NaiveBayesPredictor(Predictor):
    means: Array
    """Shape (classes, features)."""
    variances: Array
    """Shape (classes, features)."""
    priors: Array

    def predict_proba(self, x: Array) -> Array:
        log_likelihoods = [
            -0.5 * np.log(2 * np.pi * variances).sum() - 0.5 * ((x - means) ** 2 / variances).sum(1)
            for means, variances in zip(self.means, self.variances, strict=True)
        ]
        with np.errstate(divide="ignore"):  # a prior may be 0
            return apply_link("softmax", np.column_stack(log_likelihoods) + np.log(self.priors))


@dataclass(frozen=True)
class NeighborPredictor(Predictor):
    """Stores the training rows, from which the installed scikit-learn rebuilds its search index."""

    x: Array
    y: Array
    params: dict[str, Any]

    @cached_property
    def _estimator(self) -> Any:
        from sklearn.neighbors import KNeighborsClassifier

        return KNeighborsClassifier(**self.params).fit(self.x, self.y)

    def predict_proba(self, x: Array) -> Array:
        from threadpoolctl import threadpool_limits

        estimator = self._estimator  # import scikit-learn first: the thread limit applies only to loaded libraries
        with threadpool_limits(1):  # which of two equidistant rows is the neighbour depends on the thread count
            return estimator.predict_proba(x)


@dataclass(frozen=True)
class SupportVectorPredictor(Predictor):
    """libsvm's one-against-one layout, as documented for `sklearn.svm.SVC`."""

    support_vectors: Array
    support_counts: Array
    """The number of support vectors of each class. They are sorted by class."""
    dual_coefficients: Array
    intercepts: Array
    kernel: dict[str, Any]
    """`name`, `gamma`, `degree` and `coef0`."""

    def decision_function(self, x: Array) -> Array:
        chunk_size = max(_KERNEL_VALUES_PER_CHUNK // len(self.support_vectors), 1)
        chunks = (x[start : start + chunk_size] for start in range(0, len(x), chunk_size))
        return np.concatenate([self._compute_margins(self._compute_kernel(chunk)) for chunk in chunks])

    def _compute_kernel(self, x: Array) -> Array:
        from sklearn.metrics.pairwise import pairwise_kernels

        params = dict(self.kernel)
        name = params.pop("name")
        return pairwise_kernels(x.astype(float), self.support_vectors.astype(float), name, filter_params=True, **params)

    def _compute_margins(self, kernel: Array) -> Array:
        class_count = len(self.support_counts)
        if class_count == 2:
            return kernel @ self.dual_coefficients[0] + self.intercepts[0]
        ends = np.cumsum(self.support_counts)
        columns = [slice(end - count, end) for end, count in zip(ends, self.support_counts, strict=True)]
        votes, confidences = np.zeros((2, len(kernel), class_count))
        for intercept, (i, j) in zip(self.intercepts, combinations(range(class_count), 2), strict=True):
            margins = kernel[:, columns[i]] @ self.dual_coefficients[j - 1, columns[i]]
            margins += kernel[:, columns[j]] @ self.dual_coefficients[i, columns[j]] + intercept
            votes[:, i] += margins >= 0
            votes[:, j] += margins < 0
            confidences[:, i] += margins
            confidences[:, j] -= margins
        # The confidences only break ties, so they are mapped into (-1/3, 1/3).
        return votes + confidences / (3 * (np.abs(confidences) + 1))


@dataclass(frozen=True)
class MlpPredictor(Predictor):
    weights: list[Array]
    """For each layer, shape (inputs, outputs)."""
    biases: list[Array]
    activation: Literal["identity", "logistic", "tanh", "relu"]

    def predict_proba(self, x: Array) -> Array:
        for weights, biases in zip(self.weights[:-1], self.biases[:-1], strict=True):
            x = self._activate_layer(x @ weights + biases)
        logits = x @ self.weights[-1] + self.biases[-1]
        return apply_link(get_logit_link(logits.shape[1]), logits)

    def _activate_layer(self, values: Array) -> Array:
        if self.activation == "relu":
            return np.maximum(values, 0)
        if self.activation == "logistic":
            return np.exp(-np.logaddexp(0, -values))
        if self.activation == "tanh":
            return np.tanh(values)
        return values


@dataclass(frozen=True)
class TreePredictor(Predictor):
    """A sum of decision trees. The node arrays of all trees are concatenated."""

    roots: Array
    features: Array
    thresholds: Array
    """A row goes to the left child if its feature is at most the threshold."""
    children: Array
    """Shape (nodes, 2): the indices of the left and right child, which are -1 for a leaf."""
    values: Array
    """Shape (nodes, outputs)."""
    offsets: Array
    link: Link
    input_dtype: InputDtype = "float32"
    """The precision that features are rounded to before they are compared."""

    def __post_init__(self) -> None:
        """Validate the indices, which the compiled traversal does not check."""
        node_count = len(self.children)
        is_split = self.children[:, 0] >= 0
        children = self.children[is_split]
        is_valid = (
            self.children.shape[1] == 2
            and len(self.features) == len(self.thresholds) == len(self.values) == node_count
            and ((self.roots >= 0) & (self.roots < node_count)).all()
            and ((children > np.flatnonzero(is_split)[:, None]) & (children < node_count)).all()
            and (self.features[is_split] >= 0).all()
        )
        if not is_valid:
            raise ValueError(f"the trees have invalid node indices or array lengths for their {node_count} nodes")

    def predict_proba(self, x: Array) -> Array:
        from bcbench.portable.traversal import sum_leaf_values

        if self.features.max() >= x.shape[1]:
            raise ValueError(f"the trees read feature {self.features.max()}, but x has {x.shape[1]} features")
        limit = np.finfo(self.input_dtype).max
        rounded = np.clip(x, -limit, limit).astype(self.input_dtype).astype(np.float64, order="C")
        totals = sum_leaf_values(self.roots, self.features, self.thresholds, self.children, self.values, rounded)
        return apply_link(self.link, totals + self.offsets)


@dataclass(frozen=True)
class XGBoostPredictor(Predictor):
    booster: Any
    missing: float = np.nan
    """The feature value that was treated as missing in training."""
    is_linear: bool = False
    needs_softmax: bool = False
    """True for the objective `multi:softmax`, which would otherwise return class indices."""

    def predict_proba(self, x: Array) -> Array:
        import xgboost

        if self.is_linear or self.needs_softmax:
            matrix = xgboost.DMatrix(x, missing=self.missing, nthread=1)
            scores = self.booster.predict(matrix, output_margin=self.needs_softmax)
        else:
            scores = self.booster.inplace_predict(x, missing=self.missing)
        return apply_link("softmax" if self.needs_softmax else "identity", scores.reshape(len(x), -1))


@dataclass(frozen=True)
class LightGbmPredictor(Predictor):
    booster: Any

    def predict_proba(self, x: Array) -> Array:
        return apply_link("identity", self.booster.predict(x, num_threads=1).reshape(len(x), -1))


@dataclass(frozen=True)
class CatBoostPredictor(Predictor):
    booster: Any

    def predict_proba(self, x: Array) -> Array:
        return self.booster.predict_proba(np.asfortranarray(x, np.float32), thread_count=1)


def get_logit_link(output_count: int) -> Link:
    """Return the link of a model that outputs one logit for two classes, and one for each class otherwise."""
    return "logistic" if output_count == 1 else "softmax"
