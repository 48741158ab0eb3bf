"""`Fit` and `CrossFit`, the steps that give the predictions of classifiers, ensembles and aggregations."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from bcbench.core.arrays import Array
from bcbench.core.learner import Learner
from bcbench.core.metric import Metric
from bcbench.core.space import Params
from bcbench.core.training import Training
from bcbench.engine.graph import Operation
from bcbench.engine.steps.folds import FoldReference
from bcbench.engine.steps.inputs import FeatureInputs, LearnerInputs, MemberInputs
from bcbench.engine.steps.tuning import Budget, TuningResult, tune
from bcbench.engine.store import Entry, Key, Store
from bcbench.pipeline.node import FittedLearner, PipelineNode, check_finite

_MAX_TRAINING_SCORE_ROWS = 2000
_CONSTANT_TOLERANCE = 1e-12


@dataclass(frozen=True)
class Fit(Operation):
    """Tunes on the inner folds, fits on all training rows, and predicts the test rows.

    `selection_metric` is what an ensemble selects its members by. The training rows are scored in the built-in metrics
    and in `plugin_metric`.
    """

    activity = "tune, fit and predict"

    node: PipelineNode
    inputs: FeatureInputs | MemberInputs
    fold: FoldReference
    selection_metric: Metric | None
    budget: Budget | None
    plugin_metric: Metric | None
    stores_state: bool = False

    @property
    def libraries(self) -> tuple[str, ...]:
        return ("scipy", "optuna") if self.budget else ("scipy",)

    def run(self, store: Store, scratch_directory: Path) -> Entry:
        learner = self.node.learner
        fold = self.fold.load(store)
        inputs = self.inputs.load(self.node, store, fold)
        self._load_libraries()

        start_time = perf_counter()
        tuning_result = self._tune(inputs, scratch_directory)
        link_coefficients, validation_predictions = self._fit_link(inputs, tuning_result)
        training = self._make_training(inputs)
        fitted = FittedLearner(learner, fold.task, learner.fit(training, tuning_result.params), link_coefficients)
        fit_seconds = perf_counter() - start_time

        test_x = inputs.read_test_x()
        start_time = perf_counter()
        p = fitted.predict(test_x)
        info = {
            "fit_seconds": fit_seconds,
            "predict_ms": 1000 * (perf_counter() - start_time) / len(p),
            "input_count": inputs.input_count,
            "trials": tuning_result.trials,
            "params": tuning_result.params,
            "fitted_params": learner.get_fitted_params(fitted.state) or tuning_result.params,
            "metadata": learner.get_fit_metadata(fitted.state),
        }
        arrays = {"p": p, "predicted": fitted.predict_labels(p)}
        if validation_predictions is not None:
            arrays["validation_p"] = fold.task.validate_predictions(validation_predictions, learner)
        if self.stores_state:
            arrays["state"] = np.frombuffer(learner.save_state(fitted.state), np.uint8)
            info["link_coefficients"] = link_coefficients
        if not self.node.reads_features:
            info["used_members"] = learner.get_used_members(fitted.state, inputs.input_count)
        if not learner.learns:
            return Entry(arrays, info)
        info |= _score_training_rows(fitted, training, p, self.plugin_metric)
        return Entry(arrays, info, fold.pack_sample_mask(inputs.sample_indices))

    def _load_libraries(self) -> None:
        """Import libraries before the timer starts, so that a worker's first `fit_seconds` excludes the imports."""
        for component in self.node.learner.iter_components():
            component.load_libraries()
        if self.budget:
            import_module("optuna")

    def _tune(self, inputs: LearnerInputs, scratch_directory: Path) -> TuningResult:
        if self.budget is None:
            return TuningResult(self.node.learner.get_default_params(inputs.input_count), [], None)
        return tune(self.node.learner, inputs, self.budget, self.selection_metric, scratch_directory)

    def _fit_link(self, inputs: LearnerInputs, tuning_result: TuningResult) -> tuple[Array | None, Array | None]:
        """Return the link coefficients of an uncalibrated learner, and any out-of-fold predictions made so far."""
        learner = self.node.learner
        margins = tuning_result.validation_predictions
        if learner.calibrated:
            return None, margins
        if margins is None:
            margins = predict_out_of_fold(learner, inputs, tuning_result.params, self.selection_metric)
        task = inputs.fold.task
        coefficients = task.fit_link(learner, tuning_result.params, margins, inputs.rows.y[inputs.is_validated])
        return coefficients, task.apply_link(coefficients, margins)

    def _make_training(self, inputs: LearnerInputs) -> Training:
        if self.node.learner.learns:
            return inputs.make_training(np.arange(len(inputs.rows)), None, self.selection_metric)
        return inputs.fold.make_training(inputs.rows[np.arange(0)], None, self.selection_metric)


@dataclass(frozen=True)
class CrossFit(Operation):
    """Predicts the training rows out of fold, with the parameters of the `Fit` step under `fit_key`."""

    activity = "inner predictions"

    node: PipelineNode
    inputs: FeatureInputs | MemberInputs
    fold: FoldReference
    selection_metric: Metric | None
    fit_key: Key

    def run(self, store: Store, scratch_directory: Path) -> Entry:
        fit = store.read(self.fit_key)
        if "validation_p" in fit.arrays:  # tuning or `_fit_link` has already predicted out of fold
            return Entry({"p": fit.arrays["validation_p"]})
        learner = self.node.learner
        fold = self.fold.load(store)
        inputs = self.inputs.load(self.node, store, fold)
        p = predict_out_of_fold(learner, inputs, fit.info["params"], self.selection_metric)
        training_mask = fold.pack_sample_mask(inputs.sample_indices) if learner.learns else None
        return Entry({"p": fold.task.validate_predictions(p, learner)}, training_mask=training_mask)


def predict_out_of_fold(learner: Learner, inputs: LearnerInputs, params: Params, metric: Metric | None) -> Array:
    predictions = (
        (split.validation_indices, learner.apply(learner.fit(split.training, params), split.x))
        for split in inputs.iter_inner_splits(metric)
    )
    return check_finite(inputs.merge_validation_predictions(predictions), learner)


def _score_training_rows(
    fitted: FittedLearner, training: Training, test_predictions: Array, plugin_metric: Metric | None
) -> dict[str, Any]:
    """Return the scores on a sample of the training rows, and whether all predictions are the same."""
    rows = np.random.default_rng(training.seed).permutation(np.flatnonzero(training.is_original))
    rows = np.sort(rows[:_MAX_TRAINING_SCORE_ROWS])
    p = fitted.predict(training.x[rows])
    return {
        "training_scores": fitted.task.compute_scores(training.y[rows], p, fitted.predict_labels(p), plugin_metric),
        "is_constant": bool(np.ptp(np.vstack([p, test_predictions]), axis=0).max() < _CONSTANT_TOLERANCE),
    }
