"""Mean ranks, Friedman's test and Nemenyi's test, as in Demšar (2006)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import chdtrc, ndtr

from bcbench.core.arrays import Array

TIE_TOLERANCE = 1e-10
"""Scores that are closer than this differ only by floating-point error."""

_BISECTION_STEPS = 45


def rank_columns(values: Array) -> Array:
    """Return the ranks within each column of `values`, from 1 for the smallest. Tied values get their mean rank."""
    order = np.argsort(values, axis=0)
    exceeds_previous = np.diff(np.take_along_axis(values, order, 0), axis=0) >= TIE_TOLERANCE
    boundary = np.ones((1, values.shape[1]), bool)
    starts_tie = np.vstack([boundary, exceeds_previous])
    ends_tie = np.vstack([exceeds_previous, boundary])
    positions = np.arange(1, len(values) + 1)[:, None]
    min_ranks = np.maximum.accumulate(np.where(starts_tie, positions, 0))
    max_ranks = np.minimum.accumulate(np.where(ends_tie, positions, len(values))[::-1])[::-1]
    ranks = np.empty(values.shape)
    np.put_along_axis(ranks, order, (min_ranks + max_ranks) / 2, 0)
    return ranks


@dataclass(frozen=True)
class Ranks:
    """Two or more models, ranked within each of several blocks (datasets, or sets of patients). Rank 1 is best.

    Attributes:
        mean: Each model's mean rank.
        block_count: The number of blocks.
        statistic: Friedman's statistic, corrected for ties.
        uncorrected_statistic: Friedman's statistic with no correction for ties.
        p: The p-value of `statistic`.
        design_effect: How much dependence between blocks inflates the variance of a mean rank (Rao and Scott 1981).
    """

    mean: Array
    block_count: int
    statistic: float
    uncorrected_statistic: float
    p: float
    design_effect: float = 1.0

    @classmethod
    def from_scores(cls, scores: Array, design_effect: float = 1.0) -> Self:
        """`scores` has shape (model_count, block_count), and higher is better."""
        model_count, block_count = scores.shape
        ranks = rank_columns(-scores)
        centred = ranks - (model_count + 1) / 2
        between_squares = (centred.sum(1) ** 2).sum()
        total_squares = (centred**2).sum()
        statistic = float((model_count - 1) * between_squares / total_squares) / design_effect if total_squares else 0.0
        uncorrected = float(12 * between_squares / (block_count * model_count * (model_count + 1))) / design_effect
        p = chdtrc(model_count - 1, statistic)
        return cls(ranks.mean(1), block_count, statistic, uncorrected, p, design_effect)

    @property
    def _standard_error(self) -> float:
        model_count = len(self.mean)
        return float(np.sqrt(self.design_effect * model_count * (model_count + 1) / (12 * self.block_count)))

    def compute_nemenyi_p(self, rank_differences: Array) -> Array:
        """Return the p-value of each difference in mean rank. Each is already adjusted for all pairs."""
        distinct, inverse = np.unique(np.abs(rank_differences).round(10), return_inverse=True)
        tails = _compute_range_tail(distinct / self._standard_error, len(self.mean))
        return np.where(distinct > 0, tails, 1.0)[inverse]

    def compute_critical_difference(self, alpha: float) -> float:
        """Return the smallest difference in mean rank that Nemenyi's test finds significant at level `alpha`."""
        low = 0.0
        high = 20.0
        for _ in range(_BISECTION_STEPS):
            middle = (low + high) / 2
            if _compute_range_tail(np.array([middle]), len(self.mean))[0] > alpha:
                low = middle
            else:
                high = middle
        return high * self._standard_error

    def find_cliques(self, alpha: float) -> list[tuple[float, float]]:
        """Return the lowest and highest mean rank of each maximal set of models with no significant difference."""
        ordered = np.sort(self.mean)
        ends = np.searchsorted(ordered, ordered + self.compute_critical_difference(alpha)) - 1
        cliques = []
        previous_end = 0
        for start, end in enumerate(ends):
            if end > max(start, previous_end):
                cliques.append((ordered[start], ordered[end]))
            previous_end = end
        return cliques


def _compute_range_tail(q: Array, k: int) -> Array:
    """Return the probability that the range of `k` standard normal values exceeds each `q`.

    SciPy's `studentized_range` takes milliseconds for each `q`.
    """
    step = 0.05
    z = np.arange(-9, 14, step)
    maximum_density = k * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) * ndtr(z) ** (k - 1)
    with np.errstate(divide="ignore"):
        conditional_tail = -np.expm1((k - 1) * np.log1p(-np.minimum(ndtr(z - q[:, None]) / ndtr(z), 1)))
    return np.minimum(conditional_tail @ maximum_density * step, 1)
