"""Renders a plot as PDF and PNG."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO

import matplotlib as mpl
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from bcbench.report.document import Plot
from bcbench.report.figures.canvas import COLOURS, STYLE
from bcbench.report.wording import SYNTHETIC


def draw_figure(plot: Plot, is_demo: bool) -> Figure:
    with _use_report_style():
        figure = plot.draw()
        if is_demo:
            figure.text(
                0.5, 0.5, SYNTHETIC, size=13, color=COLOURS[1], alpha=0.45, ha="center", va="center", rotation=15
            )
    return figure


def encode_figure(plot: Plot, is_demo: bool) -> dict[str, bytes]:
    """Return the content of each file, by suffix. Neither has a date, so the same figure gives the same bytes."""
    from PIL import Image

    figure = draw_figure(plot, is_demo)
    pdf = BytesIO()
    png = BytesIO()
    with _use_report_style():
        canvas = FigureCanvasAgg(figure)
        pixels, _ = canvas.print_to_buffer()
        image = Image.frombuffer("RGBA", canvas.get_width_height(), pixels).convert("RGB")
        image.save(png, "png", compress_level=4, dpi=(figure.dpi, figure.dpi))
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return {"pdf": pdf.getvalue(), "png": png.getvalue()}


@contextmanager
def _use_report_style() -> Iterator[None]:
    """Ignore the user's matplotlibrc."""
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()
        mpl.rcParams.update(STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield
