"""Divides an image into a grid of tiles, and drops the tiles that are background."""

from typing import Literal

import numpy as np
from pydantic import Field, model_validator

from bcbench.core.arrays import Array, Image
from bcbench.core.errors import BcbenchError
from bcbench.core.settings import Settings

MAX_TILE_COUNT = 100_000
BLACK_THRESHOLD = 15
"""A pixel with no channel above this intensity belongs to a border or a mask, not to tissue."""


class Tiles(Settings):
    """A grid of square tiles from the top left corner, numbered row by row.

    `tiles: 256` is short for `tiles: {size: 256}`.
    """

    size: int = Field(ge=8, description="The side of a tile, in pixels after any resize.")
    stride: int | None = Field(None, ge=1, description="The step between tiles, in pixels. Default: `size`.")
    edges: Literal["cover", "drop"] = Field(
        "cover",
        description="If the grid ends more than `stride` / 8 before an edge, `cover` adds tiles aligned with the edge.",
    )
    background: float = Field(1.0, ge=0, le=1, description="Drop tiles with more than this proportion of background.")
    white: int = Field(
        210,
        gt=BLACK_THRESHOLD,
        le=255,
        description="A pixel is background if it is black, or at least this bright in every channel.",
    )

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, raw_value: object) -> object:
        return {"size": raw_value} if isinstance(raw_value, int | float | str) else raw_value

    @property
    def effective_stride(self) -> int:
        return self.stride or self.size

    def make_grid(self, width: int, height: int) -> Array:
        """Return a row of (x, y, width, height) for each tile of an image of `width` x `height` pixels.

        A tile is smaller than `size` only if the image is.
        """
        x_starts = self._compute_starts(width)
        y_starts = self._compute_starts(height)
        tile_count = len(x_starts) * len(y_starts)
        if tile_count > MAX_TILE_COUNT:
            raise BcbenchError(
                f"`size: {self.size}` and `stride: {self.effective_stride}` divide a {width}x{height} image into "
                f"{tile_count:,} tiles, and the limit is {MAX_TILE_COUNT:,}. Use a longer stride, or resize the images."
            )
        coordinates = np.broadcast_arrays(x_starts, y_starts[:, None], min(self.size, width), min(self.size, height))
        return np.stack(coordinates, -1).reshape(-1, 4)

    def drop_background_tiles(self, image: Image, boxes: Array) -> Array:
        """Return the `boxes` whose proportion of background in `image` is at most `background`.

        If there are none, return the box with the least background, so that every image has a prediction.
        """
        import cv2

        is_white = cv2.inRange(image, (self.white,) * 3, (255,) * 3)
        is_black = cv2.inRange(image, (0,) * 3, (BLACK_THRESHOLD,) * 3)
        is_background = is_white | is_black
        background_proportions = np.array(
            [
                np.count_nonzero(is_background[y : y + height, x : x + width]) / (width * height)
                for x, y, width, height in boxes
            ]
        )
        has_tissue = background_proportions <= self.background
        if has_tissue.any():
            return boxes[has_tissue]
        return boxes[[background_proportions.argmin()]]

    def _compute_starts(self, length: int) -> Array:
        """Return the first pixel of each tile along an axis of `length` pixels."""
        max_start = max(length - self.size, 0)
        starts = np.arange(0, max_start + 1, min(self.effective_stride, length))
        uncovered_length = max_start - int(starts[-1])
        if self.edges == "cover" and uncovered_length > self.effective_stride // 8:
            return np.append(starts, max_start)
        return starts
