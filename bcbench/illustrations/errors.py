"""The gallery of the test images that the best model misclassified with the highest confidence."""

from collections.abc import Iterator

import numpy as np

from bcbench.illustrations.context import FigureContext
from bcbench.results.records import Gallery

_MAX_IMAGE_COUNT = 12


def iter_error_galleries(context: FigureContext) -> Iterator[Gallery]:
    best_key = context.best_keys.get("sample")
    if best_key is None:
        return
    predictions, sample_indices = context.read_predictions(best_key)
    classes = context.dataset.classes
    confidence = predictions.p[np.arange(len(sample_indices)), predictions.predicted]
    error_rows = np.flatnonzero(predictions.predicted != predictions.y)
    error_rows = error_rows[np.argsort(-confidence[error_rows], kind="stable")]
    # A sample is tested once in each repeat; keep only its most confident error.
    first_occurrences = np.unique(sample_indices[error_rows], return_index=True)[1]
    error_rows = error_rows[np.sort(first_occurrences)]
    count_per_class = max(1, _MAX_IMAGE_COUNT // len(classes))
    rows_by_class = [error_rows[predictions.y[error_rows] == label][:count_per_class] for label in range(len(classes))]
    images = [
        context.save_image(
            context.read_tiled_image(int(sample_indices[row])).image,
            f"{classes[predictions.y[row]]}, predicted {classes[predictions.predicted[row]]} ({confidence[row]:.2f})",
        )
        for row in np.concatenate(rows_by_class)[:_MAX_IMAGE_COUNT]
    ]
    caption = (
        f"For each class, the test images that {best_key.model} on {best_key.features} misclassified with the "
        "highest confidence. Each image is labelled with its true class, and the predicted class and its probability."
    )
    if images:
        yield context.make_gallery("errors", "The most confident errors", caption, 3, images)
