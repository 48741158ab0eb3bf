"""A metric that defines only `compute` is reported like a built-in one, and later without its code."""

import math

import numpy as np
import pandas as pd
import pytest

import bcbench
from bcbench.core.errors import BcbenchError
from bcbench.core.metric import Metric
from bcbench.metrics import BUILT_IN_METRICS
from bcbench.metrics.classification import Accuracy
from bcbench.report.analysis.plugin_metrics import PLUGIN_METRICS_FILE
from bcbench.report.build import analyse_results, rebuild_report
from bcbench.report.compare.runs import compare_runs
from tests.report.simulation import Scenario, measure_coverage
from tests.report.synthetic_results import SplitLayout, write_results_directory

SKILLS = {"weak": 0.5, "strong": 3, "majority": 0}


class Cost(Metric):
    higher_is_better = False
    value_range = (0, math.inf)
    aliases = ("expected_cost",)

    def compute(self, y, p, predicted):
        return np.mean(500 * (y > predicted) + 100 * (y < predicted))


class Recomputed(Metric):
    """Has the scores of a built-in metric, with no direction, range or fast path."""

    base: str

    def compute(self, y, p, predicted):
        return BUILT_IN_METRICS[self.base].compute(y, p, predicted)


def analyse_with_metric(path, name, plugin_metric, **options):
    directory = write_results_directory(path, **{"skills": SKILLS, "metric": name} | options)
    return analyse_results(directory, metrics=BUILT_IN_METRICS | {name: plugin_metric}).results


@pytest.mark.parametrize(
    ("layout", "size", "other_tests"),
    [
        (SplitLayout(), 3, {"5x2_t", "5x2_f"}),
        (SplitLayout(1, 5), 1, {"corrected_t"}),
        (SplitLayout(1, 1), 3, set()),
        (SplitLayout(1, 1), 1, {"delong", "mcnemar"}),
    ],
)
def test_a_plugin_metric_ranks_and_gets_an_interval_and_tests(tmp_path, layout, size, other_tests):
    results = analyse_with_metric(tmp_path, "cost", Cost(), protocols={"p": layout}, size=size, patients=200)
    leaderboard = results.leaderboard
    assert leaderboard["model"].tolist() == ["strong", "weak", "majority"]
    assert leaderboard["standing"].tolist() == ["leader", "behind", "behind"]
    low, score, high = leaderboard.loc[1, ["cost_lo", "cost", "cost_hi"]]
    assert 1 < low < score < high < 500
    assert results.scores.query("model == 'weak'")["cost"].mean() == pytest.approx(score)
    assert set(results.tests["test"]) == {"jackknife_t", "friedman", "nemenyi", *other_tests}
    [verdict] = results.verdicts
    assert verdict.test == "jackknife_t" and verdict.sentence.startswith("strong leads with cost")
    assert f"majority-class baseline scores cost {leaderboard['cost'][2]:.3f}" in verdict.sentence
    assert results.tables("ranks")[0].rows[0][0].text == "strong"


@pytest.mark.parametrize("layout", [SplitLayout(), SplitLayout(1, 80)], ids=["5x2", "pooled"])
def test_a_recomputed_metric_gets_the_interval_and_tests_of_the_built_in_one(tmp_path, layout):
    class Bounded(Recomputed):
        value_range = (0, 1)

    plugin_metric = Bounded(base="balanced_accuracy")
    options = {"protocols": {"p": layout}, "skills": {"a": 1, "b": 0.5}}
    actual = analyse_with_metric(tmp_path / "plugin", "copy", plugin_metric, **options)
    expected = analyse_results(
        write_results_directory(tmp_path / "built-in", metric="balanced_accuracy", **options)
    ).results
    for suffix in ("", "_lo", "_hi"):
        assert actual.leaderboard[f"copy{suffix}"].tolist() == pytest.approx(
            expected.leaderboard[f"balanced_accuracy{suffix}"].tolist(), abs=0.01
        )
    pd.testing.assert_frame_equal(actual.tests.drop(columns="metric"), expected.tests.drop(columns="metric"))


@pytest.mark.parametrize("layout", [{"repeats": 1, "folds": 2}, {"repeats": 1, "folds": 1}], ids=["folds", "holdout"])
def test_intervals_from_blocks_of_patients_cover(layout):
    scenario = Scenario(models=2, shared=0, patients=400, **layout)
    metrics = {"brier": Recomputed(base="brier")}
    coverage, width = measure_coverage(scenario, 60, metrics=metrics)["brier"]
    _, built_in_width = measure_coverage(scenario, 60, metrics={"brier": BUILT_IN_METRICS["brier"]})["brier"]
    assert coverage >= 0.9
    assert width == pytest.approx(built_in_width, rel=0.1)


def test_the_report_is_rebuilt_and_read_without_the_plugin(tmp_path, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 1)
    protocols = {"p": SplitLayout(1, 2)}
    original = analyse_with_metric(tmp_path, "cost", Cost(), protocols=protocols, patients=150, failed=["svm"])
    file_names = ["leaderboard.csv", "scores.csv", "tests.csv", "artifacts/verdicts.json", PLUGIN_METRICS_FILE]
    expected_files = {name: (tmp_path / name).read_bytes() for name in file_names}
    expected_latex = original.latex("all")
    monkeypatch.setattr(Cost, "compute", None)
    (tmp_path / "leaderboard.csv").unlink()
    rebuild_report(tmp_path, force=True)
    assert {name: (tmp_path / name).read_bytes() for name in file_names} == expected_files
    results = bcbench.load(tmp_path)
    assert results.latex("all") == expected_latex
    assert {"scores-clinic-p", "tuning-clinic-p"} <= set(results.figures)
    [table] = results.tables(metrics="Expected cost")
    assert table.header[1] == "Cost" and [row[1].bold for row in table.rows] == [True, False, False, False]


def test_a_plugin_metric_that_does_not_rank_has_a_column_and_changes_no_other(tmp_path):
    expected = analyse_results(
        write_results_directory(tmp_path / "built-in", skills=SKILLS), metrics=BUILT_IN_METRICS
    ).results
    assert not (expected.path / PLUGIN_METRICS_FILE).exists()
    analyse_with_metric(tmp_path / "plugin", "cost", Cost(), metric="auc")
    results = bcbench.load(tmp_path / "plugin")
    assert results.leaderboard.drop(columns=["cost", "cost_lo", "cost_hi"]).equals(expected.leaderboard)
    assert results.tests.equals(expected.tests)
    assert "Cost" in results.tables()[0].header
    assert results.tables("ranks", metrics="cost")[0].rows[0][0].text == "strong"


def test_a_subclass_of_a_built_in_metric_uses_its_own_compute(tmp_path):
    class ErrorRate(Accuracy):
        higher_is_better = False

        def compute(self, y, p, predicted):
            return 1 - super().compute(y, p, predicted)

    leaderboard = analyse_with_metric(
        tmp_path, "error_rate", ErrorRate(), protocols={"p": SplitLayout(1, 1)}
    ).leaderboard
    assert (leaderboard["error_rate"] + leaderboard["accuracy"]).tolist() == pytest.approx([1, 1, 1])


def test_compare_needs_a_built_in_metric(tmp_path, monkeypatch):
    monkeypatch.setattr("bcbench.report.compare.runs.write_document", lambda *_: None)
    paths = [tmp_path / "a", tmp_path / "b"]
    for path in paths:
        analyse_with_metric(path, "cost", Cost(), protocols={"p": SplitLayout(1, 2)})
    with pytest.raises(BcbenchError, match=r'plugin metric "cost".*--metric auc'):
        compare_runs(paths, tmp_path / "comparison", None, None)
    results, _ = compare_runs(paths, tmp_path / "comparison", "auc", None)
    assert len(results.leaderboards[0].ranked) == 6 and "cost" not in results.leaderboard


@pytest.mark.parametrize("content", [None, "{", '{"metrics": [], "scores": []}'])
def test_lost_plugin_scores_are_reported(tmp_path, content):
    analyse_with_metric(tmp_path, "cost", Cost(), protocols={"p": SplitLayout(1, 1)})
    if content is None:
        (tmp_path / PLUGIN_METRICS_FILE).unlink()
    else:
        (tmp_path / PLUGIN_METRICS_FILE).write_text(content)
    with pytest.raises(BcbenchError, match=r"metrics\.json: .* missing or damaged"):
        rebuild_report(tmp_path)


@pytest.mark.parametrize(
    ("name", "compute", "message"),
    [
        ("cost", lambda *_: -1, r"returned -1, which is outside its value_range=\(0, inf\)"),
        ("cost", lambda *_: 1 / 0, '"cost" failed on .* rows with ZeroDivisionError'),
        ("trials", lambda *_: 1, '"trials" conflicts with a column'),
    ],
)
def test_a_faulty_plugin_metric_is_named(tmp_path, monkeypatch, name, compute, message):
    monkeypatch.setattr(Cost, "compute", compute)
    with pytest.raises(BcbenchError, match=message):
        analyse_with_metric(tmp_path, name, Cost(), protocols={"p": SplitLayout(1, 1)})
