"""The Python API: option parsing and delegation. Each function imports the packages that it needs lazily."""

import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from bcbench.core.errors import BackupWarning as BackupWarning
from bcbench.core.errors import BcbenchError, BcbenchWarning, format_truncated_list, suggest_option
from bcbench.core.experiments import ExperimentKey, Selector

if TYPE_CHECKING:
    from bcbench.engine.preview import Preview
    from bcbench.engine.progress import Observer
    from bcbench.engine.run_settings import RunSettings
    from bcbench.engine.runner import StagedResults
    from bcbench.engine.store import Store
    from bcbench.engine.study import Study
    from bcbench.export.explanation import Explanation
    from bcbench.export.model import Model
    from bcbench.export.refit import RefitContext
    from bcbench.report.results import Results

SpecLike = str | Path | Mapping[str, Any]

_MAX_DIRECTORY_NAME_LENGTH = 100


class RunOptions(TypedDict, total=False):
    """The options of `run`, `check` and `plan`. Each is the command-line option of the same name."""

    data: Any
    """A path or a DataFrame for each dataset, by name. For a spec with one dataset, the name may be omitted."""
    out: str | Path | None
    """The results directory. The default is `results/<the spec's name>`."""
    store: str | Path | None
    """The directory that caches finished steps. The default is `.bcbench`."""
    jobs: int | None
    """The number of worker processes. The default is the usable cores; 0 runs every step in this process."""
    memory: float | None
    """The gigabytes that running steps may use together. The default is 90% of the free memory."""
    cluster: str | Path | Mapping[str, Any] | None
    """A cluster file, or its contents."""
    protocol: str | Sequence[str] | None
    """Run only these protocols."""
    only: str | Sequence[str] | None
    """Run only the experiments that match, as in "model=svm,knn"."""
    set: str | Sequence[str] | None
    """Changes to the spec, as in "tuning.trials=5"."""
    demo: bool
    """Run a smaller version of the study, on generated data."""
    force: bool
    """Replace any file in `out`, and keep no backup."""
    observer: "Observer | None"
    """Called repeatedly with a `Progress`."""


class RefitOptions(TypedDict, total=False):
    """The options of `export_model` and `explain_model`, which use the best experiment that matches the given keys."""

    model: str | None
    features: str | None
    dataset: str | None
    protocol: str | None
    aggregation: str | None
    level: str | None
    data: Any
    """As in `RunOptions`. Required if the data has moved since the run, or was a DataFrame."""
    plugins: str | Path | Sequence[str | Path] | None
    """The files and packages whose code may run. The plugins that a results directory lists are not trusted."""
    store: str | Path | None
    jobs: int | None
    force: bool
    observer: "Observer | None"


def run(spec: SpecLike, **options: Unpack[RunOptions]) -> "Results":
    """Check, plan and run a study, and write its results directory.

    Args:
        spec: A YAML file's path, a shipped spec's name, or a dict.
        options: See `RunOptions`.

    Returns:
        The results. Their `warnings` are also emitted as one `BcbenchWarning`.

    Raises:
        BcbenchError: The spec, the data or an option is invalid, or a directory cannot be written.
    """
    study, settings = _prepare_study(spec, options)
    from bcbench.engine.runner import run_study

    completed_run = run_study(study, settings, _write_report, _preload_report)
    from bcbench.report.results import Results

    results = Results(completed_run.directory)
    if results.warnings:
        warnings.warn("\n".join(results.warnings), BcbenchWarning, stacklevel=2)
    return results


def plan(spec: SpecLike, **options: Unpack[RunOptions]) -> "Preview":
    """Validate a spec and its data's layout, and return the work that `run` would do with the same arguments."""
    study, settings = _prepare_study(spec, options)
    from bcbench.engine.preview import preview_study

    return preview_study(study, settings)


def check(spec: SpecLike, **options: Unpack[RunOptions]) -> "Preview":
    """Return the same as `plan`, after also decoding every image and loading every network's weights."""
    study, settings = _prepare_study(spec, options)
    from bcbench.engine.runner import check_study

    return check_study(study, settings)


def load(folder: str | Path) -> "Results":
    """Open the results directory `folder`. This needs no data and no store, and runs no code from the directory."""
    from bcbench.report.results import Results
    from bcbench.results.directory import ResultsDirectory
    from bcbench.results.staging import recover_pending_commit

    directory = Path(folder)
    recover_pending_commit(directory)
    return Results(ResultsDirectory.open(directory))


def export_model(results: "Results | str | Path", out: str | Path, **options: Unpack[RefitOptions]) -> "Model":
    """Fit one experiment's model on all the data, write it as a model directory, and return it.

    Args:
        results: What `run` or `load` returned, or a results directory.
        out: The model directory to write.
        options: See `RefitOptions`. By default, the best model is exported.
    """
    from bcbench.export.exporter import export_experiment

    with _open_refit_context(results, options) as context:
        return export_experiment(context, Path(out).expanduser(), options.get("force", False))


def load_model(folder: str | Path, plugins: str | Path | Sequence[str | Path] = ()) -> "Model":
    """Open the model directory `folder`. This runs no code from it, and no user code other than `plugins`."""
    from bcbench.export.model import Model
    from bcbench.results.staging import recover_pending_commit

    directory = Path(folder).expanduser()
    recover_pending_commit(directory)
    return Model.open(directory, _convert_to_list(plugins))


def explain_model(
    results: "Results | str | Path", out: str | Path | None = None, **options: Unpack[RefitOptions]
) -> "Explanation":
    """Write and return permutation importance on held-out folds for a table's model, or Grad-CAM for a network.

    Args:
        results: What `run` or `load` returned, or a results directory.
        out: The directory to write. The default is `explain` in the results directory.
        options: See `RefitOptions`. By default, the best model is explained.
    """
    from bcbench.export.explanation import explain_experiment

    with _open_refit_context(results, options) as context:
        return explain_experiment(context, Path(out).expanduser() if out else None, options.get("force", False))


def _write_report(staged: "StagedResults") -> None:
    from bcbench.illustrations.galleries import save_run_galleries
    from bcbench.report.build import analyse_results, write_report

    analysis = analyse_results(staged.directory, metrics=staged.plan.study.spec.metrics)
    save_run_galleries(staged.plan, staged.store, staged.directory, analysis.leaders, staged.previous)
    write_report(analysis)


def _preload_report() -> None:
    import matplotlib.backends.backend_pdf  # noqa: F401

    import bcbench.report.build
    import bcbench.report.renderers.files  # noqa: F401


def _prepare_study(raw_spec: SpecLike, options: RunOptions) -> tuple["Study", "RunSettings"]:
    from bcbench.core.plugin_errors import convert_plugin_errors
    from bcbench.spec.experiment_filter import parse_experiment_filter
    from bcbench.spec.load import load_spec

    _validate_options(options, RunOptions)
    worker_count = options.get("jobs")
    with convert_plugin_errors(prints_traceback=worker_count == 0):
        spec = load_spec(raw_spec, _convert_to_list(options.get("set")), options.get("demo", False))
    cluster = None
    cluster_source = options.get("cluster")
    if cluster_source is not None:
        from bcbench.engine.cluster.settings import read_cluster

        if worker_count is not None:
            raise BcbenchError("the cluster file sets the number of workers. Remove --jobs.")
        cluster = read_cluster(cluster_source)
        spec = cluster.pin_devices(spec)
    protocol_filters = [f"protocol={name}" for name in _convert_to_list(options.get("protocol"))]
    experiment_filter = parse_experiment_filter([*_convert_to_list(options.get("only")), *protocol_filters])
    data_paths = _resolve_data_option(options.get("data"), spec.datasets)

    # The engine is imported last, so that an invalid spec or option is reported quickly.
    from bcbench.engine.progress import ignore_progress
    from bcbench.engine.run_settings import RunSettings
    from bcbench.engine.study import Study

    memory_gigabytes = options.get("memory")
    settings = RunSettings(
        store=_open_store(options.get("store")),
        output_directory=Path(options.get("out") or _get_default_output_directory(spec.name)).expanduser(),
        worker_count=worker_count,
        memory_bytes=memory_gigabytes * 1e9 if memory_gigabytes else None,
        cluster=cluster,
        force=options.get("force", False),
        observer=options.get("observer") or ignore_progress,
    )
    with convert_plugin_errors(prints_traceback=settings.runs_in_process):
        return Study.prepare(spec, data_paths, experiment_filter, settings.store), settings


@contextmanager
def _open_refit_context(results: "Results | str | Path", options: RefitOptions) -> Iterator["RefitContext"]:
    from bcbench.engine.progress import ignore_progress
    from bcbench.engine.scheduler import Scheduler
    from bcbench.engine.workers import open_local_executor
    from bcbench.export.refit import RefitContext
    from bcbench.export.restore import restore_study
    from bcbench.export.selection import select_experiment
    from bcbench.spec.component_registry import ComponentRegistry

    _validate_options(options, RefitOptions)
    if isinstance(results, str | Path):
        results = load(results)
    store = _open_store(options.get("store"))
    key_options = {name: value for name, value in options.items() if name in ExperimentKey._fields and value}
    choice = select_experiment(results, Selector.model_validate(key_options))
    registry = ComponentRegistry.from_trusted_plugins(_convert_to_list(options.get("plugins")))
    data_paths = _resolve_data_option(options.get("data"), results.directory.run.spec["datasets"])
    study = restore_study(results, choice.entry.key, data_paths, registry, store)
    with open_local_executor(options.get("jobs")) as executor:
        scheduler = Scheduler(store, executor, options.get("observer") or ignore_progress)
        yield RefitContext(results, choice, study, registry, scheduler)


def _validate_options(options: Mapping[str, Any], options_type: type) -> None:
    for name in options:
        if name not in options_type.__annotations__:
            raise BcbenchError(f'unknown option "{name}". {suggest_option(name, options_type.__annotations__)}')
    worker_count = options.get("jobs")
    if worker_count is not None and worker_count < 0:
        raise BcbenchError(f"--jobs must be 0 or more, not {worker_count}. Omit it to use every core.")
    memory = options.get("memory")
    if memory is not None and not memory > 0:  # this also rejects NaN
        raise BcbenchError(f"--memory must be above 0 gigabytes, not {memory}. Omit it to use the free memory.")


def _get_default_output_directory(study_name: str) -> Path:
    safe_name = re.sub(r"[^\w.+-]+", "_", study_name).strip(".")[:_MAX_DIRECTORY_NAME_LENGTH]
    return Path("results", safe_name or "study")


def _open_store(directory: str | Path | None) -> "Store":
    from bcbench.engine.store import Store

    return Store(Path(directory or ".bcbench").expanduser().absolute())


def _resolve_data_option(data: object, dataset_names: Iterable[str]) -> Mapping[str, Any]:
    """Return the paths or DataFrames of the `data` option, by the name of the dataset's spec entry."""
    if data is None:
        return {}
    if isinstance(data, Mapping):
        return data
    entry_names = dict.fromkeys(name.split("/")[0] for name in dataset_names)
    if len(entry_names) > 1:
        raise BcbenchError(
            f"the spec has several datasets: {format_truncated_list(entry_names)}. Write data={{name: ...}}."
        )
    return dict.fromkeys(entry_names, data)


def _convert_to_list(values: str | Path | Sequence[str | Path] | None) -> list[str]:
    if isinstance(values, str | Path):
        return [str(values)]
    return [str(value) for value in values or ()]
