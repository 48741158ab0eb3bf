import numpy as np
from sklearn.metrics import roc_auc_score

from bcbench.classifiers.gam import Gam
from bcbench.classifiers.linear import Logistic
from tests.support import make_training

RNG = np.random.default_rng(0)
X = RNG.normal(size=(2000, 4))
TRUE_P = 1 / (1 + np.exp(2 - 2 * X[:, 0] ** 2 - X[:, 1]))
Y = (RNG.random(2000) < TRUE_P).astype(int)


def predict_test_rows(model, y=Y):
    state = model.fit(make_training(X[:1000], y[:1000]), model.get_default_params(4))
    return model.apply(model.load_state(model.save_state(state)), X[1000:])


def test_gam_fits_a_nonlinear_effect_that_logistic_regression_cannot():
    p = predict_test_rows(Gam())[:, 1]
    assert np.abs(p - TRUE_P[1000:]).mean() < 0.06
    assert roc_auc_score(Y[1000:], p) > roc_auc_score(Y[1000:], predict_test_rows(Logistic())[:, 1]) + 0.15


def test_a_large_curvature_penalty_gives_logistic_regression():
    np.testing.assert_allclose(predict_test_rows(Gam(lam=1e12)), predict_test_rows(Logistic()), atol=1e-3)


def test_gam_is_additive_in_the_log_odds():
    model = Gam(balance="weights", n_knots=4)
    corners = np.array([[first, second, 0, 0] for first in (-1, 9) for second in (0.3, 2)])
    p = model.apply(model.fit(make_training(X, Y), model.get_default_params(4)), corners)
    low_low, low_high, high_low, high_high = np.log(p[:, 1] / p[:, 0])
    assert np.isclose(low_high - low_low, high_high - high_low, atol=1e-4)


def test_gam_separates_three_classes():
    y = np.digitize(np.abs(X[:, 0]), [0.4, 1.0])
    assert (predict_test_rows(Gam(lam=0.03), y).argmax(1) == y[1000:]).mean() > 0.9
