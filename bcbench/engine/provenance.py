"""Builds `run.json`, the record of a study's data, protocols, libraries and machine."""

import os
import platform
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_jsonable_python

from bcbench.core.arrays import Array
from bcbench.core.libraries import get_version
from bcbench.core.registry import get_kind
from bcbench.core.source import Source
from bcbench.engine.graph import Step
from bcbench.engine.keys import compute_digest, hash_component, hash_package
from bcbench.engine.load_datasets import LoadedDataset
from bcbench.engine.notices import list_run_notices, list_used_extractors
from bcbench.engine.plan import Plan
from bcbench.engine.split_datasets import SplitDataset
from bcbench.engine.store import Store
from bcbench.engine.study import Study
from bcbench.results.records import DatasetRecord, Exclusion, ProtocolRecord, RunOrigin, RunRecord
from bcbench.spec.study import Spec
from bcbench.splits.outer import Fold
from bcbench.tasks import get_task


def build_run_record(plan: Plan, store: Store) -> RunRecord:
    """Return the record of a finished plan, without its warnings, origin, step counts and files."""
    study = plan.study
    spec = study.spec
    run = RunRecord(
        name=spec.name,
        demo=spec.demo,
        metric=spec.metric,
        spec=spec.dump_resolved(),
        datasets=[_build_dataset_record(study, loaded) for loaded in study.loaded_datasets],
        protocols=[_build_protocol_record(plan, split_dataset) for split_dataset in study.split_datasets],
        libraries=list_library_versions(plan.list_steps()),
        hardware={"system": platform.system(), "machine": platform.machine(), "cores": os.cpu_count()},
        notices=list_run_notices(plan, store),
        extractor_implementations={name: spec.extractors[name].implementation for name in list_used_extractors(study)},
        study=compute_digest(repr(_get_raw_spec(spec, without="report")), spec.demo),
    )
    outcomes = [
        (experiment.key, experiment.failure and vars(experiment.failure), list(experiment.iter_result_keys()))
        for experiment in plan.experiments
    ]
    metric_hashes = list(map(hash_component, spec.metrics.values()))  # a metric that only reports is in no step
    fingerprint = compute_digest(run.model_dump(mode="json"), outcomes, metric_hashes, hash_package())
    return run.model_copy(update={"fingerprint": fingerprint})


def list_library_versions(steps: list[Step]) -> dict[str, str]:
    """Return the version of bcbench, of Python, and of each library that `steps` use, by name."""
    components = {id(component): component for step in steps for component in step.components}.values()
    libraries = {"numpy"}
    libraries |= {name for component in components for part in component.iter_components() for name in part.libraries}
    libraries |= {name for step in steps for name in step.operation.libraries}
    versions = {"bcbench": get_version("bcbench"), "python": platform.python_version()}
    return versions | {name: get_version(name) for name in sorted(libraries)}


def build_origin(study: Study, output_directory: Path, previous_origin: RunOrigin | None) -> RunOrigin:
    """Return the spec and the paths from which an experiment can be fitted again.

    `previous_origin` is from the directory's last run, which may have read other datasets of the spec.
    """
    spec = study.spec
    data_paths = {}
    if previous_origin:
        data_paths = {name: path for name, path in previous_origin.data.items() if name in spec.datasets}
    for loaded in study.loaded_datasets:
        data_path = loaded.origin[1]
        if loaded.source.needs_path and data_path.exists():
            data_paths[loaded.entry_name] = _format_relative_path(data_path, output_directory)
    spec_file = Path(spec.document.origin)
    return RunOrigin(
        spec=to_jsonable_python(_get_raw_spec(spec, without="demo"), fallback=_encode_python_value),
        base=_format_relative_path(spec.document.base_directory, output_directory),
        spec_file=_format_relative_path(spec_file, output_directory) if spec_file.is_file() else None,
        data={} if spec.demo else data_paths,
    )


def _get_raw_spec(spec: Spec, without: str) -> dict[str, Any]:
    return {key: value for key, value in spec.document.data.items() if key.lower() != without}


def _format_relative_path(path: Path, base_directory: Path) -> str:
    try:
        return Path(os.path.relpath(path.resolve(), base_directory.resolve())).as_posix()
    except ValueError:  # they are on different Windows drives
        return path.resolve().as_posix()


def _encode_python_value(value: object) -> str | None:
    """A spec from Python may hold a type, which is saved by its import path, or a DataFrame, which is not saved."""
    return f"{value.__module__}.{value.__qualname__}" if isinstance(value, type) else None


def _build_dataset_record(study: Study, loaded: LoadedDataset) -> DatasetRecord:
    dataset = loaded.dataset
    return DatasetRecord(
        name=loaded.name,
        family=_find_family(loaded, study.loaded_datasets),
        source=get_kind(loaded.source),
        modality=dataset.modality,
        **get_task(dataset).summarize_targets(dataset),
        n_groups=None if dataset.groups is None else len(np.unique(dataset.groups)),
        full_size=None if study.spec.demo else dataset.full_size,
        fingerprint=loaded.fingerprint,
        predictors=list(dataset.columns),
        exclusions=[Exclusion(reason=reason, count=count) for reason, count in dataset.exclusions.items()],
    )


def _find_family(loaded: LoadedDataset, loaded_datasets: list[LoadedDataset]) -> str:
    """Return the first spec entry of the same cohort, so that views of one cohort are not treated as independent."""
    first = next(
        other for other in loaded_datasets if other.entry_name == loaded.entry_name or _is_same_cohort(other, loaded)
    )
    if first.entry_name == loaded.entry_name:
        return first.entry_name
    return _find_family(first, loaded_datasets)


def _is_same_cohort(first: LoadedDataset, second: LoadedDataset) -> bool:
    if not first.content_digests.isdisjoint(second.content_digests):
        return True
    if first.origin != second.origin:
        return False
    if first.source.is_built_in:
        return True
    # The settings that a plugin adds may select another dataset from the same path, or with no path.
    base_settings = set(Source.model_fields)
    return first.source.model_dump(exclude=base_settings) == second.source.model_dump(exclude=base_settings)


def _build_protocol_record(plan: Plan, split_dataset: SplitDataset) -> ProtocolRecord:
    protocol = split_dataset.protocol
    dataset = split_dataset.dataset
    folds = split_dataset.folds
    inner_fold_count = 0
    if protocol.inner.folds:
        # A training set with fewer patients than `inner` gets one inner fold for each.
        inner_fold_count = max(2, *map(plan.planners[split_dataset].features.count_inner_folds, folds))
    repeat_count = len({fold.repeat for fold in folds})
    fold_contents = [(fold.repeat, fold.fold, fold.train, fold.test) for fold in folds]
    return ProtocolRecord(
        dataset=split_dataset.loaded.name,
        name=split_dataset.protocol_name,
        scheme=protocol.split.scheme,
        repeats=repeat_count,
        folds=len(folds) // repeat_count,
        detail=protocol.split.leave_out or protocol.split.test or "",
        test_fraction=float(np.mean([len(fold.test) / (len(fold.test) + len(fold.train)) for fold in folds])),
        grouped=dataset.groups is not None and protocol.group != "none",
        group_column=dataset.group_column,
        crossing_columns=[
            name for name in dataset.patient_columns if _has_train_test_overlap(dataset.get_column_text(name), folds)
        ],
        inner=inner_fold_count or protocol.inner.holdout or 0,
        trials=plan.study.spec.tuning.trials if protocol.tune else 0,
        digest=compute_digest(dataset.samples, dataset.labels, fold_contents),
    )


def _has_train_test_overlap(values: Array, folds: list[Fold]) -> bool:
    """Return whether a non-empty value is in both the training rows and the test rows of some fold."""
    return any((set(values[fold.train].tolist()) & set(values[fold.test].tolist())) - {""} for fold in folds)
