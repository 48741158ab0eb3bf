"""Local binary patterns."""

from typing import Annotated

import numpy as np
from pydantic import Field

from bcbench.core.arrays import Array
from bcbench.core.settings import OneOrMany
from bcbench.extractors.channels import ColourSpaces, PerChannel


class Lbp(PerChannel):
    """Histograms of rotation-invariant uniform local binary patterns (Ojala, Pietikäinen and Mäenpää, 2002).

    Each channel and radius gives `points` + 2 proportions: those of the pixels with one contiguous arc of 0, 1, ...,
    `points` neighbours at least as bright as the pixel, and that of all other pixels. The image is padded by repeating
    its edge pixels. The defaults give 54 features. This is bcbench's own implementation, tested against scikit-image.
    """

    typical_feature_count = 54
    spaces: ColourSpaces = ["grey"]
    radii: OneOrMany[Annotated[int, Field(ge=1, le=64)]] = Field(
        [1, 2, 3], min_length=1, description="The radius of each circle of neighbours, in pixels."
    )
    points: int | None = Field(
        None, ge=4, le=64, description="The number of neighbours per circle. Default: 8 times its radius, up to 24."
    )

    def compute_channel_features(self, channels: Array) -> Array:
        from bcbench.extractors.pixel_statistics import compute_lbp_histograms

        return np.hstack(
            [compute_lbp_histograms(channels, radius, self.points or min(8 * radius, 24)) for radius in self.radii]
        )
