"""The object that `bcbench.run` and `bcbench.load` return."""

from collections.abc import Sequence
from html import escape
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from bcbench.core.errors import BcbenchError, suggest_option
from bcbench.report.analysis.data import ReportData
from bcbench.report.document import Heading, ReportTable
from bcbench.report.wording import SYNTHETIC

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NOTEBOOK_MODEL_COUNT = 10


class Results(ReportData):
    """A finished run: its numbers, and its tables and figures. Each file is read when it is first used."""

    def __repr__(self) -> str:
        return f"Results({str(self.path)!r})"

    def _repr_html_(self) -> str:
        """Show the verdict and the best models of each leaderboard in a notebook."""
        run = self.directory.run
        parts = [f"<p><b>{SYNTHETIC}</b></p>"] if run.demo else []
        for leaderboard in self.leaderboards:
            columns = [*leaderboard.varying_fields, run.metric, f"{run.metric}_lo", f"{run.metric}_hi", "standing"]
            frame = pd.DataFrame([entry.values for entry in leaderboard.entries[:_NOTEBOOK_MODEL_COUNT]])
            parts.append(f"<p><b>{escape(leaderboard.title)}</b>: {escape(leaderboard.verdict.sentence)}</p>")
            parts.append(frame[columns].to_html(index=False, na_rep=""))
        parts += [f"<p>Warning: {escape(line)}</p>" for line in self.warnings]
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

    @property
    def heading(self) -> Heading:
        return Heading(self.directory.run.name, self.directory.run.demo)

    def tables(self, kind: str = "leaderboard", only: Sequence[str] = (), **options: Any) -> list[ReportTable]:
        """Return the tables of one kind.

        Args:
            kind: A value of `--table`, or "all".
            only: Selects models, as in ["model=svm,knn"].
            **options: `metrics`, `top` and `digits`, and a pivot's `rows` and `columns`, as on the command line.
        """
        from bcbench.report.tables.catalogue import build_tables
        from bcbench.report.tables.view import ReportView

        return build_tables(kind, ReportView.from_options(self, only, **options))

    def latex(self, kind: str = "leaderboard", only: Sequence[str] = (), **options: Any) -> str:
        """Return the result of `tables` as LaTeX, which needs the packages booktabs and graphicx."""
        from bcbench.report.renderers.latex import render_latex_table

        tables = self.tables(kind, only, **options)
        return "\n".join(render_latex_table(table, self.directory.run.demo) for table in tables)

    @property
    def figures(self) -> dict[str, Path]:
        """The PNG file of each figure, by name. Its PDF file has the same stem."""
        return {file.stem: file for file in sorted((self.path / "figures").glob("*.png"))}

    def figure(self, name: str) -> "Figure":
        """Draw the figure whose key in `figures` is `name`, and return it for display or restyling."""
        from bcbench.report.renderers.images import draw_figure
        from bcbench.report.sections.contents import build_sections

        plots = {plot.name: plot for section in build_sections(self) for plot in section.plots}
        if name not in plots:
            raise BcbenchError(f'there is no figure "{name}". {suggest_option(name, plots)}')
        figure = draw_figure(plots[name], self.directory.run.demo)

        def encode_png() -> bytes:
            buffer = BytesIO()
            figure.savefig(buffer, format="png", dpi=150)
            return buffer.getvalue()

        figure._repr_png_ = encode_png  # otherwise a notebook must import pyplot to show a figure
        return figure
