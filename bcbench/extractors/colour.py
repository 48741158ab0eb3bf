"""Colour statistics and histograms."""

from pydantic import Field

from bcbench.core.arrays import Array
from bcbench.extractors.channels import ColourSpaces, PerChannel


class Colour(PerChannel):
    """The distribution of each colour channel.

    Each channel gives its mean, its standard deviation, the cube root of its third central moment, its 5th, 25th,
    50th, 75th and 95th percentiles, and the proportion of pixels in each of `bins` equal ranges. The defaults give
    176 features.
    """

    typical_feature_count = 120
    spaces: ColourSpaces = ["rgb", "hsv", "lab", "he"]
    bins: int = Field(8, ge=0, le=256, description="The number of histogram bins per channel. 0 omits the histogram.")

    def compute_channel_features(self, channels: Array) -> Array:
        from bcbench.extractors.pixel_statistics import compute_intensity_statistics

        return compute_intensity_statistics(channels, self.bins)
