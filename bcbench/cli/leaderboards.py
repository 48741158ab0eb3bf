"""Prints a run's leaderboards, verdicts, failures and warnings."""

from collections.abc import Sequence
from dataclasses import replace

from rich.console import Console

from bcbench.cli.tables import drop_overflowing_columns, print_text, show_table_body
from bcbench.report.analysis.leaderboard import Leaderboard, LeaderboardEntry
from bcbench.report.analysis.rank_comparison import list_omissions
from bcbench.report.document import TIED_MARK, ReportTable
from bcbench.report.results import Results
from bcbench.report.tables.scores import build_leaderboard_tables
from bcbench.report.tables.view import ReportView
from bcbench.report.wording import SYNTHETIC, describe_split, format_count, make_printable

_SUMMARY_ROW_COUNT = 15
_MAX_FAILURE_REASONS = 5
_MAX_REASON_LENGTH = 400
_MAX_WARNINGS = 8


def show_leaderboards(console: Console, results: Results, view: ReportView | None = None) -> None:
    """Print each leaderboard with its verdict and its failures. Without a `view`, long lists are truncated."""
    is_summary = view is None
    view = view or ReportView(results)
    for (leaderboard, entries), table in zip(view.iter_leaderboards(), build_leaderboard_tables(view), strict=True):
        title = f"{SYNTHETIC}: {leaderboard.title}" if results.directory.run.demo else leaderboard.title
        console.print()
        print_text(console, title, "bold")
        print_text(console, f"{describe_split(leaderboard.protocol, leaderboard.dataset)}; {leaderboard.tuning}", "dim")
        scored_rows = [row for entry, row in zip(entries, table.rows, strict=True) if entry.values["status"] == "ok"]
        _show_scores(console, replace(table, rows=scored_rows), is_summary, shows_all_columns=bool(view.metrics))
        print_text(console, f"Verdict: {leaderboard.verdict.sentence}")
        print_text(console, leaderboard.verdict.method, "dim")
        _show_failures(console, leaderboard, entries, is_summary)
    for omission in list_omissions(results.leaderboard, results.directory.run.metric):
        print_text(console, omission, "red")


def show_warnings(console: Console, warnings: Sequence[str]) -> None:
    for warning in warnings[:_MAX_WARNINGS]:
        print_text(console, f"Warning: {warning}", "yellow")
    omitted_count = len(warnings) - _MAX_WARNINGS
    if omitted_count > 0:
        print_text(console, f"run.json and report.html have {format_count(omitted_count, 'more warning')}.", "yellow")


def _show_scores(console: Console, table: ReportTable, is_summary: bool, shows_all_columns: bool) -> None:
    row_count = len(table.rows)
    if not row_count:
        return
    is_truncated = is_summary and row_count > _SUMMARY_ROW_COUNT + 2  # omitting only one or two rows saves nothing
    if is_truncated:
        table = replace(table, rows=table.rows[:_SUMMARY_ROW_COUNT])
    show_table_body(console, table if shows_all_columns else drop_overflowing_columns(table, console.width))
    marks = "".join(cell.mark for row in table.rows for cell in row)
    footnotes = []
    if TIED_MARK in marks:
        footnotes.append(f"{TIED_MARK} Not significantly different from the best model.")
    if "*" in marks:
        footnotes.append("* Pooled per repeat.")
    if is_truncated:
        footnotes.append(f"`bcbench leaderboard` shows all {row_count} models.")
    print_text(console, " ".join(footnotes), "dim")


def _show_failures(
    console: Console, leaderboard: Leaderboard, entries: Sequence[LeaderboardEntry], is_summary: bool
) -> None:
    names_by_failure: dict[tuple[str, str], list[str]] = {}
    for entry in entries:
        if entry.values["status"] != "ok":
            failure = entry.values["status"], entry.values["reason"]
            names_by_failure.setdefault(failure, []).append(leaderboard.get_label(entry.key))
    for index, ((status, reason), names) in enumerate(names_by_failure.items()):
        if is_summary and index == _MAX_FAILURE_REASONS:
            print_text(console, "More experiments failed: leaderboard.csv gives the reason for each.", "red")
            return
        others = f" and {format_count(len(names) - 1, 'more experiment')}" if len(names) > 1 else ""
        print_text(console, f"{status}: {names[0]}{others}: {make_printable(reason, _MAX_REASON_LENGTH)}", "red")
