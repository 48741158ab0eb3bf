"""Random augmentation of training tiles."""

import numpy as np
from pydantic import Field, model_validator

from bcbench.core.arrays import Array, Image
from bcbench.core.settings import Settings


class Augment(Settings):
    """Augmented copies of each tile or image, which are used for fitting and never scored.

    `augment: 3` is short for `augment: {copies: 3}`.
    """

    copies: int = Field(1, ge=0, le=100, description="The number of augmented copies added to each original.")
    flips: bool = Field(True, description="Flip horizontally and vertically, each with probability 0.5.")
    rotate: float = Field(180, ge=0, le=180, description="Rotate by up to this many degrees in either direction.")
    shift: float = Field(0, ge=0, le=1, description="Translate by up to this proportion of the tile's side.")
    stain: float = Field(0, ge=0, le=0.5, description="Vary each stain's concentration by up to this proportion.")

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, raw_value: object) -> object:
        return {"copies": raw_value} if isinstance(raw_value, int | float | str) else raw_value

    def warp_tile(self, image: Image, box: Array, rng: np.random.Generator) -> Image:
        """Return the tile of `image` at `box` (x, y, width, height), after a random flip, rotation and translation.

        Pixels from outside `box` come from the surrounding image, which is reflected at its edges.
        """
        import cv2

        top_left = box[:2]
        size = box[2:]
        flip_signs = np.where(self.flips & (rng.random(2) < 0.5), -1, 1)
        angle = np.radians(rng.uniform(-self.rotate, self.rotate))
        translation = np.round(rng.uniform(-self.shift, self.shift, 2) * size)
        linear_map = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * flip_signs
        centre = (size - 1) / 2
        tile_to_image = np.column_stack([linear_map, top_left + centre + translation - linear_map @ centre])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(image, tile_to_image, size.tolist(), flags=flags, borderMode=cv2.BORDER_REFLECT)
