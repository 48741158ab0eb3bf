"""A validated spec."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from bcbench.classifiers.base import Classifier
from bcbench.core.component import Component
from bcbench.core.experiments import Selector
from bcbench.core.extractor import Extractor
from bcbench.core.metric import Metric
from bcbench.core.registry import get_kind
from bcbench.core.settings import Name, OneOrMany, Settings, SpecPath
from bcbench.core.source import Source
from bcbench.ensembles.aggregate import Aggregation
from bcbench.ensembles.base import Ensemble
from bcbench.metrics import resolve_metric_name
from bcbench.preprocess.pipeline import Preprocess
from bcbench.spec.document import Document
from bcbench.spec.report import ReportSpec
from bcbench.splits.protocol import Protocol

MetricName = Annotated[str, AfterValidator(resolve_metric_name)]


class Tuning(Settings):
    """The budget and the objective of hyperparameter tuning."""

    trials: int = Field(20, ge=0, le=100_000, description="Trials per model and outer fold. 0 turns tuning off.")
    metric: MetricName | None = Field(None, description="Default: the spec's `metric`.")
    max_rows: int | None = Field(None, ge=10, description="Tune on about this many training rows.")
    timeout: float | None = Field(None, gt=0, description="Start no further trial after this many seconds.")


class TopLevelSettings(Settings):
    """The top level of a spec. Its sections of components are validated one entry at a time."""

    name: Name | None = Field(None, description="The results go to results/<name>. Default: the file's stem.")
    seed: int = Field(0, ge=0, description="Seeds the splits and every fit.")
    metric: MetricName = Field("auc", description="Used for ranking, significance tests and tuning.")
    level: Literal["sample", "group"] = Field("sample", description="`group` adds patient-level results.")
    plugins: OneOrMany[SpecPath] = Field([], description="Python files that add components. Their code is run.")
    datasets: Any = Field(None, description="name: {source, settings}")
    protocols: Any = Field(None, description="name: {split, inner, group, tune}")
    extractors: Any = Field(None, description="name: {kind, settings}. Default for a table: raw.")
    combinations: OneOrMany[Any] = Field(["each"], description="Feature sets: each, all, [a, b] or {subsets: N}.")
    classifiers: Any = Field(None, description="name: {kind, settings}, or a list of kinds.")
    ensembles: Any = Field(None, description="name: {kind, settings}, or a list of kinds.")
    aggregations: Any = Field(None, description="From tiles to images, or from samples to patients.")
    tuning: Tuning = Field(default_factory=Tuning)
    only: OneOrMany[Selector] = Field([], description="Keep only the experiments that match one of these.")
    exclude: OneOrMany[Selector] = Field([], description="Drop the experiments that match one of these.")
    report: ReportSpec = Field(default_factory=ReportSpec)
    demo: dict[str, Any] = Field({}, description="Overrides that apply only with --demo, written {a.b: value}.")


@dataclass(frozen=True)
class DatasetSpec:
    source: Source
    preprocess: Preprocess


@dataclass(frozen=True)
class Spec:
    """A study's settings, with every `each` expanded and every reference between entries resolved."""

    name: str
    seed: int
    metric: str
    metrics: dict[str, Metric]
    """Every metric to report, by name: the built-in ones, those of plugin files, and any other that the spec names."""
    level: str
    datasets: dict[str, DatasetSpec]
    protocols: dict[str, Protocol]
    extractors: dict[str, Extractor]
    combinations: list[tuple[str, ...]]
    """The extractor names of each feature set."""
    classifiers: dict[str, Classifier]
    ensembles: dict[str, Ensemble]
    aggregations: dict[str, Aggregation]
    tuning: Tuning
    only: list[Selector]
    exclude: list[Selector]
    report: ReportSpec
    demo: bool
    document: Document
    """The unvalidated spec, which locates errors that are found after the data is read."""

    @property
    def ranking_plugin_metric(self) -> Metric | None:
        """The ranking metric, or None if it is built in."""
        metric = self.metrics[self.metric]
        return None if metric.is_built_in else metric

    def list_source_extractors(self, extractor_name: str) -> list[str]:
        """Return the extractors that read the raw data for `extractor_name`: itself, or the roots of its `of`."""
        input_names = self.extractors[extractor_name].input_names
        if not input_names:
            return [extractor_name]
        return [source_name for name in input_names for source_name in self.list_source_extractors(name)]

    def supports_modality(self, extractor_name: str, modality: str) -> bool:
        """Return whether an extractor can run on a dataset whose `modality` is "table" or "images"."""
        source_names = self.list_source_extractors(extractor_name)
        return all(self.extractors[name].reads in (modality, "samples") for name in source_names)

    def dump_resolved(self) -> dict[str, Any]:
        """Return the spec as JSON, with every default filled in."""
        return {
            "name": self.name,
            "seed": self.seed,
            "metric": self.metric,
            "level": self.level,
            "datasets": {name: _dump_dataset(dataset) for name, dataset in self.datasets.items()},
            "combinations": [list(feature_set) for feature_set in self.combinations],
            "protocols": _dump_section(self.protocols),
            "extractors": _dump_section(self.extractors),
            "classifiers": _dump_section(self.classifiers),
            "ensembles": _dump_section(self.ensembles),
            "aggregations": _dump_section(self.aggregations),
            "only": [_dump_settings(selector) for selector in self.only],
            "exclude": [_dump_settings(selector) for selector in self.exclude],
            "tuning": _dump_settings(self.tuning),
            "report": _dump_settings(self.report),
        }


def _dump_settings(settings: Settings, kind_key: str = "kind") -> dict[str, Any]:
    fields = settings.model_dump(mode="json", by_alias=True)
    if isinstance(settings, Component):
        return {kind_key: get_kind(settings)} | fields
    return fields


def _dump_section(section: Mapping[str, Settings]) -> dict[str, Any]:
    return {name: _dump_settings(settings) for name, settings in section.items()}


def _dump_dataset(dataset: DatasetSpec) -> dict[str, Any]:
    preprocess = dataset.preprocess.model_dump(mode="json", by_alias=True)
    return _dump_settings(dataset.source, kind_key="source") | {"preprocess": preprocess}
