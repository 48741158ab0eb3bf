"""Single trees and forests."""

from typing import Any, ClassVar

from bcbench.classifiers.base import Classifier
from bcbench.core.space import Params, SearchSpace, between, one_of

NO_CATEGORICAL_FEATURES = "the extractors have already encoded every category as numbers."

_SUBSAMPLE_TREE_COUNT = 30


class SklearnTrees(Classifier):
    """The base class of scikit-learn's tree models."""

    common_settings: ClassVar[tuple[str, ...]] = ("max_depth", "max_features", "min_samples_leaf")
    unsupported_settings: ClassVar[dict[str, str]] = {"categorical_features": NO_CATEGORICAL_FEATURES}
    data_dependent_settings: ClassVar[tuple[str, ...]] = ("monotonic_cst",)


class DecisionTree(SklearnTrees):
    """One classification tree (`DecisionTreeClassifier`)."""

    fit_cost = (6e-7, 1.0)
    estimator_path = "sklearn.tree.DecisionTreeClassifier"
    defaults = {"max_depth": 8, "min_samples_leaf": 5, "criterion": "entropy"}
    ranges = {
        "max_depth": between(2, 20, log=True),
        "min_samples_leaf": between(1, 50, log=True),
        "criterion": one_of("entropy", "gini"),
    }
    meta_defaults = {"max_depth": 6, "min_samples_leaf": 0.04}
    meta_ranges = {"min_samples_leaf": between(0.01, 0.15, log=True)}

    def get_estimator_class(self) -> Any:
        from sklearn.tree import DecisionTreeClassifier

        return DecisionTreeClassifier


class Forest(SklearnTrees):
    """The base class of forests, whose default `max_features` depends on the number of features."""

    iteration_count_settings = ("n_estimators",)
    defaults: ClassVar[Params] = {"n_estimators": 100, "min_samples_leaf": 2}

    def get_subsample_params(self) -> Params:
        """Use fewer trees when tuning on a subsample. That adds variance, but barely changes the ranking of trials."""
        return {} if "n_estimators" in self.library_settings else {"n_estimators": _SUBSAMPLE_TREE_COUNT}

    def get_base_params(self, feature_count: int) -> Params:
        return {"max_features": feature_count**-0.5} | super().get_base_params(feature_count)

    def get_base_search_space(self, feature_count: int) -> SearchSpace:
        space = super().get_base_search_space(feature_count)
        if self._is_meta_learner:
            return space
        fraction_range = between(0.4 * feature_count**-0.5, min(1.0, 2 * feature_count**-0.5), log=True)
        return space | {"max_features": fraction_range}


class RandomForest(Forest):
    """A random forest (`RandomForestClassifier`)."""

    fit_cost = (9e-5, 0.5)
    estimator_path = "sklearn.ensemble.RandomForestClassifier"
    ranges = {"min_samples_leaf": between(1, 20, log=True)}
    meta_defaults = {"n_estimators": 60, "min_samples_leaf": 0.02, "max_features": 1}
    meta_ranges = {"min_samples_leaf": between(0.008, 0.08, log=True)}

    def get_estimator_class(self) -> Any:
        from sklearn.ensemble import RandomForestClassifier

        return RandomForestClassifier


class ExtraTrees(Forest):
    """Extremely randomised trees (`ExtraTreesClassifier`)."""

    fit_cost = (5.4e-5, 0.36)
    estimator_path = "sklearn.ensemble.ExtraTreesClassifier"
    ranges = {"min_samples_leaf": between(1, 10, log=True)}
    meta_defaults = {"n_estimators": 60, "min_samples_leaf": 0.005, "max_features": 0.7}
    meta_ranges = {"min_samples_leaf": between(0.003, 0.05, log=True)}

    def get_estimator_class(self) -> Any:
        from sklearn.ensemble import ExtraTreesClassifier

        return ExtraTreesClassifier
