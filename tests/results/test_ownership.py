"""No command destroys a file that it did not write, an edit, or another study's output."""

import shutil
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import bcbench
from bcbench.cli.main import run_app
from bcbench.results.ownership import LEDGER_FILE

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format-1"
SPEC = """
name: clinic
datasets: {d: {source: table, path: clinic.csv, label: dx, id: code, columns: [marker, age]}}
protocols: {p: {split: {folds: 2}}}
classifiers: [lda, naive_bayes]
tuning: {trials: 0}
"""
RUN = ("run", "study.yaml", "--jobs", "0")
EXPORT = ("export", "results/clinic", "--jobs", "0", "--model", "lda")
EXPLAIN = ("explain", "results/clinic", "--jobs", "0")


def make_clinic_table(seed=0):
    rng = np.random.default_rng(seed)
    y = np.arange(40) % 2
    codes = ["=1+1", "007", "#REF", *(f"s{index}" for index in range(37))]
    columns = {"code": codes, "marker": rng.normal(size=40) + y, "age": rng.normal(size=40)}
    return pd.DataFrame(columns | {"dx": y, "relapse": rng.permutation(y)})


def write_file(name, text="the user's"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def read_tree(directory):
    return {file.relative_to(directory): file.read_bytes() for file in Path(directory).rglob("*") if file.is_file()}


@pytest.fixture
def invoke(tmp_path, monkeypatch, capsys):
    """Run a command in a directory with a finished study, and return its standard error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("bcbench.report.renderers.files.encode_figure", lambda plot, demo: {"png": plot.name.encode()})
    monkeypatch.setattr("os.cpu_count", lambda: 1)

    def invoke_command(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["bcbench", *arguments])
        with pytest.raises(SystemExit) as raised:
            run_app()
        error_text = capsys.readouterr().err
        assert raised.value.code == status, error_text
        return error_text

    make_clinic_table().to_csv("clinic.csv", index=False)
    write_file("study.yaml", SPEC)
    write_file("scores.csv", "dataset,a,b\nx,1,2\ny,3,5\nz,2,4\n")
    invoke_command(*RUN)
    return invoke_command


@pytest.mark.parametrize(
    ("arguments", "file_name"),
    [
        ((*RUN, "--out", "paper"), "paper/tables/methods.tex"),
        ((*RUN, "--out", "paper"), "paper/figures/roc-d-p.png"),
        ((*EXPLAIN, "--out", "paper"), "paper/importance.csv"),
        ((*EXPORT, "--out", "paper"), "paper/card.md"),
        (("compare", "scores.csv", "--out", "paper"), "paper/report.html"),
        (("latex", "results/clinic", "--out", "paper/main.tex"), "paper/main.tex"),
        (("init", "--out", "paper/study.yaml"), "paper/study.yaml"),
    ],
)
def test_a_users_file_is_replaced_only_by_force(invoke, arguments, file_name):
    write_file(file_name)
    write_file("paper/notes.txt")
    before = read_tree("paper")
    assert "--force" in invoke(*arguments, status=2)
    assert read_tree("paper") == before
    invoke(*arguments, "--force")
    assert Path(file_name).read_bytes() != b"the user's"
    assert Path("paper/notes.txt").read_text() == "the user's"


@pytest.mark.parametrize(
    ("arguments", "directory", "file_name"),
    [
        ((*RUN, "--set", "classifiers=[lda]"), "results/clinic", "tables/methods.tex"),
        (("report", "results/clinic"), "results/clinic", "leaderboard.csv"),
        ((*EXPLAIN, "--out", "notes"), "notes", "report.html"),
        ((*EXPORT, "--out", "model"), "model", "card.md"),
        (("compare", "scores.csv", "--out", "ranks"), "ranks", "tables/all.tex"),
    ],
)
def test_an_edited_file_is_backed_up_and_an_unedited_one_is_not(invoke, arguments, directory, file_name):
    if arguments[0] != "run":
        assert "backup" not in invoke(*arguments) + invoke(*arguments)
    write_file(f"{directory}/{file_name}", "edited")
    assert f"had been edited, so a copy is kept in {Path(directory)}.backup-1" in invoke(*arguments)
    assert read_tree(f"{directory}.backup-1") == {Path(file_name): b"edited"}
    write_file(f"{directory}/{file_name}", "edited again")
    assert "backup" not in invoke(*arguments, "--force")
    assert Path(directory, file_name).read_bytes() != b"edited again"
    assert not Path(f"{directory}.backup-2").exists()


def test_an_edited_table_that_the_next_run_does_not_write_is_backed_up(invoke):
    write_file("results/clinic/tables/leaderboard-d-p.tex", "edited")
    invoke(*RUN, "--set", "protocols={q: {split: {folds: 2}}}")
    assert read_tree("results/clinic.backup-1") == {Path("tables/leaderboard-d-p.tex"): b"edited"}


@pytest.mark.parametrize("change", ["label", "data", "spec_file"])
def test_another_studys_results_are_backed_up_and_can_be_exported(invoke, change):
    before = read_tree("results/clinic")
    make_clinic_table(seed=1).to_csv("other.csv", index=False)
    write_file("other.yaml", SPEC.replace("lda, naive_bayes", "knn"))
    arguments = {
        "label": (*RUN, "--set", "datasets.d.label=relapse"),
        "data": (*RUN, "--data", "d=other.csv"),
        "spec_file": ("run", "other.yaml", "--jobs", "0"),
    }
    assert "another study" in invoke(*arguments[change])
    assert read_tree("results/clinic.backup-1") == before != read_tree("results/clinic")
    invoke("export", "results/clinic.backup-1", "--jobs", "0", "--out", "model")


def test_from_python_another_dataframe_is_another_study(invoke):
    spec = {"datasets": {"d": {"source": "table", "label": "dx"}}, "classifiers": ["lda"], "tuning": {"trials": 0}}
    spec["protocols"] = {"p": {"split": {"folds": 2}}}
    expected = bcbench.run(spec, data=make_clinic_table(), jobs=0).leaderboard.auc.item()
    with pytest.warns(bcbench.BackupWarning, match="study.backup-1"):
        bcbench.run(spec, data=make_clinic_table(seed=1), jobs=0)
    assert bcbench.load("results/study.backup-1").leaderboard.auc.item() == expected


def test_another_model_is_backed_up(invoke):
    invoke(*EXPORT, "--out", "model")
    expected = bcbench.load_model("model").predict("clinic.csv")
    assert "model.backup-1" in invoke(*EXPORT[:-1], "naive_bayes", "--out", "model")
    pd.testing.assert_frame_equal(bcbench.load_model("model.backup-1").predict("clinic.csv"), expected)


def test_predictions_replace_only_unedited_predictions_and_a_run_keeps_them(invoke):
    invoke(*EXPORT, "--out", "model")
    predict = ("predict", "model", "clinic.csv", "--out")
    output_file = Path("results/clinic/p.csv")
    assert "not written by bcbench" in invoke(*predict, "clinic.csv", status=2)
    invoke(*predict, str(output_file))
    invoke(*predict, str(output_file))
    invoke(*RUN, "--set", "classifiers=[lda]")
    edited_text = output_file.read_text() + "s99,1,0,1\n"
    write_file(output_file, edited_text)
    assert "has been edited" in invoke(*predict, str(output_file), status=2)
    assert output_file.read_text() == edited_text


def test_an_xlsx_output_is_a_workbook_that_stores_ids_as_text(invoke):
    invoke(*EXPORT, "--out", "model")
    invoke("predict", "model", "clinic.csv", "--out", "p.XLSX")
    expected = bcbench.load_model("model").predict("clinic.csv")
    header, *rows = openpyxl.load_workbook("p.XLSX").active.iter_rows()
    assert [cell.value for cell in header] == list(expected)
    assert [(row[0].value, row[0].data_type) for row in rows[:3]] == [("=1+1", "s"), ("007", "s"), ("#REF", "s")]
    assert [row[3].value for row in rows] == pytest.approx(expected.iloc[:, 3].tolist(), abs=1e-12)
    for arguments in (RUN, EXPORT, EXPLAIN, ("compare", "scores.csv"), ("latex", "results/clinic"), ("init",)):
        assert "not a workbook" in invoke(*arguments, "--out", "q.xlsx", status=2)


def test_a_directory_with_no_ledger_is_backed_up_once(invoke):
    shutil.copytree(FORMAT_1 / "results", "old")
    expected = Path("old/leaderboard.csv").read_bytes()
    assert "may have been edited" in invoke("report", "old")
    assert Path("old.backup-1/leaderboard.csv").read_bytes() == expected
    assert "backup" not in invoke("report", "old")


def test_a_ledger_cannot_name_a_file_outside_its_directory(invoke):
    write_file(f"ranks/{LEDGER_FILE}", '{"compare": {"../clinic.csv": "0"}}')
    invoke("compare", "scores.csv", "--out", "ranks", "--force")
    assert Path("clinic.csv").exists()
