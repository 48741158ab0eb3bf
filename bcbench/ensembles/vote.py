"""Fixed rules over the members' probabilities."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from bcbench.classifiers.margins import compute_softmax
from bcbench.core.arrays import Array
from bcbench.core.errors import BcbenchError, SettingError, suggest_option
from bcbench.core.experiments import matches_name
from bcbench.core.learner import State
from bcbench.core.settings import Name
from bcbench.core.space import Params
from bcbench.core.training import Training
from bcbench.ensembles.base import Ensemble

Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]

_MIN_PROBABILITY = 1e-6  # one member's probability of 0 must not veto a class under the product rule
_TIE_BREAK_WEIGHT = 1e-6


class Vote(Ensemble):
    """Combines the members' probabilities by a fixed rule (Kittler et al. 1998), and rescales them to sum to 1.

    `majority` gives each class its proportion of the members' votes. Ties go to the larger mean probability.
    """

    rule: Literal["mean", "product", "max", "majority"] = Field(
        "mean", description="How to combine the members' probabilities."
    )
    weights: list[Weight] | dict[Name, Weight] | None = Field(
        None, description="A weight for each of `members`, or `{member: weight}`, where unlisted members get 1."
    )

    @model_validator(mode="after")
    def _validate_weight_count(self) -> Self:
        if isinstance(self.weights, list) and len(self.weights) != len(self.members or []):
            problem = f"`weights` has length {len(self.weights)}, and `members` has length {len(self.members or [])}."
            fix = "Give one weight for each name in `members`, or write {svm: 2, knn: 1}."
            raise SettingError(f"{problem} {fix}", "weights")
        return self

    @property
    def learns(self) -> bool:
        return False

    def copy_with_members(self, members: list[str]) -> Self:
        weights = self.weights
        if isinstance(weights, list):
            weights = dict(zip(self.members or [], weights, strict=True))
        return super().copy_with_members(members).model_copy(update={"weights": weights})

    def check_members(self, model_names: list[str]) -> None:
        if not isinstance(self.weights, dict):
            return
        members = self.members or model_names
        for name in self.weights:
            if not any(_matches_member(name, member) for member in members):
                raise SettingError(f'"{name}" is not a member. {suggest_option(name, members)}', "weights")

    def bind_members(self, members: list[str]) -> Self:
        if not isinstance(self.weights, dict):
            return self
        weights = []
        for member in members:
            matching_weights = (weight for name, weight in self.weights.items() if _matches_member(name, member))
            weights.append(next(matching_weights, 1.0))
        return self.model_copy(update={"weights": weights})

    def fit(self, training: Training, params: Params) -> State:
        return {}

    def apply(self, state: State, x: Array) -> Array:
        weights = np.array(self.weights or np.ones(x.shape[1]), float)
        if not weights.any():
            raise BcbenchError("every member's weight is 0. Give at least one a positive weight.")
        weights = weights[:, None] / weights.mean()
        if self.rule == "product":
            return compute_softmax((weights * np.log(np.maximum(x, _MIN_PROBABILITY))).sum(1))
        p = (weights * x).max(1) if self.rule == "max" else (weights * x).mean(1)
        if self.rule == "majority":
            one_hot_votes = np.eye(x.shape[2])[x.argmax(2)]
            p = (weights * one_hot_votes).mean(1) + _TIE_BREAK_WEIGHT * p
        return p / p.sum(1, keepdims=True)


def _matches_member(name: str, member: str) -> bool:
    return matches_name(name.lower(), member.lower())
