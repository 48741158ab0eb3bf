"""`bcbench init`."""

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image

from bcbench.core.errors import BcbenchError
from bcbench.datasets.options import apply_dataset_options
from bcbench.spec.load import load_spec
from bcbench.spec.starter import write_starter

ROW_INDICES = np.arange(60)
X = np.random.default_rng(0).normal(size=60)
Y = np.repeat(["B", "M"], 30)


def run_init(tmp_path, columns, label=None, file="clinic.csv", header=True):
    """Return the dataset entry that `init` writes for `columns`, and the dataset that the spec then reads."""
    pd.DataFrame(columns).to_csv(tmp_path / file, index=False, header=header)
    spec_file = tmp_path / "specs" / "s.yaml"
    text = write_starter(tmp_path / file, label, spec_file)
    [dataset_spec] = load_spec(spec_file).datasets.values()
    [entry] = yaml.safe_load(text)["datasets"].values()
    source = dataset_spec.source
    return entry, apply_dataset_options(source.read(source.path), source, 0)[""]


def test_guessed_settings_are_written_explicitly(tmp_path):
    columns = {
        "id": ROW_INDICES,
        "patient": ROW_INDICES // 3,
        "Diagnosis": Y,
        "x": X,
        "ill": Y == "M",
        "site_id": ROW_INDICES % 2,
    }
    entry, dataset = run_init(tmp_path, columns)
    assert entry == {
        "source": "table",
        "path": "../clinic.csv",
        "label": "Diagnosis",
        "positive": "M",
        "id": "id",
        "group": "patient",
        "drop": ["site_id", "ill"],
    }
    assert list(dataset.columns) == ["x"]


def test_ids_with_a_patient_prefix_are_grouped_and_the_alternative_is_shown(tmp_path):
    _, dataset = run_init(
        tmp_path, {"name": [f"S{index // 3}_{index % 3}" for index in ROW_INDICES], "x": X, "y": Y}, "y"
    )
    assert len(set(dataset.groups)) == 20
    assert "# group: none" in (tmp_path / "specs" / "s.yaml").read_text()


def test_a_class_that_cannot_be_split_is_excluded_by_a_where_setting(tmp_path):
    entry, dataset = run_init(tmp_path, {"x": X, "y": ["rare", *Y[1:]]}, header=False)
    assert (entry["label"], entry["where"], len(dataset)) == (2, {2: ["B", "M"]}, 59)


@pytest.mark.parametrize("text", ["no", "007", "1e3", "it's: #1 [x]", "größe “neu”", "null", "a\\b"])
def test_column_names_and_labels_survive_yaml_quoting(tmp_path, text):
    file = f"my {''.join(filter(str.isalnum, text))} #1.csv"
    _, dataset = run_init(tmp_path, {"x": X, f"{text}!": np.where(ROW_INDICES < 20, text, "zzz")}, f"{text}!", file)
    assert set(dataset.classes) == {text, "zzz"}


def test_no_data_gives_wdbc_and_no_file_is_replaced(tmp_path):
    spec_file = tmp_path / "bcbench.yaml"
    text = write_starter(None, None, spec_file)
    assert list(load_spec(spec_file).ensembles) == ["best"]
    with pytest.raises(BcbenchError, match="exists already"):
        write_starter(None, None, spec_file)
    assert spec_file.read_text() == text


def test_a_label_that_cannot_be_guessed_is_asked_for(tmp_path):
    with pytest.raises(BcbenchError, match=r"--label\. These have few values: kind"):
        run_init(tmp_path, {"kind": Y, "x": X})
    assert not (tmp_path / "specs").exists()


@pytest.mark.parametrize(("timm", "extractor"), [(True, "resnet18"), (None, "haralick")])
def test_the_image_extractor_depends_on_whether_timm_is_installed(tmp_path, monkeypatch, timm, extractor):
    monkeypatch.setattr("bcbench.spec.starter.images.find_spec", lambda module: timm)
    for index in range(8):
        directory = tmp_path / "slides" / ["benign", "malignant"][index % 2]
        directory.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (index, 0, 0)).save(directory / f"{'abcdefgh'[index]}.png")
    spec = yaml.safe_load(write_starter(tmp_path / "slides", None, tmp_path / "s.yaml"))
    assert spec["datasets"] == {"slides": {"source": "images", "path": "slides", "label": 1}}
    assert list(spec["extractors"]) == [extractor]
