"""Parses formats whose columns have types: Parquet, SPSS, Stata, SAS and a DataFrame. Numbers stay numbers."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bcbench.core.errors import BcbenchError
from bcbench.datasets.normalization import normalize_value
from bcbench.datasets.table.parsing.grid import ArrowColumn, Grid, check_cell_count, convert_to_text

STATISTICS_READERS = {
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".dta": "read_dta",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}
"""pyreadstat's function for each extension."""


def read_parquet(path: Path) -> Grid:
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            check_cell_count(path, file.metadata.num_rows * file.metadata.num_columns)
            table = file.read()
    except (OSError, pa.ArrowException) as error:
        raise BcbenchError(f"{path}: this is not a readable Parquet file ({error}). Save it again.") from error
    return _convert_columns(path, table.column_names, table.columns)


def read_statistics_file(path: Path, encoding: str | None) -> Grid:
    """Read an SPSS, Stata or SAS file. User-defined missing values become null.

    A variable whose values all have value labels is categorical.
    """
    import pyreadstat

    read_file = getattr(pyreadstat, STATISTICS_READERS[path.suffix.lower()])
    options = {"encoding": encoding} if encoding else {}
    try:
        _, metadata = read_file(path, metadataonly=True, **options)
        check_cell_count(path, (metadata.number_rows or 0) * metadata.number_columns)
        frame, metadata = read_file(path, **options)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, TypeError) as error:
        raise BcbenchError(f"{path}: this is not a readable {path.suffix} file ({error}). Save it as CSV.") from error
    value_labels = {}
    for name, labels_by_code in metadata.variable_value_labels.items():
        if frame[name].dropna().isin(list(labels_by_code)).all():
            frame[name] = frame[name].map(labels_by_code).astype("category")
            value_labels[frame.columns.get_loc(name)] = {
                normalize_value(code): str(label).strip() for code, label in labels_by_code.items()
            }
    return replace(convert_frame(frame, path), value_labels=value_labels)


def convert_frame(frame: Any, source_name: object) -> Grid:
    """Return the grid of a pandas DataFrame. A named index counts as a column."""
    index_names = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if index_names:
        frame = frame.reset_index(index_names)
    columns = []
    mixed_indices = set()
    for index, (_, series) in enumerate(frame.items()):
        try:
            columns.append(pa.array(series, from_pandas=True))
        except pa.ArrowException, OverflowError:  # the column mixes types, such as numbers and text
            columns.append(pa.array(series.astype("string"), from_pandas=True))
            if any(isinstance(value, float) and value % 1 > 0 for value in series):
                mixed_indices.add(index)
    return _convert_columns(source_name, [str(name) for name in frame.columns], columns, frozenset(mixed_indices))


def _convert_columns(
    source_name: object,
    names: list[str],
    columns: list[ArrowColumn],
    decimal_point_indices: frozenset[int] = frozenset(),
) -> Grid:
    return Grid(
        [_convert_column(source_name, name, column) for name, column in zip(names, columns, strict=True)],
        np.arange(1, len(columns[0]) + 1 if columns else 1),
        names=names,
        categorical_indices=frozenset(
            index for index, column in enumerate(columns) if pa.types.is_dictionary(column.type)
        ),
        decimal_point_indices=decimal_point_indices,
    )


def _convert_column(source_name: object, name: str, column: ArrowColumn) -> ArrowColumn:
    column_type = column.type
    if pa.types.is_duration(column_type):
        ticks_per_day = np.timedelta64(1, "D") / np.timedelta64(1, column_type.unit)
        return pc.divide(column.cast(pa.int64()).cast(pa.float64(), safe=False), ticks_per_day)
    if pa.types.is_decimal(column_type) or pa.types.is_float16(column_type):
        return column.cast(pa.float64())
    if pa.types.is_floating(column_type) or pa.types.is_integer(column_type):
        return column
    if pa.types.is_timestamp(column_type) or pa.types.is_date(column_type):
        return column
    try:
        return pc.utf8_trim_whitespace(convert_to_text(column).fill_null(""))
    except pa.ArrowException as error:
        raise BcbenchError(
            f'{source_name}: column "{name}" holds {column_type}, not single values. Remove it.'
        ) from error
