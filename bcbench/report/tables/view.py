"""Selects the models, metrics and digits that a table or a figure shows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

from bcbench.core.arrays import Array
from bcbench.core.errors import BcbenchError, suggest_option
from bcbench.core.experiments import ExperimentKey, Selector
from bcbench.core.metric import Metric
from bcbench.core.settings import match_case_insensitive
from bcbench.metrics import list_metric_aliases, resolve_metric_name
from bcbench.report.analysis.data import ReportData
from bcbench.report.analysis.leaderboard import Leaderboard, LeaderboardEntry, get_model_identity
from bcbench.report.wording import MODEL_FIELDS
from bcbench.spec.experiment_filter import parse_experiment_filter

DEFAULT_MODEL_COUNT = 10
"""The number of models that the detailed tables and the figures show."""

DEFAULT_DIGITS = 3

_MAX_DIGITS = 12
_DEFAULT_METRICS = ("auc", "accuracy", "balanced_accuracy", "precision", "recall", "f1", "patient_score")


@dataclass(frozen=True)
class ReportView:
    """A selection from the analysis of a run.

    Attributes:
        only: Selects experiments.
        top: The maximum number of models from each leaderboard.
        metrics: The metrics to show, or empty for the defaults. A single-metric table shows the first.
        pivot_rows: The field of `ExperimentKey` that labels the rows of a pivot table.
        pivot_columns: The field that labels the columns of a pivot table.
        leaderboard: The only leaderboard to show. If None, all of them.
    """

    data: ReportData
    only: Selector = field(default_factory=Selector)
    top: int | None = None
    metrics: Sequence[str] = ()
    digits: int = DEFAULT_DIGITS
    pivot_rows: str = "features"
    pivot_columns: str = "model"
    leaderboard: Leaderboard | None = None

    @classmethod
    def from_options(
        cls,
        data: ReportData,
        only: Sequence[str] = (),
        metrics: Sequence[str] = (),
        top: int | None = None,
        digits: int = DEFAULT_DIGITS,
        rows: str = "features",
        columns: str = "model",
    ) -> Self:
        """Parse and validate the options of `bcbench leaderboard`. `only` and `metrics` may each be one string."""
        metric_names = _parse_metrics(data, _to_sequence(metrics))
        pivot_rows = parse_choice(rows, ExperimentKey._fields, "key")
        pivot_columns = parse_choice(columns, ExperimentKey._fields, "key")
        selector = parse_experiment_filter(_to_sequence(only), list(data.records))
        if pivot_rows == pivot_columns:
            raise BcbenchError(f"a pivot needs two different keys, but its rows and columns are both {pivot_rows}.")
        if not 1 <= digits <= _MAX_DIGITS:
            raise BcbenchError(f"digits={digits} is out of range. Give a number from 1 to {_MAX_DIGITS}.")
        if top is not None and top < 1:
            raise BcbenchError(f"top={top} is out of range. Give a number of at least 1.")
        view = cls(data, selector, top, metric_names, digits, pivot_rows, pivot_columns)
        if next(view.iter_leaderboards(), None) is None:
            raise BcbenchError(f"no experiment matches all of {', '.join(_to_sequence(only))}. Remove a condition.")
        return view

    @property
    def metric_name(self) -> str:
        """The metric of a table or a figure that shows only one."""
        return self.metrics[0] if self.metrics else self.data.directory.run.metric

    @property
    def alpha(self) -> float:
        return self.data.settings.alpha

    def iter_leaderboards(self) -> Iterator[tuple[Leaderboard, list[LeaderboardEntry]]]:
        """Yield each leaderboard that has selected entries, with those entries."""
        for leaderboard in [self.leaderboard] if self.leaderboard else self.data.leaderboards:
            entries = [entry for entry in leaderboard.entries if self.only.matches(entry.key)][: self.top]
            if entries:
                yield leaderboard, entries

    def select_best(
        self, entries: Sequence[LeaderboardEntry], default_count: int = DEFAULT_MODEL_COUNT
    ) -> list[LeaderboardEntry]:
        """Return the first `top` ranked entries, or the first `default_count` if `top` is None."""
        return [entry for entry in entries if entry.is_ranked][: self.top or default_count]

    def select_metrics(self, entries: Sequence[LeaderboardEntry]) -> list[str]:
        """Return `metrics`, or by default the run's metric, `_DEFAULT_METRICS` and the plugin metrics."""
        if self.metrics:
            return list(self.metrics)
        plugin_names = [name for name, metric in self.data.metrics.items() if not metric.is_built_in]
        defined_names = [
            name
            for name in (*_DEFAULT_METRICS, *plugin_names)
            if any(pd.notna(entry.values.get(name)) for entry in entries)
        ]
        return list(dict.fromkeys([self.metric_name, *defined_names]))

    def get_fold_scores(self, leaderboard: Leaderboard, entries: Sequence[LeaderboardEntry]) -> pd.DataFrame:
        """Return a row for each entry, and a column for each (repeat, fold)."""
        scores = _filter_by_leaderboard(self.data.scores, leaderboard)
        table = scores.pivot(index=list(MODEL_FIELDS), columns=["repeat", "fold"], values=self.metric_name)
        return table.loc[[get_model_identity(entry.key) for entry in entries]]

    def get_tests(self, leaderboard: Leaderboard) -> pd.DataFrame:
        return _filter_by_leaderboard(self.data.tests, leaderboard)


def build_pair_matrix(tests: pd.DataFrame, keys: Sequence[ExperimentKey], values: Array) -> Array:
    """Return a matrix over `keys` with `values[i]` at the two models of row i of `tests`, and NaN elsewhere."""
    index = pd.MultiIndex.from_tuples([get_model_identity(key) for key in keys])
    first, second = (
        index.get_indexer(pd.MultiIndex.from_frame(tests[[f"{name}_{side}" for name in MODEL_FIELDS]])) for side in "ab"
    )
    is_selected = (first >= 0) & (second >= 0)
    matrix = np.full((len(keys), len(keys)), np.nan)
    matrix[first[is_selected], second[is_selected]] = values[is_selected]
    return matrix


def build_p_value_matrix(tests: pd.DataFrame, keys: Sequence[ExperimentKey]) -> Array:
    """Return one test's p-values: unadjusted above the diagonal, and after Holm's correction below it."""
    unadjusted = build_pair_matrix(tests, keys, tests["p"].to_numpy())
    adjusted = build_pair_matrix(tests, keys, tests["p_holm"].to_numpy())
    is_below = np.tri(len(keys), dtype=bool)
    return np.where(is_below, np.fmin(adjusted, adjusted.T), np.fmin(unadjusted, unadjusted.T))


def parse_choice(raw_value: str, options: Sequence[str], noun: str) -> str:
    """Return the option that `raw_value` names. `noun` says what the options are, for the error message."""
    option = match_case_insensitive(raw_value.replace("-", "_"), options)
    if option not in options:
        raise BcbenchError(f'there is no {noun} "{raw_value}". {suggest_option(raw_value, options)}')
    return str(option)


def parse_metric_name(raw_name: str, metrics: Mapping[str, Metric]) -> str:
    """Return the name in `metrics` for any spelling or alias of it."""
    name = resolve_metric_name(raw_name, metrics)
    if name not in metrics:
        hint = suggest_option(raw_name, [*metrics, *list_metric_aliases(metrics)])
        raise BcbenchError(f'there is no metric "{raw_name}". {hint}')
    return name


def _filter_by_leaderboard(frame: pd.DataFrame, leaderboard: Leaderboard) -> pd.DataFrame:
    has_protocol = (frame["dataset"] == leaderboard.dataset.name) & (frame["protocol"] == leaderboard.protocol.name)
    return frame[has_protocol & (frame["level"] == leaderboard.level)]


def _to_sequence(value: Sequence[str]) -> Sequence[str]:
    return [value] if isinstance(value, str) else value


def _parse_metrics(data: ReportData, arguments: Sequence[str]) -> list[str]:
    available = {name: metric for name, metric in data.metrics.items() if name in data.leaderboard}
    raw_names = [part.strip() for argument in arguments for part in argument.split(",") if part.strip()]
    if [name.lower() for name in raw_names] == ["all"]:
        return list(available)
    return list(dict.fromkeys(parse_metric_name(name, available) for name in raw_names))
