"""Writes a document as `tables/`, `figures/` and `report.html`."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from matplotlib.figure import Figure

from bcbench.report.document import Heading, Section
from bcbench.report.renderers.html import render_html
from bcbench.report.renderers.images import encode_figure
from bcbench.report.renderers.latex import render_latex_document, render_latex_paragraph, render_latex_table


def write_document(path: Path, heading: Heading, sections: Iterable[Section]) -> None:
    """Write the tables, figures and HTML page into the directory `path`."""
    (path / "tables").mkdir(exist_ok=True)
    (path / "figures").mkdir(exist_ok=True)
    is_demo = heading.is_demo
    latex_by_name: dict[str, str] = {}
    png_by_name: dict[str, bytes] = {}
    latex_sections = []
    html_sections = []
    for section in sections:
        fragments = {
            paragraph.name: render_latex_paragraph(paragraph.text, is_demo) for paragraph in section.paragraphs
        }
        fragments |= {table.name: render_latex_table(table, is_demo) for table in section.tables}
        latex_by_name |= fragments
        findings = [render_latex_paragraph(finding, is_demo) for finding in section.findings]
        latex_sections.append((section.title, [*findings, *fragments.values()]))
        figures = [encode_figure(plot, is_demo) for plot in section.plots]
        for plot, content_by_format in zip(section.plots, figures, strict=True):
            for suffix, content in content_by_format.items():
                (path / "figures" / f"{plot.name}.{suffix}").write_bytes(content)
            png_by_name[plot.name] = content_by_format["png"]
        # Drop each `draw`, which keeps a reference to the predictions that it has read.
        html_sections.append(replace(section, plots=[plot._replace(draw=Figure) for plot in section.plots]))
    for name, latex in (latex_by_name | {"all": render_latex_document(heading, latex_sections)}).items():
        (path / "tables" / f"{name}.tex").write_text(latex, encoding="ascii")
    html = render_html(heading, html_sections, latex_by_name, png_by_name)
    (path / "report.html").write_text(html, encoding="utf-8")
