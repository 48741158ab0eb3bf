"""The grid: every experiment that a spec asks for, without the combinations that cannot apply."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass

from bcbench.core.errors import BcbenchError, suggest_option
from bcbench.core.experiments import (
    ACROSS_AGGREGATIONS,
    ACROSS_FEATURES,
    NO_AGGREGATION,
    ExperimentKey,
    Selector,
    matches_name,
)
from bcbench.core.extractor import Extractor
from bcbench.core.learner import Learner
from bcbench.core.metric import Metric
from bcbench.core.model import SpecModel
from bcbench.engine.split_datasets import SplitDataset, is_scored_by_group
from bcbench.ensembles.aggregate import Aggregation, Mean
from bcbench.spec.study import Spec

MAX_FIT_COUNT = 1_000_000
"""The limit on experiments times outer folds."""

_DEFAULT_AGGREGATIONS: dict[str, Aggregation] = {"mean": Mean()}


@dataclass(frozen=True)
class ModelConfiguration:
    """A model on one feature set of one split dataset. It has an experiment for each level and aggregation.

    `features` is empty for an ensemble across feature sets.
    """

    split_dataset: SplitDataset
    features: tuple[str, ...]
    model: str

    @property
    def feature_set_name(self) -> str:
        return "+".join(self.features) or ACROSS_FEATURES

    def list_keys(self, spec: Spec) -> list[ExperimentKey]:
        is_tiled = self.split_dataset.loaded.preprocess.is_tiled
        aggregation_names = list(get_aggregations(spec))
        if len(aggregation_names) > 1 and self._spans_aggregations(spec):
            aggregation_names.append(ACROSS_AGGREGATIONS)
        keys = [self.get_key(NO_AGGREGATION, "tile" if is_tiled else "sample")]
        if is_tiled:
            keys += [self.get_key(name, "sample") for name in aggregation_names]
        if is_scored_by_group(spec, self.split_dataset.dataset, is_tiled):
            keys += [self.get_key(name, "group") for name in aggregation_names]
        return keys

    def get_key(self, aggregation: str = NO_AGGREGATION, level: str = "sample") -> ExperimentKey:
        dataset_name = self.split_dataset.loaded.name
        protocol_name = self.split_dataset.protocol_name
        return ExperimentKey(dataset_name, protocol_name, self.feature_set_name, self.model, aggregation, level)

    def _spans_aggregations(self, spec: Spec) -> bool:
        ensemble = spec.ensembles.get(self.model)
        if ensemble is None or not ensemble.spans_leaderboard or ensemble.context:
            return False
        return not self.features or len(list_feature_sets(spec, self.split_dataset)) == 1


def get_model(spec: Spec, name: str) -> SpecModel:
    return spec.classifiers.get(name) or spec.ensembles[name]


def get_aggregations(spec: Spec) -> dict[str, Aggregation]:
    return spec.aggregations or _DEFAULT_AGGREGATIONS


def locate_entry_errors(spec: Spec, section: str, name: str, *keys: str) -> AbstractContextManager[None]:
    """Add a spec entry's line number to errors. A variant such as `svm/rbf` gets the line of `svm`."""
    return spec.document.locate_errors(section, name.partition("/")[0], *keys)


def list_feature_sets(spec: Spec, split_dataset: SplitDataset, ensemble: str | None = None) -> list[tuple[str, ...]]:
    """Return the feature sets that suit the dataset, and that the named ensemble asks for."""
    requested_names = spec.ensembles[ensemble].features if ensemble else None
    return [
        features
        for features in spec.combinations
        if all(spec.supports_modality(name, split_dataset.dataset.modality) for name in features)
        and (requested_names is None or any(matches_name(name, "+".join(features)) for name in requested_names))
    ]


def list_source_extractors(spec: Spec, configuration: ModelConfiguration) -> dict[str, Extractor]:
    """Return the configuration's extractors, including nested inputs, that read the data and not other features."""
    feature_sets = [configuration.features]
    if not configuration.features:
        feature_sets = list_feature_sets(spec, configuration.split_dataset, configuration.model)
    names = (name for features in feature_sets for name in features)
    return {source: spec.extractors[source] for name in names for source in spec.list_source_extractors(name)}


def is_applicable(spec: Spec, configuration: ModelConfiguration) -> bool:
    split_dataset = configuration.split_dataset
    features = configuration.features
    ensemble = spec.ensembles.get(configuration.model)
    if ensemble is None:
        extractors = [spec.extractors[name] for name in features]
        return bool(features) and spec.classifiers[configuration.model].accepts_extractors(extractors)
    if ensemble.across:
        return not features
    if not features:
        return ensemble.spans_leaderboard and len(list_feature_sets(spec, split_dataset)) > 1
    return features in list_feature_sets(spec, split_dataset, configuration.model) and all(
        is_applicable(spec, ModelConfiguration(split_dataset, features, member)) for member in ensemble.members or []
    )


def is_selected(spec: Spec, key: ExperimentKey) -> bool:
    """Return whether the spec's `only` and `exclude` keep an experiment."""
    return (not spec.only or any(selector.matches(key) for selector in spec.only)) and not is_excluded(spec, key)


def is_excluded(spec: Spec, key: ExperimentKey) -> bool:
    return any(selector.matches(key) for selector in spec.exclude)


def make_grid(
    spec: Spec, split_datasets: list[SplitDataset], experiment_filter: Selector
) -> dict[ExperimentKey, ModelConfiguration]:
    """Return the experiments to run, in the spec's order."""
    _check_grid_size(spec, split_datasets)
    applicable = {
        key: configuration
        for split_dataset in split_datasets
        for configuration in _iter_configurations(spec, split_dataset)
        for key in configuration.list_keys(spec)
    }
    selected = {key: configuration for key, configuration in applicable.items() if is_selected(spec, key)}
    is_unfiltered = experiment_filter == Selector()
    if is_unfiltered:
        _check_selectors(spec, list(applicable), list(selected))
        _check_unused_entries(spec, list(applicable))
    if not selected and (applicable or is_unfiltered):
        raise spec.document.make_error(
            ("only",), "`only` and `exclude` leave no experiment to run. Change or remove them."
        )
    grid = {key: configuration for key, configuration in selected.items() if experiment_filter.matches(key)}
    if not grid:
        explanation = _explain_empty_selection(spec, experiment_filter, list(selected))
        raise BcbenchError(f"--only and --protocol leave no experiment to run. {explanation}")
    return grid


def _check_grid_size(spec: Spec, split_datasets: list[SplitDataset]) -> None:
    fits_per_model = sum(
        len(item.folds) * len(list_feature_sets(spec, item)) * len(ModelConfiguration(item, (), "").list_keys(spec))
        for item in split_datasets
    )
    fit_count = fits_per_model * (len(spec.classifiers) + len(spec.ensembles))
    if fit_count > MAX_FIT_COUNT:
        message = f"the grid has {fit_count:,} experiments x folds, and the limit is {MAX_FIT_COUNT:,}."
        raise spec.document.make_error((), f"{message} Ask for fewer combinations or folds.")


def _iter_configurations(spec: Spec, split_dataset: SplitDataset) -> Iterator[ModelConfiguration]:
    feature_sets = list_feature_sets(spec, split_dataset)
    if not feature_sets:
        example = "raw" if split_dataset.dataset.modality == "table" else "haralick"
        message = f'no feature set suits dataset "{split_dataset.loaded.name}".'
        raise spec.document.make_error(("extractors",), f"{message} Add an extractor for it, such as `{example}`.")
    for name in dict.fromkeys(name for features in feature_sets for name in features):
        with locate_entry_errors(spec, "extractors", name):
            _check_extractor(spec, name, split_dataset)
    _check_supported_tasks(spec, split_dataset)
    for features in [*feature_sets, ()]:
        for model_name in [*spec.classifiers, *spec.ensembles]:
            configuration = ModelConfiguration(split_dataset, features, model_name)
            if is_applicable(spec, configuration):
                yield configuration


def _check_extractor(spec: Spec, name: str, split_dataset: SplitDataset) -> None:
    extractor = spec.extractors[name]
    preprocess = split_dataset.loaded.preprocess
    extractor.check_data(split_dataset.dataset)
    if extractor.reads == "samples" and (preprocess.is_tiled or preprocess.copy_count > 1):
        raise BcbenchError("this extractor has features of whole images. Use a dataset with no `tiles` or `augment`.")
    for input_name in extractor.input_names:
        _check_extractor(spec, input_name, split_dataset)


def _check_supported_tasks(spec: Spec, split_dataset: SplitDataset) -> None:
    task_name = split_dataset.task.name
    ranking_metrics = {name: spec.metrics[name] for name in (spec.metric, spec.tuning.metric or spec.metric)}
    for components in (spec.classifiers, spec.ensembles, spec.aggregations, ranking_metrics):
        for name, component in components.items():
            parts = (part for part in component.iter_components() if isinstance(part, Learner | Metric))
            if any(task_name not in part.supported_tasks for part in parts):
                message = f'"{name}" does not support {task_name}, the task of dataset "{split_dataset.loaded.name}".'
                raise spec.document.make_error((), f"{message} Remove it.")


def _check_selectors(spec: Spec, applicable_keys: list[ExperimentKey], selected_keys: list[ExperimentKey]) -> None:
    """A selector that matches nothing is a mistake that would silently change the study."""
    feature_set_names = ["+".join(features) for features in spec.combinations]
    for ensemble_name, ensemble in spec.ensembles.items():
        for name in ensemble.features or []:
            if not any(matches_name(name, feature_set_name) for feature_set_name in feature_set_names):
                with locate_entry_errors(spec, "ensembles", ensemble_name, "features"):
                    hint = suggest_option(name, feature_set_names)
                    raise BcbenchError(f'"{name}" is not among the combinations. {hint}')
    for section, selectors in (("only", spec.only), ("exclude", spec.exclude)):
        for index, selector in enumerate(selectors):
            message = _describe_unknown_name(spec, selector, applicable_keys)
            if message:
                raise spec.document.make_error((section, index), message)
    if spec.demo:  # a demo may omit the experiments that the report names
        return
    for location, selector in spec.report.list_selectors():
        if not any(map(selector.matches, selected_keys)):
            explanation = _explain_empty_selection(spec, selector, selected_keys)
            raise spec.document.make_error(("report", *location), f"this selects no experiment. {explanation}")
    for index in spec.report.find_unmatched_pairs(selected_keys):
        message = "these two share no dataset, protocol and level, so they cannot be compared. Change one."
        raise spec.document.make_error(("report", "primary", index), message)


def _check_unused_entries(spec: Spec, applicable_keys: list[ExperimentKey]) -> None:
    if not applicable_keys:
        return
    used_model_names = {key.model for key in applicable_keys}
    for name in spec.classifiers:
        if name not in used_model_names:
            message = (
                "this classifier applies only to a feature set that is a single fine-tuned network. "
                "Add such a feature set, or remove the classifier."
            )
            raise spec.document.make_error(("classifiers", name), message)
    for name in spec.ensembles:
        if name not in used_model_names:
            with locate_entry_errors(spec, "ensembles", name):
                raise BcbenchError(
                    "no feature set has all of its members. Change `members` or `features`, or remove it."
                )
    if spec.aggregations and all(key.aggregation == NO_AGGREGATION for key in applicable_keys):
        message = "there is nothing to aggregate. Give a dataset `tiles` or a `group`, or remove `aggregations`."
        raise spec.document.make_error(("aggregations",), message)


def _explain_empty_selection(spec: Spec, selector: Selector, keys: list[ExperimentKey]) -> str:
    default = "Each name exists, but no experiment has them all. `bcbench plan` lists the experiments."
    return _describe_unknown_name(spec, selector, keys) or default


def _describe_unknown_name(spec: Spec, selector: Selector, keys: list[ExperimentKey]) -> str:
    """Return a message about the first name in `selector` that neither `keys` nor the spec has, or ""."""
    declared_names: dict[str, Iterable[str]] = {
        "dataset": spec.datasets,
        "protocol": spec.protocols,
        "model": [*spec.classifiers, *spec.ensembles],
    }
    for field, names in vars(selector).items():
        known_names = list(dict.fromkeys([*(getattr(key, field) for key in keys), *declared_names.get(field, [])]))
        for name in names or []:
            # A part of a dataset that is excluded entirely was never split, so only the spec entry is checked.
            if field == "dataset" and selector in spec.exclude and name.partition("/")[0] in spec.datasets:
                continue
            if not any(matches_name(name, known_name) for known_name in known_names):
                return f'There is no {field} "{name}". {suggest_option(name, known_names)}'
    return ""
