"""Segmentation masks that are stored among the images."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

_MASK_WORD = r"(masks?|gt|ground[ _-]?truths?|seg|segmentations?)"
_MASK_SUFFIX = re.compile(rf"[ _.-]{_MASK_WORD}([ _-]?\d+)?$")
_MASK_DIRECTORY = re.compile(_MASK_WORD)
_IMAGE_DIRECTORIES = ("image", "images", "img", "imgs")


def find_masks(paths: Sequence[str]) -> list[str]:
    """Return each path such as `a_mask.png` or `masks/a.png` whose image, `a` or `images/a`, is among `paths`."""
    keys = {path: PurePosixPath(path.lower()).with_suffix("").parts for path in paths}
    existing_keys = set(keys.values())
    return [path for path, key in keys.items() if any(other in existing_keys for other in _iter_image_keys(key))]


def _iter_image_keys(key: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """Yield the path components that the image could have, if `key` holds those of a mask."""
    *directories, stem = key
    image_stem = _MASK_SUFFIX.sub("", stem)
    if image_stem != stem:
        yield (*directories, image_stem)
    for index, name in enumerate(directories):
        if _MASK_DIRECTORY.fullmatch(name):
            for replacement in ([], *([other] for other in _IMAGE_DIRECTORIES)):
                yield (*directories[:index], *replacement, *directories[index + 1 :], image_stem)
