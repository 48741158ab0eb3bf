"""Linear classifiers."""

from numbers import Real
from typing import Any, Self

from pydantic import model_validator

from bcbench.classifiers.base import Classifier
from bcbench.core.errors import SettingError
from bcbench.core.space import Params, SearchSpace, between


class PenalisedLogistic(Classifier):
    """A `LogisticRegression` whose penalty a spec sets by `C`, as for an SVM. The library takes `alpha` = 1 / `C`."""

    scaled = True

    def get_estimator_class(self) -> Any:
        from sklearn.linear_model import LogisticRegression

        return LogisticRegression

    def build_estimator(self, params: Params, seed: int) -> Any:
        library_params = dict(params)
        inverse_penalty = library_params.pop("C", 1)
        if isinstance(inverse_penalty, bool) or not isinstance(inverse_penalty, Real) or inverse_penalty <= 0:
            raise ValueError(f"C must be a number above 0, not {inverse_penalty!r}.")
        return super().build_estimator(library_params | {"alpha": 1 / inverse_penalty}, seed)

    @model_validator(mode="after")
    def _reject_alpha(self) -> Self:
        if "alpha" in self.library_settings:
            raise SettingError("the penalty is set by `C` here. Write C, which is 1 / alpha.", "alpha")
        return self


class Logistic(PenalisedLogistic):
    """Logistic regression on standardised features (scikit-learn's `LogisticRegression`).

    The default penalty grows with the number of features: `C` is 1 for up to 30 features, and decreases beyond that.
    `l1_ratio: 1` makes it a lasso, and `C: 1e12` in effect removes the penalty.
    """

    fit_cost = (1e-7, 1.0)
    estimator_path = "sklearn.linear_model.LogisticRegression"
    common_settings = ("class_weight", "l1_ratio", "solver")
    defaults = {"max_iter": 1000}

    def get_base_params(self, feature_count: int) -> Params:
        return self.defaults | {"C": _compute_default_c(feature_count)}

    def get_base_search_space(self, feature_count: int) -> SearchSpace:
        return {"C": between(_compute_default_c(feature_count) / 50, 1e2, log=True)}


class Sgd(Classifier):
    """A linear model fitted by stochastic gradient descent on standardised features (`SGDClassifier`).

    The default loss is logistic. With a loss that gives no probabilities, margins are calibrated as for `svm`.
    """

    fit_cost = (1e-7, 1.0)
    estimator_path = "sklearn.linear_model.SGDClassifier"
    scaled = True
    defaults = {"loss": "log_loss", "alpha": 1e-2}
    ranges = {"alpha": between(1e-4, 1.0, log=True)}

    def get_estimator_class(self) -> Any:
        from sklearn.linear_model import SGDClassifier

        return SGDClassifier

    @property
    def calibrated(self) -> bool:
        return all(loss in ("log_loss", "modified_huber") for loss in self.list_setting_values("loss"))


def _compute_default_c(feature_count: int) -> float:
    return min(1.0, (30 / feature_count) ** 1.5)
