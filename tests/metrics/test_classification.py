import numpy as np
import pytest
from sklearn import metrics as sk

from bcbench.metrics import BUILT_IN_METRICS, compute_scores, curves, resolve_metric_name
from bcbench.metrics.classification import Auc


def make_predictions(seed, class_count, row_count=120):
    """The logits are rounded, so that probabilities tie."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(row_count) % (class_count + 1) % class_count)
    p = np.exp((rng.normal(size=(row_count, class_count)) + np.eye(class_count)[y]).round())
    return y, p / p.sum(1, keepdims=True)


def compute_all_scores(y, p):
    return compute_scores(BUILT_IN_METRICS, y, p, p.argmax(1))


@pytest.mark.parametrize("class_count", [2, 3, 5])
@pytest.mark.parametrize("seed", range(3))
def test_every_metric_matches_scikit_learn(seed, class_count):
    y, p = make_predictions(seed, class_count)
    predicted = p.argmax(1)
    labels = [1] if class_count == 2 else range(class_count)

    def average_label_scores(function, compare=np.equal):
        return np.mean([function(compare(y, label), compare(predicted, label)) for label in labels])

    def average_probability_scores(function):
        return np.mean([function(y == label, p[:, label]) for label in labels])

    expected = {
        "accuracy": sk.accuracy_score(y, predicted),
        "balanced_accuracy": sk.balanced_accuracy_score(y, predicted),
        "precision": average_label_scores(sk.precision_score),
        "recall": average_label_scores(sk.recall_score),
        "specificity": average_label_scores(sk.recall_score, np.not_equal),
        "npv": average_label_scores(sk.precision_score, np.not_equal),
        "f1": average_label_scores(sk.f1_score),
        "auc": average_probability_scores(sk.roc_auc_score),
        "average_precision": average_probability_scores(sk.average_precision_score),
        "mcc": sk.matthews_corrcoef(y, predicted),
        "kappa": sk.cohen_kappa_score(y, predicted),
        "log_loss": sk.log_loss(y, p),
        "brier": average_probability_scores(sk.brier_score_loss),
    }
    assert compute_all_scores(y, p) == pytest.approx(expected)
    assert {name: metric.compute(y, p, predicted) for name, metric in BUILT_IN_METRICS.items()} == pytest.approx(
        expected
    )


def find_undefined_metrics(y, p):
    scores = compute_all_scores(np.array(y, int), np.array(p).reshape(-1, 2))
    return {name for name, score in scores.items() if np.isnan(score)}


def test_an_undefined_metric_is_nan_and_never_zero():
    assert find_undefined_metrics([0, 1], [[0.7, 0.3], [0.7, 0.3]]) == {"precision", "mcc"}
    defined_for_one_class = set(BUILT_IN_METRICS) - find_undefined_metrics([0, 0], [[0.7, 0.3], [0.2, 0.8]])
    assert defined_for_one_class == {"accuracy", "specificity", "log_loss", "brier"}
    assert find_undefined_metrics([], []) == set(BUILT_IN_METRICS)


def test_macro_averages_are_over_the_classes_present():
    y, p = make_predictions(0, 4)
    y[y == 2] = 0
    scores = compute_all_scores(y, p)
    assert scores["f1"] == pytest.approx(sk.f1_score(y, p.argmax(1), labels=[0, 1, 3], average="macro"))
    assert scores["auc"] == pytest.approx(np.mean([sk.roc_auc_score(y == label, p[:, label]) for label in (0, 1, 3)]))


def test_auc_uses_the_probabilities_and_accuracy_uses_the_predicted_labels():
    y = np.array([0, 0, 1, 1])
    p = np.array([[0.9, 0.1], [0.8, 0.2], [0.7, 0.3], [0.6, 0.4]])
    scores = compute_all_scores(y, p)
    assert (scores["auc"], scores["accuracy"]) == (1, 0.5)
    assert BUILT_IN_METRICS["accuracy"].compute(y, p, predicted=y) == 1


def test_compute_scores_calls_the_compute_of_a_subclass():
    class Gini(Auc):
        def compute(self, y, p, predicted):
            return 2 * super().compute(y, p, predicted) - 1

    y, p = make_predictions(0, 2)
    scores = compute_scores({"auc": Auc(), "gini": Gini()}, y, p, p.argmax(1))
    assert scores["gini"] == pytest.approx(2 * scores["auc"] - 1)


def test_spellings_and_aliases_resolve_to_a_name():
    raw_names = ["ROC-AUC", " Log Loss", "Sensitivity", "My Cost"]
    assert [resolve_metric_name(name) for name in raw_names] == ["auc", "log_loss", "recall", "my_cost"]


def test_curves_enclose_the_areas_that_they_are_labelled_with():
    y, p = make_predictions(0, 2, 600)
    outcomes = curves.BinaryOutcomes(y == 1, p[:, 1], np.array([300]))
    folds = [(y[rows], p[rows, 1]) for rows in (slice(300), slice(300, None))]
    for compute_curve, compute_expected_area in (
        (curves.compute_roc_curve, sk.roc_auc_score),
        (curves.compute_precision_recall_curve, sk.average_precision_score),
    ):
        x, heights, area = compute_curve(outcomes)
        assert area == pytest.approx(np.mean([compute_expected_area(*fold) for fold in folds]))
        assert np.trapezoid(heights, x) == pytest.approx(area, abs=0.005)


def test_net_benefit_and_calibration_match_a_manual_calculation():
    outcomes = curves.BinaryOutcomes(np.array([0, 1, 0, 1], bool), np.array([0.1, 0.3, 0.6, 0.8]), np.array([], int))
    assert curves.compute_net_benefit(outcomes, np.array([0.2, 0.5])) == pytest.approx([(2 - 0.25) / 4, 0])
    calibration = curves.compute_calibration_curve(outcomes, 2)
    assert np.array(calibration) == pytest.approx(np.array([[0.2, 0.7], [0.5, 0.5]]))
