"""The tables of the leakage audit."""

from collections.abc import Iterator

import numpy as np

from bcbench.report.analysis.leakage import (
    ScoreInflation,
    SplitOverlap,
    describe_unaudited_features,
    measure_inflation,
    measure_overlap,
)
from bcbench.report.document import Cell, ReportTable
from bcbench.report.tables.cells import make_count_cell, make_number_cell, make_stub_cells, make_stub_header
from bcbench.report.tables.view import ReportView
from bcbench.report.wording import describe_split, format_metric_heading, format_metric_name, join_sentences


def list_overlaps(view: ReportView) -> list[SplitOverlap]:
    """Return the overlap for each dataset and protocol in `view`."""
    protocols = {
        (leaderboard.dataset.name, leaderboard.protocol.name): leaderboard.protocol
        for leaderboard, _ in view.iter_leaderboards()
    }
    overlaps = (measure_overlap(protocol, view.data.directory.experiments) for protocol in protocols.values())
    return [overlap for overlap in overlaps if overlap is not None]


def list_inflations(view: ReportView) -> list[ScoreInflation]:
    """Return the inflation for each leaderboard in `view` that ignores known patients."""
    inflations = (
        measure_inflation(leaderboard, entries, view.data.leaderboards)
        for leaderboard, entries in view.iter_leaderboards()
    )
    return [inflation for inflation in inflations if inflation is not None]


def build_audit_tables(view: ReportView) -> Iterator[ReportTable]:
    rows = [
        [Cell(overlap.protocol.dataset), Cell(overlap.protocol.name), *map(make_count_cell, overlap[1:])]
        for overlap in list_overlaps(view)
    ]
    if not rows:
        return
    header = ["Dataset", "Protocol", "Folds", "Test patients", "Shared", "Test samples", "Shared", "Identical"]
    caption = "Leakage audit: the test patients and samples that were also used to fit any step of a model's pipeline."
    note = join_sentences(
        "Counts are summed over the outer folds. Identical: test samples with the same content as a training sample.",
        describe_unaudited_features(view.data.directory.experiments),
    )
    yield ReportTable("audit", "Leakage audit", caption, header, rows, stub=2, note=note)


def build_inflation_tables(view: ReportView) -> Iterator[ReportTable]:
    for inflation in list_inflations(view):
        ungrouped, grouped, pairs = inflation
        metric_names = view.select_metrics([entry for entry, _ in pairs])
        first_name = metric_names[0]
        ungrouped_scores = [entry.values[first_name] for entry, _ in pairs]
        grouped_scores = [entry.values[first_name] for _, entry in pairs]
        values = np.array([grouped_scores, ungrouped_scores, *map(inflation.compute_changes, metric_names)]).T
        stub = len(ungrouped.varying_fields)
        rows = [make_stub_cells(ungrouped, entry.key) for entry, _ in pairs]
        rows.append([Cell("Mean", bold=True), *[Cell("")] * (stub - 1)])
        for row, row_values in zip(rows, [*values, values.mean(0)], strict=True):
            row += [make_number_cell(score, view.digits) for score in row_values[:2]]
            row += [make_number_cell(change, view.digits, "+") for change in row_values[2:]]
        change_headings = [f"\N{GREEK CAPITAL LETTER DELTA} {format_metric_heading(name)}" for name in metric_names]
        header = [*make_stub_header(ungrouped), grouped.protocol.name, ungrouped.protocol.name, *change_headings]
        title = "Score inflation from ignoring patients"
        caption = (
            f"{title}: {format_metric_name(first_name)} under each protocol, and each score under "
            f"{ungrouped.protocol.name} minus that under {grouped.protocol.name}. {ungrouped.caption_suffix} "
            f"Protocol {grouped.protocol.name}: {describe_split(grouped.protocol, grouped.dataset)}."
        )
        yield ReportTable(f"inflation-{ungrouped.name}", title, caption, header, rows, stub, inflation.caveat)
