"""The base class of metrics."""

import math
from abc import abstractmethod
from typing import ClassVar

from bcbench.core.arrays import Array
from bcbench.core.component import Component
from bcbench.core.registry import get_kind


class Metric(Component):
    """Scores predictions against their targets. A spec can rank and tune by any metric."""

    supported_tasks: ClassVar[tuple[str, ...]] = ("classification",)
    higher_is_better: ClassVar[bool] = True
    value_range: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    """The lowest and the highest possible score. Intervals stay within them."""
    aliases: ClassVar[tuple[str, ...]] = ()
    """Other names that a spec may use, in lower case with underscores."""
    is_rank_based: ClassVar[bool] = False
    """Whether the score depends only on the order of the rows within each column of predictions."""

    @property
    def name(self) -> str:
        return get_kind(self)

    @abstractmethod
    def compute(self, y: Array, p: Array, predicted: Array) -> float:
        """Return the score of some rows, or NaN if it is undefined for them.

        Args:
            y: The targets, of shape (row_count,). For classification they are class indices.
            p: The predictions, of shape (row_count, output_count). Of two classes, the second is the positive one.
            predicted: The model's decision for each row, of shape (row_count,), after any threshold.
        """

    def orient_score[T: (float, Array)](self, score: T) -> T:
        """Negate the score of a loss, so that higher is always better. Applying this twice restores the score."""
        return score if self.higher_is_better else -score
