"""The document model: sections of text, tables and figures, in no particular format. All text is unescaped."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TIED_MARK = "\N{DAGGER}"
"""Marks a score that is not significantly different from the best model's."""


class Cell(NamedTuple):
    text: str
    value: float | None = None
    """The sort key."""
    bold: bool = False
    mark: str = ""
    """Footnote marks, which the table's note explains."""
    hint: str = ""
    """The tooltip."""


@dataclass(frozen=True)
class ReportTable:
    name: str
    """The file name and LaTeX label."""
    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    stub: int = 1
    """The number of leading columns that label a row. The other columns hold numbers."""
    note: str = ""


class Plot(NamedTuple):
    name: str
    title: str
    caption: str
    draw: Callable[[], Figure]
    """Called by a renderer, possibly in another process."""


class Paragraph(NamedTuple):
    name: str
    title: str
    text: str


class Heading(NamedTuple):
    title: str
    is_demo: bool
    """Whether every table and figure must be marked as synthetic."""


@dataclass(frozen=True)
class Section:
    name: str
    title: str
    findings: Sequence[str] = ()
    """Sentences that also appear at the top of the HTML page."""
    overview: ReportTable | None = None
    """Replaces the first table on the HTML page, where it is expanded and can have more columns."""
    tables: Sequence[ReportTable] = ()
    plots: Sequence[Plot] = ()
    paragraphs: Sequence[Paragraph] = ()
    remarks: Sequence[str] = ()
