"""Builds the cells that several kinds of table use."""

from collections.abc import Sequence

import pandas as pd

from bcbench.core.experiments import ExperimentKey
from bcbench.report.analysis.leaderboard import Leaderboard, LeaderboardEntry
from bcbench.report.document import TIED_MARK, Cell
from bcbench.report.tables.view import ReportView
from bcbench.report.wording import format_interval, format_number, format_p_value, include_if

POOLED_MARK = "*"


def make_number_cell(value: float | None, digits: int, sign: str = "-") -> Cell:
    return Cell(format_number(value, digits, sign), None if pd.isna(value) else value)


def make_count_cell(count: int | None) -> Cell:
    return Cell("unknown") if count is None else Cell(f"{count:,}", count)


def make_p_value_cell(p: float, digits: int, bold_below: float = 0.0) -> Cell:
    return Cell(format_p_value(p, digits), None if pd.isna(p) else p, bold=bool(p < bold_below))


def make_stub_cells(leaderboard: Leaderboard, key: ExperimentKey) -> list[Cell]:
    """Return the cells that identify a model at the start of its row."""
    return [Cell(getattr(key, field)) for field in leaderboard.varying_fields]


def make_stub_header(leaderboard: Leaderboard) -> list[str]:
    return [field.capitalize() for field in leaderboard.varying_fields]


def make_score_column(view: ReportView, entries: Sequence[LeaderboardEntry], metric_name: str) -> list[Cell]:
    """Return each entry's score, with the best in bold. In the run's metric, ties with the best model are marked."""
    defined_scores = [entry.values[metric_name] for entry in entries if pd.notna(entry.values[metric_name])]
    best_score = max(defined_scores, key=view.data.get_metric(metric_name).orient_score, default=None)
    best_text = format_number(best_score, view.digits)
    is_tested = metric_name == view.data.directory.run.metric
    cells = []
    for entry in entries:
        score, low, high = entry.get_score_with_interval(metric_name)
        cell = make_number_cell(score, view.digits)
        is_best = cell.value is not None and cell.text == best_text
        marks = include_if(is_tested and entry.values["standing"] == "tied", TIED_MARK)
        marks += include_if(entry.is_pooled(metric_name), POOLED_MARK)
        cells.append(cell._replace(bold=is_best, mark=marks, hint=format_interval(low, high, view.digits)))
    return cells
