"""Model metadata that is available without loading a model: aliases, cost estimates and digests of weights files."""

from pathlib import Path
from typing import Any

from bcbench.core.errors import BcbenchError
from bcbench.core.user_files import hash_file

DEMO_STAGE_COUNT = 3
"""The number of stages of the network that `--demo` uses."""

_IMAGENET_NORMALISATION = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_OPTIMUS_SETTINGS = {
    "options": {"init_values": 1e-5},
    "size": 224,
    "mean": (0.707223, 0.578729, 0.703617),
    "std": (0.211883, 0.230117, 0.177517),
}

MODEL_ALIASES: dict[str, dict[str, Any]] = {
    "dinov2": {"model": "vit_small_patch14_dinov2.lvd142m", "size": 224},
    "phikon": {"model": "hf-hub:owkin/phikon"},
    "phikon-v2": {"model": "hf-hub:owkin/phikon-v2"},
    "uni": {"model": "hf-hub:MahmoodLab/UNI", "options": {"init_values": 1e-5}, "size": 224, **_IMAGENET_NORMALISATION},
    "h-optimus": {"model": "hf-hub:bioptimus/H-optimus-0", **_OPTIMUS_SETTINGS},
    "h-optimus-0": {"model": "hf-hub:bioptimus/H-optimus-0", **_OPTIMUS_SETTINGS},
    "h-optimus-1": {"model": "hf-hub:bioptimus/H-optimus-1", **_OPTIMUS_SETTINGS},
}
"""The settings that each short value of `model` expands to."""

# (substring of the model name, billions of multiply-adds at 224x224, default input side). The first match is used.
# Depthwise convolutions run far below a CPU's peak rate, so the counts of mobile networks are inflated accordingly.
_MODEL_COSTS = [
    ("optimus", 300, 224),
    ("mahmoodlab/uni", 62, 224),
    ("phikon-v2", 62, 224),
    ("small_patch14", 7.5, 518),
    ("dinov2-small", 7.5, 224),
    ("base_patch14", 23, 518),
    ("large_patch14", 81, 518),
    ("giant", 300, 518),
    ("vit_tiny", 1.3, 224),
    ("vit_small", 4.6, 224),
    ("vit_l", 62, 224),
    ("vit", 18, 224),
    ("phikon", 18, 224),
    ("inception_resnet", 7.4, 299),
    ("inception", 3.2, 299),
    ("xception", 5, 299),
    ("vgg", 17, 224),
    ("resnet18", 1.8, 224),
    ("resnet1", 10, 224),
    ("densenet", 5, 224),
    ("efficientnet_b0", 1.2, 224),
    ("mobilenet", 0.7, 224),
    ("shufflenet", 0.4, 224),
    ("squeezenet", 0.5, 224),
    ("", 4.5, 224),
]
_GIGA_OPERATIONS_PER_SECOND = {"float32": 45, "bfloat16": 170}

_MODEL_FILE_SUFFIXES = (".json", ".safetensors", ".bin", ".pth", ".pt")


def estimate_forward_seconds(model_name: str, input_size: tuple[int, int] | None, precision: str) -> float:
    """Return the estimated time of a forward pass over one image, on one core of a recent CPU.

    `input_size` is (width, height), or None for the model's default.
    """
    giga_operations, default_side = next(
        (cost, side) for substring, cost, side in _MODEL_COSTS if substring in model_name.lower()
    )
    width, height = input_size or (default_side, default_side)
    return giga_operations * width * height / 224**2 / _GIGA_OPERATIONS_PER_SECOND[precision]


def hash_weights(path: Path) -> list[str]:
    """Return the digest of a weights file or, for a directory, those of its configuration and weights files."""
    try:
        files = [path]
        if path.is_dir():
            files = sorted(file for file in path.iterdir() if file.suffix in _MODEL_FILE_SUFFIXES)
        return [hash_file(file) for file in files]
    except OSError as error:
        raise BcbenchError(f"{path}: {error.strerror}. Check the backbone's `weights`.") from error
