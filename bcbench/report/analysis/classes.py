"""One model's scores for each class."""

import numpy as np

from bcbench.core.arrays import Array
from bcbench.metrics.classification import F1, Precision, Recall
from bcbench.metrics.counts import ClassCounts
from bcbench.results.predictions import Predictions

CLASS_METRICS = (Precision(), Recall(), F1())


def score_each_class(predictions: Predictions) -> tuple[Array, Array]:
    """Score each class against the rest, as a mean over folds, or over repeats if some fold does not define a metric.

    Returns:
        The scores, of shape (class_count + 2, len(CLASS_METRICS)), and the number of test samples per repeat, of shape
        (class_count + 2,). The last two rows are the macro average and the weighted average.
    """
    fold_ids = predictions.repeat.astype(int) * (predictions.fold.max() + 1) + predictions.fold
    fold_counts = _count_by_part(predictions, fold_ids)
    repeat_counts = _count_by_part(predictions, predictions.repeat)
    folds_have_all_classes = (fold_counts.actual_counts > 0).all()
    columns = []
    for metric in CLASS_METRICS:
        is_defined = folds_have_all_classes and not np.isnan(metric.compute_class_scores(fold_counts)).any()
        counts = fold_counts if is_defined else repeat_counts
        class_scores = metric.compute_class_scores(counts)
        macro_averages = counts.compute_macro_average(np.nan_to_num(class_scores))
        weighted_averages = (np.nan_to_num(class_scores) * counts.actual_counts).sum(0) / counts.row_count
        columns.append([*class_scores.mean(1), macro_averages.mean(), weighted_averages.mean()])
    class_sizes = repeat_counts.actual_counts.mean(1)
    return np.array(columns).T, np.r_[class_sizes, class_sizes.sum(), class_sizes.sum()]


def _count_by_part(predictions: Predictions, part_ids: Array) -> ClassCounts:
    """Return counts of shape (class_count, part_count), by giving each part its own range of class indices."""
    class_count = predictions.p.shape[1]
    distinct_ids, part_indices = np.unique(part_ids, return_inverse=True)
    offsets = part_indices * class_count
    total_class_count = len(distinct_ids) * class_count
    counts = ClassCounts.from_labels(offsets + predictions.y, offsets + predictions.predicted, total_class_count)
    return ClassCounts(*(values.reshape(-1, class_count).T for values in counts))
