"""Finds images with the same pixels, in any lossless format, flip or 90-degree rotation."""

import hashlib
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from bcbench.core.arrays import Array, Image, factorize
from bcbench.core.dataset import Dataset
from bcbench.core.errors import BcbenchError, format_truncated_list
from bcbench.datasets.files import DUPLICATE_POLICY_NOTICE, find_original_indices

_BATCH_SIZE = 256
_THREAD_COUNT = 4
_CORNER_SIZE = 8


@dataclass(frozen=True)
class ImageScan:
    """The result of decoding a dataset's images.

    Attributes:
        pixel_hashes: The `hash_pixels` of each file, of shape (file_count,). An unreadable file has a unique value.
        sizes: The number of images of each size, such as "50x50".
        errors: A message for each file that cannot be decoded.
    """

    pixel_hashes: Array
    sizes: Counter[str]
    errors: list[str]


def scan_images(files: Array, on_progress: Callable[[int, int], None] = lambda done, total: None) -> ImageScan:
    """Decode every file, which is the only way to detect a truncated one.

    `on_progress` receives the number of files decoded and the total number.
    """
    from bcbench.datasets.pixels import read_image

    def scan_file(file: str) -> tuple[int, str] | BcbenchError:
        try:
            image = read_image(file)
        except BcbenchError as error:
            return error
        return hash_pixels(image), f"{image.shape[1]}x{image.shape[0]}"

    pixel_hashes = np.arange(len(files), dtype=np.int64)
    sizes: Counter[str] = Counter()
    errors = []
    with ThreadPoolExecutor(_THREAD_COUNT) as pool:  # Pillow's decoders release the GIL
        for start in range(0, len(files), _BATCH_SIZE):
            batch = files[start : start + _BATCH_SIZE].tolist()
            for index, result in enumerate(pool.map(scan_file, batch), start):
                if isinstance(result, BcbenchError):
                    errors.append(str(result))
                else:
                    pixel_hash, size = result
                    pixel_hashes[index] = pixel_hash
                    sizes[size] += 1
            on_progress(start + len(batch), len(files))
    return ImageScan(pixel_hashes, sizes, errors)


def hash_pixels(image: Image) -> int:
    """Return a 64-bit hash that is equal for the eight flips and 90-degree rotations of an image."""
    views = [view for base in (image, image.swapaxes(0, 1)) for view in (base, base[::-1])]
    views += [view[:, ::-1] for view in views]
    # The smallest corner usually identifies a single canonical orientation, so only that one needs hashing.
    corners = [(view.shape, view[:_CORNER_SIZE, :_CORNER_SIZE].tobytes()) for view in views]
    min_corner = min(corners)
    candidates = (view for view, corner in zip(views, corners, strict=True) if corner == min_corner)
    digest = min(hashlib.sha256(str(view.shape).encode() + view.tobytes()).digest() for view in candidates)
    return int.from_bytes(digest[:8], signed=True)


def link_copies(dataset: Dataset, pixel_hashes: Array) -> Dataset:
    """Return a copy of `dataset` in which images with equal `pixel_hashes` have equal `duplicate_ids`."""
    dataset = replace(dataset, pixel_hashes=pixel_hashes)
    duplicate_ids = factorize(pixel_hashes)
    assert dataset.digests is not None
    if duplicate_ids.max() + 1 == len(np.unique(dataset.digests)):
        return dataset  # all duplicates have identical bytes, so `image_dataset` has already found them
    original_indices = find_original_indices(duplicate_ids)
    copy_indices = np.flatnonzero(dataset.digests != dataset.digests[original_indices])
    examples = format_truncated_list(
        (f"{dataset.samples[index]} is {dataset.samples[original_indices[index]]}" for index in copy_indices), 2
    )
    return replace(dataset, duplicate_ids=duplicate_ids).with_notice(
        f"Copies of another image that were flipped, rotated or saved again: {len(copy_indices):,} ({examples}). "
        f"{DUPLICATE_POLICY_NOTICE}"
    )
