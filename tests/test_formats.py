"""Directories that earlier releases wrote must open. The fixtures hold generated data, and are never regenerated."""

import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

import bcbench
from bcbench.report.build import rebuild_report

FIXTURES = Path(__file__).with_name("fixtures")
FORMAT_DIRECTORIES = sorted(FIXTURES.iterdir())
EVERY_CLASSIFIER = FIXTURES / "format-1/every-classifier"


@pytest.fixture(params=FORMAT_DIRECTORIES, ids=lambda directory: directory.name)
def old_directory(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "released")


def test_a_results_directory_loads_and_its_report_rebuilds(old_directory):
    old_results = bcbench.load(old_directory / "results")
    scores = old_results.leaderboard[["model", "status", "auc", "accuracy"]]
    assert len(old_results.predictions) == 7 * 60
    assert len(old_results.scores) == 7 * 2
    assert len(old_results.tests) and old_results.verdicts
    rebuilt_results = rebuild_report(old_directory / "results")
    pd.testing.assert_frame_equal(rebuilt_results.leaderboard[list(scores)], scores)
    assert "stack/logistic" in rebuilt_results.latex() and rebuilt_results.figures


def test_a_model_can_be_exported_from_old_results(old_directory):
    model = bcbench.export_model(
        old_directory / "results", old_directory / "new", model="svm", store=old_directory / "store", jobs=0
    )
    assert len(model.predict(old_directory / "clinic.csv")) == 60


# Versions of OpenCV may disagree on a keypoint near the detection threshold.
@pytest.mark.parametrize(
    ("kind", "input_name", "tolerance"), [("table", "clinic.csv", 1e-6), ("image", "images", 0.02)]
)
def test_an_old_model_gives_its_saved_predictions(old_directory, kind, input_name, tolerance):
    actual = bcbench.load_model(old_directory / f"{kind}-model").predict(old_directory / input_name)
    expected = pd.read_csv(old_directory / f"{kind}-predictions.csv")
    assert actual.iloc[:, :2].to_numpy().tolist() == expected.iloc[:, :2].to_numpy().tolist()
    assert actual.iloc[:, 2:].to_numpy() == pytest.approx(expected.iloc[:, 2:].to_numpy(), abs=tolerance)


@pytest.mark.parametrize("name", sorted(path.name for path in (EVERY_CLASSIFIER / "models").iterdir()))
def test_a_format_1_model_of_each_kind_gives_its_saved_predictions_without_skops(name, monkeypatch):
    monkeypatch.setitem(sys.modules, "skops.io", None)
    expected = pd.read_csv(EVERY_CLASSIFIER / "expected.csv")
    expected = expected[expected.pop("model").str.replace("/", "-") == name].reset_index(drop=True)
    actual = bcbench.load_model(EVERY_CLASSIFIER / "models" / name).predict(EVERY_CLASSIFIER / "new.csv")
    assert len(expected) > 0
    pd.testing.assert_frame_equal(actual, expected, rtol=0, atol=1e-7)


@pytest.mark.parametrize("name", ["every-estimator", "two-stage"])
def test_a_model_of_three_classes_from_an_older_scikit_learn_gives_its_saved_predictions(name):
    """`every-estimator` is a vote of each kind of classifier, fitted by its library and by format 1's own code."""
    directory = FIXTURES / "format-1/scikit-learn-1.8"
    actual = bcbench.load_model(directory / name).predict(directory / "new.csv")
    pd.testing.assert_frame_equal(
        actual, pd.read_csv(directory / f"{name}.csv", dtype={"sample": str}), rtol=0, atol=1e-7
    )


def test_format_1_results_of_every_classifier_open_report_and_export(tmp_path):
    directory = shutil.copytree(EVERY_CLASSIFIER, tmp_path / "released")
    old_results = bcbench.load(directory / "results")
    scores = old_results.leaderboard[["model", "status", "auc", "accuracy"]]
    assert len(scores) == 19
    assert set(old_results.leaderboard.implementation) == {""}
    assert "svm" in old_results.latex("all")
    pd.testing.assert_frame_equal(rebuild_report(directory / "results").leaderboard[list(scores)], scores)
    model = bcbench.export_model(old_results, tmp_path / "new", model="random_forest", store=tmp_path / "store", jobs=0)
    assert "These scores are from bcbench 0.1.0" in model.card


def test_a_format_1_selection_is_refitted_with_the_members_that_it_had(tmp_path):
    directory = shutil.copytree(FIXTURES / "format-1/greedy", tmp_path / "released/greedy")
    shutil.copy(FIXTURES / "format-1/clinic.csv", directory.parent)
    options = {"model": "best", "store": tmp_path / "store", "jobs": 0}
    model = bcbench.export_model(directory / "results", tmp_path / "new", **options)
    assert "greedy" not in model.card
    assert len(model.predict(directory.parent / "clinic.csv")) == 60
