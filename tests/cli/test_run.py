"""The command line, run as a subprocess."""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import bcbench
from bcbench.core.errors import BcbenchError

SPEC_DIRECTORY = Path(__file__).parents[2] / "specs"
SMALL_SPEC = """
datasets: [wdbc]
protocols: {a: {split: {folds: 2}}, b: {split: {holdout: 0.3}}}
classifiers:
  lda:
  "[bold]=x": {kind: naive_bayes}
  broken: {kind: sklearn, class: sklearn.naive_bayes.MultinomialNB, standardise: true}
tuning: {trials: 0}
"""


def run_cli_process(directory, *arguments):
    return subprocess.run(
        [sys.executable, "-m", "bcbench", *map(str, arguments)], cwd=directory, capture_output=True, text=True
    )


def test_a_run_from_plan_to_rerun(tmp_path):
    (tmp_path / "small.yaml").write_text(SMALL_SPEC)
    assert "12 steps to run" in run_cli_process(tmp_path, "plan", "small.yaml").stdout
    assert "is valid, and has 6 experiments" in run_cli_process(tmp_path, "check", "small.yaml").stdout
    assert [path.name for path in tmp_path.iterdir()] == ["small.yaml"]
    process = run_cli_process(tmp_path, "run", "small.yaml", "--jobs", 1)
    output_directory = tmp_path / "results/small"
    assert process.returncode == 1 and "Traceback" not in process.stderr
    assert "[bold]=x" in process.stdout and str(Path("results/small/report.html")) in process.stdout
    assert max(map(len, process.stdout.splitlines())) <= 80
    leaderboard = pd.read_csv(output_directory / "leaderboard.csv")
    assert leaderboard.status.tolist() == ["ok", "ok", "failed"] * 2 and leaderboard.auc[0] > 0.98
    predictions = pd.read_parquet(output_directory / "predictions")
    assert list(predictions)[6:14] == [
        "repeat",
        "fold",
        "sample",
        "group",
        "label",
        "predicted",
        "p_benign",
        "p_malignant",
    ]
    assert len(predictions.query("protocol == 'a' and model == 'lda'")) == 569
    report_mtime = (output_directory / "report.html").stat().st_mtime_ns
    assert run_cli_process(tmp_path, "run", "small.yaml", "--jobs", 0).returncode == 1
    run = json.loads((output_directory / "run.json").read_text())
    assert (run["format_version"], run["steps_run"], run["steps_reused"]) == (2, 0, 9)
    assert (output_directory / "report.html").stat().st_mtime_ns == report_mtime


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", SPEC_DIRECTORY / "idc_stacking.yaml"], "bcbench data fetch idc"),
        (["run", "absent.yaml"], "absent.yaml: there is no such file"),
        (["run", SPEC_DIRECTORY / "quickstart.yaml", "--only", "model=smv"], 'Did you mean "svm"?'),
        (["run", SPEC_DIRECTORY / "quickstart.yaml", "--protocol", "strct"], 'Did you mean "strict"?'),
        (["plan", SPEC_DIRECTORY / "quickstart.yaml", "--data", "wdbx=."], 'Did you mean "wdbc"?'),
        (["components", "xgboots"], 'Did you mean "xgboost"?'),
    ],
)
def test_bad_input_exits_2_with_one_message(tmp_path, arguments, message):
    process = run_cli_process(tmp_path, *arguments)
    assert (process.returncode, process.stdout) == (2, "")
    assert message in process.stderr and "Traceback" not in process.stderr and not list(tmp_path.iterdir())


def test_a_filtered_run_keeps_other_experiments_and_a_full_run_replaces_only_its_files(tmp_path, monkeypatch):
    monkeypatch.setattr("bcbench.report.build.write_report", lambda analysis: None)
    spec = {"datasets": ["wdbc"], "classifiers": ["lda", "naive_bayes"], "tuning": {"trials": 0}}
    spec["protocols"] = {"a": {"split": {"folds": 2}}, "b": {"split": {"folds": 3}}}

    def run_and_list_experiments(store="store", **options):
        results = bcbench.run(spec, out=tmp_path / "out", store=tmp_path / store, jobs=0, **options)
        names = sorted(results.leaderboard.protocol + " " + results.leaderboard.model)
        predictions = results.predictions
        assert sorted(set(predictions.protocol.astype(str) + " " + predictions.model.astype(str))) == names
        return names

    assert run_and_list_experiments(protocol="b", only="model=lda") == ["b lda"]
    user_file = tmp_path / "out/artifacts/mine.txt"
    user_file.write_text("notes")
    assert run_and_list_experiments(protocol="a", store="other") == ["a lda", "a naive_bayes", "b lda"]
    assert run_and_list_experiments(set="classifiers=[lda]") == ["a lda", "b lda"]
    assert user_file.read_text() == "notes"


def test_help_imports_no_heavy_library():
    command_line = [sys.executable, "-X", "importtime", "-m", "bcbench", "--help"]
    process = subprocess.run(command_line, capture_output=True, text=True, check=True)
    modules = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "typer" in modules
    assert not modules & {"bcbench.api", "matplotlib", "numpy", "pandas", "pyarrow", "pydantic"}


def test_a_users_files_are_never_overwritten(tmp_path):
    (tmp_path / "leaderboard.csv").write_text("mine")
    with pytest.raises(BcbenchError, match="was not written by bcbench"):
        bcbench.run(SPEC_DIRECTORY / "quickstart.yaml", out=tmp_path, store=tmp_path / "store")
    assert (tmp_path / "leaderboard.csv").read_text() == "mine"
