"""The cells of a file, as every format's parser returns them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bcbench.core.arrays import Array
from bcbench.core.errors import BcbenchError

MAX_CELL_COUNT = 2**31
_MAX_PADDED_CELL_COUNT = 50_000_000
_BLOCK_CELL_COUNT = 20_000

type ArrowColumn = pa.Array | pa.ChunkedArray
EMPTY = pa.scalar("")
"""Arrow takes longer to infer the type of a bare "" than to compare a short column with it."""


@dataclass(frozen=True)
class Grid:
    """The cells of one file or sheet, by column.

    Attributes:
        columns: Trimmed text with "" for an empty cell, or a typed format's numbers and dates with null for empty.
        line_numbers: The number of each row in the file.
        row_lengths: The number of cells in each row of a delimited file, before padding.
        names: The column names, if the format stores them apart from the cells.
        categorical_indices: The columns that the file declares as categorical.
        decimal_point_indices: The text columns whose numbers are known to have a decimal point.
        value_labels: For each SPSS or Stata column that holds value labels, the value label of each code.
    """

    columns: list[ArrowColumn]
    line_numbers: Array
    row_lengths: Array | None = None
    names: list[str] | None = None
    categorical_indices: frozenset[int] = frozenset()
    decimal_point_indices: frozenset[int] = frozenset()
    separator: str = ""
    sheet: str = ""
    value_labels: dict[int, dict[str, str]] = field(default_factory=dict)


def build_grid(path: Path, numbered_rows: Iterable[tuple[int, Sequence[str]]]) -> Grid:
    """Return the non-empty rows as a grid, padded to the longest. Each row is given with its line number."""
    line_numbers = []
    row_lengths = []
    blocks = []
    pending_cells: list[str] = []
    column_count = 0
    for line_number, row in numbered_rows:
        if not any(row):
            continue
        line_numbers.append(line_number)
        row_lengths.append(len(row))
        pending_cells += row
        if len(pending_cells) > _BLOCK_CELL_COUNT:  # Arrow's strings are much smaller than Python's
            blocks.append(pa.array(pending_cells, pa.string()))
            pending_cells.clear()
        column_count = max(column_count, len(row))
        if column_count * len(line_numbers) > _MAX_PADDED_CELL_COUNT:
            raise BcbenchError(f"{path}: it spans more than {_MAX_PADDED_CELL_COUNT:,} cells. Save it as a plain CSV.")
    cells = pc.utf8_trim_whitespace(pa.concat_arrays([*blocks, pa.array([*pending_cells, ""], pa.string())]))
    lengths = np.array(row_lengths, int)
    offsets = np.cumsum(lengths) - lengths
    padding_index = len(cells) - 1
    columns = [cells.take(np.where(lengths > index, offsets + index, padding_index)) for index in range(column_count)]
    return Grid(columns, np.array(line_numbers, int), lengths)


def check_cell_count(source_name: object, cell_count: int) -> None:
    if cell_count > MAX_CELL_COUNT:
        raise BcbenchError(f"{source_name}: it has more than {MAX_CELL_COUNT:,} cells. Save fewer rows or columns.")


def is_text(column: ArrowColumn) -> bool:
    return bool(pa.types.is_string(column.type))


def convert_to_text(column: ArrowColumn) -> ArrowColumn:
    """Return a column as text with "" for null, for use as a name or a category."""
    return column if is_text(column) else column.cast(pa.string()).fill_null(EMPTY)


def mask_non_empty(column: ArrowColumn) -> Array:
    return np.asarray(pc.not_equal(column, EMPTY) if is_text(column) else column.is_valid())


def match_pattern(texts: ArrowColumn, pattern: str) -> Array:
    return np.asarray(pc.match_substring_regex(texts, pattern))


def concatenate_columns(columns: list[ArrowColumn]) -> pa.Array:
    return pa.concat_arrays([chunk for column in columns for chunk in getattr(column, "chunks", [column])])
