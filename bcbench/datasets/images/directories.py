"""Lists images whose class is the name of a parent directory."""

from collections import Counter
from pathlib import Path

import numpy as np

from bcbench.core.errors import BcbenchError, format_truncated_list
from bcbench.datasets.column_names import is_patient_name
from bcbench.datasets.files import describe_skipped_paths, scan_directory
from bcbench.datasets.images.image_list import ImageList
from bcbench.datasets.images.masks import find_masks
from bcbench.datasets.images.user_split import are_set_names
from bcbench.datasets.normalization import format_count, normalize_value, sort_naturally
from bcbench.datasets.positive import is_recognized_class_name

_MAX_NESTED_CLASS_COUNT = 20

_Directories = set[tuple[str, ...]]
"""The path components of each directory that contains images. A level is an index into those components."""


def read_class_directories(root: Path, label: str | None) -> ImageList:
    """List the images under `root`. Each directory level also becomes a `meta` column: `folder1`, `folder2` and so on.

    `label` is the depth of the class directories, from 1, or None to infer it.
    """
    image_paths, skipped_paths = scan_directory(root)
    mask_paths = dict.fromkeys(find_masks(image_paths))
    parents_by_path = {path: tuple(path.split("/")[:-1]) for path in image_paths if path not in mask_paths}
    directories = set(parents_by_path.values()) - {()}
    if not directories:
        contents = "images, but no subdirectories of images" if parents_by_path else "no images"
        raise BcbenchError(
            f"{root}: there are {contents} here. Put each class in a directory, or give a table of paths and labels."
        )
    max_depth = max(map(len, directories))
    if label is not None and label not in map(str, range(1, max_depth + 1)):
        raise BcbenchError(f"label: give the depth of the class directories, from 1 to {max_depth}, not {label}.")
    class_level = _infer_class_level(root, directories) if label is None else int(label) - 1
    paths = [path for path, parents in parents_by_path.items() if len(parents) > class_level]
    sample_parents = [parents_by_path[path] for path in paths]
    meta = {
        f"folder{level + 1}": np.array([parents[level] if level < len(parents) else "" for parents in sample_parents])
        for level in range(max_depth)
    }
    # train/Benign and test/benign are the same class.
    directory_names, name_indices = np.unique(meta[f"folder{class_level + 1}"], return_inverse=True)
    first_spellings: dict[str, str] = {}
    class_names = [first_spellings.setdefault(normalize_value(name), name) for name in directory_names.tolist()]
    labels = np.array(class_names)[name_indices]

    notices = [f"the classes are the directories {format_truncated_list(sort_naturally(first_spellings.values()), 8)}."]
    unlabelled_paths = [path for path, parents in parents_by_path.items() if len(parents) <= class_level]
    if unlabelled_paths:
        notices.append(
            f"left out {format_count(len(unlabelled_paths), 'image')} outside the class directories: "
            f"{format_truncated_list(unlabelled_paths, 3)}."
        )
    if mask_paths:
        notices.append(
            f"left out {format_count(len(mask_paths), 'segmentation mask')}: {format_truncated_list(mask_paths, 3)}."
        )
    notices += describe_skipped_paths(skipped_paths)
    return ImageList(root, np.array(paths), labels, str(class_level + 1), meta, tuple(notices))


def _infer_class_level(root: Path, directories: _Directories) -> int:
    """Return the level of the class directories.

    The candidates are the first level that divides the images, and each deeper level whose few names repeat under it,
    as in patient/class. After removing those named like patients, choose the only one with recognised class names, or
    else the only one left.
    """
    max_depth = max(map(len, directories))
    names_by_level = [{parts[level] for parts in directories if len(parts) > level} for level in range(max_depth)]
    dividing_levels = [
        level for level, names in enumerate(names_by_level) if len(names) > 1 and not are_set_names(names)
    ]
    if not dividing_levels:
        raise BcbenchError(f"{root}: the images are not divided into classes. Put each class in its own directory.")
    first_level, *deeper_levels = dividing_levels
    candidate_levels = [first_level] + [
        level
        for level in deeper_levels
        if len(names_by_level[level]) <= _MAX_NESTED_CLASS_COUNT and _has_repeated_name(directories, first_level, level)
    ]
    non_patient_levels = [level for level in candidate_levels if not _are_patient_names(names_by_level[level])]
    recognised_levels = [level for level in non_patient_levels if _are_class_names(names_by_level[level])]
    if len(recognised_levels) == 1:
        return recognised_levels[0]
    if len(non_patient_levels) == 1:
        return non_patient_levels[0]
    options = [
        f"\n  label: {level + 1}   # {format_truncated_list(sort_naturally(names_by_level[level]))}"
        for level in candidate_levels
    ]
    raise BcbenchError(
        f"{root}: it is unclear which directories are the classes. Give a table of paths and labels as `path`, "
        f"or add a line to the dataset (for `init`, --label):{''.join(options)}"
    )


def _has_repeated_name(directories: _Directories, outer_level: int, inner_level: int) -> bool:
    """Return whether a name at `inner_level` occurs under several names at `outer_level`."""
    pairs = {
        (normalize_value(parts[outer_level]), normalize_value(parts[inner_level]))
        for parts in directories
        if len(parts) > inner_level
    }
    return max(Counter(inner_name for _, inner_name in pairs).values()) > 1


def _are_class_names(names: set[str]) -> bool:
    return names == {"0", "1"} or any(map(is_recognized_class_name, names))


def _are_patient_names(names: set[str]) -> bool:
    """Return whether every name is a word for a patient followed by a number, such as `case12`."""
    return all(is_patient_name(name.rstrip("0123456789") + " id") and name[-1].isdigit() for name in names)
