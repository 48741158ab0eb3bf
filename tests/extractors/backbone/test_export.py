"""Backbones in exported models."""

import shutil

import pytest

import bcbench
from tests.extractors.backbone.support import make_resnet_spec, write_coloured_patients
from tests.support import export_with_predictions


@pytest.mark.parametrize(
    ("classifier", "settings"), [("logistic", {"stages": 2}), ("head", {"finetune": {"epochs": 1}})]
)
def test_exported_model_bundles_its_weights_and_is_explained(
    random_models, tmp_path, monkeypatch, classifier, settings
):
    monkeypatch.setattr("bcbench.report.build.write_report", lambda analysis: None)
    weights_file = shutil.copy(random_models("test_resnet").weights_file, tmp_path / "weights.pth")
    backbone_spec = make_resnet_spec(random_models, weights=str(weights_file), precision="float32", **settings)
    spec = {
        "datasets": {"d": write_coloured_patients(tmp_path, patient_count=16, images_per_patient=2)},
        "protocols": {"p": {"split": {"folds": 2}, "tune": False}},
        "extractors": {"net": backbone_spec},
        "classifiers": [classifier],
    }
    results = bcbench.run(spec, out=tmp_path / "out", store=tmp_path / "store", jobs=0)
    explanation = bcbench.explain_model(results, store=tmp_path / "store", jobs=0)
    assert (explanation.path / "figures/gradcam-1.png").exists()

    _, expected_probabilities = export_with_predictions(results, tmp_path / "model")
    weights_file.unlink()
    moved_directory = shutil.move(tmp_path / "model", tmp_path / "moved")
    predictions = bcbench.load_model(moved_directory).predict(tmp_path / "images")
    assert predictions.iloc[:, 2:].to_numpy() == pytest.approx(expected_probabilities, abs=1e-4)
    assert {file.suffix for file in tmp_path.glob("moved/**/*.*")} == {".json", ".md", ".npz", ".safetensors"}
