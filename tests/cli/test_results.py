import io
import sys

import pandas as pd
import pytest
from rich.console import Console

from bcbench.cli.leaderboards import show_leaderboards
from bcbench.cli.main import main
from bcbench.core.errors import BcbenchError
from bcbench.core.experiments import ExperimentKey
from bcbench.spec.experiment_filter import parse_experiment_filter
from bcbench.spec.load import load_spec
from tests.report.pdflatex import compile_cleanly
from tests.report.synthetic_results import MARKUP_NAMES, SplitLayout, build_results, write_results_directory

WIDE_TABLE = "dataset,a,b,c\niris,0.9,0.8,0.7\nwine,0.8,0.7,0.75\nglass,0.6,0.5,0.4\n"
LONG_TABLE_OPTIONS = ["--dataset-column", "task", "--model-column", "learner", "--metric", "error"]


@pytest.fixture
def run_cli(capsys, monkeypatch, tmp_path):
    """A function that runs a command in `tmp_path`, and returns its stdout, or its stderr if `status` is not 0."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["bcbench", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        captured = capsys.readouterr()
        assert exit_info.value.code == status, captured.err
        return captured.err if status else captured.out

    return run_command


def collapse_whitespace(text):
    return " ".join(text.split())


def read_mean_ranks():
    return pd.read_csv("results/compare/ranks.csv").set_index("model")["mean_rank"].to_dict()


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_a_long_leaderboard_fits_in_80_columns(tmp_path, encoding):
    skills = {
        name: 3 - index / 4 for index, name in enumerate(["stack/gradient_boosting", *MARKUP_NAMES, "a", "b", "c"])
    }
    results = build_results(tmp_path, skills=skills, features=["sift+surf+orb+haralick", "orb"], failed=["[/red]"])
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    show_leaderboards(Console(file=stream, width=80), results)
    stream.seek(0)
    output = stream.read()
    best = results.leaderboard.iloc[0]
    assert max(map(len, output.splitlines())) <= 80 and "\x1b" not in output
    assert f"{best['auc']:.3f} [{best['auc_lo']:.3f}, {best['auc_hi']:.3f}]" in collapse_whitespace(
        output.replace("|", " ")
    )
    for text in ("[bold]", "shows all 20 models", "Verdict:", "[/red] broke", "sift+surf+orb+haralick"):
        assert text in collapse_whitespace(output)


def test_leaderboard_and_latex_select_rows_metrics_and_digits(run_cli, tmp_path):
    leaderboard = build_results(tmp_path / "run", skills={"a|b": 3, "c": 2, "d": 1}).leaderboard
    arguments = ["run", "--only", "model=a|b,d", "--metrics", "f1,mcc", "--digits", "2"]
    table = pd.read_csv(io.StringIO(run_cli("leaderboard", *arguments, "--format", "csv")))
    assert table["f1"].tolist() == leaderboard["f1"][::2].round(2).tolist() and "auc" not in table
    assert rf"| a\|b | **{leaderboard['f1'][0]:.2f}** |" in run_cli("leaderboard", *arguments, "--format", "markdown")
    assert collapse_whitespace(run_cli("leaderboard", "run", "--top", "1", "--metrics", "all")).count("a|b") > 2
    assert "Prevalence" in run_cli("leaderboard", "run", "--table", "cohort")
    assert f"{leaderboard['mcc'][2]:.2f} \\\\" in run_cli("latex", *arguments)
    assert "not written by bcbench" in run_cli("latex", "run", "--out", "run/run.json", status=2)
    run_cli("latex", *arguments, "--table", "all", "--standalone", "--out", "paper/t.tex")
    compile_cleanly((tmp_path / "paper/t.tex").read_text(), tmp_path)


def test_only_accepts_the_same_syntax_with_and_without_known_experiments():
    keys = [ExperimentKey("wdbc", "strict", "raw", model) for model in ("svm", "knn", "a,b")]
    for experiments in (None, keys):
        for text, expected in (("Model = svm, knn", keys[:2]), ("model=a,b", keys[2:])):
            selector = parse_experiment_filter([text, "protocol=strict"], experiments)
            assert list(filter(selector.matches, keys)) == expected
        with pytest.raises(BcbenchError, match='Did you mean "model"'):
            parse_experiment_filter(["modle=svm"], experiments)
        with pytest.raises(BcbenchError, match="KEY=VALUE"):
            parse_experiment_filter(["svm"], experiments)
    assert parse_experiment_filter(["model=SVM"], keys).model == ["svm"]
    with pytest.raises(BcbenchError, match=r'no experiment has model "smv"\. Did you mean "svm"'):
        parse_experiment_filter(["model=smv"], keys)


def test_a_corrupt_results_directory_names_the_file_and_the_fix(run_cli, tmp_path):
    build_results(tmp_path / "run", skills={"a": 1}, protocols={"p": SplitLayout(1, 1)})
    run_cli("report", "run")
    (tmp_path / "run/leaderboard.csv").write_text("a;b\n1;2\n")
    assert "leaderboard.csv: this file is missing or damaged. Rebuild" in run_cli("leaderboard", "run", status=2)
    assert "a scores AUC" in run_cli("report", "run")
    assert "no run.json" in run_cli("latex", ".", status=2)


def test_compare_gives_demsars_published_values(run_cli, real_data):
    output = collapse_whitespace(run_cli("compare", real_data / "listings/demsar2006_table6_auc.csv"))
    assert read_mean_ranks() == pytest.approx(
        {"C4.5": 3.143, "C4.5+m": 2, "C4.5+cf": 2.929, "C4.5+m+cf": 1.929}, abs=5e-4
    )
    assert "10.952 (p = 0.0120), or 9.857" in output and "1.2536" in output
    nemenyi = pd.read_csv("results/compare/tests.csv").query("test == 'nemenyi' and model_a == 'C4.5'")
    assert nemenyi["p"].round(4).tolist() == [0.0887, 0.9717, 0.0617]


def test_compare_omits_missing_cells_and_summaries(run_cli, tmp_path):
    text = (WIDE_TABLE + "heart,,0.99,0.98\nAverage rank,1,2.3,2.7\n").replace("\n", ",remarks\n")
    (tmp_path / "s.csv").write_text(text.replace(",", ";").replace(".", ","))
    assert "missing score: heart (none for a)" in collapse_whitespace(run_cli("compare", "s.csv"))
    assert read_mean_ranks() == pytest.approx({"a": 1, "b": 7 / 3, "c": 8 / 3})


def test_compare_averages_the_repeats_of_a_long_table(run_cli, tmp_path):
    lines = [f"{task},{line}" for task in "xy" for line in ("a,0.1", "a,0.5", "b,0.2", "B,0.3")]
    (tmp_path / "s.csv").write_text("\n".join(["task,learner,error", *lines, "z,a,0.1"]))
    assert "z (none for b)" in collapse_whitespace(run_cli("compare", "s.csv", *LONG_TABLE_OPTIONS))
    assert read_mean_ranks() == {"b": 1, "a": 2}
    run_cli("compare", "s.csv", *LONG_TABLE_OPTIONS, "--higher-is-better")
    assert read_mean_ranks() == {"a": 1, "b": 2}
    assert "--model-column" in run_cli("compare", "s.csv", status=2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dataset,a\nx,1\ny,2\n", "scores of 1 model"),
        ("dataset,a,b\nx,1,2\ny,2,\n", "y (none for b)"),
        ("dataset,a,b\nx,1,2\ny,2,good\nz,1,2\n", "line 3"),
        ("a,b,c\n0.1,0.2,0.3\n0.3,0.2,0.1\n", "holds scores"),
        ("task,learner,n,error\nx,a,1,2\nx,b,1,2\ny,a,1,2\ny,b,1,2\n", "--model-column"),
        ("model,iris,wine\na,1,2\nb,2,1\n", "rows seem to be models"),
        ("dataset,model,auc\nx,a,1\nx,b,2\n", "--metric"),
    ],
)
def test_compare_refuses_a_table_that_it_cannot_rank(run_cli, tmp_path, text, message):
    (tmp_path / "s.csv").write_text(text)
    assert message in run_cli("compare", "s.csv", status=2)


def test_compare_overwrites_only_its_own_files(run_cli, tmp_path):
    (tmp_path / "ranks.csv").write_text(WIDE_TABLE)
    assert "would be overwritten" in run_cli("compare", "ranks.csv", "--out", ".", status=2)
    assert (tmp_path / "ranks.csv").read_text() == WIDE_TABLE
    write_results_directory(tmp_path / "run")
    assert "holds a run's results" in run_cli("compare", "ranks.csv", "--out", "run", status=2)


def test_compare_pairs_only_the_runs_with_the_same_folds(run_cli, tmp_path):
    for name, skill, seed in (("old", 0.5, 0), ("new", 3, 0), ("reseeded", 3, 1)):
        write_results_directory(tmp_path / name, skills={"svm": skill}, seed=seed)
    output = collapse_whitespace(run_cli("compare", "old", "new", "reseeded"))
    assert "old and new have the same folds" in output and "no other run has the same folds as reseeded" in output
    tests = pd.read_csv("results/compare/tests.csv").dropna(subset="model_a")
    assert set(zip(tests["model_a"], tests["model_b"], strict=True)) == {("svm (new)", "svm (old)")}
    assert read_mean_ranks()["svm (new)"] < 1.2 and sum(read_mean_ranks().values()) == pytest.approx(3)


@pytest.mark.parametrize(
    ("metric", "best"),
    [("logloss", "c"), ("Log Loss", "c"), ("RMSE", "c"), ("brier", "c"), ("AUROC", "a"), ("ppv", "a")],
)
def test_compare_knows_a_metrics_direction_for_any_alias(run_cli, tmp_path, metric, best):
    (tmp_path / "s.csv").write_text(WIDE_TABLE)
    run_cli("compare", "s.csv", "--metric", metric)
    assert min(read_mean_ranks(), key=read_mean_ranks().get) == best


@pytest.mark.parametrize(
    ("file", "options"),
    [("s.csv", ["--metric", "ece"]), ("test_errors.csv", []), ("losses.csv", []), ("BrierScores.csv", [])],
)
def test_compare_asks_for_an_unknown_direction(run_cli, tmp_path, file, options):
    (tmp_path / file).write_text(WIDE_TABLE)
    assert "--lower-is-better or --higher-is-better" in run_cli("compare", file, *options, status=2)
    run_cli("compare", file, *options, "--lower-is-better")
    assert min(read_mean_ranks(), key=read_mean_ranks().get) == "c"


def test_sensitivity_and_ppv_name_recall_and_precision(run_cli, tmp_path):
    leaderboard = build_results(tmp_path / "run", skills={"a": 2, "b": 1}).leaderboard
    output = run_cli("leaderboard", "run", "--metrics", "Sensitivity,PPV", "--format", "csv", "--digits", "12")
    assert pd.read_csv(io.StringIO(output))[["recall", "precision"]].equals(leaderboard[["recall", "precision"]])
    claim = {"row": "svm", "metric": "ppv", "value": 0.9, "source": "a paper"}
    spec = load_spec({"datasets": ["wdbc"], "metric": "sensitivity", "report": {"published": claim}})
    assert (spec.metric, spec.tuning.metric, spec.report.published[0].metric) == ("recall", "recall", "precision")
