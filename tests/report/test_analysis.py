import csv
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.stats import friedmanchisquare
from sklearn.metrics import roc_auc_score
from statsmodels.stats.multitest import multipletests

from bcbench.core.errors import BcbenchError
from bcbench.core.experiments import ExperimentKey
from bcbench.report.analysis.blocks import assign_blocks
from bcbench.report.analysis.scoring import build_design
from bcbench.report.build import analyse_results, rebuild_report
from bcbench.report.renderers import files as report_files
from bcbench.results.directory import write_experiments
from tests.report.simulation import Scenario, SimulatedStudy, measure_coverage, measure_error_rates, measure_power
from tests.report.synthetic_results import MARKUP_NAMES, SplitLayout, build_results, write_results_directory

RANK_TESTS = {"friedman", "nemenyi"}


def test_the_csv_files_agree_with_the_predictions_and_each_other(analysed_results):
    keys = ["protocol", "features", "model"]
    folds = analysed_results.predictions.groupby([*keys, "repeat", "fold"])
    expected = folds.apply(lambda fold: roc_auc_score(fold["label"] == "malignant", fold["p_malignant"]))
    scores, leaderboard = (pd.read_csv(analysed_results.path / f"{name}.csv") for name in ("scores", "leaderboard"))
    assert scores.set_index([*keys, "repeat", "fold"])["auc"].sort_index().to_numpy() == pytest.approx(
        expected.to_numpy()
    )
    succeeded = leaderboard[leaderboard["status"] == "ok"].set_index(keys).sort_index()
    assert succeeded["auc"].to_numpy() == pytest.approx(expected.groupby(keys).mean().to_numpy())
    assert ((succeeded["auc_lo"] <= succeeded["auc"]) & (succeeded["auc"] <= succeeded["auc_hi"])).all()
    strict = leaderboard[leaderboard["protocol"] == "strict"]
    assert strict["auc"].dropna().is_monotonic_decreasing
    assert strict.iloc[-1][["model", "status", "reason"]].tolist() == ["svm", "failed", "svm broke"]
    for test in analysed_results.tests.query("test != 'friedman'").to_dict("records"):
        a, b = (
            succeeded.loc[(test["protocol"], test[f"features_{side}"], test[f"model_{side}"]), "auc"] for side in "ab"
        )
        assert test["diff_lo"] <= test["diff"] == pytest.approx(a - b, abs=1e-9)


@pytest.mark.parametrize(
    ("split", "options", "expected"),
    [
        (SplitLayout(), {}, {"jackknife_t", "5x2_t", "5x2_f", *RANK_TESTS}),
        (SplitLayout(2, 5), {}, {"jackknife_t", "corrected_t", *RANK_TESTS}),
        (SplitLayout(3, 1), {}, {"jackknife_t", "corrected_t", *RANK_TESTS}),
        (SplitLayout(1, 80), {}, {"jackknife_t", *RANK_TESTS}),
        (SplitLayout(1, 80), {"metric": "accuracy"}, {"jackknife_t", "corrected_t", *RANK_TESTS}),
        (SplitLayout(1, 1), {}, {"group_bootstrap", *RANK_TESTS}),
        (SplitLayout(1, 1, grouped=False), {}, {"group_bootstrap", *RANK_TESTS}),
        (SplitLayout(1, 1), {"size": 1}, {"delong", "mcnemar", *RANK_TESTS}),
        (SplitLayout(1, 1), {"size": 1, "classes": "abc"}, {"group_bootstrap", "mcnemar", *RANK_TESTS}),
    ],
)
def test_each_protocol_gets_its_tests_and_majority_scores_chance(tmp_path, split, options, expected):
    results = build_results(tmp_path, protocols={"p": split}, **options)
    assert set(results.tests["test"]) == expected
    assert set(results.tests.query("test != 'friedman'").groupby("test").size()) == {6}
    majority = results.leaderboard.set_index("model").loc["majority"]
    assert (majority["auc"], majority["standing"]) == (0.5, "behind")
    assert ("auc" in majority["pooled"].split()) == (split.folds == 80)
    assert results.tables("all")


def test_the_verdict_names_the_leader_its_ties_and_the_baseline(tmp_path):
    analysis = analyse_results(write_results_directory(tmp_path, skills={"a": 3, "best": 2.9, "weak": 0.3}))
    [verdict] = analysis.results.verdicts
    leaderboard = analysis.results.leaderboard
    first, second, _ = leaderboard["model"]
    assert leaderboard["standing"].tolist() == ["leader", "tied", "behind"]
    assert [key.model for key in analysis.leaders] == [first]
    assert verdict.sentence.startswith(f"{first} leads with AUC {leaderboard['auc'][0]:.3f} (95% CI")
    worse_clause = "though it is significantly better than the remaining model"
    assert f"not significantly different from {second}, {worse_clause}" in verdict.sentence
    assert f"(best) scores {leaderboard.set_index('model')['auc']['best']:.3f}" in verdict.sentence
    assert verdict.sentence.endswith("majority-class baseline scores AUC 0.500 and accuracy 0.675.")


def test_the_verdict_quotes_the_nested_selection_across_all_feature_sets(tmp_path):
    results = build_results(tmp_path, skills={"a": 1, "best": 1}, features=("*", *"abcdef"))
    estimates = results.leaderboard.query("model == 'best'").set_index("features")["auc"]
    assert estimates["*"] < estimates.max()
    assert f"(best across features) scores {estimates['*']:.3f}" in results.verdicts[0].sentence


def test_the_verdict_does_not_quote_a_selection_within_one_feature_set(tmp_path):
    [verdict] = build_results(tmp_path, skills={"a": 1, "best": 1}, features="abcdef").verdicts
    assert "nested" not in verdict.sentence and "as the best of 12 models, its score is optimistic" in verdict.sentence


def test_friedman_keeps_its_level_and_finds_a_real_difference():
    rates = measure_error_rates(Scenario(signal=0), 100)
    assert max(rates["friedman"], rates["nemenyi"]) <= 0.1
    study = SimulatedStudy(Scenario(patients=200), np.random.default_rng(0))
    study.models[:1] = study.fit([0], 2.8)[0]
    ranks = study.rank_models()
    assert ranks.p < 0.05 and ranks.mean.argmin() == 0


def test_on_one_test_set_friedman_is_scipys_over_disjoint_blocks_of_patients(tmp_path):
    results = build_results(
        tmp_path, protocols={"p": SplitLayout(1, 1)}, patients=300, skills={"a": 1, "b": 0.9, "c": 0.5}
    )
    leaderboard = results.leaderboards[0]
    predictions = [results.directory.read_predictions(entry.key) for entry in leaderboard.entries]
    blocks = assign_blocks(build_design(predictions[0], leaderboard.protocol))
    assert len(blocks) == 20 and sum(len(set(predictions[0].unit[rows])) for rows in blocks) == 90
    scores = [[roc_auc_score(model.y[rows], model.p[rows, 1]) for rows in blocks] for model in predictions]
    [friedman] = results.tests.query("test == 'friedman'").to_dict("records")
    assert (friedman["statistic"], friedman["p"]) == pytest.approx(friedmanchisquare(*np.round(scores, 10)))
    assert f"{friedman['statistic']:.3f}" in results.tables("ranks")[0].note


@pytest.mark.parametrize("layout", [{}, {"repeats": 1, "folds": 1, "patients": 540}], ids=["5x2", "holdout"])
def test_intervals_cover_with_eight_positives(layout):
    rare = {"models": 2, "shared": 0, "patients": 160, "prevalence": 0.05, "clustered": False, "uses_prior": True}
    coverage = measure_coverage(Scenario(**rare | layout, signal=2), 60)
    assert min(rate for rate, _ in coverage.values()) >= 0.9


def test_a_model_that_fails_on_one_dataset_is_named(tmp_path):
    directory = write_results_directory(
        tmp_path, protocols={"p": SplitLayout(1, 2)}, skills={"a": 2, "b": 1, "c": 0.5}, datasets="xyz"
    )
    [record] = [record for record in directory.experiments if record.key == ExperimentKey("y", "p", "raw", "a")]
    record.status = "failed"
    write_experiments(tmp_path, directory.experiments)
    results = rebuild_report(tmp_path)
    sentence = "Not ranked across datasets: a (no score on y)."
    assert sentence in results.tables("datasets")[0].note
    assert sentence in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_equal_models_rarely_differ_significantly_and_a_better_one_does():
    rates = measure_error_rates(Scenario(), 150)
    assert rates["verdict"] <= 0.05 < rates["5x2_f"]
    assert min(rates["covers fitted"], rates["covers expected"]) >= 0.9
    _, beats_all, _ = measure_power(Scenario(patients=140, shared=0.9), [1.0], 30)
    assert beats_all[0] >= 0.8


def test_lower_is_better_for_a_loss(tmp_path):
    results = build_results(tmp_path, metric="log_loss", skills={"weak": 0.5, "strong": 3})
    assert results.leaderboard["model"].tolist() == ["strong", "weak"]
    [table] = results.tables()
    [ranks] = results.tables("ranks")
    assert [row[1].bold for row in table.rows] == [True, False]
    assert ranks.rows[0][0].text == "strong" and ranks.rows[0][1].value < 1.1


def test_primary_pairs_are_a_separate_family(tmp_path):
    primary = [["strong", "weak"], [{"features": "b+a", "model": "twin"}, {"features": "a"}]]
    results = build_results(tmp_path, features=("a", "a+b"), report={"primary": primary})
    tests = results.tests.query("test == '5x2_t'")
    primary_tests = tests.query("family == 'primary'")
    assert sorted(primary_tests["model_a"] + primary_tests["model_b"]) == ["strongweak", "strongweak", "twintwin"]
    for _, family in tests.groupby("family"):
        assert family["p_holm"].to_numpy() == pytest.approx(multipletests(family["p"], method="holm")[1])
    assert "the 3 pre-specified pairs and, separately, the other 25 pairs" in results.verdicts[0].method


def test_alpha_sets_the_intervals_and_the_verdict(tmp_path):
    conservative, liberal = (
        build_results(tmp_path / str(alpha), skills={"a": 2, "b": 1.5}, report={"alpha": alpha})
        for alpha in (0.01, 0.9)
    )
    assert (liberal.leaderboard["auc_lo"] > conservative.leaderboard["auc_lo"]).all()
    assert (conservative.leaderboard["standing"][1], liberal.leaderboard["standing"][1]) == ("tied", "behind")
    assert "99% CI" in conservative.verdicts[0].sentence


def test_datasets_of_one_family_count_once(tmp_path):
    options = {"protocols": {"p": SplitLayout(1, 2)}, "skills": {"a": 2, "b": 1, "c": 0.5}}
    related = build_results(tmp_path / "related", datasets=["x/1", "x/2"], **options)
    assert "*" not in set(related.tests["dataset"])
    [ranks] = related.tables("datasets")
    assert "tests do not apply" in ranks.note and "Nemenyi p" not in ranks.header
    mixed = build_results(tmp_path / "mixed", datasets=["x/1", "x/2", "y", "z"], **options)
    across = mixed.tests.query("dataset == '*'")
    assert set(across["test"]) == {"wilcoxon", *RANK_TESTS}
    assert across.query("test == 'wilcoxon'")["p"].min() == 2 / 2**3


def test_a_leaderboard_whose_experiments_all_failed_is_still_reported(tmp_path):
    write_results_directory(tmp_path, skills={}, failed=["svm"])
    results = rebuild_report(tmp_path)
    assert results.verdicts[0].sentence == "There is no best model: every experiment failed."
    assert (len(results.scores), len(results.tests), len(results.predictions)) == (0, 0, 0)
    assert "svm broke" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_names_stay_text_in_a_spreadsheet_and_are_read_back_unchanged(tmp_path):
    names = [*MARKUP_NAMES, "007", "NA", "'=x", "@a,\nb"]
    results = build_results(tmp_path, skills=dict.fromkeys(names, 1), protocols={"p": SplitLayout(1, 2)})
    assert set(results.leaderboard["model"]) == set(results.scores["model"]) == set(names)
    with (tmp_path / "leaderboard.csv").open(encoding="utf-8", newline="") as file:
        assert not [row for row in csv.DictReader(file) if row["model"][0] in "=+-@"]


def test_rebuilding_a_copy_gives_the_same_files_and_keeps_the_users_files(markup_results, tmp_path):
    copy = shutil.copytree(markup_results.path, tmp_path / "copy")
    for name in markup_results.directory.run.files:
        (copy / name).unlink()
    (copy / "tables/mine.tex").write_text("mine")
    files = rebuild_report(copy).directory.run.files
    assert [name for name in files if (copy / name).read_bytes() != (markup_results.path / name).read_bytes()] == []
    assert (files, (copy / "tables/mine.tex").read_text()) == (markup_results.directory.run.files, "mine")


def test_a_rebuild_that_fails_changes_nothing(markup_results, tmp_path, monkeypatch):
    copy = shutil.copytree(markup_results.path, tmp_path / "copy")
    write_experiments(copy, markup_results.directory.experiments[:3])
    before = {file: file.read_bytes() for file in copy.rglob("*") if file.is_file()}

    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(report_files, "encode_figure", raise_disk_full)
    with pytest.raises(BcbenchError, match="No space left"):
        rebuild_report(copy)
    assert {file: file.read_bytes() for file in copy.rglob("*") if file.is_file()} == before


def test_the_patient_score_appears_only_where_patients_have_several_samples(analysed_results, tmp_path):
    assert np.isfinite(analysed_results.leaderboard["patient_score"][0])
    assert "patient_score" not in build_results(tmp_path, size=1).leaderboard
