"""Helpers that several of the backbone's test modules share."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from bcbench.extractors.backbone import Backbone

IMAGENET_NORMALISATION = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


class SavedModel(NamedTuple):
    model: torch.nn.Module
    weights_file: Path


def extract_features(images, **settings):
    """Return the features of a frozen backbone, in float32 unless `settings` has a `precision`."""
    backbone = Backbone(**{"precision": "float32"} | settings)
    return np.stack(list(backbone.describe(iter(images))))


def normalise_images(images, normalisation):
    """Return a network's input for `images`, without using bcbench. `normalisation` has "mean" and "std"."""
    pixels = (np.stack(images) / 255 - normalisation["mean"]) / normalisation["std"]
    return torch.tensor(pixels).float().permute(0, 3, 1, 2)


def write_coloured_patients(directory, patient_count=40, images_per_patient=4):
    """Write a dataset, and return its spec entry. Each patient has a random colour, which is unrelated to the label."""
    rng = np.random.default_rng(0)
    for patient, colour in enumerate(rng.integers(20, 235, (patient_count, 3))):
        class_directory = directory / "images" / ("yes" if patient % 2 else "no")
        class_directory.mkdir(parents=True, exist_ok=True)
        for index in range(images_per_patient):
            image = (colour + rng.integers(-4, 5, (32, 32, 3))).astype(np.uint8)
            Image.fromarray(image).save(class_directory / f"patient{patient}_{index}.png")
    return {"source": "images", "path": str(directory / "images")}


def make_resnet_spec(random_models, **overrides):
    """Return the spec entry of a tiny ResNet with random weights."""
    weights_file = random_models("test_resnet").weights_file
    return {"kind": "backbone", "model": "test_resnet", "weights": str(weights_file), "size": 32} | overrides
