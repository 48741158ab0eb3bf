"""A small neural network."""

import warnings
from typing import Any

from bcbench.classifiers.base import Classifier
from bcbench.core.arrays import Array
from bcbench.core.learner import State
from bcbench.core.space import Params, SearchSpace, between

_INTERRUPT_WARNING = "Training interrupted by user"


class Mlp(Classifier):
    """A multilayer perceptron on standardised features (`MLPClassifier`). More features get a stronger penalty.

    Early stopping is off, because the library's validation split is not grouped by patient. Unless `max_iter` is
    given, the number of epochs decreases from 200 to 5 as the numbers of rows and features grow.
    """

    fit_cost = (7e-5, 0.1)
    estimator_path = "sklearn.neural_network.MLPClassifier"
    scaled = True
    iteration_count_settings = ("max_iter",)
    common_settings = ("activation", "batch_size", "max_iter")
    defaults = {"hidden_layer_sizes": [100], "learning_rate_init": 2e-3}
    ranges = {"learning_rate_init": between(5e-4, 1e-2, log=True)}
    meta_defaults = {"hidden_layer_sizes": [16], "learning_rate_init": 1e-2}
    meta_ranges = {"alpha": between(0.1, 10.0, log=True)}

    def get_estimator_class(self) -> Any:
        from sklearn.neural_network import MLPClassifier

        return MLPClassifier

    def get_base_params(self, feature_count: int) -> Params:
        return {"alpha": min(6.0, max(0.3, feature_count / 100))} | super().get_base_params(feature_count)

    def get_base_search_space(self, feature_count: int) -> SearchSpace:
        # With many features, a weak penalty can score best on a subsample by chance, and then overfit the full set.
        min_alpha = min(3.0, max(0.01, (feature_count - 30) / 200))
        return {"alpha": between(min_alpha, max(10.0, 6 * min_alpha), log=True)} | super().get_base_search_space(
            feature_count
        )

    def resolve_params(self, params: Params, row_count: int, feature_count: int) -> Params:
        if params.get("solver") == "lbfgs":  # its `max_iter` counts steps, not epochs
            return params
        epoch_count = 1900 / row_count**0.5 / max(1, feature_count / 100) ** 0.5
        return {"max_iter": round(min(200, max(5, epoch_count)))} | params

    def train(self, x: Array, y: Array, weights: Array | None, params: Params, seed: int) -> State:
        # The library converts Ctrl-C to this warning and returns, so a partly trained network would be stored.
        with warnings.catch_warnings():
            warnings.filterwarnings("error", _INTERRUPT_WARNING)
            try:
                return super().train(x, y, weights, params, seed)
            except UserWarning as warning:
                if str(warning).startswith(_INTERRUPT_WARNING):
                    raise KeyboardInterrupt from None
                raise
