"""Which column is the label, an id, the patient or a feature."""

import numpy as np
import pandas as pd
import pytest

from bcbench.core.errors import BcbenchError
from bcbench.datasets.options import apply_dataset_options
from bcbench.datasets.table.source import TableSource
from tests.support import parse_fixes

ROW_COUNT = 60
RNG = np.random.default_rng(0)
MEASUREMENTS = RNG.normal(size=(ROW_COUNT, 3)).round(5)
LABELS = np.repeat(["B", "M"], ROW_COUNT // 2)
RANDOM_IDS = RNG.choice(10**6, ROW_COUNT, replace=False)


@pytest.fixture
def read_table(tmp_path):
    def read(extra_columns=None, with_header=True, **settings):
        frame = pd.DataFrame(
            (extra_columns or {}) | {"a": MEASUREMENTS[:, 0], "b": MEASUREMENTS[:, 1], "c": MEASUREMENTS[:, 2]}
        )
        frame["y"] = frame.pop("y") if "y" in frame else LABELS
        frame.to_csv(tmp_path / "t.csv", index=False, header=with_header)
        source = TableSource(**{"label": "y" if with_header else frame.shape[1]} | settings)
        return apply_dataset_options(source.read(tmp_path / "t.csv"), source, 0)[""]

    return read


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *(
            (name, RANDOM_IDS)
            for name in ("id", "ID", "SampleID", "Sample code number", "MRN", "record no", "Unnamed: 0")
        ),
        ("", RANDOM_IDS),
        ("hospital_id", np.arange(ROW_COUNT) % 3),
        ("n", np.arange(ROW_COUNT)),
        ("n", RNG.permutation(ROW_COUNT) + 100),
        ("n", np.arange(ROW_COUNT) % 30),
        ("n", np.sort(RANDOM_IDS)),
        ("who", [f"x{code:x}" for code in RANDOM_IDS]),
        ("who", [f"{code}{'' if code % 3 else 'b'}" for code in RANDOM_IDS]),
    ],
)
def test_an_identifier_is_not_a_feature(read_table, name, values):
    dataset = read_table({name: values})
    assert list(dataset.columns) == ["a", "b", "c"]
    assert dataset.groups is None or name == "MRN"
    assert any("not used as a feature" in notice for notice in dataset.notices)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("uric acid", RANDOM_IDS),
        ("lipid", RANDOM_IDS),
        ("original_glcm_Id", MEASUREMENTS[:, 0] + 1),
        ("NO", np.arange(ROW_COUNT) * 7 % 11),
        ("patient_age", 40 + np.arange(ROW_COUNT) * 7 % 20),
        ("case", np.arange(ROW_COUNT) % 2),
        ("seen", pd.date_range("2020-01-01", periods=ROW_COUNT)[RNG.permutation(ROW_COUNT)]),
    ],
)
def test_a_measurement_is_not_an_identifier(read_table, name, values):
    dataset = read_table({name: values})
    assert dataset.columns[name].dtype == float
    assert dataset.groups is None


def test_columns_overrides_the_inferred_roles(read_table):
    dataset = read_table({"id": RANDOM_IDS, "patient": np.arange(ROW_COUNT) // 3}, columns=["C", "id"])
    assert list(dataset.columns) == ["c", "id"]
    assert len(set(dataset.groups)) == 20
    with pytest.raises(BcbenchError, match="is the label"):
        read_table(columns=["a", "y"])


def test_an_invalid_value_matters_only_in_a_feature(read_table):
    invalid_column = {"d": ["about 5", *MEASUREMENTS[1:, 0]]}
    with pytest.raises(BcbenchError, match='"about 5" is not a number'):
        read_table(invalid_column)
    assert list(read_table(invalid_column, drop="d").columns) == ["a", "b", "c"]
    assert np.isnan(read_table(invalid_column, missing="about 5").columns["d"]).sum() == 1


def test_samples_are_ids_as_written_or_else_row_numbers(read_table):
    ids = ["007", "7", *RANDOM_IDS[2:]]
    assert read_table({"id": ids}).samples[:2].tolist() == ["007", "7"]
    assert read_table({"y": ["", *LABELS[1:]]}).samples[:2].tolist() == ["2", "3"]
    assert read_table({"id": RANDOM_IDS[np.arange(ROW_COUNT) // 2]}).samples[:2].tolist() == ["1", "2"]
    assert read_table({"k": RANDOM_IDS}, with_header=False).samples[0] == str(RANDOM_IDS[0])


@pytest.mark.parametrize("name", ["patient_id", "Patient ID", "PatientNo", "subject", "Case", "id", "lesion_id", "PID"])
def test_a_repeating_patient_groups_the_splits(read_table, name):
    patients = {name: RANDOM_IDS[np.arange(ROW_COUNT) // 3]}
    dataset = read_table(patients)
    assert dataset.split_group_ids.tolist() == (np.arange(ROW_COUNT) // 3).tolist()
    assert name not in dataset.columns
    ungrouped = read_table(patients, group="None")
    assert ungrouped.groups is None and name not in ungrouped.columns
    assert not any("are grouped" in notice for notice in ungrouped.notices)


def test_a_patient_is_found_under_an_unrecognised_name(read_table):
    patients = np.arange(ROW_COUNT) // 3
    assert read_table({"wer": [f"p{index}" for index in patients]}).split_group_ids.tolist() == patients.tolist()
    assert read_table({"wer": patients + 1}).split_group_ids.tolist() == patients.tolist()
    assert read_table({"k": RANDOM_IDS[patients]}, with_header=False).split_group_ids.tolist() == patients.tolist()


def test_the_patient_outranks_other_ids_in_any_spelling(read_table):
    patients = [f"{'pP'[index % 2]}{index // 4}" for index in range(ROW_COUNT)]
    dataset = read_table({"id": RANDOM_IDS, "slide_id": np.arange(ROW_COUNT) // 2, "patient": patients})
    assert dataset.split_group_ids.tolist() == (np.arange(ROW_COUNT) // 4).tolist()
    assert dataset.samples[0] == str(RANDOM_IDS[0])


def test_rows_with_no_patient_are_single_groups_unless_they_are_many(read_table):
    assert len(set(read_table({"patient": ["", "", *(np.arange(2, ROW_COUNT) // 2)]}).groups)) == 31
    with pytest.raises(BcbenchError, match="30 rows with no patient"):
        read_table({"patient": ["" if index % 2 else f"p{index}" for index in range(ROW_COUNT)]})


@pytest.mark.parametrize(
    "format_id",
    [
        lambda patient, visit: f"S{patient:02}_{visit}",
        lambda patient, visit: f"{patient + 100}-{visit}",
        lambda patient, visit: f"S{patient:02}{'abcd'[visit]}",
        lambda patient, visit: f"P{patient}V{visit}",
        lambda patient, visit: f"study_P{patient}_{'LR'[visit // 2]}_{['CC', 'MLO'][visit % 2]}.png",
        lambda patient, visit: f"S{patient:02}" + (f"_{visit}" if visit else ""),
    ],
)
def test_ids_that_contain_a_patient_get_two_fixes_that_both_work(read_table, format_id):
    ids = {"sample name": [format_id(index // 4, index % 4) for index in range(ROW_COUNT)]}
    with pytest.raises(BcbenchError, match="may be one patient") as raised:
        read_table(ids)
    fix, alternative = parse_fixes(raised.value)
    grouped = read_table(ids, **fix)
    ungrouped = read_table(ids, **alternative)
    assert grouped.split_group_ids.tolist() == (np.arange(ROW_COUNT) // 4).tolist()
    assert ungrouped.groups is None
    assert list(grouped.columns) == list(ungrouped.columns) == ["a", "b", "c"]


@pytest.mark.parametrize(
    "format_id",
    [
        lambda index: f"P_{index:03}",
        lambda index: f"{LABELS[index]}_{index % 30}",
        lambda index: f"{2019 + index % 3}-{index}",
    ],
)
def test_ids_that_contain_no_patient_are_not_grouped(read_table, format_id):
    assert read_table({"id": [format_id(index) for index in range(ROW_COUNT)]}).groups is None


@pytest.mark.parametrize(("pattern", "message"), [("(", "not a regular expression"), ("^x", "finds nothing")])
def test_an_invalid_pattern_is_refused(read_table, pattern, message):
    with pytest.raises(BcbenchError, match=message):
        read_table({"id": RANDOM_IDS}, group={"column": "id", "pattern": pattern})


@pytest.mark.parametrize(
    "values",
    [
        (LABELS == "M").astype(int),
        np.where(LABELS == "M", "ill", "well"),
        np.where(LABELS == "M", "x", ""),
        np.where(np.arange(ROW_COUNT) % 9 == 0, np.nan, LABELS == "M"),
        np.where(LABELS == "M", MEASUREMENTS[:, 0], np.nan),
    ],
)
def test_a_recoded_label_is_refused_by_name(read_table, values):
    with pytest.raises(BcbenchError, match=r'"outcome" (almost determines the label|is filled in for some)'):
        read_table({"outcome": values})
    assert len(read_table({"outcome": values}, drop=["outcome"]).columns) == 3


def test_predictors_are_screened_after_classes_are_merged(read_table):
    extra_columns = {"y": np.repeat(["normal", "benign", "insitu", "invasive"], 15), "cancer": LABELS}
    with pytest.raises(BcbenchError, match='"cancer" almost determines the label'):
        read_table(extra_columns, labels={"no": ["normal", "benign"], "yes": ["insitu", "invasive"]})


@pytest.mark.parametrize(
    ("labels", "settings", "classes", "excluded_count"),
    [
        (["M"] * 26 + ["m ", "", "?", "NA"] + ["B"] * 30, {}, {"B", "M"}, 3),
        (["1"] * 28 + ["1.0", "NA"] + ["2"] * 30, {}, {"1", "2"}, 1),
        (["NA", "EU"] * 30, {}, {"NA", "EU"}, 0),
        (["NA", "EU", "AS"] * 20, {}, {"NA", "EU", "AS"}, 0),
        (["NA", "EU", "AS"] * 20, {"missing": "NA"}, {"EU", "AS"}, 20),
        (["NA", "M", "B"] * 20, {}, {"M", "B"}, 20),
        (["NA", "M", "B"] * 20, {"missing": []}, {"NA", "M", "B"}, 0),
        (["NA", "M", "B"] * 20, {"missing": [999]}, {"M", "B"}, 20),
        (["None", "mild", "severe"] * 20, {}, {"None", "mild", "severe"}, 0),
        (["+", "-"] * 30, {}, {"+", "-"}, 0),
    ],
)
def test_missing_labels_are_distinguished_from_classes(read_table, labels, settings, classes, excluded_count):
    dataset = read_table({"y": labels}, **settings)
    assert (set(dataset.classes), len(dataset)) == (classes, ROW_COUNT - excluded_count)
    assert any(f"left out {excluded_count} row" in notice for notice in dataset.notices) == bool(excluded_count)


def test_a_continuous_or_unknown_label_column_is_refused(read_table):
    with pytest.raises(BcbenchError, match="holds no classes"):
        read_table(label="a")
    with pytest.raises(BcbenchError, match='Did you mean "diagnosis"'):
        read_table({"diagnosis": LABELS}, label="diagnsis")


def test_a_frame_is_read_like_a_file_and_stays_out_of_dumps(tmp_path):
    frame = pd.DataFrame(
        {"patient": np.arange(ROW_COUNT) // 2, "a": MEASUREMENTS[:, 0], "mixed": [1, "x"] * 30, "y": LABELS == "M"}
    )
    source = TableSource(label="y", frame=frame)
    dataset = source.read(tmp_path)
    assert (list(dataset.columns), len(set(dataset.groups))) == (["a", "mixed"], 30)
    assert "frame" not in source.model_dump(mode="json")


@pytest.mark.parametrize(
    ("file", "label", "row_count", "feature_count", "positive", "group_count"),
    [
        ("wdbc-kaggle.csv", "diagnosis", 569, 30, "M", None),
        ("wdbc.data", 2, 569, 30, "M", None),
        ("wdbc.arff", "Class", 569, 30, "2", None),
        ("wpbc.data", 2, 198, 33, "R", None),
        ("breast-cancer-wisconsin.data", 11, 699, 9, "4", 645),
        ("breast.w.arff", "Class", 699, 9, "malignant", None),
        ("breast.cancer.arff", "Class", 286, 9, "recurrence-events", None),
        ("dermatology.arff", "class", 366, 34, "6", None),
        ("coimbra.csv", "Classification", 116, 9, "2", None),
        ("coimbra.xlsx", "Classification", 116, 9, "2", None),
        ("ecoli.csv", 8, 336, 7, "pp", None),
        ("german.csv", 21, 1000, 20, "2", None),
    ],
)
def test_real_tables_have_the_expected_shape(real_data, file, label, row_count, feature_count, positive, group_count):
    source = TableSource(label=label)
    dataset = apply_dataset_options(source.read(real_data / "tables" / file), source, 0)[""]
    assert (len(dataset), len(dataset.columns), dataset.classes[-1]) == (row_count, feature_count, positive)
    assert group_count == (None if dataset.groups is None else len(set(dataset.groups)))


def test_real_tables_with_problems_are_refused(real_data):
    with pytest.raises(BcbenchError, match=r'line 3, column "BMI": "2\.069\.049\.454"'):
        TableSource(label="Classification").read(real_data / "tables" / "coimbra-mangled-numbers.csv")
    path = real_data / "tables" / "parkinsons.data"
    with pytest.raises(BcbenchError, match="phon_R01_S01_1") as raised:
        TableSource(label="status").read(path)
    fix = parse_fixes(raised.value)[0]
    assert len(set(TableSource(label="status", **fix).read(path).groups)) == 32
