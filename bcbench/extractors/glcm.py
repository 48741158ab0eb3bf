"""Co-occurrence statistics of each colour channel."""

from typing import Annotated

import numpy as np
from pydantic import Field

from bcbench.core.arrays import Array
from bcbench.core.settings import OneOrMany
from bcbench.extractors.channels import ColourSpaces, PerChannel
from bcbench.extractors.haralick import average_haralick_statistics


class Glcm(PerChannel):
    """Haralick's first 13 statistics of the co-occurrence matrix, for each channel and each distance.

    Each is the mean over four directions, as in `haralick`. The defaults give 78 features. This is bcbench's own
    implementation.
    """

    typical_feature_count = 78
    spaces: ColourSpaces = ["rgb"]
    distances: OneOrMany[Annotated[int, Field(ge=1, le=1000)]] = Field(
        [1, 3], min_length=1, description="The offsets between the two pixels of a pair."
    )
    levels: int = Field(64, ge=2, le=256, description="The number of levels that each channel is quantised to.")

    def compute_channel_features(self, channels: Array) -> Array:
        quantized = ((channels * np.uint16(self.levels)) >> 8).astype(np.uint8)
        statistics = [
            [average_haralick_statistics(channel, offset, with_maximal_correlation=False) for offset in self.distances]
            for channel in quantized
        ]
        return np.array(statistics)[..., :13]
