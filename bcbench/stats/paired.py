"""Two-sided tests between all pairs of models at once.

Models are the first axis of each argument, and results are in the order of `list_pairs`. `alpha` is the level of the
intervals.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, fdtrc, ndtri, stdtr, stdtrit

from bcbench.core.arrays import Array
from bcbench.stats.ranks import TIE_TOLERANCE, rank_columns
from bcbench.stats.resampling import ResamplingDesign, ScoreEstimate
from bcbench.stats.scales import select_scale

# Two folds that train on each other's test patients have correlated errors, which at most doubles the variance.
_OVERLAP_FACTOR = 2
_5X2_REPEAT_COUNT = 5
_5X2_FOLD_COUNT = 10


class Differences(NamedTuple):
    """For each pair (a, b): a minus b with its interval, and the test. The fields are columns of `tests.csv`."""

    diff: Array
    diff_lo: Array
    diff_hi: Array
    statistic: Array
    p: Array


def list_pairs(model_count: int) -> tuple[Array, Array]:
    """Return the indices of the first and of the second model of each pair: (0, 1), (0, 2), ..., (1, 2), ..."""
    first, second = np.triu_indices(model_count, 1)
    return first, second


def adjust_holm(p: Array) -> Array:
    """Return Holm's (1979) adjusted p-values. A NaN stays NaN, and does not count towards the size of the family."""
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.minimum(np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)), 1)
    return adjusted


def run_5x2_t_test(scores: Array, alpha: float) -> Differences:
    """Dietterich (1998). `scores` has shape (model_count, 10). The numerator is the first fold's difference alone."""
    standard_error = np.sqrt(_compute_within_repeat_variances(scores))
    statistic = _standardize(_subtract_pairs(scores[:, 0]), standard_error)
    differences = _run_t_test(_subtract_pairs(scores.mean(1)), standard_error, _5X2_REPEAT_COUNT, alpha)
    return differences._replace(statistic=statistic, p=_compute_two_sided_p(statistic, _5X2_REPEAT_COUNT))


def run_5x2_f_test(scores: Array, alpha: float) -> Differences:
    """Alpaydin (1999), which uses all ten differences. `scores` has shape (model_count, 10)."""
    root_mean_square = np.sqrt(_compute_squared_distances(scores) / _5X2_FOLD_COUNT)
    statistic = _standardize(root_mean_square, np.sqrt(_compute_within_repeat_variances(scores))) ** 2
    p = fdtrc(_5X2_FOLD_COUNT, _5X2_REPEAT_COUNT, statistic)
    return run_5x2_t_test(scores, alpha)._replace(statistic=statistic, p=p)


def run_corrected_t_test(scores: Array, test_to_train_ratio: float, alpha: float) -> Differences:
    """Nadeau and Bengio (2003). `scores` has shape (model_count, fold_count)."""
    fold_count = scores.shape[1]
    standard_error = np.sqrt(_compute_difference_variances(scores) * (1 / fold_count + test_to_train_ratio))
    return _run_t_test(_subtract_pairs(scores.mean(1)), standard_error, fold_count - 1, alpha)


def run_jackknife_t_test(
    estimates: Sequence[ScoreEstimate], value_range: tuple[float, float], alpha: float
) -> Differences:
    """A t-test from a jackknife over patients, which allows for the overlap of folds if there are several.

    `estimates` have one design and one metric, whose scores lie in `value_range`.
    """
    design = estimates[0].design
    values = np.array([estimate.value for estimate in estimates])
    stabilized, slopes = select_scale(value_range).stabilize_variance(values, design.unit_count)
    variance = _compute_squared_distances(np.array([estimate.deviations for estimate in estimates]) * slopes[:, None])
    degrees_of_freedom = np.array(design.degrees_of_freedom)
    if len(design.folds) > 1:
        fold_scores = np.array([estimate.fold_scores for estimate in estimates])
        fold_variance = _compute_difference_variances(fold_scores * slopes[:, None])
        variance, degrees_of_freedom = design.combine_variances(variance, fold_variance, _OVERLAP_FACTOR)
    # Convert the error to the metric's scale with the secant between the two scores, which preserves the statistic.
    differences = _subtract_pairs(values)
    first, second = list_pairs(len(values))
    secant = np.divide(
        differences, stabilized[first] - stabilized[second], out=1 / slopes[first], where=differences != 0
    )
    result = _run_t_test(differences, np.sqrt(variance) * secant, degrees_of_freedom, alpha)
    return _apply_sign_test_floor(result, design)


def estimate_design_effect(estimates: Sequence[ScoreEstimate]) -> float:
    """Return the variance of a difference in `run_jackknife_t_test`, over its variance for independent test patients.

    Both are means over all pairs of models. On a single test set the models are fixed, and the ratio is 1.
    """
    design = estimates[0].design
    if len(design.folds) == 1:
        return 1.0
    deviations = np.nan_to_num([estimate.deviations for estimate in estimates])
    jackknife_variance = deviations.var(0, ddof=1).sum()
    if jackknife_variance < TIE_TOLERANCE**2:
        return float(_OVERLAP_FACTOR)
    fold_scores = np.array([estimate.fold_scores for estimate in estimates])
    centred_scores = fold_scores - fold_scores.mean(1, keepdims=True)
    fold_variance = centred_scores.var(0, ddof=1).sum() / (len(design.folds) - 1)
    variance, _ = design.combine_variances(jackknife_variance, fold_variance, _OVERLAP_FACTOR)
    return float(variance / jackknife_variance)


def run_mcnemar_test(is_correct: Array, alpha: float) -> Differences:
    """The exact test, with the interval of Bonett and Price (2012).

    `is_correct` has shape (model_count, sample_count), and the samples are independent.
    """
    correct = is_correct.astype(float)
    n = correct.shape[1]
    first, second = list_pairs(len(correct))
    discordant_counts = correct.sum(1)[:, None] - correct @ correct.T
    wins = discordant_counts[first, second]
    losses = discordant_counts[second, first]
    statistic = np.minimum(wins, losses)
    centre = (wins - losses) / (n + 2)
    margin = ndtri(1 - alpha / 2) * np.sqrt(((wins + losses + 2) / (n + 2) - centre**2) / (n + 2))
    p = np.minimum(2 * bdtr(statistic, (wins + losses).astype(int), 0.5), 1)
    low = np.maximum(centre - margin, -1)
    high = np.minimum(centre + margin, 1)
    return Differences((wins - losses) / n, low, high, statistic, p)


def run_delong_test(aucs: Array, components: Array, alpha: float) -> Differences:
    """DeLong, DeLong and Clarke-Pearson (1988).

    `components` has each independent sample's term in the variance, with shape (model_count, sample_count).
    """
    return _run_t_test(_subtract_pairs(aucs), np.sqrt(_compute_squared_distances(components)), np.inf, alpha)


def run_bootstrap_test(values: Array, resampled_values: Array, design: ResamplingDesign, alpha: float) -> Differences:
    """A t-test with a bootstrap standard error. Counting resamples cannot give the small p-values that Holm needs.

    `resampled_values` has shape (model_count, resample_count). A resample with any NaN is excluded for all models.
    """
    variances = _compute_difference_variances(resampled_values[:, ~np.isnan(resampled_values).any(0)])
    standard_error = np.sqrt(variances * design.block_count / (design.block_count - 1))
    result = _run_t_test(_subtract_pairs(values), standard_error, design.degrees_of_freedom, alpha)
    return _apply_sign_test_floor(result, design)


def run_wilcoxon_test(scores: Array, alpha: float) -> Differences:
    """The signed-rank test, with Student's interval for the mean difference.

    `scores` has shape (model_count, dataset_count), and the datasets are independent.
    """
    differences = _subtract_pairs(scores)
    zero_counts = (differences == 0).sum(1, keepdims=True)
    signed_ranks = np.sort(np.sign(differences) * (rank_columns(np.abs(differences).T).T - zero_counts))
    statistic, p = np.array([_test_signed_ranks(tuple(ranks)) for ranks in signed_ranks]).T
    dataset_count = scores.shape[1]
    standard_error = np.sqrt(_compute_difference_variances(scores) / dataset_count)
    result = _run_t_test(_subtract_pairs(scores.mean(1)), standard_error, dataset_count - 1, alpha)
    return result._replace(statistic=statistic, p=p)


@lru_cache(maxsize=100_000)  # with few datasets, most pairs have the same signed ranks
def _test_signed_ranks(signed_ranks: tuple[float, ...]) -> tuple[float, float]:
    from scipy import stats

    return tuple(stats.wilcoxon(signed_ranks)) if any(signed_ranks) else (0.0, 1.0)


def _apply_sign_test_floor(differences: Differences, design: ResamplingDesign) -> Differences:
    """Raise each p-value to the sign test's minimum. A few units with equal differences would otherwise give p = 0."""
    return differences._replace(p=np.maximum(differences.p, 0.5 ** (design.unit_count - 1)))


def _subtract_pairs(values: Array) -> Array:
    first, second = list_pairs(len(values))
    differences = values[first] - values[second]
    return np.where(np.abs(differences) < TIE_TOLERANCE, 0.0, differences)


def _compute_squared_distances(vectors: Array) -> Array:
    """Return each pair's sum of squared differences, without holding the differences of all pairs in memory."""
    distances = []
    for index, vector in enumerate(vectors):
        differences = vectors[index + 1 :] - vector
        distances.append(np.einsum("ij,ij->i", differences, differences))
    return np.concatenate(distances)


def _compute_difference_variances(vectors: Array) -> Array:
    model_count, length = vectors.shape
    if length < 2:
        return np.full(model_count * (model_count - 1) // 2, np.nan)
    return _compute_squared_distances(vectors - vectors.mean(1, keepdims=True)) / (length - 1)


def _compute_within_repeat_variances(scores: Array) -> Array:
    return _compute_squared_distances(scores[:, 0::2] - scores[:, 1::2]) / _5X2_FOLD_COUNT


def _standardize(differences: Array, standard_error: Array) -> Array:
    """A difference of zero gives 0, and so p = 1, even if its standard error is zero."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(np.abs(differences) < TIE_TOLERANCE, 0.0, differences / standard_error)


def _compute_two_sided_p(statistic: Array, degrees_of_freedom: Array | float) -> Array:
    return 2 * stdtr(degrees_of_freedom, -np.abs(statistic))


def _run_t_test(
    differences: Array, standard_error: Array, degrees_of_freedom: Array | float, alpha: float
) -> Differences:
    statistic = _standardize(differences, standard_error)
    margin = stdtrit(degrees_of_freedom, 1 - alpha / 2) * standard_error
    p = _compute_two_sided_p(statistic, degrees_of_freedom)
    return Differences(differences, differences - margin, differences + margin, statistic, p)
