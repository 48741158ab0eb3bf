"""Backbones in complete runs."""

import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import bcbench
from bcbench.core.errors import BcbenchError
from bcbench.extractors.backbone import Backbone
from tests.extractors.backbone.support import make_resnet_spec, write_coloured_patients
from tests.support import run_engine


def test_network_never_scores_a_patient_that_it_trained_on(random_models, tmp_path, monkeypatch):
    training_patient_counts = []
    original_fit = Backbone.fit

    def record_fit(self, training):
        files = [training.x.images.paths[sample_index] for sample_index in training.x.sample_indices]
        patients = {file.rpartition("patient")[2].partition("_")[0] for file in files}
        training_patient_counts.append(len(patients))
        return original_fit(self, training)

    monkeypatch.setattr(Backbone, "fit", record_fit)
    finetune = {"epochs": 10, "learning_rate": 0.003, "validation": 0, "batch_size": 16}
    spec = {
        "datasets": {"d": write_coloured_patients(tmp_path)},
        "protocols": {
            "strict": {"split": {"folds": 2}, "inner": {"holdout": 0.3}},
            "leaky": {"split": {"folds": 2}, "inner": {"holdout": 0.3}, "group": "none"},
        },
        "extractors": {"net": make_resnet_spec(random_models, finetune=finetune, precision="float32")},
        "classifiers": {"head": {}, "knn": {"n_neighbors": 1}},
        "ensembles": {"best": {}},
        "tuning": {"trials": 0},
    }
    run = run_engine(spec, tmp_path)
    assert run.compute_score("knn", protocol="leaky") > 0.85
    assert max(run.compute_score(model, protocol="strict") for model in ("head", "knn", "best")) < 0.7
    # Each strict fold trains one network on its 20 training patients, and one without the 6 of the inner holdout.
    assert sorted(training_patient_counts)[:4] == [14, 14, 20, 20]


@pytest.mark.parametrize("settings", [{"gradcam": True}, {"finetune": {"epochs": 2}}], ids=["frozen", "fine-tuned"])
def test_gallery_has_maps_of_correct_and_misclassified_test_images(random_models, tmp_path, settings, monkeypatch):
    monkeypatch.setattr("bcbench.report.build.write_report", lambda *_: None)
    spec = {
        "datasets": {"d": write_coloured_patients(tmp_path, images_per_patient=1) | {"group": "none"}},
        "protocols": {"once": {"split": {"holdout": 0.5}, "inner": {"holdout": 0.3}}},
        "extractors": {"net": make_resnet_spec(random_models, size=64, **settings)},
        "classifiers": ["naive_bayes"],
        "tuning": {"trials": 0},
    }
    results = bcbench.run(spec, jobs=0, out=tmp_path / "out", store=tmp_path / "store")
    (gallery,) = (gallery for gallery in results.directory.galleries if gallery.name == "gradcam")
    assert [image.caption.split(":")[0] for image in gallery.pictures] == ["Correct"] * 4 + ["Incorrect"] * 4
    test_files = [tmp_path / "images" / name for name in results.predictions["sample"]]
    test_colours = [np.array(Image.open(file)).mean((0, 1)) for file in test_files]
    for picture in gallery.pictures:
        displayed_colour = np.array(Image.open(results.path / picture.file))[:, :320].mean((0, 1))
        assert np.abs(test_colours - displayed_colour).max(1).min() < 1


def test_mismatched_weights_or_a_truncated_image_stop_the_run(random_models, tmp_path):
    dataset_spec = write_coloured_patients(tmp_path, patient_count=12, images_per_patient=2)

    def run_study(**overrides):
        extractors = {"net": make_resnet_spec(random_models, **overrides)}
        spec = {"datasets": {"d": dataset_spec}, "extractors": extractors, "classifiers": ["naive_bayes"]}
        bcbench.run(spec, jobs=0, out=tmp_path / "out", store=tmp_path / "store")

    with pytest.raises(BcbenchError, match="another model's weights"):
        run_study(weights=str(random_models("test_vit").weights_file))
    truncated_file = tmp_path / "images/yes/patient3_1.png"
    truncated_file.write_bytes(truncated_file.read_bytes()[:200])
    with pytest.raises(BcbenchError, match=r"patient3_1\.png.*truncated"):
        run_study()


def test_command_that_loads_a_network_prints_no_warnings(random_models, tmp_path):
    spec = {
        "datasets": {"d": write_coloured_patients(tmp_path, images_per_patient=1)},
        "extractors": {"net": make_resnet_spec(random_models)},
    }
    (tmp_path / "study.yaml").write_text(json.dumps(spec))
    command = [sys.executable, "-m", "bcbench", "check", "study.yaml", "--jobs", "0"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert [line for line in process.stderr.splitlines() if " steps, " not in line] == []
