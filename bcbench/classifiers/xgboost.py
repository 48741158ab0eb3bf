"""XGBoost."""

from collections.abc import Iterable
from typing import Any

from bcbench.classifiers.boosting import AUTO, NO_VALIDATION_SET, Booster
from bcbench.classifiers.trees import NO_CATEGORICAL_FEATURES
from bcbench.core.arrays import Array
from bcbench.core.learner import State
from bcbench.core.libraries import import_booster
from bcbench.core.memo import cache_by_array_identity
from bcbench.core.space import Params, SearchSpace, between
from bcbench.portable.predictors import XGBoostPredictor

_ALIASES = {
    "alpha": "reg_alpha",
    "eta": "learning_rate",
    "lambda": "reg_lambda",
    "min_split_loss": "gamma",
    "seed": "random_state",
}
# Documented parameters that `XGBClassifier` takes as keyword arguments, but does not list.
_KEYWORD_PARAMS = (
    *("feature_selector", "max_cached_hist_node", "normalize_type", "one_drop", "rate_drop"),
    *("sample_type", "skip_drop", "top_k", "updater"),
)
_TREE_DEFAULTS = ("colsample_bynode", "max_bin", "max_depth", "min_child_weight", "subsample")


class XGBoost(Booster):
    """XGBoost (`XGBClassifier`), with histograms of 64 bins.

    `n_estimators: auto`, the default, is 2.5 times the square root of the number of rows, within [60, 150].
    """

    fit_cost = (3.8e-6, 0.7)
    estimator_path = "xgboost.XGBClassifier"
    libraries = ("xgboost", "sklearn")
    feature_fraction_setting = "colsample_bynode"
    common_settings = ("colsample_bytree", "gamma", "reg_alpha", "reg_lambda", "scale_pos_weight")
    unsupported_settings = {
        "early_stopping_rounds": NO_VALIDATION_SET,
        **dict.fromkeys(("feature_types", "max_cat_threshold", "max_cat_to_onehot"), NO_CATEGORICAL_FEATURES),
    }
    data_dependent_settings = ("device", "feature_weights", "interaction_constraints", "monotone_constraints")
    defaults = {
        "n_estimators": AUTO,
        "learning_rate": 0.1,
        "max_depth": 4,
        "min_child_weight": 1.0,
        "subsample": 0.8,
        "max_bin": 64,
    }
    ranges = {
        "learning_rate": between(0.06, 0.3, log=True),
        "max_depth": between(3, 6),
        "min_child_weight": between(0.3, 10.0, log=True),
    }
    meta_defaults = {"n_estimators": 60, "max_depth": 2, "subsample": 0.5, "reg_lambda": 10.0}
    meta_ranges = {"learning_rate": between(0.05, 0.2, log=True), "max_depth": between(1, 2)}

    def get_estimator_class(self) -> Any:
        return import_booster("xgboost").XGBClassifier

    def list_parameter_names(self) -> Iterable[str]:
        return [*self.get_estimator_class()().get_params(), *_ALIASES, *_KEYWORD_PARAMS]

    def get_canonical_name(self, name: str) -> str:
        return _ALIASES.get(name, name)

    def get_base_search_space(self, feature_count: int) -> SearchSpace:
        space = super().get_base_search_space(feature_count)
        if self.list_setting_values("booster") == ["gblinear"]:
            return self.drop_defaults(space, *_TREE_DEFAULTS)
        return space

    def resolve_params(self, params: Params, row_count: int, feature_count: int) -> Params:
        if params.get("booster") == "gblinear":
            params = self.drop_defaults(params, *_TREE_DEFAULTS)
        elif params.get("tree_method") == "exact":
            params = self.drop_defaults(params, "colsample_bynode", "max_bin")
        return super().resolve_params(params, row_count, feature_count)

    def build_estimator(self, params: Params, seed: int) -> Any:
        # The wrapper takes one constraint for each feature only as a tuple.
        if isinstance(params.get("monotone_constraints"), list):
            params = params | {"monotone_constraints": tuple(params["monotone_constraints"])}
        return self.get_estimator_class()(**{"random_state": seed, "n_jobs": 1} | params)

    def train(self, x: Array, y: Array, weights: Array | None, params: Params, seed: int) -> State:
        """With common settings, use the core API so that trials share a binned matrix. The trees are the same."""
        core_api_names = {*self.defaults, self.feature_fraction_setting, "colsample_bytree", "reg_lambda", "reg_alpha"}
        if weights is not None or not self.has_only_numbers(params, core_api_names):
            return super().train(x, y, weights, params, seed)
        core_params = {name: value for name, value in params.items() if name != "n_estimators"}
        if y.max() > 1:
            core_params |= {"objective": "multi:softprob", "num_class": y.max() + 1}
        else:
            core_params |= {"objective": "binary:logistic"}
        matrix = _build_matrix(x)
        matrix.set_label(y)
        booster = import_booster("xgboost").Booster(core_params | {"seed": seed, "nthread": 1}, [matrix])
        for iteration in range(params["n_estimators"]):
            booster.update(matrix, iteration)
        return {"estimator": XGBoostPredictor(booster)}


@cache_by_array_identity
def _build_matrix(x: Array) -> Any:
    return import_booster("xgboost").DMatrix(x, nthread=1)
