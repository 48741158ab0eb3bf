import re
import shutil
import subprocess

import numpy as np
import pytest
from sklearn.metrics import classification_report

from bcbench.core.errors import BcbenchError
from bcbench.report.document import Cell, ReportTable
from bcbench.report.renderers.latex import render_latex_table
from bcbench.report.sections.methods import build_methods_paragraph
from bcbench.report.tables.catalogue import TABLE_BUILDERS
from tests.report.pdflatex import compile_cleanly
from tests.report.synthetic_results import MARKUP_NAMES, SplitLayout, build_results
from tests.support import require_resource


def get_cell_texts(table):
    return [[cell.text + cell.mark for cell in row] for row in table.rows]


@pytest.mark.parametrize("layout", ["12pt", "twocolumn"])
def test_every_table_compiles_in_a_bare_document(markup_results, tmp_path, layout):
    files = [file for file in sorted((markup_results.path / "tables").glob("*.tex")) if file.stem != "all"]
    assert {file.stem.partition("-")[0] for file in files} == {*TABLE_BUILDERS, "primary", "methods"} - {"datasets"}
    assert all("SYNTHETIC" in file.read_text() for file in files)
    compile_cleanly("\\clearpage\n".join(file.read_text() for file in files), tmp_path, layout)


def test_the_document_of_all_tables_prints_names_as_written(markup_results, tmp_path):
    require_resource(shutil.which("pdftotext"), "needs pdftotext")
    pdf = compile_cleanly((markup_results.path / "tables/all.tex").read_text(), tmp_path)
    printed = subprocess.run(["pdftotext", pdf, "-"], capture_output=True, encoding="utf-8", check=True).stdout
    assert [name for name in [*MARKUP_NAMES[:5], "Ünïçødé", "--[U+4E2D]"] if name not in printed] == []


def test_long_and_wide_tables_are_split_to_fit_the_page(tmp_path):
    rows = [[Cell(f"[{row}]" + "x" * 300), *(Cell(f"-{row}.{column}") for column in range(40))] for row in range(200)]
    latex = render_latex_table(
        ReportTable("t", "Title", "long_name+" * 30 + "y" * 200, ["*"] * 41, rows, note="z" * 300)
    )
    assert len(set(re.findall(r"\$-\$(\d+\.\d+)", latex))) == 200 * 40
    compile_cleanly(latex, tmp_path, "12pt")


def test_the_leaderboard_marks_the_best_and_its_ties(analysed_results):
    [table] = analysed_results.tables(only=["protocol=strict"], metrics=["auc,brier"], digits=4)
    leaderboard = analysed_results.leaderboard.query("protocol == 'strict'")
    assert table.header == ["Features", "Model", "AUC", "95% CI", "Brier"]
    assert [row[2].mark == "†" for row in table.rows] == (leaderboard["standing"] == "tied").tolist()
    assert [row[2].text for row in table.rows if row[2].bold] == [f"{leaderboard['auc'].max():.4f}"]
    assert [row[4].text for row in table.rows if row[4].bold] == [f"{leaderboard['brier'].min():.4f}"]
    assert "cross-validation, split by patient; tuned with 3 trials" in table.caption


def test_a_pivot_takes_any_two_keys(analysed_results):
    [table] = analysed_results.tables("pivot", "features=b+a", rows="model", columns="protocol", metrics="f1")
    expected = analysed_results.leaderboard.query("features == 'a+b' and model == 'weak'")["f1"]
    assert table.header == ["Model", "strict", "leaky"]
    assert ["weak", *(f"{value:.3f}" for value in expected)] in get_cell_texts(table)


def test_the_default_pivot_is_features_by_model(analysed_results):
    table = analysed_results.tables("pivot")[0]
    assert (table.header, [row[0].text for row in table.rows]) == (
        ["Features", "strong", "twin", "weak", "majority"],
        ["a", "a+b"],
    )
    assert sum(cell.bold for row in table.rows for cell in row) == 1 and table.note.endswith("one feature set: svm.")


def test_the_per_class_table_matches_scikit_learn(tmp_path):
    results = build_results(tmp_path, classes="abc", skills={"m": 1}, protocols={"p": SplitLayout(1, 1)})
    expected = classification_report(results.predictions["label"], results.predictions["predicted"], output_dict=True)
    del expected["accuracy"]
    actual = [[cell.value for cell in row[2:]] for row in results.tables("classes")[0].rows]
    assert np.array(actual) == pytest.approx(np.array([list(line.values()) for line in expected.values()]))


def test_a_p_value_matrix_has_unadjusted_values_above_and_holm_below(analysed_results):
    tables = analysed_results.tables("pvalues", ["protocol=strict", "features=a", "model=weak,majority"], digits=6)
    [table] = [table for table in tables if "5x2-t" in table.name]
    [test] = analysed_results.tests.query(
        "protocol == 'strict' and test == '5x2_t' and model_a == 'weak' and model_b == 'majority' "
        "and features_a == features_b == 'a'"
    ).itertuples()
    assert (table.rows[0][2].value, table.rows[1][1].value) == (test.p, test.p_holm)
    assert "over 28 pairs" in table.note


def test_claims_are_shown_beside_each_protocol(analysed_results):
    [table] = analysed_results.tables("claims")
    reproduced = analysed_results.leaderboard.query("model == 'weak' and features == 'a'")["accuracy"]
    assert table.header[-3:] == ["Claimed", "strict", "leaky"]
    assert [cell.value for cell in table.rows[0][-3:]] == [0.9255, *reproduced]
    assert (table.rows[0][-1].mark, table.rows[1][-1].mark) == ("", "‡")
    assert "sample of clinic: 240 of its 10,000" in table.note and "[2] Jones 2021: by patch." in table.note


def test_the_audit_counts_shared_patients_and_what_they_add(analysed_results, tmp_path):
    strict, leaky = analysed_results.tables("audit")[0].rows
    [inflation] = analysed_results.tables("inflation")
    assert (strict[3].value, strict[4].value) == (5 * 80, 0) and leaky[4].value > 400
    means = analysed_results.leaderboard.groupby("protocol")["auc"].mean()
    assert inflation.rows[-1][4].value == pytest.approx(means["leaky"] - means["strict"])
    assert inflation.note == ""
    assert ["also in the training set" in verdict.sentence for verdict in analysed_results.verdicts] == [False, True]
    assert get_cell_texts(build_results(tmp_path, size=1).tables("audit")[0])[0][3:5] == ["unknown", "unknown"]


def test_hyperparameters_and_cohort(analysed_results):
    assert [row[1:] for row in get_cell_texts(analysed_results.tables("hyperparameters")[0])[:2]] == [
        ["C", "3", "1 to 5"],
        ["kernel", "rbf", "rbf (10)"],
    ]
    assert get_cell_texts(analysed_results.tables("cohort")[0])[2] == ["", "malignant (positive)", "26", "78", "32.5%"]


def test_the_methods_say_what_ran_and_not_what_failed(analysed_results):
    text = build_methods_paragraph(analysed_results).text
    assert "240 samples from 80 patients" in text and "2 failed" in text and "without regard to patients" in text
    assert "The classifiers were strong, twin, weak and majority." in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "pvalue"}, 'Did you mean "pvalues"'),
        ({"kind": "datasets"}, "several datasets"),
        ({"only": ["model=strnog"]}, 'Did you mean "strong"'),
        ({"only": ["svm"]}, "KEY=VALUE"),
        ({"only": ["model=svm", "features=a+b"]}, "no experiment matches all of"),
        ({"metrics": ["acuracy"]}, 'Did you mean "accuracy"'),
        ({"rows": "model"}, "two different keys"),
        ({"digits": -1}, "digits"),
    ],
)
def test_an_invalid_option_names_the_fix(analysed_results, options, message):
    with pytest.raises(BcbenchError, match=message):
        analysed_results.latex(**options)
