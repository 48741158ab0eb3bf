"""Synthetic images that resemble H&E-stained tissue, for `--demo`."""

import numpy as np

from bcbench.core.arrays import Image

# The optical density of haematoxylin and of eosin in red, green and blue (Ruifrok and Johnston 2001).
_STAIN_VECTORS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]])


def generate_tissue(
    rng: np.random.Generator, width: int, height: int, nucleus_coverage: float, stain_intensity: float = 1
) -> Image:
    """Return an image of dark nuclei on pink stroma with a sinusoidal texture, of shape (height, width, 3).

    Args:
        nucleus_coverage: The approximate proportion of the area that nuclei cover.
        stain_intensity: A factor on the concentrations of both stains.
    """
    y, x = np.mgrid[:height, :width]
    nuclei = np.zeros((height, width))
    radius = 2 + 3 * nucleus_coverage
    nucleus_count = rng.poisson(nucleus_coverage * width * height / (np.pi * radius**2))
    for row, column in rng.random((nucleus_count, 2)) * (height, width):
        window = np.s_[max(int(row) - 8, 0) : int(row) + 9, max(int(column) - 8, 0) : int(column) + 9]
        distance = np.hypot(y[window] - row, x[window] - column)
        nuclei[window] = np.maximum(nuclei[window], np.clip(radius - distance + 0.5, 0, 1))
    x_frequency, y_frequency, phase = rng.normal(0, 0.2, 3)
    stroma = (0.4 + 0.2 * np.sin(x_frequency * x + y_frequency * y + 10 * phase)) * (1 - 0.7 * nuclei)
    concentrations = np.dstack([0.05 + nuclei, stroma]) * stain_intensity * rng.lognormal(0, 0.1, (height, width, 2))
    return (255 * np.exp(-concentrations @ _STAIN_VECTORS)).astype(np.uint8)
