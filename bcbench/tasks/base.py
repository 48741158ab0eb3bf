"""The interface between the engine and a kind of target."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from bcbench.core.arrays import Array
from bcbench.core.dataset import Dataset
from bcbench.core.learner import Learner
from bcbench.core.metric import Metric
from bcbench.core.space import Params


@dataclass(frozen=True)
class Task(ABC):
    """Everything that depends on what is predicted.

    To the engine, the targets `y` are an opaque array with one entry for each row, and predictions are an array of
    shape (row_count, output_count). A task is part of each fold's cache key, so it holds no name from the data.
    """

    name: ClassVar[str]
    """What a component lists in `supported_tasks`."""
    cache_version: ClassVar[int] = 1

    output_count: int

    @property
    @abstractmethod
    def fallback_metric(self) -> Metric:
        """A metric that is defined for any targets. Tuning uses it if the spec's is undefined in every inner fold."""

    @abstractmethod
    def encode_targets(self, dataset: Dataset) -> Array:
        """Return the target of each sample."""

    @abstractmethod
    def get_strata(self, y: Array) -> Array:
        """Return an integer for each target. Splits keep the proportion of each stratum."""

    @abstractmethod
    def list_output_names(self, dataset: Dataset) -> list[str]:
        """Return the name of each column of the predictions."""

    @abstractmethod
    def summarize_targets(self, dataset: Dataset) -> dict[str, Any]:
        """Return the fields of a `DatasetRecord` that describe the targets."""

    @abstractmethod
    def bind_learner[L: Learner](self, learner: L, dataset: Dataset) -> L:
        """Return a copy of `learner` whose settings are resolved against the dataset's targets."""

    @abstractmethod
    def check_split_sizes(self, dataset: Dataset, split_group_ids: Array, fold_count: int | None, noun: str) -> None:
        """Raise `BcbenchError` if a random split into `fold_count` folds, or into a holdout if None, is impossible.

        `noun` is what one split group is, such as "patient".
        """

    @abstractmethod
    def check_training_targets(self, y: Array, fold_number: int, noun: str) -> None:
        """Raise `BcbenchError` if no model can be fitted on the training targets `y` of one fold."""

    @abstractmethod
    def check_group_targets(self, dataset: Dataset, rule: str | None) -> None:
        """Raise `BcbenchError` if `aggregate_targets` cannot give each of the dataset's groups one target."""

    @abstractmethod
    def aggregate_targets(self, group_ids: Array, y: Array, rule: str | None) -> Array:
        """Return one target for each group id from 0, by the spec's `group_label` rule."""

    @abstractmethod
    def describe_baseline(self, dataset: Dataset, y: Array) -> str:
        """Return what a model with no features predicts, after training on the targets `y`."""

    @abstractmethod
    def validate_predictions(self, p: Array, learner: Learner) -> Array:
        """Return a learner's predictions without rounding errors, or raise `ValueError` if they are invalid."""

    @abstractmethod
    def fit_link(self, learner: Learner, params: Params, margins: Array, y: Array) -> Array:
        """Return the coefficients that turn the out-of-fold `margins` of an uncalibrated learner into predictions."""

    @abstractmethod
    def apply_link(self, coefficients: Array, margins: Array) -> Array: ...

    @abstractmethod
    def is_link_invariant(self, metric: Metric) -> bool:
        """Return whether `metric` gives margins the same score as the predictions that `apply_link` makes of them."""

    @abstractmethod
    def is_metric_defined(self, metric: Metric, y: Array) -> bool:
        """Return whether `metric` is defined for the targets `y`. For example, AUROC is undefined for one class."""

    @abstractmethod
    def compute_scores(
        self, y: Array, p: Array, predicted: Array, plugin_metric: Metric | None
    ) -> dict[str, float | None]:
        """Return the score in each built-in metric and in `plugin_metric`, or None where it is undefined."""
