"""Arranges the pictures that a run saved as figures."""

import math
import textwrap
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from bcbench.core.errors import BcbenchError
from bcbench.report.analysis.leaderboard import Leaderboard
from bcbench.report.document import Plot
from bcbench.report.figures.canvas import FIGURE_WIDTH, create_blank_axes
from bcbench.report.wording import make_printable, make_slug
from bcbench.results.directory import ResultsDirectory
from bcbench.results.records import Gallery

_FONT_SIZE = 7
_MAX_CAPTION_LINES = 5
_MAX_ASPECT_RATIO = 1.5
# In inches.
_GAP = 0.05
_LINE_HEIGHT = 0.11
_CHARACTER_WIDTH = 0.046


def build_gallery_plots(directory: ResultsDirectory, leaderboard: Leaderboard) -> Iterator[Plot]:
    scope = leaderboard.dataset.name, leaderboard.protocol.name
    used_slugs: list[str] = []
    for gallery in directory.galleries:
        if gallery.pictures and (gallery.dataset, gallery.protocol) == scope:
            slug = make_slug([gallery.name], used_slugs)
            used_slugs.append(slug)
            yield build_gallery_plot(directory.path, gallery, f"{slug}-{leaderboard.name}", leaderboard)


def build_gallery_plot(directory: Path, gallery: Gallery, name: str, leaderboard: Leaderboard) -> Plot:
    """The paths of the gallery's pictures are relative to `directory`."""
    caption = f"{gallery.caption} {leaderboard.caption_suffix}"
    return Plot(name, gallery.title, caption, partial(_draw_gallery, directory, gallery))


def _read_picture(directory: Path, relative_path: str) -> Image.Image:
    path = directory / relative_path
    try:
        # A results directory may come from someone else, and must not bring files from outside it into the report.
        path.resolve().relative_to(directory.resolve())
        with Image.open(path) as image:
            return image.convert("RGB")
    except (OSError, ValueError) as error:
        raise BcbenchError(f"{path}: this picture is missing or damaged. Copy the directory again.") from error


def _wrap_caption(caption: str, width: float) -> list[str]:
    line_length = max(int(width / _CHARACTER_WIDTH), 4)
    lines = [part for line in caption.splitlines() for part in textwrap.wrap(make_printable(line), line_length)]
    return lines[:_MAX_CAPTION_LINES]


def _draw_gallery(directory: Path, gallery: Gallery) -> Figure:
    images = [_read_picture(directory, picture.file) for picture in gallery.pictures]
    column_count = max(gallery.columns, 1)
    cell_width = (FIGURE_WIDTH - _GAP) / column_count - _GAP
    cell_height = cell_width * min(max(image.height / image.width for image in images), _MAX_ASPECT_RATIO)
    captions = [_wrap_caption(picture.caption, cell_width) for picture in gallery.pictures]
    row_height = cell_height + _LINE_HEIGHT * max(map(len, captions)) + 2 * _GAP
    axes = create_blank_axes(row_height * math.ceil(len(images) / column_count) + _GAP)
    for index, (image, caption) in enumerate(zip(images, captions, strict=True)):
        row, column = divmod(index, column_count)
        centre = _GAP + (cell_width + _GAP) * column + cell_width / 2
        bottom = _GAP + row_height * row + cell_height
        scale = min(cell_width / image.width, cell_height / image.height)
        half_width = image.width * scale / 2
        extent = centre - half_width, centre + half_width, bottom, bottom - image.height * scale
        axes.imshow(np.asarray(image), extent=extent, aspect="auto", interpolation="none")
        axes.text(centre, bottom + 0.03, "\n".join(caption), ha="center", va="top", size=_FONT_SIZE, linespacing=1.1)
    return axes.figure
