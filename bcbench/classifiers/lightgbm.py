"""LightGBM."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from bcbench.classifiers.boosting import AUTO, NO_VALIDATION_SET, Booster, get_min_leaf_size
from bcbench.classifiers.library_settings import get_signature_parameters
from bcbench.classifiers.trees import NO_CATEGORICAL_FEATURES
from bcbench.core.arrays import Array
from bcbench.core.learner import State
from bcbench.core.libraries import import_booster
from bcbench.core.memo import cache_by_array_identity
from bcbench.core.space import Params, between
from bcbench.portable.predictors import LightGbmPredictor

_NOT_TRAINING_PARAMS = (
    *("config", "convert_model", "convert_model_language", "data", "group_column", "header", "ignore_column"),
    *("input_model", "label_column", "local_listen_port", "machine_list_filename", "machines", "num_class"),
    *("num_iteration_predict", "num_machines", "output_model", "output_result", "pred_early_stop"),
    *("pred_early_stop_freq", "pred_early_stop_margin", "predict_contrib", "predict_leaf_index", "predict_raw_score"),
    *("save_binary", "snapshot_freq", "start_iteration_predict", "task", "two_round", "valid", "weight_column"),
)
_ONE_VS_REST_OBJECTIVES = ("multiclassova", "multiclass_ova", "ova", "ovr")
_CATEGORICAL_PARAMS = ("cat_l2", "cat_smooth", "categorical_feature", "max_cat_threshold", "max_cat_to_onehot")


class LightGbm(Booster):
    """LightGBM (`LGBMClassifier`), with histograms of 63 bins. The default leaf size is smaller for few rows.

    Every alias of LightGBM's training parameters is accepted. `n_estimators: auto` is resolved as for `xgboost`.
    """

    fit_cost = (2.5e-6, 0.8)
    estimator_path = "lightgbm.LGBMClassifier"
    libraries = ("lightgbm", "sklearn")
    feature_fraction_setting = "feature_fraction_bynode"
    common_settings = ("class_weight", "colsample_bytree", "max_depth", "min_child_samples", "reg_alpha")
    unsupported_settings = {
        "early_stopping_round": NO_VALIDATION_SET,
        **dict.fromkeys(_CATEGORICAL_PARAMS, NO_CATEGORICAL_FEATURES),
        **dict.fromkeys(_NOT_TRAINING_PARAMS, "bcbench supplies the data, and makes the predictions."),
    }
    data_dependent_settings = (
        *("cegb_penalty_feature_coupled", "cegb_penalty_feature_lazy", "device_type", "feature_contri"),
        *("forcedbins_filename", "forcedsplits_filename", "interaction_constraints", "max_bin_by_feature"),
        *("metric", "monotone_constraints"),
    )
    # Without subsample_freq, LightGBM ignores subsample.
    defaults = {
        "n_estimators": AUTO,
        "learning_rate": 0.08,
        "num_leaves": 15,
        "subsample": 0.8,
        "subsample_freq": 1,
        "reg_lambda": 1.0,
        "max_bin": 63,
    }
    ranges = {
        "learning_rate": between(0.05, 0.3, log=True),
        "num_leaves": between(4, 63, log=True),
        "reg_lambda": between(0.01, 30.0, log=True),
    }
    meta_defaults = {"n_estimators": 60, "learning_rate": 0.1, "num_leaves": 3, "subsample": 0.5, "reg_lambda": 10.0}
    meta_ranges = {"learning_rate": between(0.05, 0.2, log=True), "num_leaves": between(2, 4)}

    def get_estimator_class(self) -> Any:
        return import_booster("lightgbm").LGBMClassifier

    def list_parameter_names(self) -> Iterable[str]:
        return [*super().list_parameter_names(), *_get_canonical_names()]

    def get_canonical_name(self, name: str) -> str:
        if name in (*self.defaults, *self.common_settings, self.feature_fraction_setting):  # avoids importing LightGBM
            return name
        return _get_canonical_names().get(name, name)

    def is_binary_only(self, name: str, params: Params) -> bool:
        canonical_params = {self.get_canonical_name(other): value for other, value in params.items()}
        ignored_names = ["pos_bagging_fraction", "neg_bagging_fraction"]
        if canonical_params.get("objective") not in _ONE_VS_REST_OBJECTIVES:
            ignored_names += ["is_unbalance", "scale_pos_weight"]
        return self.get_canonical_name(name) in ignored_names and params.get(name, False) is not False

    def resolve_params(self, params: Params, row_count: int, feature_count: int) -> Params:
        if "goss" in (params.get("boosting_type"), params.get("data_sample_strategy")):  # GOSS replaces bagging
            params = self.drop_defaults(params, "subsample", "subsample_freq")
        params = super().resolve_params(params, row_count, feature_count)
        return {"min_child_samples": get_min_leaf_size(row_count)} | params

    def train(self, x: Array, y: Array, weights: Array | None, params: Params, seed: int) -> State:
        """With common settings, use the core API so that trials share a binned dataset. The trees are the same."""
        runtime_params: Params = {
            # Otherwise LightGBM times row-wise and column-wise histograms to choose one, and its results vary.
            "force_col_wise": not params.get("force_row_wise"),
            "deterministic": True,
            "n_jobs": 1,
            "verbosity": -1,
        }
        core_api_names = {*self.defaults, *self.common_settings, self.feature_fraction_setting}
        if weights is not None or not self.has_only_numbers(params, core_api_names):
            return super().train(x, y, weights, runtime_params | params, seed)
        lightgbm = import_booster("lightgbm")
        core_params = runtime_params | params | {"seed": seed}
        if y.max() > 1:
            core_params |= {"objective": "multiclass", "num_class": y.max() + 1}
        else:
            core_params |= {"objective": "binary"}
        dataset_params = {name: core_params[name] for name in ("max_bin", "min_child_samples", "seed", *runtime_params)}
        datasets = _get_dataset_cache(x)
        key = (*dataset_params.values(), y.tobytes())
        if key not in datasets:
            datasets[key] = lightgbm.Dataset(x, y, params=dataset_params).construct()
        booster = lightgbm.Booster(core_params, datasets[key])
        for _ in range(params["n_estimators"]):
            booster.update()
        return {"estimator": LightGbmPredictor(booster.free_dataset())}


@cache
def _get_canonical_names() -> dict[str, str]:
    """Map each alias to its name in `LGBMClassifier`'s constructor, or else to LightGBM's main name.

    `LGBMClassifier` passes all its arguments to LightGBM, so an argument's default could override an alias in the spec.
    """
    lightgbm = import_booster("lightgbm")
    wrapper_parameters = get_signature_parameters(lightgbm.LGBMClassifier)
    canonical_names: dict[str, str] = {}
    # The Python package has no public view of the C API's LGBM_DumpParamAliases.
    for main_name, aliases in lightgbm.basic._ConfigAliases._get_all_param_aliases().items():
        canonical_name = next((name for name in aliases if name in wrapper_parameters), main_name)
        canonical_names |= dict.fromkeys(aliases, canonical_name)
    return canonical_names


@cache_by_array_identity
def _get_dataset_cache(x: Array) -> dict[tuple, Any]:
    """Return the binned datasets of `x`, by their binning parameters and labels. They are freed with `x`."""
    return {}
