"""A patient column is found by how it behaves, whatever its name."""

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image

from bcbench import BcbenchError
from bcbench.core.dataset import Dataset
from bcbench.datasets.images.source import ImageSource
from bcbench.datasets.options import apply_dataset_options
from bcbench.datasets.patients.screen import find_patient_columns
from bcbench.datasets.table.source import TableSource
from bcbench.report.build import analyse_results
from bcbench.report.tables.leakage import list_overlaps
from bcbench.report.tables.view import ReportView
from bcbench.spec.starter import write_starter
from tests.support import parse_fixes, run_engine

TABLE_COUNT = 300


def make_dataset(y, columns):
    return Dataset(np.arange(len(y)).astype(str), y.astype(str), columns=columns)


def generate_measurements(rng, y, noise):
    """Return fractions, whole numbers and categories that depend on the label and on one another."""
    latent = noise + rng.uniform(0, 1.5, noise.shape[1]) * y[:, None] + rng.uniform(0, 1) * noise[:, :1]
    encodings = [lambda x: x, lambda x: (x * rng.choice([1, 5, 30])).round(), lambda x: (x * 3).round().astype(str)]
    return {f"m{index}": encodings[rng.choice([0, 0, 1, 2])](x) for index, x in enumerate(latent.T)}


def test_hidden_patients_are_caught_and_clean_tables_pass():
    rng = np.random.default_rng(0)
    caught_count = flagged_count = 0
    for _ in range(TABLE_COUNT):
        patient_count = int(rng.integers(25, 200))
        feature_count = int(rng.integers(4, 25))
        patients = rng.permutation(np.repeat(np.arange(patient_count), rng.integers(1, 6, patient_count)))
        y = (rng.random(patient_count) < rng.uniform(0.25, 0.5)).astype(int)[patients]
        row_noise = rng.normal(size=(len(y), feature_count))
        noise = rng.normal(size=(patient_count, feature_count))[patients] + rng.uniform(0.05, 1) * row_noise
        numbers = [np.arange(patient_count), rng.choice(10**7, patient_count, replace=False)][rng.integers(2)][patients]
        ids = [numbers.astype(float), np.strings.add("K", numbers.astype(str))][rng.integers(2)]
        if "v" in find_patient_columns(make_dataset(y, generate_measurements(rng, y, noise) | {"v": ids})):
            caught_count += 1
        y = rng.permutation(y)
        if find_patient_columns(make_dataset(y, generate_measurements(rng, y, row_noise))):
            flagged_count += 1
    assert caught_count >= 0.95 * TABLE_COUNT and flagged_count <= 0.02 * TABLE_COUNT


def test_a_label_that_follows_the_order_of_a_column_passes():
    ages = np.repeat(np.arange(30.0, 60), 10)
    assert not find_patient_columns(make_dataset(ages > 45, {"age": ages}))


@pytest.fixture
def visits():
    """Four visits of each of 30 patients, whose labels are random."""
    rng = np.random.default_rng(0)
    patients = np.repeat(np.arange(30), 4)
    frame = pd.DataFrame(rng.normal(size=(30, 6))[patients] + rng.normal(0, 0.1, (120, 6))).add_prefix("m")
    return frame.assign(number=rng.choice(10**6, 30, replace=False)[patients], dx=rng.permutation(30)[patients] % 2)


def read_table(frame, tmp_path, **settings):
    source = TableSource(label="dx", frame=frame, **settings)
    return apply_dataset_options(source.read(tmp_path), source, 0)[""]


@pytest.mark.parametrize("has_other_id", [False, True])
def test_the_run_stops_with_a_fix_that_works_and_init_writes_it(visits, tmp_path, has_other_id):
    if has_other_id:
        visits["physician_id"] = np.random.default_rng(1).integers(0, 12, 120)
    with pytest.raises(BcbenchError, match='column "number" looks like a patient') as raised:
        read_table(visits, tmp_path)
    by_patient, by_row = (
        read_table(visits, tmp_path, **settings)
        for settings in (parse_fixes(raised.value)[0], {"group": "none", "drop": "number"})
    )
    assert len(set(by_patient.groups)) == 30 and "number" not in by_patient.columns and by_row.groups is None
    visits.to_csv(tmp_path / "t.csv", index=False)
    spec = yaml.safe_load(write_starter(tmp_path / "t.csv", "dx", tmp_path / "s.yaml"))
    assert spec["datasets"]["t"]["group"] == "number"


@pytest.mark.parametrize("group", [None, "patient_id"])
def test_a_hospital_does_not_override_a_named_patient(visits, tmp_path, group):
    hospitals = np.arange(120) // 10
    frame = visits.drop(columns="number").assign(hospital=hospitals, patient_id=np.arange(120), case=np.arange(120) % 3)
    frame.iloc[:, :6] += np.random.default_rng(1).normal(0, 20, (12, 6))[hospitals]
    frame["dx"] = np.arange(120) % 2
    dataset = read_table(frame.drop(columns=[] if group else ["case"]), tmp_path, group=group)
    assert dataset.group_column == "patient_id" and not dataset.patient_columns
    with pytest.raises(BcbenchError, match='column "hospital" looks like a patient'):
        read_table(frame.drop(columns=["case", "patient_id"]), tmp_path)


def test_many_small_groups_are_reported_beside_a_named_patient_that_never_repeats(visits, tmp_path):
    frame = visits.assign(case_id=np.arange(120))
    with pytest.raises(BcbenchError, match='column "number" looks like a patient') as raised:
        read_table(frame, tmp_path)
    assert parse_fixes(raised.value) == [{"group": "number"}, {"group": "case_id"}]
    assert len(set(read_table(frame, tmp_path, group="number").groups)) == 30


@pytest.mark.parametrize("name", ["clinic_patient_id", "patient_hospital_id", "Hospital ID", "Lab ID"])
def test_a_site_word_does_not_hide_a_patient_id(visits, tmp_path, name):
    assert read_table(visits.rename(columns={"number": name}), tmp_path).group_column == name


def test_a_site_id_with_large_groups_is_not_a_patient(visits, tmp_path):
    frame = visits.drop(columns="number").assign(site_id=np.random.default_rng(1).integers(20, size=120))
    assert read_table(frame, tmp_path).groups is None


def test_the_same_rule_holds_for_a_table_of_images(visits, tmp_path):
    names = [f"{index}.png" for index in range(120)]
    for index, name in enumerate(names):
        Image.new("L", (2, 2), index).save(tmp_path / name)
    visits[["number", "dx"]].assign(file=names).to_csv(tmp_path / "list.csv", index=False)
    with pytest.raises(BcbenchError, match='column "number" looks like a patient'):
        apply_dataset_options(ImageSource(label="dx").read(tmp_path / "list.csv"), ImageSource(label="dx"), 0)


@pytest.mark.parametrize(
    ("group", "finding"),
    [
        ("slide", 'there is a leak: "case_id" looks like'),
        ("case_id", 'in the training set, with patients from column "case_id"'),
    ],
)
def test_the_audit_names_the_grouping_column_or_the_leak(visits, tmp_path, group, finding):
    visits.rename(columns={"number": "case_id"}).assign(slide=np.arange(120) // 2).to_csv(
        tmp_path / "t.csv", index=False
    )
    dataset = {"source": "table", "path": str(tmp_path / "t.csv"), "label": "dx", "group": group, "drop": "slide"}
    spec = {"datasets": {"t": dataset}, "protocols": {"p": {"split": {"folds": 2}}}, "classifiers": ["lda"]}
    [audit] = list_overlaps(
        ReportView(analyse_results(run_engine(spec | {"tuning": {"trials": 0}}, tmp_path).directory).results)
    )
    assert finding in audit.finding


@pytest.mark.parametrize("suffixes", [[""], ["-01A", "-11A"], ["-01A-11R-A00Z-07", "-11B-22R-A137-07"]])
def test_a_tcga_barcode_of_any_length_gives_its_patient(tmp_path, suffixes):
    barcodes = [f"TCGA-A{index % 6}-Z{index:03}{suffix}" for index in range(40) for suffix in suffixes]
    frame = pd.DataFrame({"sample": barcodes, "x": np.random.default_rng(0).normal(size=len(barcodes))})
    frame.assign(dx=np.arange(len(frame)) % 2).to_csv(tmp_path / "t.csv", index=False)
    [dataset] = yaml.safe_load(write_starter(tmp_path / "t.csv", "dx", tmp_path / "s.yaml"))["datasets"].values()
    table = TableSource(label="dx", group=dataset.get("group")).read(tmp_path / "t.csv")
    assert len(set(table.split_group_ids)) == 40


def test_no_benchmark_table_is_flagged(real_data):
    paths = [*(real_data / "suite").glob("*.arff"), *(real_data / "tables").glob("*.arff")]
    for path in paths:
        label = TableSource(label="any").read_cells(path).names[-1]
        group = "none" if path.stem == "splice" else None  # its ids hold a gene's name
        assert not find_patient_columns(TableSource(label=label, group=group).read(path)), path.name
    assert len(paths) == 20
