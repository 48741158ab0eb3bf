"""Draws a square matrix as shaded cells. Lengths are in inches."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from bcbench.core.arrays import Array
from bcbench.report.figures.canvas import (
    FIGURE_WIDTH,
    FONT_SIZE,
    GREY,
    POINTS_PER_INCH,
    create_blank_axes,
    measure_text_width,
    wrap_label,
)

_TITLE_SPACE = 0.16
_MIN_FONT_SIZE = 5
_CHARACTER_WIDTH_IN_EMS = 0.55


def draw_heatmap(
    names: Sequence[str],
    shades: Array,
    texts: Sequence[Sequence[str]],
    is_bold: Array | None = None,
    column_title: str = "",
    row_title: str = "",
) -> Figure:
    """Draw a matrix whose rows and columns are both `names`. The columns are numbered if the names do not fit.

    Args:
        names: The label of each row.
        shades: The darkness of each cell, from 0 to 1.
        texts: The text of each cell. It is omitted if the cells are too small.
        is_bold: Which cells have bold text.
        column_title: The text above the columns.
        row_title: The text beside the rows.
    """
    size = len(names)
    labels = [wrap_label(name, 24) for name in names]
    label_width = measure_text_width(labels)
    cell_width = min((FIGURE_WIDTH - label_width - 0.3 - (_TITLE_SPACE if row_title else 0)) / size, 0.7)
    cell_height = min(max(cell_width, 0.26), 0.5)
    is_numbered = label_width >= cell_width - 0.04
    label_offset = 0.22 if is_numbered else 0.05
    matrix_width = cell_width * size
    left = min(FIGURE_WIDTH - 0.04 - matrix_width, (FIGURE_WIDTH - matrix_width + label_width + label_offset) / 2)
    top = 0.2 + (_TITLE_SPACE if column_title else 0)
    axes = create_blank_axes(top + cell_height * size + 0.04)
    edges = np.arange(size + 1)
    axes.pcolormesh(
        left + cell_width * edges, top + cell_height * edges, shades, cmap="Blues", vmin=0, vmax=1.1, ec="white", lw=0.5
    )
    x_centres = left + cell_width * (np.arange(size) + 0.5)
    y_centres = top + cell_height * (np.arange(size) + 0.5)
    for index, label in enumerate(labels):
        heading = str(index + 1) if is_numbered else label
        axes.text(left - label_offset, y_centres[index], label, ha="right", va="center", linespacing=1)
        axes.text(x_centres[index], top - 0.04, heading, ha="center", va="bottom")
        if is_numbered:
            axes.text(left - 0.09, y_centres[index], heading, ha="center", va="center")
    max_length = max(len(line) for row in texts for text in row for line in text.split("\n"))
    font_size = min(FONT_SIZE, POINTS_PER_INCH * (cell_width - 0.03) / (_CHARACTER_WIDTH_IN_EMS * max_length or 1))
    for (row, column), text in np.ndenumerate(np.array(texts, object)):
        if text and font_size >= _MIN_FONT_SIZE:
            style = {
                "color": "white" if shades[row, column] > 0.65 else "black",
                "weight": "bold" if is_bold is not None and is_bold[row, column] else "normal",
            }
            axes.text(x_centres[column], y_centres[row], text, ha="center", va="center", size=font_size, **style)
    axes.text(left + matrix_width / 2, 0.04, column_title, ha="center", va="top", color=GREY)
    row_title_x = max(left - label_width - label_offset - 0.18, 0.02)
    axes.text(row_title_x, top + cell_height * size / 2, row_title, va="center", rotation=90, color=GREY)
    return axes.figure
