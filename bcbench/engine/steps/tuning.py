"""Tuning with Optuna, on the inner folds of one outer fold."""

import json
import math
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from bcbench.core.arrays import Array
from bcbench.core.errors import BcbenchWarning
from bcbench.core.learner import Learner
from bcbench.core.metric import Metric
from bcbench.core.space import Choices, Params, SearchSpace
from bcbench.engine.step_warnings import describe_error, record_warnings
from bcbench.engine.steps.inputs import InnerSplit, LearnerInputs
from bcbench.pipeline.node import check_finite
from bcbench.splits.inner import subsample
from bcbench.tasks.base import Task

if TYPE_CHECKING:
    import optuna

_CHECKPOINT_INTERVAL_SECONDS = 2.0
_MIN_IMPROVEMENT = 1e-12
_OPTUNA_STATES = {"complete": "COMPLETE", "pruned": "PRUNED", "failed": "FAIL"}


@dataclass(frozen=True)
class Budget:
    trial_count: int
    metric: Metric
    max_rows: int | None
    timeout: float | None


@dataclass(frozen=True)
class TuningResult:
    """The best parameters, and a record of every trial.

    `validation_predictions` are the best trial's out-of-fold predictions, if it made them for all rows.
    """

    params: Params
    trials: list[dict[str, Any]]
    validation_predictions: Array | None


@dataclass(frozen=True)
class _TrialOutcome:
    """`score` is oriented so that higher is better. A prediction is None if its score came from the checkpoint."""

    state: Literal["complete", "pruned", "failed"]
    score: float = math.nan
    predictions: list[Array | None] = field(default_factory=list)
    error: Exception | None = None


def tune(
    learner: Learner, inputs: LearnerInputs, budget: Budget, selection_metric: Metric | None, scratch_directory: Path
) -> TuningResult:
    """Search the learner's space. `selection_metric` is what an ensemble selects its members by in each trial."""
    import optuna

    space = learner.get_search_space(inputs.input_count)
    default_params = learner.get_default_params(inputs.input_count)
    positions = _subsample_rows(inputs, budget.max_rows)
    is_subsampled = len(positions) < len(inputs.rows)
    subsample_params = learner.get_subsample_params() if is_subsampled else {}
    splits = list(inputs.iter_inner_splits(selection_metric, positions))
    metric = _select_metric(inputs.fold.task, budget.metric, splits)
    evaluator = TrialEvaluator(learner, inputs.fold.task, splits, metric, scratch_directory / "trials.json")
    study = _create_study(space, default_params, budget.trial_count, inputs.fold.seed)

    trials: list[dict[str, Any]] = []
    first_error = None
    best = _TrialOutcome("failed", -math.inf)
    best_params = default_params
    while len(trials) < budget.trial_count:
        if trials and budget.timeout and evaluator.elapsed_seconds > budget.timeout:
            break
        trial = study.ask()
        params = _suggest_params(trial, space)
        outcome = evaluator.run_trial(trial, default_params | subsample_params | params)
        is_complete = outcome.state == "complete"
        study.tell(
            trial, outcome.score if is_complete else None, optuna.trial.TrialState[_OPTUNA_STATES[outcome.state]]
        )
        trials.append(_record_trial(subsample_params | params, outcome, metric))
        first_error = first_error or outcome.error
        if is_complete and outcome.score > best.score + _MIN_IMPROVEMENT:
            best = outcome
            best_params = default_params | params
    if best.state == "failed":
        raise first_error or ValueError(f"no tuning trial could be scored: {metric.name} was always undefined")

    predictions = [p for p in best.predictions if p is not None]
    if is_subsampled or len(predictions) < len(splits):
        return TuningResult(best_params, trials, None)
    validation_indices = [split.validation_indices for split in splits]
    merged = inputs.merge_validation_predictions(zip(validation_indices, predictions, strict=True))
    return TuningResult(best_params, trials, merged)


class TrialEvaluator:
    """Scores parameters on the inner folds, and keeps the scores in a checkpoint file.

    A seeded study suggests the same parameters each time, so an interrupted study replays its trials from that file.
    """

    def __init__(
        self, learner: Learner, task: Task, splits: list[InnerSplit], metric: Metric, checkpoint_file: Path
    ) -> None:
        self.learner = learner
        self.task = task
        self.splits = splits
        self.metric = metric
        self.checkpoint_file = checkpoint_file
        self.start_time = self.last_save_time = perf_counter()
        self.scores: dict[str, float] = {}
        with suppress(OSError, ValueError):
            self.scores = json.loads(checkpoint_file.read_text(encoding="utf-8"))

    @property
    def elapsed_seconds(self) -> float:
        return perf_counter() - self.start_time

    def run_trial(self, trial: optuna.Trial, params: Params) -> _TrialOutcome:
        with record_warnings() as messages:
            try:
                outcome = self._evaluate_params(trial, params)
            except Exception as error:  # other parameters may work
                outcome = _TrialOutcome("failed", error=error)
        for message in messages:
            warnings.warn(f"in a tuning trial: {message}", BcbenchWarning, 1)
        return outcome

    def _evaluate_params(self, trial: optuna.Trial, params: Params) -> _TrialOutcome:
        """The score is the mean over the inner folds that define the metric."""
        fold_scores = []
        predictions: list[Array | None] = []
        for index, split in enumerate(self.splits):
            score_key = json.dumps([index, params], sort_keys=True)
            p = None
            if score_key not in self.scores:
                p, self.scores[score_key] = self._score_split(split, params)
                self._save_checkpoint()
            predictions.append(p)
            if math.isnan(self.scores[score_key]):
                continue
            fold_scores.append(self.scores[score_key])
            trial.report(float(np.mean(fold_scores)), index)
            if index < len(self.splits) - 1 and trial.should_prune():
                return _TrialOutcome("pruned", float(np.mean(fold_scores)))
        if not fold_scores:
            return _TrialOutcome("failed")
        return _TrialOutcome("complete", float(np.mean(fold_scores)), predictions)

    def _score_split(self, split: InnerSplit, params: Params) -> tuple[Array, float]:
        """Return the learner's output for one inner fold's validation rows, and its oriented score."""
        state = self.learner.fit(split.training, params)
        output = check_finite(np.asarray(self.learner.apply(state, split.x), float), self.learner)
        p = output
        if not self.learner.calibrated and not self.task.is_link_invariant(self.metric):
            p = self.task.apply_link(self.task.fit_link(self.learner, params, output, split.y), output)
        score = self.metric.compute(split.y, p, self.learner.predict_labels(state, p))
        return output, self.metric.orient_score(float(score))

    def _save_checkpoint(self) -> None:
        if perf_counter() - self.last_save_time <= _CHECKPOINT_INTERVAL_SECONDS:
            return
        with suppress(OSError):  # another run that shares the store may have just finished this step
            self.checkpoint_file.parent.mkdir(parents=True, exist_ok=True)
            partial_file = self.checkpoint_file.with_suffix(".partial")
            partial_file.write_text(json.dumps(self.scores), encoding="utf-8")
            partial_file.replace(self.checkpoint_file)
        self.last_save_time = perf_counter()


def _select_metric(task: Task, metric: Metric, splits: list[InnerSplit]) -> Metric:
    if any(task.is_metric_defined(metric, split.y) for split in splits):
        return metric
    fallback_name = task.fallback_metric.name.replace("_", " ")
    warnings.warn(f"no inner fold defines {metric.name}, so tuning used the {fallback_name}", BcbenchWarning, 1)
    return task.fallback_metric


def _create_study(space: SearchSpace, default_params: Params, trial_count: int, seed: int) -> optuna.Study:
    """Return a study whose first trial has the default parameters."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=min(10, 2 + trial_count // 3)),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=2),
    )
    study.enqueue_trial(
        {
            name: values.choices.index(default_params[name]) if isinstance(values, Choices) else default_params[name]
            for name, values in space.items()
        }
    )
    return study


def _suggest_params(trial: optuna.Trial, space: SearchSpace) -> Params:
    params = {}
    for name, values in space.items():
        if isinstance(values, Choices):  # by index, since Optuna's choices cannot be lists
            params[name] = values.choices[trial.suggest_categorical(name, range(len(values.choices)))]
        else:
            suggest = trial.suggest_int if values.is_integer else trial.suggest_float
            params[name] = suggest(name, values.low, values.high, log=values.log)
    return params


def _record_trial(params: Params, outcome: _TrialOutcome, metric: Metric) -> dict[str, Any]:
    error_message = None
    if outcome.state == "failed":
        undefined_message = f"{metric.name} is undefined in every inner fold"
        error_message = undefined_message if outcome.error is None else describe_error(outcome.error)
    score = None if math.isnan(outcome.score) else metric.orient_score(outcome.score)
    return {"params": params, "score": score, "state": outcome.state, "error": error_message}


def _subsample_rows(inputs: LearnerInputs, max_rows: int | None) -> Array:
    """Return about `max_rows` positions, in whole split groups, with the same fraction of each inner fold."""
    rows = inputs.rows
    strata = inputs.fold.task.get_strata(rows.y)
    selections = []
    for inner_fold in np.unique(inputs.fold_ids):
        positions = np.flatnonzero(inputs.fold_ids == inner_fold)
        fraction = (max_rows or len(rows)) / len(rows)
        selected = subsample(strata[positions], rows.split_group_ids[positions], fraction, inputs.fold.seed)
        selections.append(positions[selected] if len(selected) else positions)
    return np.sort(np.concatenate(selections)) if selections else np.arange(0)
