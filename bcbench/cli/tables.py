"""Renders a report's tables in a terminal."""

from collections.abc import Sequence
from dataclasses import replace

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from bcbench.report.document import TIED_MARK, ReportTable
from bcbench.report.wording import MISSING, SYNTHETIC, TIMES, make_printable

_ASCII_REPLACEMENTS = str.maketrans({TIED_MARK: "~", TIMES: "x", MISSING: "-", "\N{MINUS SIGN}": "-"})
_COLUMN_GAP = 2


def print_text(console: Console, text: str, style: str = "") -> None:
    """Print `text` unless it is empty. Markup is not parsed, since `text` may contain user-supplied names."""
    if text:
        console.print(_make_text(console, text, style))


def show_table(console: Console, table: ReportTable, demo: bool) -> None:
    console.print()
    print_text(console, f"{SYNTHETIC}. {table.caption}" if demo else table.caption, "bold")
    show_table_body(console, table)
    print_text(console, table.note, "dim")


def show_table_body(console: Console, table: ReportTable) -> None:
    """Print the columns in as many blocks as the console's width requires, so that no number is truncated.

    Each block repeats the row headings, which wrap if they are wider than 5/8 of the console.
    """
    widths = _measure_columns(table)
    heading_count = table.stub
    heading_width = min(sum(widths[:heading_count]), console.width * 5 // 8)
    available_width = console.width + _COLUMN_GAP - heading_width
    start = heading_count
    while True:
        end = min(start + 1, len(widths))
        while end < len(widths) and sum(widths[start : end + 1]) <= available_width:
            end += 1
        console.print(_build_rich_table(console, table, [*range(heading_count), *range(start, end)]))
        if end == len(widths):
            return
        start = end


def drop_overflowing_columns(table: ReportTable, console_width: int) -> ReportTable:
    """Return a leaderboard with its score and interval, and as many further metrics as fit in `console_width`."""
    widths = _measure_columns(table)
    column_count = len(widths)
    while column_count > table.stub + 2 and sum(widths[:column_count]) - _COLUMN_GAP > console_width:
        column_count -= 1
    return replace(table, header=table.header[:column_count], rows=[row[:column_count] for row in table.rows])


def _build_rich_table(console: Console, table: ReportTable, column_indices: Sequence[int]) -> RichTable:
    rich_table = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    # Numbers are right-aligned here, because rich would align their footnote marks instead of their decimals.
    widths = {index: _measure_text(table, index) if index >= table.stub else 0 for index in column_indices}
    for index, width in widths.items():
        header = _make_text(console, table.header[index].rjust(width))
        rich_table.add_column(header, no_wrap=index >= table.stub, overflow="fold")
    for row in table.rows:
        texts = []
        for index, width in widths.items():
            cell = row[index]
            texts.append(_make_text(console, cell.text.rjust(width) + cell.mark, "bold" if cell.bold else ""))
        rich_table.add_row(*texts)
    return rich_table


def _make_text(console: Console, text: str, style: str = "") -> Text:
    text = make_printable(text)
    if not console.encoding.startswith("utf"):
        text = text.translate(_ASCII_REPLACEMENTS).encode(console.encoding, "replace").decode(console.encoding)
    return Text(text, style)


def _measure_text(table: ReportTable, column_index: int) -> int:
    texts = [table.header[column_index], *(row[column_index].text for row in table.rows)]
    return max(cell_len(make_printable(text)) for text in texts)


def _measure_columns(table: ReportTable) -> list[int]:
    """Return the width of each column, with its footnote marks and the gap after it."""
    widths = []
    for index in range(len(table.header)):
        mark_width = max((len(row[index].mark) for row in table.rows), default=0)
        widths.append(_measure_text(table, index) + mark_width + _COLUMN_GAP)
    return widths
