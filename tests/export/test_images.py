"""Exports models of images, and predicts with them."""

import shutil
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import bcbench
from bcbench import BcbenchError
from bcbench.datasets.idc import Idc
from bcbench.datasets.tissue import generate_tissue
from tests.support import export_with_predictions


@pytest.fixture(autouse=True)
def disable_figures(monkeypatch):
    monkeypatch.setattr("bcbench.report.build.write_report", lambda analysis: None)


def run_study(directory, **spec):
    spec |= {"protocols": {"p": {"split": {"folds": 2}, "inner": 2}}, "tuning": {"trials": 0}}
    return bcbench.run(spec, out=directory / "out", store=directory / "store", jobs=0)


def test_stack_of_codebooks_with_context_reproduces_its_predictions(tmp_path):
    patch_directory = Idc().write_demo(tmp_path / "idc")
    results = run_study(
        tmp_path,
        datasets={"idc": {"path": str(patch_directory)}},
        extractors={"sift": {"words": 8}, "orb": {"words": 8}, "haralick": {}},
        combinations="all",
        classifiers={"xgboost": {"n_estimators": 5}, "catboost": {"iterations": 5}, "extra_trees": {"n_estimators": 5}},
        ensembles={"stack": {"meta": "mlp", "context": True}},
    )
    exported_model, expected = export_with_predictions(results, tmp_path / "m", model="stack")
    shutil.rmtree(tmp_path / "store")
    model = bcbench.load_model(exported_model.path)
    names = Idc().read(patch_directory).samples[: len(expected)]
    predictions = model.predict(patch_directory).set_index("sample")
    assert len(predictions) == 24 * 16
    assert predictions.loc[names, ["p_0", "p_1"]].to_numpy() == pytest.approx(expected, abs=1e-6)
    pd.DataFrame({"file": names[::-1]}).to_csv(patch_directory / "list.csv", index=False)
    assert model.predict(patch_directory / "list.csv").p_1.to_numpy() == pytest.approx(expected[::-1, 1], abs=1e-6)
    single_prediction = model.predict(shutil.copy(patch_directory / names[0], tmp_path / "patch.png"))
    assert single_prediction["sample"].tolist() == ["patch.png"]
    assert "no x and y" in single_prediction.attrs["notices"][0]
    with pytest.raises(BcbenchError, match="takes images"):
        model.predict(pd.DataFrame({"a": [1]}))
    with pytest.raises(BcbenchError, match="no network"):
        bcbench.explain_model(results, store=tmp_path / "store", jobs=0)


def test_explain_fails_if_the_refit_computes_no_network_features(tmp_path, monkeypatch):
    results = run_study(
        tmp_path,
        datasets={"idc": {"path": str(Idc().write_demo(tmp_path / "idc"))}},
        extractors={"colour": {"spaces": "rgb"}, "haralick": {}},
        combinations=["colour"],
        classifiers=["lda"],
    )
    unused_networks = {"haralick": Mock(is_network=True)}
    monkeypatch.setattr("bcbench.export.refit.RefitContext.source_extractors", unused_networks)
    with pytest.raises(BcbenchError, match="computed no features of haralick"):
        bcbench.explain_model(results, tmp_path / "explanation", store=tmp_path / "store", jobs=0)
    assert not (tmp_path / "explanation/report.html").exists()


def test_model_includes_tiling_stain_reference_and_learned_aggregation(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    for index in range(24):
        label = index % 3
        class_directory = tmp_path / "images" / "abc"[label]
        class_directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(generate_tissue(rng, 48, 48, 0.2 + 0.25 * label)).save(class_directory / f"{index:02}.png")
    reference = shutil.copy(tmp_path / "images/c/23.png", tmp_path / "reference.png")
    preprocess = {"tiles": 24, "stain": "reinhard", "stain_reference": str(reference), "augment": {"copies": 1}}
    results = run_study(
        tmp_path,
        datasets={"d": {"source": "images", "path": str(tmp_path / "images"), "preprocess": preprocess}},
        extractors={"colour": {"spaces": "rgb"}, "pca": {"of": "colour", "components": 3}},
        combinations=["pca"],
        classifiers={"lda": {"calibration": "sigmoid"}},
        aggregations={"two_stage": {"gate": ["c"]}},
    )
    model, expected = export_with_predictions(results, tmp_path / "m")
    reference.unlink()
    monkeypatch.setattr("bcbench.pipeline.fitted._MAX_BATCH_IMAGES", 7)  # splits the tiles of an image across batches
    predictions = bcbench.load_model(shutil.move(model.path, tmp_path / "moved")).predict(tmp_path / "images")
    assert len(predictions) == 24
    assert predictions.iloc[: len(expected), 2:].to_numpy() == pytest.approx(expected, abs=1e-5)
