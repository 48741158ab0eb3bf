"""Reads new, unlabelled data in the same way as a model's training data."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bcbench.core.arrays import Array, Arrays
from bcbench.core.dataset import Dataset
from bcbench.core.errors import BcbenchError, format_truncated_list
from bcbench.core.source import GroupPattern
from bcbench.datasets.files import IMAGE_EXTENSIONS, describe_skipped_paths, scan_directory
from bcbench.datasets.idc import parse_patch_coordinates
from bcbench.datasets.images.source import ImageSource
from bcbench.datasets.images.table import list_images
from bcbench.datasets.normalization import normalize_value
from bcbench.datasets.patients.groups import extract_groups
from bcbench.datasets.table.cells import read_frame_cells
from bcbench.datasets.table.source import TableSource
from bcbench.export.input_schema import FILE_FORMAT_SETTINGS
from bcbench.export.manifest import InputSchema
from bcbench.export.table_inputs import parse_samples
from bcbench.spec.document import Document

_MAX_HEADER_HINT_COUNT = 20
"""The maximum number of training column names that the table reader uses to locate the header row."""


def read_inputs(
    schema: InputSchema, data: str | Path | pd.DataFrame, overrides: Mapping[str, Any], requires_groups: bool
) -> Dataset:
    """Return `data` as unlabelled samples.

    Args:
        data: A DataFrame, or the path of a table, an image, a directory of images or a table of image paths.
        overrides: Source settings that take precedence over those in `schema`.
        requires_groups: Whether each sample must have a patient.
    """
    path = None if hasattr(data, "columns") else _resolve_path(data)
    source = _build_source(schema, path, overrides)
    if isinstance(source, ImageSource):
        dataset = _read_images(path, source)
    elif path is None:
        dataset = parse_samples(schema, read_frame_cells(data), source)
    else:
        dataset = _read_table_file(schema, path, source)
    return _assign_groups(dataset, source.group) if requires_groups else dataset


def _resolve_path(data: object) -> Path:
    if not isinstance(data, str | Path) or not Path(data).expanduser().exists():
        raise BcbenchError(f"{str(data)[:200]}: there is no such file or directory. Give a path, or a DataFrame.")
    return Path(data).expanduser()


def _build_source(schema: InputSchema, path: Path | None, overrides: Mapping[str, Any]) -> TableSource | ImageSource:
    settings = schema.settings
    if path is None or path.suffix.lower() != schema.suffix:
        settings = {name: value for name, value in settings.items() if name not in FILE_FORMAT_SETTINGS}
    with Document("--set", Path()).locate_errors():
        if schema.modality == "images":
            return ImageSource.model_validate({**settings, **overrides})
        return TableSource.model_validate({"label": "", **settings, **overrides})


def _is_image_or_directory(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in IMAGE_EXTENSIONS


def _read_table_file(schema: InputSchema, path: Path, source: TableSource) -> Dataset:
    if _is_image_or_directory(path):
        raise BcbenchError(
            f"{path}: this model takes a table. Give a file with {format_truncated_list(schema.columns)}."
        )
    # `transpose=None` would let the reader infer the orientation.
    file_source = source.model_copy(update={"transpose": bool(source.transpose)})
    cells = file_source.read_cells(path, list(schema.columns)[:_MAX_HEADER_HINT_COUNT])
    return parse_samples(schema, cells, source)


def _read_images(path: Path | None, source: ImageSource) -> Dataset:
    if path is None:
        raise BcbenchError(
            "this model takes images, not a DataFrame. Give an image, a directory of images, or a table file of paths."
        )
    if not _is_image_or_directory(path):
        return _make_image_dataset(source.root or path.parent, *list_images(path, source))
    if not path.is_dir():
        return _make_image_dataset(path.parent, np.array([path.name]), {})
    names, skipped_paths = scan_directory(path)
    if not names:
        raise BcbenchError(f"{path}: there are no images in this directory. Check the path.")
    dataset = _make_image_dataset(path, np.array(names), {})
    return replace(dataset, notices=tuple(describe_skipped_paths(skipped_paths)))


def _make_image_dataset(root: Path, names: Array, meta: Arrays) -> Dataset:
    files = np.array([str(root / name) for name in names.tolist()])
    return Dataset(names, np.full(len(names), ""), files=files, meta=parse_patch_coordinates(names.tolist()) | meta)


def _assign_groups(dataset: Dataset, group: GroupPattern | str | None) -> Dataset:
    if not isinstance(group, GroupPattern):
        group = GroupPattern(column=group)
    values = None
    if group.column:
        values = dataset.meta.get(group.column)
    elif group.pattern:
        values = dataset.samples
    if values is None or (values == "").any():
        raise BcbenchError(
            "this model predicts for whole patients, so each sample needs a patient id. Add --set group=COLUMN or, "
            "to take the id from a path, --set 'group={pattern: REGEX}'."
        )
    groups = extract_groups(values, group.pattern) if group.pattern else values
    # Ids that are equal after normalisation refer to one patient. Use the first spelling as that patient's id.
    first_spellings: dict[str, str] = {}
    group_names = [first_spellings.setdefault(normalize_value(name), name) for name in groups.tolist()]
    return replace(dataset, groups=np.array(group_names))
