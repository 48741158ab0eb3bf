"""All fitted extractors and learners of one experiment, applied to new samples without a store."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from bcbench.core.arrays import Array, Arrays, Image, Table, factorize, stack_descriptors
from bcbench.core.component import Component
from bcbench.core.dataset import Dataset
from bcbench.core.extractor import Extractor, Features
from bcbench.datasets.pixels import read_image
from bcbench.pipeline.node import FittedLearner, InputKind, PipelineNode, RowContext
from bcbench.preprocess.pipeline import Preprocess

_MAX_BATCH_IMAGES = 512
_MAX_BATCH_BYTES = 200_000_000

type FeatureBatch = tuple[dict[str, Features], Array]
"""Each extractor's features for some rows, and the sample index of each row."""


@dataclass(frozen=True)
class FittedExtractor:
    extractor: Extractor
    input_names: list[str]
    state: Arrays


@dataclass(frozen=True)
class FittedNode:
    """A fitted learner, and where its input comes from.

    Attributes:
        extractor_names: The extractors whose features the learner reads, in the order of their columns.
        member_indices: Each member's index in `Pipeline.nodes`, or None for a member that the learner does not use.
    """

    node: PipelineNode
    fitted: FittedLearner
    extractor_names: list[str]
    member_indices: list[int | None]


@dataclass(frozen=True)
class ImageBatch:
    """`Pixels` that are already in memory."""

    images: list[Image]
    sample_indices: Array

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: Array) -> ImageBatch:
        return ImageBatch([self.images[row] for row in np.arange(len(self))[rows]], self.sample_indices[rows])

    def __iter__(self) -> Iterator[Image]:
        return iter(self.images)


@dataclass(frozen=True)
class Pipeline:
    """In `extractors` and in `nodes`, each item follows those that it reads. The last node gives the predictions."""

    preprocess: Preprocess
    extractors: dict[str, FittedExtractor]
    nodes: list[FittedNode]

    def has_input_kind(self, input_kind: InputKind) -> bool:
        return any(item.node.input_kind == input_kind for item in self.nodes)

    def hash_plugin_files(self) -> dict[str, str]:
        """Return the digest of each plugin source file and plugin data file, by name.

        Built-in extractors are skipped, because an exported model includes their pretrained weights.
        """
        components: list[Component] = [
            item.extractor for item in self.extractors.values() if not item.extractor.is_built_in
        ]
        components += [part for item in self.nodes for part in item.node.learner.iter_components()]
        return {name: digest for component in components for name, digest in component.hash_external_files().items()}

    def predict(self, samples: Dataset) -> Array:
        """Return a prediction per sample, or per group in order of appearance if the pipeline aggregates groups."""
        return self.predict_from_features(self.extract_features(samples), samples)

    def predict_labels(self, p: Array) -> Array:
        return self.nodes[-1].fitted.predict_labels(p)

    def extract_features(self, samples: Dataset) -> Iterator[FeatureBatch]:
        if samples.files is None:
            yield self._apply_extractors(Table(samples.columns)), np.arange(len(samples))
        else:
            yield from (
                (self._apply_extractors(batch), batch.sample_indices) for batch in self._iter_batches(samples.files)
            )

    def predict_from_features(self, batches: Iterable[FeatureBatch], samples: Dataset) -> Array:
        # Nodes that read features run batch by batch, so that all features are never in memory at once.
        batch_outputs: dict[int, list[Array]] = {
            index: [] for index, item in enumerate(self.nodes) if item.node.reads_features
        }
        sample_indices = []
        for features, batch_sample_indices in batches:
            sample_indices.append(batch_sample_indices)
            for index, outputs in batch_outputs.items():
                item = self.nodes[index]
                # A learner may modify its input, so each one gets a copy, as it does in the engine.
                arrays = [np.copy(getattr(features[name], item.node.input_kind)) for name in item.extractor_names]
                outputs.append(item.fitted.predict(item.node.build_input(arrays)))
        context = RowContext(
            np.concatenate(sample_indices),
            group_ids=None if samples.groups is None else factorize(samples.groups),
            coordinates=samples.coordinates if self.has_input_kind("placed") else None,
        )
        predictions: list[Array] = []
        for index, item in enumerate(self.nodes):
            if item.node.reads_features:
                predictions.append(np.concatenate(batch_outputs[index]))
                continue
            placeholder = next(predictions[member] for member in item.member_indices if member is not None)
            arrays = [placeholder if member is None else predictions[member] for member in item.member_indices]
            predictions.append(item.fitted.predict(item.node.build_input(arrays, context)))
        return predictions[-1]

    def _iter_batches(self, files: Array) -> Iterator[ImageBatch]:
        """Yield the tiles of all images, in batches of a bounded size."""
        images: list[Image] = []
        sample_indices: list[int] = []
        byte_count = 0
        for sample_index, file in enumerate(files.tolist()):
            tiled_image = self.preprocess.tile_image(read_image(file), 0)
            for tile in range(len(tiled_image.boxes)):
                if len(images) == _MAX_BATCH_IMAGES or byte_count > _MAX_BATCH_BYTES:
                    yield ImageBatch(images, np.array(sample_indices))
                    images = []
                    sample_indices = []
                    byte_count = 0
                images.append(tiled_image.get_tile(tile, 0))
                sample_indices.append(sample_index)
                byte_count += images[-1].nbytes
        yield ImageBatch(images, np.array(sample_indices))

    def _apply_extractors(self, batch: Table | ImageBatch) -> dict[str, Features]:
        features: dict[str, Features] = {}
        for name, item in self.extractors.items():
            extractor = item.extractor
            x: object = batch
            if item.input_names:
                x = np.hstack([features[input_name].values for input_name in item.input_names])
            elif isinstance(batch, ImageBatch) and extractor.describes_images:
                x = stack_descriptors(list(extractor.describe(batch)))
            features[name] = extractor.apply(item.state, x) if extractor.requires_fit else Features(np.asarray(x))
        return features
