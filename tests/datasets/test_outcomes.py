"""Outcomes among the predictors stop a run, and valid strong predictors do not."""

import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import yaml
from sklearn.datasets import load_iris, load_wine

import bcbench
from bcbench import BcbenchError
from bcbench.core.dataset import Dataset
from bcbench.datasets.options import apply_dataset_options
from bcbench.datasets.positive import order_classes
from bcbench.datasets.table.cells import read_cells
from bcbench.datasets.table.source import TableSource
from bcbench.datasets.target_leakage import find_outcome_columns
from bcbench.report.build import analyse_results
from bcbench.report.sections.methods import build_methods_paragraph
from bcbench.spec.starter import write_starter
from tests.support import run_engine

TABLE_COUNT = 400


def make_dataset(y, columns, groups=None):
    return Dataset(np.arange(len(y)).astype(str), y.astype(str), groups=groups, columns=columns)


def generate_table(rng):
    """Return labels and valid predictors: numbers, grades and categories, some strong and some with gaps."""
    row_count = int(rng.integers(80, 1500))
    class_count = int(rng.choice([2, 2, 3, 5]))
    weights = rng.uniform(1, 5, class_count)
    y = rng.choice(class_count, row_count, p=weights / weights.sum())
    columns = {}
    for index in range(rng.integers(3, 20)):
        values = rng.normal(size=row_count) + rng.uniform(0, 2.5) * (y == rng.integers(class_count))
        values = values.round(rng.choice([0, 1, 6]))
        is_missing = rng.random(row_count) < rng.choice([0, 0.1, 0.6]) + 0.2 * rng.integers(2) * (y == 0)
        is_text = rng.random() < 0.2
        columns[f"c{index}"] = (
            np.where(is_missing, "", values.round().astype(str)) if is_text else np.where(is_missing, np.nan, values)
        )
    return y, columns


def recode_label(y, rng):
    noisy = np.where(rng.random(len(y)) < 0.01, (y + 1) % (y.max() + 1), y)
    codes = rng.permutation(100)[noisy * 3 + rng.choice([0, 1]) * rng.integers(0, 3, len(y))]
    recodings = [
        codes.astype(float),
        np.strings.add("code ", codes.astype(str)),
        np.where(rng.random(len(y)) < 0.2, np.nan, codes),
        np.where(noisy == 1, rng.normal(size=len(y)), np.nan),
        noisy + rng.random(len(y)),
    ]
    return recodings[rng.integers(len(recodings))]


def test_recodings_with_errors_are_caught_and_clean_tables_pass():
    rng = np.random.default_rng(0)
    caught_count = flagged_count = 0
    for _ in range(TABLE_COUNT):
        y, columns = generate_table(rng)
        reasons = find_outcome_columns(make_dataset(y, columns | {"hidden": recode_label(y, rng)}))
        if reasons.pop("hidden", None) is not None:
            caught_count += 1
        if reasons:
            flagged_count += 1
    assert caught_count >= 0.95 * TABLE_COUNT and flagged_count <= 0.02 * TABLE_COUNT


@pytest.mark.parametrize("load_data", [load_iris, load_wine])
def test_strong_measurements_pass(load_data):
    x, y = load_data(return_X_y=True)
    assert not find_outcome_columns(make_dataset(y, {f"c{index}": values for index, values in enumerate(x.T)}))


def test_several_measurements_that_separate_two_classes_pass_and_a_lone_one_does_not():
    x, y = (array[:100] for array in load_iris(return_X_y=True))
    columns = {f"c{index}": values for index, values in enumerate(x.T)}
    assert not find_outcome_columns(make_dataset(y, columns))
    assert list(find_outcome_columns(make_dataset(y, {name: columns[name] for name in ("c1", "c2")}))) == ["c2"]


@pytest.mark.parametrize(
    ("negative", "positive"),
    [("2:benign", "1:malignant"), ("2=Alive", "1=Dead"), ("0:Not Recurred", "1:Recurred"), ("0:DiseaseFree", "1:Ill")],
)
def test_a_coded_labels_name_decides_the_positive_class_before_its_code(negative, positive):
    assert order_classes(Counter([negative, positive, positive]))[0] == (negative, positive)


def test_comment_lines_are_skipped_with_no_label_to_look_for(real_data):
    assert read_cells(real_data / "survival/metabric_clinical_patient.txt").names[0] == "PATIENT_ID"


def test_a_chance_match_among_many_columns_passes():
    x = np.random.default_rng(0).integers(0, 2, (3000, 12)).astype(float)
    y = np.arange(12) % 2
    assert (x == y).all(1).any() or (x != y).all(1).any()
    assert not find_outcome_columns(make_dataset(y, {f"c{index}": values for index, values in enumerate(x)}))


def test_a_value_that_is_constant_in_each_patient_passes():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(30), 40)
    assert not find_outcome_columns(make_dataset(groups % 2, {"age": rng.normal(size=30)[groups]}, groups.astype(str)))


@pytest.mark.parametrize(
    ("label", "classes", "name", "is_outcome"),
    [
        *(("cens", "01", name, True) for name in ("time", "rfstime", "OS_MONTHS", "Survival (days)", "follow-up")),
        ("y", ["alive", "dead"], "days_to_last_followup", True),
        ("status", "01", "RFS_STATUS", True),
        ("e.tdm", "01", "t.tdm", True),
        *(("death", "01", name, False) for name in ("age_years", "protime", "days_to_birth", "recurrence_score")),
        ("death", "01", "symptom_duration_months", False),
        ("er_status", "01", "time", False),
        ("e_coli", "01", "time", False),
        ("Outcome", "01", "weeks", False),
        ("death", "01", "living_alone", False),
        ("class", ["good", "bad"], "duration", False),
    ],
)
def test_follow_up_columns_are_outcomes_only_beside_an_event_label(tmp_path, label, classes, name, is_outcome):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"size": rng.normal(size=60), name: rng.integers(0, 3, 60), label: [*classes] * 30})
    expected = [name] if is_outcome else []
    assert list(find_outcome_columns(TableSource(label=label, frame=frame).read(tmp_path))) == expected


def find_outcomes_beside(label, name, values):
    frame = pd.DataFrame({name: np.random.default_rng(0).choice(values, 120), label: [0, 1] * 60})
    return list(find_outcome_columns(TableSource(label=label, frame=frame).read(None)))


@pytest.mark.parametrize(
    "name",
    [
        *("Disease Free (Months)", "Survival (m)", "OSmonths", "survmonths", "Length of follow-up", "age_at_death"),
        *("year_of_death", "t_os", "DFS", "ttdeath", "age at last follow-up", "MetastasisFreeInterval"),
    ],
)
def test_a_follow_up_time_is_recognised_in_any_spelling(name):
    assert find_outcomes_beside("death", name, range(30, 70)) == [name]
    assert not find_outcomes_beside("er_status", name, range(30, 70))


@pytest.mark.parametrize("name", ["age", "year", "length", "mother_age_at_death", "OS9", "TT", "free_t4", "FUS"])
def test_a_baseline_measurement_is_not_a_follow_up_time(name):
    assert not find_outcomes_beside("death", name, range(30, 70))


@pytest.mark.parametrize(
    "label", ["fustat", "OSstatus", "DFSevent", "Patient Status", "distant_metastasis", "Disease Free Status"]
)
def test_an_event_label_is_recognised_in_any_spelling(label):
    assert find_outcomes_beside(label, "futime", range(30, 70)) == ["futime"]


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("Disease Free Status", [0, 1], ["Disease Free Status"]),
        ("fustat", [0, 1], ["fustat"]),
        ("course", ["0:DiseaseFree", "1:Recurred/Progressed"], ["course"]),
        ("margin", ["tumor free", "involved"], []),
        ("father", ["alive", "deceased"], []),
    ],
)
def test_another_event_is_recognised_by_its_name_or_its_values(name, values, expected):
    assert find_outcomes_beside("death", name, values) == expected


@pytest.mark.parametrize("gene_count", [0, 150])
def test_a_column_that_is_constant_in_one_class_is_never_exempt(gene_count):
    rng = np.random.default_rng(0)
    y = np.arange(200) % 2
    columns = {name: np.where(y, 0, rng.uniform(0.3, 4, 200)) for name in ("rcb_score", "residual_mm")}
    genes = {f"G{index}": rng.normal(size=200) for index in range(gene_count)}
    assert list(find_outcome_columns(make_dataset(y, columns | genes))) == list(columns)


def test_exempt_measurements_get_a_notice():
    x, y = (array[:100] for array in load_iris(return_X_y=True))
    dataset = make_dataset(y, {f"c{index}": values for index, values in enumerate(x.T)})
    notices = apply_dataset_options(dataset, TableSource(label="unused"), 0)[""].notices
    assert 'the label is almost determined by "c2", "c3"' in notices[-1]


@pytest.fixture
def portal_file(tmp_path):
    """A table as cBioPortal writes it, in which most patients have died and some have no outcome."""
    rng = np.random.default_rng(0)
    state = rng.choice(4, 120, p=[0.25, 0.25, 0.25, 0.25])
    columns = {
        "PATIENT_ID": [f"K{index}" for index in range(120)],
        "AGE": rng.integers(30, 90, 120),
        "SIZE": np.where(rng.random(120) < 0.1, "NA", rng.normal(20, 4, 120).round(1).astype(str)),
        "LAST_SEEN": pd.Timestamp("2020-01-13") + pd.to_timedelta(rng.integers(0, 900, 120), "D"),
        "OS_MONTHS": rng.uniform(1, 200, 120).round(1),
        "FATE": np.array(["a", "b", "c", "NA"])[state],
        "OS_STATUS": np.array(["0:LIVING", "1:DECEASED", "1:DECEASED", "NA"])[state],
    }
    comments = "".join("#" + "\t".join(f"{word}{index}" for index in range(7)) + "\n" for word in ("Name ", "", "T"))
    (tmp_path / "data.txt").write_text(comments + pd.DataFrame(columns).to_csv(sep="\t", index=False))
    return tmp_path / "data.txt"


def test_the_message_names_every_outcome_and_its_fix_works(portal_file):
    def read_table(**settings):
        source = TableSource(label="OS_STATUS", **settings)
        return apply_dataset_options(source.read(portal_file), source, 0)[""]

    with pytest.raises(
        BcbenchError, match=r'(?s)"LAST_SEEN" is a date.*"OS_MONTHS" is a follow.*"FATE" almost'
    ) as raised:
        read_table(drop=["AGE"])
    dataset = read_table(**yaml.safe_load(str(raised.value).splitlines()[-1]))
    assert list(dataset.columns) == ["SIZE"] and dataset.classes == ("0:LIVING", "1:DECEASED")
    listed = read_table(columns=["AGE", "FATE"])
    assert list(listed.columns) == ["AGE", "FATE"] and "kept, as `columns` lists it" in listed.notices[-1]


def test_init_leaves_outcomes_out_and_every_output_lists_the_predictors(portal_file, tmp_path):
    text = write_starter(portal_file, "OS_STATUS", tmp_path / "spec.yaml")
    assert "2 features: AGE, SIZE" in text and '"OS_MONTHS" is a follow-up time' in text
    [dataset] = yaml.safe_load(text)["datasets"].values()
    assert dataset["drop"] == ["LAST_SEEN", "OS_MONTHS", "FATE"] and dataset["positive"] == "1:DECEASED"
    spec = {"datasets": {"d": dataset | {"path": str(portal_file)}}, "classifiers": ["lda"], "tuning": {"trials": 0}}
    directory = run_engine(spec | {"protocols": {"p": {"split": {"folds": 2}}}}, tmp_path).directory
    assert json.loads((directory.path / "run.json").read_text())["datasets"][0]["predictors"] == ["AGE", "SIZE"]
    assert "2 candidate predictors: AGE and SIZE." in build_methods_paragraph(analyse_results(directory).results).text


@pytest.mark.parametrize(
    ("file_name", "label", "expected"),
    [
        ("GBSG2.arff", "cens", ["time"]),
        ("gbsg.csv", "status", ["rfstime"]),
        ("rotterdam.csv", "death", ["rtime", "recur", "dtime"]),
        ("metabric_clinical_patient.txt", "OS_STATUS", ["OS_MONTHS", "VITAL_STATUS", "RFS_MONTHS", "RFS_STATUS"]),
    ],
)
def test_the_outcomes_of_real_cohorts_are_found(real_data, file_name, label, expected):
    assert list(find_outcome_columns(TableSource(label=label).read(real_data / "survival" / file_name))) == expected


def test_no_benchmark_table_is_flagged(real_data, tmp_path):
    paths = sorted((real_data / "suite").glob("*.arff"))
    for path in paths:
        label = TableSource(label="any").read_cells(path).names[-1]
        assert not find_outcome_columns(TableSource(label=label, group="none").read(path)), path.name
    assert len(paths) == 16
    spec = {"datasets": {"zoo": {"source": "table", "path": str(paths[-1]), "label": label}}, "classifiers": ["lda"]}
    assert len(bcbench.plan(spec, store=tmp_path).plan.experiments) == 1


@pytest.mark.parametrize(("gene_count", "expected"), [(0, ["TTR"]), (150, [])])
def test_a_gene_that_abbreviates_an_endpoint_is_a_predictor_among_other_genes(gene_count, expected):
    rng = np.random.default_rng(0)
    columns = {name: rng.normal(size=40) for name in ["TTR", *(f"G{index}" for index in range(gene_count))]}
    dataset = Dataset(np.arange(40).astype(str), np.resize(["alive", "dead"], 40), columns=columns)
    assert list(find_outcome_columns(dataset)) == expected
