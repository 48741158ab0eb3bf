"""`run`, `check` and `plan`, which take the same options."""

import sys
import time
import warnings
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import bcbench
from bcbench.cli.data import fetch_data
from bcbench.cli.options import (
    DEFAULT_SPEC,
    DataOption,
    ForceOption,
    JobsOption,
    StoreOption,
    make_option,
    parse_data_paths,
    share_options,
)
from bcbench.cli.terminal import format_duration, make_console, print_to_stderr, sanitize_text, show_progress
from bcbench.core.errors import BcbenchError, BcbenchWarning, MissingDataError

if TYPE_CHECKING:
    from bcbench.engine.progress import Observer, Progress
    from bcbench.report.results import Results

_LISTED_OUTPUTS = ("report.html", "leaderboard.csv", "scores.csv", "tests.csv", "tables", "figures", "predictions")


def _parse_run_options(
    spec: Annotated[Path, typer.Argument(metavar="SPEC", help="A YAML file, or a shipped spec's name.")] = DEFAULT_SPEC,
    data: DataOption = None,
    out: Annotated[
        Path | None, make_option(metavar="DIR", help="The results directory. Default: results/<name>.")
    ] = None,
    store: StoreOption = None,
    jobs: JobsOption = None,
    memory: Annotated[
        float | None, make_option(metavar="GB", help="Memory for steps. Default: 90% of the free memory.")
    ] = None,
    cluster: Annotated[Path | None, make_option(metavar="FILE", help="Run the steps on this Dask cluster.")] = None,
    protocol: Annotated[list[str] | None, make_option(metavar="NAME", help="Run only this protocol.")] = None,
    only: Annotated[
        list[str] | None, make_option(metavar="KEY=VALUE", help="Run only these experiments, as in model=svm.")
    ] = None,
    overrides: Annotated[list[str] | None, make_option("--set", metavar="a.b=VALUE", help="Change the spec.")] = None,
    demo: Annotated[bool, typer.Option("--demo", help="Run a smaller study on generated data.")] = False,
    force: ForceOption = False,
) -> dict[str, Any]:
    """Return the keyword arguments of `bcbench.run`."""
    if spec == DEFAULT_SPEC and not spec.exists():
        raise BcbenchError(f"There is no {DEFAULT_SPEC} here. Give a spec's path, or write one with `bcbench init`.")
    return {
        "spec": spec,
        "data": parse_data_paths(data),
        "out": out,
        "store": store,
        "jobs": jobs,
        "memory": memory,
        "cluster": cluster,
        "protocol": protocol,
        "only": only,
        "set": overrides,
        "demo": demo,
        "force": force,
    }


@share_options(_parse_run_options)
def run_spec(options: dict[str, Any]) -> None:
    """Check, plan and run a study, and write its leaderboards, tests, tables and figures."""
    start_time = time.monotonic()
    try:
        results = _run_with_download_prompt(options)
    except KeyboardInterrupt:
        print_to_stderr("Interrupted. Finished steps are stored: run the same command to resume.")
        raise
    from bcbench.cli.leaderboards import show_leaderboards, show_warnings

    console = make_console()
    run = results.directory.run
    for notice in run.notices:
        console.print(sanitize_text(notice))
    show_leaderboards(console, results)
    show_warnings(console, results.warnings)
    duration = format_duration(time.monotonic() - start_time)
    console.print(f"\nRan {run.steps_run:,} steps and reused {run.steps_reused:,}, in {duration}. Wrote:")
    for name in _LISTED_OUTPUTS:
        path = results.path / name
        if path.exists():
            suffix = "/" if path.is_dir() else ""
            console.print(sanitize_text(f"  {path}{suffix}"), soft_wrap=True)
    if any(experiment.status != "ok" for experiment in results.directory.experiments):
        raise typer.Exit(1)


@share_options(_parse_run_options)
def check_spec(options: dict[str, Any]) -> None:
    """Validate a spec and its data, and decode every image. Nothing is fitted."""
    from bcbench.cli.preview import show_datasets

    with show_progress() as observer:
        preview = bcbench.check(observer=observer, **options)
    console = make_console()
    show_datasets(console, preview)
    console.print(sanitize_text(f"{options['spec']} is valid, and has {len(preview.plan.experiments):,} experiments."))


@share_options(_parse_run_options)
def plan_spec(options: dict[str, Any]) -> None:
    """Show a spec's experiments, the steps that are already stored, and the work that remains."""
    from bcbench.cli.preview import show_datasets, show_experiments, show_remaining_work

    preview = bcbench.plan(**options)
    console = make_console()
    show_datasets(console, preview)
    show_experiments(console, preview)
    show_remaining_work(console, preview)


def _run_with_download_prompt(options: dict[str, Any]) -> Results:
    """Run the study. At an interactive terminal, offer to download each published dataset that is missing."""
    downloaded_sources = set()
    while True:
        try:
            with show_progress() as observer, warnings.catch_warnings(action="ignore", category=BcbenchWarning):
                return bcbench.run(observer=partial(_report_progress, observer), **options)
        except MissingDataError as error:
            if error.source in downloaded_sources or not (sys.stdin.isatty() and sys.stdout.isatty()):
                raise
            if not typer.confirm(f"The {error.source} dataset was not found. Download it now?"):
                raise
            downloaded_sources.add(error.source)
            fetch_data(error.source)


def _report_progress(observer: Observer, progress: Progress) -> None:
    if progress.is_warning:
        print_to_stderr(f"Warning: {progress.description}")
    else:
        observer(progress)
