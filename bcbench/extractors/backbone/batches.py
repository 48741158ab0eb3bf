"""Loads shuffled and augmented batches for fine-tuning, within a memory budget."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms import v2

from bcbench.core.arrays import Array, Pixels, factorize
from bcbench.core.training import Training
from bcbench.extractors.backbone.finetune_settings import FinetuneAugmentation
from bcbench.extractors.backbone.finetuned import FineTunedNetwork

ImageTransform = Callable[[Tensor], Tensor]

_MIN_SAMPLES_PER_POOL = 64


class BatchLoader:
    """Draws shuffled batches from pools. A pool is an in-memory tensor of prepared rows, of about `max_pool_bytes`.

    Preparing a row decodes and resizes it. Without a `transform`, preparation also runs the model's frozen prefix.
    When one pool holds every row, the rows are prepared once, and not in every epoch.
    """

    def __init__(
        self, model: FineTunedNetwork, training: Training, max_pool_bytes: int, transform: ImageTransform | None = None
    ) -> None:
        self.model = model
        self.transform = transform
        self.pixels: Pixels = training.x
        self.y = torch.tensor(training.y, dtype=torch.long)
        self.stores_prefix_output = model.frozen_prefix is not None and transform is None
        bytes_per_row = self._prepare_rows(np.arange(1)).nbytes
        self.max_pool_rows = max(max_pool_bytes // bytes_per_row, 4)
        self.cached_pool: Tensor | None = None
        if len(self.y) <= self.max_pool_rows:
            self.cached_pool = self._prepare_rows(np.arange(len(self.y)))

    def iter_batches(self, batch_size: int, rng: np.random.Generator) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield one epoch of (input of `model.compute_logits`, labels). Left-over rows are spread among the batches."""
        if self.cached_pool is not None:
            yield from self._iter_pool_batches(self.cached_pool, self.y, batch_size, rng)
            return
        for rows in self._split_into_pools(rng):
            # No variable here refers to the pool, so it is freed before the next one is prepared.
            yield from self._iter_pool_batches(self._prepare_rows(rows), self.y[rows], batch_size, rng)

    def _iter_pool_batches(
        self, pool: Tensor, y: Tensor, batch_size: int, rng: np.random.Generator
    ) -> Iterator[tuple[Tensor, Tensor]]:
        batch_count = max(len(pool) // batch_size, 1)
        for indices in np.array_split(rng.permutation(len(pool)), batch_count):
            x = pool[indices]
            if self.transform:
                x = torch.stack([self.transform(image.permute(2, 0, 1)).permute(1, 2, 0) for image in x])
            if not self.stores_prefix_output:
                x = self.model.run_frozen_prefix(x)
            yield x, y[indices]

    def _split_into_pools(self, rng: np.random.Generator) -> list[Array]:
        """Return the sorted row indices of each pool, for one epoch.

        Rows of one sample in the same pool share one decoding of its image, so they are shuffled in chunks. The chunks
        are small enough for each pool to mix many samples.
        """
        sample_ids = factorize(self.pixels.sample_indices)
        rows = np.lexsort((rng.random(len(sample_ids)), sample_ids))
        sorted_sample_ids = sample_ids[rows]
        index_in_sample = np.arange(len(rows)) - np.searchsorted(sorted_sample_ids, sorted_sample_ids)

        chunk_size = max(self.max_pool_rows // _MIN_SAMPLES_PER_POOL, 1)
        starts_chunk = index_in_sample % chunk_size == 0
        chunk_ids = np.cumsum(starts_chunk) - 1
        chunk_ranks = rng.permutation(chunk_ids[-1] + 1)
        shuffled_rows = rows[np.argsort(chunk_ranks[chunk_ids], kind="stable")]

        pool_count = math.ceil(len(rows) / self.max_pool_rows)
        return [np.sort(pool_rows) for pool_rows in np.array_split(shuffled_rows, pool_count)]

    def _prepare_rows(self, rows: Array) -> Tensor:
        pool = torch.empty(0)
        offset = 0
        for batch in self.model.iter_resized_batches(self.pixels[rows]):
            x = self.model.run_frozen_prefix(batch) if self.stores_prefix_output else batch
            if offset == 0:  # the first batch determines the shape and the dtype
                is_feature_map = self.stores_prefix_output and x.ndim == 4
                memory_format = torch.channels_last if is_feature_map else torch.contiguous_format
                pool = torch.empty((len(rows), *x.shape[1:]), dtype=x.dtype, memory_format=memory_format)
            pool[offset : offset + len(x)] = x
            offset += len(x)
        return pool


def build_augmentation_transform(augment: FinetuneAugmentation, input_size: tuple[int, int]) -> ImageTransform | None:
    """Return a random transform of one image of shape (3, height, width), or None if `augment` enables nothing."""
    width, height = input_size
    transforms = []
    if augment.flips:
        transforms += [v2.RandomHorizontalFlip(), v2.RandomVerticalFlip()]
    if augment.rotation:
        transforms.append(v2.RandomRotation(augment.rotation, v2.InterpolationMode.BILINEAR, fill=255))
    if augment.crop < 1:
        transforms.append(v2.RandomResizedCrop((height, width), scale=(augment.crop, 1), ratio=(width / height,) * 2))
    jitter_amounts = (augment.brightness, augment.contrast, augment.saturation, augment.hue)
    if any(jitter_amounts):
        transforms.append(v2.ColorJitter(*(amount or None for amount in jitter_amounts)))
    return v2.Compose(transforms) if transforms else None
