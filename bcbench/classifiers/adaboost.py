"""AdaBoost."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from bcbench.classifiers.base import Classifier
from bcbench.core.arrays import Array
from bcbench.core.learner import State
from bcbench.core.space import Params, between

_SUBSAMPLE_TREE_COUNT = 40
_TREE_PARAMS = ("max_depth", "max_features", "min_samples_leaf")


class AdaBoost(Classifier):
    """AdaBoost with small decision trees (`AdaBoostClassifier`).

    `max_depth`, `max_features` and `min_samples_leaf` are passed to the trees. With many features, sampling the
    features at each split is both faster and more accurate.
    """

    fit_cost = (6.6e-5, 0.36)
    estimator_path = "sklearn.ensemble.AdaBoostClassifier"
    common_settings = _TREE_PARAMS
    iteration_count_settings = ("n_estimators",)
    defaults = {"n_estimators": 100, "learning_rate": 0.5, "max_depth": 2, "max_features": "sqrt"}
    ranges = {"learning_rate": between(0.2, 1.0, log=True), "max_depth": between(1, 3)}
    meta_defaults = {"n_estimators": 50, "learning_rate": 0.3, "min_samples_leaf": 0.03}
    meta_ranges = {"learning_rate": between(0.1, 0.6, log=True)}

    def get_estimator_class(self) -> Any:
        from sklearn.ensemble import AdaBoostClassifier

        return AdaBoostClassifier

    def list_parameter_names(self) -> Iterable[str]:
        boosting_names = [name for name in super().list_parameter_names() if name != "estimator"]
        return [*boosting_names, *_TREE_PARAMS]

    def get_subsample_params(self) -> Params:
        """Use fewer trees when tuning on a subsample.

        A subsample overfits sooner, so with fewer trees its best learning rate also suits the full training set.
        """
        return {} if "n_estimators" in self.library_settings else {"n_estimators": _SUBSAMPLE_TREE_COUNT}

    def build_estimator(self, params: Params, seed: int) -> Any:
        from sklearn.tree import DecisionTreeClassifier

        tree_params = {name: value for name, value in params.items() if name in _TREE_PARAMS}
        boosting_params = {name: value for name, value in params.items() if name not in _TREE_PARAMS}
        return super().build_estimator(boosting_params | {"estimator": DecisionTreeClassifier(**tree_params)}, seed)

    def train(self, x: Array, y: Array, weights: Array | None, params: Params, seed: int) -> State:
        from sklearn import config_context

        # The engine has already checked that `x` is finite. Shallow trees scan whole columns, so use Fortran order.
        with config_context(assume_finite=True):
            return super().train(np.asfortranarray(x), y, weights, params, seed)

    def scores(self, state: State, x: Array) -> Array:
        from sklearn import config_context

        with config_context(assume_finite=True):
            return super().scores(state, x)
