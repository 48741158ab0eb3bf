"""Runs a prepared study, and commits its results directory."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bcbench.core.errors import BcbenchError, describe_write_error
from bcbench.core.experiments import Selector
from bcbench.core.plugin_errors import convert_plugin_errors
from bcbench.engine.execute import Execution, check_components, make_unreliable_store_error
from bcbench.engine.garbage_collection import register_gc_roots
from bcbench.engine.output import find_outdated_experiments, is_other_study, open_previous_results, write_results
from bcbench.engine.plan import Plan
from bcbench.engine.preloading import Preloader
from bcbench.engine.preview import Preview, preview_study
from bcbench.engine.progress import Progress
from bcbench.engine.provenance import build_origin, build_run_record
from bcbench.engine.run_settings import RunSettings
from bcbench.engine.scheduler import Scheduler
from bcbench.engine.store import CorruptEntryError, Key, Store
from bcbench.engine.study import Study
from bcbench.engine.workers import open_local_executor
from bcbench.results.directory import ResultsDirectory, write_run
from bcbench.results.ownership import CommandOutput
from bcbench.results.staging import commit_results, open_staging_directory, prepare_output_directory

_MAX_COMMIT_ATTEMPTS = 5


@dataclass(frozen=True)
class StagedResults:
    """A results directory that has its records and predictions, and is not yet committed.

    `previous` holds the results that the commit will replace.
    """

    directory: ResultsDirectory
    previous: ResultsDirectory | None
    plan: Plan
    store: Store


@dataclass(frozen=True)
class CompletedRun:
    """`executed_keys` are the steps that ran, as opposed to those that the store already had."""

    directory: ResultsDirectory
    plan: Plan
    executed_keys: set[Key]


def run_study(
    study: Study,
    settings: RunSettings,
    write_report: Callable[[StagedResults], None] | None = None,
    preload_report: Callable[[], None] | None = None,
) -> CompletedRun:
    """Run the steps that the store lacks, and replace the results in `settings.output_directory`.

    Args:
        write_report: Adds derived files to the staged directory. It is not called if the existing results are current.
        preload_report: Imports what `write_report` needs. A thread calls it while local worker processes run steps.

    Raises:
        BcbenchError: The input is invalid, or the store or the output directory cannot be written.
    """
    # Refuse an unusable output directory before any step runs.
    open_previous_results(settings.output_directory, settings.force)
    prepare_output_directory(settings.output_directory)
    if settings.cluster or settings.runs_in_process:
        preload_report = None
    with Preloader(settings.observer, preload_report) as preloader, settings.open_executor() as executor:
        scheduler = Scheduler(settings.store, executor, preloader.report_progress)
        execution = Execution(study, scheduler, settings.is_remote)
        for _ in range(_MAX_COMMIT_ATTEMPTS):
            with convert_plugin_errors(prints_traceback=settings.runs_in_process):
                plan = execution.complete(on_new_plan=lambda plan: _register_plan(plan, settings))
            preloader.wait()
            try:
                return CompletedRun(
                    _commit_plan(plan, scheduler, settings, write_report), plan, scheduler.executed_keys
                )
            except CorruptEntryError:
                execution.repair(plan)
            except OSError as error:
                raise BcbenchError(
                    f"{settings.output_directory}: cannot write the results: {describe_write_error(error)} "
                    "Then run this again, or give another --out: every step is stored."
                ) from error
    raise make_unreliable_store_error(settings.store)


def check_study(study: Study, settings: RunSettings) -> Preview:
    """Return the study's preview, after checking its output directory, its components and every image."""
    preview = preview_study(study, settings)
    open_previous_results(settings.output_directory, settings.force)
    with convert_plugin_errors(prints_traceback=settings.runs_in_process):
        check_components(preview.plan.list_steps(), settings.is_remote)
    # With an empty store, every image is decoded, including those that an earlier run has read.
    with (
        tempfile.TemporaryDirectory() as store_directory,
        open_local_executor(settings.worker_count, settings.memory_bytes) as executor,
    ):
        scheduler = Scheduler(Store(Path(store_directory)), executor, settings.observer)
        Execution(study, scheduler).read_images(preview.plan)
    return preview


def _register_plan(plan: Plan, settings: RunSettings) -> None:
    experiment_filter = plan.study.experiment_filter
    filter_text = "" if experiment_filter == Selector() else experiment_filter.model_dump_json()
    keys = plan.graph.iter_ancestors(plan.list_result_keys())
    register_gc_roots(settings.store, settings.output_directory, filter_text, keys)


def _commit_plan(
    plan: Plan, scheduler: Scheduler, settings: RunSettings, write_report: Callable[[StagedResults], None] | None
) -> ResultsDirectory:
    output_directory = settings.output_directory
    run = build_run_record(plan, settings.store)
    reused_count = sum(step.key not in scheduler.executed_keys for step in plan.list_steps())
    with open_staging_directory(output_directory) as staging_directory:
        # `previous` is read under the directory's lock, since another filtered run may have just added experiments.
        previous = open_previous_results(output_directory, settings.force)
        invocation_fields = {
            "steps_run": len(scheduler.executed_keys),
            "steps_reused": reused_count,
            "origin": build_origin(plan.study, output_directory, previous.run.origin if previous else None),
        }
        is_current = (
            previous is not None
            and previous.run.fingerprint == run.fingerprint
            and previous.is_complete()
            and not find_outdated_experiments(plan.study.spec, previous)
        )
        if previous and is_current and not (scheduler.executed_keys or settings.force):
            write_run(output_directory, previous.run.model_copy(update=invocation_fields))
            return ResultsDirectory.open(output_directory)
        settings.observer(Progress("collecting predictions"))
        run = run.model_copy(update=invocation_fields)
        directory = write_results(plan, settings.store, run, previous, staging_directory)
        if write_report:
            settings.observer(Progress("writing the report"))
            write_report(StagedResults(directory, previous, plan, settings.store))
        output = CommandOutput(output_directory, "run", settings.force, previous.run.files if previous else ())
        replaces_other_study = previous is not None and not is_current and is_other_study(previous.run, directory.run)
        return commit_results(staging_directory, output, directory.run, output.read_digests(), replaces_other_study)
