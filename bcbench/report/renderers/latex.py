"""Renders tables, paragraphs and figures as ASCII LaTeX, for the packages booktabs and graphicx."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence

from bcbench.report.document import Cell, Heading, Plot, ReportTable
from bcbench.report.renderers.latex_escaping import escape_prose, escape_text
from bcbench.report.wording import SYNTHETIC, include_if, make_printable

# A table is split into parts that at most fill a page of 12-point type, and shrink to no less than about 60%.
_MAX_PART_ROWS = 32
_MAX_PART_CHARACTERS = 150
_MAX_CELL_LENGTH = 80
_MAX_PENDING_FLOATS = 10
_DEMO_STAMP = rf"\textbf{{{SYNTHETIC}.}} "


def render_latex_table(table: ReportTable, is_demo: bool = False) -> str:
    """Return one `table` environment for each part of `table` that fits on a page."""
    parts = list(_split_table(table))
    floats = []
    for number, (row_indices, column_indices) in enumerate(parts, 1):
        caption = table.caption if number == 1 else f"{table.title}, continued."
        if len(parts) > 1:
            caption += f" Part {number} of {len(parts)}."
        label = table.name if number == 1 else f"{table.name}:{number}"
        lines = [
            r"\begin{table}[!htbp]",
            r"\centering\sloppy",
            rf"\caption{{{include_if(is_demo, _DEMO_STAMP)}{escape_prose(caption)}}}",
            rf"\label{{tab:{label}}}",
            r"\smallskip\small\setlength{\tabcolsep}{5pt}",
            *_render_tabular(table, row_indices, column_indices),
            include_if(table.note, rf"\par\smallskip{{\footnotesize\raggedright {escape_prose(table.note)}\par}}"),
            r"\end{table}",
        ]
        floats.append("\n".join(filter(None, lines)) + "\n")
    return "% Needs \\usepackage{booktabs,graphicx}\n" + _join_floats(floats)


def render_latex_paragraph(text: str, is_demo: bool = False) -> str:
    return f"\\begin{{sloppypar}}\n{include_if(is_demo, _DEMO_STAMP)}{escape_prose(text)}\n\\end{{sloppypar}}\n"


def render_latex_figure(plot: Plot) -> str:
    lines = [
        r"\begin{figure}[!htbp]",
        rf"\centering\includegraphics[width=\linewidth]{{figures/{plot.name}.pdf}}",
        rf"\caption{{{escape_prose(plot.caption)}}}",
        rf"\label{{fig:{plot.name}}}",
        r"\end{figure}",
    ]
    return "\n".join(lines) + "\n"


def render_latex_document(heading: Heading, sections: Iterable[tuple[str, Sequence[str]]]) -> str:
    """Return a document that compiles alone. Each of `sections` is a title, which may be empty, and LaTeX fragments."""
    lines = [
        r"\documentclass[a4paper]{article}",
        r"\usepackage[T1]{fontenc}",
        r"\usepackage{lmodern,booktabs,graphicx}",
        r"\usepackage[margin=2cm]{geometry}",
        r"\begin{document}",
        rf"\begin{{center}}\LARGE {escape_prose(heading.title)}\end{{center}}",
    ]
    for title, fragments in sections:
        lines.append(include_if(title, rf"\section*{{\raggedright {escape_prose(title)}}}"))
        lines += [_join_floats(fragments), r"\clearpage"]
    return "\n".join([*lines, r"\end{document}"]) + "\n"


def _render_tabular(table: ReportTable, row_indices: Sequence[int], column_indices: Sequence[int]) -> list[str]:
    rows = [list(table.rows[index]) for index in row_indices]
    if rows:
        # A group of rows has its label in the first row only, so repeat the label if this part starts inside a group.
        preceding_rows = table.rows[row_indices[0] :: -1]
        rows[0][0] = next((row[0] for row in preceding_rows if row[0].text), rows[0][0])
    alignments = "".join("l" if column < table.stub else "r" for column in column_indices)
    header = [_render_cell(Cell(table.header[column]), is_numeric=False) for column in column_indices]
    body = [[_render_cell(row[column], is_numeric=column >= table.stub) for column in column_indices] for row in rows]
    return [
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignments}}}",
        r"\toprule",
        " & ".join(header) + r" \\",
        r"\midrule",
        *(" & ".join(cells) + r" \\" for cells in body),
        r"\bottomrule",
        r"\end{tabular}}",
    ]


def _render_cell(cell: Cell, is_numeric: bool) -> str:
    text = escape_text(make_printable(cell.text, _MAX_CELL_LENGTH))
    if is_numeric:
        text = re.sub(r"(?<![\w-])([-+])(?=\d)", r"$\1$", text)
    if cell.bold:  # unlike \textbf, this series has the width of regular digits, so decimal points stay aligned
        text = rf"{{\fontseries{{b}}\selectfont {text}}}"
    if cell.mark:
        text += rf"\rlap{{\textsuperscript{{{escape_text(cell.mark)}}}}}"
    return text


def _split_table(table: ReportTable) -> Iterator[tuple[Sequence[int], Sequence[int]]]:
    """Yield the row and column indices of each part. Every part repeats the stub columns."""
    texts = [table.header, *([cell.text for cell in row] for row in table.rows)]
    widths = [min(max(map(len, column)), _MAX_CELL_LENGTH) + 2 for column in zip(*texts, strict=True)]
    available_width = max(_MAX_PART_CHARACTERS - sum(widths[: table.stub]), _MAX_PART_CHARACTERS // 2)
    column_part_count = math.ceil(sum(widths[table.stub :]) / available_width)
    row_part_count = math.ceil(len(table.rows) / _MAX_PART_ROWS)
    for column_indices in _split_evenly(range(table.stub, len(widths)), column_part_count):
        for row_indices in _split_evenly(range(len(table.rows)), row_part_count):
            yield row_indices, [*range(table.stub), *column_indices]


def _split_evenly(indices: Sequence[int], part_count: int) -> list[Sequence[int]]:
    if not indices:
        return [indices]
    size = math.ceil(len(indices) / part_count)
    return [indices[start : start + size] for start in range(0, len(indices), size)]


def _join_floats(floats: Sequence[str]) -> str:
    """Insert page breaks, because LaTeX can defer only a limited number of floats."""
    return "".join(
        text + include_if(number % _MAX_PENDING_FLOATS == 0, "\\clearpage\n") for number, text in enumerate(floats, 1)
    )
