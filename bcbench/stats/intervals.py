"""Confidence intervals for one score."""

import numpy as np
from scipy.special import betaincinv, stdtrit

from bcbench.core.arrays import Array
from bcbench.stats.resampling import ScoreEstimate
from bcbench.stats.scales import select_scale

# Training on the same patients makes a score's variance up to about twice the jackknife's. In simulation, the middle
# of that range keeps the worst coverage above 90%, and the intervals narrow enough to be useful.
_OVERLAP_FACTOR = 1.5


def compute_jackknife_interval(
    estimate: ScoreEstimate, value_range: tuple[float, float], alpha: float, is_heavy_tailed: bool = False
) -> tuple[float, float]:
    """Return Student's interval at level `alpha`, transformed to stay within `value_range`, or NaN if it is undefined.

    `is_heavy_tailed` means that a few rows can dominate the score, which lowers the degrees of freedom of one test set.
    """
    design = estimate.design
    variance = estimate.deviations @ estimate.deviations
    degrees_of_freedom = np.array(design.degrees_of_freedom)
    if len(design.folds) > 1:
        fold_variance = estimate.fold_scores.var(ddof=1)
        variance, degrees_of_freedom = design.combine_variances(variance, fold_variance, _OVERLAP_FACTOR)
    elif is_heavy_tailed and variance > 0:
        degrees_of_freedom = np.fmin(degrees_of_freedom, _estimate_tail_degrees_of_freedom(estimate.deviations))
    margin = np.sqrt(variance) * stdtrit(degrees_of_freedom, 1 - alpha / 2)
    if np.isnan(estimate.value + margin):
        return np.nan, np.nan
    return select_scale(value_range).compute_bounds(estimate.value, margin, design, alpha)


def compute_binomial_interval(proportion: float, trial_count: float, alpha: float) -> tuple[float, float]:
    """Return Clopper and Pearson's interval. `trial_count` may be fractional, as in Korn and Graubard (1998)."""
    successes = proportion * trial_count
    failures = (1 - proportion) * trial_count
    low = betaincinv(successes, failures + 1, alpha / 2) if successes > 0 else 0.0
    high = betaincinv(successes + 1, failures, 1 - alpha / 2) if failures > 0 else 1.0
    return float(low), float(high)


def _estimate_tail_degrees_of_freedom(deviations: Array) -> float:
    """Return Satterthwaite's degrees of freedom for a variance that a few large deviations dominate."""
    return float(2 * (deviations**2).sum() ** 2 / (deviations**4).sum())
