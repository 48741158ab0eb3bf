"""A change to the engine's output needs a new `cache_version`, or users' stores would return stale results.

`cache_versions.json` records a summary of one study's predictions, with the versions that gave them. To update it:

    python -m tests.engine.test_cache_versions
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest

from bcbench.core.libraries import get_version
from bcbench.core.registry import get_kind
from bcbench.engine.graph import Operation
from bcbench.engine.keys import identify_code
from bcbench.engine.steps.models import Fit
from tests.engine.image_studies import write_image_dataset
from tests.support import run_engine, write_patient_table

RECORD_PATH = Path(__file__).with_name("cache_versions.json")
UPDATE_COMMAND = "python -m tests.engine.test_cache_versions"
LIBRARIES = ("numpy", "scipy", "sklearn", "optuna", "PIL")

TOLERANCE = 1e-4
"""Rounding differs between CPUs. The study has closed-form or convex fits and tunes by a continuous metric, so that
rounding flips no discrete choice."""


def run_reference_study(directory):
    """Run every operation, with tuning, a link, an extractor that uses labels, a stack and aggregations."""
    images = write_image_dataset(directory / "images") | {"preprocess": {"tiles": 32, "augment": 1}}
    spec = {
        "datasets": {"table": write_patient_table(directory / "t.csv", rows_per_patient=3), "images": images},
        "protocols": {"p": {"split": {"folds": 2}, "inner": 2}},
        "extractors": {"select": {"k": 2}, "colour": {"spaces": "rgb", "bins": 0}},
        "combinations": ["select", "colour"],
        "classifiers": {
            # It has no `predict_proba`, so the engine fits a link to its margins.
            "ridge": {
                "kind": "sklearn",
                "class": "sklearn.linear_model.RidgeClassifier",
                "standardise": True,
                "alpha": {"low": 1.0, "high": 300.0, "log": True},
            },
            "naive_bayes": {"var_smoothing": 0.01},
        },
        "ensembles": {"stack": {}},
        "aggregations": ["mean"],
        "metric": "brier",
        "tuning": {"trials": 3},
    }
    return run_engine(spec, directory)


def summarize_predictions(p):
    """Return the mean, the standard deviation and a weighted mean, which depends on the order of the rows."""
    positive = p[:, -1]
    statistics = positive.mean(), positive.std(), np.mean(positive * np.cos(np.arange(len(positive))))
    return [round(float(value), 7) for value in statistics]


def build_record(output):
    steps = output.plan.list_steps()
    engine_types = {type(step.operation) for step in steps} | {type(output.plan.study.split_datasets[0].task)}
    components = [part for step in steps for component in step.components for part in component.iter_components()]
    return {
        "engine_versions": dict(map(identify_code, engine_types)),
        "component_versions": {get_kind(component): identify_code(type(component))[1] for component in components},
        "library_versions": {library: get_version(library) for library in LIBRARIES},
        "summaries": {
            " ".join(experiment.key): summarize_predictions(output.directory.read_predictions(experiment.key).p)
            for experiment in output.directory.experiments
        },
    }


def read_record():
    return json.loads(RECORD_PATH.read_text(encoding="utf-8"))


def list_changed_experiments(recorded, current):
    return [
        name
        for name, summary in recorded["summaries"].items()
        if name in current["summaries"] and current["summaries"][name] != pytest.approx(summary, abs=TOLERANCE)
    ]


def has_same_cache_versions(recorded, current):
    return all(recorded[section] == current[section] for section in ("engine_versions", "component_versions"))


def check_changes_are_versioned(recorded, current):
    """Raise `AssertionError` if predictions have changed, although no cache version and no library has."""
    if has_same_cache_versions(recorded, current) and recorded["library_versions"] == current["library_versions"]:
        changed_names = list_changed_experiments(recorded, current)
        assert not changed_names, (
            f"The predictions of {changed_names} changed by more than {TOLERANCE:g}. If this is intended, increment "
            f"`cache_version` on the operation, task or component whose output changed, and run `{UPDATE_COMMAND}`."
        )


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    return run_reference_study(tmp_path_factory.mktemp("reference"))


def test_predictions_change_only_with_a_cache_version(output):
    recorded = read_record()
    current = build_record(output)
    assert has_same_cache_versions(recorded, current), f"A `cache_version` has changed. Run `{UPDATE_COMMAND}`."
    assert current["summaries"].keys() == recorded["summaries"].keys(), f"The study changed. Run `{UPDATE_COMMAND}`."
    if recorded["library_versions"] != current["library_versions"] and list_changed_experiments(recorded, current):
        pytest.skip(f"the predictions were recorded with other libraries: {recorded['library_versions']}")
    check_changes_are_versioned(recorded, current)


def test_the_reference_study_runs_every_operation_with_tuning_and_a_link(output):
    operations = [step.operation for step in output.plan.list_steps()]
    built_in_types = {cls for cls in Operation.__subclasses__() if cls.__module__.startswith("bcbench.")}
    assert set(map(type, operations)) == built_in_types
    fits = [operation for operation in operations if isinstance(operation, Fit)]
    assert any(fit.budget and not fit.node.learner.calibrated for fit in fits)
    assert any(fit.node.reads_features and fit.inputs.inner_blocks for fit in fits)
    assert {experiment.key.level for experiment in output.directory.experiments} == {"tile", "sample", "group"}


def test_changed_predictions_are_refused_until_a_version_is_incremented():
    recorded = read_record()
    current = read_record()
    next(iter(current["summaries"].values()))[0] += 2 * TOLERANCE
    with pytest.raises(AssertionError, match="increment `cache_version`"):
        check_changes_are_versioned(recorded, current)
    current["engine_versions"]["Fit"][0] += 1
    check_changes_are_versioned(recorded, current)


def update_record():
    # The store's memory maps may outlive the study, and Windows cannot delete a mapped file.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        current = build_record(run_reference_study(Path(directory)))
    if RECORD_PATH.exists():
        check_changes_are_versioned(read_record(), current)
    RECORD_PATH.write_text(json.dumps(current, indent=2, sort_keys=True) + "\n", encoding="utf-8")


if __name__ == "__main__":
    update_record()
