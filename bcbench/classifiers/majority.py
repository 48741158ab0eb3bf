"""The majority-class baseline."""

import numpy as np

from bcbench.classifiers.base import Classifier
from bcbench.core.arrays import Array
from bcbench.core.learner import State
from bcbench.core.space import Params


class Majority(Classifier):
    """The majority-class baseline. Its probabilities are the class proportions of the training rows."""

    is_baseline = True
    fit_cost = (1e-7, 0.0)
    libraries = ()

    def train(self, x: Array, y: Array, weights: Array | None, params: Params, seed: int) -> State:
        class_totals = np.bincount(y, weights)
        return {"shares": class_totals / class_totals.sum()}

    def scores(self, state: State, x: Array) -> Array:
        return np.tile(state["shares"], (len(x), 1))
