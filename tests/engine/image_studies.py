"""A small image dataset for tests of the engine."""

import numpy as np
from PIL import Image

from bcbench.datasets.tissue import generate_tissue

IMAGE_COUNT = 18


def write_image_dataset(directory):
    """Write `IMAGE_COUNT` synthetic 64 x 64 images of two classes, and return their dataset entry."""
    rng = np.random.default_rng(0)
    for index in range(IMAGE_COUNT):
        label, nucleus_density = [("benign", 0.25), ("malignant", 0.3)][index % 2]
        (directory / label).mkdir(parents=True, exist_ok=True)
        image = generate_tissue(rng, 64, 64, nucleus_density, rng.lognormal(0, 0.1))
        Image.fromarray(image).save(directory / label / f"{index}.png")
    return {"source": "images", "path": str(directory)}
