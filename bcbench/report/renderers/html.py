"""Renders a document as one self-contained HTML page."""

from base64 import b64encode
from collections.abc import Mapping, Sequence

import jinja2

from bcbench.report.document import Heading, Section
from bcbench.report.renderers.latex import render_latex_figure
from bcbench.report.wording import SYNTHETIC, include_if


def render_html(
    heading: Heading, sections: Sequence[Section], latex_by_name: Mapping[str, str], png_by_name: Mapping[str, bytes]
) -> str:
    """`latex_by_name` has the text that the copy button of each table and paragraph copies."""
    pictures = {
        plot.name: (b64encode(png_by_name[plot.name]).decode(), render_latex_figure(plot))
        for section in sections
        for plot in section.plots
    }
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bcbench.report.renderers", "templates"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    stamp = include_if(heading.is_demo, SYNTHETIC)
    template = environment.get_template("report.html")
    return template.render(heading=heading, sections=sections, latex=latex_by_name, pictures=pictures, stamp=stamp)
