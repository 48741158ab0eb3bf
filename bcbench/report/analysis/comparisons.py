"""The rows of `tests.csv`: the paired tests that suit a leaderboard's protocol, and those across datasets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bcbench.core.arrays import Array
from bcbench.core.experiments import ExperimentKey, Selector
from bcbench.metrics.base import SummableMetric
from bcbench.report.analysis.blocks import rank_over_blocks
from bcbench.report.analysis.scoring import LeaderboardScores
from bcbench.report.csv_io import PAIR_COLUMNS
from bcbench.report.wording import MODEL_FIELDS, is_five_by_two
from bcbench.spec.report import ReportSpec, list_matched_fields
from bcbench.stats import paired
from bcbench.stats.paired import Differences
from bcbench.stats.ranks import Ranks

ACROSS_DATASETS = "*"
"""The `dataset` of a test across datasets."""

_COLUMNS = ["dataset", "protocol", "level", "test", "metric", *PAIR_COLUMNS, *Differences._fields, "p_holm", "family"]

_TestResult = tuple[str, str, Differences]
"""The name of a test, the name of its metric, and its result."""


@dataclass(frozen=True)
class Comparison:
    """One test of every pair of the models in `keys`."""

    test: str
    metric_name: str
    keys: Sequence[ExperimentKey]
    differences: Differences
    is_primary: Array
    """Marks the pre-specified pairs, which are a separate family for Holm's correction."""

    @property
    def p_holm(self) -> Array:
        adjusted = np.empty(len(self.is_primary))
        for is_member in (self.is_primary, ~self.is_primary):
            adjusted[is_member] = paired.adjust_holm(self.differences.p[is_member])
        return adjusted

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each pair that has a p-value."""
        families = pd.Series(["all pairs", "primary"]).take(self.is_primary.astype(int)).array
        frame = _tabulate_pairs(self.keys, self.test, self.metric_name, self.differences)
        return frame.assign(p_holm=self.p_holm, family=families)[~np.isnan(self.differences.p)]


def compare_models(scores: LeaderboardScores, settings: ReportSpec) -> list[Comparison]:
    """Return the paired tests of a leaderboard's ranked models. The first test decides the verdict."""
    keys = [model.record.key for model in scores.ranked]
    if len(keys) < 2 or scores.design is None or scores.design.unit_count < 2:
        return []
    if len(scores.design.folds) == 1:
        results = _run_single_test_set_tests(scores, settings.alpha)
    else:
        results = list(_run_cross_validation_tests(scores, settings.alpha))
    is_primary = _mark_primary_pairs(keys, settings.primary)
    return [Comparison(test, metric_name, keys, differences, is_primary) for test, metric_name, differences in results]


def _run_single_test_set_tests(scores: LeaderboardScores, alpha: float) -> list[_TestResult]:
    """Return the tests for a single test set, starting with a test of the run's metric."""
    models = scores.ranked
    metric = scores.metric
    estimates = [model.estimate for model in models]
    inputs = {test: np.array([model.test_inputs[test] for model in models]) for test in models[0].test_inputs}
    results = []
    if not isinstance(metric, SummableMetric):  # a bootstrap would recompute the metric thousands of times
        results.append(("jackknife_t", metric.name, paired.run_jackknife_t_test(estimates, metric.value_range, alpha)))
    if "group_bootstrap" in inputs:
        values = np.array([estimate.value for estimate in estimates])
        differences = paired.run_bootstrap_test(values, inputs["group_bootstrap"], estimates[0].design, alpha)
        results.append(("group_bootstrap", metric.name, differences))
    if "delong" in inputs:
        aucs = np.array([model.values["auc"] for model in models])
        results.append(("delong", "auc", paired.run_delong_test(aucs, inputs["delong"], alpha)))
    if "mcnemar" in inputs:
        results.append(("mcnemar", "accuracy", paired.run_mcnemar_test(inputs["mcnemar"], alpha)))
    return sorted(results, key=lambda result: result[1] != metric.name)


def _run_cross_validation_tests(scores: LeaderboardScores, alpha: float) -> Iterator[_TestResult]:
    metric = scores.metric
    estimates = [model.estimate for model in scores.ranked]
    yield "jackknife_t", metric.name, paired.run_jackknife_t_test(estimates, metric.value_range, alpha)
    fold_scores = np.array([estimate.fold_scores for estimate in estimates])
    if is_five_by_two(scores.protocol):
        yield "5x2_t", metric.name, paired.run_5x2_t_test(fold_scores, alpha)
        yield "5x2_f", metric.name, paired.run_5x2_f_test(fold_scores, alpha)
    else:
        test_to_train_ratio = scores.protocol.test_fraction / (1 - scores.protocol.test_fraction)
        yield "corrected_t", metric.name, paired.run_corrected_t_test(fold_scores, test_to_train_ratio, alpha)


def _mark_primary_pairs(keys: Sequence[ExperimentKey], selector_pairs: Sequence[Sequence[Selector]]) -> Array:
    is_primary = np.zeros((len(keys), len(keys)), bool)
    for first, second in selector_pairs:
        matches = np.outer([first.matches(key) for key in keys], [second.matches(key) for key in keys])
        for field in list_matched_fields([first, second]):
            _, codes = np.unique([getattr(key, field) for key in keys], return_inverse=True)
            matches &= codes[:, None] == codes
        is_primary |= matches | matches.T
    return is_primary[paired.list_pairs(len(keys))]


def rank_leaderboard(scores: LeaderboardScores) -> Ranks | None:
    """Rank all models over blocks of patients. Return None if a class has too few patients for two blocks."""
    block_scores = np.array([model.block_scores for model in scores.ranked])
    if scores.design is None or block_scores.shape[1] < 2:
        return None
    return rank_over_blocks(scores.metric, block_scores, [model.estimate for model in scores.ranked])


def tabulate_leaderboard_tests(scores: LeaderboardScores, comparisons: Sequence[Comparison]) -> list[pd.DataFrame]:
    """Return the rows of `comparisons`, and of Friedman's and Nemenyi's tests over blocks of patients."""
    frames = [comparison.to_frame() for comparison in comparisons]
    ranks = rank_leaderboard(scores) if comparisons else None
    if ranks is not None:
        frames += _tabulate_rank_tests(comparisons[0].keys, scores.metric.name, ranks, comparisons[0].differences)
    return frames


def tabulate_dataset_tests(
    keys: Sequence[ExperimentKey], scores: Array, ranks: Ranks, metric_name: str, settings: ReportSpec
) -> list[pd.DataFrame]:
    """Return the rows of the tests across independent datasets. `scores` has shape (model_count, dataset_count)."""
    differences = paired.run_wilcoxon_test(scores, settings.alpha)
    comparison = Comparison("wilcoxon", metric_name, keys, differences, _mark_primary_pairs(keys, settings.primary))
    return [comparison.to_frame(), *_tabulate_rank_tests(keys, metric_name, ranks, differences)]


def concatenate_tests(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    non_empty_frames = [frame for frame in frames if len(frame)]
    if not non_empty_frames:
        return pd.DataFrame(columns=_COLUMNS)
    return pd.concat(non_empty_frames, ignore_index=True).reindex(columns=_COLUMNS)


def _tabulate_rank_tests(
    keys: Sequence[ExperimentKey], metric_name: str, ranks: Ranks, score_differences: Differences
) -> list[pd.DataFrame]:
    first, second = paired.list_pairs(len(keys))
    rank_differences = ranks.mean[first] - ranks.mean[second]
    differences = score_differences._replace(statistic=rank_differences, p=ranks.compute_nemenyi_p(rank_differences))
    nemenyi = _tabulate_pairs(keys, "nemenyi", metric_name, differences)
    friedman_row = {**_identify_test(keys[0], "friedman", metric_name), "statistic": ranks.statistic, "p": ranks.p}
    return [frame.assign(p_holm=frame["p"], family="all pairs") for frame in (pd.DataFrame([friedman_row]), nemenyi)]


def _identify_test(key: ExperimentKey, test: str, metric_name: str) -> dict[str, str]:
    return {"dataset": key.dataset, "protocol": key.protocol, "level": key.level, "test": test, "metric": metric_name}


def _tabulate_pairs(
    keys: Sequence[ExperimentKey], test: str, metric_name: str, differences: Differences
) -> pd.DataFrame:
    key_frame = pd.DataFrame(keys)
    model_columns = {
        f"{field}_{side}": key_frame[field].array.take(indices)
        for side, indices in zip("ab", paired.list_pairs(len(keys)), strict=True)
        for field in MODEL_FIELDS
    }
    return pd.DataFrame({**_identify_test(keys[0], test, metric_name), **model_columns, **differences._asdict()})
