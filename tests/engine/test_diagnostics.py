"""Warnings and failed trials reach the user, and reports state what ran."""

import json
import time

import numpy as np
import pytest
from PIL import Image

import bcbench
from bcbench.classifiers.majority import Majority
from bcbench.datasets.tissue import generate_tissue
from bcbench.report.build import analyse_results
from bcbench.report.sections.methods import build_methods_paragraph
from tests.cli.test_run import run_cli_process
from tests.engine.faults import write_spec
from tests.support import run_engine, write_patient_table

INCOMPATIBLE_CHOICES = {"solver": {"choices": ["lbfgs", "saga"]}, "l1_ratio": {"choices": [0, 1]}}


@pytest.fixture
def spec(tmp_path):
    return {
        "datasets": {"t": write_patient_table(tmp_path / "t.csv", signal=2)},
        "protocols": {"p": {"split": {"folds": 2}, "inner": 2}},
        "tuning": {"trials": 0},
    }


def test_warnings_and_failed_trials_reach_the_terminal_the_report_and_run_json(spec, tmp_path):
    spec["classifiers"] = {"slow": {"kind": "logistic", "C": 1, "max_iter": 1}, "logistic": INCOMPATIBLE_CHOICES}
    spec["tuning"] = {"trials": 12}
    write_spec(tmp_path, spec)
    for _ in range(2):  # the second run takes every step from the store
        process = run_cli_process(tmp_path, "run", "study.yaml", "--jobs", 1)
        output = " ".join(process.stdout.split())
        output_directory = tmp_path / "results/study"
        run = json.loads((output_directory / "run.json").read_text())
        records = {(warning["source"], warning["kind"]): warning for warning in run["warnings"]}
        experiments = bcbench.load(output_directory).directory.experiments
        trials = [trial for experiment in experiments for fold in experiment.folds for trial in fold.trials]
        failed_count = sum(trial.state == "failed" for trial in trials)
        assert process.returncode == 0 and failed_count > 0 and "Warning" not in process.stderr
        assert records["logistic on raw", "failed_trial"]["count"] == failed_count
        assert records["slow on raw", "warning"]["count"] == 2
        for text in (f"{failed_count} of 24 tuning trials failed: ValueError", "(2 steps): ConvergenceWarning"):
            assert text in output and text in (output_directory / "report.html").read_text(encoding="utf-8")


def test_python_callers_get_one_warning_and_a_clean_run_none(spec, tmp_path, monkeypatch, recwarn):
    monkeypatch.setattr("bcbench.report.build.write_report", lambda analysis: None)
    options = {"out": tmp_path / "out", "store": tmp_path / "store", "jobs": 0}
    spec["classifiers"] = {"logistic": {"max_iter": 1}, "lda": {}}
    assert bcbench.run(spec, only="model=lda", **options).warnings == [] and not recwarn
    with pytest.warns(bcbench.BcbenchWarning, match="logistic on raw.*ConvergenceWarning"):
        bcbench.run(spec, only="model=logistic", **options)
    with pytest.warns(bcbench.BcbenchWarning):  # a kept experiment keeps its warnings
        assert len(bcbench.run(spec, only="model=lda", **options).warnings) == 1


def test_a_member_that_fails_only_in_an_inner_fold_is_reported(spec, tmp_path, monkeypatch):
    train = Majority.train

    def train_on_many_rows(self, x, y, *arguments):
        if len(y) < 90:
            raise ValueError("too few rows")
        return train(self, x, y, *arguments)

    monkeypatch.setattr("bcbench.classifiers.gaussian.NaiveBayes.train", train_on_many_rows)
    monkeypatch.setattr("bcbench.classifiers.gaussian.NaiveBayes.scores", Majority.scores)
    result = run_engine(spec | {"classifiers": ["naive_bayes", "lda"], "ensembles": ["stack"]}, tmp_path)
    assert result.get_experiment("naive_bayes").status == "ok"
    assert result.get_experiment("stack/logistic").members == ["lda"]
    [line] = analyse_results(result.directory).results.warnings
    assert line.startswith("naive_bayes on raw: left out of an ensemble") and "too few rows" in line


def test_reports_give_the_trials_that_ran(spec, tmp_path):
    def describe_tuning(classifiers, tuning):
        results = analyse_results(
            run_engine(spec | {"classifiers": classifiers, "tuning": tuning}, tmp_path).directory
        ).results
        [leaderboard] = results.leaderboards
        assert (
            leaderboard.tuning in results.tables()[0].caption
            and leaderboard.tuning in build_methods_paragraph(results).text
        )
        return leaderboard.tuning, build_methods_paragraph(results).text

    phrase, text = describe_tuning({"logistic": {"C": 1}}, {"trials": 20})
    assert phrase == "untuned" and "Optuna" not in text and "logistic (sklearn.linear_model.LogisticRegression)" in text
    phrase, _ = describe_tuning(["logistic", "majority"], {"trials": 3})
    assert phrase == "tuned with 3 trials on 2 inner folds (majority untuned)"
    phrase, _ = describe_tuning(["logistic"], {"trials": 500, "timeout": 1e-9})
    assert phrase.startswith("tuned with 1 trial on") and "depend on the machine" in phrase


def test_reports_give_the_trials_of_members_that_are_not_experiments(spec, tmp_path):
    spec |= {"classifiers": ["logistic", "lda"], "ensembles": ["vote"], "only": [{"model": "vote"}]}
    [leaderboard] = analyse_results(
        run_engine(spec | {"tuning": {"trials": 3}}, tmp_path).directory
    ).results.leaderboards
    assert leaderboard.tuning == "tuned with 3 trials on 2 inner folds"


def test_a_search_with_tuning_off_is_reported(spec, tmp_path):
    notices = bcbench.plan(spec | {"classifiers": {"svm": {"C": {"low": 5, "high": 9}}}}, store=tmp_path).notices
    assert "svm: tuning is off, so there is no search of C, and one fixed value is used." in notices
    stack = {"meta": {"m": {"kind": "logistic", "C": {"low": 5, "high": 9}}}}
    notices = bcbench.plan(
        spec | {"classifiers": ["lda", "knn"], "ensembles": {"stack": stack}}, store=tmp_path
    ).notices
    assert "stack/m: tuning is off, so there is no search of C, and one fixed value is used." in notices


def test_a_timeout_takes_effect_in_the_calling_process(spec, tmp_path, monkeypatch):
    train = Majority.train

    def train_slowly(*arguments):
        time.sleep(0.1)
        return train(*arguments)

    monkeypatch.setattr(Majority, "train", train_slowly)
    result = run_engine(spec | {"classifiers": {"majority": {"timeout": 0.05}}}, tmp_path)
    assert result.get_experiment("majority").status == "timeout"


def test_images_with_no_keypoint_or_no_stain_are_reported_and_built_in_kernels_are_named(spec, tmp_path):
    rng = np.random.default_rng(0)
    for index in range(12):
        directory = tmp_path / "images" / "ab"[index % 2]
        directory.mkdir(parents=True, exist_ok=True)
        image = generate_tissue(rng, 64, 64, 0.4) if index else np.full((64, 64, 3), 255, np.uint8)
        Image.fromarray(image).save(directory / f"{'white' if index == 0 else index}.png")
    dataset = {
        "source": "images",
        "path": str(tmp_path / "images"),
        "group": "none",
        "preprocess": {"stain": "macenko"},
    }
    spec |= {"datasets": {"d": dataset}, "extractors": {"sift": {"words": 4}, "haralick": {}}, "classifiers": ["lda"]}
    results = analyse_results(run_engine(spec, tmp_path).directory).results
    notices = " ".join(results.directory.run.notices)
    assert "sift found no keypoint in 1 image," in notices and "no stains were found in a/white.png" in notices
    assert "haralick (implemented in bcbench" in build_methods_paragraph(results).text
    assert "implemented in bcbench on cv2.SIFT" in build_methods_paragraph(results).text


def test_trials_on_a_sample_use_a_smaller_forest_and_the_methods_say_so(spec, tmp_path):
    spec |= {"classifiers": ["extra_trees"], "protocols": {"p": {"split": {"holdout": 0.5}, "inner": 2}}}
    for max_rows, trial_tree_count in ((60, 30), (None, None)):
        result = run_engine(spec | {"tuning": {"trials": 1, "max_rows": max_rows}}, tmp_path)
        [fold] = result.get_experiment("extra_trees").folds
        assert (fold.trials[0].params.get("n_estimators"), fold.params["n_estimators"]) == (trial_tree_count, 100)
        assert ("30 for extra_trees" in build_methods_paragraph(analyse_results(result.directory).results).text) == (
            max_rows is not None
        )
