"""The leaderboard table and the pivot table."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby

import pandas as pd

from bcbench.core.experiments import NO_AGGREGATION, ExperimentKey
from bcbench.report import wording
from bcbench.report.analysis.leaderboard import Leaderboard, LeaderboardEntry, list_score_columns
from bcbench.report.csv_io import encode_csv
from bcbench.report.document import TIED_MARK, Cell, ReportTable
from bcbench.report.tables.cells import POOLED_MARK, make_score_column, make_stub_cells, make_stub_header
from bcbench.report.tables.view import ReportView
from bcbench.report.wording import MODEL_FIELDS, format_metric_name, include_if, join_sentences

_MAX_CAPTIONED_LEADERBOARDS = 6

_PivotItem = tuple[Leaderboard, LeaderboardEntry]


def build_leaderboard_tables(view: ReportView) -> Iterator[ReportTable]:
    for leaderboard, entries in view.iter_leaderboards():
        metric_names = view.select_metrics(entries)
        columns = [make_score_column(view, entries, name) for name in metric_names]
        rows = [
            [*make_stub_cells(leaderboard, entry.key), *_make_score_cells(entry, metric_names[0], cells)]
            for entry, *cells in zip(entries, *columns, strict=True)
        ]
        first_heading, *other_headings = map(wording.format_metric_heading, metric_names)
        interval_heading = wording.format_confidence_level(view.alpha)
        header = [*make_stub_header(leaderboard), first_heading, interval_heading, *other_headings]
        total_count = len(leaderboard.entries)
        subset = include_if(len(entries) < total_count, f", {len(entries)} of {total_count} models")
        caption = f"Leaderboard by {format_metric_name(leaderboard.metric.name)}{subset}. {leaderboard.caption_suffix}"
        note = join_sentences(
            _describe_averaging(leaderboard),
            f"Intervals come from resampling {wording.get_unit_noun(leaderboard.dataset)}.",
            include_if("patient_score" in metric_names, "The patient score is the mean per-patient accuracy."),
            _explain_marks(chain(*columns), leaderboard),
        )
        stub = len(leaderboard.varying_fields)
        yield ReportTable(f"leaderboard-{leaderboard.name}", "Leaderboard", caption, header, rows, stub, note)


def _make_score_cells(entry: LeaderboardEntry, first_metric_name: str, score_cells: Sequence[Cell]) -> list[Cell]:
    """Insert the interval of the first score, or replace the scores by the status of a failed experiment."""
    if entry.has_failed:
        return [Cell(entry.values["status"], hint=entry.values["reason"]), *[Cell("")] * len(score_cells)]
    first_cell, *other_cells = score_cells
    _, low, _ = entry.get_score_with_interval(first_metric_name)
    return [first_cell, Cell(first_cell.hint, None if pd.isna(low) else low), *other_cells]


def _describe_averaging(leaderboard: Leaderboard) -> str:
    classes = leaderboard.dataset.classes
    return join_sentences(
        include_if(leaderboard.fold_count > 1, f"Means over {leaderboard.fold_count} folds."),
        f"The positive class is {classes[1]}." if len(classes) == 2 else "Class-wise metrics are macro averages.",
        wording.describe_subsample(leaderboard.dataset),
    )


def _explain_marks(cells: Iterable[Cell], leaderboard: Leaderboard | None) -> str:
    """`leaderboard` is None if the cells come from several leaderboards."""
    marks = "".join(cell.mark for cell in cells)
    if leaderboard and leaderboard.ranked:
        best_label = leaderboard.get_label(leaderboard.ranked[0].key)
        tied = f"{TIED_MARK} Not significantly different from the best model, {best_label}."
        tied += f" {leaderboard.verdict.method}"
    else:
        tied = f"{TIED_MARK} Not significantly different from the best model of its leaderboard."
    pooled = f"{POOLED_MARK} Pooled per repeat, because the metric is undefined in some fold."
    return join_sentences(
        "The best score is in bold.", include_if(TIED_MARK in marks, tied), include_if(POOLED_MARK in marks, pooled)
    )


def build_pivot_tables(view: ReportView) -> Iterator[ReportTable]:
    """Tabulate one metric by two fields of the key, with a table for each combination of the other fields."""
    other_fields = [field for field in ExperimentKey._fields if field not in (view.pivot_rows, view.pivot_columns)]
    groups: dict[tuple[str, ...], list[_PivotItem]] = {}
    for leaderboard, entries in view.iter_leaderboards():
        for entry in entries:
            other_values = tuple(getattr(entry.key, field) for field in other_fields)
            groups.setdefault(other_values, []).append((leaderboard, entry))
    used_names: list[str] = []
    for other_values, items in groups.items():
        omitted_models = []
        if (view.pivot_rows, view.pivot_columns) == ("features", "model"):
            # A model that ran on one feature set, as a stack often does, would add an almost empty column.
            entry_counts = Counter(entry.key.model for _, entry in items)
            omitted_models = [model for model, entry_count in entry_counts.items() if entry_count == 1]
            items = [(leaderboard, entry) for leaderboard, entry in items if entry.key.model not in omitted_models]
        if len(items) < 2:
            continue
        leaderboards = list({leaderboard.name: leaderboard for leaderboard, _ in items}.values())
        only_leaderboard = leaderboards[0] if len(leaderboards) == 1 else None
        fixed_values = {
            field: value
            for field, value in zip(other_fields, other_values, strict=True)
            if field in MODEL_FIELDS and value != NO_AGGREGATION
        }
        name_parts = only_leaderboard.name.split("-") if only_leaderboard else []
        name = wording.make_slug(["pivot", *name_parts, *fixed_values.values()], used_names)
        used_names.append(name)
        metric_title = wording.capitalize_first(format_metric_name(view.metric_name))
        title = f"{metric_title} by {view.pivot_rows} and {view.pivot_columns}"
        title += "".join(f", with {field} {value}" for field, value in fixed_values.items())
        header, rows = _arrange_pivot_cells(view, items)
        omission = f"Omitted because they ran on only one feature set: {wording.join_items(omitted_models, 8)}."
        note = join_sentences(_explain_marks(chain(*rows), only_leaderboard), include_if(omitted_models, omission))
        suffixes = [leaderboard.caption_suffix for leaderboard in leaderboards[:_MAX_CAPTIONED_LEADERBOARDS]]
        yield ReportTable(name, title, join_sentences(f"{title}.", *suffixes), header, rows, note=note)


def _arrange_pivot_cells(view: ReportView, items: Sequence[_PivotItem]) -> tuple[list[str], list[list[Cell]]]:
    """Return the header and the rows, in the spec's order. The best of each leaderboard's `items` is bold."""
    cells = {}
    for _, leaderboard_items in groupby(items, key=lambda item: item[0].name):
        entries = [entry for _, entry in leaderboard_items]
        for entry, cell in zip(entries, make_score_column(view, entries, view.metric_name), strict=True):
            position = getattr(entry.key, view.pivot_rows), getattr(entry.key, view.pivot_columns)
            cells[position] = Cell(entry.values["status"]) if entry.has_failed else cell
    shown_keys = {entry.key for _, entry in items}
    keys = [key for key in view.data.records if key in shown_keys]
    row_labels = dict.fromkeys(getattr(key, view.pivot_rows) for key in keys)
    column_labels = dict.fromkeys(getattr(key, view.pivot_columns) for key in keys)
    rows = [[Cell(row), *(cells.get((row, column), Cell("")) for column in column_labels)] for row in row_labels]
    return [view.pivot_rows.capitalize(), *column_labels], rows


def encode_leaderboard_csv(view: ReportView) -> bytes:
    """Return the selected rows and columns of `leaderboard.csv`."""
    frame = pd.DataFrame([entry.values for _, entries in view.iter_leaderboards() for entry in entries])
    if view.metrics:
        omitted_names = [name for name in view.data.metrics if name not in view.metrics]
        frame = frame.drop(columns=list(chain(*map(list_score_columns, omitted_names))), errors="ignore")
    return encode_csv(frame.round(view.digits))
