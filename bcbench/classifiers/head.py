"""The predictions of a fine-tuned network, as a model on the leaderboard."""

from collections.abc import Sequence

from bcbench.classifiers.base import Classifier
from bcbench.core.arrays import Array
from bcbench.core.errors import SettingError
from bcbench.core.extractor import Extractor
from bcbench.core.learner import State
from bcbench.core.space import Params
from bcbench.core.training import Training


class Head(Classifier):
    """The probabilities from a fine-tuned network's last layer. The feature set must be only that network."""

    feature_array = "head"
    fit_cost = (1e-7, 0.0)
    libraries = ()

    def validate_settings(self) -> None:
        if self.balance:
            message = "`head` reports a network that is already trained, so `balance` has no effect."
            raise SettingError(f"{message} Remove it, or write `threshold: balanced`.", "balance")

    @property
    def learns(self) -> bool:
        return False

    def fit(self, training: Training, params: Params) -> State:
        return {}

    def apply(self, state: State, x: Array) -> Array:
        return x

    def accepts_extractors(self, extractors: Sequence[Extractor]) -> bool:
        return len(extractors) == 1 and extractors[0].has_head
