"""Recognises an image dataset and infers its settings, for `bcbench init`."""

import re
from pathlib import Path
from typing import Any

from bcbench.core.errors import BcbenchError
from bcbench.datasets import breakhis
from bcbench.datasets.files import IMAGE_EXTENSIONS, find_images
from bcbench.datasets.images.grouping import select_image_grouping
from bcbench.datasets.images.image_list import ImageList
from bcbench.datasets.images.source import ImageSource
from bcbench.datasets.images.table import find_image_column, read_table_cells
from bcbench.datasets.images.user_split import find_user_split
from bcbench.datasets.patients.groups import extract_groups
from bcbench.datasets.patients.selection import format_grouping
from bcbench.datasets.problems import DataError

_FILE_NAME_PATTERNS_BY_SOURCE = {
    "breakhis": breakhis.FILE_NAME_PATTERN,
    "idc": re.compile(r"_idx5_x\d+_y\d+_class[01]\.\w+$", re.IGNORECASE),
    "bach": re.compile(r"(^|/)(n|b|is|iv)\d{3}\.\w+$", re.IGNORECASE),
}
_TABLE_EXTENSIONS = (".csv", ".tsv", ".xlsx", ".parquet")
_MAX_LIST_COLUMN_COUNT = 3
"""A table with more columns is assumed to hold measurements if its image names are bare numbers."""


def guess_settings(path: Path, label: str | None = None) -> dict[str, Any] | None:
    """Return the spec entry of the image dataset at `path`, or None if `path` is not an image dataset.

    The entry has a `path` key only if that differs from the argument, as for a table inside the directory.
    """
    entry: dict[str, Any] = {"source": "images"}
    if path.is_dir():
        image_paths = find_images(path)
        if not image_paths:
            return None
        published_source = _detect_published_source(image_paths)
        if published_source == "breakhis" and label:
            return {"source": published_source, "label": label}
        if published_source:
            return {"source": published_source}
        # Prefer a table to the directory names, since it can also give patients.
        table_files = _find_image_tables(path)
        if len(table_files) == 1:
            path = table_files[0]
            entry["path"] = path
    elif not _is_image_table(path):
        return None
    images = ImageSource(label=label).list_samples(path)
    entry["label"] = images.label_setting
    try:
        grouping = select_image_grouping(images)
    except DataError as error:
        [problem] = error.problems
        if not problem.is_safe:
            raise
        group = problem.fix["group"]
        is_path_pattern = isinstance(group, dict) and "column" not in group
        entry["group"] = "none" if is_path_pattern and _repeats_names_across_sets(images, group["pattern"]) else group
    else:
        if grouping is not None:
            entry["group"] = format_grouping(grouping)
    return entry


def _repeats_names_across_sets(images: ImageList, pattern: str) -> bool:
    """Return whether `pattern` only matches entire file names, in training and test sets that reuse file numbers."""
    stems = [Path(path).stem for path in images.paths.tolist()]
    return find_user_split(images.meta) is not None and extract_groups(images.paths, pattern).tolist() == stems


def _detect_published_source(image_paths: list[str]) -> str | None:
    """Return the kind of the source whose file name pattern matches more than half of `image_paths`."""
    for source, pattern in _FILE_NAME_PATTERNS_BY_SOURCE.items():
        matches = [match for match in map(pattern.search, image_paths) if match]
        if 2 * len(matches) <= len(image_paths):
            continue
        # Other datasets may have names such as b001 and n001, but only BACH has all four prefixes.
        if source != "bach" or len({match[2].lower() for match in matches}) == 4:
            return source
    return None


def _find_image_tables(directory: Path) -> list[Path]:
    return [
        file
        for file in sorted(directory.iterdir())
        if file.suffix.lower() in _TABLE_EXTENSIONS and not file.name.startswith((".", "~")) and _is_image_table(file)
    ]


def _is_image_table(file: Path) -> bool:
    """Return whether `file` is a table with a column of image paths, and the first path resolves to a file.

    The column alone is not enough, because a table of measurements may name the image that each row came from.
    """
    try:
        cells = read_table_cells(file, ImageSource())
        first_path = cells.get_text(find_image_column(cells, ImageSource()))[0].replace("\\", "/")
    except BcbenchError:
        return False
    name = first_path.rpartition("/")[2].lower()
    if name.endswith(IMAGE_EXTENSIONS) and (file.parent / first_path).is_file():
        return True
    # A table of measurements may have an `id` that equals the name of some unrelated image, such as 1.png.
    if not name.endswith(IMAGE_EXTENSIONS) and len(cells.names) > _MAX_LIST_COLUMN_COUNT and name.isdecimal():
        return False
    file_names = (path.rpartition("/")[2].lower() for path in find_images(file.parent))
    return any(name in (file_name, file_name.rpartition(".")[0]) for file_name in file_names)
