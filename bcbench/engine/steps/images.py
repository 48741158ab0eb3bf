"""Steps over images. Pixels are decoded and preprocessed on their way to an extractor, and are never stored."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import groupby
from pathlib import Path

import numpy as np

from bcbench.core.arrays import Array, Image, Ragged, stack_descriptors
from bcbench.core.extractor import Extractor
from bcbench.datasets.pixels import read_image
from bcbench.engine.graph import Operation
from bcbench.engine.store import Entry, Key, Store
from bcbench.pipeline.node import check_finite
from bcbench.preprocess.pipeline import Preprocess, TiledImage

_MAX_CACHED_BYTES = 200_000_000


@dataclass(frozen=True)
class ImageFiles:
    """Image files. A key holds their `content_digest`, and not their paths."""

    content_digest: str
    preprocess: Preprocess
    seed: int
    paths: Sequence[str] = field(compare=False)

    def iter_tiled_images(self) -> Iterator[TiledImage]:
        """Up to `_MAX_CACHED_BYTES` of the images are decoded only once for all steps of a batch."""
        cached_images = _get_image_cache(self.content_digest)
        free_bytes = _MAX_CACHED_BYTES - sum(image.nbytes for image in cached_images.values())
        for index, path in enumerate(self.paths):
            image = cached_images.get(index)
            if image is None:
                image = read_image(path)
                if image.nbytes <= free_bytes:
                    cached_images[index] = image
                    free_bytes -= image.nbytes
            yield self.preprocess.tile_image(image, self.seed)


@lru_cache(maxsize=1)
def _get_image_cache(content_digest: str) -> dict[int, Image]:
    return {}


@dataclass(frozen=True)
class IndexTiles(Operation):
    """Decodes each image, which checks that the file is readable, and lists its tiles."""

    activity = "read images"
    libraries = ("PIL",)

    images: ImageFiles

    def run(self, store: Store, scratch_directory: Path) -> Entry:
        image_summaries = [
            (image.boxes, image.size, image.is_unnormalized, image.dropped_tile_count)
            for image in self.images.iter_tiled_images()
        ]
        boxes, sizes, is_unnormalized, dropped_tile_counts = zip(*image_summaries, strict=True)
        tiles = Ragged.from_rows(boxes)
        return Entry(
            {
                "tile_counts": tiles.counts,
                "boxes": tiles.values,
                "sizes": np.array(sizes),
                "is_unnormalized": np.array(is_unnormalized),
                "dropped_tile_counts": np.array(dropped_tile_counts),
            }
        )


@dataclass(frozen=True)
class MergeTileIndexes(Operation):
    """Concatenates the results of `IndexTiles` for all chunks of a dataset."""

    activity = "read images"

    chunk_keys: tuple[Key, ...]

    def run(self, store: Store, scratch_directory: Path) -> Entry:
        chunks = [store.read(key).arrays for key in self.chunk_keys]
        return Entry({name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]})


@dataclass(frozen=True)
class ExtractDescriptors(Operation):
    """Runs an extractor's `describe`, which learns nothing, on every tile and copy of some images."""

    activity = "describe images"
    libraries = ("PIL",)

    images: ImageFiles
    extractor: Extractor

    def run(self, store: Store, scratch_directory: Path) -> Entry:
        tiles = (
            image.get_tile(tile, copy)
            for image in self.images.iter_tiled_images()
            for tile in range(len(image.boxes))
            for copy in range(self.images.preprocess.copy_count)
        )
        descriptors = stack_descriptors(list(self.extractor.describe(tiles)))
        if not isinstance(descriptors, Ragged):
            return Entry({"values": check_finite(descriptors, self.extractor)})
        arrays = {"values": check_finite(descriptors.values, self.extractor), "counts": descriptors.counts}
        return Entry(arrays, {"empty_count": int((descriptors.counts == 0).sum())})


@dataclass(frozen=True)
class ImageRows:
    """`Pixels` that are decoded on demand. `layout` holds the sample, tile and copy of each row."""

    images: ImageFiles
    layout: Array

    @property
    def sample_indices(self) -> Array:
        return self.layout[:, 0]

    def __len__(self) -> int:
        return len(self.layout)

    def __getitem__(self, rows: Array) -> ImageRows:
        return replace(self, layout=self.layout[rows])

    def __iter__(self) -> Iterator[Image]:
        for sample_index, rows in groupby(self.layout.tolist(), key=lambda row: row[0]):
            image = self.images.preprocess.tile_image(read_image(self.images.paths[sample_index]), self.images.seed)
            yield from (image.get_tile(tile, copy) for _, tile, copy in rows)
