"""A library's setting takes effect as that library documents it, or `plan` and `check` reject it."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.datasets import load_iris, make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import bcbench
from bcbench import BcbenchError
from bcbench.core.registry import get_component_class
from bcbench.spec.load import load_spec
from tests.support import make_training, run_engine

X, Y = make_classification(600, 6, n_informative=3, weights=[0.9], class_sep=0.4, flip_y=0, random_state=3)


def write_table(directory, x, labels):
    """Write a CSV file, and return its dataset entry."""
    pd.DataFrame(x).add_prefix("f").assign(label=labels).to_csv(directory / "t.csv", index=False)
    return {"source": "table", "path": str(directory / "t.csv"), "label": "label"}


def run_table(directory, x, labels, classifiers, dataset_settings=None, trial_count=0):
    spec = {
        "datasets": {"t": write_table(directory, x, labels) | (dataset_settings or {})},
        "protocols": {"p": {"split": {"holdout": 0.5}}},
        "classifiers": classifiers,
        "tuning": {"trials": trial_count},
    }
    return run_engine(spec, directory)


def get_test_mask(predictions, row_count):
    return np.isin(np.arange(1, row_count + 1), np.array(predictions.sample.to_pylist(), int))


def compute_probabilities(kind, **settings):
    classifier = get_component_class("classifier", kind)(**settings)
    return classifier.apply(classifier.fit(make_training(X, Y), classifier.get_default_params(X.shape[1])), X)


@pytest.mark.parametrize(
    "classifier",
    [
        {"kind": "logistic"},
        {"kind": "sklearn", "class": "sklearn.linear_model.LogisticRegression", "standardise": True},
    ],
)
def test_class_weight_names_a_class_by_its_label(tmp_path, classifier):
    labels = 2 - Y  # the rare class is labelled 1, and has index 0
    result = run_table(
        tmp_path, X, labels, {"m": classifier | {"class_weight": {1: 10}}}, dataset_settings={"positive": 2}
    )
    predictions = result.read_predictions("m")
    is_test = get_test_mask(predictions, len(X))
    expected = make_pipeline(StandardScaler(), LogisticRegression(class_weight={1: 10})).fit(
        X[~is_test], labels[~is_test]
    )
    np.testing.assert_allclose(predictions.p, expected.predict_proba(X[is_test]), atol=1e-6)


def test_per_class_settings_follow_their_labels_when_a_fold_lacks_a_class():
    x, y = load_iris(return_X_y=True)
    classifier = get_component_class("classifier", "naive_bayes")(priors={"low": 0.5, "high": 0.1, "log": 0.4})
    classifier = classifier.bind_classes(("low", "log", "high"))
    state = classifier.fit(make_training(x[y > 0], y[y > 0]), classifier.get_default_params(4))
    assert state["estimator"].class_prior_ == pytest.approx([0.8, 0.2])


@pytest.mark.parametrize(
    ("settings", "class_weight"),
    [
        ({"balance": "weights"}, "balanced"),
        ({"balance": "undersample"}, "balanced"),
        ({"balance": "smote"}, "balanced"),
        ({"class_weight": "balanced"}, "balanced"),
        ({"class_weight": {1: 10}}, {1: 10}),
    ],
)
def test_platt_scaling_keeps_an_svms_class_weights(tmp_path, settings, class_weight):
    result = run_table(
        tmp_path, X, Y, {"svm": {"kernel": "linear"} | settings, "unweighted": {"kind": "svm", "kernel": "linear"}}
    )
    is_test = get_test_mask(result.read_predictions("svm"), len(X))
    reference = make_pipeline(StandardScaler(), SVC(kernel="linear", C=0.5, class_weight=class_weight))
    expected = recall_score(Y[is_test], reference.fit(X[~is_test], Y[~is_test]).predict(X[is_test]))
    assert result.compute_score("unweighted", "recall") < 0.2 and expected > 0.5
    tolerance = 0.15 if settings.get("balance") in ("undersample", "smote") else 1e-9  # those train on other rows
    assert result.compute_score("svm", "recall") == pytest.approx(expected, abs=tolerance)


def test_a_weighted_svm_matches_the_library_on_three_classes(tmp_path):
    x, y = make_classification(400, 6, n_informative=4, n_classes=3, class_sep=0.6, random_state=0)
    predictions = run_table(tmp_path, x, y, {"svm": {"class_weight": {2: 10}}}).read_predictions("svm")
    is_test = get_test_mask(predictions, len(x))
    reference = make_pipeline(StandardScaler(), SVC(gamma=1 / 6, class_weight={2: 10}, break_ties=True))
    np.testing.assert_array_equal(predictions.predicted, reference.fit(x[~is_test], y[~is_test]).predict(x[is_test]))


def test_a_dummy_classifiers_constant_is_a_label(tmp_path):
    dummy = {"kind": "sklearn", "class": "sklearn.dummy.DummyClassifier", "strategy": "constant", "constant": 1}
    predictions = run_table(tmp_path, X, np.arange(len(X)) % 3 + 1, {"one": dummy}).read_predictions("one")
    assert set(predictions.predicted) == {0}


@pytest.mark.parametrize("settings", [{"scale_pos_weight": 50}, {"unbalance": True}, {"pos_bagging_fraction": 0.5}])
def test_a_two_class_setting_is_rejected_for_three_classes(tmp_path, settings):
    dataset = write_table(tmp_path, X, np.arange(len(X)) % 3)
    with pytest.raises(BcbenchError, match="has no effect with 3 classes"):
        bcbench.plan({"datasets": {"t": dataset}, "classifiers": {"lightgbm": settings}}, store=tmp_path)


@pytest.mark.parametrize("classifier", [{"kind": "svm"}, {"kind": "sklearn", "class": "sklearn.svm.SVC"}])
def test_ovo_and_ovr_decision_shapes_give_the_same_predictions(tmp_path, classifier):
    classifiers = {shape: classifier | {"decision_function_shape": shape} for shape in ("ovo", "ovr")}
    result = run_table(tmp_path, *load_iris(return_X_y=True), classifiers)
    np.testing.assert_array_equal(result.read_predictions("ovo").p, result.read_predictions("ovr").p)
    assert result.compute_score("ovo", "accuracy") > 0.9


def test_none_among_choices_is_parsed_as_none(tmp_path):
    classifiers = {
        "decision_tree": {"max_depth": {"choices": ["None", 2]}, "max_features": {"choices": ["none", "sqrt"]}}
    }
    [fold] = run_table(tmp_path, X, Y, classifiers, trial_count=8).get_experiment("decision_tree").folds
    assert "failed" not in {trial.state for trial in fold.trials}
    assert {trial.params["max_depth"] for trial in fold.trials} == {None, 2}


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("logistic", {"C": "0.5"}, r"logistic.C: \"0.5\" is text.*Write 0.5"),
        ("svm", {"C": [1e-5, 1e-1]}, r"svm.C: this takes one value.*low: 0.01, high: 100"),
        ("lightgbm", {"reg_alpha": [0.1, 1]}, "takes one value"),
        ("svm", {"kernel": {"choices": ["rbf", "radial"]}}, "svm.kernel: 'radial' does not work"),
        ("svm", {"kernel": "precomputed"}, "not a kernel matrix"),
        ("svm", {"gamma": -1}, "svm.gamma"),
        ("svm", {"C": {"each": [1, -1, 2]}}, "-1 does not work"),
        ("knn", {"n_neighbors": {"each": [1, 2.5, 3]}}, "2.5 does not work"),
        ("svm", {"probability": True}, "Platt scaling"),
        ("logistic", {"C": 1, "solver": "lbfgs", "l1_ratio": 1}, "does not work"),
        ("gradient_boosting", {"subsample": {"low": 0, "high": 1}}, "subsample: 0 does not work"),
        ("random_forest", {"n_estimators": 0}, "n_estimators"),
        ("knn", {"n_neighbors": 2.5}, "n_neighbors"),
        ("xgboost", {"objective": "binary:logitraw"}, "does not return class probabilities"),
        ("xgboost", {"early_stopping_rounds": 5}, "validation set"),
        ("xgboost", {"top_k": 3}, "not used"),
        ("lightgbm", {"lambda_l1": 1, "reg_alpha": 2}, 'another name for "lambda_l1"'),
        ("catboost", {"od_wait": 5}, "validation set"),
        ("catboost", {"min_child_samples": 200}, "symmetric trees ignore this"),
        ("random_forest", {"max_samples": "0.5"}, "is text.*Write 0.5"),
        ("extra_trees", {"max_samples": 0.5}, "max_samples: 0.5 does not work"),
        ("knn", {"metric": "mahalanobis"}, "metric: 'mahalanobis' does not work"),
        ("xgboost", {"eval_metric": "bogus"}, "eval_metric: 'bogus' does not work"),
        ("logistic", {"class_weight": {1: 10}}, 'no class "1". Its classes are benign, malignant'),
        ("lda", {"priors": {"benign": 0.5}}, "give each of the classes"),
        ("sklearn", {"class": "sklearn.svm.NuSVC", "nu": "half"}, "sklearn.nu: 'half' does not work"),
        ("head", {"balance": "weights"}, "already trained"),
    ],
)
def test_a_setting_that_cannot_take_effect_is_rejected_before_the_run(tmp_path, kind, settings, message):
    with pytest.raises(BcbenchError, match=message):
        bcbench.plan({"datasets": ["wdbc"], "classifiers": {kind: settings}}, store=tmp_path)


def test_a_list_of_class_values_is_rejected_where_its_order_is_ambiguous(tmp_path):
    spec = {"datasets": {"wdbc": {"positive": "benign"}}, "classifiers": {"lda": {"priors": [0.9, 0.1]}}}
    with pytest.raises(BcbenchError, match="name the class of each value"):
        bcbench.plan(spec, store=tmp_path)


def test_a_meta_learners_settings_are_validated_and_take_effect(tmp_path):
    spec = {
        "datasets": ["wdbc"],
        "classifiers": ["lda"],
        "ensembles": {"stack": {"meta": {"svm": {"kernel": "radial"}}}},
    }
    with pytest.raises(BcbenchError, match=r"stack\.meta\.svm\.kernel"):
        bcbench.plan(spec, store=tmp_path)
    spec["ensembles"] = {"stack": {"meta": {"logistic": {"threshold": "balanced"}}}}
    assert load_spec(spec).ensembles["stack/logistic"].threshold == "balanced"


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("lightgbm", {"lambda_l1": 1.0}),
        ("lightgbm", {"boosting_type": "goss"}),
        ("lightgbm", {"data_sample_strategy": "goss", "force_row_wise": True}),
        ("lightgbm", {"boosting": "dart", "num_iterations": 500, "verbose": -1}),
        ("lightgbm", {"monotone_constraints": [1] + [0] * 29}),
        ("catboost", {"silent": True}),
        ("catboost", {"logging_level": "Silent", "class_weights": {"malignant": 3}}),
        ("catboost", {"grow_policy": "Lossguide", "num_leaves": 4, "eta": {"low": 0.01, "high": 0.1}}),
        ("xgboost", {"eta": 0.3, "lambda": 2}),
        ("xgboost", {"booster": "gblinear"}),
        ("xgboost", {"tree_method": "exact"}),
        ("xgboost", {"booster": "dart", "rate_drop": 0.1}),
        ("logistic", {"solver": {"choices": ["lbfgs", "saga"]}, "l1_ratio": {"choices": [0, 1]}}),
        ("random_forest", {"max_features": 20, "max_samples": 200, "min_samples_split": 150}),
        ("hist_gradient_boosting", {"early_stopping": True, "class_weight": "balanced"}),
        ("hist_gradient_boosting", {"early_stopping": True, "validation_fraction": 150}),
        ("adaboost", {"min_samples_leaf": {"low": 5, "high": 80}}),
        ("xgboost", {"eval_metric": ["logloss", "auc"]}),
        ("lightgbm", {"is_unbalance": True}),
        ("mlp", {"hidden_layer_sizes": [8, 4], "solver": "lbfgs"}),
    ],
)
def test_valid_library_settings_are_accepted(tmp_path, monkeypatch, kind, settings):
    monkeypatch.chdir(tmp_path)
    assert len(bcbench.plan({"datasets": ["wdbc"], "classifiers": {kind: settings}}).plan.experiments) == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("kind", "name", "alias", "value"),
    [
        ("lightgbm", "reg_alpha", "lambda_l1", 5.0),
        ("lightgbm", "reg_alpha", "l1_regularization", 5.0),
        ("lightgbm", "reg_lambda", "lambda_l2", 50.0),
        ("lightgbm", "min_child_samples", "min_data_in_leaf", 60),
        ("lightgbm", "n_estimators", "num_boost_round", 3),
        ("xgboost", "learning_rate", "eta", 0.5),
        ("catboost", "depth", "max_depth", 1),
    ],
)
def test_an_alias_has_the_effect_of_its_setting(kind, name, alias, value):
    expected = compute_probabilities(kind, **{name: value})
    np.testing.assert_array_equal(compute_probabilities(kind, **{alias: value}), expected)
    assert not np.allclose(compute_probabilities(kind), expected)
    assert name not in get_component_class("classifier", kind)(**{alias: value}).get_search_space(6)


def test_goss_matches_lightgbm():
    params = {"boosting_type": "goss", "n_estimators": 30, "learning_rate": 0.2, "num_leaves": 15, "max_bin": 63}
    expected = LGBMClassifier(**params, reg_lambda=1.0, random_state=0, n_jobs=1, verbose=-1).fit(X, Y)
    np.testing.assert_allclose(compute_probabilities("lightgbm", **params), expected.predict_proba(X))
