"""Tables with a column for each sample, as gene expression matrices have."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bcbench.core.errors import BcbenchError
from bcbench.datasets.normalization import parse_number
from bcbench.datasets.table.parsing.grid import (
    ArrowColumn,
    Grid,
    concatenate_columns,
    convert_to_text,
    is_text,
    mask_non_empty,
)
from bcbench.datasets.table.parsing.layout import MAX_MARGIN_ROW_COUNT, MIN_DENSE_FRACTION, align_names, get_rows

_MIN_SAMPLE_COUNT = 6


def is_transposed(grid: Grid, label: str) -> bool:
    """Return whether `label` is the first cell of a row with few distinct values, and is not a column name."""
    if len(grid.columns) <= _MIN_SAMPLE_COUNT or not is_text(grid.columns[0]) or label.isdecimal():
        return False
    key = label.strip().lower()
    matches = np.flatnonzero(pc.equal(pc.utf8_lower(grid.columns[0]), key))
    if len(matches) != 1:
        return False
    top_rows = get_rows(grid, np.arange(min(len(grid.line_numbers), MAX_MARGIN_ROW_COUNT)))
    names = [*(grid.names or ()), *(cell for row in top_rows for cell in row[1:])]
    values = [cell for cell in get_rows(grid, matches)[0][1:] if cell]
    is_categorical = len(values) >= _MIN_SAMPLE_COUNT and len(set(values)) <= len(values) / 2
    return is_categorical and key not in map(str.lower, names)


def transpose_grid(grid: Grid, source_name: str) -> Grid:
    """Exchange rows and columns. Rows with a single cell are titles or notes, and are dropped."""
    if grid.names is None:
        grid = _align_header(grid, source_name)
    columns = [convert_to_text(column) for column in grid.columns]
    if grid.names is not None:
        columns = [
            concatenate_columns([pa.array([name]), column]) for name, column in zip(grid.names, columns, strict=True)
        ]
    cells = concatenate_columns(columns)
    row_count = len(columns[0])
    cell_counts = mask_non_empty(cells).reshape(len(columns), row_count).sum(0)
    offsets = np.arange(len(columns)) * row_count
    transposed = [cells.take(offsets + row) for row in np.flatnonzero(cell_counts > 1)]
    has_decimal_points = bool(grid.decimal_point_indices) or not all(map(is_text, grid.columns))
    return Grid(
        transposed,
        np.arange(1, len(columns) + 1),
        decimal_point_indices=frozenset(range(len(transposed)) if has_decimal_points else ()),
        sheet=grid.sheet,
    )


def _align_header(grid: Grid, source_name: str) -> Grid:
    """Align each sample id in the header with its column, and raise if a row has too many or too few cells.

    This must precede transposing, because it needs `grid.row_lengths`, which the transposed grid does not have.
    """
    is_non_empty = np.array([mask_non_empty(column) for column in grid.columns])
    cell_counts = is_non_empty.sum(0)
    header_index = int(np.argmax(cell_counts > cell_counts.max() / 2))
    data_rows = header_index + 1 + np.flatnonzero(cell_counts[header_index + 1 :] > 1)
    if not len(data_rows):
        return grid
    [header] = get_rows(grid, np.array([header_index]))
    names = header
    if grid.row_lengths is not None:
        names = align_names(grid, source_name, data_rows, header, int(grid.row_lengths[header_index])) or header
    # R's `write.table` omits the header cell above the row names. A spreadsheet that saves such a file again appends
    # an empty cell to the header, so every id stays one column too far left.
    has_distinct_ids = all(names[:-1]) and len(set(names)) == len(names) and parse_number(names[1]) is None
    if has_distinct_ids and not names[-1] and is_non_empty[-1, data_rows].mean() > MIN_DENSE_FRACTION:
        raise BcbenchError(
            f"{source_name}: line {grid.line_numbers[header_index]} has no id above the last column, so its ids may be "
            "shifted by one. Insert a cell at its start, or add the missing id."
        )
    if names == header:
        return grid
    columns: list[ArrowColumn] = [
        concatenate_columns([column[:header_index], pa.array([name]), column[header_index + 1 :]])
        for name, column in zip(names, grid.columns, strict=True)
    ]
    return replace(grid, columns=columns)
