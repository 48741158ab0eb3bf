"""What `check` and `plan` print."""

from collections import Counter
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table

from bcbench.cli.terminal import format_duration, sanitize_text
from bcbench.core.errors import format_truncated_list

if TYPE_CHECKING:
    from bcbench.core.experiments import ExperimentKey
    from bcbench.engine.preview import Preview

_ACTIVITIES = ("read images", "describe images", "fit extractors", "tune, fit and predict", "inner predictions")
_MAX_LISTED_CLASSES = 10
_MAX_LISTED_NAMES = 40


def show_datasets(console: Console, preview: Preview) -> None:
    for loaded in preview.plan.study.loaded_datasets:
        dataset = loaded.dataset
        patients = "patients unknown" if dataset.groups is None else f"{len(set(dataset.groups.tolist())):,} patients"
        class_counts = [f"{name} ({(dataset.y == index).sum():,})" for index, name in enumerate(dataset.classes)]
        line = f"{loaded.name}: {len(dataset):,} samples, {patients}; "
        line += format_truncated_list(class_counts, _MAX_LISTED_CLASSES)
        if len(dataset.classes) == 2:
            line += f"; positive: {dataset.classes[1]}"
        console.print(sanitize_text(line))
    for notice in preview.notices:
        console.print(sanitize_text(notice))


def show_experiments(console: Console, preview: Preview) -> None:
    study = preview.plan.study
    for split_dataset in study.split_datasets:
        keys = [key for key, configuration in study.grid.items() if configuration.split_dataset is split_dataset]
        trial_count = study.spec.tuning.trials if split_dataset.protocol.tune else 0
        tuning = f"up to {trial_count} tuning trials" if trial_count else "untuned"
        is_grouped = split_dataset.dataset.groups is not None and not split_dataset.protocol.group
        split_unit = "patient" if is_grouped else "sample"
        heading = (
            f"\n{split_dataset.loaded.name}, {split_dataset.protocol_name}: {len(keys):,} experiments; "
            f"{len(split_dataset.folds):,} folds by {split_unit}, {tuning}"
        )
        console.print(sanitize_text(heading), style="bold")
        console.print(_build_experiment_table(keys))


def _build_experiment_table(keys: list[ExperimentKey]) -> Table:
    """Return a table that lists `keys` as Cartesian products of feature sets, models and levels."""
    models_by_feature_set: dict[str, list[str]] = {}
    for key in keys:
        models_by_feature_set.setdefault(key.features, []).append(key.model)
    feature_sets_by_models: dict[tuple[str, ...], list[str]] = {}
    for feature_set, models in models_by_feature_set.items():
        feature_sets_by_models.setdefault(tuple(dict.fromkeys(models)), []).append(feature_set)
    table = Table.grid(padding=(0, 0, 0, 2), pad_edge=True)
    for distinct_models, feature_sets in feature_sets_by_models.items():
        table.add_row("features", sanitize_text(format_truncated_list(feature_sets, _MAX_LISTED_NAMES)))
        table.add_row("x models", sanitize_text(format_truncated_list(distinct_models, _MAX_LISTED_NAMES)))
    levels = dict.fromkeys(f"{key.level} ({key.aggregation})".removesuffix(" (none)") for key in keys)
    if len(levels) > 1:
        table.add_row("x levels", sanitize_text(format_truncated_list(levels, _MAX_LISTED_NAMES)))
    return table


def show_remaining_work(console: Console, preview: Preview) -> None:
    from bcbench.datasets.normalization import format_count
    from bcbench.engine.estimate import format_size

    total_counts = Counter(step.operation.activity for step in preview.plan.list_steps())
    pending_counts = Counter(step.operation.activity for step in preview.pending_steps)
    table = Table("Steps", box=None)
    for heading in ("all", "stored", "to run"):
        table.add_column(heading, justify="right")
    for activity in _ACTIVITIES:
        total_count = total_counts[activity]
        pending_count = pending_counts[activity]
        if total_count:
            table.add_row(activity, f"{total_count:,}", f"{total_count - pending_count:,}", f"{pending_count:,}")
    console.print("", table, "")
    if not preview.pending_steps:
        console.print("Every step is stored: a run has only the report to write.")
        return
    estimate = preview.estimate
    console.print(
        f"{len(preview.pending_steps):,} steps to run: roughly {format_duration(estimate.seconds)} "
        f"on {format_count(estimate.worker_count, 'CPU core')}."
    )
    console.print(
        f"These steps need about {format_size(estimate.memory)} of memory, "
        f"and add about {format_size(estimate.disk)} to the store."
    )
    for warning in estimate.warnings:
        console.print(sanitize_text(f"Warning: {warning}"))
