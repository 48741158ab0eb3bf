"""The gallery of tiles before and after stain normalisation."""

from collections.abc import Iterator

import numpy as np

from bcbench.core.arrays import Array
from bcbench.illustrations.context import FigureContext
from bcbench.results.records import Gallery

_EXAMPLE_COUNT = 5
_CANDIDATE_COUNT = 20
_MAX_IMAGE_SIZE = 224


def iter_stain_galleries(context: FigureContext) -> Iterator[Gallery]:
    preprocess = context.split_dataset.loaded.preprocess
    is_normalized = ~context.read_tile_index()["is_unnormalized"]
    if not preprocess.normalises_stains or not is_normalized.any() or _has_duplicate_tile_index(context):
        return
    candidates = _sample_evenly(np.flatnonzero(is_normalized), _CANDIDATE_COUNT)
    red_minus_blue = [context.read_tiled_image(index).image.mean((0, 1)) @ (1, 0, -1) for index in candidates]
    originals = []
    normalized = []
    augmented = []
    for sample_index in _sample_evenly(candidates[np.argsort(red_minus_blue, kind="stable")], _EXAMPLE_COUNT):
        tiled_image = context.read_tiled_image(sample_index)
        tile_index = len(tiled_image.boxes) // 2
        left, top, width, height = tiled_image.boxes[tile_index]
        original = tiled_image.image[top : top + height, left : left + width]
        label = context.dataset.labels[sample_index]
        originals.append(context.save_image(original, f"Before ({label})", _MAX_IMAGE_SIZE))
        normalized.append(context.save_image(tiled_image.get_tile(tile_index, 0), "After", _MAX_IMAGE_SIZE))
        if preprocess.copy_count > 1:
            augmented.append(context.save_image(tiled_image.get_tile(tile_index, 1), "Augmented", _MAX_IMAGE_SIZE))
    subject = "Tiles" if preprocess.is_tiled else "Images"
    augmentation_clause = ", and with an example of the augmentation used in training" if augmented else ""
    failure_clause = "" if is_normalized.all() else "; the other images are not normalised"
    caption = (
        f"{subject} from the bluest to the reddest, before and after {str(preprocess.stain).title()} normalisation"
        f"{augmentation_clause}. Stains were estimated in {is_normalized.sum():,} of {len(is_normalized):,} images"
        f"{failure_clause}."
    )
    images = originals + normalized + augmented
    yield context.make_gallery("stain", "Stain normalisation", caption, len(originals), images)


def _has_duplicate_tile_index(context: FigureContext) -> bool:
    """Return whether an earlier protocol or labelling has the same tiles, and therefore the same gallery."""
    tile_indexes = context.plan.tile_indexes
    tile_index_key = tile_indexes[context.split_dataset]
    first = next(split_dataset for split_dataset, key in tile_indexes.items() if key == tile_index_key)
    return first is not context.split_dataset


def _sample_evenly(items: Array, max_count: int) -> Array:
    return items[np.linspace(0, len(items) - 1, min(max_count, len(items))).round().astype(int)]
