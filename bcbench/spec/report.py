"""The spec's `report` block."""

from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from operator import attrgetter
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from bcbench.core.errors import SettingError, suggest_option
from bcbench.core.experiments import ExperimentKey, Selector
from bcbench.core.settings import Name, OneOrMany, Settings
from bcbench.metrics import REPORTED_METRICS, list_metric_aliases, resolve_metric_name


def _expand_model_name(raw_value: object) -> object:
    return {"model": raw_value} if isinstance(raw_value, str) else raw_value


def _validate_pair(pair: list[Selector]) -> list[Selector]:
    if len(pair) != 2 or pair[0] == pair[1]:
        raise ValueError(
            "give two different models, as in [stack/logistic, xgboost] or [{features: a+b}, {features: a}]."
        )
    return pair


def _wrap_single_pair(raw_value: object) -> object:
    if isinstance(raw_value, list) and raw_value and not any(isinstance(item, list | tuple) for item in raw_value):
        return [raw_value]
    return raw_value


def _validate_metric_name(raw_name: str) -> str:
    name = resolve_metric_name(raw_name)
    if name not in REPORTED_METRICS:
        raise ValueError(f"unknown metric. {suggest_option(raw_name, [*REPORTED_METRICS, *list_metric_aliases()])}")
    return name


def _parse_percentage(raw_value: object) -> object:
    if not (isinstance(raw_value, str) and raw_value.strip().endswith("%")):
        return raw_value
    try:
        return float(Decimal(raw_value.strip()[:-1]) / 100)
    except InvalidOperation:
        return raw_value


ModelSelector = Annotated[Selector, BeforeValidator(_expand_model_name)]
"""A selector, or just a model's name."""

SelectorPair = Annotated[list[ModelSelector], AfterValidator(_validate_pair)]


def list_matched_fields(pair: Sequence[Selector]) -> list[str]:
    """Return the fields of `ExperimentKey` in which the two experiments of a `primary` pair must be equal."""
    free_fields = [name for name in ("features", "model", "aggregation") if all(getattr(side, name) for side in pair)]
    return [name for name in ExperimentKey._fields if name not in free_fields]


def _matches_any_pair(pair: Sequence[Selector], keys: Sequence[ExperimentKey]) -> bool:
    get_matched_values = attrgetter(*list_matched_fields(pair))
    first_keys, second_keys = ([key for key in keys if side.matches(key)] for side in pair)
    return any(
        first != second and get_matched_values(first) == get_matched_values(second)
        for first in first_keys
        for second in second_keys
    )


class LearningCurve(Settings):
    """Refits the selected models on fractions of the training groups, in the folds of the first repeat."""

    rows: OneOrMany[ModelSelector] = [Selector()]
    fractions: list[Annotated[float, Field(gt=0, le=1)]] = [0.1, 0.25, 0.5, 1.0]


class Claim(Settings):
    """A published score, to be shown beside this run's result under each protocol.

    ```yaml
    report:
      published:
        - row: {features: sift+surf, model: stack/catboost}
          metric: accuracy
          value: 92.55%              # or 0.9255
          source: Author et al. 2021, Table 4
          note: split by patch       # optional
    ```

    The table has a line for each dataset that `row` selects, and a column for each protocol. If `row` selects several
    models of a leaderboard, the best is shown with a mark. The level is `sample` unless `row` gives another.
    `metric` must be a built-in metric.
    """

    row: ModelSelector
    metric: Annotated[str, AfterValidator(_validate_metric_name)]
    value: Annotated[float, BeforeValidator(_parse_percentage), Field(allow_inf_nan=False)]
    source: Name
    note: Name = ""

    @model_validator(mode="after")
    def _validate_value(self) -> Self:
        _, max_value = REPORTED_METRICS[self.metric].value_range
        if self.value > max_value:
            message = f"{self.metric} is at most {max_value:g}. For a percentage, write {self.value:g}%."
            raise SettingError(message, "value")
        return self


class ReportSpec(Settings):
    """What the report tests and shows.

    ```yaml
    report:
      alpha: 0.05
      primary:                       # pre-specified pairs: a separate family for Holm's correction
        - [stack/logistic, xgboost]  # a bare name is a model
        - [{features: clinical+marker, model: logistic}, {features: clinical}]
    ```

    The two models of a `primary` pair are on one leaderboard, and are equal in each key that either side omits.
    """

    alpha: float = Field(0.05, gt=0, lt=1, description="The level of every test. Intervals cover 1 - alpha.")
    primary: Annotated[list[SelectorPair], BeforeValidator(_wrap_single_pair)] = []
    published: OneOrMany[Claim] = []
    learning_curve: LearningCurve | None = None

    def list_selectors(self) -> list[tuple[tuple[str | int, ...], Selector]]:
        """Return the location in this block of each selector, so that one with no match is refused before the run."""
        selectors: list[tuple[tuple[str | int, ...], Selector]] = []
        for index, selector in enumerate(self.learning_curve.rows if self.learning_curve else []):
            selectors.append((("learning_curve", "rows", index), selector))
        for index, pair in enumerate(self.primary):
            selectors += [(("primary", index, side), selector) for side, selector in enumerate(pair)]
        for index, claim in enumerate(self.published):
            selectors.append((("published", index, "row"), claim.row))
        return selectors

    def find_unmatched_pairs(self, keys: Sequence[ExperimentKey]) -> list[int]:
        """Return the indices of the `primary` pairs that match no two of the experiments in `keys`."""
        return [index for index, pair in enumerate(self.primary) if not _matches_any_pair(pair, keys)]
