"""The conformance test passes for every registered component, and each of its checks can fail."""

import itertools
import math
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from bcbench.classifiers.linear import Logistic
from bcbench.classifiers.majority import Majority
from bcbench.core.registry import REGISTRY, get_component_class, get_kind
from bcbench.plugin import Dataset, Metric
from bcbench.testing import check_component
from tests.support import require_resource, write_patient_table

FAMILIES_AND_KINDS = [(family, kind) for family, kinds in REGISTRY.items() for kind in kinds]
SAMPLE_COUNT = 40
DATASET = Dataset(np.arange(1, SAMPLE_COUNT + 1).astype(str), np.resize(["no", "yes"], SAMPLE_COUNT))


@pytest.fixture(scope="module")
def required_settings(tmp_path_factory):
    """The settings that some kinds need in order to run, with the files that they name."""
    directory = tmp_path_factory.mktemp("components")
    rng = np.random.default_rng(0)
    write_patient_table(directory / "table.csv")
    for label, name in itertools.product(("benign", "malignant"), ("ant", "bee", "cat", "dog")):
        (directory / "images" / label).mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(256, size=(16, 16, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(directory / "images" / label / f"{name}.png")
    np.savez(directory / "features.npz", ids=DATASET.samples[::-1], features=rng.normal(size=(SAMPLE_COUNT, 3)))
    return {
        "table": {"path": directory / "table.csv", "label": "label"},
        "images": {"path": directory / "images", "group": "none"},
        "precomputed": {"path": directory / "features.npz"},
        "stack": {"meta": Logistic().copy_as_meta_learner(), "keep": 2},
        "sklearn": {"class": "sklearn.svm.NuSVC", "nu": {"low": 0.2, "high": 0.6}},
        "backbone": {"model": "resnet18"},
    }


@pytest.mark.parametrize(("family", "kind"), FAMILIES_AND_KINDS)
def test_component_conforms(family, kind, required_settings):
    component = get_component_class(family, kind)(**required_settings.get(kind, {}))
    require_resource(all(map(find_spec, component.libraries)), "needs the deep extra")
    assert get_kind(component) == kind
    check_component(component.make_demo_version(), dataset=DATASET)


def test_a_classifier_that_ignores_its_seed_fails():
    class UnseededClassifier(Majority):
        """Returns random probabilities."""

        def scores(self, state, x):
            return np.random.default_rng().dirichlet(state["shares"], len(x))

    with pytest.raises(AssertionError, match="same"):
        check_component(UnseededClassifier())


def shuffle_unseeded(values):
    return np.random.default_rng().permutation(values)


@pytest.mark.parametrize(
    ("kind", "get_changes", "message"),
    [
        ("table", lambda dataset: {"files": dataset.samples}, '`modality` is "table"'),
        ("table", lambda dataset: {"samples": dataset.samples[:0]}, "no samples"),
        ("table", lambda dataset: {"samples": dataset.labels}, "unique name"),
        ("table", lambda dataset: {"labels": dataset.labels[1:]}, "`labels` has 199 entries; expected 200"),
        ("table", lambda dataset: {"columns": {"age": np.zeros(3)}}, r"columns\['age'\]` has 3 entries"),
        ("table", lambda dataset: {"classes": ("no", "maybe")}, r"`classes` lacks the labels \['yes'\]"),
        ("table", lambda dataset: {"columns": {}}, "at least one feature"),
        ("table", lambda dataset: {"samples": shuffle_unseeded(dataset.samples)}, "same `samples`"),
        ("table", lambda dataset: {"groups": shuffle_unseeded(dataset.groups)}, "same `groups`"),
        ("table", lambda dataset: {"meta": dict.fromkeys(shuffle_unseeded(range(50)), dataset.labels)}, "same columns"),
        ("images", lambda dataset: {"files": None}, '`modality` is "images"'),
        ("images", lambda dataset: {"files": dataset.files + ".absent"}, "does not exist"),
    ],
)
def test_a_faulty_source_fails(kind, get_changes, message, required_settings):
    class FaultySource(get_component_class("source", kind)):
        """Corrupts the dataset that it reads."""

        def read(self, path):
            dataset = super().read(path)
            return replace(dataset, **get_changes(dataset))

    with pytest.raises(AssertionError, match=message):
        check_component(FaultySource(**required_settings[kind]))


def test_a_source_needs_data_to_be_checked(required_settings):
    source_class = get_component_class("source", "table")
    with pytest.raises(AssertionError, match="set the source's `path`"):
        check_component(source_class(label="label"))
    check_component(source_class(label="label", frame=pd.read_csv(required_settings["table"]["path"])))


@pytest.mark.parametrize(
    ("corrupt_features", "message"),
    [
        (lambda features, dataset: features[1:], r"shape \(39, 3\); expected a matrix with 40 rows"),
        (lambda features, dataset: features * [1, 1, np.nan], "40 NaN or infinite values"),
        (lambda features, dataset: shuffle_unseeded(features), "same samples must give the same result"),
        (lambda features, dataset: np.sort(features, axis=0), "not by row order"),
        (lambda features, dataset: features + dataset.y[:, None], "must not depend on the labels"),
    ],
)
def test_a_faulty_feature_lookup_fails(corrupt_features, message, required_settings):
    class FaultyLookup(get_component_class("extractor", "precomputed")):
        """Corrupts the features that it looks up."""

        def look_up_features(self, dataset):
            return corrupt_features(super().look_up_features(dataset), dataset)

    with pytest.raises(AssertionError, match=message):
        check_component(FaultyLookup(**required_settings["precomputed"]), dataset=DATASET)


def test_a_feature_lookup_needs_a_dataset_to_be_checked(required_settings):
    with pytest.raises(AssertionError, match="pass those samples as `dataset`"):
        check_component(get_component_class("extractor", "precomputed")(**required_settings["precomputed"]))


def make_metric(compute_score):
    class CustomMetric(Metric):
        """A score from 0 to 1, where higher is better."""

        value_range = (0.0, 1.0)

        def compute(self, y, p, predicted):
            return compute_score(y, p, predicted)

    return CustomMetric()


def compute_accuracy_and_modify_input(y, p, predicted):
    p.sort(axis=0)
    return np.mean(y == predicted)


@pytest.mark.parametrize(
    ("compute_score", "message"),
    [
        (lambda y, p, predicted: np.random.default_rng().random(), "same rows must give the same score"),
        (lambda y, p, predicted: math.inf, "returned inf; expected a finite score"),
        (lambda y, p, predicted: np.mean(y == predicted) if y.any() else -math.inf, "returned -inf"),
        (lambda y, p, predicted: 100 * np.mean(y == predicted), r"outside value_range=\(0.0, 1.0\)"),
        (lambda y, p, predicted: np.mean(y == predicted) - 1, "outside value_range"),
        (lambda y, p, predicted: p[0, y[0]], "must not depend on the row order"),
        (compute_accuracy_and_modify_input, "must not modify its input"),
        (lambda y, p, predicted: np.mean(y != predicted), "higher_is_better=True, perfect predictions must score"),
        (lambda y, p, predicted: 0.5, "they score 0.5 and 0.5"),
        (lambda y, p, predicted: math.nan, "they score nan and nan"),
    ],
)
def test_a_faulty_metric_fails(compute_score, message):
    with pytest.raises(AssertionError, match=message):
        check_component(make_metric(compute_score))


def test_a_metric_may_be_undefined_for_three_classes():
    check_component(make_metric(lambda y, p, predicted: np.mean(y == predicted) if p.shape[1] == 2 else math.nan))


def test_loading_component_classes_imports_no_heavy_library():
    libraries = {"sklearn", "torch", "scipy", "cv2", "numba", "pandas", "optuna", "matplotlib", "xgboost", "catboost"}
    script = f"""
import sys
import bcbench.spec.load
from bcbench.core.registry import get_component_class
for family, kind in {FAMILIES_AND_KINDS}:
    get_component_class(family, kind)
print({libraries} & set(sys.modules))
"""
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "set()\n"
    )
