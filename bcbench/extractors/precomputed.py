"""Features that were computed outside bcbench."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import ClassVar

import numpy as np
from pydantic import Field

from bcbench.core.arrays import Array, Arrays
from bcbench.core.dataset import Dataset
from bcbench.core.errors import BcbenchError, SettingError, format_truncated_list, suggest_option
from bcbench.core.extractor import Extractor
from bcbench.core.settings import Name, OneOrMany, SpecPath, match_case_insensitive
from bcbench.core.text import read_text
from bcbench.datasets.files import IMAGE_EXTENSIONS
from bcbench.datasets.target_leakage import find_label_copies
from bcbench.extractors.feature_files import read_feature_file

_ID_NAMES = ("sample", "samples", "id", "ids", "sample_id", "sample_ids", "path", "paths", "file", "filename")


class Precomputed(Extractor):
    """Features from a NumPy, Parquet or HDF5 file, joined to the samples by id.

    bcbench cannot know which samples were used to fit these features, so the leakage audit marks the models that use
    them as not audited.
    """

    reads: ClassVar = "samples"

    path: SpecPath = Field(description="A .npz, .npy, .parquet or .h5 file, with a row for each sample.")
    id: Name | None = Field(
        None,
        description="The array or column of ids. Default: the only one with a name such as `id`, `sample` or `path`, "
        "or else the only one that holds strings.",
    )
    ids: SpecPath | None = Field(None, description="Instead of `id`, a text file with one line for each row's id.")
    columns: OneOrMany[Name] | None = Field(
        None,
        min_length=1,
        description="The arrays or columns to use. Default: the only 2-D array, or else all numeric columns.",
    )

    @property
    def implementation(self) -> str:
        return f"the file {self.path.name}"

    def validate_settings(self) -> None:
        if self.id and self.ids:
            raise SettingError("`ids` already gives the ids. Remove either `id` or `ids`.", "id")

    def look_up_features(self, dataset: Dataset) -> Array:
        arrays = read_feature_file(self.path)
        row_ids = self._pop_row_ids(arrays)
        features = self._stack_features(arrays, len(row_ids))[_find_sample_rows(self.path, row_ids, dataset)]
        incomplete_samples = dataset.samples[~np.isfinite(features).all(1)]
        if len(incomplete_samples):
            raise BcbenchError(
                f"{self.path}: values are missing or infinite for {format_truncated_list(incomplete_samples)}. "
                "Replace them with finite numbers."
            )
        if self.columns is None:
            columns = {str(number): column for number, column in enumerate(features.T, 1)}
            leaking_columns = find_label_copies(replace(dataset, columns=columns))
            if leaking_columns:
                raise BcbenchError(
                    f"{self.path}: feature {format_truncated_list(leaking_columns)} almost determines the label. "
                    "Set `columns` to the features to use."
                )
        return features

    def _pop_row_ids(self, arrays: Arrays) -> list[str]:
        """Return the id of each row. An array of ids is removed from `arrays`, so that it is not used as a feature."""
        if self.ids:
            return [line.strip() for line in read_text(self.ids).splitlines() if line.strip()]
        column_names = [name for name, array in arrays.items() if array.ndim == 1]
        id_like_names = [name for name in column_names if name.lower() in _ID_NAMES]
        candidates = id_like_names or [name for name in column_names if arrays[name].dtype.kind in "US"]
        if self.id is None and len(candidates) != 1:
            if column_names:
                fix = f"Set `id` to one of: {format_truncated_list(candidates or column_names)}."
            else:
                fix = "Set `ids` to a text file with one id per line."
            raise BcbenchError(f"{self.path}: cannot determine which sample each row belongs to. {fix}")
        ids = arrays.pop(self._resolve_array_name(self.id, column_names) if self.id else candidates[0])
        if ids.dtype.kind == "f" and (ids == ids.round()).all():
            ids = ids.astype(int)
        return [(value.decode() if isinstance(value, bytes) else str(value)).strip() for value in ids.tolist()]

    def _stack_features(self, arrays: Arrays, id_count: int) -> Array:
        numeric_names = [name for name, array in arrays.items() if array.dtype.kind in "fiub" and array.ndim in (1, 2)]
        matrix_names = [name for name in numeric_names if arrays[name].ndim == 2]
        if self.columns is None and (len(matrix_names) > 1 or not numeric_names):
            raise BcbenchError(
                f"{self.path}: name the features with `columns`. The file contains: {format_truncated_list(arrays)}."
            )
        if self.columns:
            names = [self._resolve_array_name(name, numeric_names) for name in self.columns]
        else:
            names = matrix_names or numeric_names
        for name in names:
            row_count = len(arrays[name])
            if row_count != id_count:
                raise BcbenchError(
                    f'{self.path}: there are {row_count:,} rows and {id_count:,} ids. Give each row of "{name}" one id.'
                )
        features = np.column_stack([arrays[name] for name in names])
        return features.astype(np.result_type(features, np.float32), copy=False)

    def _resolve_array_name(self, raw_name: str, valid_names: list[str]) -> str:
        name = match_case_insensitive(raw_name, valid_names)
        if name not in valid_names:
            raise BcbenchError(
                f'{self.path}: there is no array or column "{raw_name}" of a suitable type and shape. '
                f"{suggest_option(raw_name, valid_names)}"
            )
        return str(name)


def _find_sample_rows(path: Path, row_ids: list[str], dataset: Dataset) -> Array:
    """Return the index in `row_ids` of each sample.

    An image's id may also have backslashes, or omit its directories and extension, if the match is still unique.
    """
    normalizers: list[Callable[[str], str]] = [str]
    if dataset.modality == "images":
        normalizers += [_normalize_separators, _get_image_stem]
    sample_ids = dataset.samples.tolist()
    if len(set(sample_ids)) < len(sample_ids):
        raise BcbenchError(f"{path}: the training and test sets have sample ids in common. Give each row a unique id.")
    for normalize_id in normalizers:
        row_keys = [normalize_id(row_id) for row_id in row_ids]
        sample_keys = [normalize_id(sample_id) for sample_id in sample_ids]
        key_counts = Counter(row_keys)
        if all(key_counts[key] == 1 for key in sample_keys) and len(set(sample_keys)) == len(sample_keys):
            row_by_key = {key: index for index, key in enumerate(row_keys)}
            return np.array([row_by_key[key] for key in sample_keys])
    id_counts = Counter(row_ids)
    duplicate_ids = [sample_id for sample_id in sample_ids if id_counts[sample_id] > 1]
    if duplicate_ids:
        raise BcbenchError(
            f"{path}: there are several rows for {format_truncated_list(duplicate_ids)}. Keep one for each sample."
        )
    missing_ids = [sample_id for sample_id in sample_ids if not id_counts[sample_id]]
    raise BcbenchError(
        f"{path}: there is no row for {format_truncated_list(missing_ids, 3)}; the file's first ids are "
        f"{format_truncated_list(row_ids[:2])}. Use the dataset's sample ids."
    )


def _normalize_separators(image_id: str) -> str:
    return image_id.replace("\\", "/")


def _get_image_stem(image_id: str) -> str:
    path = PurePosixPath(_normalize_separators(image_id))
    return path.stem if path.suffix.lower() in IMAGE_EXTENSIONS else path.name
