"""Writes every file that is derived from the records and predictions of a results directory."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from bcbench.core.errors import BcbenchError, describe_write_error
from bcbench.core.experiments import ExperimentKey
from bcbench.core.metric import Metric
from bcbench.report.analysis.output import write_analysis
from bcbench.report.analysis.plugin_metrics import MetricEvaluator
from bcbench.report.results import Results
from bcbench.results.directory import ResultsDirectory
from bcbench.results.ownership import CommandOutput
from bcbench.results.staging import commit_results, open_staging_directory


@dataclass(frozen=True)
class Analysis:
    results: Results
    leaders: list[ExperimentKey]
    """The best model of each leaderboard that has one."""


def analyse_results(
    directory: ResultsDirectory,
    output_directory: Path | None = None,
    metrics: Mapping[str, Metric] | None = None,
) -> Analysis:
    """Write `leaderboard.csv`, `scores.csv`, `tests.csv`, the verdicts, and the scores of any plugin metric.

    Args:
        directory: The run's records and predictions.
        output_directory: Where to write. The default is `directory`.
        metrics: The run's metrics, by name. The built-in ones are reported in any case. If None, the scores of plugin
            metrics are those that an earlier call saved in `directory`, and no plugin code runs.
    """
    evaluator = MetricEvaluator.load(directory.path) if metrics is None else MetricEvaluator.from_metrics(metrics)
    results = Results(directory, output_directory)
    write_analysis(results, evaluator)
    leaders = [leaderboard.ranked[0].key for leaderboard in results.leaderboards if leaderboard.ranked]
    return Analysis(results, leaders)


def write_report(analysis: Analysis) -> None:
    """Write `tables/`, `figures/` and `report.html`."""
    from bcbench.report.renderers.files import write_document
    from bcbench.report.sections.contents import build_sections

    results = analysis.results
    write_document(results.path, results.heading, build_sections(results))


def rebuild_report(path: Path, force: bool = False) -> Results:
    """Rebuild the analysis and the report in the results directory `path`. If either fails, no file changes."""
    directory = ResultsDirectory.open(path)
    run = directory.run
    try:
        with open_staging_directory(path) as staging_directory:
            write_report(analyse_results(directory, staging_directory))
            outdated_files = [name for name in run.files if name.startswith(("tables/", "figures/"))]
            return Results(
                commit_results(staging_directory, CommandOutput(path, "run", force, run.files), run, outdated_files)
            )
    except OSError as error:
        raise BcbenchError(f"{path}: cannot write here: {describe_write_error(error)}") from error
