"""Compares results directories. Experiments that were tested on the same folds are merged into one leaderboard."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bcbench.core.arrays import Array
from bcbench.core.errors import BcbenchError
from bcbench.core.experiments import ExperimentKey
from bcbench.metrics import BUILT_IN_METRICS
from bcbench.report.analysis.rank_comparison import RankComparison
from bcbench.report.analysis.tuning import MIXED_TRIALS, get_budget
from bcbench.report.build import analyse_results
from bcbench.report.compare.output import stage_comparison, write_ranks
from bcbench.report.document import Section
from bcbench.report.renderers.files import write_document
from bcbench.report.results import Results
from bcbench.report.sections.contents import build_comparison_sections
from bcbench.report.tables.significance import rank_across_datasets, rank_within_dataset
from bcbench.report.tables.view import ReportView
from bcbench.report.wording import join_items
from bcbench.results.directory import ResultsDirectory
from bcbench.results.predictions import Predictions
from bcbench.results.records import DatasetRecord, ExperimentRecord, Gallery, ProtocolRecord

_PUBLISHED_SOURCES = ("idc", "breakhis", "bach", "wdbc")

_Origins = dict[ExperimentKey, tuple[ResultsDirectory, ExperimentRecord]]
"""The directory and the original record of each merged experiment, by its new key."""


@dataclass
class _FoldSet:
    """One set of folds, and the experiments that each run has on it."""

    dataset: DatasetRecord
    protocol: ProtocolRecord
    records_by_run: dict[str, list[ExperimentRecord]] = field(default_factory=dict)


@dataclass(frozen=True)
class MergedDirectory(ResultsDirectory):
    """Several results directories, read as one."""

    origins: _Origins

    @cached_property
    def experiments(self) -> list[ExperimentRecord]:
        return [record.model_copy(update={"key": key}) for key, (_, record) in self.origins.items()]

    @cached_property
    def galleries(self) -> list[Gallery]:
        return []

    def read_predictions(self, key: ExperimentKey) -> Predictions:
        directory, record = self.origins[key]
        return _sort_by_sample(directory.read_predictions(record.key))


def compare_runs(
    paths: Sequence[Path], output_directory: Path, metric_name: str | None, alpha: float | None, force: bool = False
) -> tuple[Results, list[str]]:
    """Write a joint report of the results directories at `paths`, in the built-in metrics only.

    Args:
        paths: The results directories.
        output_directory: Where to write.
        metric_name: The metric to rank by. The default is the one that all the runs use.
        alpha: The significance level. The default is that of the first run.
        force: Whether to replace files that an earlier comparison did not write.

    Returns:
        The joint results, and sentences that say which runs were paired.
    """
    directories = _open_directories(paths)
    fold_sets = _group_by_folds(directories)
    origins, exclusions = _merge_experiments(fold_sets, directories)
    first_directory = next(iter(directories.values()))
    run = first_directory.run.model_copy(
        update={
            "name": f"Comparison of {join_items(directories, 4)}",
            "demo": any(directory.run.demo for directory in directories.values()),
            "metric": metric_name or _get_common_metric(directories.values()),
            "spec": {"report": {"alpha": alpha or Results(first_directory).settings.alpha}},
            "datasets": list({fold_set.dataset.name: fold_set.dataset for fold_set in fold_sets}.values()),
            "protocols": [fold_set.protocol for fold_set in fold_sets],
        }
    )
    merged = MergedDirectory(output_directory, run, origins)
    findings = [*_describe_pairing(fold_sets, len(directories)), *exclusions]
    with stage_comparison(output_directory, force) as staging_directory:
        results = analyse_results(merged, staging_directory, metrics=BUILT_IN_METRICS).results
        view = ReportView(results)
        write_ranks(_rank_models(view), staging_directory)
        sections = [Section("pairing", "Pairing", findings), *build_comparison_sections(view)]
        write_document(staging_directory, results.heading, sections)
    return Results(merged), findings


def _get_common_metric(directories: Collection[ResultsDirectory]) -> str:
    names = sorted({directory.run.metric for directory in directories})
    for name in names:
        # Saved replicates cannot be paired between runs, which may differ in patient order or in plugin code.
        if name not in BUILT_IN_METRICS:
            raise BcbenchError(
                f'a run ranks by the plugin metric "{name}", and compare runs no plugin code. '
                "Choose a built-in metric with --metric, as in --metric auc."
            )
    if len(names) > 1:
        raise BcbenchError(f"these runs rank by {join_items(names)}. Choose one with --metric.")
    return names[0]


def _rank_models(view: ReportView) -> list[RankComparison]:
    """Rank across independent datasets if there are several, and otherwise over blocks of patients."""
    across_datasets = [comparison for comparison in rank_across_datasets(view) if comparison.has_independent_blocks]
    if across_datasets:
        return across_datasets
    within_datasets = (
        rank_within_dataset(replace(view, top=len(entries)), leaderboard, entries)
        for leaderboard, entries in view.iter_leaderboards()
    )
    return [comparison for comparison in within_datasets if comparison is not None]


def _open_directories(paths: Sequence[Path]) -> dict[str, ResultsDirectory]:
    """Name each run by the shortest suffix of its path that makes all the names distinct."""
    path_parts = [path.resolve().parts for path in paths]
    for path, parts in zip(paths, path_parts, strict=True):
        if path_parts.count(parts) > 1:
            raise BcbenchError(f"{path}: this directory is given twice. Give each once.")
    depth = 1
    while len({parts[-depth:] for parts in path_parts}) < len(paths):
        depth += 1
    return {
        "/".join(parts[-depth:]): ResultsDirectory.open(path) for path, parts in zip(paths, path_parts, strict=True)
    }


def _group_by_folds(directories: Mapping[str, ResultsDirectory]) -> list[_FoldSet]:
    fold_sets: list[_FoldSet] = []
    for run_name, directory in directories.items():
        for protocol in directory.run.protocols:
            dataset = directory.get_dataset(protocol.dataset)
            records = [record for record in directory.experiments if record.key[:2] == (dataset.name, protocol.name)]
            if not records:
                continue
            matches = [
                fold_set
                for fold_set in fold_sets
                if fold_set.dataset.classes == dataset.classes
                and fold_set.protocol.digest == protocol.digest
                and run_name not in fold_set.records_by_run
            ]
            if matches:
                fold_set = next((match for match in matches if match.protocol.name == protocol.name), matches[0])
                if get_budget(fold_set.protocol) != get_budget(protocol):
                    fold_set.protocol = fold_set.protocol.model_copy(update={"trials": MIXED_TRIALS})
            else:
                fold_set = _create_fold_set(dataset, protocol, run_name, fold_sets)
                fold_sets.append(fold_set)
            fold_set.records_by_run[run_name] = records
    return fold_sets


def _create_fold_set(
    dataset: DatasetRecord, protocol: ProtocolRecord, run_name: str, fold_sets: Sequence[_FoldSet]
) -> _FoldSet:
    """Return a fold set whose names do not collide with those of `fold_sets`."""
    dataset = _merge_dataset(dataset, run_name, [fold_set.dataset for fold_set in fold_sets])
    used_names = [fold_set.protocol.name for fold_set in fold_sets if fold_set.dataset is dataset]
    protocol_name = _make_unique_name(protocol.name, run_name, used_names)
    return _FoldSet(dataset, protocol.model_copy(update={"dataset": dataset.name, "name": protocol_name}))


def _merge_dataset(dataset: DatasetRecord, run_name: str, merged_datasets: Sequence[DatasetRecord]) -> DatasetRecord:
    """Return the one of `merged_datasets` with the same data and classes, or else a copy with a unique name."""
    related_datasets = [other for other in merged_datasets if other.fingerprint == dataset.fingerprint]
    for other in related_datasets:
        if other.classes == dataset.classes:
            return other
    if related_datasets:
        family = related_datasets[0].family
    elif dataset.source in _PUBLISHED_SOURCES:  # subsets of a published dataset are one family across runs
        family = dataset.source
    else:
        family = f"{run_name}/{dataset.family}"
    name = _make_unique_name(dataset.name, run_name, [other.name for other in merged_datasets])
    return dataset.model_copy(update={"name": name, "family": family})


def _make_unique_name(name: str, run_name: str, used_names: Collection[str]) -> str:
    while name in used_names:
        name = f"{name} ({run_name})"
    return name


def _merge_experiments(
    fold_sets: Sequence[_FoldSet], directories: Mapping[str, ResultsDirectory]
) -> tuple[_Origins, list[str]]:
    """Return the merged experiments, and a sentence for each level of a run that is excluded.

    A model's name includes its run's name if its leaderboard merges several runs.
    """
    origins: _Origins = {}
    exclusions = []
    for fold_set in fold_sets:
        labels_by_level: dict[str, Array] = {}
        for run_name, records in fold_set.records_by_run.items():
            directory = directories[run_name]
            suffix = f" ({run_name})" if len(fold_set.records_by_run) > 1 else ""
            for level in dict.fromkeys(record.key.level for record in records):
                level_records = [record for record in records if record.key.level == level]
                succeeded = next((record for record in level_records if record.status == "ok"), None)
                if succeeded is not None:
                    y = _sort_by_sample(directory.read_predictions(succeeded.key)).y
                    if not np.array_equal(labels_by_level.setdefault(level, y), y):
                        exclusions.append(
                            f"The {level}-level experiments of {run_name} are excluded: "
                            f"its {level}s differ from those of the other runs."
                        )
                        continue
                for record in level_records:
                    key = record.key._replace(
                        dataset=fold_set.dataset.name, protocol=fold_set.protocol.name, model=record.key.model + suffix
                    )
                    origins[key] = directory, record
    return origins, exclusions


def _describe_pairing(fold_sets: Sequence[_FoldSet], run_count: int) -> Iterator[str]:
    if run_count < 2:
        return
    for fold_set in fold_sets:
        scope = f"{fold_set.dataset.name}, protocol {fold_set.protocol.name}"
        run_names = join_items(fold_set.records_by_run)
        if len(fold_set.records_by_run) > 1:
            yield f"{scope}: {run_names} have the same folds, so their models are paired and tested."
        else:
            yield f"{scope}: no other run has the same folds as {run_names}, so its models are not paired across runs."
    if all(len(fold_set.records_by_run) == 1 for fold_set in fold_sets):
        yield "Runs have the same folds when their samples, labels, protocol and seed are the same."


def _sort_by_sample(predictions: Predictions) -> Predictions:
    """Sort within each fold, because two data files may list the same samples in different orders."""
    columns = {
        "repeat": predictions.repeat,
        "fold": predictions.fold,
        "sample": predictions.sample.cast(pa.string()),
        "tile": predictions.tile,
    }
    order = pc.sort_indices(pa.table(columns), [(name, "ascending") for name in columns]).to_numpy().astype(np.intp)
    sorted_fields = {
        name: values.take(order, 0) if isinstance(values, np.ndarray) else values.take(order)
        for name, values in vars(predictions).items()
    }
    return Predictions(**sorted_fields)
