"""CatBoost."""

from typing import Any

from bcbench.classifiers.boosting import AUTO, NO_VALIDATION_SET, Booster
from bcbench.classifiers.trees import NO_CATEGORICAL_FEATURES
from bcbench.core.arrays import Array
from bcbench.core.errors import SettingError
from bcbench.core.learner import State
from bcbench.core.libraries import import_booster
from bcbench.core.space import Params, between
from bcbench.portable.predictors import CatBoostPredictor

_ALIASES = {
    "colsample_bylevel": "rsm",
    "early_stopping_rounds": "od_wait",
    "eta": "learning_rate",
    "max_bin": "border_count",
    "max_depth": "depth",
    "min_child_samples": "min_data_in_leaf",
    "n_estimators": "iterations",
    "num_boost_round": "iterations",
    "num_leaves": "max_leaves",
    "num_trees": "iterations",
    "objective": "loss_function",
    "random_state": "random_seed",
    "reg_lambda": "l2_leaf_reg",
}
_LOGGING_PARAMS = {"logging_level", "silent", "verbose"}
_EARLY_STOPPING_PARAMS = ("od_pval", "od_type", "od_wait", "use_best_model")


class CatBoost(Booster):
    """CatBoost (`CatBoostClassifier`), with fewer trees and borders than its own defaults.

    `iterations: auto` is resolved as for `xgboost`, but with a minimum of 100.
    """

    fit_cost = (3.5e-6, 0.6)
    estimator_path = "catboost.CatBoostClassifier"
    libraries = ("catboost",)
    feature_fraction_setting = "rsm"
    min_auto_tree_count = 100
    iteration_count_settings = ("iterations",)
    unsupported_settings = {
        **dict.fromkeys(("cat_features", "embedding_features", "text_features"), NO_CATEGORICAL_FEATURES),
        **dict.fromkeys(("class_names", "classes_count", "target_border"), "the dataset defines the classes."),
    }
    data_dependent_settings = (
        *("allow_writing_files", "custom_loss", "custom_metric", "devices", "feature_weights"),
        *("first_feature_use_penalties", "ignored_features", "input_borders", "monotone_constraints"),
        *("output_borders", "per_float_feature_quantization", "per_object_feature_penalties", "task_type"),
    )
    defaults = {
        "iterations": AUTO,
        "learning_rate": 0.12,
        "depth": 5,
        "l2_leaf_reg": 3.0,
        "border_count": 32,
        "leaf_estimation_iterations": 1,
        "random_strength": 0.2,
    }
    ranges = {
        "learning_rate": between(0.07, 0.3, log=True),
        "depth": between(3, 6),
        "l2_leaf_reg": between(1.0, 30.0, log=True),
    }
    meta_defaults = {"iterations": 100, "learning_rate": 0.07, "depth": 2, "l2_leaf_reg": 10.0, "rsm": 1.0}
    meta_ranges = {"learning_rate": between(0.04, 0.15, log=True), "depth": between(1, 3)}

    def get_estimator_class(self) -> Any:
        return import_booster("catboost").CatBoostClassifier

    def get_canonical_name(self, name: str) -> str:
        return _ALIASES.get(name, name)

    def validate_settings(self) -> None:
        super().validate_settings()
        # CatBoost would silently ignore these settings.
        for name, value in self.library_settings.items():
            canonical_name = self.get_canonical_name(name)
            if value and canonical_name in _EARLY_STOPPING_PARAMS and "eval_fraction" not in self.library_settings:
                raise SettingError(f"{NO_VALIDATION_SET} Remove this setting.", name)
            if canonical_name == "min_data_in_leaf" and self._has_only_symmetric_trees():
                raise SettingError("symmetric trees ignore this. Add `grow_policy: Depthwise`, or remove it.", name)

    def _has_only_symmetric_trees(self) -> bool:
        return set(self.list_setting_values("grow_policy")) <= {None, "SymmetricTree"}

    def resolve_params(self, params: Params, row_count: int, feature_count: int) -> Params:
        if params.get("task_type") == "GPU":  # on a GPU, CatBoost supports `rsm` only for ranking
            params = self.drop_defaults(params, "rsm")
        return super().resolve_params(params, row_count, feature_count)

    def build_estimator(self, params: Params, seed: int) -> Any:
        runtime_params: Params = {"random_seed": seed, "thread_count": 1, "allow_writing_files": False}
        if not params.keys() & _LOGGING_PARAMS:  # the library accepts only one of them
            runtime_params["verbose"] = False
        return self.get_estimator_class()(**runtime_params | params)

    def train(self, x: Array, y: Array, weights: Array | None, params: Params, seed: int) -> State:
        state = super().train(x, y, weights, params, seed)
        return {"estimator": CatBoostPredictor(state["estimator"])}
