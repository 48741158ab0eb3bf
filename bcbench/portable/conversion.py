"""Converts a library's fitted estimator to a `Predictor`.

The converters only read attributes, so they also accept the `ArchivedObject`s of a model exported in format 1.
They read private attributes of scikit-learn for a neighbour model's rows, an SVM's resolved `gamma` and a histogram
booster's trees. `export` compares each converted model with the original, and so detects a change in those attributes.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bcbench.portable import predictors
from bcbench.portable.predictors import Array, InputDtype, Link, Predictor, TreePredictor, get_logit_link

KERNELS = ("linear", "poly", "rbf", "sigmoid")


class ArchivedObject:
    """The attributes of an object in a skops archive, read without importing or instantiating its class."""

    def __init__(self, class_path: str, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self.class_path = class_path


class _Tree(NamedTuple):
    features: Array
    thresholds: Array
    children: Array
    values: Array


def get_class_name(value: object) -> str:
    """Return the top-level package and the name of an object's class, as in `sklearn.SVC`."""
    if isinstance(value, ArchivedObject):
        path = value.class_path
    else:
        path = f"{type(value).__module__}.{type(value).__qualname__}"
    return f"{path.partition('.')[0]}.{path.rpartition('.')[2]}"


def convert_estimator(estimator: Any) -> Any:
    """Return the equivalent `Predictor`, or `estimator` itself if no `Predictor` supports it."""
    converter = _CONVERTERS.get(get_class_name(estimator))
    predictor = converter(estimator) if converter else None
    return estimator if predictor is None else predictor


def convert_svc(estimator: Any, support_vectors: Array, kernel: dict[str, Any]) -> Predictor:
    """Return the `Predictor` of a fitted `SVC` or `NuSVC`.

    `support_vectors` and `kernel` are as in `SupportVectorPredictor`. They are parameters because an estimator with a
    precomputed kernel holds neither.
    """
    return predictors.SupportVectorPredictor(
        support_vectors, estimator._n_support, estimator.dual_coef_, estimator.intercept_, kernel
    )


def _convert_kernel_svc(estimator: Any) -> Predictor | None:
    if estimator.kernel not in KERNELS or estimator.probability is True:
        return None
    kernel = {"name": estimator.kernel, "gamma": estimator._gamma, "degree": estimator.degree, "coef0": estimator.coef0}
    return convert_svc(estimator, estimator.support_vectors_, kernel)


def _convert_linear(estimator: Any) -> Predictor:
    return predictors.LinearPredictor(estimator.coef_, estimator.intercept_, get_logit_link(len(estimator.coef_)))


def _convert_sgd(estimator: Any) -> Predictor:
    link: Link = "modified_huber" if estimator.loss == "modified_huber" else "logistic"
    return predictors.LinearPredictor(estimator.coef_, estimator.intercept_, link)


def _convert_naive_bayes(estimator: Any) -> Predictor:
    return predictors.NaiveBayesPredictor(estimator.theta_, estimator.var_, estimator.class_prior_)


def _convert_neighbors(estimator: Any) -> Predictor:
    names = ("n_neighbors", "weights", "algorithm", "leaf_size", "p", "metric", "metric_params")
    params = {name: getattr(estimator, name) for name in names}
    return predictors.NeighborPredictor(estimator._fit_X, estimator._y, params)


def _convert_mlp(estimator: Any) -> Predictor:
    return predictors.MlpPredictor(estimator.coefs_, estimator.intercepts_, estimator.activation)


def _read_tree(estimator: Any) -> _Tree:
    tree = estimator.tree_
    if isinstance(tree, ArchivedObject):
        nodes = vars(tree)["nodes"]
        values = vars(tree)["values"]
        children = np.column_stack([nodes["left_child"], nodes["right_child"]])
        return _Tree(nodes["feature"], nodes["threshold"], children, values[:, 0])
    children = np.column_stack([tree.children_left, tree.children_right])
    return _Tree(tree.feature, tree.threshold, children, tree.value[:, 0])


def _join_trees(trees: Sequence[_Tree], offsets: Array, link: Link, input_dtype: InputDtype = "float32") -> Predictor:
    node_counts = np.array([len(tree.features) for tree in trees])
    roots = np.cumsum(node_counts) - node_counts
    features, thresholds, children, values = map(np.concatenate, zip(*trees, strict=True))
    children = np.where(children >= 0, children + roots.repeat(node_counts)[:, None], -1)
    return TreePredictor(roots, features.astype(np.int64), thresholds, children, values, offsets, link, input_dtype)


def _convert_forest(estimator: Any) -> Predictor | None:
    if getattr(estimator, "categorical_features", None) is not None:
        return None
    trees = [_read_tree(member) for member in getattr(estimator, "estimators_", [estimator])]
    averaged = [tree._replace(values=tree.values / tree.values.sum(1, keepdims=True) / len(trees)) for tree in trees]
    return _join_trees(averaged, np.zeros(len(estimator.classes_)), "identity")


def _convert_adaboost(estimator: Any) -> Predictor | None:
    """Each leaf holds its tree's weighted vote under SAMME (Zhu et al. 2009), scaled as in `predict_proba`."""
    if get_class_name(estimator.estimators_[0]) != "sklearn.DecisionTreeClassifier":
        return None
    class_count = len(estimator.classes_)
    weights = estimator.estimator_weights_ / estimator.estimator_weights_.sum() / (class_count - 1)
    trees = []
    for member, weight in zip(estimator.estimators_, weights, strict=False):  # boosting may stop early
        tree = _read_tree(member)
        is_predicted = tree.values.argmax(1)[:, None] == np.arange(class_count)
        trees.append(tree._replace(values=weight * np.where(is_predicted, 1, -1 / (class_count - 1))))
    return _join_trees(trees, np.zeros(class_count), "softmax")


def _convert_gradient_boosting(estimator: Any) -> Predictor | None:
    output_count = len(estimator.estimators_[0])
    scale = 2 if estimator.loss == "exponential" else 1  # that loss fits half the log-odds
    if isinstance(estimator.init_, str):  # "zero"
        offsets = np.zeros(output_count)
    elif get_class_name(estimator.init_) == "sklearn.DummyClassifier":
        log_priors = np.log(np.maximum(estimator.init_.class_prior_, np.finfo(float).eps))
        offsets = np.diff(log_priors) if output_count == 1 else log_priors
    else:
        return None
    trees = []
    for stage in estimator.estimators_:
        for member, output_mask in zip(stage, np.eye(output_count), strict=True):
            tree = _read_tree(member)
            trees.append(tree._replace(values=scale * estimator.learning_rate * tree.values * output_mask))
    return _join_trees(trees, offsets, get_logit_link(output_count))


def _convert_hist_gradient_boosting(estimator: Any) -> Predictor | None:
    if estimator.is_categorical_ is not None:
        return None
    offsets = estimator._baseline_prediction.ravel()
    trees = []
    for stage in estimator._predictors:
        for member, output_mask in zip(stage, np.eye(len(offsets)), strict=True):
            nodes = member.nodes
            children = np.column_stack([nodes["left"], nodes["right"]]).astype(np.int64)
            children[nodes["is_leaf"] == 1] = -1
            trees.append(
                _Tree(nodes["feature_idx"], nodes["num_threshold"], children, nodes["value"][:, None] * output_mask)
            )
    return _join_trees(trees, offsets, get_logit_link(len(offsets)), "float64")


def _convert_xgboost(estimator: Any) -> Predictor:
    is_linear = estimator.booster == "gblinear"
    needs_softmax = estimator.objective == "multi:softmax"
    return predictors.XGBoostPredictor(estimator._Booster, estimator.missing, is_linear, needs_softmax)


_CONVERTERS: dict[str, Callable[[Any], Predictor | None]] = {
    "sklearn.LogisticRegression": _convert_linear,
    "sklearn.LinearDiscriminantAnalysis": _convert_linear,
    "sklearn.LinearSVC": _convert_linear,
    "sklearn.SGDClassifier": _convert_sgd,
    "sklearn.GaussianNB": _convert_naive_bayes,
    "sklearn.KNeighborsClassifier": _convert_neighbors,
    "sklearn.SVC": _convert_kernel_svc,
    "sklearn.NuSVC": _convert_kernel_svc,
    "sklearn.MLPClassifier": _convert_mlp,
    "sklearn.DecisionTreeClassifier": _convert_forest,
    "sklearn.RandomForestClassifier": _convert_forest,
    "sklearn.ExtraTreesClassifier": _convert_forest,
    "sklearn.AdaBoostClassifier": _convert_adaboost,
    "sklearn.GradientBoostingClassifier": _convert_gradient_boosting,
    "sklearn.HistGradientBoostingClassifier": _convert_hist_gradient_boosting,
    "xgboost.XGBClassifier": _convert_xgboost,
    "lightgbm.LGBMClassifier": lambda estimator: predictors.LightGbmPredictor(estimator._Booster),
    "catboost.CatBoostClassifier": predictors.CatBoostPredictor,
}
