"""Class activation maps: a linear probe for frozen features, the selection of examples, and the overlay."""

from dataclasses import dataclass

import numpy as np

from bcbench.core.arrays import Array, Image

_PANEL_SIZE = 320
_PANEL_GAP = 4
MAX_OVERLAY_WIDTH = 2 * _PANEL_SIZE + _PANEL_GAP


@dataclass(frozen=True)
class LinearProbe:
    """A logistic regression, as one linear score for each class. The scores of a row sum to zero.

    Attributes:
        weights: Of shape (len(classes), feature_count), for unscaled features.
        intercepts: One for each of `classes`.
        classes: The indices of the classes in the training rows.
    """

    weights: Array
    intercepts: Array
    classes: Array

    @classmethod
    def fit(cls, x: Array, y: Array) -> LinearProbe:
        from sklearn.linear_model import LogisticRegression
        from sklearn.preprocessing import StandardScaler

        scaler = StandardScaler().fit(x)
        model = LogisticRegression(alpha=max(1.0, x.shape[1] / 30), max_iter=1000).fit(scaler.transform(x), y)
        weights = model.coef_ / scaler.scale_
        intercepts = model.intercept_ - weights @ scaler.mean_
        if len(weights) == 1:  # for two classes, scikit-learn fits only the difference of their scores
            class_factors = np.array([-0.5, 0.5])
            weights = np.outer(class_factors, weights)
            intercepts = class_factors * intercepts
        return cls(weights - weights.mean(0), intercepts - intercepts.mean(), model.classes_)

    def compute_scores(self, x: Array) -> Array:
        """Return scores of shape (row_count, len(classes))."""
        return x @ self.weights.T + self.intercepts

    def predict_proba(self, x: Array, class_count: int) -> Array:
        """Return probabilities of shape (row_count, class_count), which are 0 for a class with no training rows."""
        from scipy.special import softmax

        p = np.zeros((len(x), class_count))
        p[:, self.classes] = softmax(self.compute_scores(x), axis=1)
        return p


def select_examples(y: Array, p: Array, group_ids: Array, max_count: int) -> Array:
    """Return the indices of up to `max_count` correctly classified rows, and then of as many misclassified ones.

    Classes alternate. Within a class, the most confident row of every group precedes a second row of any group.
    """
    is_correct = p.argmax(1) == y
    selected_rows = []
    for mask in (is_correct, ~is_correct):
        rows = np.flatnonzero(mask)[np.argsort(-p.max(1)[mask], kind="stable")]
        group_class_ids = group_ids[rows] * p.shape[1] + y[rows]
        rows = rows[np.argsort(_count_earlier_occurrences(group_class_ids), kind="stable")]
        rows = rows[np.argsort(_count_earlier_occurrences(y[rows]), kind="stable")]
        selected_rows.append(rows[:max_count])
    return np.concatenate(selected_rows)


def draw_saliency_overlay(image: Image, saliency_map: Array) -> Image:
    """Return `image` beside a greyscale copy that is overlaid with `saliency_map`, a 2-D array of any size.

    The copy is grey because the colours of stains are too close to those of the colour map.
    """
    from matplotlib import colormaps
    from PIL import Image as Pillow

    scale = _PANEL_SIZE / max(image.shape[:2])
    width = max(round(image.shape[1] * scale), 1)
    height = max(round(image.shape[0] * scale), 1)
    resized_image = Pillow.fromarray(image).resize((width, height))
    resized_map = Pillow.fromarray(saliency_map.astype(np.float32)).resize((width, height), Pillow.Resampling.BICUBIC)
    intensity = np.clip(np.asarray(resized_map) / (saliency_map.max() or 1), 0, 1)
    greyscale = np.asarray(resized_image.convert("L"))[..., None]
    overlay = 0.55 * greyscale + 0.45 * 255 * colormaps["turbo"](intensity)[..., :3]
    gap = np.full((height, _PANEL_GAP, 3), 255)
    return np.hstack([np.asarray(resized_image), gap, overlay]).astype(np.uint8)


def _count_earlier_occurrences(values: Array) -> Array:
    """Return, for each value, the number of equal values before it."""
    order = np.argsort(values, kind="stable")
    counts = np.empty(len(values), int)
    counts[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return counts
