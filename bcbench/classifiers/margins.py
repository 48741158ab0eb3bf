"""Platt scaling, which converts margins to probabilities."""

import numpy as np

from bcbench.core.arrays import Array

_MIN_SLOPE = 1e-3


def fit_platt(margins: Array, y: Array, weights: Array | None = None) -> Array:
    """Fit a softmax to out-of-fold margins, with the smoothed targets of Platt (1999).

    The slope is constrained to be positive, so that noise in these rows cannot reverse a model's ranking.

    Args:
        margins: Shape (row_count, class_count).
        y: Class indices of shape (row_count,).
        weights: Row weights, for a model that was trained with class weights. Offsets would undo those weights, so
            they are then fixed at 0, and the most probable class is the one with the largest margin.

    Returns:
        The coefficients for `apply_platt`, of shape (1 + class_count,): one slope, then an offset for each class.
    """
    from scipy.optimize import minimize

    row_count, class_count = margins.shape
    scale = float((margins - margins.mean(1, keepdims=True)).std()) or 1.0
    scaled_margins = margins / scale
    smoothing = 1 / (np.bincount(y, minlength=class_count)[y] + 2)
    targets = np.repeat(smoothing[:, None] / (class_count - 1), class_count, axis=1)
    targets[np.arange(row_count), y] = 1 - smoothing
    row_weights = np.full((row_count, 1), 1 / row_count) if weights is None else weights[:, None] / weights.sum()

    def compute_loss_and_gradient(coefficients: Array) -> tuple[float, Array]:
        p = apply_platt(coefficients, scaled_margins)
        loss = -(row_weights * targets * np.log(p + 1e-300)).sum()
        residuals = (p - targets) * row_weights
        return loss, np.r_[(residuals * scaled_margins).sum(), residuals.sum(0)]

    offset_bounds = (None, None) if weights is None else (0, 0)
    bounds = [(_MIN_SLOPE, None)] + [offset_bounds] * class_count
    initial_coefficients = np.r_[1.0, np.zeros(class_count)]
    coefficients = minimize(
        compute_loss_and_gradient, initial_coefficients, jac=True, method="L-BFGS-B", bounds=bounds
    ).x
    return np.r_[coefficients[0] / scale, coefficients[1:]]


def apply_platt(coefficients: Array, margins: Array) -> Array:
    """Return probabilities in the shape of `margins`, from the `coefficients` of `fit_platt`."""
    return compute_softmax(coefficients[0] * margins + coefficients[1:])


def compute_softmax(logits: Array) -> Array:
    """Return the softmax of each row of `logits`."""
    exponentials = np.exp(logits - logits.max(1, keepdims=True))
    return exponentials / exponentials.sum(1, keepdims=True)
