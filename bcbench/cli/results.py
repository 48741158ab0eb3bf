"""The commands that read results: `leaderboard`, `latex`, `report` and `compare`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import bcbench
from bcbench.cli.options import ForceOption, ResultsArgument
from bcbench.cli.terminal import make_console
from bcbench.core.errors import BcbenchError


class OutputFormat(StrEnum):
    TEXT = "text"
    MARKDOWN = "markdown"
    CSV = "csv"


_TABLE_KINDS_HELP = (
    "leaderboard, pivot, differences, pvalues, ranks, classes, folds, training, hyperparameters, datasets, claims, "
    "cohort, audit, inflation, or all."
)
TableOption = Annotated[str, typer.Option("--table", metavar="KIND", help=_TABLE_KINDS_HELP)]
OnlyOption = Annotated[
    list[str] | None, typer.Option(metavar="KEY=VALUE", help="Keep these experiments, as in model=svm,xgboost.")
]
TopOption = Annotated[int | None, typer.Option(metavar="N", help="Keep the best N models of each leaderboard.")]
MetricsOption = Annotated[
    list[str] | None, typer.Option("--metrics", "--metric", metavar="A,B", help="The metrics to show, or all.")
]
DigitsOption = Annotated[int, typer.Option(metavar="N", help="Decimal places.")]
RowsOption = Annotated[str, typer.Option(metavar="KEY", help="The key for the rows of a pivot table.")]
ColumnsOption = Annotated[str, typer.Option(metavar="KEY", help="The key for the columns of a pivot table.")]


def print_leaderboard(
    directory: ResultsArgument,
    only: OnlyOption = None,
    top: TopOption = None,
    metrics: MetricsOption = None,
    digits: DigitsOption = 3,
    output_format: Annotated[
        OutputFormat, typer.Option("--format", case_sensitive=False, help="The output format.")
    ] = OutputFormat.TEXT,
    kind: TableOption = "leaderboard",
    rows: RowsOption = "features",
    columns: ColumnsOption = "model",
) -> None:
    """Show the leaderboards of a results directory, or another of its tables."""
    results = bcbench.load(directory)

    from bcbench.cli.leaderboards import show_leaderboards
    from bcbench.cli.tables import show_table
    from bcbench.report.renderers.markdown import escape, render_markdown_table
    from bcbench.report.tables.catalogue import build_tables
    from bcbench.report.tables.scores import encode_leaderboard_csv
    from bcbench.report.tables.view import ReportView

    view = ReportView.from_options(
        results, only or (), metrics or (), top=top, digits=digits, rows=rows, columns=columns
    )
    is_demo = results.directory.run.demo
    is_leaderboard = kind.lower() == "leaderboard"
    if output_format is OutputFormat.CSV:
        if not is_leaderboard:
            raise BcbenchError(
                f"--table {kind}: only the leaderboard prints as CSV. The directory also has scores.csv and tests.csv."
            )
        typer.echo(encode_leaderboard_csv(view), nl=False)
    elif output_format is OutputFormat.MARKDOWN:
        blocks = [render_markdown_table(table, is_demo) for table in build_tables(kind, view)]
        if is_leaderboard:
            verdicts = [escape(leaderboard.verdict.sentence) for leaderboard, _ in view.iter_leaderboards()]
            blocks = [f"{block}\n**Verdict:** {verdict}\n" for block, verdict in zip(blocks, verdicts, strict=True)]
        typer.echo("\n".join(blocks).encode(), nl=False)
    elif is_leaderboard:
        show_leaderboards(make_console(), results, view)
    else:
        for table in build_tables(kind, view):
            show_table(make_console(), table, is_demo)


def print_latex(
    directory: ResultsArgument,
    kind: TableOption = "leaderboard",
    only: OnlyOption = None,
    top: TopOption = None,
    metrics: MetricsOption = None,
    digits: DigitsOption = 3,
    rows: RowsOption = "features",
    columns: ColumnsOption = "model",
    standalone: Annotated[bool, typer.Option("--standalone", help="Make a complete LaTeX document.")] = False,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="The file to write. Default: stdout.")] = None,
    force: ForceOption = False,
) -> None:
    """Print tables of a results directory as LaTeX."""
    results = bcbench.load(directory)

    from bcbench.report.renderers.latex import render_latex_document, render_latex_table
    from bcbench.results.staging import write_output_file

    tables = results.tables(kind, only or (), metrics=metrics or (), top=top, digits=digits, rows=rows, columns=columns)
    blocks = [render_latex_table(table, results.directory.run.demo) for table in tables]
    text = render_latex_document(results.heading, [("", blocks)]) if standalone else "\n".join(blocks)
    if out is None:
        typer.echo(text, nl=False)
    elif out.suffix.lower() == ".xlsx":
        raise BcbenchError(f"{out}: this command writes LaTeX, not a workbook. Give --out a .tex file.")
    else:
        write_output_file(out, text.encode("ascii"), "latex", force)
        typer.echo(f"Wrote {out}")


def rebuild_results(directory: ResultsArgument, force: ForceOption = False) -> None:
    """Rebuild the leaderboards, tests, tables, figures and HTML report of a results directory, without the data."""
    from bcbench.cli.leaderboards import show_leaderboards
    from bcbench.report.build import rebuild_report

    show_leaderboards(make_console(), rebuild_report(directory, force))
    typer.echo(f"\nRebuilt {directory / 'report.html'}, with the CSV files, tables/ and figures/ beside it.")


def compare_results(
    paths: Annotated[
        list[Path], typer.Argument(metavar="DIR... | SCORES.csv", help="Results directories, or one table.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The directory to write.")] = Path("results/compare"),
    metric: Annotated[
        str | None, typer.Option(help="For runs, the metric. For a long table, the column of scores.")
    ] = None,
    dataset_column: Annotated[str | None, typer.Option(help="Default: `dataset`, or else the first column.")] = None,
    model_column: Annotated[str | None, typer.Option(help="The column of models, in a long table.")] = None,
    lower_is_better: Annotated[
        bool | None,
        typer.Option("--lower-is-better/--higher-is-better", help="Default: inferred from the metric's name."),
    ] = None,
    alpha: Annotated[
        float | None, typer.Option(help="The significance level. Default: the first run's, or 0.05.")
    ] = None,
    force: ForceOption = False,
) -> None:
    """Compare runs, paired where their folds are the same, or rank the models in any table of scores.

    A table is wide, with a row per dataset and a column per model, or long, with a row per score.
    """
    from bcbench.cli.tables import print_text, show_table

    for path in paths:
        if not path.exists():
            raise BcbenchError(f"{path}: there is no such file or directory. Check the path.")
    if alpha is not None and not 0 < alpha < 1:
        raise BcbenchError(f"--alpha must be between 0 and 1, not {alpha:g}. The usual level is 0.05.")
    console = make_console()
    if all(path.is_dir() for path in paths):
        if dataset_column or model_column or lower_is_better is not None:
            raise BcbenchError(
                "--dataset-column, --model-column, --lower-is-better and --higher-is-better apply only to a table "
                "of scores, not to results directories. Remove these options."
            )
        from bcbench.cli.leaderboards import show_leaderboards
        from bcbench.metrics import BUILT_IN_METRICS
        from bcbench.report.compare.runs import compare_runs
        from bcbench.report.tables.significance import build_rank_table, rank_across_datasets
        from bcbench.report.tables.view import ReportView, parse_metric_name

        metric_name = parse_metric_name(metric, BUILT_IN_METRICS) if metric else None
        results, findings = compare_runs(paths, out, metric_name, alpha, force)
        view = ReportView(results)
        show_leaderboards(console, results, view)
        for comparison in rank_across_datasets(view):
            show_table(console, build_rank_table(comparison, view.alpha, view.digits), results.directory.run.demo)
    elif len(paths) == 1:
        from bcbench.cli.score_table import read_scores
        from bcbench.report.compare.scores import compare_scores, rank_score_table

        scores = read_scores(paths[0], dataset_column, model_column, metric)
        section = compare_scores(rank_score_table(scores, lower_is_better), out, alpha or 0.05, force)
        show_table(console, section.tables[0], demo=False)
        findings = list(section.findings)
    else:
        raise BcbenchError("give either results directories or one table of scores.")
    console.print()
    for finding in findings:
        print_text(console, finding)
    typer.echo(f"Wrote ranks.csv, tests.csv, report.html, tables/ and figures/ in {out}")
