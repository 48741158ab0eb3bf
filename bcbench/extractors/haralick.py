"""Haralick's texture features."""

from collections.abc import Iterable, Iterator

import numpy as np
from pydantic import Field

from bcbench.core.arrays import Array, Image
from bcbench.core.extractor import Extractor


class Haralick(Extractor):
    """All 14 statistics of the co-occurrence of 256 grey levels (Haralick et al. 1973), averaged over 4 directions.

    Entropies are in bits. The tenth statistic is the variance of |x - y|, and the last is the maximal correlation
    coefficient. This is bcbench's own implementation, tested against mahotas.
    """

    typical_feature_count = 14
    reads = "images"
    libraries = ("cv2", "numba")

    distance: int = Field(1, ge=1, le=1000, description="The offset between the two pixels of a pair.")

    def estimate_seconds_per_image(self) -> float:
        return 0.0005

    def describe(self, images: Iterable[Image]) -> Iterator[Array]:
        import cv2

        for image in images:
            grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
            yield average_haralick_statistics(grey, self.distance).astype(np.float32)


def average_haralick_statistics(grey: Array, distance: int, with_maximal_correlation: bool = True) -> Array:
    """Return the 14 statistics, averaged over the directions in which `grey` has a pair of pixels at `distance`.

    An image that is too small for any pair is treated as constant, at its mean grey level. The parameters are those
    of `compute_haralick_statistics`.
    """
    from bcbench.extractors.cooccurrence import compute_haralick_statistics

    statistics = compute_haralick_statistics(np.array(grey, order="C"), distance, with_maximal_correlation)
    has_pairs = ~np.isnan(statistics[:, 0])
    if not has_pairs.any():
        return average_haralick_statistics(np.full((2, 2), grey.mean(), np.uint8), 1, with_maximal_correlation)
    return statistics[has_pairs].mean(0)
