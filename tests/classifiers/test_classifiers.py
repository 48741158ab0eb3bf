import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from bcbench import BcbenchError
from bcbench.classifiers.margins import apply_platt, fit_platt
from bcbench.core.registry import REGISTRY, get_component_class
from bcbench.portable.predictors import Predictor
from bcbench.spec.load import load_spec
from tests.support import make_training

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X, Y = load_breast_cancer(return_X_y=True)
KINDS = [kind for kind in REGISTRY["classifier"] if kind not in ("head", "majority", "sklearn")]


def predict_odd_rows(kind, x=X, y=Y, **settings):
    """Fit on the even rows, and return the scores of the odd rows."""
    classifier = get_component_class("classifier", kind)(**settings)
    state = classifier.fit(make_training(x[::2], y[::2]), classifier.get_default_params(x.shape[1]))
    return classifier.apply(state, x[1::2])


@pytest.mark.parametrize("kind", KINDS)
def test_defaults_are_accurate_at_any_feature_scale(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scores = predict_odd_rows(kind, X * np.logspace(-3, 3, 30))
    assert roc_auc_score(Y[1::2], scores[:, 1] - scores[:, 0]) > (0.93 if kind == "decision_tree" else 0.97)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "settings",
    [
        {"kernel": kernel, "gamma": gamma, "C": 3}
        for kernel, gamma in [("rbf", 0.1), ("poly", "scale"), ("linear", 1), ("sigmoid", "auto")]
    ],
)
def test_the_precomputed_kernel_matches_the_library(settings):
    x, y = load_wine(return_X_y=True)
    reference = make_pipeline(StandardScaler(), SVC(**settings)).fit(x[::2], y[::2])
    np.testing.assert_allclose(
        predict_odd_rows("svm", x, y, **settings), reference.decision_function(x[1::2]), atol=1e-3
    )


def test_settings_reach_the_library():
    assert not np.allclose(
        predict_odd_rows("lightgbm", subsample=0.4, n_estimators=5),
        predict_odd_rows("lightgbm", subsample=1, n_estimators=5),
    )
    alias_scores = [
        predict_odd_rows("catboost", **{name: 5}, bootstrap_type="No") for name in ("iterations", "n_estimators")
    ]
    np.testing.assert_array_equal(*alias_scores)
    assert len(np.unique(predict_odd_rows("adaboost", n_estimators=1, max_depth=1)[:, 1])) == 2


@pytest.mark.parametrize("kind", ["logistic", "knn", "lda"])
def test_weights_move_the_decision_towards_the_rare_class(kind):
    rng = np.random.default_rng(0)
    y = (np.arange(1000) // 2 % 10 == 0).astype(int)
    x = rng.normal(size=(1000, 2)) + 0.7 * y[:, None]
    recall = [
        predict_odd_rows(kind, x, y, **settings).argmax(1)[y[1::2] == 1].mean()
        for settings in ({}, {"balance": "weights"})
    ]
    assert recall[1] > recall[0] + 0.25


def test_a_fold_with_one_class_predicts_it():
    classifier = get_component_class("classifier", "xgboost")()
    state = classifier.fit(make_training(X[:9], [2] * 9), {})
    assert classifier.apply(state, X[:2]).tolist() == [[0, 0, 1]] * 2


def test_platt_scaling_recovers_the_true_curve_and_never_reverses_a_ranking():
    rng = np.random.default_rng(0)
    margin = rng.normal(size=20_000)
    true_p = 1 / (1 + np.exp(1 - 2.5 * margin))
    y = (rng.random(len(true_p)) < true_p).astype(int)
    margins = np.column_stack([np.zeros_like(margin), margin])
    np.testing.assert_allclose(apply_platt(fit_platt(margins, y), margins)[:, 1], true_p, atol=0.02)
    assert roc_auc_score(y, apply_platt(fit_platt(margins, 1 - y), margins)[:, 1]) == roc_auc_score(y, margin)


@pytest.mark.parametrize("kind", ["xgboost", "lightgbm"])
@pytest.mark.parametrize("load", [load_breast_cancer, load_wine])
def test_trials_that_share_bins_predict_as_the_librarys_wrapper(kind, load):
    x, y = load(return_X_y=True)
    classifier = get_component_class("classifier", kind)()
    for trial_params, labels in [({}, y), ({"learning_rate": 0.3}, y), ({"max_bin": 8}, y), ({}, y[::-1].copy())]:
        params = classifier.get_default_params(x.shape[1]) | {"n_estimators": 8} | trial_params
        training = make_training(x, labels)
        core_state = classifier.fit(training, params)
        # `importance_type` changes no prediction, but only the wrapper accepts it.
        wrapper_state = classifier.fit(training, params | {"importance_type": "gain"})
        assert isinstance(core_state["estimator"], Predictor)
        assert not isinstance(wrapper_state["estimator"], Predictor)
        np.testing.assert_allclose(classifier.apply(core_state, x), classifier.apply(wrapper_state, x), atol=1e-6)


def test_the_auto_tree_count_grows_with_the_row_count():
    classifier = get_component_class("classifier", "xgboost")()
    x = np.random.default_rng(0).normal(size=(4000, 1))
    states = [
        classifier.fit(
            make_training(x[:row_count], (x[:row_count, 0] > 0).astype(int)), classifier.get_default_params(1)
        )
        for row_count in (100, 1600, 4000)
    ]
    assert [state["estimator"].booster.num_boosted_rounds() for state in states] == [60, 100, 150]
    assert [classifier.get_fitted_params(state)["n_estimators"] for state in states] == [60, 100, 150]


@pytest.mark.parametrize("kind", KINDS)
def test_common_settings_exist_in_the_library(kind):
    classifier = get_component_class("classifier", kind)()
    assert set(classifier.common_settings) <= set(classifier.list_parameter_names())


@pytest.mark.parametrize(("c", "l1_ratio"), [(0.05, 0), (4, 0), (0.05, 1), (0.05, 0.5), (1e12, 0)])
def test_logistic_minimises_c_times_the_loss_plus_the_penalty(c, l1_ratio):
    x = StandardScaler().fit_transform(X[:, :4])
    classifier = get_component_class("classifier", "logistic")(C=c, l1_ratio=l1_ratio, tol=1e-10)
    model = classifier.fit(make_training(x, Y), classifier.get_default_params(4))["estimator"]
    coefficients = model.coef_[0]
    is_nonzero = coefficients != 0
    likelihood_gradient = x.T @ (Y - model.predict_proba(x)[:, 1])
    penalty_gradient = ((1 - l1_ratio) * coefficients + l1_ratio * np.sign(coefficients)) / c
    assert likelihood_gradient[is_nonzero] == pytest.approx(penalty_gradient[is_nonzero], abs=0.01)
    assert (abs(likelihood_gradient[~is_nonzero]) <= l1_ratio / c).all()


def test_only_the_sklearn_kind_lists_a_user_class():
    assert get_component_class("classifier", "svm")().list_user_classes() == []
    assert get_component_class("classifier", "sklearn")(**{"class": "sklearn.svm.SVC"}).list_user_classes() == [SVC]


def test_logistic_rejects_alpha_in_favour_of_c():
    with pytest.raises(BcbenchError, match="Write C, which is 1 / alpha"):
        load_spec({"datasets": ["wdbc"], "classifiers": {"logistic": {"alpha": 1}}})
