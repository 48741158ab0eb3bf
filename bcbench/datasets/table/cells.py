"""The data rows of any table, as named columns that are not yet interpreted."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bcbench.core.arrays import Array
from bcbench.core.errors import BcbenchError, suggest_option
from bcbench.core.settings import match_case_insensitive
from bcbench.datasets.normalization import convert_to_numpy, split_words
from bcbench.datasets.problems import DataError, Problem
from bcbench.datasets.table.multi_select import are_multi_select_answers
from bcbench.datasets.table.parsing.formats import read_grids
from bcbench.datasets.table.parsing.grid import (
    ArrowColumn,
    Grid,
    concatenate_columns,
    convert_to_text,
    is_text,
    mask_non_empty,
    match_pattern,
)
from bcbench.datasets.table.parsing.layout import find_layout, has_expected_name
from bcbench.datasets.table.parsing.transposition import is_transposed, transpose_grid
from bcbench.datasets.table.parsing.typed import convert_frame

MAX_TEXT_LENGTH = 1000
"""The maximum length of a label, an id or a path. NumPy allocates the longest value's size for every row."""
HEAD_ROW_COUNT = 200
"""The number of rows from which a file's decimal marks are inferred."""
_DECIMAL_NUMBER = r"^[-+]?((0|\d{{4,}})?{mark}\d+|[\d {other}]*{mark}(\d{{1,2}}|\d{{4,}}))([eE][-+]?\d+)?$"
_DECIMAL_POINT_NUMBER = _DECIMAL_NUMBER.format(mark=r"\.", other=",")
_DECIMAL_COMMA_NUMBER = _DECIMAL_NUMBER.format(mark=",", other=".")


@dataclass(frozen=True)
class Cells:
    """A table's data rows.

    Attributes:
        source_name: The file's path, or "the DataFrame", for messages.
        columns: As in `Grid`. A column with no name is named by its number, from 1.
        line_numbers: The number of each row in the file.
        names_by_number: Each column's name, by its number in the file.
        categorical: The columns that the file declares as categorical.
        decimal_point_columns: The text columns whose numbers are known to have a decimal point.
        value_labels: For each SPSS or Stata column that holds value labels, the value label of each code.
    """

    source_name: str
    columns: dict[str, ArrowColumn]
    line_numbers: Array
    has_header: bool = True
    names_by_number: dict[str, str] = field(default_factory=dict)
    unnamed: frozenset[str] = frozenset()
    categorical: frozenset[str] = frozenset()
    decimal_point_columns: frozenset[str] = frozenset()
    separator: str = ""
    sheet: str = ""
    notices: tuple[str, ...] = ()
    value_labels: dict[str, dict[str, str]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.line_numbers)

    @property
    def names(self) -> list[str]:
        return list(self.columns)

    def find_name(self, reference: str) -> str | None:
        """Return the column that `reference` means: a name in any letter case or spacing, or a number from 1."""
        if reference in self.columns:
            return reference
        name = match_case_insensitive(reference, self.columns)
        if name in self.columns:
            return str(name)
        matches = [name for name in self.columns if split_words(name) == split_words(reference) != []]
        return matches[0] if len(matches) == 1 else self.names_by_number.get(reference.strip())

    def resolve_name(self, reference: str) -> str:
        """Like `find_name`, but raise if there is no such column."""
        name = self.find_name(reference)
        if name is not None:
            return name
        hint = suggest_option(reference, self.columns)
        if not self.has_header:
            hint = f"It has no header: give a number from 1 to {self.names[-1]}, or set `header: true`."
        raise BcbenchError(f'{self.source_name}: there is no column "{reference}". {hint}')

    def encode_column(self, name: str) -> tuple[pa.Array, Array]:
        """Return a column's distinct values as text, in order of first appearance, and each row's index into them."""
        encoded = pc.dictionary_encode(self.columns[name], null_encoding="encode")
        if isinstance(encoded, pa.ChunkedArray):
            encoded = encoded.combine_chunks()
        return convert_to_text(encoded.dictionary), encoded.indices.to_numpy()

    def get_text(self, reference: str) -> Array:
        name = self.resolve_name(reference)
        values, indices = self.encode_column(name)
        is_too_long = np.asarray(pc.utf8_length(values)) > MAX_TEXT_LENGTH
        if is_too_long.any():
            location = self.format_location(int(is_too_long[indices].argmax()), name)
            raise BcbenchError(f"{location}: the value has over {MAX_TEXT_LENGTH:,} characters. Check the column.")
        return convert_to_numpy(values)[indices]

    def format_location(self, row: int, name: str) -> str:
        return f'{self.source_name}: {"line" if self.separator else "row"} {self.line_numbers[row]}, column "{name}"'

    def take_rows(self, rows: Array) -> Cells:
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return replace(self, columns=columns, line_numbers=self.line_numbers[rows])

    @cached_property
    def decimal_marks(self) -> str:
        """The marks that the first rows of text use unambiguously as decimal marks: ".", ",", both or neither."""
        heads = [
            column[:HEAD_ROW_COUNT]
            for name, column in self.columns.items()
            if is_text(column) and name not in self.decimal_point_columns
        ]
        if not heads:
            return ""
        texts = concatenate_columns(heads)
        texts = texts.filter(~match_pattern(texts, r"^\d+\.\d+\.\d+$"))  # dates such as 1.2.2024
        marks = "." if _matches_any(texts, ".", _DECIMAL_POINT_NUMBER) else ""
        if _matches_any(texts, ",", _DECIMAL_COMMA_NUMBER) and any(map(_has_decimal_commas, heads)):
            marks += ","
        return marks


def read_cells(
    path: Path,
    *,
    header: bool | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    transpose: bool | None = False,
    expected_names: Sequence[str] = (),
) -> Cells:
    """Read a table file in any supported format.

    Args:
        header: Whether a row names the columns. None detects it.
        transpose: Whether the file has a column for each sample. With None, raise if the file looks transposed.
        expected_names: Likely column names, which identify the sheet and the header row.
    """
    grids = read_grids(path, sheet, encoding)
    grids = [grid for grid in grids if len(grid.line_numbers)] or grids
    grid = _select_grid(grids, expected_names)
    notices = [f'read the sheet "{grid.sheet}" (`sheet` changes that).'] if len(grids) > 1 else []
    if transpose is None and expected_names and is_transposed(grid, expected_names[0]):
        message = f'{path}: "{expected_names[0]}" names a row, so the table is transposed: each sample is a column.'
        raise DataError(Problem(message, {"transpose": True}, is_safe=True))
    if transpose and len(grid.line_numbers):
        grid = transpose_grid(grid, str(path))
    return _extract_cells(grid, str(path), header, expected_names, notices)


def read_frame_cells(frame: Any) -> Cells:
    """Return the cells of a pandas DataFrame."""
    source_name = "the DataFrame"
    return _extract_cells(convert_frame(frame, source_name), source_name, True, (), [])


def _matches_any(texts: pa.Array, mark: str, pattern: str) -> bool:
    texts = texts.filter(pc.match_substring(texts, mark))
    return bool(match_pattern(texts[:1000], pattern).any() or match_pattern(texts[1000:], pattern).any())


def _has_decimal_commas(texts: ArrowColumn) -> bool:
    return _matches_any(texts, ",", _DECIMAL_COMMA_NUMBER) and not are_multi_select_answers(texts)


def _select_grid(grids: list[Grid], expected_names: Sequence[str]) -> Grid:
    """Return the first sheet with an expected name. Skip any under a quarter of the largest, which may hold notes."""
    if len(grids) == 1:
        return grids[0]
    candidates = [grid for grid in grids if has_expected_name(grid, expected_names)] or grids
    sizes = [len(grid.line_numbers) * len(grid.columns) for grid in candidates]
    return next(grid for grid, size in zip(candidates, sizes, strict=True) if size >= max(sizes) / 4)


def _extract_cells(
    grid: Grid, source_name: str, header: bool | None, expected_names: Sequence[str], notices: list[str]
) -> Cells:
    layout = find_layout(grid, source_name, header, expected_names)
    rows = layout.data_rows
    is_contiguous = rows[-1] - rows[0] + 1 == len(rows)
    columns = {}
    names_by_index = {}
    unnamed = set()
    repeat_counts: Counter[str] = Counter()
    for index, column in enumerate(grid.columns):
        header_name = " ".join(layout.names[index].split()) if layout.names else ""
        cells = column[rows[0] : rows[-1] + 1] if is_contiguous else column.take(rows)
        if not header_name and not mask_non_empty(cells).any():
            continue
        name = base_name = header_name or str(index + 1)
        while name in columns:
            repeat_counts[base_name] += 1
            name = f"{base_name} ({repeat_counts[base_name] + 1})"
        if not header_name:
            unnamed.add(name)
        columns[name] = cells
        names_by_index[index] = name
    if repeat_counts:
        repeated_name = next(iter(repeat_counts))
        notices = [*notices, f'several columns are named "{repeated_name}": the second is "{repeated_name} (2)".']

    def get_names(indices: frozenset[int]) -> frozenset[str]:
        return frozenset(names_by_index[index] for index in indices if index in names_by_index)

    return Cells(
        source_name,
        columns,
        grid.line_numbers[rows],
        has_header=layout.names is not None,
        names_by_number={str(index + 1): name for index, name in names_by_index.items()},
        unnamed=frozenset(unnamed),
        categorical=get_names(grid.categorical_indices),
        decimal_point_columns=get_names(grid.decimal_point_indices),
        separator=grid.separator,
        sheet=grid.sheet,
        notices=(*notices, *layout.notices),
        value_labels={names_by_index[index]: labels for index, labels in grid.value_labels.items()},
    )
