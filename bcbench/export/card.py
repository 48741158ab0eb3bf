"""The model card: what a model is, what it was fitted on, and how well it can be expected to perform."""

import math
from collections.abc import Iterator

from bcbench.core.experiments import ACROSS_AGGREGATIONS, NO_AGGREGATION, ExperimentKey
from bcbench.core.space import Params
from bcbench.export.manifest import InputSchema, ModelMetadata
from bcbench.export.selection import SelectedExperiment
from bcbench.metrics import BUILT_IN_METRICS
from bcbench.report import wording
from bcbench.report.analysis.leaderboard import Leaderboard, LeaderboardEntry
from bcbench.report.analysis.selection import find_nested_selection
from bcbench.report.renderers.markdown import escape
from bcbench.report.results import Results
from bcbench.results.records import DatasetRecord

_LIMITS = (
    "These scores apply to data from the same distribution as the training data. Another scanner, stain or "
    "population requires external validation. This is a research model, not a medical device. The saved model may "
    "contain training samples, as nearest neighbours and support vector machines do, so apply the data's access "
    "restrictions to the model too."
)


def get_performance_estimate(results: Results, selection: SelectedExperiment) -> LeaderboardEntry:
    """Return the nested model selection entry, if any, for a model selected by score; else the model's entry."""
    nested_entry = _find_nested_selection_entry(results, selection.leaderboard)
    if nested_entry is not None and selection.is_selected_by_score:
        return nested_entry
    return selection.entry


def format_model_card(
    results: Results, selection: SelectedExperiment, metadata: ModelMetadata, params_by_model: dict[str, Params]
) -> str:
    """Return the card as Markdown. `params_by_model` has the final parameters of each classifier in the model."""
    key = selection.entry.key
    blocks = [f"# {escape(key.model)} on {escape(key.features)}"]
    if metadata.demo:
        blocks.append(f"**{wording.SYNTHETIC}**")
    blocks += [
        escape(_describe_training_data(selection.leaderboard.dataset)),
        escape(_describe_output(key, metadata)),
        f"## {_format_scores_title(selection.leaderboard)}",
        *_describe_expected_scores(results, selection),
        *_describe_other_protocols(results, selection),
        "## Inputs",
        escape(_describe_inputs(metadata.inputs)),
    ]
    implementations = [f"{name}: {path}" for name, path in metadata.implementations.items()]
    blocks += _format_list_section("Implementation", implementations)
    settings = [f"{name}: {_format_params(params)}" for name, params in params_by_model.items()]
    blocks += _format_list_section("Settings", settings)
    blocks += _format_list_section("Warnings", metadata.warnings)
    versions = wording.join_items(f"{name} {version}" for name, version in metadata.libraries.items())
    blocks += ["## Limits", _LIMITS, escape(f"The model was fitted with {versions}.")]
    return "\n\n".join(blocks) + "\n"


def _find_nested_selection_entry(results: Results, leaderboard: Leaderboard) -> LeaderboardEntry | None:
    record = find_nested_selection([results.records[entry.key] for entry in leaderboard.ranked])
    if record is None:
        return None
    return next(entry for entry in leaderboard.ranked if entry.key == record.key)


def _describe_training_data(dataset: DatasetRecord) -> str:
    class_counts = zip(dataset.classes, dataset.class_samples, strict=True)
    class_sizes = wording.join_items(f"{count:,} {name}" for name, count in class_counts)
    samples = wording.format_count(sum(dataset.class_samples), "sample")
    patients = f" from {wording.format_count(dataset.n_groups, 'patient')}" if dataset.n_groups else ""
    return wording.join_sentences(
        f"The model was fitted on all {samples}{patients} of dataset {dataset.name} ({class_sizes}).",
        wording.describe_exclusions(dataset),
        wording.describe_subsample(dataset),
    )


def _describe_output(key: ExperimentKey, metadata: ModelMetadata) -> str:
    unit = "patient" if key.level == "group" else "sample"
    aggregation = "the best aggregation" if key.aggregation == ACROSS_AGGREGATIONS else key.aggregation
    aggregation_clause = "" if key.aggregation == NO_AGGREGATION else f", aggregated by {aggregation}"
    decision_rule = "the most probable class"
    if metadata.threshold is not None:
        decision_rule = f"{metadata.classes[1]} if the probability of that class is at least {metadata.threshold:.4g}"
    return f"The model outputs class probabilities for each {unit}{aggregation_clause}, and predicts {decision_rule}."


def _describe_expected_scores(results: Results, selection: SelectedExperiment) -> Iterator[str]:
    leaderboard = selection.leaderboard
    entries = [selection.entry]
    estimate = get_performance_estimate(results, selection)
    if estimate is not selection.entry:
        entries.insert(0, estimate)
        yield escape(
            "This model was selected for its score, which is therefore optimistic. Expect the scores of "
            f"{leaderboard.get_label(estimate.key)}, the estimate from nested model selection."
        )
    elif selection.is_selected_by_score and _find_nested_selection_entry(results, leaderboard) is None:
        yield (
            "This model was selected for its score, which is therefore optimistic. "
            "For an unbiased estimate, add `best: {}` to the spec's `ensembles`."
        )
    if not results.records[selection.entry.key].implementation:
        yield (
            "These scores are from bcbench 0.1.0, which had its own implementation of several classifiers. "
            "Run the study again for scores of the implementation below."
        )
    yield from _format_scores(results, leaderboard, entries)


def _describe_other_protocols(results: Results, selection: SelectedExperiment) -> Iterator[str]:
    """Yield the model's result under each other protocol of the run, such as an external validation, even a failure."""
    for leaderboard in results.leaderboards:
        key = selection.entry.key._replace(protocol=leaderboard.protocol.name)
        entry = next((entry for entry in leaderboard.entries if entry.key == key), None)
        if entry is None or leaderboard is selection.leaderboard:
            continue
        yield f"## {_format_scores_title(leaderboard)} under protocol {escape(leaderboard.protocol.name)}"
        if entry.values["status"] == "ok":
            yield from _format_scores(results, leaderboard, [entry])
        else:
            yield escape(f"No scores under this protocol ({entry.values['status']}): {entry.values['reason']}")


def _describe_inputs(schema: InputSchema) -> str:
    if schema.modality == "images":
        return "Images at the scale of the training images. The model does its own preprocessing."
    columns = (f"{name} ({column.kind})" for name, column in schema.columns.items())
    return f"A table with these columns, in any order: {wording.join_items(columns)}."


def list_card_metrics(results: Results) -> list[str]:
    """Return the built-in metrics, followed by the ranking metric if a plugin defines it."""
    return list(dict.fromkeys([*BUILT_IN_METRICS, results.directory.run.metric]))


def _format_scores_title(leaderboard: Leaderboard) -> str:
    protocol = leaderboard.protocol
    if protocol.scheme == "test":
        return f"External validation on {escape(protocol.detail)}"
    return "Cross-validated scores" if protocol.repeats * protocol.folds > 1 else "Holdout scores"


def _format_scores(results: Results, leaderboard: Leaderboard, entries: list[LeaderboardEntry]) -> Iterator[str]:
    if any(fold.audit.shared_groups for entry in entries for fold in results.records[entry.key].folds):
        yield "Some patients are in both the training and test sets, so these scores may be optimistic."
    header = [f"Metric ({wording.format_confidence_level(results.settings.alpha)})"]
    header += [escape(leaderboard.get_label(entry.key)) for entry in entries]
    table = [header, ["---"] * len(header)]
    for metric in list_card_metrics(results):
        table.append([wording.format_metric_heading(metric), *(_format_score(entry, metric) for entry in entries)])
    yield "\n".join(f"| {' | '.join(cells)} |" for cells in table)
    yield escape(leaderboard.caption_suffix)


def _format_score(entry: LeaderboardEntry, metric: str) -> str:
    score = wording.format_number(entry.values[metric])
    lower = entry.values[f"{metric}_lo"]
    upper = entry.values[f"{metric}_hi"]
    if math.isnan(lower):
        return score
    return f"{score} ({wording.format_number(lower)} to {wording.format_number(upper)})"


def _format_params(params: Params) -> str:
    return wording.join_items(
        f"{name} = {value:.4g}" if isinstance(value, float) else f"{name} = {value}" for name, value in params.items()
    )


def _format_list_section(title: str, items: list[str]) -> list[str]:
    if not items:
        return []
    return [f"## {title}", "\n".join(f"- {escape(item)}" for item in items)]
