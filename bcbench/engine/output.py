"""Writes a finished plan's predictions and records, merged with those that a filtered run keeps from earlier runs."""

from pathlib import Path

from bcbench.core.component import Component
from bcbench.core.errors import BcbenchError
from bcbench.core.experiments import ExperimentKey, Selector
from bcbench.engine.collect import Collector
from bcbench.engine.diagnostics import collect_warnings, list_warning_locations
from bcbench.engine.plan import Plan
from bcbench.engine.store import Store
from bcbench.results.directory import EXPERIMENTS_FILE, RUN_FILE, ResultsDirectory, write_experiments, write_run
from bcbench.results.ownership import CommandOutput, check_output_directory
from bcbench.results.records import ExperimentRecord, RunRecord
from bcbench.results.run_predictions import write_experiment_predictions
from bcbench.results.staging import recover_pending_commit
from bcbench.spec.study import Spec

_STANDARD_FILES = (
    RUN_FILE,
    EXPERIMENTS_FILE,
    "leaderboard.csv",
    "report.html",
    "scores.csv",
    "tables/all.tex",
    "tables/audit.tex",
    "tables/cohort.tex",
    "tables/methods.tex",
    "tests.csv",
)
"""The files that every run writes. A user's file with one of these names is detected before any step runs."""


def open_previous_results(output_directory: Path, force: bool = False) -> ResultsDirectory | None:
    """Return the results that this run will replace. Unless `force` is set, refuse to replace a user's file."""
    check_output_directory(output_directory)
    recover_pending_commit(output_directory)
    run_file = output_directory / RUN_FILE
    if run_file.is_file() and '"format_version"' in run_file.read_text(encoding="utf-8", errors="replace"):
        try:
            return ResultsDirectory.open(output_directory)
        except BcbenchError as error:
            if not force:
                cause = str(error).split(". ")[0]
                raise BcbenchError(f"{cause}. Give another --out, or add --force to replace it.") from None
    CommandOutput(output_directory, "run", force).reject_foreign_files(_STANDARD_FILES)
    return None


def is_other_study(previous_run: RunRecord, run: RunRecord) -> bool:
    """Return whether two runs come from different spec files, or have no prediction target in common.

    An edit of a spec's models or protocols is the same study.
    """
    spec_files = {record.origin.spec_file for record in (previous_run, run) if record.origin} - {None}
    if len(spec_files) > 1 or previous_run.demo != run.demo:
        return True
    return _identify_targets(previous_run).isdisjoint(_identify_targets(run))


def _identify_targets(run: RunRecord) -> set[str]:
    """Identify each dataset by its source, its definition of the label, and its path or a DataFrame's content."""
    paths = run.origin.data if run.origin else {}
    fingerprints = {dataset.name: dataset.fingerprint for dataset in run.datasets if dataset.source == "table"}
    targets = set()
    for name, settings in run.spec["datasets"].items():
        location = paths.get(name.split("/")[0]) or fingerprints.get(name)
        targets.add(repr([location, settings["source"], settings.get("label"), settings.get("labels")]))
    return targets


def write_results(
    plan: Plan, store: Store, run: RunRecord, previous: ResultsDirectory | None, staging_directory: Path
) -> ResultsDirectory:
    """Write the records and predictions of `plan`, and of the experiments that it keeps from `previous`."""
    kept_records = _list_kept_experiments(plan, run, previous) if previous else []
    warnings = collect_warnings(plan, store)
    if previous and kept_records:
        run = _merge_run_records(run, previous.run, [record.key for record in kept_records])
        replaced_locations = list_warning_locations(plan)
        warnings += [
            warning
            for warning in previous.run.warnings
            if (warning.dataset, warning.protocol, warning.source) not in replaced_locations
        ]
    run = run.model_copy(update={"warnings": warnings})
    directory = ResultsDirectory(staging_directory, run)
    for record in kept_records:
        if previous and record.status == "ok":
            write_experiment_predictions(directory, record.key, previous.read_predictions(record.key))
    records = [*kept_records, *_write_planned_experiments(plan, store, directory)]
    write_experiments(staging_directory, sorted(records, key=lambda record: _get_spec_order(run, record.key)))
    write_run(staging_directory, run)
    return directory


def _write_planned_experiments(plan: Plan, store: Store, directory: ResultsDirectory) -> list[ExperimentRecord]:
    """Write the predictions of each experiment that succeeded, and return the records of all."""
    records = []
    for split_dataset in plan.study.split_datasets:
        collector = Collector(plan, split_dataset, store)
        for experiment in plan.experiments:
            if experiment.configuration.split_dataset is not split_dataset:
                continue
            record, predictions = collector.collect(experiment)
            records.append(record)
            if predictions:
                write_experiment_predictions(directory, record.key, predictions)
    return records


def _list_kept_experiments(plan: Plan, run: RunRecord, previous: ResultsDirectory) -> list[ExperimentRecord]:
    """Return the experiments that a filtered run does not repeat, and whose spec, data and files are unchanged."""
    if plan.study.experiment_filter == Selector() or previous.run.study != run.study:
        return []
    if previous.run.format_version != run.format_version:  # its experiments used other implementations
        return []
    changed_datasets = {
        new.name for new in run.datasets for old in previous.run.datasets if new.name == old.name and new != old
    }
    changed_protocols = {
        (new.dataset, new.name)
        for new in run.protocols
        for old in previous.run.protocols
        if (new.dataset, new.name) == (old.dataset, old.name) and new != old
    }
    outdated_keys = find_outdated_experiments(plan.study.spec, previous)
    return [
        record
        for record in previous.experiments
        if record.key not in plan.study.grid
        and record.key.dataset not in changed_datasets
        and (record.key.dataset, record.key.protocol) not in changed_protocols
        and record.key not in outdated_keys
    ]


def find_outdated_experiments(spec: Spec, previous: ResultsDirectory) -> set[ExperimentKey]:
    """Return the experiments of `previous` that used a plugin, data file or weights that `spec` no longer has."""
    # Extractors that never ran are skipped, since identifying a network's weights may query the model hub.
    extractor_names = previous.run.extractor_implementations
    components: list[Component] = [
        *(dataset.preprocess for dataset in spec.datasets.values()),
        *(extractor for name, extractor in spec.extractors.items() if name in extractor_names),
        *spec.classifiers.values(),
        *spec.ensembles.values(),
        *spec.aggregations.values(),
        *spec.metrics.values(),
    ]
    parts = (part for component in components for part in component.iter_components())
    digests = {item for part in parts for item in part.hash_external_files().items()}
    return {record.key for record in previous.experiments if not digests.issuperset(record.external_files.items())}


def _merge_run_records(run: RunRecord, previous_run: RunRecord, kept_keys: list[ExperimentKey]) -> RunRecord:
    """Return `run` with what `previous_run` recorded about the experiments `kept_keys`."""
    kept_datasets = {key.dataset for key in kept_keys}
    kept_protocols = {(key.dataset, key.protocol) for key in kept_keys}
    datasets = [dataset for dataset in previous_run.datasets if dataset.name in kept_datasets] + run.datasets
    protocols = [
        protocol for protocol in previous_run.protocols if (protocol.dataset, protocol.name) in kept_protocols
    ] + run.protocols
    merged_fields = {
        "datasets": list({dataset.name: dataset for dataset in datasets}.values()),
        "protocols": list({(protocol.dataset, protocol.name): protocol for protocol in protocols}.values()),
        "extractor_implementations": previous_run.extractor_implementations | run.extractor_implementations,
        "libraries": previous_run.libraries | run.libraries,
        "notices": list(dict.fromkeys([*previous_run.notices, *run.notices])),
    }
    return run.model_copy(update=merged_fields)


def _get_spec_order(run: RunRecord, key: ExperimentKey) -> tuple[int, ...]:
    """Return a sort key that follows the spec. A feature set that is not among its combinations comes last."""
    feature_set_names = ["+".join(features) for features in run.spec["combinations"]]
    return (
        [dataset.name for dataset in run.datasets].index(key.dataset),
        list(run.spec["protocols"]).index(key.protocol),
        [*feature_set_names, key.features].index(key.features),
        [*run.spec["classifiers"], *run.spec["ensembles"]].index(key.model),
    )
