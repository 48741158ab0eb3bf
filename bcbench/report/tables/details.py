"""Tables of the best models in detail: by class, by fold, on the training set, and their hyperparameters."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bcbench.report.analysis.classes import CLASS_METRICS, score_each_class
from bcbench.report.analysis.leaderboard import Leaderboard, LeaderboardEntry
from bcbench.report.document import Cell, ReportTable
from bcbench.report.tables.cells import make_number_cell, make_stub_cells, make_stub_header
from bcbench.report.tables.view import ReportView
from bcbench.report.wording import MISSING, capitalize_first, format_metric_heading, format_metric_name, include_if
from bcbench.results.records import FoldRecord

_CLASS_TABLE_MODEL_COUNT = 3
_MAX_CLAIMED_MODELS = 30
_MAX_FOLDS = 100
_MAX_LISTED_VALUES = 4


def build_class_tables(view: ReportView) -> Iterator[ReportTable]:
    claims = view.data.settings.published
    for leaderboard, entries in view.iter_leaderboards():
        best_entries = view.select_best(entries, _CLASS_TABLE_MODEL_COUNT)
        claimed_entries = [
            entry for entry in entries if entry.is_ranked and any(claim.row.matches(entry.key) for claim in claims)
        ]
        shown = {entry.key: entry for entry in (*best_entries, *claimed_entries[:_MAX_CLAIMED_MODELS])}
        if not shown:
            continue
        rows = [row for entry in shown.values() for row in _iter_class_rows(view, leaderboard, entry)]
        header = ["Model", "Class", *(format_metric_heading(metric.name) for metric in CLASS_METRICS), "Support"]
        claimed_suffix = include_if(len(shown) > len(best_entries), ", and those with a published score")
        caption = f"Scores of each class for the best models{claimed_suffix}. {leaderboard.caption_suffix}"
        note = (
            "Means over folds, or over repeats where a fold lacks a class or never predicts one. "
            "Support is per repeat. In an average, an undefined precision counts as 0."
        )
        yield ReportTable(f"classes-{leaderboard.name}", "Each class", caption, header, rows, stub=2, note=note)


def _iter_class_rows(view: ReportView, leaderboard: Leaderboard, entry: LeaderboardEntry) -> Iterator[list[Cell]]:
    scores, supports = score_each_class(view.data.directory.read_predictions(entry.key))
    for index, name in enumerate([*leaderboard.dataset.classes, "macro average", "weighted average"]):
        yield [
            Cell(include_if(index == 0, leaderboard.get_label(entry.key))),
            Cell(name),
            *(make_number_cell(score, view.digits) for score in scores[index]),
            Cell(f"{supports[index]:,.0f}", supports[index]),
        ]


def build_fold_tables(view: ReportView) -> Iterator[ReportTable]:
    for leaderboard, entries in view.iter_leaderboards():
        best_entries = view.select_best(entries)
        if not best_entries:
            continue
        scores = view.get_fold_scores(leaderboard, best_entries)
        if not 1 < scores.shape[1] <= _MAX_FOLDS or scores.isna().all(axis=None):
            continue
        if 1 in (leaderboard.protocol.repeats, leaderboard.protocol.folds):
            fold_names = [str(index + 1) for index in range(scores.shape[1])]
            note = ""
        else:
            fold_names = [f"{repeat + 1}.{fold + 1}" for repeat, fold in scores.columns]
            note = "Columns are repeat.fold."
        rows = []
        for entry, fold_scores in zip(best_entries, scores.to_numpy(), strict=True):
            values = [*fold_scores, fold_scores.mean(), fold_scores.std(ddof=1)]
            cells = [make_number_cell(value, view.digits) for value in values]
            rows.append([*make_stub_cells(leaderboard, entry.key), *cells])
        metric_title = capitalize_first(format_metric_name(view.metric_name))
        caption = f"{metric_title} of the best models in each fold. {leaderboard.caption_suffix}"
        header = [*make_stub_header(leaderboard), *fold_names, "Mean", "SD"]
        stub = len(leaderboard.varying_fields)
        yield ReportTable(f"folds-{leaderboard.name}", "Each fold", caption, header, rows, stub, note)


def build_training_tables(view: ReportView) -> Iterator[ReportTable]:
    metric_names = list(view.metrics or dict.fromkeys([view.metric_name, "accuracy"]))
    for leaderboard, entries in view.iter_leaderboards():
        rows = []
        for entry in entries:
            folds = view.data.records[entry.key].folds
            training_scores = {name: _list_training_scores(folds, name) for name in metric_names}
            if not entry.is_ranked or not any(training_scores.values()):
                continue
            row = make_stub_cells(leaderboard, entry.key)
            for name, fold_scores in training_scores.items():
                training_score = float(np.mean(fold_scores or np.nan))
                test_score = entry.values[name]
                row.append(make_number_cell(training_score, view.digits))
                row.append(make_number_cell(test_score, view.digits))
                row.append(make_number_cell(training_score - test_score, view.digits, "+"))
            rows.append(row)
        if not rows:
            continue
        header = make_stub_header(leaderboard)
        for name in map(format_metric_name, metric_names):
            header += [f"Train {name}", f"Test {name}", "Gap"]
        caption = f"Scores on the training set and on the test set. {leaderboard.caption_suffix}"
        stub = len(leaderboard.varying_fields)
        yield ReportTable(f"training-{leaderboard.name}", "Training against test", caption, header, rows, stub)


def _list_training_scores(folds: Sequence[FoldRecord], metric_name: str) -> list[float]:
    scores = (fold.train.get(metric_name) for fold in folds)
    return [score for score in scores if score is not None]


def build_hyperparameter_tables(view: ReportView) -> Iterator[ReportTable]:
    records = view.data.records
    for leaderboard, entries in view.iter_leaderboards():
        tuned_entries = [entry for entry in entries if any(fold.trials for fold in records[entry.key].folds)]
        if not view.top:
            # Keep only the best entry of each model, so that a large grid can show every model.
            best_by_model = {entry.key.model: entry for entry in reversed(tuned_entries)}
            tuned_entries = [entry for entry in tuned_entries if best_by_model[entry.key.model] is entry]
        rows = []
        for entry in view.select_best(tuned_entries, len(tuned_entries)):
            values_by_name = _collect_tuned_values(records[entry.key].folds)
            for index, name in enumerate(sorted(values_by_name)):
                label = include_if(index == 0, leaderboard.get_label(entry.key))
                rows.append([Cell(label), Cell(name), *_summarize_values(values_by_name[name])])
        if not rows:
            continue
        caption = f"Hyperparameters selected in the best experiment of each model. {leaderboard.caption_suffix}"
        header = ["Model", "Setting", "Usual", "Over the folds"]
        note = "Each outer fold is tuned separately. Usual: the median of a numeric setting, or the mode of any other."
        name = f"hyperparameters-{leaderboard.name}"
        yield ReportTable(name, "Hyperparameters", caption, header, rows, stub=4, note=note)


def _collect_tuned_values(folds: Sequence[FoldRecord]) -> dict[str, list[Any]]:
    """Return the value that each fold selected for each parameter that was searched."""
    searched_names = {name for fold in folds for trial in fold.trials for name in trial.params}
    values_by_name = defaultdict(list)
    for fold in folds:
        for name, value in fold.params.items():
            if name in searched_names:
                values_by_name[name].append(value)
    return values_by_name


def _summarize_values(values: list[Any]) -> list[Cell]:
    """Return the median and the range of numbers, or the mode and the counts of other values."""
    if all(isinstance(value, int | float) and not isinstance(value, bool) for value in values):
        ordered = sorted(values)
        median = ordered[(len(ordered) - 1) // 2]
        value_range = f"{_format_value(ordered[0])} to {_format_value(ordered[-1])}"
        return [Cell(_format_value(median)), Cell(value_range if ordered[0] < ordered[-1] else MISSING)]
    counts = Counter(map(_format_value, values)).most_common()
    return [Cell(counts[0][0]), Cell(", ".join(f"{value} ({count})" for value, count in counts[:_MAX_LISTED_VALUES]))]


def _format_value(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)
