import numpy as np
import pytest
from mlxtend.evaluate import combined_ftest_5x2cv, mcnemar, mcnemar_table, paired_ttest_5x2cv
from scipy import stats
from sklearn.dummy import DummyClassifier
from statsmodels.stats.multitest import multipletests

from bcbench.metrics import BUILT_IN_METRICS
from bcbench.metrics.base import HeldOutPredictions
from bcbench.metrics.ranking import compute_delong_components
from bcbench.metrics.resampling import bootstrap_score, estimate_score
from bcbench.stats import paired
from bcbench.stats.resampling import ResamplingDesign


def draw_fold_scores(seed, model_count=3, fold_count=10):
    return np.random.default_rng(seed).normal(0.8, 0.03, (model_count, fold_count))


def list_row_pairs(values):
    return [(values[a], values[b]) for a, b in zip(*paired.list_pairs(len(values)), strict=True)]


@pytest.mark.parametrize(
    ("run_test", "run_reference_test"),
    [(paired.run_5x2_t_test, paired_ttest_5x2cv), (paired.run_5x2_f_test, combined_ftest_5x2cv)],
)
def test_five_by_two_matches_mlxtend(run_test, run_reference_test):
    def replay_in_mlxtend(a, b):
        replay = iter(np.c_[a, b].ravel())
        return run_reference_test(
            DummyClassifier(), DummyClassifier(), np.zeros((8, 1)), np.arange(8) % 2, lambda *_: next(replay)
        )

    scores = draw_fold_scores(0)
    actual = run_test(scores, 0.05)
    assert np.c_[actual.statistic, actual.p] == pytest.approx(
        np.array([replay_in_mlxtend(*pair) for pair in list_row_pairs(scores)])
    )
    assert actual.diff == pytest.approx([a.mean() - b.mean() for a, b in list_row_pairs(scores)])


def test_the_corrected_t_is_the_paired_t_with_a_larger_variance():
    scores = draw_fold_scores(1, 2)
    paired_t = stats.ttest_rel(*scores)
    actual = paired.run_corrected_t_test(scores, 1 / 9, 0.1)
    statistic = paired_t.statistic / np.sqrt(1 + 10 / 9)
    assert (actual.statistic[0], actual.p[0]) == pytest.approx((statistic, 2 * stats.t.sf(abs(statistic), 9)))
    uncorrected = paired.run_corrected_t_test(scores, 0, 0.1)
    assert (uncorrected.diff_lo[0], uncorrected.diff_hi[0]) == pytest.approx(paired_t.confidence_interval(0.9))


@pytest.mark.parametrize("dataset_count", [6, 20, 60])
def test_wilcoxon_matches_scipy(dataset_count):
    percentages = (draw_fold_scores(2, fold_count=dataset_count) * 100).round()
    actual = paired.run_wilcoxon_test(percentages / 100, 0.05)  # in hundredths, equal differences differ by noise
    expected = [stats.wilcoxon(a - b) for a, b in list_row_pairs(percentages)]
    assert np.c_[actual.statistic, actual.p] == pytest.approx(np.array(expected))


def test_mcnemar_matches_mlxtend():
    is_correct = np.random.default_rng(3).random((3, 80)) < [[0.9], [0.7], [0.7]]
    expected = [mcnemar(mcnemar_table(np.ones(80, bool), a, b), exact=True) for a, b in list_row_pairs(is_correct)]
    actual = paired.run_mcnemar_test(is_correct, 0.05)
    assert actual.p == pytest.approx([p for _, p in expected])
    assert (actual.diff_lo < actual.diff).all() and (actual.diff < actual.diff_hi).all()


def test_delong_matches_its_definition():
    rng = np.random.default_rng(4)
    y = np.arange(90) % 3 // 2
    margins = (rng.normal(size=90) + rng.normal(size=(2, 90)) + y * [[2], [1]]).round(1)
    wins = (np.sign(margins[:, y == 1, None] - margins[:, None, y == 0]) + 1) / 2
    covariance = np.cov(wins.mean(2)) / 30 + np.cov(wins.mean(1)) / 60
    z = (wins[0].mean() - wins[1].mean()) / np.sqrt([1, -1] @ covariance @ [1, -1])
    model_outputs = [np.c_[-margin, margin] for margin in margins]
    aucs = np.array([BUILT_IN_METRICS["auc"].compute(y, p, p.argmax(1)) for p in model_outputs])
    actual = paired.run_delong_test(aucs, np.array([compute_delong_components(y, p) for p in model_outputs]), 0.05)
    assert (actual.statistic[0], actual.p[0]) == pytest.approx((z, 2 * stats.norm.sf(abs(z))))


def test_holm_matches_statsmodels_and_skips_what_was_not_tested():
    p = np.random.default_rng(5).random(12) ** 4
    adjusted = paired.adjust_holm(np.r_[np.nan, p])
    assert np.isnan(adjusted[0]) and adjusted[1:] == pytest.approx(multipletests(p, method="holm")[1])


def make_predictions(margins, y, fold_count):
    units = np.arange(len(y))
    design = ResamplingDesign(np.zeros_like(y), units * fold_count // len(y), units, y, 2, 0.5)
    return [HeldOutPredictions(design, y, np.c_[1 - p, p], (p > 0.5).astype(int)) for p in 1 / (1 + np.exp(-margins))]


def run_jackknife_test(metric_name, margins, y, fold_count=2):
    metric = BUILT_IN_METRICS[metric_name]
    estimates = [estimate_score(metric, predictions) for predictions in make_predictions(margins, y, fold_count)]
    return paired.run_jackknife_t_test(estimates, metric.value_range, 0.05)


def test_identical_models_give_p_one_in_every_test():
    equal_scores = draw_fold_scores(6, 1) + np.array([[0], [1e-16]])
    y = np.arange(40) % 2
    margins = np.tile(np.random.default_rng(6).normal(y), (2, 1))
    auc = BUILT_IN_METRICS["auc"]
    holdouts = make_predictions(margins, y, 1)
    values = np.array([estimate_score(auc, holdout).value for holdout in holdouts])
    results = [
        *(
            test(equal_scores, 0.05)
            for test in (paired.run_5x2_t_test, paired.run_5x2_f_test, paired.run_wilcoxon_test)
        ),
        paired.run_corrected_t_test(equal_scores, 1, 0.05),
        paired.run_mcnemar_test(margins > 0, 0.05),
        paired.run_delong_test(
            values, np.array([compute_delong_components(y, holdout.p) for holdout in holdouts]), 0.05
        ),
        paired.run_bootstrap_test(
            values, np.array([bootstrap_score(auc, holdout) for holdout in holdouts]), holdouts[0].design, 0.05
        ),
        run_jackknife_test("auc", margins, y),
        run_jackknife_test("auc", margins, y, fold_count=1),
    ]
    assert [(test.diff[0], test.p[0]) for test in results] == [(0, 1)] * 9


@pytest.mark.parametrize("metric", ["auc", "mcc", "log_loss"])
def test_the_jackknife_interval_excludes_zero_exactly_when_its_test_rejects(metric):
    y = np.arange(200) % 2
    margins = np.random.default_rng(7).normal(np.linspace(0.3, 3, 8)[:, None] * (y - 0.5))
    actual = run_jackknife_test(metric, margins, y)
    assert 0 < (actual.p < 0.05).mean() < 1
    assert ((actual.diff_lo > 0) | (actual.diff_hi < 0)).tolist() == (actual.p < 0.05).tolist()


def test_four_patients_cannot_give_a_significant_result():
    y = np.arange(4) % 2
    assert run_jackknife_test("auc", np.array([y, y * 0]), y).p[0] >= 0.125
