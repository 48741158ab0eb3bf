"""Changing any of bcbench's own settings changes the result. A new setting fails here until it has a case."""

from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from bcbench import BcbenchError
from bcbench.core.arrays import Ragged, Table, stack_descriptors
from bcbench.core.component import Component
from bcbench.core.model import SpecModel
from bcbench.core.registry import REGISTRY, get_component_class
from bcbench.core.settings import Settings
from bcbench.datasets.options import apply_dataset_options
from bcbench.datasets.tissue import generate_tissue
from bcbench.pipeline.fitted import ImageBatch
from bcbench.preprocess.pipeline import Preprocess
from tests.support import make_training, require_resource, run_engine

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
RNG = np.random.default_rng(0)
Y = np.arange(48) % 2
X = RNG.normal(size=(48, 8)) * np.arange(1, 9) + Y[:, None]
IMAGES = [generate_tissue(RNG, 72, 64, 0.3) // np.uint8(1 + label) for label in Y[:16]]

# Each case maps a setting to its changed value, and to the other settings that both runs need for it to have an effect.
KEYPOINTS = {"words": (5, {}), "keypoints": (3, {})}
SPACES = {"spaces": (["lab"], {})}
EXTRACTORS = {
    "raw": {"columns": (["a"], {}), "max_categories": (2, {})},
    "pca": {"components": (2, {}), "scale": (False, {})},
    "select": {"k": (3, {}), "score": ("mutual_info", {"k": 4})},
    "convolved": {
        name: (value, {"embedding": 4, "filters": 3})
        for name, value in {"bins": 3, "vocabulary": 20, "embedding": 5, "filters": 2, "kernel": 3, "pool": 3}.items()
    }
    | {name: (value, {"embedding": 4}) for name, value in {"epochs": 1, "batch_size": 7, "learning_rate": 0.1}.items()},
    "sift": KEYPOINTS,
    "surf": KEYPOINTS,
    "orb": KEYPOINTS,
    "haralick": {"distance": (2, {})},
    "colour": SPACES | {"bins": (4, {})},
    "lbp": SPACES | {"radii": ([2], {}), "points": (4, {})},
    "glcm": SPACES | {"distances": ([2], {}), "levels": (8, {})},
    "pftas": SPACES,
    "backbone": {
        "model": ("test_convnext", {"weights": "weights.pth"}),
        "weights": ("other.pth", {}),
        "options": ({"act_layer": "gelu"}, {}),
        "size": (48, {}),
        "mean": ([0.1, 0.1, 0.1], {}),
        "std": ([0.1, 0.1, 0.1], {}),
        "stages": (2, {}),
        "pool": (["max"], {"size": 64}),
        "scales": ([2], {}),
        "flips": (True, {}),
        "precision": ("bfloat16", {}),
        "finetune": ({"epochs": 1}, {}),
    },
}
FINETUNE = {
    "layers": (1, {}),
    "head": ("conv", {"features": 4}),
    "features": (5, {"head": "conv", "features": 4}),
    "hidden": (3, {"head": "conv", "features": 4}),
    "dropout": (0.5, {}),
    "optimizer": ("sgd", {}),
    "learning_rate": (0.01, {}),
    "head_learning_rate": (0.1, {}),
    "momentum": (0.1, {"optimizer": "sgd"}),
    "betas": ([0.1, 0.5], {}),
    "weight_decay": (0.5, {}),
    "schedule": ("constant", {}),
    "drop_factor": (0.9, {"schedule": "step", "drop_every": 1}),
    "drop_every": (1, {"schedule": "step"}),
    "epochs": (3, {}),
    "batch_size": (4, {}),
    "validation": (0.5, {}),
    "patience": (1, {"min_delta": 9, "epochs": 3, "patience": 2}),
    "monitor": ("accuracy", {"patience": 1, "epochs": 3, "batch_size": 12, "validation": 0.5}),
    "min_delta": (9, {"patience": 1, "epochs": 3, "layers": 0, "validation": 0.5}),
    "augment": ({"flips": True}, {}),
    "augment.flips": (True, {}),
    **{f"augment.{name}": (0.4, {}) for name in ("rotation", "crop", "brightness", "contrast", "saturation", "hue")},
}
PREPROCESS = {
    "resize": (32, {}),
    "scale": (0.5, {}),
    "stain": ("reinhard", {}),
    "stain_reference": ("reference.png", {"stain": "reinhard"}),
    "tiles": (32, {}),
    "tiles.size": (16, {"tiles": {"size": 32}}),
    "tiles.stride": (16, {"tiles": {"size": 32}}),
    "tiles.edges": ("drop", {"tiles": {"size": 32}}),
    "tiles.background": (0.01, {"tiles": {"size": 32, "white": 100}}),
    "tiles.white": (100, {"tiles": {"size": 32, "background": 0.5, "white": 255}}),
    "augment": (1, {}),
    "augment.copies": (2, {"augment": {}}),
    "augment.flips": (False, {"augment": {"copies": 4}}),
    **{f"augment.{name}": (0.3, {"augment": {}}) for name in ("rotate", "shift", "stain")},
}
AGGREGATIONS = {
    "max": {"of": ("a", {})},
    "two_stage": {"gate": (["a"], {"gate": ["b"]}), "counts": ("shares", {}), "hidden": (7, {}), "l2": (3, {})},
}
MODELS = {
    "timeout": (1e-9, {}),
    "context": (True, {}),
    "calibration": ("isotonic", {}),
    "threshold": ({"sensitivity": 1}, {}),
    "threshold.sensitivity": (1, {"threshold": {"sensitivity": 0.1}}),
    "threshold.specificity": (1, {"threshold": {"specificity": 0.1}}),
}
ENSEMBLE = {"members": (["naive_bayes"], {}), "features": ("first", {}), "across": ("features", {})}
ENSEMBLES = {
    "vote": ENSEMBLE | MODELS | {"rule": ("product", {}), "weights": ({"lda": 5}, {})},
    "stack": ENSEMBLE | {"meta": ({"logistic": {"C": 0.01}}, {}), "keep": (1, {})},
    "best": ENSEMBLE,
    "greedy": ENSEMBLE | {"rounds": (1, {"rounds": 7})},
}
SOURCES = {
    "table": {
        "path": ("other.csv", {}),
        "label": ("site", {"drop": "ward"}),
        "positive": ("no", {}),
        "group": ("ward", {}),
        "where": ({"site": "s0"}, {}),
        "labels": ({"both": ["w0", "w1"]}, {"label": "ward", "drop": "site"}),
        "fraction": (0.5, {}),
        "each": ("site", {}),
        "id": ("reversed", {"group": "none"}),
        "columns": (["a"], {}),
        "drop": (["a"], {}),
        "categories": (["x"], {}),
        "numbers": (["visit_id"], {"path": "visits.csv"}),
        "missing": ([3], {}),
        "transpose": (True, {"path": "square.csv", "transpose": False}),
        "merge_rows": ("visit_id", {"path": "visits.csv"}),
        "header": (False, {"label": "1"}),
        "sheet": ("second", {"path": "table.xlsx"}),
        "encoding": ("cp1251", {"path": "encoded.csv"}),
        "decimal": (",", {"path": "ambiguous.csv", "decimal": ".", "day_first": True}),
        "day_first": (False, {"path": "ambiguous.csv", "decimal": ".", "day_first": True}),
    },
    "images": {
        "label": ("site", {}),
        "image": ("reversed", {}),
        "root": ("other", {}),
        "slide": ("ward", {}),
        "x": ("a", {}),
        "y": ("a", {}),
        "header": (False, {"label": "1", "image": "8"}),
        "sheet": ("second", {"path": "table.xlsx"}),
        "encoding": ("cp1251", {"path": "encoded.csv"}),
    },
}
# These settings affect no result that this file computes. Each maps to the test file that shows its effect.
TESTED_ELSEWHERE = {
    "Derived.of": "extractors/test_tabular.py",
    "BackboneSettings.gradcam": "extractors/backbone/test_studies.py",
    "BackboneSettings.device": "acceptance/test_gpu.py",
    "Source.group_label": "engine/test_experiments.py",
    "TableSettings.frame": "test_plugins.py",
    "BreakHis.label": "datasets/test_breakhis.py",
    "Bach.label_file": "datasets/test_bach.py",
    "Bach.patient_file": "datasets/test_bach.py",
    "Sklearn.class": "test_plugins.py",
    **{f"Precomputed.{name}": "extractors/test_precomputed.py" for name in ("path", "id", "ids", "columns")},
}


def list_cases(cases_by_kind):
    return [(kind, name) for kind, cases in cases_by_kind.items() for name in cases]


def assert_setting_changes_result(compute_result, name, case, base=None):
    value, other_settings = case
    before = (base or {}) | other_settings
    parent, _, child = name.partition(".")
    if child:
        value = before.get(parent, {}) | {child: value}
    after = before | {parent: value}
    assert compute_result(before) == compute_result(before) != compute_result(after)


def iter_setting_names(cls, prefix=""):
    """Yield the class that declares each setting, and its path."""
    for name, field in cls.model_fields.items():
        owner = next(base for base in reversed(cls.__mro__) if name in getattr(base, "model_fields", ()))
        yield owner, prefix + (field.alias or name)
        for block in (field.annotation, *get_args(field.annotation)):
            is_block = isinstance(block, type) and issubclass(block, Settings) and not issubclass(block, Component)
            if is_block and name != "group":
                yield from iter_setting_names(block, f"{prefix}{name}.")


def test_every_setting_in_the_registry_has_a_case():
    backbone = EXTRACTORS["backbone"] | {f"finetune.{name}": case for name, case in FINETUNE.items()}
    cases = {
        "source": SOURCES,
        "extractor": EXTRACTORS | {"backbone": backbone},
        "classifier": {"sklearn": ["standardise"], "lda": [*MODELS, "balance"]},
        "ensemble": ENSEMBLES,
        "aggregation": AGGREGATIONS,
        "metric": {},
    }
    settings = set(iter_setting_names(Preprocess))
    covered = {(owner, name) for owner, name in settings if name in PREPROCESS}
    for family, kinds in REGISTRY.items():
        for kind in kinds:
            kind_settings = set(iter_setting_names(get_component_class(family, kind)))
            settings |= kind_settings
            covered |= {(owner, name) for owner, name in kind_settings if name in cases[family].get(kind, ())}
    assert {f"{owner.__name__}.{name}" for owner, name in settings - covered} == set(TESTED_ELSEWHERE)
    assert all(Path(__file__).parent.joinpath(file).is_file() for file in TESTED_ELSEWHERE.values())


@pytest.fixture(scope="module")
def weights_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("weights")
    if find_spec("timm"):
        import timm
        import torch

        for seed, (name, model) in enumerate(
            [("weights", "test_resnet"), ("other", "test_resnet"), ("next", "test_convnext")]
        ):
            torch.manual_seed(seed)
            options = {"zero_init_last": False} if model == "test_resnet" else {}
            network = timm.create_model(model, **options)
            torch.save(network.state_dict(), directory / f"{name}.pth")
    return directory


def extract_features(kind, settings, directory):
    if kind == "backbone":
        settings = {"model": "test_resnet", "weights": "weights.pth", "size": 32, "precision": "float32"} | settings
        if settings["model"] == "test_convnext":
            settings["weights"] = "next.pth"
    extractor = get_component_class("extractor", kind).model_validate(settings, context={"base": directory})
    require_resource(all(map(find_spec, extractor.libraries)), "needs the deep extra")
    if extractor.describes_images:
        x = stack_descriptors(list(extractor.describe(IMAGES)))
    elif extractor.reads == "images":
        x = ImageBatch(IMAGES, np.arange(16))
    elif extractor.reads == "table":
        x = Table({"a": X[:, 0], "b": np.resize(list("pqrs"), 48)})
    else:
        x = X
    if not extractor.requires_fit:
        return [x.tolist()]
    state = extractor.fit(make_training(x, Y[: len(x)]))
    return [repr(extractor.get_fit_metadata(state)), repr(extractor.apply(state, x).values.tolist())]


@pytest.mark.parametrize(("kind", "name"), list_cases(EXTRACTORS))
def test_an_extractors_setting_changes_its_features(kind, name, weights_directory):
    assert_setting_changes_result(
        lambda settings: extract_features(kind, settings, weights_directory), name, EXTRACTORS[kind][name]
    )


@pytest.mark.parametrize("name", FINETUNE)
def test_a_fine_tuning_setting_changes_the_network(name, weights_directory):
    def fine_tune(settings):
        return extract_features("backbone", {"finetune": settings}, weights_directory)

    assert_setting_changes_result(fine_tune, name, FINETUNE[name], {"epochs": 2, "batch_size": 6, "validation": 0.25})


@pytest.mark.parametrize("name", PREPROCESS)
def test_a_preprocessing_setting_changes_the_pixels(name, tmp_path):
    Image.fromarray(IMAGES[1] // 2).save(tmp_path / "reference.png")

    def preprocess_image(settings):
        preprocess = Preprocess.model_validate(settings, context={"base": tmp_path})
        tiled_image = preprocess.tile_image(IMAGES[0], 0)
        return [
            tiled_image.get_tile(tile, copy).tobytes()
            for tile in range(len(tiled_image.boxes))
            for copy in range(preprocess.copy_count)
        ]

    assert_setting_changes_result(preprocess_image, name, PREPROCESS[name])


@pytest.mark.parametrize(("kind", "name"), list_cases(AGGREGATIONS))
def test_an_aggregations_setting_changes_its_probabilities(kind, name):
    y = np.arange(30) % 3
    x = Ragged(np.random.default_rng(0).dirichlet(np.ones(3), 150) * 0.7 + 0.3 * np.eye(3)[y.repeat(5)], np.full(30, 5))

    def aggregate(settings):
        aggregation = get_component_class("aggregation", kind)(**settings).bind_classes(("a", "b", "c"))
        return aggregation.apply(aggregation.fit(make_training(x, y), {}), x).tolist()

    assert_setting_changes_result(aggregate, name, AGGREGATIONS[kind][name])


@pytest.fixture(scope="module")
def predict_model(tmp_path_factory):
    """A function that adds one model to a study of an imbalanced table, and returns its experiments' predictions."""
    directory = tmp_path_factory.mktemp("models")
    rng = np.random.default_rng(0)
    x, y = np.divmod(np.arange(240), 12)
    labels = (x < 5).astype(int)
    rows = pd.DataFrame(rng.normal(size=(240, 3)) * (1 + labels[:, None]) + labels[:, None], columns=list("abc"))
    rows.assign(x=x, y=y, label=labels).to_csv(directory / "t.csv", index=False)
    spec = {
        "datasets": {"t": {"source": "table", "path": str(directory / "t.csv"), "label": "label", "drop": ["x", "y"]}},
        "protocols": {"p": {"split": {"holdout": 0.5}, "tune": False}},
        "extractors": {
            "first": {"kind": "raw", "columns": ["a", "b"]},
            "second": {"kind": "raw", "columns": ["b", "c"]},
        },
        "classifiers": {"lda": {}, "naive_bayes": {}},
    }

    def predict(section, settings):
        store_parent = tmp_path_factory.mktemp("store") if "timeout" in settings else directory
        results = run_engine(spec | {section: spec.get(section, {}) | {"model": settings}}, store_parent).directory
        outputs = [
            results.read_predictions(experiment.key)
            for experiment in results.experiments
            if experiment.key.model.startswith("model") and experiment.status == "ok"
        ]
        return [repr((output.p.tolist(), output.predicted.tolist())) for output in outputs]

    return predict


@pytest.mark.parametrize("name", MODELS)
def test_a_models_setting_changes_its_predictions(name, predict_model):
    assert_setting_changes_result(partial(predict_model, "classifiers"), name, MODELS[name], {"kind": "logistic"})
    assert set(SpecModel.model_fields) == {name for name in MODELS if "." not in name}


@pytest.mark.parametrize("balance", ["weights", "undersample", "smote"])
@pytest.mark.parametrize("kind", [kind for kind in REGISTRY["classifier"] if kind not in ("head", "sklearn")])
def test_balance_changes_every_classifier(kind, balance):
    y = (np.arange(48) % 4 == 0).astype(int)

    def predict(settings):
        classifier = get_component_class("classifier", kind)(**settings).make_demo_version()
        state = classifier.fit(make_training(X + y[:, None], y), classifier.get_default_params(8))
        return classifier.apply(state, X).tolist()

    assert predict({}) != predict({"balance": balance})


def test_standardise_changes_a_users_estimator(predict_model):
    base = {"kind": "sklearn", "class": "sklearn.svm.SVC", "gamma": 1.0}
    assert_setting_changes_result(partial(predict_model, "classifiers"), "standardise", (True, {}), base)


@pytest.mark.parametrize(("kind", "name"), list_cases(ENSEMBLES))
def test_an_ensembles_setting_changes_its_predictions(kind, name, predict_model):
    assert_setting_changes_result(partial(predict_model, "ensembles"), name, ENSEMBLES[kind][name], {"kind": kind})


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data")
    indices = np.arange(16)
    rows = pd.DataFrame(
        {"label": np.array(["no", "yes"])[indices % 2], "site": [f"s{index // 8}" for index in indices]}
    )
    rows = rows.assign(ward=[f"w{index // 4}" for index in indices], a=X[:16, 0].round(2), b=X[:16, 1].round(2))
    rows = rows.assign(x=indices % 5, y=indices % 3, file=[f"{index}.png" for index in indices])
    rows["reversed"] = rows["file"][::-1].to_numpy()
    rows.to_csv(directory / "table.csv", index=False)
    rows[::-1].to_csv(directory / "other.csv", index=False)
    rows.assign(label=rows["label"] + "é").to_csv(directory / "encoded.csv", index=False, encoding="cp1252")
    ambiguous = {
        "dose": [f"{index % 7 + 1}.250" for index in indices],
        "seen": [f"0{index % 7 + 1}/02/2024" for index in indices],
    }
    rows[["label", "a"]].assign(a=indices % 6, **ambiguous).to_csv(directory / "ambiguous.csv", index=False, sep=";")
    rows[["label", "a"]].assign(visit_id=indices % 8).to_csv(directory / "visits.csv", index=False)
    (directory / "square.csv").write_text("label,a,b\na,1.5,2\nb,3,4.5\n")
    with pd.ExcelWriter(directory / "table.xlsx") as workbook:
        rows.to_excel(workbook, sheet_name="first", index=False)
        rows[2:].to_excel(workbook, sheet_name="second", index=False)
    (directory / "other").mkdir()
    for index, image in enumerate(IMAGES):
        Image.fromarray(image).save(directory / f"{index}.png")
        Image.fromarray(image // 2).save(directory / f"other/{index}.png")
    return directory


@pytest.mark.parametrize(("kind", "name"), list_cases(SOURCES))
def test_a_sources_setting_changes_its_dataset(kind, name, data_directory):
    def read_dataset(settings):
        source = get_component_class("source", kind).model_validate(settings, context={"base": data_directory})
        try:
            datasets = apply_dataset_options(source.read(source.path), source, 0).values()
        except BcbenchError:
            if name != "header" or "header" not in settings:
                raise
            return ["the header is read as a row"]
        return [repr(vars(dataset) | {"notices": None}) for dataset in datasets]

    base = {"path": "table.csv", "label": "label"} | ({"image": "file", "group": "none"} if kind == "images" else {})
    assert_setting_changes_result(read_dataset, name, SOURCES[kind][name], base)
