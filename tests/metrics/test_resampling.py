import numpy as np
import pytest
from scipy.stats import binomtest

from bcbench.core.metric import Metric
from bcbench.metrics import BUILT_IN_METRICS, REPORTED_METRICS
from bcbench.metrics.base import HeldOutPredictions
from bcbench.metrics.intervals import IntervalEstimator, compute_auc_bounds
from bcbench.metrics.resampling import bootstrap_score, estimate_score
from bcbench.stats.resampling import MAX_COARSE_BLOCK_COUNT, ResamplingDesign


def make_predictions(class_count=2, patient_count=40, samples_per_patient=6, fold_count=2, **design_options):
    """Each patient has samples of several classes, with correlated errors."""
    rng = np.random.default_rng(0)
    units = np.repeat(np.arange(patient_count), samples_per_patient)
    y = rng.integers(class_count, size=len(units))
    signal = np.eye(class_count)[y] * rng.normal(1, 1, patient_count)[units, None]
    p = np.exp(signal + rng.normal(size=(len(y), class_count)))
    folds = units * fold_count // patient_count
    test_fraction = 1 / max(fold_count, 2)
    design = ResamplingDesign(np.zeros_like(y), folds, units, y, class_count, test_fraction, units, **design_options)
    return HeldOutPredictions(design, y, p / p.sum(1, keepdims=True), p.argmax(1))


def make_holdout(y, p, predicted, units=None, groups=None):
    zeros = np.zeros_like(y)
    design = ResamplingDesign(zeros, zeros, np.arange(len(y)) if units is None else units, y, 2, 0.3, groups)
    return HeldOutPredictions(design, y, p, predicted)


def compute_interval(metric_name, predictions):
    metric = BUILT_IN_METRICS[metric_name]
    return IntervalEstimator(predictions, 0.05).compute_interval(metric, estimate_score(metric, predictions))


def recompute_score(metric, predictions, rows):
    """Return the mean over folds of the score on `rows`, without the sums."""
    folds = predictions.design.by_fold.row_parts[rows]
    arrays = predictions.y[rows], predictions.p[rows], predictions.predicted[rows]
    return np.mean([metric.compute(*(array[folds == fold] for array in arrays)) for fold in np.unique(folds)])


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("metric_name", BUILT_IN_METRICS)
def test_the_jackknife_equals_recomputing_without_each_patient(metric_name, class_count):
    metric = BUILT_IN_METRICS[metric_name]
    predictions = make_predictions(class_count)
    estimate = estimate_score(metric, predictions)
    units = predictions.design.row_blocks
    replicates = np.array([recompute_score(metric, predictions, units != patient) for patient in range(40)])
    expected = (replicates - replicates.mean()) * np.sqrt(39 / 40)
    tolerance = 0.12 if metric.is_rank_based else 1e-9  # their sums are a first-order approximation
    assert estimate.value == pytest.approx(recompute_score(metric, predictions, slice(None)))
    assert np.linalg.norm(estimate.deviations - expected) < tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize("metric_name", ["f1", "brier", "auc", "average_precision"])
def test_the_bootstrap_equals_recomputing_for_each_resample_of_patients(metric_name):
    metric = BUILT_IN_METRICS[metric_name]
    predictions = make_predictions(fold_count=1)
    design = predictions.design
    row_counts = design.bootstrap_counts[design.row_blocks, :100].astype(int)
    resamples = [np.repeat(np.arange(240), counts) for counts in row_counts.T]
    expected = np.array([recompute_score(metric, predictions, rows) for rows in resamples])
    tolerance = 0.2 if metric.is_rank_based else 1e-9
    assert (bootstrap_score(metric, predictions)[:100] - expected).std() < tolerance * expected.std()


def test_a_metric_without_sums_gets_a_similar_standard_error_from_a_bounded_number_of_calls():
    calls = []

    class HitRate(Metric):
        def compute(self, y, p, predicted):
            calls.append(len(y))
            return np.mean(y == predicted)

    predictions = make_predictions(patient_count=3000)
    actual = estimate_score(HitRate(), predictions)
    expected = estimate_score(BUILT_IN_METRICS["accuracy"], predictions)
    assert len(calls) == 2 * (MAX_COARSE_BLOCK_COUNT + 1)
    assert actual.value == expected.value
    assert np.linalg.norm(actual.deviations) == pytest.approx(np.linalg.norm(expected.deviations), rel=0.15)


def test_copies_of_each_patients_samples_do_not_narrow_an_interval():
    original = make_predictions(samples_per_patient=1, patient_count=100, fold_count=1)

    def compute_bounds(copy_count, has_patient_ids):
        rows = np.repeat(np.arange(100), copy_count)
        units = rows if has_patient_ids else None
        return compute_interval(
            "auc", make_holdout(original.y[rows], original.p[rows], original.predicted[rows], units)
        )

    assert compute_bounds(25, True) == pytest.approx(compute_bounds(1, True))
    assert np.ptp(compute_bounds(25, False)) == pytest.approx(np.ptp(compute_bounds(1, True)) / 5, rel=0.1)


def test_leave_one_out_pools_and_a_constant_model_scores_chance():
    y = np.arange(30) % 3 // 2
    zeros = np.zeros_like(y)
    prior = (y.sum() - y) / 29
    p = np.c_[1 - prior, prior]
    assert BUILT_IN_METRICS["auc"].compute(y, p, zeros) == 0
    design = ResamplingDesign(zeros, np.arange(30), np.arange(30), y, 2, 1 / 30)
    predictions = HeldOutPredictions(design, y, p, zeros, is_constant=True)
    auc, precision, accuracy = (
        estimate_score(BUILT_IN_METRICS[name], predictions) for name in ("auc", "average_precision", "accuracy")
    )
    assert (auc.value, auc.is_pooled, accuracy.is_pooled) == (0.5, True, False)
    assert precision.value == pytest.approx(1 / 3)
    assert np.linalg.norm(accuracy.deviations) == pytest.approx(y.std(ddof=1) / np.sqrt(30))


def test_the_patient_score_weights_patients_equally():
    patients = np.array([0, 0, 0, 0, 1])
    y = np.array([0, 0, 0, 0, 1])
    predictions = make_holdout(y, np.full((5, 2), 0.5), np.array([0, 0, 0, 1, 0]), patients, patients)
    assert estimate_score(REPORTED_METRICS["patient_score"], predictions).value == (3 / 4 + 0) / 2


def test_a_perfect_score_has_an_interval():
    y = np.arange(20) % 2
    # Clopper-Pearson, 10 of 10
    assert compute_interval("recall", make_holdout(y, np.eye(2)[y], y)) == pytest.approx((0.6915, 1), abs=1e-4)


@pytest.mark.parametrize(("repeat_count", "fold_count"), [(1, 1), (1, 5), (5, 2)])
def test_two_correct_positive_predictions_give_the_exact_bound(repeat_count, fold_count):
    units = np.tile(np.argsort(np.arange(200) % fold_count, kind="stable"), repeat_count)
    y = (units < 100).astype(int)
    predicted = (units < 2).astype(int)
    design = ResamplingDesign(np.arange(len(y)) // 200, units % fold_count, units, y, 2, 0.5)
    predictions = HeldOutPredictions(design, y, np.eye(2)[predicted], predicted)
    assert compute_interval("precision", predictions) == pytest.approx((0.025**0.5, 1))


@pytest.mark.parametrize("metric_name", ["precision", "recall", "specificity", "npv", "accuracy"])
def test_the_interval_of_a_proportion_contains_clopper_and_pearsons(metric_name):
    y = np.repeat([1, 1, 0, 0], [7, 1, 2, 90])
    predicted = np.repeat([1, 0, 1, 0], [7, 1, 2, 90])
    counts = {"precision": (7, 9), "recall": (7, 8), "specificity": (90, 92), "npv": (90, 91), "accuracy": (97, 100)}
    exact = binomtest(*counts[metric_name]).proportion_ci()
    low, high = compute_interval(metric_name, make_holdout(y, np.eye(2)[predicted], predicted))
    assert exact.low - 0.12 < low <= exact.low + 1e-9 and exact.high - 1e-9 <= high <= 1


def test_auc_bounds_solve_newcombes_equation():
    for theta in compute_auc_bounds(0.9, 8, 150, 0.05):
        variance = theta * (1 - theta) * (1 + 78 * (1 - theta) / (2 - theta) + 78 * theta / (1 + theta)) / (8 * 150)
        assert abs(0.9 - theta) == pytest.approx(1.959964 * variance**0.5)


def test_blocks_of_many_units_preserve_the_standard_error():
    auc = BUILT_IN_METRICS["auc"]
    options = {"patient_count": 4000, "samples_per_patient": 1}
    expected = np.linalg.norm(estimate_score(auc, make_predictions(**options)).deviations)
    deviations = estimate_score(auc, make_predictions(**options, max_block_count=500)).deviations
    assert (len(deviations), np.linalg.norm(deviations)) == (500, pytest.approx(expected, rel=0.1))
