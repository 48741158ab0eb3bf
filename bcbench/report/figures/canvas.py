"""The size, colours and font that every figure shares.

Figures are laid out explicitly, in inches. Matplotlib's layout engines draw a figure several times, which would take
most of a report's time.
"""

import textwrap
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator

from bcbench.core.arrays import Array
from bcbench.report.wording import make_printable

FIGURE_WIDTH = 3.5
"""One column of a journal page, in inches."""
FONT_SIZE = 8
LINE_HEIGHT = 0.135
"""The height of one line of text, in inches."""
POINTS_PER_INCH = 72

# Okabe and Ito's palette, which colour-blind readers can distinguish. Lines also differ in their dash patterns.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
GREY = "#666666"
MARKERS = "os^Dv"
_LINE_STYLES = ("-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1, 1, 1)), (0, (2, 2)))

STYLE = {
    # Both come with Matplotlib. The first suits a paper, and embeds three times faster; the second has more glyphs.
    "font.family": ["STIXGeneral", "DejaVu Sans"],
    "font.size": FONT_SIZE,
    "text.parse_math": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "figure.dpi": 300,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.5,
    "xtick.major.size": 2.5,
    "ytick.major.size": 2.5,
    "legend.frameon": False,
}


def create_chart(
    height: float, x_label: str, y_label: str = "", left_margin: float = 0.5, legend_entry_count: int = 0
) -> Axes:
    """Return the axes of a new figure, with space below them for a legend. Lengths are in inches."""
    legend_height = legend_entry_count * LINE_HEIGHT + 0.08 if legend_entry_count else 0.0
    figure = Figure((FIGURE_WIDTH, height + legend_height + 0.46))
    box = left_margin, legend_height + 0.38, FIGURE_WIDTH - left_margin - 0.14, height
    return add_panel(figure, box, x_label, y_label)


def add_panel(figure: Figure, box: tuple[float, float, float, float], x_label: str, y_label: str) -> Axes:
    """Add axes at `box`, which is (left, bottom, width, height) in inches."""
    left, bottom, width, height = box
    figure_width, figure_height = figure.get_size_inches()
    axes = figure.add_axes((left / figure_width, bottom / figure_height, width / figure_width, height / figure_height))
    for axis, label, position in (
        (axes.xaxis, x_label, (0.5, -0.22 / height)),
        (axes.yaxis, y_label, (-0.36 / width, 0.5)),
    ):
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axis.set_label_text(label)
        axis.set_label_coords(*position)
    axes.set_title("", y=1)  # with a fixed title position, Matplotlib does not measure every tick
    return axes


def create_blank_axes(height: float) -> Axes:
    """Return invisible axes that fill a new figure. Their coordinates are inches from the top left."""
    figure = Figure((FIGURE_WIDTH, height))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, FIGURE_WIDTH), ylim=(height, 0), autoscale_on=False)
    axes.set_axis_off()
    axes.set_title("", y=1)
    return axes


def plot_line(
    axes: Axes, x: Array | Sequence[float], y: Array | Sequence[float], style_index: int, name: str, **style: object
) -> None:
    """Plot a line, with a legend entry unless `name` is empty.

    The name is stored as the line's `gid`, because Matplotlib hides a `label` that starts with an underscore.
    """
    default_style = {
        "color": COLOURS[style_index % len(COLOURS)],
        "linestyle": _LINE_STYLES[style_index % len(_LINE_STYLES)],
    }
    axes.plot(x, y, gid=make_printable(name, 60) or None, **(default_style | style))


def add_legend(axes: Axes) -> None:
    """List the named lines of `axes` at the bottom of its figure."""
    lines = [line for line in axes.lines if line.get_gid()]
    names = [line.get_gid() for line in lines]
    axes.figure.legend(lines, names, loc="lower left", borderaxespad=0.2, labelspacing=0.25)


def wrap_label(label: str, line_length: int = 28) -> str:
    """Return a model's label on at most two lines, with the break before its features if it names any."""
    label = make_printable(label)
    if len(label) <= line_length:
        return label
    if " on " in label:
        lines = label.replace(" on ", "\non ", 1).splitlines()
    else:
        lines = textwrap.wrap(label, line_length, max_lines=2, placeholder="...")
    return "\n".join(make_printable(line, line_length + 12) for line in lines)


def measure_text_width(texts: Sequence[str]) -> float:
    """Return the width of the widest line in `texts`, in inches."""
    font = FontProperties(size=FONT_SIZE, weight="normal")
    lines = {line for text in texts for line in text.split("\n")}
    return max(text_to_path.get_text_width_height_descent(line, font, False)[0] for line in lines) / POINTS_PER_INCH
