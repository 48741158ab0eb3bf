"""Figures of how models were fitted: tuning, a stack's members, learning curves and epochs."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bcbench.core.arrays import Array
from bcbench.core.metric import Metric
from bcbench.report.analysis.leaderboard import Leaderboard
from bcbench.report.document import Plot
from bcbench.report.figures.canvas import FIGURE_WIDTH, MARKERS, add_legend, add_panel, create_chart, plot_line
from bcbench.report.figures.heatmap import draw_heatmap
from bcbench.report.tables.view import ReportView
from bcbench.report.wording import (
    capitalize_first,
    format_metric_name,
    format_number,
    include_if,
    make_printable,
    make_slug,
)
from bcbench.results.records import ExperimentRecord

_MAX_MODELS = 4
_MAX_MEMBERS = 20
_MAX_FOLDS = 10

_LabelledRecord = tuple[str, ExperimentRecord]
_EpochHistory = list[dict[str, Any]]


def build_fitting_plots(view: ReportView, leaderboard: Leaderboard) -> Iterator[Plot]:
    """Cover every level of the dataset and protocol of `leaderboard`, as fits are recorded at the tile level."""
    levels = view.data.list_levels(leaderboard)
    models = [
        (level.get_label(entry.key) + include_if(len(levels) > 1, level.level_suffix), view.data.records[entry.key])
        for level in levels
        for entry in level.ranked
    ]
    tuned_models = _list_tuned_models(view, levels)
    if tuned_models:
        metric_name = (view.data.directory.run.spec.get("tuning") or {}).get("metric") or view.metric_name
        caption = (
            f"Tuning history of the best tuned models: the best inner {format_metric_name(metric_name)} so far, "
            "averaged over the outer folds. Trial 0 uses the default hyperparameters. Inner scores are optimistic. "
            f"{leaderboard.caption_suffix}"
        )
        draw = partial(_draw_tuning_history, tuned_models[:_MAX_MODELS], view.data.get_metric(metric_name))
        yield Plot(f"tuning-{leaderboard.name}", "Tuning history", caption, draw)
    for label, record in models:
        if 1 < len(record.members) <= _MAX_MEMBERS and all("correlation" in fold.notes for fold in record.folds):
            caption = (
                f"Pearson correlation of the inner predictions of the members of {label}, averaged over folds. "
                f"\N{BLACK CIRCLE} marks the members selected most often, and each label gives the number of folds "
                f"that selected the member. {leaderboard.caption_suffix}"
            )
            draw = partial(_draw_member_correlations, record)
            yield Plot(f"members-{leaderboard.name}", "Members' correlation", caption, draw)
            break
    curve_models = [(label, record) for label, record in models if record.curve]
    if curve_models:
        caption = (
            "Learning curves, in the folds of the first repeat. Solid: test. Dotted: training. "
            f"{leaderboard.caption_suffix}"
        )
        draw = partial(_draw_learning_curves, curve_models[:_MAX_MODELS], view.metric_name)
        yield Plot(f"learning-curve-{leaderboard.name}", "Learning curve", caption, draw)
    yield from _build_epoch_plots(leaderboard, [record for _, record in models])


def _list_tuned_models(view: ReportView, levels: Sequence[Leaderboard]) -> list[_LabelledRecord]:
    """Return each tuned model once, since its levels and aggregations share one tuning run."""
    models: dict[tuple[str, str], _LabelledRecord] = {}
    for level in levels:
        for entry in level.ranked:
            record = view.data.records[entry.key]
            if any(fold.trials for fold in record.folds):
                models.setdefault((entry.key.features, entry.key.model), (level.get_label(entry.key), record))
    return list(models.values())


def _build_epoch_plots(leaderboard: Leaderboard, records: Sequence[ExperimentRecord]) -> Iterator[Plot]:
    histories_by_network: dict[str, dict[tuple[int, int], _EpochHistory]] = {}
    for record in records:
        for fold in record.folds:
            for network, metadata in fold.extractors.items():
                if metadata.get("epochs"):
                    histories_by_network.setdefault(network, {})[fold.repeat, fold.fold] = metadata["epochs"]
    used_slugs: list[str] = []
    for network, histories in histories_by_network.items():
        slug = make_slug([network], used_slugs)
        used_slugs.append(slug)
        truncation_note = include_if(len(histories) > _MAX_FOLDS, f" (the first {_MAX_FOLDS})")
        caption = (
            f"Loss and accuracy of {network} per epoch, with a line for each outer fold{truncation_note}. "
            f"{leaderboard.caption_suffix}"
        )
        draw = partial(_draw_epochs, list(histories.values())[:_MAX_FOLDS])
        yield Plot(f"epochs-{leaderboard.name}-{slug}", f"Training of {network}", caption, draw)


def _average_finite(values: Array) -> Array:
    """Return the mean of the finite values along the first axis. Unlike `np.nanmean`, it never warns."""
    return np.ma.masked_invalid(values).mean(0).filled(np.nan)


def _draw_tuning_history(models: Sequence[_LabelledRecord], metric: Metric) -> Figure:
    y_label = f"Best inner {format_metric_name(metric.name)}"
    axes = create_chart(1.7, "Trial", y_label, left_margin=0.62, legend_entry_count=len(models))
    for index, (label, record) in enumerate(models):
        scores = np.full((len(record.folds), max(len(fold.trials) for fold in record.folds)), np.nan)
        for fold_index, fold in enumerate(record.folds):
            trial_scores = [trial.score if trial.state == "complete" else None for trial in fold.trials]
            scores[fold_index, : len(trial_scores)] = np.array(trial_scores, float)
        running_best = metric.orient_score(np.fmax.accumulate(metric.orient_score(scores), axis=1))
        plot_line(axes, np.arange(scores.shape[1]), _average_finite(running_best), index, label, drawstyle="steps-post")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.yaxis.set_label_coords(-0.48 / (FIGURE_WIDTH - 0.76), 0.5)
    add_legend(axes)
    return axes.figure


def _draw_member_correlations(record: ExperimentRecord) -> Figure:
    member_count = len(record.members)
    fold_count = len(record.folds)
    correlations = _average_finite(np.array([fold.notes["correlation"] for fold in record.folds], float))
    selected_members = [index for fold in record.folds for index in fold.notes.get("kept", range(member_count))]
    selection_counts = np.bincount(selected_members, minlength=member_count)
    # Mark as many members as a fold selects on average, and any that tie with them.
    marked_count = max(round(selection_counts.sum() / fold_count), 1)
    min_marked_count = np.sort(selection_counts)[-marked_count]
    names = [
        include_if(count >= min_marked_count, "\N{BLACK CIRCLE} ")
        + f"{make_printable(name, 36)} ({count}/{fold_count})"
        for name, count in zip(record.members, selection_counts, strict=True)
    ]
    min_correlation = np.fmin.reduce(correlations, axis=None, initial=0.9)
    shades = 0.08 + 0.92 * (correlations - min_correlation) / (1 - min_correlation)
    texts = [[format_number(value, 2).replace("0.", ".") for value in row] for row in correlations]
    return draw_heatmap(names, shades, texts)


def _draw_learning_curves(models: Sequence[_LabelledRecord], metric_name: str) -> Figure:
    y_label = capitalize_first(format_metric_name(metric_name))
    axes = create_chart(1.8, "Training samples", y_label, legend_entry_count=len(models))
    for index, (label, record) in enumerate(models):
        fractions = np.array([point.fraction for point in record.curve])
        values = np.array(
            [[point.n_train, point.train.get(metric_name), point.test.get(metric_name)] for point in record.curve],
            float,
        )
        means = [_average_finite(values[fractions == fraction]) for fraction in np.unique(fractions)]
        sizes, training_scores, test_scores = np.array(means).T
        marker = MARKERS[index]
        plot_line(axes, sizes, test_scores, index, label, linestyle="-", marker=marker)
        plot_line(axes, sizes, training_scores, index, "", linestyle=":", marker=marker, markerfacecolor="white")
    add_legend(axes)
    return axes.figure


def _draw_epochs(histories: Sequence[_EpochHistory]) -> Figure:
    figure = Figure((FIGURE_WIDTH, 3.3))
    for quantity, bottom, x_label in (("loss", 2.05, ""), ("accuracy", 0.7, "Epoch")):
        axes = add_panel(figure, (0.5, bottom, FIGURE_WIDTH - 0.64, 1.12), x_label, quantity.capitalize())
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        names_by_key = {quantity: "training", f"val_{quantity}": "held-out training groups"}
        for fold_index, history in enumerate(histories):
            epoch_numbers = [epoch["epoch"] for epoch in history]
            for index, (key, name) in enumerate(names_by_key.items()):
                values = np.array([epoch.get(key) for epoch in history], float)
                if not np.isnan(values).all():
                    style = {"linewidth": 0.8, "marker": MARKERS[index], "markersize": 1.8}
                    plot_line(axes, epoch_numbers, values, index, include_if(fold_index == 0, name), **style)
    add_legend(figure.axes[0])
    return figure
