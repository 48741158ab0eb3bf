"""Classification: a target is a class index, and a prediction is a probability for each class."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from bcbench.classifiers.margins import apply_platt, fit_platt
from bcbench.core.arrays import Array, factorize
from bcbench.core.dataset import Dataset
from bcbench.core.errors import BcbenchError, format_truncated_list
from bcbench.core.learner import Learner
from bcbench.core.metric import Metric
from bcbench.core.registry import get_kind
from bcbench.core.space import Params
from bcbench.datasets.normalization import format_count
from bcbench.metrics import BUILT_IN_METRICS, compute_scores
from bcbench.metrics.classification import LogLoss
from bcbench.tasks.base import Task

_SUM_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Classification(Task):
    name = "classification"

    @property
    def fallback_metric(self) -> Metric:
        return LogLoss()

    def encode_targets(self, dataset: Dataset) -> Array:
        return dataset.y

    def get_strata(self, y: Array) -> Array:
        return y

    def list_output_names(self, dataset: Dataset) -> list[str]:
        return list(dataset.classes)

    def summarize_targets(self, dataset: Dataset) -> dict[str, Any]:
        masks = [dataset.y == index for index in range(self.output_count)]
        groups = dataset.groups
        return {
            "classes": list(dataset.classes),
            "class_samples": [int(mask.sum()) for mask in masks],
            "class_groups": None if groups is None else [len(np.unique(groups[mask])) for mask in masks],
        }

    def bind_learner[L: Learner](self, learner: L, dataset: Dataset) -> L:
        return learner.bind_classes(dataset.classes)

    def check_split_sizes(self, dataset: Dataset, split_group_ids: Array, fold_count: int | None, noun: str) -> None:
        for index, class_name in enumerate(dataset.classes):
            group_count = len(np.unique(split_group_ids[dataset.y == index]))
            if group_count < (fold_count or 2):
                split = f"{fold_count} folds" if fold_count else "a training and a test set"
                fix = f"Use {{folds: {group_count}}}, or drop" if group_count > 1 else "Drop"
                raise BcbenchError(
                    f'class "{class_name}" has {format_count(group_count, noun)}, too few for {split}. '
                    f"{fix} the class with `where`, or merge it with `labels`."
                )

    def check_training_targets(self, y: Array, fold_number: int, noun: str) -> None:
        if len(np.unique(y)) < 2:
            raise BcbenchError(
                f"fold {fold_number} leaves fewer than two classes to train on. "
                f"Use another split, or add {noun}s of each class."
            )

    def check_group_targets(self, dataset: Dataset, rule: str | None) -> None:
        assert dataset.groups is not None
        group_ids = factorize(dataset.groups)
        first_rows = np.unique(group_ids, return_index=True)[1]
        mixed_groups = np.unique(dataset.groups[dataset.y != dataset.y[first_rows[group_ids]]])
        if len(mixed_groups) and rule is None:
            raise BcbenchError(
                f"groups {format_truncated_list(mixed_groups)} have samples of more than one class. Add "
                "`group_label: any` (positive if any sample is) or `group_label: majority` to the dataset."
            )
        if len(mixed_groups) and rule == "any" and self.output_count > 2:
            raise BcbenchError("`group_label: any` needs a positive class, and so two classes. Use `majority`.")

    def aggregate_targets(self, group_ids: Array, y: Array, rule: str | None) -> Array:
        """With `any`, a group is positive if any of its samples is. Otherwise it gets its majority class.

        A tie goes to the highest class index, which for two classes is the positive class.
        """
        counts = np.zeros((group_ids.max() + 1, self.output_count), int)
        np.add.at(counts, (group_ids, y), 1)
        votes = counts > 0 if rule == "any" else counts
        return self.output_count - 1 - votes[:, ::-1].argmax(1)

    def describe_baseline(self, dataset: Dataset, y: Array) -> str:
        return dataset.classes[np.bincount(y).argmax()]

    def validate_predictions(self, p: Array, learner: Learner) -> Array:
        """Return `p` with rows normalised to sum to 1. Single-precision libraries are off by about 1e-7."""
        row_sums = p.sum(1, keepdims=True)
        if (p < 0).any() or not np.allclose(row_sums, 1, atol=_SUM_TOLERANCE):
            raise ValueError(
                f"{get_kind(learner)}.apply returned invalid probabilities: min={p.min():g}, row sums in "
                f"[{row_sums.min():g}, {row_sums.max():g}]; expected values >= 0 that sum to 1 +/- {_SUM_TOLERANCE:g}"
            )
        return p / row_sums

    def fit_link(self, learner: Learner, params: Params, margins: Array, y: Array) -> Array:
        return fit_platt(margins, y, learner.compute_platt_weights(y, params))

    def apply_link(self, coefficients: Array, margins: Array) -> Array:
        return apply_platt(coefficients, margins)

    def is_link_invariant(self, metric: Metric) -> bool:
        return metric.is_rank_based and self.output_count == 2

    def is_metric_defined(self, metric: Metric, y: Array) -> bool:
        return not math.isnan(metric.compute(y, np.eye(self.output_count)[y], y))

    def compute_scores(
        self, y: Array, p: Array, predicted: Array, plugin_metric: Metric | None
    ) -> dict[str, float | None]:
        metrics = BUILT_IN_METRICS | ({plugin_metric.name: plugin_metric} if plugin_metric else {})
        scores = compute_scores(metrics, y, p, predicted)
        return {name: None if math.isnan(score) else score for name, score in scores.items()}
