"""Renders tables as Markdown."""

import re

from bcbench.report.document import Cell, ReportTable
from bcbench.report.wording import SYNTHETIC, include_if, make_printable


def escape(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|$&~#]", r"\\\g<0>", make_printable(text))


def render_markdown_table(table: ReportTable, is_demo: bool = False) -> str:
    alignments = [":--" if index < table.stub else "--:" for index in range(len(table.header))]
    rows = [map(escape, table.header), alignments, *(map(_render_cell, row) for row in table.rows)]
    grid = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    caption = include_if(is_demo, f"**{SYNTHETIC}.** ") + escape(table.caption)
    return "\n\n".join(filter(None, [caption, grid, escape(table.note)])) + "\n"


def _render_cell(cell: Cell) -> str:
    text = f"**{escape(cell.text)}**" if cell.bold else escape(cell.text)
    return text + escape(cell.mark)
