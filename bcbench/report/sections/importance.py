"""The section on permutation importance."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bcbench.core.experiments import ExperimentKey
from bcbench.report.analysis.leaderboard import Leaderboard
from bcbench.report.document import Cell, Plot, ReportTable, Section
from bcbench.report.figures.canvas import COLOURS, GREY, create_chart, measure_text_width
from bcbench.report.wording import capitalize_first, format_metric_name, format_number, join_items, make_printable

_MAX_PLOTTED_COLUMNS = 20
_MAX_LISTED_COLUMNS = 200
_TITLE = "Permutation importance"


def build_importance_section(
    importances: pd.DataFrame, leaderboard: Leaderboard, key: ExperimentKey, metric_name: str, shuffle_count: int
) -> Section:
    """Present the importances of the model `key`.

    Args:
        importances: Has the columns `column`, `importance` and `sd`, with the most important first.
        leaderboard: The model's leaderboard.
        key: The model.
        metric_name: The name of the leaderboard's metric, in which the importances are measured.
        shuffle_count: The number of shuffles in each fold.
    """
    label = leaderboard.get_label(key)
    direction = "decrease" if leaderboard.metric.higher_is_better else "increase"
    change = f"{direction} in {format_metric_name(metric_name)}"
    caption = (
        f"{_TITLE} for {label}: the {change} when one column is shuffled among test samples, as the mean "
        f"and standard deviation over folds, with {shuffle_count} shuffles in each. Correlated columns can substitute "
        f"for each other, so a column with a low importance may still be informative. {leaderboard.caption_suffix}"
    )
    rows = [
        [Cell(column), Cell(format_number(mean, 4), mean), Cell(format_number(sd, 4), sd)]
        for column, mean, sd in importances.head(_MAX_LISTED_COLUMNS).itertuples(index=False)
    ]
    table = ReportTable("importance", _TITLE, caption, ["Column", capitalize_first(change), "SD"], rows)
    draw = partial(_draw_bars, importances.head(_MAX_PLOTTED_COLUMNS), capitalize_first(change))
    top_columns = join_items(f"{column.text} ({mean.text})" for column, mean, _ in rows[:3])
    finding = f"For {label}, the columns whose shuffling causes the largest {change} are {top_columns}."
    plot = Plot("importance", _TITLE, caption, draw)
    return Section("importance", _TITLE, [finding], overview=table, tables=[table], plots=[plot])


def _draw_bars(importances: pd.DataFrame, x_label: str) -> Figure:
    names = [make_printable(name, 32) for name in importances["column"]]
    y = np.arange(len(names))
    axes = create_chart(0.16 * len(names) + 0.1, x_label, left_margin=measure_text_width(names) + 0.15)
    error_style = {"ecolor": "black", "elinewidth": 0.7}
    axes.barh(
        y, importances["importance"], 0.7, color=COLOURS[5], xerr=importances["sd"].fillna(0), error_kw=error_style
    )
    axes.axvline(0, color=GREY, linewidth=0.6)
    axes.locator_params("x", nbins=4)
    axes.set_yticks(y, names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    return axes.figure
