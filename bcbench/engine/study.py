"""A study: a spec whose data is read, split and checked."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bcbench.core.dataset import Dataset
from bcbench.core.experiments import ExperimentKey, Selector
from bcbench.engine.grid import ModelConfiguration, make_grid
from bcbench.engine.load_datasets import LoadedDataset, load_datasets
from bcbench.engine.split_datasets import SplitDataset, split_datasets
from bcbench.engine.store import Store
from bcbench.spec.library_settings import validate_library_settings
from bcbench.spec.study import Spec


@dataclass(frozen=True)
class Study:
    """`experiment_filter` is the selection from the command line, which narrows the spec's own grid."""

    spec: Spec
    experiment_filter: Selector
    loaded_datasets: list[LoadedDataset]
    split_datasets: list[SplitDataset]
    grid: dict[ExperimentKey, ModelConfiguration]

    @classmethod
    def prepare(
        cls, spec: Spec, paths: Mapping[str, Any], experiment_filter: Selector, store: Store, check_leakage: bool = True
    ) -> Study:
        """Load and split the spec's datasets, and build its grid.

        `check_leakage` enables the checks that refuse data with leakage. Reopening a finished study skips them.
        """
        loaded_datasets = load_datasets(spec, paths, experiment_filter, store, check_leakage)
        grid = make_grid(spec, list(split_datasets(spec, loaded_datasets, experiment_filter)), experiment_filter)
        used_datasets = dict.fromkeys(configuration.split_dataset for configuration in grid.values())
        return cls(spec, experiment_filter, loaded_datasets, list(used_datasets), grid)

    def validate_models(self) -> None:
        """Raise `BcbenchError`, with the spec's line, for a setting that a library rejects. This imports libraries."""
        datasets_by_model: dict[str, dict[SplitDataset, tuple[Dataset, int]]] = {}
        for key, configuration in self.grid.items():
            split_dataset = configuration.split_dataset
            # The number of tiles is not known until the images are read, so it is assumed to be large.
            row_count = sys.maxsize if split_dataset.loaded.preprocess.is_tiled else len(split_dataset.dataset)
            datasets_by_model.setdefault(key.model, {})[split_dataset] = split_dataset.dataset, row_count
        validate_library_settings(self.spec, {name: list(items.values()) for name, items in datasets_by_model.items()})
