"""The base class of extractors that compute the same features for each channel of several colour spaces."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from bcbench.core.arrays import Array, Image
from bcbench.core.extractor import Extractor
from bcbench.core.settings import OneOrMany, match_case_insensitive

ColourSpace = Literal["grey", "rgb", "hsv", "lab", "he"]

_GREEN_HUE = np.uint8(85)
"""120 degrees, on a hue scale of 0 to 255."""


def _normalize_space_name(raw_value: object) -> object:
    name = match_case_insensitive(raw_value, ["grey", "gray", "rgb", "hsv", "lab", "he", "h&e"])
    if name == "gray":
        return "grey"
    if name == "h&e":
        return "he"
    return name


ColourSpaces = Annotated[
    OneOrMany[Annotated[ColourSpace, BeforeValidator(_normalize_space_name)]],
    Field(min_length=1, description="Any of `grey`, `rgb`, `hsv`, `lab` and `he` (haematoxylin and eosin)."),
]


class PerChannel(Extractor):
    """Concatenates the features of each channel, in the order of `spaces`."""

    reads: ClassVar[Literal["images"]] = "images"
    libraries: ClassVar[tuple[str, ...]] = ("cv2", "numba")

    spaces: ColourSpaces

    def describe(self, images: Iterable[Image]) -> Iterator[Array]:
        unique_spaces = dict.fromkeys(self.spaces)
        for image in images:
            channels = np.array([channel for space in unique_spaces for channel in split_channels(image, space)])
            yield self.compute_channel_features(channels).ravel().astype(np.float32)

    @abstractmethod
    def compute_channel_features(self, channels: Array) -> Array:
        """Map uint8 `channels` of shape (channel_count, height, width) to features of shape (channel_count, ...)."""


def split_channels(image: Image, space: ColourSpace) -> list[Array]:
    """Convert an RGB image to the colour space `space`, and return each channel as uint8 of shape (height, width)."""
    import cv2

    if space == "grey":
        return [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)]
    if space == "hsv":
        hue, saturation, value = cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2HSV_FULL))
        # Hue wraps around at red, which would split eosin's pinks. Move the wrap to green, which tissue lacks.
        return [hue - _GREEN_HUE, saturation, value]
    if space == "he":
        from bcbench.preprocess.density import compute_stain_concentrations

        return list(cv2.split(compute_stain_concentrations(image)))
    if space == "lab":
        return list(cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2Lab)))
    return list(cv2.split(image))
