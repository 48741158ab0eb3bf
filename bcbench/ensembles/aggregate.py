"""The base class of aggregations, and those that are fixed rules."""

from typing import Any, Self

import numpy as np
from pydantic import Field, PrivateAttr

from bcbench.core.arrays import Array, Ragged
from bcbench.core.errors import BcbenchError, suggest_option
from bcbench.core.learner import Learner, State
from bcbench.core.settings import Name, match_case_insensitive
from bcbench.core.space import Params
from bcbench.core.training import Training


class Aggregation(Learner):
    """Combines the predictions for the parts of a unit: the tiles of an image, or the samples of a patient.

    A plugin implements two methods, or subclasses `Rule` if it needs no fit:

    - `fit(training, params)` returns the fitted state as a dict. `training.x` holds out-of-fold predictions, and
      `training.y` has the class index of each unit.
    - `apply(state, x)` returns probabilities of shape (unit_count, class_count).

    `x` is a `Ragged` with one row for each unit. `x.values` has the probabilities of all parts, of shape
    (part_count, class_count), ordered by unit. `x.counts` has each unit's number of parts, which is at least 1.
    """


class Rule(Aggregation):
    """An aggregation that needs no fit, so the engine computes no out-of-fold predictions for it.

    A subclass implements only `apply(state, x)`, as described in `Aggregation`. Its `state` is empty.
    """

    @property
    def learns(self) -> bool:
        return False

    def fit(self, training: Training, params: Params) -> State:
        return {}


class Mean(Rule):
    """The mean of the parts' probabilities."""

    def apply(self, state: State, x: Ragged) -> Array:
        return normalise_rows(_sum_parts(x))


class Max(Rule):
    """Each class's highest probability in any part, rescaled to sum to 1.

    With `of`, the result is the probabilities of the part that scores highest for that class. Use this when, for
    example, one malignant tile makes the image malignant.
    """

    of: Name | None = Field(None, description="The class whose highest probability selects the part.")
    _class_index: int | None = PrivateAttr(None)

    def bind_classes(self, classes: tuple[str, ...]) -> Self:
        bound = self.model_copy()
        bound._class_index = None if self.of is None else find_class_index(self.of, classes, "of")
        return bound

    def get_cache_key_fields(self) -> dict[str, Any]:
        return super().get_cache_key_fields() | {"of": self._class_index}

    def apply(self, state: State, x: Ragged) -> Array:
        if self._class_index is None:
            return normalise_rows(np.maximum.reduceat(x.values, x.offsets))
        # Sort the parts by unit and then by descending probability, and take the first of each unit.
        order = np.lexsort((-x.values[:, self._class_index], x.row_indices))
        return normalise_rows(x.values[order[x.offsets]])


class MajorityVote(Rule):
    """Each class's proportion of the parts' votes. The mean probability, weighted as 0.001 votes, breaks ties."""

    def apply(self, state: State, x: Ragged) -> Array:
        mean_probabilities = normalise_rows(_sum_parts(x))
        return normalise_rows(count_votes(x) + mean_probabilities / 1000)


def count_votes(x: Ragged) -> Array:
    """Return how many parts predict each class, of shape (unit_count, class_count). A tied part splits its vote."""
    is_most_probable = x.values == x.values.max(1, keepdims=True)
    return _sum_parts(Ragged(normalise_rows(is_most_probable), x.counts))


def normalise_rows(values: Array) -> Array:
    """Divide each row by its sum."""
    return values / values.sum(1, keepdims=True, dtype=float)


def find_class_index(label: str, classes: tuple[str, ...], setting_name: str) -> int:
    """Return the index of `label` in `classes`, ignoring case, or raise a `BcbenchError` that names the setting."""
    matched_label = match_case_insensitive(label, classes)
    if matched_label not in classes:
        hint = suggest_option(label, classes)
        raise BcbenchError(f'`{setting_name}` names "{label}", and the dataset has no such class. {hint}')
    return classes.index(matched_label)


def _sum_parts(x: Ragged) -> Array:
    return np.add.reduceat(x.values, x.offsets, dtype=float)
