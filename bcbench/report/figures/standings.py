"""Figures that compare models: intervals, the critical difference diagram and p-values. Lengths are in inches."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from bcbench.core.arrays import Array
from bcbench.report import wording
from bcbench.report.analysis.leaderboard import Leaderboard, LeaderboardEntry
from bcbench.report.analysis.rank_comparison import RankComparison
from bcbench.report.analysis.selection import is_baseline
from bcbench.report.document import Plot
from bcbench.report.figures.canvas import (
    COLOURS,
    FIGURE_WIDTH,
    GREY,
    LINE_HEIGHT,
    create_blank_axes,
    create_chart,
    measure_text_width,
    wrap_label,
)
from bcbench.report.figures.heatmap import draw_heatmap
from bcbench.report.tables.significance import rank_within_dataset
from bcbench.report.tables.view import ReportView, build_p_value_matrix
from bcbench.report.wording import TEST_NAMES, capitalize_first, format_metric_name, include_if

_MAX_DIAGRAM_MODELS = 20
_MAX_HEATMAP_MODELS = 8


def build_standing_plots(view: ReportView, leaderboard: Leaderboard) -> Iterator[Plot]:
    entries = view.select_best(leaderboard.entries)
    metric_name = format_metric_name(view.metric_name)
    # The baseline would compress the other models into one end of the axis, and the verdict gives its score.
    plotted_entries = [entry for entry in entries if not is_baseline(view.data.records[entry.key])] or entries
    caption = (
        f"{capitalize_first(metric_name)} of the best models, with {wording.format_confidence_level(view.alpha)}. "
        f"Filled markers: the best model, and those not significantly different from it. {leaderboard.caption_suffix}"
    )
    draw = partial(_draw_intervals, leaderboard, plotted_entries, view.metric_name)
    yield Plot(f"scores-{leaderboard.name}", "Scores", caption, draw)
    comparison = rank_within_dataset(view, leaderboard, entries)
    if comparison is not None:
        yield build_critical_difference_plot(comparison, view.alpha)
    test_name = leaderboard.verdict.test
    if test_name:
        tests = view.get_tests(leaderboard)
        keys = [entry.key for entry in entries[:_MAX_HEATMAP_MODELS]]
        p_values = build_p_value_matrix(tests[tests["test"] == test_name], keys)
        caption = (
            f"p-values of the {TEST_NAMES[test_name]} on {metric_name} for the best models: unadjusted above the "
            f"diagonal, and after Holm's correction below it, where those under {view.alpha:g} are in bold. "
            f"Darker cells have smaller p-values. {leaderboard.caption_suffix}"
        )
        draw = partial(_draw_p_values, [leaderboard.get_label(key) for key in keys], p_values, view.alpha)
        yield Plot(f"pvalues-{leaderboard.name}", "p-values", caption, draw)


def build_critical_difference_plot(comparison: RankComparison, alpha: float) -> Plot:
    metric_name = format_metric_name(comparison.metric_name)
    caption = wording.join_sentences(
        f"Mean ranks by {metric_name} over {comparison.ranks.block_count:,} {comparison.block_noun}.",
        "A bar joins models whose mean ranks are within the critical difference (CD).",
        include_if(len(comparison.labels) > _MAX_DIAGRAM_MODELS, f"The first {_MAX_DIAGRAM_MODELS} are shown."),
        comparison.describe_tests(alpha),
    )
    draw = partial(_draw_critical_difference, comparison, alpha)
    return Plot(f"critical-difference-{comparison.name}", "Critical difference", caption, draw)


def _has_wrapped_label(labels: Sequence[str]) -> bool:
    return any("\n" in label for label in labels)


def _draw_intervals(leaderboard: Leaderboard, entries: Sequence[LeaderboardEntry], metric_name: str) -> Figure:
    labels = [wrap_label(leaderboard.get_label(entry.key)) for entry in entries]
    label_width = measure_text_width(labels)
    height = max(len(entries) * LINE_HEIGHT * (2.1 if _has_wrapped_label(labels) else 1.4), 0.5)
    x_label = capitalize_first(format_metric_name(metric_name))
    axes = create_chart(height, x_label, left_margin=min(label_width + 0.14, 2.3))
    scores, lows, highs = np.array([entry.get_score_with_interval(metric_name) for entry in entries]).T
    is_significantly_worse = np.array([entry.values["standing"] == "behind" for entry in entries])
    y = np.arange(len(entries))
    colours = np.where(is_significantly_worse, GREY, COLOURS[0])
    axes.axvline(scores[0], color=GREY, linewidth=0.5, linestyle=":")
    axes.hlines(y, lows, highs, colours)
    axes.scatter(scores, y, 16, np.where(is_significantly_worse, "white", colours), edgecolors=colours, zorder=3)
    axes.set_yticks(y, labels, linespacing=1)
    axes.set_ylim(len(entries) - 0.5, -0.5)
    axes.locator_params(axis="x", nbins=4 if label_width < 1.2 else 3)
    return axes.figure


def _list_visible_cliques(comparison: RankComparison, alpha: float, max_rank: float) -> list[tuple[float, float]]:
    """Truncate the cliques at `max_rank`, and omit those that an earlier one then contains."""
    cliques = [(low, min(high, max_rank)) for low, high in comparison.ranks.find_cliques(alpha) if low < max_rank]
    return [clique for index, clique in enumerate(cliques) if index == 0 or clique[1] > cliques[index - 1][1]]


def _draw_critical_difference(comparison: RankComparison, alpha: float) -> Figure:
    """Draw Demšar's diagram. Short labels go on both sides, and long ones all on the left."""
    order = comparison.order[:_MAX_DIAGRAM_MODELS]
    model_count = len(order)
    mean_ranks = comparison.ranks.mean[order]
    labels = [f"{wrap_label(comparison.labels[index])} ({comparison.ranks.mean[index]:.2f})" for index in order]
    left = min(measure_text_width(labels) + 0.14, 2.4)
    left_count = (model_count + 1) // 2 if left < 1.05 else model_count
    right = FIGURE_WIDTH - (left if left_count < model_count else 0.12)
    last_tick = model_count if model_count == len(comparison.labels) else max(math.ceil(mean_ranks[-1]), 2)
    cliques = _list_visible_cliques(comparison, alpha, mean_ranks[-1])
    axis_y = 0.5
    row_height = LINE_HEIGHT * (2.1 if _has_wrapped_label(labels) else 1.3)
    first_row_y = axis_y + 0.18 + 0.06 * len(cliques)
    axes = create_blank_axes(first_row_y + row_height * (left_count - 0.5) + 0.04)

    def to_x(rank: float) -> float:
        return left + (right - left) * (rank - 1) / (last_tick - 1)

    ticks = range(1, last_tick + 1, math.ceil(0.2 / (to_x(2) - left)))
    axes.plot([left, to_x(last_tick)], [axis_y, axis_y], color="black", linewidth=0.7)
    axes.vlines([to_x(tick) for tick in ticks], axis_y - 0.04, axis_y, "black", linewidth=0.7)
    for tick in ticks:
        axes.text(to_x(tick), axis_y - 0.06, tick, ha="center", va="bottom")

    difference = comparison.ranks.compute_critical_difference(alpha)
    axes.plot([left, to_x(min(1 + difference, last_tick))], [0.2, 0.2], color="black", linewidth=0.7, marker="|")
    scale_label = f"CD = {difference:.2f}" + include_if(1 + difference > last_tick, " (off the scale)")
    axes.text(left, 0.14, scale_label, va="bottom")

    for index, (rank, label) in enumerate(zip(mean_ranks, labels, strict=True)):
        if index < left_count:
            row = index
            line_end = left - 0.05
            label_x = line_end - 0.03
            alignment = "right"
        else:
            row = model_count - 1 - index
            line_end = right + 0.05
            label_x = line_end + 0.03
            alignment = "left"
        y = first_row_y + row_height * row
        axes.plot([to_x(rank), to_x(rank), line_end], [axis_y, y, y], color=GREY, linewidth=0.6)
        axes.text(label_x, y, label, ha=alignment, va="center", linespacing=1)

    for index, (low, high) in enumerate(cliques):
        y = axis_y + 0.08 + 0.06 * index
        axes.plot([to_x(low), to_x(high)], [y, y], color=COLOURS[0], linewidth=2.2, solid_capstyle="round")
    return axes.figure


def _abbreviate_p_value(p: float) -> str:
    if np.isnan(p):
        return ""
    return "1" if p >= 0.995 else wording.format_p_value(p, 2).replace("0.", ".")


def _draw_p_values(labels: Sequence[str], p_values: Array, alpha: float) -> Figure:
    shades = 0.06 - np.log10(np.maximum(p_values, 1e-3)) / 3.2
    texts = [[_abbreviate_p_value(p) for p in row] for row in p_values]
    return draw_heatmap(labels, shades, texts, np.tril(p_values < alpha), "Above: unadjusted. Below: Holm.")
