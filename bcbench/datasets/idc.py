"""The invasive ductal carcinoma (IDC) patch dataset."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bcbench.core.arrays import Array, Arrays
from bcbench.core.dataset import Dataset
from bcbench.core.errors import BcbenchError, format_truncated_list
from bcbench.core.source import Source
from bcbench.datasets.files import find_images, image_dataset
from bcbench.datasets.patients.groups import is_grouping_disabled

FULL_SIZE = 277_524

_FILE_NAME_PATTERN = re.compile(r"(?P<slide>.*?)_?x(?P<x>\d+)_y(?P<y>\d+)(_class(?P<label>[01]))?", re.IGNORECASE)


class Idc(Source):
    """50 x 50 patches of breast tissue, with invasive ductal carcinoma (class `1`) or without (class `0`).

    From Cruz-Roa et al. 2014, and Janowczyk and Madabhushi 2016. Patches are found at any depth as
    `PATIENT/0/NAME` and `PATIENT/1/NAME`. A patch that appears twice is read once, and edge patches are kept.
    """

    modality = "images"
    homepage = "https://www.kaggle.com/datasets/paultimothymooney/breast-histopathology-images"

    def read(self, path: Path) -> Dataset:
        if self.group is not None and not is_grouping_disabled(self.group):
            raise BcbenchError("IDC's groups are its patient directories. Remove `group`, or write `group: none`.")
        images = [tuple(file.split("/")) for file in find_images(path)]
        patches = [parts for parts in images if len(parts) >= 3 and parts[-2] in ("0", "1")]
        if not patches:
            raise BcbenchError(
                f"{path}: there are no IDC patches here. Give the directory that holds the patient directories, as in "
                "10253/0/10253_idx5_x1001_y1001_class0.png. Unpack an archive first."
            )
        other_images = sorted(set(images) - set(patches))
        misplaced_files = ["/".join(parts) for parts in other_images if "_class" in parts[-1].lower()]
        if misplaced_files:
            raise BcbenchError(
                f"{path}: {format_truncated_list(misplaced_files, 3)} is outside PATIENT/0 and PATIENT/1. "
                "Move or remove it."
            )
        # Sort by patient and file name, so that the directories above the patient's do not affect the order.
        # Of two copies of a patch, the one with the shorter path comes first.
        patches.sort(key=lambda parts: (parts[-3], parts[-1], len(parts)))
        files_by_patch = _deduplicate_patches(path, patches)
        dataset = _build_dataset(path, files_by_patch)
        repeat_count = len(patches) - len(files_by_patch)
        if repeat_count:
            dataset = dataset.with_notice(f"{repeat_count:,} patches appear twice, and are read once.")
        if other_images:
            dataset = dataset.with_notice(f"{len(other_images):,} images outside class directories are ignored.")
        return dataset

    def write_demo(self, directory: Path) -> Path:
        from PIL import Image

        rng = np.random.default_rng(0)
        for patient in range(101, 125):
            background_colour = rng.normal([228, 180, 208], 8)
            tumour_width = rng.integers(1, 3)  # in patches
            for x, y in np.ndindex(4, 4):
                label = int(x < tumour_width)
                file = directory / f"{patient}/{label}/{patient}_idx5_x{50 * x + 1}_y{50 * y + 1}_class{label}.png"
                file.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(_generate_patch(rng, background_colour, is_tumour=label == 1)).save(file)
        return directory


def _generate_patch(rng: np.random.Generator, background_colour: Array, is_tumour: bool) -> Array:
    """Return a 50 x 50 RGB image. A tumour has more nuclei, and larger ones."""
    mean_nucleus_count = 13 if is_tumour else 8
    mean_radius = 2.9 if is_tumour else 2.5
    rows, columns = np.mgrid[:50, :50]
    pixels = background_colour + rng.normal(0, 7, (50, 50, 1))
    for _ in range(rng.poisson(mean_nucleus_count)):
        distance = np.hypot(rows - rng.uniform(0, 50), columns - rng.uniform(0, 50))
        opacity = np.clip(rng.normal(mean_radius, 0.6) - distance, 0, 1)[..., None]
        pixels += opacity * (rng.normal([110, 70, 150], 15) - pixels)
    return pixels.clip(0, 255).astype(np.uint8)


def _deduplicate_patches(root: Path, patches: list[tuple[str, ...]]) -> dict[tuple[str, ...], str]:
    """Return the first relative path for each (patient, label, file name). `patches` holds path components."""
    files_by_patch: dict[tuple[str, ...], str] = {}
    for parts in patches:
        file = "/".join(parts)
        first_file = files_by_patch.setdefault(parts[-3:], file)
        if first_file != file and (root / first_file).read_bytes() != (root / file).read_bytes():
            raise BcbenchError(f"{root}: {first_file} and {file} name one patch, but differ. Remove the wrong one.")
    return files_by_patch


def _build_dataset(root: Path, files_by_patch: dict[tuple[str, ...], str]) -> Dataset:
    patients, labels, file_names = zip(*files_by_patch, strict=True)
    files = list(files_by_patch.values())
    matches = [_FILE_NAME_PATTERN.match(file_name) for file_name in file_names]
    for match, label, file in zip(matches, labels, files, strict=True):
        if match and match["label"] and match["label"] != label:
            raise BcbenchError(
                f"{root / file}: its name gives class {match['label']}, but its directory gives class {label}. "
                "Move or rename it."
            )
    meta = _build_coordinate_columns(matches, patients)
    return image_dataset(root, files, labels, groups=patients, meta=meta, classes=("0", "1"), full_size=FULL_SIZE)


def parse_patch_coordinates(paths: list[str]) -> Arrays:
    """Return the columns `slide`, `x` and `y`, or no columns unless all `paths` have file names in IDC's format."""
    matches = []
    slide_prefixes = []
    for path in paths:
        *directories, file_name = path.split("/")
        if directories and directories[-1] in ("0", "1"):  # a slide's patches may be in both class directories
            directories.pop()
        match = _FILE_NAME_PATTERN.match(file_name)
        matches.append(match)
        slide_prefixes.append("" if match and match["slide"] else "/".join(directories))
    return _build_coordinate_columns(matches, slide_prefixes)


def _build_coordinate_columns(matches: list[re.Match[str] | None], slide_prefixes: Sequence[str]) -> Arrays:
    valid_matches = [match for match in matches if match]
    if len(valid_matches) < len(matches):
        return {}
    slides = [f"{prefix}/{match['slide']}" for prefix, match in zip(slide_prefixes, valid_matches, strict=True)]
    positions = {axis: np.array([float(match[axis]) for match in valid_matches]) for axis in "xy"}
    return {"slide": np.array(slides)} | positions
