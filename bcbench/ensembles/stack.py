"""Stacking."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from pydantic import Field, InstanceOf, field_serializer

from bcbench.classifiers.base import Classifier
from bcbench.core.arrays import Array
from bcbench.core.learner import State
from bcbench.core.registry import get_kind
from bcbench.core.space import Params, SearchSpace
from bcbench.core.training import Training
from bcbench.ensembles.base import Ensemble, compute_selection_score

_LOG_ODDS_OFFSET = 1e-3  # keeps the log-odds of a probability of 0 or 1 finite, and preserves the ranking


class Stack(Ensemble):
    """A meta-learner over the log-odds of the members' inner predictions (Wolpert 1992). It is tuned like any model.

    With `keep`, the lower-scoring member of the pair with the highest Pearson's r is dropped until `keep` remain.
    """

    meta: InstanceOf[Classifier] = Field(
        description="Classifier kinds, or `name: {kind, settings}`; each makes a model `name/meta`. Default: logistic."
    )
    keep: int | None = Field(None, ge=1, description="How many members to keep. Default: all.")

    @field_serializer("meta")
    def _serialize_meta(self, meta: Classifier) -> dict[str, Any]:
        return {"kind": get_kind(meta)} | meta.model_dump(mode="json")

    @property
    def calibrated(self) -> bool:
        return self.meta.calibrated

    @property
    def implementation(self) -> str:
        return f"{super().implementation}({self.meta.implementation})"

    def bind_classes(self, classes: tuple[str, ...]) -> Self:
        return self.model_copy(update={"meta": self.meta.bind_classes(classes)})

    def make_demo_version(self) -> Self:
        return self.model_copy(update={"meta": self.meta.make_demo_version()})

    def get_search_space(self, feature_count: int) -> SearchSpace:
        return self.meta.get_search_space(min(feature_count, self.keep or feature_count))

    def get_default_params(self, feature_count: int) -> Params:
        return self.meta.get_default_params(min(feature_count, self.keep or feature_count))

    def fit(self, training: Training, params: Params) -> State:
        correlations = _compute_member_correlations(training.x)
        members = list(range(len(correlations)))
        if self.keep and self.keep < len(members):
            scores = [compute_selection_score(training, training.x[:, member]) for member in members]
            members = _prune_members(correlations, scores, self.keep)
        meta_state = self.meta.fit(replace(training, x=_compute_log_odds(training.x[:, members])), params)
        return {"kept": members, "correlation": correlations, "meta": meta_state}

    def apply(self, state: State, x: Array) -> Array:
        return self.meta.apply(state["meta"], _compute_log_odds(x[:, state["kept"]]))

    def get_fitted_params(self, state: State) -> Params | None:
        return self.meta.get_fitted_params(state["meta"])

    def compute_platt_weights(self, y: Array, params: Params) -> Array | None:
        return self.meta.compute_platt_weights(y, params)

    def convert_state(self, state: State) -> State:
        return state | {"meta": self.meta.convert_state(state["meta"])}

    def get_fit_metadata(self, state: State) -> dict[str, Any]:
        return {"kept": state["kept"], "correlation": state["correlation"].round(6).tolist()}

    def get_used_members(self, state: State, member_count: int) -> list[int]:
        return list(state["kept"])


def _compute_member_correlations(x: Array) -> Array:
    """Return Pearson's r between members, over the probabilities of all classes. It is 0 for a constant member."""
    member_count = x.shape[1]
    centred = (x - x.mean(0)).transpose(1, 0, 2).reshape(member_count, -1)
    norms = np.linalg.norm(centred, axis=1, keepdims=True)
    unit_vectors = np.divide(centred, norms, out=np.zeros_like(centred), where=norms > 1e-9)
    return np.where(np.eye(member_count, dtype=bool), 1.0, unit_vectors @ unit_vectors.T)


def _prune_members(correlations: Array, scores: list[float], member_count: int) -> list[int]:
    """Drop the lower-scoring member of the most correlated pair until `member_count` remain. Return their indices."""
    members = list(range(len(scores)))
    while len(members) > member_count:
        first, second = np.triu_indices(len(members), 1)
        pair_index = correlations[np.ix_(members, members)][first, second].argmax()
        pair = members[second[pair_index]], members[first[pair_index]]  # on equal scores, the later member is dropped
        members.remove(min(pair, key=lambda member: scores[member]))
    return members


def _compute_log_odds(x: Array) -> Array:
    """Return one column for each member and class. Of two classes, the first is redundant and is omitted."""
    p = x[:, :, 1:] if x.shape[2] == 2 else x
    return np.log((p + _LOG_ODDS_OFFSET) / (1 - p + _LOG_ODDS_OFFSET)).reshape(len(x), -1)
