"""Simulated studies with known true scores, analysed by the report's code.

Patients have one class and one or several samples. Half of the noise in each feature belongs to the patient, and a
part is common to all models. Each model is a nearest-centroid classifier on its own features, refitted in each
fold, so the simulation includes the variance of training and the overlap of folds.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, ndtr

from bcbench.core.experiments import ExperimentKey
from bcbench.metrics import BUILT_IN_METRICS
from bcbench.metrics.base import HeldOutPredictions
from bcbench.metrics.intervals import IntervalEstimator
from bcbench.metrics.resampling import estimate_score, score_blocks
from bcbench.report.analysis.blocks import assign_blocks
from bcbench.report.analysis.comparisons import compare_models, rank_leaderboard
from bcbench.report.analysis.scoring import LeaderboardScores, ModelScores, compute_test_inputs
from bcbench.report.analysis.verdict import assign_standings
from bcbench.results.records import ExperimentRecord, ProtocolRecord
from bcbench.spec.report import ReportSpec
from bcbench.stats.resampling import ResamplingDesign
from tests.report.synthetic_results import draw_folds

SETTINGS = ReportSpec()
NORMAL_GRID = np.linspace(-9, 9, 721)
MAX_COVERAGE_MODELS = 6


@dataclass(frozen=True)
class Scenario:
    models: int = 6
    patients: int = 60
    repeats: int = 5
    folds: int = 2
    """1 is a 30% holdout."""
    features: int = 5
    signal: float = 1.3
    shared: float = 0.5
    """The proportion of the noise variance that all models have in common."""
    jitter: float = 0.0
    """Noise in each fit's weights, as from a network's seed."""
    metric: str = "auc"
    prevalence: float = 0.35
    clustered: bool = True
    """False gives each patient one sample."""
    uses_prior: bool = False
    """Adds the log prior odds to each margin, so that a rare class is seldom predicted."""

    @property
    def protocol(self):
        test_fraction = 1 / self.folds if self.folds > 1 else 0.3
        layout = {"repeats": self.repeats, "folds": self.folds, "test_fraction": test_fraction}
        return ProtocolRecord(
            dataset="d", name="p", scheme="folds", grouped=True, inner=3, trials=0, digest="", **layout
        )


class SimulatedStudy:
    def __init__(self, scenario, rng):
        self.scenario = scenario
        self.rng = rng
        self.metric = BUILT_IN_METRICS[scenario.metric]
        patient_count = scenario.patients
        extra_sample_counts = rng.poisson(5 * rng.lognormal(-0.125, 0.5, patient_count))
        units = np.repeat(np.arange(patient_count), 1 + extra_sample_counts if scenario.clustered else 1)
        self.y = (units < round(scenario.prevalence * patient_count)).astype(int)

        def draw_noise(model_count):
            shape = model_count, scenario.features
            patient_noise = rng.normal(size=(patient_count, *shape))[units]
            return (patient_noise + rng.normal(size=(len(units), *shape))) / np.sqrt(2)

        common_noise = np.sqrt(scenario.shared) * draw_noise(1)
        self.noise = common_noise + np.sqrt(1 - scenario.shared) * draw_noise(scenario.models)
        self.test_masks, fold_ids = draw_folds(self.y, units, scenario.repeats, scenario.folds, rng)
        fold_indices, samples = np.nonzero(self.test_masks)
        self.test_y = self.y[samples]
        test_fraction = scenario.protocol.test_fraction
        self.design = ResamplingDesign(*fold_ids[fold_indices].T, units[samples], self.test_y, 2, test_fraction)
        self.blocks = assign_blocks(self.design)
        self.models, self.true_scores = self.fit(range(scenario.models), scenario.signal)

    def fit(self, model_indices, signal):
        """Return the scores of these models, and the true score of each: the mean over its fitted folds."""
        scenario = self.scenario
        shift = signal / np.sqrt(scenario.features)
        x = self.noise[:, list(model_indices)] + shift * (self.y[:, None, None] - 0.5)
        intercept = logit(scenario.prevalence) if scenario.uses_prior else 0
        margins = []
        fold_true_scores = []
        for is_test in self.test_masks:
            negative_mean, positive_mean = (x[~is_test & (self.y == label)].mean(0) for label in (0, 1))
            centre = (positive_mean + negative_mean) / 2
            weights = positive_mean - negative_mean
            weights += self.rng.normal(0, scenario.jitter, weights.shape)
            margins.append(((x[is_test] - centre) * weights).sum(2) + intercept)
            means = np.outer([-0.5, 0.5], shift * weights.sum(1)) - (centre * weights).sum(1) + intercept
            fold_true_scores.append(compute_true_scores(means, np.linalg.norm(weights, axis=1), scenario.prevalence))
        models = []
        self.predictions = []
        for index, p in zip(model_indices, expit(np.concatenate(margins).T), strict=True):
            predictions = HeldOutPredictions(self.design, self.test_y, np.c_[1 - p, p], (p > 0.5).astype(int))
            key = ExperimentKey("d", "p", "f", str(index))
            record = ExperimentRecord(key=key, family="classifier", kind="centroid")
            estimate = estimate_score(self.metric, predictions)
            block_scores = score_blocks(self.metric, predictions, self.blocks, estimate.is_pooled)
            test_inputs = compute_test_inputs(predictions, self.metric)
            models.append(ModelScores(record, estimate, {}, {}, test_inputs, block_scores))
            self.predictions.append(predictions)
        self.true_scores_by_metric = {
            name: np.mean([scores[name] for scores in fold_true_scores], 0) for name in BUILT_IN_METRICS
        }
        return models, self.true_scores_by_metric[scenario.metric]

    def rank_models(self):
        return rank_leaderboard(self._make_leaderboard(self.models))

    def compare_models(self, models):
        """Return the standing of each of `models`, by name, and the tests."""
        scores = self._make_leaderboard(sorted(models, key=lambda model: -model.estimate.value))
        comparisons = compare_models(scores, SETTINGS)
        standings = assign_standings(scores, comparisons, SETTINGS.alpha)
        return {key.model: standing for key, standing in standings.items()}, comparisons

    def _make_leaderboard(self, models):
        return LeaderboardScores(self.scenario.protocol, None, self.metric, [], self.design, models, {})


def compute_true_scores(means, sd, prevalence):
    """Return every metric in the population, for normal margins with `means` (shape (2, model_count)) and `sd`."""
    priors = np.array([1 - prevalence, prevalence])[:, None]
    recalls = ndtr(np.array([-1, 1])[:, None] * means / sd)
    true_negative, true_positive = priors * recalls
    false_positive, false_negative = priors * (1 - recalls)
    positive_rate = true_positive + false_positive
    covariance = true_positive - positive_rate * prevalence
    margins = means[:, :, None] + sd[:, None] * NORMAL_GRID
    density = np.exp(-(NORMAL_GRID**2) / 2) / np.exp(-(NORMAL_GRID**2) / 2).sum()
    signed_margins = np.array([-1, 1])[:, None, None] * margins
    mass_above = priors[:, :, None] * ndtr((means[:, :, None] - margins[1]) / sd[:, None])
    return {
        "accuracy": true_positive + true_negative,
        "balanced_accuracy": recalls.mean(0),
        "precision": true_positive / positive_rate,
        "recall": recalls[1],
        "specificity": recalls[0],
        "npv": true_negative / (true_negative + false_negative),
        "f1": 2 * true_positive / (positive_rate + prevalence),
        "auc": ndtr((means[1] - means[0]) / sd / np.sqrt(2)),
        "average_precision": (mass_above[1] / mass_above.sum(0)) @ density,
        "mcc": covariance / np.sqrt(positive_rate * (1 - positive_rate) * prevalence * (1 - prevalence)),
        "kappa": 2 * covariance / (positive_rate * (1 - prevalence) + prevalence * (1 - positive_rate)),
        "log_loss": (priors * (np.logaddexp(0, -signed_margins) @ density)).sum(0),
        "brier": (priors * (expit(-signed_margins) ** 2 @ density)).sum(0),
    }


def measure_coverage(scenario, study_count, seed=0, metrics=BUILT_IN_METRICS):
    """Return, for each metric, how often its interval contains a fitted model's true score, and its mean width.

    The key of each of `metrics` is the name of the built-in metric that it equals.
    """
    rng = np.random.default_rng(seed)
    outcomes = {name: [] for name in metrics}
    for _ in range(study_count):
        study = SimulatedStudy(scenario, rng)
        for index, predictions in enumerate(study.predictions):
            estimator = IntervalEstimator(predictions, SETTINGS.alpha)
            for name, metric in metrics.items():
                low, high = estimator.compute_interval(metric, estimate_score(metric, predictions))
                if not np.isnan(low):
                    outcomes[name].append((low <= study.true_scores_by_metric[name][index] <= high, high - low))
    return {name: tuple(np.mean(values, 0)) for name, values in outcomes.items()}


def measure_error_rates(scenario, study_count, seed=0):
    """With equally good models, return how often each test rejects, and how often intervals cover the true scores."""
    rng = np.random.default_rng(seed)
    alpha = SETTINGS.alpha
    rejections = defaultdict(list)
    intervals = []
    true_scores = []
    for _ in range(study_count):
        study = SimulatedStudy(scenario, rng)
        standings, comparisons = study.compare_models(study.models)
        rejections["verdict"].append("behind" in standings.values())
        ranks = study.rank_models()
        rejections["friedman"].append(ranks is not None and ranks.p < alpha)
        rejections["nemenyi"].append(
            ranks is not None and np.ptp(ranks.mean) > ranks.compute_critical_difference(alpha)
        )
        for comparison in comparisons[1:]:
            rejections[comparison.test].append((comparison.p_holm[: scenario.models - 1] < alpha).any())
        for model, predictions in zip(study.models[:MAX_COVERAGE_MODELS], study.predictions, strict=False):
            intervals.append(IntervalEstimator(predictions, alpha).compute_interval(study.metric, model.estimate))
        true_scores += list(study.true_scores[:MAX_COVERAGE_MODELS])
    lows, highs = np.array(intervals).T
    targets = {"covers fitted": np.array(true_scores), "covers expected": np.mean(true_scores)}
    rates = {name: np.mean(outcomes) for name, outcomes in rejections.items()}
    return rates | {name: np.mean((lows <= target) & (target <= highs)) for name, target in targets.items()}


def measure_power(scenario, extra_signals, study_count, seed=0):
    """Give one model each of `extra_signals`.

    Returns:
        For each signal: the model's true advantage, how often it is significantly better than all other models, and
        how often it is significantly better than a given one.
    """
    rng = np.random.default_rng(seed)
    outcomes = []
    for _ in range(study_count):
        study = SimulatedStudy(scenario, rng)
        for extra_signal in extra_signals:
            [better_model], [true_score] = study.fit([0], scenario.signal + extra_signal)
            standings, _ = study.compare_models([better_model, *study.models[1:]])
            is_best = standings["0"] == "leader"
            advantage = true_score - study.true_scores[1:].mean()
            outcomes.append(
                (advantage, is_best and "tied" not in standings.values(), is_best and standings["1"] == "behind")
            )
    return np.array(outcomes).reshape(study_count, len(extra_signals), 3).mean(0).T
