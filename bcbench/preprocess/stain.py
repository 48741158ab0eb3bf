"""Stain normalisation. Each image's stains are estimated separately and mapped to a fixed reference, with no fit."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import cv2
import numpy as np

from bcbench.core.arrays import Array, Image
from bcbench.preprocess.density import (
    OPTICAL_DENSITY,
    REFERENCE_MAX_CONCENTRATIONS,
    REFERENCE_STAIN_VECTORS,
    transform_optical_density,
)
from bcbench.preprocess.tiles import BLACK_THRESHOLD

_SAMPLE_PIXEL_COUNT = 2**14
_INVERSE_GOLDEN_RATIO = 0.6180339887498949
_MIN_TISSUE_DENSITY = 0.15
_MIN_TISSUE_PIXEL_COUNT = 50
_MIN_TISSUE_PROPORTION = 0.01
_MIN_DENSITY_STD = 0.05
_MIN_LAB_STD = 0.5
_MIN_STAIN_ANGLE = np.radians(3)
_MIN_STAIN_CONCENTRATION = 0.1


@dataclass(frozen=True)
class Macenko:
    """An image's two stains, as the extreme directions in the plane of its densities (Macenko et al., ISBI 2009).

    Attributes:
        stain_vectors: Shape (3, 2): the unit optical density vectors of haematoxylin and eosin.
        max_concentrations: The 99th percentile of each stain's concentration.
    """

    stain_vectors: Array
    max_concentrations: Array

    @classmethod
    def get_default_reference(cls) -> Self:
        """Return the reference that is used if `stain_reference` is not set."""
        return cls(REFERENCE_STAIN_VECTORS, REFERENCE_MAX_CONCENTRATIONS)

    @classmethod
    def estimate(cls, image: Image) -> Self | None:
        """Return the stains of `image`, or None if it does not show two distinct stains."""
        densities = OPTICAL_DENSITY.take(_sample_pixels(image))
        # Macenko's rule requires a minimum optical density in every channel. It finds almost no tissue in a bright scan
        # that saturates one channel, so fall back to the mean over the channels.
        is_dense_in_all_channels = densities.min(0) >= _MIN_TISSUE_DENSITY
        is_dense_on_average = densities.mean(0) >= _MIN_TISSUE_DENSITY
        is_saturated = is_dense_in_all_channels.sum() < is_dense_on_average.sum() / 10
        is_tissue = is_dense_on_average if is_saturated else is_dense_in_all_channels
        tissue_densities = densities.compress(is_tissue, axis=1)
        if not _has_enough_tissue(tissue_densities, densities.shape[1]):
            return None
        _, eigenvectors = np.linalg.eigh(np.cov(tissue_densities))
        plane = eigenvectors[:, 1:]  # the two principal axes, since `eigh` sorts in ascending order
        x, y = plane.T @ tissue_densities
        min_angle, max_angle = _compute_percentiles(np.arctan2(y, x), [1, 99])
        if not _MIN_STAIN_ANGLE < max_angle - min_angle < np.pi / 2:
            return None
        stain_vectors = plane @ np.array([np.cos([min_angle, max_angle]), np.sin([min_angle, max_angle])])
        stain_vectors = stain_vectors[:, np.argsort(-stain_vectors[0])]  # haematoxylin, which absorbs more red, first
        max_concentrations = _compute_percentiles(np.linalg.pinv(stain_vectors) @ densities, [99])[:, 0]
        if max_concentrations.min() > _MIN_STAIN_CONCENTRATION:
            return cls(stain_vectors, max_concentrations)
        return None

    def normalise(self, image: Image, reference: Self) -> Image:
        """Map `image`, which has these stains, to the stains of `reference`."""
        gains = reference.max_concentrations / self.max_concentrations
        return transform_optical_density(image, (reference.stain_vectors * gains) @ np.linalg.pinv(self.stain_vectors))


@dataclass(frozen=True)
class Reinhard:
    """An image's mean and standard deviation in each channel of CIELAB (after Reinhard et al., 2001)."""

    mean: Array
    std: Array

    @classmethod
    def get_default_reference(cls) -> Self:
        """Return the default reference: rounded statistics of tissue in the colours of Macenko's reference."""
        return cls(np.array([65.0, 18.0, -8.0]), np.array([18.0, 8.5, 6.5]))

    @classmethod
    def estimate(cls, image: Image) -> Self | None:
        """Return the statistics of `image`, or None if it shows no tissue or no colour."""
        pixels = _sample_pixels(image)
        densities = OPTICAL_DENSITY.take(pixels)
        tissue_densities = densities.compress(densities.max(0) >= _MIN_TISSUE_DENSITY, axis=1)
        if not _has_enough_tissue(tissue_densities, densities.shape[1]):
            return None
        lab = _convert_to_lab(np.ascontiguousarray(pixels.T)[None])[0].astype(float)
        std = lab.std(0)
        if std.min() > _MIN_LAB_STD:
            return cls(lab.mean(0), std)
        return None

    def normalise(self, image: Image, reference: Self) -> Image:
        """Map `image`, which has these statistics, to the statistics of `reference`."""
        gains = reference.std / self.std
        affine_map = np.column_stack([np.diag(gains), reference.mean - gains * self.mean])
        lab = cv2.transform(_convert_to_lab(image), affine_map)
        return cv2.convertScaleAbs(cv2.cvtColor(lab, cv2.COLOR_Lab2RGB), alpha=255)


StainEstimate = Macenko | Reinhard
STAIN_METHODS: dict[str, type[StainEstimate]] = {"macenko": Macenko, "reinhard": Reinhard}


def jitter_stains(image: Image, amount: float, rng: np.random.Generator) -> Image:
    """Replace each stain's concentration c by (1 + gain) * c + bias, both uniform in [-`amount`, `amount`]."""
    gains, biases = rng.uniform(-amount, amount, (2, 2))
    matrix = np.eye(3) + (REFERENCE_STAIN_VECTORS * gains) @ np.linalg.pinv(REFERENCE_STAIN_VECTORS)
    return transform_optical_density(image, matrix, REFERENCE_STAIN_VECTORS @ biases, intensity_reduction=0.5)


def _convert_to_lab(image: Image) -> Array:
    return cv2.cvtColor(image * np.float32(1 / 255), cv2.COLOR_RGB2Lab)


def _sample_pixels(image: Image) -> Array:
    """Return an evenly spaced sample of the pixels, without the black ones, of shape (3, pixel_count)."""
    pixels = image.reshape(-1, 3)
    if len(pixels) > _SAMPLE_PIXEL_COUNT:
        pixels = pixels.take(_compute_sample_indices(len(pixels)), axis=0)
    channels = np.ascontiguousarray(pixels.T)
    return channels.compress(channels.max(0) > BLACK_THRESHOLD, axis=1)


@lru_cache(maxsize=4)
def _compute_sample_indices(pixel_count: int) -> Array:
    # Steps of the golden ratio cover the image evenly. A fixed integer step could align with the image's columns.
    return np.sort((np.arange(_SAMPLE_PIXEL_COUNT) * _INVERSE_GOLDEN_RATIO % 1 * pixel_count).astype(int))


def _has_enough_tissue(tissue_densities: Array, pixel_count: int) -> bool:
    """Return whether the tissue pixels, out of `pixel_count`, are numerous and varied enough for an estimate."""
    if tissue_densities.shape[1] < max(_MIN_TISSUE_PIXEL_COUNT, _MIN_TISSUE_PROPORTION * pixel_count):
        return False
    return bool(tissue_densities.std(1).max() > _MIN_DENSITY_STD)


def _compute_percentiles(values: Array, percentiles: list[int]) -> Array:
    """Like `np.percentile(method="nearest")` along the last axis. NumPy's vectorised sort is faster at this size."""
    indices = np.round(np.array(percentiles) / 100 * (values.shape[-1] - 1)).astype(int)
    return np.sort(values)[..., indices]
