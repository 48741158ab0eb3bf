"""The base class of ensembles."""

import math
import warnings
from dataclasses import replace
from typing import ClassVar, Literal, Self

from pydantic import Field

from bcbench.core.arrays import Array
from bcbench.core.errors import BcbenchWarning
from bcbench.core.model import SpecModel
from bcbench.core.settings import Name, OneOrMany
from bcbench.core.training import Training
from bcbench.metrics.classification import Auc, LogLoss


class Ensemble(SpecModel):
    """Combines the predictions of other models, which are its members. No member is refitted.

    A plugin implements two methods:

    - `fit(training, params)` returns the fitted state as a dict. `training.x` holds the members' out-of-fold
      predictions, `training.y` the class indices, and `training.metric` the study's metric.
    - `apply(state, x)` receives the members' test predictions, and returns probabilities of shape
      (row_count, class_count).

    In both, `x` holds probabilities of shape (row_count, member_count, class_count), and must not be modified. A fixed
    rule should set `learns = False`, which saves the inner fits of its members.
    """

    engine_settings: ClassVar[set[str]] = SpecModel.engine_settings | {"members", "features", "across"}
    is_selection: ClassVar[bool] = False
    """Whether the ensemble selects among its members. If so, its default members include non-selecting ensembles."""
    estimates_selection: ClassVar[bool] = False
    """Whether the ensemble performs nested model selection, which by default covers every model of a leaderboard."""

    members: OneOrMany[Name] | None = Field(
        None,
        description="Classifiers, or ensembles defined earlier. Default: every classifier that ran, except `majority`.",
    )
    features: OneOrMany[Name] | None = Field(
        None, description="The feature sets to build the ensemble on. Default: all."
    )
    across: Literal["features"] | None = Field(
        None, description="Build one model with members from all feature sets in `features`, instead of one per set."
    )

    @property
    def spans_leaderboard(self) -> bool:
        """Whether the plan adds experiments that select across all feature sets and all aggregations."""
        return self.estimates_selection and self.members is None and self.features is None

    def copy_with_members(self, members: list[str]) -> Self:
        """Return a copy whose `members` are these model names, which the spec has resolved, without duplicates."""
        return self.model_copy(update={"members": list(dict.fromkeys(members))})

    def check_members(self, model_names: list[str]) -> None:
        """Raise `SettingError` if a setting names a model outside `members`, which defaults to `model_names`."""

    def bind_members(self, members: list[str]) -> Self:
        """Return a copy for the predictions of `members` in this order. The cache key must omit the member names."""
        return self


def compute_selection_score(training: Training, p: Array) -> float:
    """Return the study's metric for predictions `p` of the training rows, oriented so that higher is better.

    If the metric is undefined (NaN) on those rows, the log loss is used.
    """
    metric = training.metric or Auc()
    score = metric.compute(training.y, p, p.argmax(1))
    if math.isnan(score):
        warnings.warn(f"the inner predictions do not define {metric.name}, so log_loss was used", BcbenchWarning, 1)
        return compute_selection_score(replace(training, metric=LogLoss()), p)
    return metric.orient_score(score)
