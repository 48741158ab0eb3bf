"""Generated inputs that each represent a kind of defect, in the directory `cases` beside the real datasets.

In the cases about leaks the labels are random, so the true AUC is about 0.5.
"""

import datetime
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from typer.testing import CliRunner

import bcbench
from bcbench import BcbenchError
from bcbench.cli.main import app
from bcbench.datasets.options import apply_dataset_options
from bcbench.spec.load import load_spec
from tests.support import parse_fixes, require_resource, run_engine

pytestmark = pytest.mark.filterwarnings("ignore::bcbench.core.errors.BackupWarning")
CASE_NAMES = set()


def use_cases(*names):
    """Run a test in a copy of each named case."""
    CASE_NAMES.update(names)
    return lambda test: pytest.mark.usefixtures("case_name")(
        pytest.mark.parametrize("case_name", names, indirect=True)(test)
    )


@pytest.fixture(scope="session")
def cases_directory(real_data):
    require_resource((real_data.parent / "cases").is_dir(), "needs the directory `cases` beside BCBENCH_DATA")
    return real_data.parent / "cases"


@pytest.fixture
def case_name(request, cases_directory, tmp_path, monkeypatch):
    shutil.copytree(cases_directory / request.param, tmp_path / "case", copy_function=shutil.copyfile)
    for directory in (tmp_path / "case").glob("**/"):
        directory.chmod(0o755)
    monkeypatch.chdir(tmp_path / "case")
    return request.param


def run_command(*arguments):
    """Return the output of a command, or the message that it stops with."""
    result = CliRunner().invoke(app, arguments)
    if isinstance(result.exception, BcbenchError):
        return f"Stopped: {result.exception}"
    assert result.exit_code == 0, result.exception
    return " ".join(result.output.split())


def run_study(spec="spec.yaml", *options):
    return run_command("run", spec, "--jobs", "0", *options)


def load_changed_spec(spec_path, settings):
    spec = yaml.safe_load(Path(spec_path).read_text("utf-8"))
    next(iter(spec["datasets"].values())).update(settings)
    return spec


def read_dataset(spec_path="spec.yaml", **settings):
    spec = load_spec(load_changed_spec(spec_path, settings))
    source = next(iter(spec.datasets.values())).source
    return apply_dataset_options(source.read(source.path), source, 0)[""]


def read_after_init(*arguments):
    assert "Wrote" in run_command("init", *arguments, "--out", "init.yaml", "--force")
    return read_dataset("init.yaml")


def get_fix(message):
    with pytest.raises(BcbenchError, match=message) as raised:
        read_dataset()
    return parse_fixes(raised.value)[0]


def compute_auc(model="logistic", **settings):
    return run_engine(load_changed_spec("spec.yaml", settings), Path.cwd()).compute_score(model)


def export_model(model="logistic"):
    run_study()
    return bcbench.export_model("results/spec", "m", model=model, jobs=0)


def count_groups(dataset):
    return len(dataset) if dataset.groups is None else len(set(dataset.groups))


def test_every_case_has_a_test(cases_directory):
    assert {path.name for path in cases_directory.iterdir() if path.is_dir()} <= CASE_NAMES


@use_cases("grouped-by-wrong-id", "image-table-record-id")
def test_a_record_id_groups_the_splits():
    assert read_dataset().group_column == "record_id" and compute_auc() < 0.7


@use_cases("patient-number-missed")
def test_an_unnamed_patient_stops_the_run():
    assert get_fix("looks like a patient") == {"group": "hospital_number"}


@use_cases("gene-id4-as-patient")
def test_genes_are_features():
    dataset = read_dataset()
    assert (len(dataset.columns), count_groups(dataset), dataset.group_column) == (30, 50, "sample")


@use_cases("tcga-aliquot-barcodes", "tcga-patient-barcodes")
def test_a_barcode_gives_its_patient(case_name):
    expected_count = 200 if "aliquot" in case_name else 60
    assert count_groups(read_dataset()) == count_groups(read_after_init("data.csv", "--label", "y")) == expected_count


@use_cases("first-name-taken-for-patient", "free-text-taken-for-patient")
def test_names_and_free_text_are_neither_patients_nor_features():
    dataset = read_dataset()
    assert count_groups(dataset) == len(dataset) and list(dataset.columns) == ["age", "size"]


@use_cases("redacted-patient-column")
def test_a_constant_patient_is_named():
    assert get_fix('"patient_id" has the one value') == {"group": "none"}
    assert "--set group=none" in run_command("init", "data.csv", "--label", "y")


@use_cases("image-names")
def test_init_proposes_the_patient_in_file_names():
    for directory in ("date-first", "dots", "patient-last"):
        assert "P07" in read_after_init(directory).groups


@use_cases("external-same-patients")
def test_leading_zeros_do_not_hide_shared_patients():
    output = run_study()
    assert "Stopped" in output and "both datasets hold" in output


@use_cases("train-test-augmented")
def test_training_and_test_directories_are_not_pooled():
    assert run_study().startswith("Stopped") and "split: {test: img_test}" in run_command("init", "img")


@use_cases("same-pixels-other-format", "turned-copies")
def test_copies_of_an_image_stay_together():
    assert "Copies stay on one side" in run_command("check", "spec.yaml")


@use_cases("oversampled-copies")
def test_oversampling_does_not_inflate_the_score():
    assert abs(compute_auc("knn") - 0.5) < 0.1


@use_cases("subtype-gives-label", "finer-label-as-feature", "filled-for-one-class-but-one-row")
def test_an_outcome_is_refused_by_name(case_name):
    expected = {"subtype": "histology", "finer": "fate", "filled": "days_to_event"}[case_name.partition("-")[0]]
    assert get_fix("An outcome among the predictors") == {"drop": [expected]}


@use_cases("percent-xlsx-vs-csv")
def test_a_workbook_and_its_csv_give_the_same_predictions():
    model = export_model()
    pd.testing.assert_frame_equal(model.predict("same-saved-as.csv"), model.predict("data.xlsx"))


@use_cases("predict-units")
def test_predict_uses_the_training_units():
    model = export_model()
    pd.testing.assert_frame_equal(model.predict("three-rows.csv"), model.predict("data.csv")[:3])
    with pytest.raises(BcbenchError, match="is in cm, but the model was trained on mm"):
        model.predict("in-cm.csv")


@use_cases("missing-makes-na-a-class")
def test_missing_adds_to_the_defaults():
    assert len(read_dataset(missing=[999]).classes) == 2


@use_cases("na-becomes-a-class")
def test_na_is_missing_where_other_columns_use_it_so():
    dataset = read_after_init("data.csv", "--label", "status")
    assert len(dataset.classes) == 2 and dataset.exclusions == {"with no label": 25}
    assert '"months" is a follow-up time' in Path("init.yaml").read_text()


@use_cases("coded-label-positive")
def test_the_deceased_are_positive():
    assert read_dataset().classes[1] == "1:DECEASED"


@use_cases("tick-1-or-blank", "numbers-become-categories")
def test_another_spelling_gives_the_clean_score(case_name):
    assert compute_auc() == compute_auc(path="data-x.csv" if "tick" in case_name else "clean.csv") > 0.7


@use_cases("codes-999")
def test_missing_codes_stop_the_run():
    fix = get_fix("looks like a code for missing")
    assert sorted(fix["missing"]) == [-99, 999] and compute_auc(**fix) > 0.7


@use_cases("lab-values")
def test_a_detection_limit_is_its_bound():
    assert read_after_init("data.csv", "--label", "dx").columns["marker"].max() == 100
    assert (read_dataset(path="mostly.csv").columns["marker"] == 0.5).sum() >= 214


@use_cases("two-digit-birth-years", "stata-dates")
def test_dates_are_parsed(case_name):
    column, expected = ("dob", (1942, 5, 28)) if "birth" in case_name else ("visit", (2019, 4, 26))
    dataset = read_dataset(columns=column)  # every benign visit precedes every malignant one, which the screen reports
    assert dataset.columns[column][0] == (datetime.date(*expected) - datetime.date(1970, 1, 1)).days
    assert dataset.groups is None


@use_cases("blood-pressure", "total-row", "three-header-rows", "comment-lines-above-header")
def test_the_table_runs_with_two_classes_and_no_patients():
    dataset = read_dataset()
    assert count_groups(dataset) == len(dataset)
    assert len(dataset.classes) == 2 and sum(values.dtype == float for values in dataset.columns.values()) >= 2


@use_cases("exports-refused")
def test_an_export_loses_no_column():
    for file in ("qualtrics.csv", "redcap-repeat.csv", "redcap-survey.csv", "stata-dot-a.csv"):
        dataset = read_after_init(file, "--label", "dx")
        assert len(dataset) == 120
        assert [dataset.columns[name][1] for name in ("age", "size", "marker")] == [54, 29.8, 2.86]


@use_cases("genes-in-rows")
def test_a_transposed_table_is_read():
    dataset = read_after_init("data.csv", "--label", "dx")
    assert (len(dataset), len(dataset.columns)) == (20, 38) and "is transposed" in Path("init.yaml").read_text()


@use_cases("labels-only-table-with-embeddings")
def test_a_table_needs_no_features_beside_precomputed_ones():
    assert read_dataset().group_column == "case_id" and "Verdict" in run_study()


@use_cases("image-list-without-extensions")
def test_init_recognises_a_list_of_images():
    for path in ("images", "images/labels.csv"):
        assert np.array_equal(read_after_init(path).samples, read_dataset().samples)


@use_cases("masks-beside-images")
def test_masks_are_left_out():
    dataset = read_after_init("images")
    assert not any("mask" in sample for sample in dataset.samples) and (dataset.labels == "normal").sum() == 8


MESSAGES = {
    "hidden-files-uncounted": (("data", "check", "spec.yaml"), ["skipped 3 hidden"]),
    "images-inside-hdf5": (("init", "patches_x.h5"), ["HDF5 arrays are not read", "save each as a PNG"]),
    "list-as-range": (("plan", "spec.yaml"), ["Stopped", "{low:"]),
    "logloss-ranked-upside-down": (("compare", "data.csv", "--metric", "logloss", "--out", "c"), ["good has the best"]),
    "no-keypoints-uncounted": (("run", "spec.yaml", "--jobs", "0"), ["no keypoint in 3 images"]),
    "two-damaged-images": (("run", "spec.yaml", "--jobs", "0"), ["Stopped", "empty.png", "cut.png"]),
    "unnormalised-unnamed": (("run", "spec.yaml", "--jobs", "0"), ["white.png"]),
}


@use_cases(*MESSAGES)
def test_the_output_names_the_cause(case_name):
    arguments, phrases = MESSAGES[case_name]
    output = run_command(*arguments)
    assert all(phrase in output for phrase in phrases), output


@use_cases("time-limit-misreported")
def test_the_trials_that_ran_are_reported():
    run_study()
    assert pd.read_csv("results/spec/leaderboard.csv")["trials"][0] < 500
    assert "depend on the machine" in Path("results/spec/tables/methods.tex").read_text()


@use_cases("plugin-edit-export")
def test_an_edited_plugin_is_not_exported():
    run_study()
    Path("method.py").write_text(Path("method.py").read_text().replace("+1", "-1"))
    output = run_command("export", "results/spec", "--model", "mine", "--out", "m", "--plugin", "method.py")
    assert output.startswith("Stopped") and "method.py" in output


@use_cases("helper-in-lib-stale", "plugin-weights-stale")
def test_a_plugins_other_files_are_in_its_cache_key(case_name):
    run_study()
    auc = pd.read_csv("results/spec/leaderboard.csv")["auc"][0]
    file, text = ("lib/helper.py", "SIGN = -1  # negated") if "helper" in case_name else ("weights.txt", "-1")
    Path(file).write_text(text)
    run_study()
    assert pd.read_csv("results/spec/leaderboard.csv")["auc"][0] == pytest.approx(1 - auc)


@use_cases("same-name-replaces-results")
def test_two_studies_with_one_name_both_survive():
    for label in ("dx", "relapse"):
        run_command("init", "clinic.csv", "--label", label, "--out", f"{label}.yaml")
        run_study(f"{label}.yaml", "--only", "model=logistic", "--set", "tuning.trials=0")
    classes = {tuple(json.loads(path.read_text())["datasets"][0]["classes"]) for path in Path().rglob("run.json")}
    assert len(classes) == 2


OVERWRITING_COMMANDS = {
    "run-out-overwrites-tables": [
        ("run", "spec.yaml", "--jobs", "0", "--out", "paper"),
        ("latex", "results/spec", "--out", "paper/main.tex"),
    ],
    "explain-out-overwrites": [("explain", "results/spec", "--jobs", "0", "--out", "notes")],
    "predict-out-onto-input": [("predict", "m", "reviewed.csv", "--out", "reviewed.csv")],
}


@use_cases(*OVERWRITING_COMMANDS)
def test_no_file_of_the_users_is_lost(case_name):
    def read_contents():
        return {path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    contents = read_contents()
    export_model()
    for arguments in OVERWRITING_COMMANDS[case_name]:
        run_command(*arguments)
    assert contents <= read_contents()
