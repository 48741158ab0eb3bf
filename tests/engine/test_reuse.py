"""A step runs again exactly when one of its inputs, its `cache_version` or a library's version has changed."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import bcbench
from bcbench.classifiers.linear import PenalisedLogistic
from bcbench.classifiers.neighbours import Knn
from bcbench.core.errors import BcbenchError
from bcbench.datasets.idc import Idc
from bcbench.engine import graph, keys
from bcbench.engine.steps.folds import FoldData
from bcbench.engine.steps.images import ExtractDescriptors
from bcbench.engine.steps.models import CrossFit
from bcbench.extractors.colour import Colour
from bcbench.preprocess.pipeline import Preprocess
from bcbench.tasks.classification import Classification
from tests.engine.image_studies import write_image_dataset
from tests.support import run_engine, write_patient_table

REPOSITORY_ROOT = Path(__file__).parents[2]

RERUN_SCRIPT = """
import json, sys
from pathlib import Path
import bcbench
from tests.support import run_engine
output = run_engine(json.loads(sys.argv[1]), Path(sys.argv[2]))
print(json.dumps([bcbench.__file__, sorted(output.plan.graph.steps), sorted(output.executed_labels)]))
"""


@pytest.fixture
def spec(tmp_path):
    return {
        "datasets": {"t": write_patient_table(tmp_path / "t.csv")},
        "protocols": {"p": {"split": {"folds": 2}, "inner": 2}},
        "classifiers": {"logistic": {}, "knn": {}},
        "ensembles": {"stack": {}},
        "tuning": {"trials": 2},
    }


@pytest.fixture
def mixed_spec(spec, tmp_path):
    """A table and an image dataset."""
    return spec | {
        "datasets": spec["datasets"] | {"images": write_image_dataset(tmp_path / "images")},
        "extractors": {"raw": {}, "colour": {"spaces": "rgb", "bins": 0}},
        "combinations": ["each"],
        "tuning": {"trials": 0},
    }


@pytest.fixture
def increment_cache_version(monkeypatch):
    def increment_version(cls):
        monkeypatch.setattr(cls, "cache_version", cls.cache_version + 1)
        graph._describe_dataclass.cache_clear()

    yield increment_version
    graph._describe_dataclass.cache_clear()


def test_a_second_run_computes_nothing_whatever_the_names_paths_and_order(spec, tmp_path):
    first_output = run_engine(spec, tmp_path)
    moved_path = shutil.copy(tmp_path / "t.csv", tmp_path / "moved.csv")
    renamed_spec = spec | {
        "datasets": {"u": spec["datasets"]["t"] | {"path": str(moved_path)}},
        "protocols": {"q": spec["protocols"]["p"]},
        "extractors": {"columns": {"kind": "raw"}},
        "classifiers": {"a": {"kind": "knn"}, "b": {"kind": "logistic"}},
    }
    assert first_output.executed_keys
    assert not run_engine(spec, tmp_path).executed_keys
    assert not run_engine(renamed_spec, tmp_path).executed_keys
    assert run_engine(spec | {"seed": 1}, tmp_path).executed_labels == first_output.executed_labels


def test_adding_a_classifier_runs_only_it_and_its_dependents(spec, tmp_path):
    run_engine(spec, tmp_path)
    spec["classifiers"]["lda"] = {}
    expected_labels = {"lda on raw", "cross-fitting lda on raw", "stack/logistic on raw"}
    assert run_engine(spec, tmp_path).executed_labels == expected_labels


def test_adding_an_ensemble_refits_no_member(spec, tmp_path):
    run_engine(spec, tmp_path)
    spec["ensembles"]["vote"] = {}
    assert run_engine(spec, tmp_path).executed_labels == {"vote on raw"}


def test_adding_a_comment_to_every_module_repeats_no_step(mixed_spec, tmp_path):
    first_output = run_engine(mixed_spec, tmp_path)
    assert {"extracting colour", "fitting raw", "stack/logistic on raw"} <= first_output.executed_labels
    package_copy = tmp_path / "edited" / "bcbench"
    shutil.copytree(Path(bcbench.__file__).parent, package_copy, ignore=shutil.ignore_patterns("__pycache__"))
    for path in package_copy.rglob("*.py"):
        path.write_bytes(b"# An added comment.\n" + path.read_bytes())
    process = subprocess.run(
        [sys.executable, "-c", RERUN_SCRIPT, json.dumps(mixed_spec), tmp_path],
        cwd=package_copy.parent,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(package_copy.parent), str(REPOSITORY_ROOT)])},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    imported_file, step_keys, executed_labels = json.loads(process.stdout)
    assert Path(imported_file).parent.samefile(package_copy)
    assert step_keys == sorted(first_output.plan.graph.steps)
    assert executed_labels == []


def list_model_labels(model_name, feature_sets=("raw", "colour")):
    """Return the labels of a classifier's steps, and of the stack that reads them."""
    prefixes = (model_name, f"cross-fitting {model_name}", "stack/logistic")
    return {f"{prefix} on {feature_set}" for prefix in prefixes for feature_set in feature_sets}


ALL_MODEL_LABELS = list_model_labels("knn") | list_model_labels("logistic")
COLOUR_LABELS = {"extracting colour"} | {label for label in ALL_MODEL_LABELS if label.endswith("colour")}
DEPENDENT_LABELS = {
    Knn: list_model_labels("knn"),
    PenalisedLogistic: list_model_labels("logistic"),  # a base class
    Colour: COLOUR_LABELS,
    Preprocess: COLOUR_LABELS | {"reading images", "counting images"},
    ExtractDescriptors: COLOUR_LABELS,
    CrossFit: {label for label in ALL_MODEL_LABELS if label.startswith(("cross-fitting", "stack"))},
    Classification: ALL_MODEL_LABELS | {"fitting raw"},
}


@pytest.mark.parametrize("cls", DEPENDENT_LABELS, ids=lambda cls: cls.__name__)
def test_incrementing_a_cache_version_repeats_exactly_the_dependent_steps(
    cls, mixed_spec, tmp_path, increment_cache_version
):
    run_engine(mixed_spec, tmp_path)
    increment_cache_version(cls)
    output = run_engine(mixed_spec, tmp_path)
    assert output.executed_keys == {
        step.key for step in output.plan.list_steps() if step.label in DEPENDENT_LABELS[cls]
    }
    assert output.executed_labels == DEPENDENT_LABELS[cls]


def test_incrementing_a_meta_learners_cache_version_repeats_only_the_stack(spec, tmp_path, increment_cache_version):
    spec["classifiers"] = {"lda": {}, "knn": {}}
    run_engine(spec, tmp_path)
    increment_cache_version(PenalisedLogistic)
    assert run_engine(spec, tmp_path).executed_labels == {"stack/logistic on raw"}


def test_a_new_library_version_repeats_the_step(spec, tmp_path, monkeypatch):
    run_engine(spec, tmp_path)
    monkeypatch.setattr(keys, "get_version", lambda library: "99")
    assert "logistic on raw" in run_engine(spec, tmp_path).executed_labels


def test_changing_a_cell_of_a_table_repeats_the_steps_that_read_it(spec, tmp_path):
    first_output = run_engine(spec, tmp_path)
    lines = (tmp_path / "t.csv").read_text().splitlines()
    (tmp_path / "t.csv").write_text("\n".join([*lines[:-1], lines[-1] + "1"]))
    assert len(run_engine(spec, tmp_path).executed_keys) == len(first_output.executed_keys)


def test_the_job_count_does_not_change_the_predictions(spec, tmp_path):
    spec["classifiers"] = {"lightgbm": {"n_estimators": 10}, "random_forest": {"n_estimators": 5}, "svm": {}}
    outputs = []
    for job_count in (1, 2):
        directory = tmp_path / str(job_count)
        directory.mkdir()
        outputs.append(run_engine(spec, directory, jobs=job_count))
    for experiment in outputs[0].directory.experiments:
        np.testing.assert_array_equal(*(output.directory.read_predictions(experiment.key).p for output in outputs))


@pytest.fixture
def idc_spec(tmp_path, monkeypatch):
    """384 patches, in 4 chunks."""
    monkeypatch.setattr("bcbench.engine.plan_features._MAX_CHUNK_IMAGES", 100)
    return {
        "datasets": {"idc": {"path": str(Idc().write_demo(tmp_path / "idc"))}},
        "protocols": {"p": {"split": {"folds": 2}}},
        "extractors": {"orb": {"words": 8}},
        "classifiers": ["lda"],
        "tuning": {"trials": 0},
    }


def count_executed_steps(output, label):
    return sum(output.plan.graph.steps[key].label == label for key in output.executed_keys)


def test_changing_an_image_repeats_its_chunk_and_the_dependent_steps(idc_spec, tmp_path):
    first_output = run_engine(idc_spec, tmp_path)
    image_path = next((tmp_path / "idc").rglob("*.png"))
    Image.open(image_path).rotate(90).save(image_path)
    second_output = run_engine(idc_spec, tmp_path)
    assert count_executed_steps(first_output, "extracting orb") == 4
    assert count_executed_steps(second_output, "extracting orb") == 1
    assert "lda on orb" in second_output.executed_labels
    idc_spec["extractors"]["orb"]["words"] = 9
    assert run_engine(idc_spec, tmp_path).executed_labels == {"fitting orb", "lda on orb"}


def test_an_unreadable_image_is_named_before_anything_is_fitted(idc_spec, tmp_path, monkeypatch):
    image_path = max((tmp_path / "idc").rglob("*.png"))
    image_path.write_bytes(image_path.read_bytes()[:200])
    fit_calls = []
    monkeypatch.setattr(FoldData, "make_training", lambda *args, **kwargs: fit_calls.append(args))
    with pytest.raises(BcbenchError, match=image_path.name):
        run_engine(idc_spec, tmp_path)
    assert not fit_calls
