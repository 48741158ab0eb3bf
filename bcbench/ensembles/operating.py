"""Calibration and decision thresholds. Each is fitted on the inner predictions of one member, `x[:, 0]`."""

import warnings
from typing import Any, Literal, Self

import numpy as np

from bcbench.classifiers.margins import apply_platt, fit_platt
from bcbench.core.arrays import Array
from bcbench.core.errors import BcbenchError, BcbenchWarning
from bcbench.core.learner import Learner, State
from bcbench.core.model import OperatingPoint
from bcbench.core.space import Params
from bcbench.core.training import Training

_LOG_OFFSET = 1e-6  # keeps the logarithm of a probability of 0 finite
_RATE_TOLERANCE = 1e-12


class Calibration(Learner):
    """Platt scaling of the log probabilities, or an isotonic regression for each class."""

    libraries = ("sklearn", "scipy")

    method: Literal["sigmoid", "isotonic"]

    def fit(self, training: Training, params: Params) -> State:
        p = training.x[:, 0]
        if self.method == "sigmoid":
            return {"line": fit_platt(np.log(p + _LOG_OFFSET), training.y)}
        from sklearn.isotonic import IsotonicRegression

        curves = [IsotonicRegression().fit(p[:, label], training.y == label) for label in range(p.shape[1])]
        return {"curves": [(curve.X_thresholds_, curve.y_thresholds_) for curve in curves]}

    def apply(self, state: State, x: Array) -> Array:
        p = x[:, 0]
        if self.method == "sigmoid":
            return apply_platt(state["line"], np.log(p + _LOG_OFFSET))
        calibrated = np.column_stack([np.interp(p[:, label], *curve) for label, curve in enumerate(state["curves"])])
        # A small multiple of `p` preserves the ranking within each flat step, and keeps a positive `p` above 0.
        calibrated = calibrated + 1e-3 * p
        return calibrated / calibrated.sum(1, keepdims=True)


class Threshold(Learner):
    """Selects the decision threshold between two classes, and leaves the probabilities unchanged.

    `balanced` maximises sensitivity plus specificity; with more classes, it divides each probability by its class's
    mean. Given a minimum sensitivity, the threshold meets that minimum and maximises specificity, and vice versa.
    """

    target: Literal["balanced"] | OperatingPoint

    def fit(self, training: Training, params: Params) -> State:
        p = training.x[:, 0]
        if p.shape[1] > 2:
            return {"means": p.mean(0) + 1e-12}
        positive_scores = np.sort(p[training.y == 1, 1])
        negative_scores = np.sort(p[training.y == 0, 1])
        if not len(positive_scores) or not len(negative_scores):
            warnings.warn("the inner predictions have only one class, so the threshold stays at 0.5", BcbenchWarning, 1)
            return {"cut": 0.5}
        distinct_scores = np.unique(p[:, 1])
        midpoints = (distinct_scores[1:] + distinct_scores[:-1]) / 2
        thresholds: Array = np.r_[0.0, midpoints, np.nextafter(1, 2)]
        sensitivity = 1 - np.searchsorted(positive_scores, thresholds) / len(positive_scores)
        specificity = np.searchsorted(negative_scores, thresholds) / len(negative_scores)
        optimal_indices = self._find_optimal_indices(sensitivity, specificity)
        return {"cut": float(thresholds[optimal_indices[len(optimal_indices) // 2]])}

    def _find_optimal_indices(self, sensitivity: Array, specificity: Array) -> Array:
        """Return the indices of the thresholds that tie as the best for `target`."""
        total = sensitivity + specificity
        if self.target == "balanced":
            return np.flatnonzero(total >= total.max() - _RATE_TOLERANCE)
        is_candidate = sensitivity >= (self.target.sensitivity or 0) - _RATE_TOLERANCE
        is_candidate &= specificity >= (self.target.specificity or 0) - _RATE_TOLERANCE
        maximised_rate = specificity if self.target.sensitivity else sensitivity
        is_candidate &= maximised_rate == maximised_rate[is_candidate].max()
        is_candidate &= total == total[is_candidate].max()
        return np.flatnonzero(is_candidate)

    def apply(self, state: State, x: Array) -> Array:
        return x[:, 0]

    def predict_labels(self, state: State, p: Array) -> Array:
        if "cut" in state:
            return (p[:, 1] >= state["cut"]).astype(int)
        return (p / state["means"]).argmax(1)

    def get_fit_metadata(self, state: State) -> dict[str, Any]:
        return {"threshold": state["cut"]} if "cut" in state else {}

    def bind_classes(self, classes: tuple[str, ...]) -> Self:
        if self.target != "balanced" and len(classes) > 2:
            raise BcbenchError(
                f"a sensitivity or specificity needs two classes, and the dataset has {len(classes)}. Use `balanced`."
            )
        return self
