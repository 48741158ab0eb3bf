"""Writes a methods paragraph from the records of what ran."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from bcbench.core.experiments import ACROSS_AGGREGATIONS, ACROSS_FEATURES, NO_AGGREGATION
from bcbench.report import wording
from bcbench.report.analysis.comparisons import ACROSS_DATASETS
from bcbench.report.analysis.data import ReportData
from bcbench.report.document import Paragraph
from bcbench.report.wording import format_count, format_metric_name, include_if, join_items
from bcbench.results.records import DatasetRecord, ExperimentRecord, RunRecord

_REPORTED_SETTINGS = (
    "class",
    "model",
    "words",
    "of",
    "k",
    "components",
    "rule",
    "keep",
    "across",
    "balance",
    "threshold",
    "calibration",
)
_REPORTED_FLAGS = {"finetune": "fine-tuned", "context": "smoothed over neighbours"}
_LIBRARY_NAMES = {"sklearn": "scikit-learn", "cv2": "OpenCV", "PIL": "Pillow", "python": "Python"}
_MAX_NAMED_CLASSES = 10
_MAX_NAMED_PREDICTORS = 100


def build_methods_paragraph(data: ReportData) -> Paragraph:
    run = data.directory.run
    records = data.directory.experiments
    succeeded = [record for record in records if record.status == "ok"]
    failed_count = len(records) - len(succeeded)
    text = wording.join_sentences(
        *(sentence for dataset in run.datasets for sentence in _describe_dataset(run, dataset)),
        _describe_features(run, succeeded),
        *_describe_models(run, succeeded),
        include_if(failed_count, f"Of {len(records):,} experiments, {failed_count:,} failed or timed out."),
        *_describe_protocols(data),
        *_describe_statistics(data),
        _describe_software(run),
    )
    return Paragraph("methods", "Methods", text)


def _get_spec_entry(run: RunRecord, section: str, name: str) -> dict[str, Any]:
    return (run.spec.get(section) or {}).get(name) or {}


def _describe_dataset(run: RunRecord, dataset: DatasetRecord) -> Iterator[str]:
    samples = format_count(sum(dataset.class_samples), "image" if dataset.modality == "images" else "sample")
    patients = f" from {format_count(dataset.n_groups, 'patient')}" if dataset.n_groups else ""
    class_sizes = zip(dataset.classes, dataset.class_samples, strict=True)
    classes = join_items((f"{size:,} of class {name}" for name, size in class_sizes), _MAX_NAMED_CLASSES)
    positive = f"; the positive class was {dataset.classes[1]}" if len(dataset.classes) == 2 else ""
    yield f"Dataset {dataset.name} had {samples}{patients} ({classes}){positive}."
    yield wording.describe_exclusions(dataset)
    if dataset.predictors:
        reference = include_if(len(dataset.predictors) > _MAX_NAMED_PREDICTORS, " (run.json lists them all)")
        names = join_items(dataset.predictors, _MAX_NAMED_PREDICTORS)
        yield f"The dataset had {format_count(len(dataset.predictors), 'candidate predictor')}: {names}{reference}."
    yield wording.describe_subsample(dataset)
    parent_name = dataset.name.rpartition("/")[0]
    entry = _get_spec_entry(run, "datasets", dataset.name) or _get_spec_entry(run, "datasets", parent_name)
    steps = [
        f"{name} ({_format_setting(value)})"
        for name, value in (entry.get("preprocess") or {}).items()
        if value and (name, value) != ("scale", 1)
    ]
    if steps:
        yield f"Preprocessing consisted of {join_items(steps)}."


def _format_setting(value: object) -> str:
    """Return a JSON value as words. A list of integers is a size, such as "224 by 224"."""
    if isinstance(value, dict):
        phrases = (name if item is True else f"{name} {_format_setting(item)}" for name, item in value.items() if item)
        return ", ".join(phrases)
    if not isinstance(value, list):
        return str(value)
    if type(value[0]) is int:
        return " by ".join(map(str, value))
    return join_items(map(_format_setting, value))


def _describe_component(run: RunRecord, section: str, name: str, *extra_details: str) -> str:
    """Return a component's name, with its kind and the settings that a reader needs."""
    entry = _get_spec_entry(run, section, name)
    kind = entry.get("kind", name)
    details = [
        include_if(kind not in (name, name.partition("/")[0]), kind),
        _format_setting({key: entry.get(key) for key in _REPORTED_SETTINGS}),
        *(phrase for key, phrase in _REPORTED_FLAGS.items() if entry.get(key)),
        *extra_details,
    ]
    text = ", ".join(filter(None, details))
    return f"{name} ({text})" if text else name


def _describe_implementation(implementation: str) -> str:
    """Return the import path of a library's class unchanged, or a phrase for a bcbench class."""
    if not implementation.startswith("bcbench."):
        return implementation
    library_class = implementation.partition("(")[2].removesuffix(")")
    return "implemented in bcbench" + include_if(library_class, f" on {_describe_implementation(library_class)}")


def _add_input_extractors(run: RunRecord, extractor_names: Iterable[str]) -> list[str]:
    """Return `extractor_names`, followed by the extractors that they read directly or indirectly."""
    names = list(dict.fromkeys(extractor_names))
    for name in names:  # also visits the names that are appended
        inputs = _get_spec_entry(run, "extractors", name).get("of") or []
        if isinstance(inputs, str):
            inputs = [inputs]
        names += [input_name for input_name in inputs if input_name not in names]
    return names


def _describe_features(run: RunRecord, records: Sequence[ExperimentRecord]) -> str:
    feature_sets = dict.fromkeys(record.key.features for record in records if record.key.features != ACROSS_FEATURES)
    feature_counts = {
        record.key.features: record.n_features
        for record in records
        if record.family == "classifier" and record.n_features
    }
    descriptions = []
    for name in _add_input_extractors(run, (name for features in feature_sets for name in features.split("+"))):
        implementation = _describe_implementation(run.extractor_implementations.get(name, ""))
        size = format_count(feature_counts[name], "feature") if name in feature_counts else ""
        descriptions.append(_describe_component(run, "extractors", name, implementation, size))
    if not descriptions:
        return ""
    concatenation_count = sum("+" in features for features in feature_sets)
    suffix = include_if(concatenation_count, f", with {format_count(concatenation_count, 'concatenation')} of them")
    return f"Features came from {join_items(descriptions)}{suffix}."


def _describe_models(run: RunRecord, records: Sequence[ExperimentRecord]) -> Iterator[str]:
    for family in ("classifier", "ensemble"):
        implementations = {record.key.model: record.implementation for record in records if record.family == family}
        descriptions = [
            _describe_component(run, f"{family}s", name, _describe_implementation(implementation))
            for name, implementation in implementations.items()
        ]
        if descriptions:
            subject = f"{family}s were" if len(descriptions) > 1 else f"{family} was"
            yield f"The {subject} {join_items(descriptions)}."
    if any(record.family == "ensemble" for record in records):
        yield "Trainable ensembles were fitted on their members' out-of-fold predictions for the training samples."
    aggregations = [
        _describe_component(run, "aggregations", name)
        for name in dict.fromkeys(record.key.aggregation for record in records)
        if name not in (NO_AGGREGATION, ACROSS_AGGREGATIONS)
    ]
    if aggregations:
        yield f"Predictions were aggregated by {join_items(aggregations)}."


def _describe_protocols(data: ReportData) -> Iterator[str]:
    run = data.directory.run
    records = data.directory.experiments
    datasets_by_protocol: dict[tuple[str, str], list[str]] = {}
    for leaderboard in data.leaderboards:
        split = wording.describe_split(leaderboard.protocol, leaderboard.dataset)
        description = f"{split}, with models {leaderboard.tuning}"
        datasets_by_protocol.setdefault((leaderboard.protocol.name, description), []).append(leaderboard.dataset.name)
    for (name, description), dataset_names in datasets_by_protocol.items():
        scope = include_if(len(run.datasets) > 1, f" on {join_items(dict.fromkeys(dataset_names))}")
        yield f"Protocol {name}{scope} was {description}."
    if any(record.trials or record.member_trials for record in records):
        tuning = run.spec.get("tuning") or {}
        limit = f", on at most about {tuning['max_rows']:,} samples" if tuning.get("max_rows") else ""
        metric_name = format_metric_name(tuning.get("metric") or run.metric)
        yield f"Optuna optimised {metric_name} inside each outer fold{limit}."
        yield _describe_trial_tree_counts(records)
    yield "Every step, from scaling to ensembling, was fitted only on the training samples of its outer fold."
    unaudited_names = dict.fromkeys(name for record in records for name in record.unaudited)
    if unaudited_names:
        yield f"This could not be verified for the precomputed features {join_items(unaudited_names)}."


def _describe_trial_tree_counts(records: Sequence[ExperimentRecord]) -> str:
    """Name the models whose trials use fewer trees than the final fit, as some do when tuned on a subsample."""
    tree_counts = {}
    for record in records:
        for fold in record.folds[:1]:
            counts = {str(trial.params.get("n_estimators")) for trial in fold.trials}
            if len(counts) == 1 and counts.isdisjoint({"None", "auto", str(fold.params.get("n_estimators"))}):
                tree_counts[record.key.model] = counts.pop()
    phrases = [f"{count} for {model}" for model, count in tree_counts.items()]
    return include_if(phrases, f"Trials used fewer trees than the final fits: {join_items(phrases)}.")


def _describe_statistics(data: ReportData) -> Iterator[str]:
    leaderboards = data.leaderboards
    alpha = data.settings.alpha
    has_several_folds = any(leaderboard.fold_count > 1 for leaderboard in leaderboards)
    units = join_items(dict.fromkeys(wording.get_unit_noun(leaderboard.dataset) for leaderboard in leaderboards))
    yield f"Models were ranked by {format_metric_name(data.directory.run.metric)}."
    if has_several_folds:
        is_any_pooled = any(entry.values["pooled"] for leaderboard in leaderboards for entry in leaderboard.entries)
        pooling = include_if(is_any_pooled, ", or pooled per repeat if undefined in some fold")
        yield f"Scores are means over outer folds{pooling}."
    widening = include_if(has_several_folds, ", widened for the overlap of folds")
    yield (
        f"Intervals ({100 * (1 - alpha):g}%) come from a jackknife over {units}{widening}, "
        "and are at least as wide as the Clopper-Pearson interval for a proportion and Newcombe's interval for AUC."
    )
    tests = dict.fromkeys(f"the {wording.TEST_NAMES[verdict.test]}" for verdict in data.verdicts if verdict.test)
    if tests:
        primary = include_if(data.settings.primary, ", and separately over the pre-specified pairs")
        yield (
            f"Models were compared by {join_items(tests)}, two-sided at level {alpha:g}, "
            f"with Holm's correction over all pairs of a leaderboard{primary}."
        )
    ranked_datasets = set(data.tests.loc[data.tests["test"] == "friedman", "dataset"])
    if ranked_datasets:
        is_within_dataset = bool(ranked_datasets - {ACROSS_DATASETS})
        blocks = [
            include_if(is_within_dataset, f"disjoint blocks of {units}"),
            include_if(ACROSS_DATASETS in ranked_datasets, "datasets"),
        ]
        correction = include_if(
            has_several_folds and is_within_dataset, ", with a correction within a dataset for the overlap of folds"
        )
        yield f"Friedman's and Nemenyi's tests ranked the models over {join_items(filter(None, blocks))}{correction}."


def _describe_software(run: RunRecord) -> str:
    versions = [f"{_LIBRARY_NAMES.get(name, name)} {version}" for name, version in run.libraries.items()]
    return include_if(versions, f"The study ran with seed {run.spec.get('seed', 0)} on {join_items(versions)}.")
