"""Classifiers that model each class as a Gaussian."""

from dataclasses import replace
from typing import Any

from bcbench.classifiers.base import Classifier
from bcbench.core.learner import Resources
from bcbench.core.space import Params, SearchSpace, between


class Lda(Classifier):
    """Linear discriminant analysis with shrinkage, on standardised features (`LinearDiscriminantAnalysis`).

    Fit time grows with the cube of the number of features, so reduce thousands of features with `pca` first.
    """

    fit_cost = (5e-8, 1.0)
    estimator_path = "sklearn.discriminant_analysis.LinearDiscriminantAnalysis"
    scaled = True
    unsupported_settings = {"n_components": "this setting affects only `transform`, and not the predictions."}

    def get_estimator_class(self) -> Any:
        from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

        return LinearDiscriminantAnalysis

    def get_base_params(self, feature_count: int) -> Params:
        return {"solver": "lsqr"} | ({"shrinkage": 0.1} if self._supports_shrinkage else {})

    def get_base_search_space(self, feature_count: int) -> SearchSpace:
        return {"shrinkage": between(1e-3, 1.0, log=True)} if self._supports_shrinkage else {}

    @property
    def _supports_shrinkage(self) -> bool:
        return "svd" not in self.list_setting_values("solver")

    def estimate_resources(self, row_count: float, feature_count: int) -> Resources:
        resources = super().estimate_resources(row_count, feature_count)
        covariance_seconds = 5e-10 * feature_count**3
        return replace(resources, seconds=resources.seconds + covariance_seconds)


class NaiveBayes(Classifier):
    """Gaussian naive Bayes (`GaussianNB`). Features are standardised, so that smoothing affects them equally."""

    fit_cost = (2e-8, 1.0)
    estimator_path = "sklearn.naive_bayes.GaussianNB"
    scaled = True
    defaults = {"var_smoothing": 1e-3}
    ranges = {"var_smoothing": between(1e-9, 1.0, log=True)}

    def get_estimator_class(self) -> Any:
        from sklearn.naive_bayes import GaussianNB

        return GaussianNB
