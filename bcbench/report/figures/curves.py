"""Figures of the best models' predictions: ROC, precision-recall, calibration, decision curves and confusion."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bcbench.core.arrays import Array
from bcbench.metrics import curves
from bcbench.metrics.curves import BinaryOutcomes
from bcbench.report.analysis.data import ReportData
from bcbench.report.analysis.leaderboard import Leaderboard
from bcbench.report.analysis.scoring import is_constant_model
from bcbench.report.document import Plot
from bcbench.report.figures.canvas import GREY, MARKERS, add_legend, create_chart, plot_line
from bcbench.report.figures.heatmap import draw_heatmap
from bcbench.report.wording import format_number, include_if, make_printable

_MAX_MODELS = 3
_MAX_CURVE_CLASSES = 10
_MAX_CONFUSION_CLASSES = 30
_MAX_NAME_LENGTH = 47


class _Curve(NamedTuple):
    name: str
    outcomes: BinaryOutcomes


def build_prediction_plots(data: ReportData, leaderboard: Leaderboard) -> Iterator[Plot]:
    """With two classes, each curve is a model. With more, each is one class of the best model."""
    classes = leaderboard.dataset.classes
    best_entry = leaderboard.ranked[0]
    best_label = leaderboard.get_label(best_entry.key)
    # The predictions are read when the first figure is drawn, and are released with the last plot.
    load_curves = cache(partial(_load_curves, data, leaderboard))

    def make_plot(name: str, title: str, caption: str, draw: Callable[[list[_Curve]], Figure]) -> Plot:
        full_caption = f"{caption} {leaderboard.caption_suffix}"
        return Plot(f"{name}-{leaderboard.name}", title, full_caption, lambda: draw(load_curves()))

    if len(classes) == 2:
        subject = f"the best models, for class {classes[1]}"
    else:
        subject = f"{best_label}, each class against the rest"
        subject += include_if(len(classes) > _MAX_CURVE_CLASSES, f" (the first {_MAX_CURVE_CLASSES})")
    parts = "repeats" if best_entry.is_pooled("auc") else "folds"
    averaging = include_if(leaderboard.fold_count > 1, f", averaged over {parts}")
    yield make_plot("roc", "ROC", f"ROC curves of {subject}{averaging}.", _draw_roc)
    caption = f"Precision-recall curves of {subject}{averaging}."
    yield make_plot("precision-recall", "Precision-recall", caption, _draw_precision_recall)
    caption = f"Calibration of {subject}, in up to ten bins of equal size."
    yield make_plot("calibration", "Calibration", caption, _draw_calibration)
    caption = f"Net benefit of {subject}, at the prevalence in this dataset."
    yield make_plot("decision", "Decision curves", caption, _draw_decision_curves)
    if len(classes) <= _MAX_CONFUSION_CLASSES:
        caption = (
            f"Confusion matrix of {best_label}: the count per repeat, and its proportion of the true class. "
            f"{leaderboard.caption_suffix}"
        )
        yield Plot(f"confusion-{leaderboard.name}", "Confusion", caption, partial(_draw_confusion, data, leaderboard))


def _load_curves(data: ReportData, leaderboard: Leaderboard) -> list[_Curve]:
    classes = leaderboard.dataset.classes
    is_binary = len(classes) == 2
    best_entry, *other_entries = leaderboard.ranked
    entries = [best_entry]
    if is_binary:
        entries += [entry for entry in other_entries if not is_constant_model(data.records[entry.key])]
    loaded_curves = []
    for entry in entries[:_MAX_MODELS]:
        predictions = data.directory.read_predictions(entry.key)
        is_boundary = np.diff(predictions.repeat) != 0
        if not entry.is_pooled("auc"):
            is_boundary |= np.diff(predictions.fold) != 0
        offsets = np.flatnonzero(is_boundary) + 1
        names = {1: leaderboard.get_label(entry.key)} if is_binary else dict(enumerate(classes[:_MAX_CURVE_CLASSES]))
        for label, name in names.items():
            p = predictions.p[:, label]
            if is_constant_model(data.records[entry.key]):
                p = np.full(len(p), p.mean())
            loaded_curves.append(_Curve(name, BinaryOutcomes(predictions.y == label, p, offsets)))
    return loaded_curves


def _create_unit_square(legend_entry_count: int, x_label: str, y_label: str) -> Axes:
    axes = create_chart(2.1, x_label, y_label, legend_entry_count=legend_entry_count)
    axes.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
    return axes


def _plot_reference_line(
    axes: Axes, x: Array | Sequence[float], y: Array | Sequence[float], name: str = "", linestyle: str = ":"
) -> None:
    axes.plot(x, y, color=GREY, linewidth=0.7, linestyle=linestyle, gid=name or None)


def _draw_roc(series: list[_Curve]) -> Figure:
    x_label = "False positive rate (1 \N{MINUS SIGN} specificity)"
    axes = _create_unit_square(len(series), x_label, "True positive rate (sensitivity)")
    _plot_reference_line(axes, [0, 1], [0, 1])
    for index, (name, outcomes) in enumerate(series):
        x, y, area = curves.compute_roc_curve(outcomes)
        plot_line(axes, x, y, index, f"{make_printable(name, _MAX_NAME_LENGTH)} (AUC {format_number(area)})")
    add_legend(axes)
    return axes.figure


def _draw_precision_recall(series: list[_Curve]) -> Figure:
    axes = _create_unit_square(len(series) + 1, "Sensitivity (recall)", "PPV (precision)")
    for index, (name, outcomes) in enumerate(series):
        x, y, area = curves.compute_precision_recall_curve(outcomes)
        plot_line(axes, x, y, index, f"{make_printable(name, _MAX_NAME_LENGTH)} (AP {format_number(area)})")
    for index, prevalence in enumerate({outcomes.is_positive.mean() for _, outcomes in series}):
        _plot_reference_line(axes, [0, 1], [prevalence, prevalence], include_if(index == 0, "prevalence"))
    add_legend(axes)
    return axes.figure


def _draw_calibration(series: list[_Curve]) -> Figure:
    axes = _create_unit_square(len(series) + 1, "Predicted probability", "Observed proportion")
    for index, (name, outcomes) in enumerate(series):
        x, y = curves.compute_calibration_curve(outcomes)
        plot_line(axes, x, y, index, name, marker=MARKERS[index % len(MARKERS)], markersize=2.8)
    _plot_reference_line(axes, [0, 1], [0, 1], "perfect")
    add_legend(axes)
    return axes.figure


def _draw_decision_curves(series: list[_Curve]) -> Figure:
    axes = _create_unit_square(len(series) + 2, "Threshold probability", "Net benefit")
    thresholds = np.linspace(0.01, 0.95, 95)
    for index, (name, outcomes) in enumerate(series):
        plot_line(axes, thresholds, curves.compute_net_benefit(outcomes, thresholds), index, name)
    prevalences = {outcomes.is_positive.mean() for _, outcomes in series}
    for index, prevalence in enumerate(prevalences):
        net_benefits = prevalence - (1 - prevalence) * thresholds / (1 - thresholds)
        _plot_reference_line(axes, thresholds, net_benefits, include_if(index == 0, "treat all"))
    _plot_reference_line(axes, [0, 1], [0, 0], "treat none", "-")
    max_benefit = max(*prevalences, 0.01)
    axes.set_ylim(-0.2 * max_benefit, 1.08 * max_benefit)
    add_legend(axes)
    return axes.figure


def _draw_confusion(data: ReportData, leaderboard: Leaderboard) -> Figure:
    predictions = data.directory.read_predictions(leaderboard.ranked[0].key)
    class_count = len(leaderboard.dataset.classes)
    totals = np.bincount(predictions.y * class_count + predictions.predicted, minlength=class_count**2)
    counts = totals.reshape(class_count, class_count) / len(np.unique(predictions.repeat))
    proportions = counts / np.maximum(counts.sum(1, keepdims=True), 1e-9)
    has_space_for_decimal = counts.max() < 1000 and class_count <= 5
    digits = 1 if has_space_for_decimal and (counts % 1).any() else 0
    texts = [
        [f"{counts[row, column]:,.{digits}f}\n{proportions[row, column]:.0%}" for column in range(class_count)]
        for row in range(class_count)
    ]
    return draw_heatmap(leaderboard.dataset.classes, proportions, texts, column_title="Predicted", row_title="True")
