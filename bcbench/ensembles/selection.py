"""Ensembles that select among their members in each outer fold."""

from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import Field

from bcbench.core.arrays import Array
from bcbench.core.learner import State
from bcbench.core.space import Params
from bcbench.core.training import Training
from bcbench.ensembles.base import Ensemble, compute_selection_score
from bcbench.metrics.classification import LogLoss


class Selection(Ensemble):
    """An ensemble that predicts the weighted average of the members that it selects."""

    is_selection = True

    def select_members(self, training: Training, round_count: int) -> State:
        """In each round, add the member that most improves the average prediction. The log loss breaks ties."""
        member_predictions = training.x.transpose(1, 0, 2)
        log_loss_training = replace(training, metric=LogLoss())
        selection_counts = np.zeros(len(member_predictions))
        prediction_sum = np.zeros_like(member_predictions[0])
        for size in range(1, round_count + 1):
            scores = [compute_selection_score(training, (prediction_sum + p) / size) for p in member_predictions]
            rounded_scores = np.round(scores, 12)
            tied_members = np.flatnonzero(rounded_scores == rounded_scores.max())
            best_member = max(
                tied_members,
                key=lambda member: compute_selection_score(
                    log_loss_training, (prediction_sum + member_predictions[member]) / size
                ),
            )
            selection_counts[best_member] += 1
            prediction_sum += member_predictions[best_member]
        return {"weights": selection_counts / round_count}

    def apply(self, state: State, x: Array) -> Array:
        return np.einsum("nmk,m->nk", x, state["weights"])

    def get_fit_metadata(self, state: State) -> dict[str, Any]:
        return {"weights": state["weights"].tolist()}

    def get_used_members(self, state: State, member_count: int) -> list[int]:
        return np.flatnonzero(state["weights"]).tolist()


class Best(Selection):
    """The member with the best inner score, selected separately in each outer fold.

    The top score of a leaderboard is optimistic, because it was selected on the test rows. `best` is nested model
    selection, which gives an unbiased estimate. Unless `members` or `features` is set, the selection also runs once
    across all feature sets, and once across all aggregations. Reports quote the estimate only if the selection covered
    every model of the leaderboard.
    """

    estimates_selection = True

    def fit(self, training: Training, params: Params) -> State:
        return self.select_members(training, 1)


class Greedy(Selection):
    """Forward selection with replacement, which averages the selected members (Caruana et al. 2004)."""

    rounds: int = Field(20, ge=1, le=1000, description="The number of selections to average.")

    def fit(self, training: Training, params: Params) -> State:
        return self.select_members(training, self.rounds)
