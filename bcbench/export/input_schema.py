"""Records what a model requires of new data: its training columns, and how the training data was read."""

from dataclasses import replace
from typing import Any

import numpy as np

from bcbench.core.arrays import Array
from bcbench.core.dataset import ColumnFormat, Dataset
from bcbench.datasets.images.source import ImageSource
from bcbench.datasets.normalization import is_not_missing, split_words
from bcbench.datasets.table.source import TableSource
from bcbench.engine.split_datasets import SplitDataset
from bcbench.export.manifest import InputSchema, TrainingColumn
from bcbench.pipeline.fitted import Pipeline

FILE_FORMAT_SETTINGS = {"encoding", "decimal", "header", "transpose", "merge_rows"}
"""The source settings that apply to new data only if its file extension is that of the training data."""
_CONTENT_SETTINGS = {"missing", "day_first", "image", "slide", "x", "y", "group"}
_MAX_CATEGORY_COUNT = 1000


def build_input_schema(pipeline: Pipeline, split_dataset: SplitDataset) -> InputSchema:
    """Return the schema of the training data in `split_dataset`, with only the columns that `pipeline` reads."""
    dataset = split_dataset.loaded.dataset
    source = split_dataset.loaded.source
    columns = {name: describe_column(dataset, name) for name in list_used_columns(pipeline, dataset)}
    settings: dict[str, Any] = {}
    if isinstance(source, TableSource | ImageSource):  # another source may give these names other meanings
        settings = source.model_dump(mode="json", include=FILE_FORMAT_SETTINGS | _CONTENT_SETTINGS, exclude_none=True)
    if settings.get("missing"):  # new data may lack the columns that the model does not read
        settings["missing"] = _restrict_missing_values(settings["missing"], list(columns))
    if "group" not in settings:
        group_column = _find_meta_column(dataset, dataset.groups)
        if group_column:
            settings["group"] = group_column
    return InputSchema(
        modality=dataset.modality,
        columns=columns,
        id_column=_find_meta_column(dataset, dataset.samples) if columns else None,
        suffix=split_dataset.loaded.origin[1].suffix.lower(),
        settings=settings,
    )


def list_used_columns(pipeline: Pipeline, dataset: Dataset) -> list[str]:
    """Return the names of the columns that `pipeline` reads, in the order of `dataset`."""
    used_names = {name for item in pipeline.extractors.values() for name in item.extractor.list_used_columns(dataset)}
    return [name for name in dataset.columns if name in used_names]


def describe_column(dataset: Dataset, name: str) -> TrainingColumn:
    """Return what a model records about its training column `name`."""
    values = dataset.columns[name]
    known_values = values[is_not_missing(values)]
    if values.dtype.kind != "f":
        categories, counts = np.unique(known_values, return_counts=True)
        frequent_categories = categories[np.argsort(-counts, kind="stable")[:_MAX_CATEGORY_COUNT]]
        return TrainingColumn(kind="categories", categories=frequent_categories.tolist())
    value_range = (float(known_values.min()), float(known_values.max())) if len(known_values) else None
    column_format = replace(dataset.formats.get(name, ColumnFormat()), value_range=value_range)
    return TrainingColumn(kind="dates" if name in dataset.dates else "numbers", format=column_format)


def _find_meta_column(dataset: Dataset, values: Array | None) -> str | None:
    if values is None:
        return None
    return next((name for name, column in dataset.meta.items() if np.array_equal(column, values)), None)


def _restrict_missing_values(missing: list[Any], column_names: list[str]) -> list[Any]:
    """Remove from a `missing` setting the entries for columns other than `column_names`."""
    normalized_names = [split_words(name) for name in column_names]
    return [
        {name: values for name, values in item.items() if name.isdecimal() or split_words(name) in normalized_names}
        if isinstance(item, dict)
        else item
        for item in missing
    ]
