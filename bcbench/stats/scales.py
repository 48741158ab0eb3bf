"""Transforms for intervals and tests. A score's variance shrinks near a bound, so its range selects the transform."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from bcbench.core.arrays import Array
from bcbench.stats.resampling import ResamplingDesign


class ScoreScale(ABC):
    @abstractmethod
    def compute_bounds(
        self, value: float, margin: float, design: ResamplingDesign, alpha: float
    ) -> tuple[float, float]:
        """Return an interval within the range that corresponds to `value` +/- `margin` at level `alpha`."""

    @abstractmethod
    def stabilize_variance(self, values: Array, unit_count: int) -> tuple[Array, Array]:
        """Return `values` on an increasing scale where their variance is about constant, and its slope at each."""


class LinearScale(ScoreScale):
    """For a score with no bound."""

    def compute_bounds(
        self, value: float, margin: float, design: ResamplingDesign, alpha: float
    ) -> tuple[float, float]:
        return value - margin, value + margin

    def stabilize_variance(self, values: Array, unit_count: int) -> tuple[Array, Array]:
        return values, np.ones(len(values))


@dataclass(frozen=True)
class LogScale(ScoreScale):
    """For a score with one bound: the logarithm of the distance from it. `sign` is -1 for an upper bound."""

    bound: float
    sign: int

    def compute_bounds(
        self, value: float, margin: float, design: ResamplingDesign, alpha: float
    ) -> tuple[float, float]:
        distance = self.sign * (value - self.bound)
        factor = np.exp(margin / distance) if distance > 0 else 1.0
        low, high = sorted([self.bound + self.sign * distance / factor, self.bound + self.sign * distance * factor])
        return low, high

    def stabilize_variance(self, values: Array, unit_count: int) -> tuple[Array, Array]:
        distances = self.sign * (values - self.bound) + 1 / unit_count
        return self.sign * np.log(distances), 1 / distances


@dataclass(frozen=True)
class ProportionScale(ScoreScale):
    """For a score with two bounds, which is treated as a proportion of its range."""

    lower: float
    upper: float

    def compute_bounds(
        self, value: float, margin: float, design: ResamplingDesign, alpha: float
    ) -> tuple[float, float]:
        """Use Wilson's form for several folds, and the logit scale, with its longer tail, for one test set."""
        span = self.upper - self.lower
        proportion = (value - self.lower) / span
        margin = margin / span
        signs = np.array([-1, 1])
        if not 0 < proportion < 1:
            # No resample of a perfect score has an error, so use the exact binomial bound for zero failures.
            bound = (alpha / 2) ** (1 / _count_effective_trials(design))
            low, high = (bound, 1.0) if proportion >= 1 else (0.0, 1 - bound)
        elif len(design.folds) > 1:
            shrinkage = margin**2 / (proportion * (1 - proportion))
            half_width = np.sqrt(margin**2 + shrinkage**2 / 4)
            low, high = (proportion + shrinkage / 2 + signs * half_width) / (1 + shrinkage)
        else:
            low, high = expit(logit(proportion) + signs * margin / (proportion * (1 - proportion)))
        return min(float(self.lower + low * span), value), max(float(self.lower + high * span), value)

    def stabilize_variance(self, values: Array, unit_count: int) -> tuple[Array, Array]:
        # Keep the proportions 0.5 / (unit_count + 1) away from each bound, where the slope is infinite.
        scale = unit_count / (unit_count + 1) / (self.upper - self.lower)
        proportions = (values - self.lower) * scale + 0.5 / (unit_count + 1)
        return np.arcsin(np.sqrt(proportions)), scale / 2 / np.sqrt(proportions * (1 - proportions))


def select_scale(value_range: tuple[float, float]) -> ScoreScale:
    """Return the scale for scores between the two ends of `value_range`, either of which may be infinite."""
    lower, upper = value_range
    if np.isfinite(lower) and np.isfinite(upper):
        return ProportionScale(lower, upper)
    if np.isfinite(lower):
        return LogScale(lower, 1)
    if np.isfinite(upper):
        return LogScale(upper, -1)
    return LinearScale()


def _count_effective_trials(design: ResamplingDesign) -> float:
    """Return the number of independent units that a score depends on."""
    unit_counts = design.stratum_unit_counts
    if design.stratum_count == 2:
        return float(unit_counts.min())
    return float(min(len(unit_counts) ** 2 / (1 / unit_counts).sum(), design.unit_count))
