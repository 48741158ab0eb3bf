import numpy as np
import pytest
from sklearn.metrics import roc_auc_score, roc_curve

from bcbench.classifiers.linear import Logistic
from bcbench.ensembles.context import Context, SpatialPredictions
from bcbench.ensembles.operating import Calibration, Threshold
from bcbench.ensembles.selection import Best, Greedy
from bcbench.ensembles.stack import Stack
from bcbench.ensembles.vote import Vote
from bcbench.metrics.classification import LogLoss
from tests.support import make_training

RNG = np.random.default_rng(0)
Y = (RNG.random(2000) < 0.3).astype(int)
NOISE = RNG.normal(size=(4, 2000))


def make_member_predictions(*logits):
    """Return probabilities of shape (row_count, member_count, 2) from each member's log-odds."""
    p = 1 / (1 + np.exp(-np.array(logits).T))
    return np.stack([1 - p, p], axis=-1)


def fit_learner(learner, x, y=Y, **training_fields):
    return learner.fit(make_training(x, y, **training_fields), learner.get_default_params(3))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"rule": "mean"}, 1.7 / 3),
        ({"rule": "product"}, 0.144 / (0.144 + 0.036)),
        ({"rule": "max"}, 0.9 / 1.5),
        ({"rule": "majority"}, 1 / 3),
        ({"rule": "mean", "weights": {"a": 2}}, 2.6 / 4),
        ({"rule": "majority", "members": ["c", "a", "b"], "weights": [1, 6, 1]}, 6 / 8),
    ],
)
def test_vote_rules_match_hand_calculations(settings, expected):
    vote = Vote(**settings).copy_with_members(["a", "b", "c"]).bind_members(["a", "b", "c"])
    p = vote.apply({}, np.array([[[0.1, 0.9], [0.6, 0.4], [0.6, 0.4]]]))
    assert p[0] == pytest.approx([1 - expected, expected], abs=1e-5)


def test_votes_handle_zero_probabilities_and_ties():
    assert Vote(rule="product").apply({}, np.array([[[0, 1], [1, 0], [0.2, 0.8]]]))[0] == pytest.approx([0.2, 0.8])
    assert Vote(rule="majority").apply({}, np.array([[[0.6, 0.4], [0.1, 0.9]]])).argmax() == 1


def test_a_stack_drops_the_weaker_of_the_most_correlated_pair():
    x = make_member_predictions(Y + NOISE[0], 1.3 * Y + NOISE[0], 0.5 * Y + NOISE[1], Y + NOISE[2])
    stack = Stack(meta=Logistic().copy_as_meta_learner(), keep=3)
    state = fit_learner(stack, x)
    assert state["kept"] == [1, 2, 3]
    np.testing.assert_allclose(state["correlation"], np.corrcoef(x[:, :, 1].T))
    assert roc_auc_score(Y, stack.apply(state, x)[:, 1]) > roc_auc_score(Y, x[:, 1, 1]) + 0.04


def test_selection_follows_the_metrics_direction():
    x = make_member_predictions(20 * (2 * Y - 1 + NOISE[0]), 2 * Y - 1.5 + 1.3 * NOISE[1], NOISE[2])
    assert fit_learner(Best(), x)["weights"].tolist() == [1, 0, 0]
    assert fit_learner(Best(), x, metric=LogLoss())["weights"].tolist() == [0, 1, 0]
    weights = fit_learner(Greedy(), make_member_predictions(Y + NOISE[0], Y + NOISE[1], NOISE[2]))["weights"]
    assert weights == pytest.approx([0.5, 0.5, 0], abs=0.11)


@pytest.mark.parametrize("target", ["balanced", {"sensitivity": 0.9}, {"specificity": 0.95}])
def test_a_threshold_is_the_best_point_of_the_roc_curve_that_meets_its_target(target):
    x = make_member_predictions(2 * Y - 2 + NOISE[0])
    threshold = Threshold(target=target)
    predicted = threshold.predict_labels(fit_learner(threshold, x), x[:, 0])
    sensitivity = predicted[Y == 1].mean()
    specificity = 1 - predicted[Y == 0].mean()
    false_positive_rates, true_positive_rates, _ = roc_curve(Y, x[:, 0, 1], drop_intermediate=False)
    if target == "balanced":
        assert sensitivity + specificity - 1 == pytest.approx((true_positive_rates - false_positive_rates).max())
    elif "sensitivity" in target:
        assert sensitivity >= 0.9
        assert specificity == pytest.approx(1 - false_positive_rates[true_positive_rates >= 0.9].min())
    else:
        assert specificity >= 0.95
        assert sensitivity == pytest.approx(true_positive_rates[false_positive_rates <= 0.05].max())


@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
def test_calibration_corrects_an_overconfident_model(method):
    true_logits = 2 * (2 * Y - 1 + NOISE[0]) + np.log(0.3 / 0.7)
    x = make_member_predictions(2 * true_logits + 1)
    calibration = Calibration(method=method)
    p = calibration.apply(fit_learner(calibration, x), x)
    assert np.abs(p - make_member_predictions(true_logits)[:, 0]).mean() < 0.025


def test_context_improves_spatially_correlated_labels_and_keeps_slides_independent():
    slide, row, column = np.mgrid[:5, :20, :20].reshape(3, -1)
    coordinates = np.column_stack([slide, 50.0 * row, 50.0 * column])
    is_positive_region = (row < 10) ^ (slide % 2 == 0)
    for y, min_auc_gain in ((is_positive_region.astype(int), 0.15), (Y, 0)):
        x = SpatialPredictions(make_member_predictions(y + NOISE[0])[:, 0], coordinates)
        state = fit_learner(Context(), x, y)
        smoothed = Context().apply(state, x)
        assert roc_auc_score(y, smoothed[:, 1]) >= roc_auc_score(y, x.p[:, 1]) + min_auc_gain
        np.testing.assert_allclose(Context().apply(state, x[slide == 2]), smoothed[slide == 2], atol=1e-3)
