"""A saved classifier holds no library object, and predicts as the estimator that it was converted from."""

from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest
from sklearn.datasets import make_classification

from bcbench.core.registry import REGISTRY, get_component_class
from bcbench.portable.archive import dump_state, load_state
from tests.support import make_training

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
CASES = [
    *((kind, {}) for kind in REGISTRY["classifier"] if kind not in ("head", "sklearn")),
    *(("mlp", {"activation": name}) for name in ("identity", "logistic", "tanh")),
    *(("sgd", {"loss": name}) for name in ("hinge", "modified_huber")),
    *(("svm", {"kernel": name, "coef0": 0.5}) for name in ("linear", "poly", "sigmoid")),
    ("lda", {"solver": "svd"}),
    ("knn", {"p": 1, "algorithm": "kd_tree"}),
    ("random_forest", {"class_weight": "balanced_subsample", "max_leaf_nodes": 6}),
    ("gradient_boosting", {"init": "zero"}),
    ("xgboost", {"booster": "gblinear"}),
    ("xgboost", {"booster": "dart", "missing": 0, "balance": "weights"}),
    ("lightgbm", {"boosting_type": "rf"}),
    ("lightgbm", {"linear_tree": True}),
    ("sklearn", {"class": "sklearn.svm.NuSVC", "nu": 0.2}),
    ("sklearn", {"class": "sklearn.svm.LinearSVC"}),
    ("sklearn", {"class": "sklearn.ensemble.AdaBoostClassifier"}),
]


def fit_classifier(kind, settings, class_count):
    x, y = make_classification(240, 6, n_informative=4, n_classes=class_count, random_state=0)
    x[:, 0] = x[:, 0].round()
    classifier = get_component_class("classifier", kind)(**settings).make_demo_version()
    state = classifier.fit(make_training(x[:160], y[:160]), classifier.get_default_params(6))
    return classifier, state, x


def assert_saved_state_is_equivalent(classifier, state, x):
    saved = classifier.save_state(state)
    assert b'"skops"' not in np.load(BytesIO(saved))["state"].tobytes()
    np.testing.assert_allclose(classifier.apply(classifier.load_state(saved), x), classifier.apply(state, x), atol=1e-6)


@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize(("kind", "settings"), CASES, ids=str)
def test_a_saved_classifier_predicts_as_the_fitted_one(kind, settings, class_count):
    assert_saved_state_is_equivalent(*fit_classifier(kind, settings, class_count))


@pytest.mark.parametrize(
    ("kind", "settings", "class_count"),
    [("gradient_boosting", {"loss": "exponential"}, 2), ("xgboost", {"objective": "multi:softmax"}, 3)],
)
def test_a_loss_specific_to_the_class_count_is_converted(kind, settings, class_count):
    assert_saved_state_is_equivalent(*fit_classifier(kind, settings, class_count))


def test_an_estimator_with_no_predictor_is_stored_with_skops():
    settings = {"class": "sklearn.gaussian_process.GaussianProcessClassifier"}
    classifier, state, x = fit_classifier("sklearn", settings, 2)
    np.testing.assert_array_equal(
        classifier.apply(classifier.load_state(classifier.save_state(state)), x), classifier.apply(state, x)
    )


def test_a_state_round_trips_with_its_types():
    state = {1: (None, True, np.float32(2)), "text": ["é", np.inf, np.array(["a", "bc"])]}
    assert repr(load_state(dump_state(state))) == repr(state)


def test_invalid_tree_indices_raise_instead_of_crashing():
    classifier, state, x = fit_classifier("decision_tree", {}, 2)
    trees = classifier.convert_state(state)["estimator"]
    changes = [{name: getattr(trees, name) + 10**6} for name in ("features", "children", "roots")]
    changes += [{"children": np.zeros_like(trees.children)}, {"thresholds": trees.thresholds[:1]}]
    for change in changes:
        with pytest.raises(ValueError, match="trees"):
            replace(trees, **change).predict_proba(x)
