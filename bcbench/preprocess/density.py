"""Linear transforms of optical density, in which the stains' contributions are additive (the Beer-Lambert law)."""

import cv2
import numpy as np
from numba import njit

from bcbench.core.arrays import Array, Image

BACKGROUND_INTENSITY = 240
"""The intensity of a slide where it has no tissue."""

OPTICAL_DENSITY = -np.log((np.arange(256) + 1) / BACKGROUND_INTENSITY)
"""The optical density of each 8-bit intensity."""

REFERENCE_STAIN_VECTORS = np.array([[0.5626, 0.2159], [0.7201, 0.8012], [0.4062, 0.5581]])
"""The red, green and blue densities (rows) of haematoxylin and eosin (columns) in the standard Macenko reference."""

REFERENCE_MAX_CONCENTRATIONS = np.array([1.9705, 1.0308])
"""The 99th percentile of each stain's concentration in that reference."""

_OPTICAL_DENSITY_FLOAT32 = OPTICAL_DENSITY.astype(np.float32)
_UNMIXING_MATRIX = 50 * np.column_stack([np.linalg.pinv(REFERENCE_STAIN_VECTORS), np.ones(2)])
"""The affine map from a pixel's densities to 50 * (concentration + 1)."""


def transform_optical_density(
    image: Image, matrix: Array, offset: Array | float = 0.0, intensity_reduction: float = 0.0
) -> Image:
    """Return the image in which each pixel's optical density d is replaced by `matrix @ d + offset`.

    Args:
        image: RGB, of shape (height, width, 3).
        matrix: Shape (3, 3).
        offset: A scalar, or shape (3,).
        intensity_reduction: Subtracted from each intensity before it is rounded down. A value of 0.5 cancels the 1
            that `OPTICAL_DENSITY` adds, and rounds to the nearest integer.
    """
    # exp(-sum of terms) is a product of one factor per input channel, and each factor has only 256 values.
    factors = np.ascontiguousarray(np.exp(-OPTICAL_DENSITY[None, :, None] * matrix.T[:, None, :]))
    factors[0] *= BACKGROUND_INTENSITY * np.exp(-offset)
    pixels = np.ascontiguousarray(image).reshape(-1, 3)
    return _multiply_factors(pixels, factors, intensity_reduction).reshape(image.shape)


def compute_stain_concentrations(image: Image) -> Array:
    """Return the concentrations of the two reference stains, as uint8 of shape (height, width, 2).

    The values 0 to 255 represent concentrations of -1 to 4.1.
    """
    concentrations = cv2.transform(cv2.LUT(image, _OPTICAL_DENSITY_FLOAT32), _UNMIXING_MATRIX)
    return cv2.convertScaleAbs(np.maximum(concentrations, 0, out=concentrations))


@njit(cache=True)
def _multiply_factors(pixels: Array, factors: Array, intensity_reduction: float) -> Array:
    """Evaluate I = I0 exp(-density) as the product over input channels c of `factors[c, pixel[c], output channel]`."""
    output = np.empty(pixels.shape, np.uint8)
    for i in range(len(pixels)):
        red = pixels[i, 0]
        green = pixels[i, 1]
        blue = pixels[i, 2]
        for channel in range(3):
            intensity = factors[0, red, channel] * factors[1, green, channel] * factors[2, blue, channel]
            output[i, channel] = int(min(intensity - intensity_reduction, 255.0))
    return output
