import numpy as np
import pytest
import scikit_posthocs
from scipy import stats

from bcbench.stats.paired import list_pairs
from bcbench.stats.ranks import Ranks, rank_columns


@pytest.mark.parametrize(("model_count", "block_count"), [(3, 5), (4, 14), (9, 10)])
def test_friedman_and_nemenyi_match_scipy_and_scikit_posthocs(model_count, block_count):
    scores = (
        np.random.default_rng(model_count)
        .normal(np.arange(model_count)[:, None] / 3, size=(model_count, block_count))
        .round()
    )
    ranks = Ranks.from_scores(scores)
    first, second = list_pairs(model_count)
    assert ranks.mean == pytest.approx(stats.rankdata(-scores, axis=0).mean(1))
    assert (ranks.statistic, ranks.p) == pytest.approx(tuple(stats.friedmanchisquare(*scores)))
    expected = scikit_posthocs.posthoc_nemenyi_friedman(scores.T).to_numpy()[first, second]
    assert ranks.compute_nemenyi_p(ranks.mean[first] - ranks.mean[second]) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("model_count", [2, 4, 54, 500])
def test_the_critical_difference_is_the_studentized_range(model_count):
    ranks = Ranks.from_scores(np.zeros((model_count, 14)))
    expected = stats.studentized_range.isf(0.05, model_count, np.inf) * np.sqrt(
        model_count * (model_count + 1) / (12 * 14)
    )
    assert ranks.compute_critical_difference(0.05) == pytest.approx(expected)
    assert (ranks.p, ranks.compute_nemenyi_p(np.zeros(1))[0]) == (1, 1)


def test_floating_point_noise_is_a_tie():
    assert rank_columns(np.array([[0.1 + 0.2], [0.3], [0.2]])).ravel().tolist() == [2.5, 2.5, 1]


def test_cliques_are_the_largest_runs_within_the_critical_difference():
    ranks = Ranks(np.array([1.0, 1.5, 2.5, 4.0]), 14, 0, 0, 1)  # the critical difference is 1.25
    assert ranks.find_cliques(0.05) == [(1.0, 1.5), (1.5, 2.5)]
