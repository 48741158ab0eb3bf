"""The figures in docs/statistics.md: pytest -s tests/acceptance/test_verdict_simulation.py"""

import numpy as np
import pytest

from tests.report.simulation import Scenario, SimulatedStudy, measure_coverage, measure_error_rates, measure_power

NULL_SCENARIOS = {
    "5x2, 2 models": Scenario(models=2),
    "5x2": Scenario(),
    "5x2, 54 models": Scenario(models=54),
    "5x2, 24 patients": Scenario(patients=24),
    "5x2, 30 features": Scenario(features=30),
    "5x2, no signal": Scenario(signal=0),
    "5x2, no signal, 500 patients": Scenario(signal=0, patients=500),
    "5x2, AUC 0.97": Scenario(signal=2.8),
    "5x2, accuracy": Scenario(metric="accuracy"),
    "5 folds": Scenario(repeats=1, folds=5),
    "5 folds, no signal": Scenario(repeats=1, folds=5, signal=0),
    "5 folds, unstable fits, 500 patients": Scenario(repeats=1, folds=5, jitter=0.4, patients=500),
    "leave one patient out": Scenario(repeats=1, folds=60),
    "leave one patient out, no signal": Scenario(repeats=1, folds=60, signal=0),
    "one holdout": Scenario(repeats=1, folds=1),
    "one holdout, AUC 0.97": Scenario(repeats=1, folds=1, signal=2.8),
    "one holdout, 200 patients": Scenario(repeats=1, folds=1, patients=200),
    "one holdout, 1500 patients": Scenario(repeats=1, folds=1, patients=1500),
    "5x2, 8 positives of 160": Scenario(patients=160, prevalence=0.05, clustered=False),
}
RARE_CLASS_OPTIONS = {"models": 2, "shared": 0, "prevalence": 0.05, "uses_prior": True}
LAYOUTS = {
    "5x2": {"patients": 160},
    "5 folds": {"patients": 160, "repeats": 1, "folds": 5},
    "one holdout": {"patients": 540, "repeats": 1, "folds": 1},
}


@pytest.mark.parametrize("name", NULL_SCENARIOS)
def test_false_positives_are_rare_and_intervals_cover(name):
    rates = measure_error_rates(NULL_SCENARIOS[name], 1000, seed=1)
    print(f"\n{name}:", ", ".join(f"{measure} {rate:.1%}" for measure, rate in rates.items()))
    assert rates["verdict"] <= 0.05
    assert max(rates["friedman"], rates["nemenyi"]) <= 0.1
    assert min(rates["covers fitted"], rates["covers expected"]) >= 0.9


@pytest.mark.parametrize("clustered", [False, True])
@pytest.mark.parametrize("signal", [1.3, 2.6])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_metrics_interval_covers_with_eight_positive_patients(layout, signal, clustered):
    coverage = measure_coverage(
        Scenario(**RARE_CLASS_OPTIONS, **LAYOUTS[layout], signal=signal, clustered=clustered), 500, seed=1
    )
    rates = {metric: rate for metric, (rate, _) in coverage.items()}
    worst = min(rates, key=rates.get)
    print(f"\n{layout}, signal {signal}, {clustered=}: AUC {rates['auc']:.1%}, worst {worst} {rates[worst]:.1%}")
    assert rates[worst] >= 0.9


@pytest.mark.parametrize(("patients", "shared"), [(140, 0.9), (500, 0.9)])
def test_friedman_finds_a_real_gap(patients, shared):
    rng = np.random.default_rng(1)
    extra_signals = np.geomspace(0.1, 2.5, 12)
    outcomes = []
    for _ in range(200):
        study = SimulatedStudy(Scenario(patients=patients, shared=shared), rng)
        for extra_signal in extra_signals:
            [better_model], [true_score] = study.fit([0], study.scenario.signal + extra_signal)
            study.models[0] = better_model
            outcomes.append((true_score - study.true_scores[1:].mean(), study.rank_models().p < 0.05))
    gaps, rates = np.reshape(outcomes, (200, len(extra_signals), 2)).mean(0).T
    print(f"\nFriedman, {patients} patients: gap {np.interp(0.8, np.maximum.accumulate(rates), gaps):.3f}")
    assert rates.max() >= 0.8


@pytest.mark.parametrize("models", [2, 6, 54])
@pytest.mark.parametrize(("patients", "shared"), [(60, 0.9), (140, 0.9), (140, 0.5), (500, 0.9)])
def test_a_real_gap_is_found(models, patients, shared):
    extra_signals = np.geomspace(3, 45, 14) * np.sqrt((1 - shared) / patients) * 1.5
    gaps, all_others, one_other = measure_power(Scenario(models, patients, shared=shared), extra_signals, 200, seed=1)
    detectable_gaps = [
        np.interp(0.8, np.maximum.accumulate(rates), gaps, np.nan, np.nan) for rates in (one_other, all_others)
    ]
    print(
        f"\n{models} models, {patients} patients, {shared:.0%} shared: gaps (one, all) {np.round(detectable_gaps, 3)}"
    )
    # Holm's correction over the 1,431 pairs of 54 models limits the power with 60 patients to just under 80%.
    min_power = 0.75 if (models, patients) == (54, 60) else 0.8
    assert one_other.max() >= min_power
