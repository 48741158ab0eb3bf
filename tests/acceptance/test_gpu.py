"""Networks on a GPU, against the CPU: pytest tests/acceptance/test_gpu.py -s, with BreakHis in $BCBENCH_DATA."""

import numpy as np
import pytest
import timm
import torch

import bcbench
from bcbench.datasets.breakhis import BreakHis
from bcbench.datasets.pixels import read_image
from bcbench.extractors.backbone import Backbone
from bcbench.extractors.backbone.hardware import detect_device
from tests.extractors.backbone.test_training import make_corner_square_training
from tests.support import export_with_predictions, require_resource

require_resource(detect_device() != "cpu", "needs a GPU")

NETWORK = {"kind": "backbone", "model": "efficientnet_b0.ra_in1k"}
FINETUNE_SETTINGS = {"epochs": 6, "batch_size": 8, "patience": "none"}
SPEC = {
    "datasets": {"breakhis": {"source": "breakhis"}},
    "protocols": {"strict": {"split": {"folds": 2}, "inner": {"holdout": 0.25}}},
    "extractors": {
        "frozen": NETWORK | {"gradcam": True},
        "tuned": NETWORK | {"finetune": FINETUNE_SETTINGS | {"augment": {"flips": True}}},
        "top": NETWORK | {"finetune": FINETUNE_SETTINGS | {"layers": 4, "head": "conv", "dropout": 0.2}},
    },
    "classifiers": ["head", "logistic"],
    "tuning": {"trials": 0},
}


@pytest.fixture(scope="module")
def run_study(real_data, tmp_path_factory):
    def run_in_new_directory(**options):
        directory = tmp_path_factory.mktemp("run")
        return bcbench.run(
            SPEC, data=real_data / "breakhis", out=directory / "out", store=directory / "store", **options
        )

    return run_in_new_directory


@pytest.fixture(scope="module")
def results(run_study):
    return run_study(jobs=4)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("auto", 0.15)])
@pytest.mark.parametrize("settings", [{}, {"stages": "all", "pool": ["mean", "std", "max"], "flips": True}])
def test_frozen_features_match_those_of_the_cpu(real_data, settings, precision, tolerance):
    images = [read_image(file) for file in BreakHis().read(real_data / "breakhis").files[::10]]

    def extract_features(**hardware):
        return np.stack(list(Backbone(model=NETWORK["model"], **settings, **hardware).describe(images)))

    gpu_features = extract_features(precision=precision)
    cpu_features = extract_features(precision="float32", device="cpu")
    relative_errors = np.linalg.norm(gpu_features - cpu_features, axis=1) / np.linalg.norm(cpu_features, axis=1)
    print(precision, relative_errors.max())
    assert relative_errors.max() < tolerance


def test_frozen_and_fine_tuned_networks_learn_and_have_saliency_maps(results):
    leaderboard = results.leaderboard[["features", "model", "status", "auc"]]
    print(leaderboard)
    assert list(leaderboard["status"]) == ["ok"] * 5
    assert leaderboard["auc"].min() > 0.65
    assert any(gallery.name == "gradcam" for gallery in results.directory.galleries)


@pytest.mark.parametrize("precision", ["float32", "auto"])
@pytest.mark.parametrize(
    "model", ["test_resnet", "test_efficientnet", "test_convnext", "test_vit", "swin_tiny_patch4_window7_224"]
)
def test_fine_tuning_is_deterministic(tmp_path, model, precision):
    torch.save(timm.create_model(model).state_dict(), tmp_path / "weights.pth")
    finetune = {"epochs": 3, "head": "conv", "dropout": 0.2}
    backbone = Backbone(model=model, weights=tmp_path / "weights.pth", size=224, precision=precision, finetune=finetune)
    first, second = (backbone.fit(make_corner_square_training()[0])["weights"] for _ in range(2))
    np.testing.assert_array_equal(first, second)


def test_a_second_run_gives_the_same_predictions(results, run_study):
    assert run_study(jobs=1).predictions.equals(results.predictions)


def test_a_dask_worker_with_a_gpu_gives_the_same_predictions(results, run_study):
    assert run_study(cluster={"local": {"workers": 2}}).predictions.equals(results.predictions)


def test_an_exported_network_predicts_as_it_was_fitted(results, real_data, tmp_path):
    _, expected = export_with_predictions(results, tmp_path / "model", features="tuned", model="head")
    predictions = bcbench.load_model(tmp_path / "model").predict(real_data / "breakhis")
    assert predictions.filter(like="p_").to_numpy()[: len(expected)] == pytest.approx(expected, abs=0.02)
