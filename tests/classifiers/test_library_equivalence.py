"""Each classifier gives the predictions of the library estimator that it is named after."""

import pkgutil

import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.validation import has_fit_parameter

from bcbench.core.registry import REGISTRY, get_component_class
from tests.support import make_training

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
KINDS = [kind for kind in REGISTRY["classifier"] if kind not in ("gam", "head", "majority", "sklearn")]
SEED = 7


def generate_rows(class_count):
    proportions = [0.85, 0.15] if class_count == 2 else [0.6, 0.25, 0.15]
    return make_classification(400, 8, n_informative=5, n_classes=class_count, weights=proportions, random_state=0)


def build_library_estimator(kind, implementation, params):
    """Build the class that a report would name, from the parameters that it would give."""
    params = dict(params)
    if kind == "logistic":
        params["alpha"] = 1 / params.pop("C")
    elif kind == "adaboost":
        params["estimator"] = DecisionTreeClassifier(
            **{name: params.pop(name) for name in ("max_depth", "max_features")}
        )
    if kind not in ("knn", "lda", "naive_bayes"):
        params["random_state"] = SEED
    runtime_params = {
        "catboost": {"verbose": False, "allow_writing_files": False, "thread_count": 1},
        "lightgbm": {"verbose": -1, "n_jobs": 1},
        "xgboost": {"n_jobs": 1},
    }
    return pkgutil.resolve_name(implementation)(**params, **runtime_params.get(kind, {}))


@pytest.mark.parametrize(("class_count", "balance"), [(2, None), (3, None), (2, "weights")])
@pytest.mark.parametrize("kind", KINDS)
def test_a_classifier_predicts_as_its_named_implementation(kind, class_count, balance):
    x, y = generate_rows(class_count)
    classifier = get_component_class("classifier", kind)(balance=balance).make_demo_version()
    params = classifier.get_default_params(x.shape[1])
    state = classifier.fit(make_training(x[:300], y[:300], seed=SEED), params)
    actual = classifier.apply(state, x[300:])
    estimator = build_library_estimator(kind, classifier.implementation, classifier.get_fitted_params(state) or params)
    if classifier.scaled:
        x = StandardScaler().fit(x[:300]).transform(x)
    weights = compute_sample_weight("balanced", y[:300])
    if balance is None:
        estimator.fit(x[:300], y[:300])
    elif has_fit_parameter(estimator, "sample_weight"):
        estimator.fit(x[:300], y[:300], sample_weight=weights)
    else:
        repeat_counts = np.diff(np.round(np.cumsum(weights / weights.min())), prepend=0).astype(int)
        rows = np.repeat(np.arange(300), repeat_counts)
        estimator.fit(x[rows], y[rows])
    expected = estimator.predict_proba(x[300:]) if classifier.calibrated else estimator.decision_function(x[300:])
    if expected.ndim == 1:
        actual = actual[:, 1]
    np.testing.assert_allclose(actual, expected, atol=1e-6 if classifier.calibrated else 2e-3)


@pytest.mark.parametrize("weights", ["distance", "uniform"])
@pytest.mark.parametrize("neighbor_count", [1, 4, 50])
@pytest.mark.parametrize("decimals", [0, 6], ids=["tied distances", "distinct distances"])
def test_the_shared_neighbor_search_predicts_as_the_library(decimals, neighbor_count, weights):
    x, y = generate_rows(3)
    x = x[:, :3].round(decimals)
    x[300:305] = x[:5]
    classifier = get_component_class("classifier", "knn")(n_neighbors=neighbor_count, weights=weights)
    state = classifier.fit(make_training(x[:300], y[:300]), classifier.get_default_params(3))
    scaled = (x - state["mean"]) / state["scale"]
    expected = KNeighborsClassifier(neighbor_count, weights=weights, algorithm="brute").fit(scaled[:300], y[:300])
    assert "training_rows" in state
    np.testing.assert_allclose(classifier.apply(state, x[300:]), expected.predict_proba(scaled[300:]), atol=1e-6)


def test_xgboost_scores_a_zero_as_a_low_value_and_not_as_missing():
    rng = np.random.default_rng(0)
    marker = rng.integers(1, 100, 600)
    x = np.column_stack([marker, rng.random((600, 5)) < 0.05]).astype(float)
    classifier = get_component_class("classifier", "xgboost")()
    state = classifier.fit(make_training(x, (marker > 50).astype(int)), classifier.get_default_params(6))
    p_at_zero, p_at_one, p_at_high = classifier.apply(state, np.outer([0, 1, 95], np.eye(6)[0]))[:, 1]
    assert p_at_zero == p_at_one < 0.1
    assert p_at_high > 0.9
