"""The base class of gradient-boosting classifiers, and scikit-learn's two implementations."""

from typing import Any, ClassVar

from bcbench.classifiers.base import Classifier
from bcbench.classifiers.trees import NO_CATEGORICAL_FEATURES
from bcbench.core.space import Params, SearchSpace, between

AUTO = "auto"
NO_VALIDATION_SET = (
    "early stopping needs a validation set, which bcbench does not provide. Tune the number of trees instead."
)

_MAX_AUTO_TREE_COUNT = 150


class Booster(Classifier):
    """A gradient-boosting classifier whose defaults depend on the numbers of rows and features."""

    iteration_count_settings: ClassVar[tuple[str, ...]] = ("n_estimators",)
    feature_fraction_setting: ClassVar[str]
    """The setting for the fraction of features per split. With many features, a small one is faster and as accurate."""
    min_auto_tree_count: ClassVar[int] = 60

    def get_base_params(self, feature_count: int) -> Params:
        fraction = 0.5 if self._is_meta_learner else min(1.0, 2.5 * feature_count**-0.5)
        return {self.feature_fraction_setting: fraction} | super().get_base_params(feature_count)

    def get_base_search_space(self, feature_count: int) -> SearchSpace:
        space = super().get_base_search_space(feature_count)
        if self._is_meta_learner:
            return space
        fraction_range = between(0.8 * feature_count**-0.5, min(1.0, 5 * feature_count**-0.5), log=True)
        return space | {self.feature_fraction_setting: fraction_range}

    def resolve_params(self, params: Params, row_count: int, feature_count: int) -> Params:
        """Resolve a tree count of `auto` to 2.5 * sqrt(`row_count`), clipped to [`min_auto_tree_count`, 150].

        Because the count grows with the rows, a learning rate tuned on a subsample also suits the full training set.
        """
        tree_count = min(_MAX_AUTO_TREE_COUNT, max(self.min_auto_tree_count, round(2.5 * row_count**0.5)))
        return params | {name: tree_count for name in self.iteration_count_settings if params.get(name) == AUTO}

    def drop_defaults(self, params: Params, *names: str) -> Params:
        """Remove from `params` the defaults `names`, which conflict with another setting, unless the spec sets them."""
        spec_names = set(map(self.get_canonical_name, self.library_settings))
        return {name: value for name, value in params.items() if name in spec_names or name not in names}

    def has_only_numbers(self, params: Params, names: set[str]) -> bool:
        """Return whether `params` has only these `names`, all numeric, and a positive integer `n_estimators`."""
        is_numeric = all(name in names and type(value) in (int, float) for name, value in params.items())
        return is_numeric and type(params["n_estimators"]) is int and params["n_estimators"] > 0


def get_min_leaf_size(row_count: int) -> int:
    """Reduce the libraries' minimum of 20 rows per leaf, which would allow no split of a small training set."""
    return min(20, max(2, row_count // 15))


class GradientBoosting(Booster):
    """Friedman's gradient boosting, on exact feature values (`GradientBoostingClassifier`)."""

    fit_cost = (8e-5, 0.45)
    estimator_path = "sklearn.ensemble.GradientBoostingClassifier"
    feature_fraction_setting = "max_features"
    defaults = {"n_estimators": 100, "learning_rate": 0.1, "max_depth": 3, "subsample": 0.8, "min_samples_leaf": 5}
    ranges = {"learning_rate": between(0.05, 0.3, log=True), "max_depth": between(2, 5)}
    meta_defaults = {"n_estimators": 60, "max_depth": 2, "subsample": 0.5, "min_samples_leaf": 0.03}
    meta_ranges = {"learning_rate": between(0.04, 0.15, log=True), "max_depth": between(1, 2)}

    def get_estimator_class(self) -> Any:
        from sklearn.ensemble import GradientBoostingClassifier

        return GradientBoostingClassifier


class HistGradientBoosting(Booster):
    """Gradient boosting on binned features (`HistGradientBoostingClassifier`), which is faster on many rows.

    `max_iter: auto` is resolved as for `xgboost`, and the default `min_samples_leaf` is smaller for few rows. Early
    stopping is off by default, because the library's validation split is not grouped by patient.
    """

    fit_cost = (1.7e-5, 0.6)
    estimator_path = "sklearn.ensemble.HistGradientBoostingClassifier"
    feature_fraction_setting = "max_features"
    iteration_count_settings = ("max_iter",)
    common_settings = ("class_weight", "max_bins", "max_depth", "min_samples_leaf")
    unsupported_settings = {"categorical_features": NO_CATEGORICAL_FEATURES}
    data_dependent_settings = ("interaction_cst", "monotonic_cst")
    defaults = {
        "max_iter": AUTO,
        "learning_rate": 0.08,
        "max_leaf_nodes": 15,
        "l2_regularization": 1.0,
        "early_stopping": False,
    }
    ranges = {
        "learning_rate": between(0.05, 0.3, log=True),
        "max_leaf_nodes": between(4, 63, log=True),
        "l2_regularization": between(0.01, 30.0, log=True),
    }
    meta_defaults = {"max_iter": 60, "learning_rate": 0.1, "max_leaf_nodes": 3, "l2_regularization": 10.0}
    meta_ranges = {"learning_rate": between(0.05, 0.2, log=True), "max_leaf_nodes": between(2, 4)}

    def get_estimator_class(self) -> Any:
        from sklearn.ensemble import HistGradientBoostingClassifier

        return HistGradientBoostingClassifier

    def resolve_params(self, params: Params, row_count: int, feature_count: int) -> Params:
        params = super().resolve_params(params, row_count, feature_count)
        return {"min_samples_leaf": get_min_leaf_size(row_count)} | params
