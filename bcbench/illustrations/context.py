"""The inputs of a gallery, and the saving of its images."""

import hashlib
import io
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bcbench.core.arrays import Array, Arrays, Image
from bcbench.core.dataset import Dataset
from bcbench.core.experiments import ExperimentKey
from bcbench.datasets.pixels import read_image
from bcbench.engine.plan import ExperimentPlan, Plan
from bcbench.engine.split_datasets import SplitDataset
from bcbench.engine.steps.blocks import FeatureBlock
from bcbench.engine.steps.folds import build_row_layout
from bcbench.engine.store import Store
from bcbench.preprocess.pipeline import TiledImage
from bcbench.results.directory import ResultsDirectory
from bcbench.results.predictions import Predictions
from bcbench.results.records import Gallery, GalleryImage


@dataclass(frozen=True)
class FigureContext:
    """One image dataset under one protocol, after the run.

    Attributes:
        directory: Where predictions are read and images are saved.
        best_keys: The best experiment at each level.
    """

    plan: Plan
    split_dataset: SplitDataset
    store: Store
    directory: ResultsDirectory
    best_keys: dict[str, ExperimentKey]

    @property
    def dataset(self) -> Dataset:
        return self.split_dataset.dataset

    @property
    def experiments(self) -> list[ExperimentPlan]:
        """The experiments on `split_dataset` that succeeded in this run."""
        return [
            experiment
            for experiment in self.plan.experiments
            if experiment.configuration.split_dataset is self.split_dataset and not experiment.failure
        ]

    @cached_property
    def row_layout(self) -> Array:
        """The sample, tile and copy index of each row of a feature block, of shape (row_count, 3)."""
        return build_row_layout(self.read_tile_index()["tile_counts"], self.split_dataset.loaded.preprocess.copy_count)

    def read_tile_index(self) -> Arrays:
        """Return the arrays that `IndexTiles` stored, such as each sample's `tile_counts` and `is_unnormalized`."""
        return self.store.read(self.plan.tile_indexes[self.split_dataset]).arrays

    def read_predictions(self, key: ExperimentKey) -> tuple[Predictions, Array]:
        """Return the tile-level or sample-level predictions of `key`, and the sample index of each of their rows."""
        predictions = self.directory.read_predictions(key)
        index_by_name = {name: index for index, name in enumerate(self.dataset.samples.tolist())}
        sample_indices = np.array([index_by_name[name] for name in predictions.sample.dictionary.to_pylist()])
        return predictions, sample_indices[predictions.sample.indices.to_numpy()]

    def read_features(self, block: FeatureBlock, rows: Array, array_name: str = "values") -> Array:
        """Return `rows`, in any order, of the attribute `array_name` of a block's `Features`."""
        sorted_rows, indices = np.unique(rows, return_inverse=True)
        return block.read_rows(self.store, sorted_rows, array_name)[indices]

    def read_tiled_image(self, sample_index: int) -> TiledImage:
        assert self.dataset.files is not None
        return self.split_dataset.loaded.preprocess.tile_image(read_image(self.dataset.files[sample_index]), 0)

    def save_image(self, image: Image, caption: str, max_size: int = 320) -> GalleryImage:
        """Save `image` in the results directory, reduced to at most `max_size` pixels a side."""
        from PIL import Image as Pillow

        thumbnail = Pillow.fromarray(image)
        thumbnail.thumbnail((max_size, max_size))
        buffer = io.BytesIO()
        thumbnail.save(buffer, "PNG")
        content = buffer.getvalue()
        relative_path = f"artifacts/pictures/{hashlib.sha256(content).hexdigest()[:20]}.png"
        path = self.directory.path / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return GalleryImage(file=relative_path, caption=caption)

    def make_gallery(
        self, name: str, title: str, caption: str, column_count: int, images: list[GalleryImage]
    ) -> Gallery:
        return Gallery(
            dataset=self.split_dataset.loaded.name,
            protocol=self.split_dataset.protocol_name,
            name=name,
            title=title,
            caption=caption,
            columns=column_count,
            pictures=images,
        )
