"""Reads the datasets of a spec."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bcbench.core.dataset import Dataset
from bcbench.core.errors import BcbenchError, suggest_option
from bcbench.core.experiments import Selector, matches_name
from bcbench.core.registry import get_kind
from bcbench.core.source import Source
from bcbench.datasets.copies import link_copies
from bcbench.datasets.duplicates import link_partial_duplicates
from bcbench.datasets.locate import locate_data, prepare_demo_data
from bcbench.datasets.options import apply_dataset_options
from bcbench.engine.image_checks import check_pooled_sets, hash_images
from bcbench.engine.keys import compute_digest, identify_code
from bcbench.engine.store import Store
from bcbench.preprocess.pipeline import Preprocess
from bcbench.spec.study import Spec
from bcbench.tasks import get_task
from bcbench.version import __version__

_PUBLISHED_SOURCES = ("bach", "breakhis", "idc")
"""These sources hold no augmented copies, so their images are not decoded before the run."""


@dataclass(frozen=True, eq=False)
class LoadedDataset:
    """One dataset of the grid, as it was read.

    Attributes:
        entry_name: The name of the spec entry. `each` makes several datasets of one entry.
        part: This dataset's value of `each`, or "".
        origin: The kind of source, the path and the sheet that the dataset was read from.
    """

    entry_name: str
    part: str
    origin: tuple[str, Path, str | None]
    dataset: Dataset
    source: Source
    preprocess: Preprocess

    @property
    def name(self) -> str:
        return f"{self.entry_name}/{self.part}" if self.part else self.entry_name

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the dataset's content. Results directories record the hash, so its definition must not change."""
        dataset = self.dataset
        output_names = get_task(dataset).list_output_names(dataset)
        return compute_digest(
            dataset.samples, dataset.labels, output_names, dataset.groups, dataset.columns, dataset.digests
        )

    @cached_property
    def content_digests(self) -> set[str]:
        """A digest of each image, or of each column with over 10 distinct values in its first 100 rows.

        Datasets that have a digest in common are treated as one cohort.
        """
        if self.dataset.digests is not None:
            return set(self.dataset.digests.tolist())
        return {compute_digest(values) for values in self.dataset.columns.values() if len(np.unique(values[:100])) > 10}


def load_datasets(
    spec: Spec, paths: Mapping[str, Any], experiment_filter: Selector, store: Store, check_leakage: bool
) -> list[LoadedDataset]:
    """Return the datasets that the run needs.

    `paths` maps a dataset's name or kind of source to a path or a DataFrame, which overrides the spec's location.
    `check_leakage` enables the checks that refuse data with leakage.
    """
    entry_names = {name.partition("/")[0] for name in spec.datasets}
    known_names = entry_names | {get_kind(entry.source) for entry in spec.datasets.values()}
    for name in paths:
        if name not in known_names and name not in spec.datasets:
            raise BcbenchError(f'--data: the spec has no dataset "{name}". {suggest_option(name, sorted(known_names))}')
    filter_names = experiment_filter.dataset
    return [
        loaded
        for name in spec.datasets
        if filter_names is None
        or name in list_external_datasets(spec)
        or any(matches_name(other, name) or matches_name(name, other) for other in filter_names)
        for loaded in _load_entry(spec, name, paths, store, check_leakage)
    ]


def list_external_datasets(spec: Spec) -> set[str]:
    """Return the datasets that some protocol tests on. Nothing is trained on them."""
    return {protocol.split.test for protocol in spec.protocols.values() if protocol.split.test}


def list_used_columns(spec: Spec, dataset: Dataset) -> list[str]:
    """Return the table columns that some extractor of the spec reads."""
    used_names = {name for extractor in spec.extractors.values() for name in extractor.list_used_columns(dataset)}
    return [name for name in dataset.columns if name in used_names]


@contextmanager
def prefix_errors(prefix: str) -> Iterator[None]:
    try:
        yield
    except BcbenchError as error:
        raise BcbenchError(f"{prefix}: {error}") from None


def _load_entry(
    spec: Spec, name: str, paths: Mapping[str, Any], store: Store, check_leakage: bool
) -> list[LoadedDataset]:
    source, path = _locate_source(spec, name, paths, store)
    kind = get_kind(source)
    origin = kind, path.resolve(), getattr(source, "sheet", None)
    unfiltered_dataset = source.read(path)
    loaded_parts = []
    with prefix_errors(f'dataset "{name}"'):
        for part, dataset in apply_dataset_options(unfiltered_dataset, source, spec.seed, check_leakage).items():
            if dataset.files is not None and kind not in _PUBLISHED_SOURCES:
                dataset = link_copies(dataset, hash_images(dataset, store))
            if dataset.files is not None and check_leakage and name not in list_external_datasets(spec):
                dataset = check_pooled_sets(spec, name, dataset)
            dataset = link_partial_duplicates(dataset, list_used_columns(spec, dataset))
            loaded_parts.append(LoadedDataset(name, part, origin, dataset, source, spec.datasets[name].preprocess))
    return loaded_parts


def _locate_source(spec: Spec, name: str, paths: Mapping[str, Any], store: Store) -> tuple[Source, Path]:
    """Return an entry's source, with the user's DataFrame if there is one, and the path to read."""
    source = spec.datasets[name].source
    kind = get_kind(source)
    if spec.demo:
        version = compute_digest(identify_code(type(source)), __version__)[:8]
        return source, prepare_demo_data(name, source, store.root / "demo" / f"{kind}-{version}")
    override = next((paths[key] for key in (name, name.partition("/")[0], kind) if key in paths), None)
    is_frame = hasattr(override, "columns")
    if is_frame and "frame" in type(source).model_fields:
        return source.model_copy(update={"frame": override}), Path(name)
    return source, locate_data(name, source, override)
