"""Helpers that the tests of several packages share."""

import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import yaml

import bcbench
from bcbench.core.experiments import Selector
from bcbench.core.training import Training
from bcbench.engine.plan import Plan
from bcbench.engine.run_settings import RunSettings
from bcbench.engine.runner import run_study
from bcbench.engine.store import Key, Store
from bcbench.engine.study import Study
from bcbench.export.refit import refit_experiment
from bcbench.metrics import BUILT_IN_METRICS
from bcbench.results.directory import ResultsDirectory
from bcbench.spec.load import load_spec

# Its settings are valid, but it raises on negative features.
FAILING_CLASSIFIER = {"kind": "sklearn", "class": "sklearn.naive_bayes.MultinomialNB", "standardise": True}


def require_resource(is_available, reason):
    """Skip a test that lacks real data, a download or a program. With BCBENCH_NO_SKIPS set, fail it instead."""
    if is_available:
        return
    if os.environ.get("BCBENCH_NO_SKIPS"):
        pytest.fail(reason)
    pytest.skip(reason, allow_module_level=True)


def make_training(x, y, split_group_ids=None, class_count=None, seed=0, **fields):
    """By default, each row is its own group."""
    y = np.asarray(y)
    split_group_ids = np.arange(len(y)) if split_group_ids is None else np.asarray(split_group_ids)
    return Training(x, y, class_count or int(y.max()) + 1, split_group_ids, np.ones(len(y), bool), seed, **fields)


@dataclass
class EngineOutput:
    """The engine's output for a spec, with no report."""

    directory: ResultsDirectory
    plan: Plan
    store: Store
    executed_keys: set[Key]

    def get_experiment(self, model, **keys):
        selector = Selector(**keys)
        [experiment] = [
            record
            for record in self.directory.experiments
            if selector.matches(record.key) and record.key.model == model
        ]
        return experiment

    def read_predictions(self, model, **keys):
        return self.directory.read_predictions(self.get_experiment(model, **keys).key)

    def compute_score(self, model, metric="auc", **keys):
        """Return the mean of `metric` over the outer folds."""
        predictions = self.read_predictions(model, **keys)
        fold_ids = predictions.repeat * 10_000 + predictions.fold
        masks = [fold_ids == fold_id for fold_id in np.unique(fold_ids)]
        return np.mean(
            [
                BUILT_IN_METRICS[metric].compute(predictions.y[mask], predictions.p[mask], predictions.predicted[mask])
                for mask in masks
            ]
        )

    @property
    def executed_labels(self):
        return {self.plan.graph.steps[key].label for key in self.executed_keys if key in self.plan.graph.steps}


def run_engine(spec, directory, data=None, jobs=0, demo=False) -> EngineOutput:
    """Run a spec with no report. Calls with the same `directory` share a store, but not their results."""
    store = Store(directory / "store")
    study = Study.prepare(load_spec(spec, demo=demo), data or {}, Selector(), store)
    directory.mkdir(parents=True, exist_ok=True)
    run = run_study(study, RunSettings(store, Path(tempfile.mkdtemp(dir=directory)), worker_count=jobs))
    return EngineOutput(run.directory, run.plan, store, run.executed_keys)


def write_patient_table(path, patient_count=40, rows_per_patient=5, signal=1.0, feature_count=4, seed=0):
    """Write a table in which each patient's rows are similar and share a label.

    Returns:
        The table's dataset entry for a spec.
    """
    rng = np.random.default_rng(seed)
    y = np.repeat(np.arange(patient_count) % 2, rows_per_patient)
    x = np.repeat(rng.normal(size=(patient_count, feature_count)), rows_per_patient, 0) + rng.normal(
        0, 0.2, (len(y), feature_count)
    )
    x[:, 0] += signal * y
    lines = ["patient,label," + ",".join(f"f{index}" for index in range(feature_count))]
    for index, row in enumerate(x):
        label = "yes" if y[index] else "no"
        lines.append(f"p{index // rows_per_patient},{label}," + ",".join(f"{value:.5f}" for value in row))
    path.write_text("\n".join(lines) + "\n")
    return {"source": "table", "path": str(path), "label": "label", "group": "patient"}


def export_with_predictions(results, output_directory, **options):
    """Return an exported model, and the engine's probabilities for the first samples from the fit of that model."""
    store = Store(results.path.parent / "store")
    plans = []

    def record_plan(*arguments):
        plans.append(refit_experiment(*arguments))
        return plans[-1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bcbench.export.exporter.refit_experiment", record_plan)
        model = bcbench.export_model(results, output_directory, store=store.root, jobs=0, **options)
    return model, store.read(plans[0].experiments[0].chains[0][-1]).arrays["p"].copy()


def parse_fixes(error):
    """Return the settings that a `DataError` suggests, and then its alternative, if it has one."""
    blocks = re.findall(r"(?m)(?:^  .*\n?)+", str(error))
    return [yaml.safe_load(block) for block in blocks]
