"""Builds a validated spec from a file or a dict."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from bcbench.classifiers.base import Classifier
from bcbench.core.component import Component
from bcbench.core.errors import BcbenchError, SettingError, suggest_option
from bcbench.core.experiments import matches_name
from bcbench.core.extractor import Extractor
from bcbench.core.libraries import require_library
from bcbench.core.plugins import get_module_name
from bcbench.core.registry import REGISTRY, get_component_class
from bcbench.core.settings import match_case_insensitive
from bcbench.ensembles.base import Ensemble
from bcbench.ensembles.stack import Stack
from bcbench.preprocess.pipeline import Preprocess
from bcbench.spec.combinations import check_feature_set_count, expand_combination
from bcbench.spec.component_registry import ComponentRegistry
from bcbench.spec.document import Document, prefix_error_path, read_document
from bcbench.spec.entries import MAX_VARIANTS, expand_variants, iter_entries, pop_component_class, pop_setting
from bcbench.spec.linking import check_test_datasets, link_ensembles, link_extractors, reject_unusable_features
from bcbench.spec.overrides import apply_override, set_value
from bcbench.spec.shipped import find_spec_file
from bcbench.spec.study import DatasetSpec, Spec, TopLevelSettings
from bcbench.splits.protocol import Protocol, Split

DEFAULT_CLASSIFIERS = ["logistic", "svm", "knn", "random_forest", "lightgbm"]
DEMO_TRIAL_COUNT = 2
_DEFAULT_NAME = "study"
_KEYS_THAT_NAME_MODELS = ("ensembles", "only", "exclude", "report")

type EntryBuilder[T] = Callable[[str, dict[str, Any]], Iterable[tuple[str, T]]]
"""Takes an entry's name and settings. Yields (name suffix, object) for each object that it builds."""


def load_spec(source: str | Path | Mapping[str, Any], overrides: Iterable[str] = (), demo: bool = False) -> Spec:
    """Validate a spec, and run its plugin files.

    Args:
        source: A YAML file, the name of a shipped spec, or a spec's contents, which are not modified.
        overrides: The values of `--set`, each as KEY=VALUE.
        demo: Whether to apply the spec's `demo` block, and to use each component's demo version.

    Raises:
        BcbenchError: The spec is invalid. The message gives the location and the key.
    """
    if isinstance(source, Mapping):
        document = Document("spec", Path(), _copy_containers(source))
        default_name = _DEFAULT_NAME
    else:
        document = read_document(find_spec_file(Path(source)))
        default_name = Path(source).stem
    if not isinstance(document.data, dict):
        message = "a spec is a block of keys, starting with `datasets:`. `bcbench init` writes one."
        raise document.make_error((), message)
    if demo:
        for dotted_key, value in _validate_top_level(document).demo.items():
            set_value(document, dotted_key, value)
    for override in overrides:
        apply_override(document, override)
    return _SpecBuilder(document, demo, ComponentRegistry()).build_spec(default_name)


def reload_spec(document: Document, demo: bool, registry: ComponentRegistry, classifier_name: str | None) -> Spec:
    """Validate the spec that a run recorded, without running its `plugins`.

    Args:
        document: The recorded spec.
        demo: Whether the run was a demo.
        registry: The registry of the plugins that the user trusts.
        classifier_name: If not None, every other model is omitted, so that its code is not needed.
    """
    if classifier_name is not None:
        _keep_one_classifier(document, classifier_name)
    try:
        return _SpecBuilder(document, demo, registry).build_spec(_DEFAULT_NAME)
    except BcbenchError:
        for plugin in _validate_top_level(document).plugins:
            if get_module_name(plugin) not in (registry.trusted_modules or ()):
                message = f"this model needs a plugin's code. If you trust it, add --plugin {plugin}"
                raise document.make_error((), message) from None
        raise


def _keep_one_classifier(document: Document, classifier_name: str) -> None:
    section = pop_setting(document.data, "classifiers")
    if not section:
        return
    entries = {name: settings for name, settings, _ in iter_entries(section) if matches_name(name, classifier_name)}
    document.data = {
        key: value for key, value in document.data.items() if key.strip().lower() not in _KEYS_THAT_NAME_MODELS
    }
    document.data["classifiers"] = entries


def _copy_containers(value: Any) -> Any:
    """Copy the dicts and lists, which loading modifies, but not a DataFrame or a class inside them."""
    if isinstance(value, Mapping):
        return {key: _copy_containers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_copy_containers(item) for item in value]
    return value


def _validate_top_level(document: Document) -> TopLevelSettings:
    """A known key with no value takes its default. An unknown one is still an error."""
    fields = TopLevelSettings.model_fields
    with document.locate_errors():
        settings = {
            key: value
            for key, value in document.data.items()
            if value is not None or match_case_insensitive(key, fields) not in fields
        }
        return TopLevelSettings.model_validate(settings, context={"base": document.base_directory})


def _add_default_table_extractor(extractors: dict[str, Extractor], datasets: Iterable[DatasetSpec]) -> None:
    """Add `raw` if there is a table and no extractor reads it, either directly or through `of: raw`."""
    if not any(dataset.source.modality == "table" for dataset in datasets):
        return
    if not all(extractor.reads == "images" or extractor.input_names for extractor in extractors.values()):
        return
    if not any("raw" in extractor.input_names for extractor in extractors.values()):
        extractors.setdefault("raw", get_component_class("extractor", "raw")())


def _check_entry_name(section_key: str, name: str) -> None:
    if not name.strip():
        raise SettingError("a name may not be empty. Rename it.")
    if section_key == "extractors" and ("+" in name or name == "*"):
        raise SettingError('an extractor\'s name may not contain "+" or be "*". Rename it.')


class _SpecBuilder:
    """Builds each section of one document, entry by entry, so that an error gets its entry's line."""

    def __init__(self, document: Document, demo: bool, registry: ComponentRegistry) -> None:
        self.document = document
        self.demo = demo
        self.registry = registry
        self.top_level = _validate_top_level(document)
        # A finished run's spec may come from someone else, and the user can no longer correct it.
        self.is_recorded = registry.trusted_modules is not None
        if not self.is_recorded:
            for index, file in enumerate(self.top_level.plugins):
                with document.locate_errors("plugins", index):
                    registry.add_plugin_file(file)

    def build_spec(self, default_name: str) -> Spec:
        top_level = self.top_level
        datasets = self._build_section("datasets", top_level.datasets, self._build_dataset)
        if not datasets:
            raise self.document.make_error(("datasets",), "name a dataset, as in `datasets: {wdbc: {source: wdbc}}`.")
        protocols = self._build_section("protocols", top_level.protocols or ["strict"], self._build_protocol)
        classifiers = self._build_family("classifier", top_level.classifiers or DEFAULT_CLASSIFIERS)
        ensembles = self._build_section("ensembles", top_level.ensembles, partial(self._build_ensembles, classifiers))
        ensembles = link_ensembles(self.document, ensembles, classifiers)
        aggregations = self._build_family("aggregation", top_level.aggregations)

        extractors = self._build_family("extractor", top_level.extractors)
        declared_names = list(extractors)
        _add_default_table_extractor(extractors, datasets.values())
        # Listed before linking, because `of: raw` alone does not make `raw` a feature set.
        combinable_names = list(extractors)
        combinations = self._expand_combinations(combinable_names)

        trial_count = min(top_level.tuning.trials, DEMO_TRIAL_COUNT) if self.demo else top_level.tuning.trials
        metric_name = self._resolve_metric(top_level.metric, "metric")
        tuning_metric_name = self._resolve_metric(top_level.tuning.metric or metric_name, "tuning", "metric")
        metric_names = [*REGISTRY["metric"], *self.registry.plugin_classes["metric"], metric_name, tuning_metric_name]
        metrics = {name: self.registry.find_class("metric", name)() for name in metric_names}

        check_test_datasets(self.document, protocols, list(datasets))
        spec = Spec(
            name=(top_level.name or default_name) + ("-demo" if self.demo else ""),
            seed=top_level.seed,
            metric=metric_name,
            metrics=metrics,
            level=top_level.level,
            datasets=datasets,
            protocols=protocols,
            extractors=link_extractors(self.document, extractors),
            combinations=combinations,
            classifiers=classifiers,
            ensembles=ensembles,
            aggregations=aggregations,
            tuning=top_level.tuning.model_copy(update={"trials": trial_count, "metric": tuning_metric_name}),
            only=top_level.only,
            exclude=top_level.exclude,
            report=top_level.report,
            demo=self.demo,
            document=self.document,
        )
        if not self.is_recorded:
            reject_unusable_features(spec, declared_names, combinable_names, top_level.combinations)
        return spec

    def _resolve_metric(self, name: str, *key_path: str) -> str:
        """Return the kind of the metric that has this name or alias."""
        if self.registry.find_class("metric", name) is not None:
            return name
        kinds = self.registry.list_kinds("metric")
        kinds_by_alias = {alias: kind for kind in kinds for alias in self.registry.find_class("metric", kind).aliases}
        if name not in kinds_by_alias:
            hint = suggest_option(name, [*kinds, *kinds_by_alias])
            raise self.document.make_error(key_path, f'unknown metric "{name}". {hint}')
        return kinds_by_alias[name]

    def _expand_combinations(self, extractor_names: list[str]) -> list[tuple[str, ...]]:
        """Return the distinct, non-empty feature sets, in the spec's order."""
        feature_sets: dict[tuple[str, ...], None] = {}
        for index, item in enumerate(self.top_level.combinations or ["each"]):
            with self.document.locate_errors("combinations", index):
                feature_sets |= dict.fromkeys(expand_combination(item, extractor_names))
                check_feature_set_count(len(feature_sets))
        return [feature_set for feature_set in feature_sets if feature_set]

    def _build_section[T](self, section_key: str, section: Any, build_entry: EntryBuilder[T]) -> dict[str, T]:
        """Return the objects that `build_entry` yields for every variant of every entry, by full name."""
        with self.document.locate_errors(section_key):
            entries = list(iter_entries(section))
        objects: dict[str, T] = {}
        for name, settings, key_path in entries:
            error_path = key_path
            if name not in key_path:  # a bare name in a list has only an index, but its errors should name it
                location = self.document.locations.get((section_key, *key_path), self.document.origin)
                self.document.set_location((section_key, name), location)
                error_path = (name,)
            with self.document.locate_errors(section_key, *error_path):
                _check_entry_name(section_key, name)
                for variant_name, variant_settings in expand_variants(name, settings):
                    for suffix, built_object in build_entry(name, variant_settings):
                        full_name = variant_name + suffix
                        if full_name in objects:
                            raise SettingError(f'"{full_name}" is given twice. Keep one.')
                        objects[full_name] = built_object
                if len(objects) > MAX_VARIANTS:
                    raise SettingError(f"a section may make at most {MAX_VARIANTS:,} entries. Remove some.")
        return objects

    def _build_family(self, family: str, section: Any) -> dict[str, Any]:
        """Build a section in which each variant is one component of `family`."""

        def build_entry(name: str, settings: dict[str, Any]) -> Iterator[tuple[str, Any]]:
            yield "", self._build_component(family, name, settings)

        return self._build_section(f"{family}s", section, build_entry)

    def _build_component(self, family: str, name: str, settings: dict[str, Any], kind_key: str = "kind") -> Any:
        component_class = pop_component_class(self.registry, family, name, settings, kind_key)
        return self._validate_component(component_class, name, settings)

    def _validate_component[T: Component](self, component_class: type[T], name: str, settings: Any) -> T:
        component = component_class.model_validate(
            settings, context=self.registry.make_validation_context(self.document.base_directory)
        )
        if not self.is_recorded:
            component.validate_settings()
        for library in component.libraries:
            require_library(library, f'"{name}"')
        return component.make_demo_version() if self.demo else component

    def _build_protocol(self, name: str, settings: dict[str, Any]) -> Iterator[tuple[str, Protocol]]:
        protocol = Protocol.model_validate(settings, context={"base": self.document.base_directory})
        if self.demo and protocol.split.file:  # a fold file names real samples, which the demo data lacks
            protocol = protocol.model_copy(update={"split": Split(folds=2)})
        yield "", protocol

    def _build_dataset(self, name: str, settings: dict[str, Any]) -> Iterator[tuple[str, DatasetSpec]]:
        preprocess_settings = pop_setting(settings, "preprocess")
        source = self._build_component("source", name, settings, kind_key="source")
        if preprocess_settings and source.modality != "images":
            raise SettingError("only images are preprocessed. Remove this block.", "preprocess")
        with prefix_error_path("preprocess"):
            preprocess = self._validate_component(Preprocess, name, preprocess_settings)
        yield "", DatasetSpec(source, preprocess)

    def _build_ensembles(
        self, classifiers: dict[str, Classifier], name: str, settings: dict[str, Any]
    ) -> Iterator[tuple[str, Ensemble]]:
        """Yield one ensemble, or for a stack, one for each meta-learner."""
        ensemble_class = pop_component_class(self.registry, "ensemble", name, settings)
        if ensemble_class is not Stack:
            yield "", self._validate_component(ensemble_class, name, settings)
            return
        for meta_name, meta_settings, _ in iter_entries(pop_setting(settings, "meta") or "logistic"):
            with prefix_error_path("meta", meta_name):
                meta_learners = list(self._build_meta_learners(meta_name, meta_settings, classifiers))
            for variant_name, meta_learner in meta_learners:
                stack_settings = _merge_stack_settings(settings, variant_name, meta_learner)
                yield f"/{variant_name}", self._validate_component(Stack, name, stack_settings)

    def _build_meta_learners(
        self, name: str, settings: Any, classifiers: dict[str, Classifier]
    ) -> Iterator[tuple[str, Classifier]]:
        """A bare `name` that is not a built-in kind may refer to one of the spec's `classifiers`."""
        if settings is None and name not in REGISTRY["classifier"] and name in classifiers:
            yield name, classifiers[name]
            return
        for variant_name, variant_settings in expand_variants(name, settings):
            yield variant_name, self._build_component("classifier", name, variant_settings)


def _merge_stack_settings(settings: dict[str, Any], meta_name: str, meta_learner: Classifier) -> dict[str, Any]:
    """Return a stack's `settings`, plus its meta-learner and that learner's engine settings.

    The engine reads such settings from the stack, so it would otherwise ignore the meta-learner's.
    """
    inherited_keys = meta_learner.engine_settings & meta_learner.model_fields_set
    inherited = {key: getattr(meta_learner, key) for key in inherited_keys}
    for key in settings:
        if pop_setting(inherited, key):
            raise SettingError(f'the meta-learner "{meta_name}" has this setting too. Keep one.', key)
    return inherited | settings | {"meta": meta_learner.copy_as_meta_learner()}
