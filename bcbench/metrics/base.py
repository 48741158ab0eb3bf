"""The base class of metrics that are functions of sums over rows, and so are fast to resample."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from bcbench.core.arrays import Array
from bcbench.core.metric import Metric
from bcbench.stats.resampling import ResamplingDesign, UnitCells


@dataclass(frozen=True)
class HeldOutPredictions:
    """One model's predictions in all outer folds, in the row order of `design`. See `Metric.compute` for the arrays.

    Attributes:
        is_constant: Whether the model predicts one value for a whole fold. That value can differ between folds.
    """

    design: ResamplingDesign
    y: Array
    p: Array
    predicted: Array
    is_constant: bool = False
    _cache: dict[tuple[object, UnitCells], Any] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def ranking_p(self) -> Array:
        """`p` for rank-based metrics. All rows of a constant model tie, even where its folds are pooled."""
        return np.zeros_like(self.p) if self.is_constant else self.p

    def get_cached_sums[T](self, compute: Callable[[HeldOutPredictions, UnitCells], T], cells: UnitCells) -> T:
        """Return `compute(self, cells)`, which runs once for all the metrics that use it."""
        if (compute, cells) not in self._cache:
            self._cache[compute, cells] = compute(self, cells)
        return self._cache[compute, cells]


class SummableMetric(Metric):
    """A metric that reduces to sums over the rows of each unit in each fold.

    Leaving out a unit is then a subtraction, and a bootstrap is one matrix product, whatever the number of rows.
    Any other metric is recomputed for each jackknife replicate.
    """

    display_name: ClassVar[str] = ""
    """The metric's name in a sentence. The default is `name`, with spaces for underscores."""
    column_heading: ClassVar[str] = ""
    """The metric's heading in a table. The default is `display_name`."""
    paired_test: ClassVar[str] = ""
    """"mcnemar" or "delong": the test for one test set of independent samples. The default is the bootstrap."""

    @abstractmethod
    def compute_sums(self, predictions: HeldOutPredictions, cells: UnitCells) -> Array:
        """Return the metric's sums over the rows of each cell. The last axis is the cells."""

    @abstractmethod
    def evaluate_sums(self, sums: Array) -> Array:
        """Return a score for each index of the last axis of `sums`, which are weighted totals of `compute_sums`."""


def divide_sums(numerators: Array, denominators: Array) -> Array:
    """The result is NaN where a denominator is zero, or is only the rounding error of a subtraction."""
    return numerators / np.where(denominators > 1e-9, denominators, np.nan)
