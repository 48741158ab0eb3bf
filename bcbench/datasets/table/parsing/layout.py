"""Locates the table in a grid: its header, and the titles, further header rows and totals around its data."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bcbench.core.arrays import Array
from bcbench.core.errors import BcbenchError, format_truncated_list
from bcbench.datasets.missing import MISSING_NUMBER_WORDS, MISSING_WORDS
from bcbench.datasets.normalization import normalize_value, parse_number, split_words
from bcbench.datasets.table.parsing.grid import Grid, convert_to_text, mask_non_empty, match_pattern

_NUMERIC = re.compile(r"[-+\u2212<>\u2264\u2265$€£]?=? ?[.,]?\d[\d.,:/'\s-]*([eE][-+]?[\d:]+)?\s?%?")
_STATISTIC = (
    r"((grand|sub|column) ?)?(totals?|sums?|summe|gesamt|overall|means?|mittelwert|average|avg|median"
    r"|sd|std|stdev|min|minimum|max|maximum|count)"
)
_SUMMARY_TITLE = re.compile(rf"{_STATISTIC}( (patients|cases|samples))?(:|,? ?n ?= ?\d+| ?[(\[\u00b1].*)?|n ?= ?\d+")
MAX_MARGIN_ROW_COUNT = 30
"""The number of rows above and below the table that are searched."""
MIN_DENSE_FRACTION = 0.9
"""The proportion of non-empty cells from which a column is expected to have a value in every row."""
_SAMPLE_ROW_COUNT = 200
_MAX_EXTRA_HEADER_ROWS = 5

type Row = list[str]


@dataclass(frozen=True)
class Layout:
    """The position of a table in a grid.

    Attributes:
        names: The header, or None if there is none.
        data_rows: The indices of the grid's rows that are data.
    """

    names: Row | None
    data_rows: Array
    notices: list[str]


class _RowSample:
    """The first rows of a grid, which show what the data in each column looks like."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows = rows
        self.value_counts: list[Counter[str]] = []
        self.is_numeric: list[bool] = []
        for column in zip(*rows, strict=True):
            cells = list(map(str.casefold, column))
            known_cells = [cell for cell in cells if cell not in MISSING_NUMBER_WORDS]
            required_count = (len(known_cells) + 1) // 2
            numeric_cells = list(islice(filter(_NUMERIC.fullmatch, known_cells), required_count))
            self.value_counts.append(Counter(cells))
            self.is_numeric.append(0 < required_count == len(numeric_cells))

    def count_votes(self, row: Row) -> tuple[int, int]:
        """Return how many of a row's cells look like a header, and how many look like the data in their columns."""
        header_votes = data_votes = 0
        for cell, is_numeric, counts in zip(map(str.casefold, row), self.is_numeric, self.value_counts, strict=True):
            if cell in MISSING_NUMBER_WORDS:
                continue
            if _NUMERIC.fullmatch(cell) if is_numeric else counts[cell] > 2:
                data_votes += 1
            elif is_numeric or (counts[cell] == 1 and len(counts) <= counts.total() / 2):
                header_votes += 1
        return header_votes, data_votes


def find_layout(grid: Grid, source_name: str, header: bool | None, expected_names: Sequence[str]) -> Layout:
    """Return the header and the data rows. A row that holds one of `expected_names` is the header."""
    rows = _find_non_empty_rows(grid)
    if not len(rows):
        raise BcbenchError(f"{source_name}: there is no data in this table. Export it again.")
    if grid.names is not None:
        return Layout([name.strip() for name in grid.names], rows, [])
    sample = _RowSample(get_rows(grid, rows[:_SAMPLE_ROW_COUNT]))
    start, has_header = _find_first_row(sample, header, expected_names)
    names = _merge_header_rows(sample.rows, start) if has_header else None
    data_start = start + 1 + _count_extra_header_rows(sample, start) if has_header else start
    data_stop = len(rows) - _count_footer_rows(grid, sample, rows[data_start:])
    data_rows = rows[data_start:data_stop]
    skipped_rows = {"above the table": rows[:start], "below the table": rows[data_stop:]}
    if has_header:
        repeated_headers = _find_equal_rows(grid, data_rows, sample.rows[start])
        data_rows = data_rows[~np.isin(data_rows, repeated_headers)]
        skipped_rows["as units or a further header"] = rows[start + 1 : data_start]
        skipped_rows["as a repeated header"] = repeated_headers
    if not len(data_rows):
        raise BcbenchError(f"{source_name}: it has a header and no rows of data. Export it again.")
    if grid.row_lengths is not None:
        names = align_names(grid, source_name, data_rows, names, int(grid.row_lengths[rows[start]]))
    notices = []
    for reason, indices in skipped_rows.items():
        if len(indices):
            noun = "line" if len(indices) == 1 else "lines"
            notices.append(f"left out {noun} {format_truncated_list(grid.line_numbers[indices])}, {reason}.")
    if names is None and header is None:
        notices.append("there is no header, so columns are numbered from 1 (`header: true` changes that).")
    return Layout(names, data_rows, notices)


def has_expected_name(grid: Grid, expected_names: Sequence[str]) -> bool:
    top_rows = get_rows(grid, np.arange(min(len(grid.line_numbers), MAX_MARGIN_ROW_COUNT)))
    return any(_find_expected_names(row, expected_names) for row in top_rows)


def get_rows(grid: Grid, indices: Array) -> list[Row]:
    """Return the rows at ascending `indices`, as text."""
    if not len(indices):
        return []
    offsets = pa.array(indices - indices[0])
    slices = (column[indices[0] : indices[-1] + 1] for column in grid.columns)
    columns = (convert_to_text(cells.take(offsets)).to_pylist() for cells in slices)
    return [list(row) for row in zip(*columns, strict=True)]


def _find_non_empty_rows(grid: Grid) -> Array:
    is_non_empty = np.zeros(len(grid.line_numbers), bool)
    for column in grid.columns:
        is_non_empty |= mask_non_empty(column)
        if is_non_empty.all():
            break
    return np.flatnonzero(is_non_empty)


def _count_cells(row: Row) -> int:
    return sum(map(bool, row))


def _find_expected_names(row: Row, expected_names: Sequence[str]) -> list[int]:
    expected_words = [split_words(name) for name in expected_names if split_words(name) and not name.isdecimal()]
    if not expected_words:
        return []
    return [
        index for index, cell in enumerate(row) if cell and not cell.isdecimal() and split_words(cell) in expected_words
    ]


def _find_first_row(sample: _RowSample, header: bool | None, expected_names: Sequence[str]) -> tuple[int, bool]:
    """Return the index of the table's first row, and whether it is a header."""
    rows = sample.rows
    typical_cell_count = median(map(_count_cells, rows[len(rows) // 2 :]))
    top_rows = enumerate(rows[:MAX_MARGIN_ROW_COUNT])
    wide_indices = [index for index, row in top_rows if _count_cells(row) > typical_cell_count / 2] or [0]
    start = wide_indices[0]
    if header is not False:
        comment_count = _count_comment_lines(sample, expected_names)
        if comment_count:
            return comment_count, True
        start = _find_fullest_header(sample, wide_indices)
        for index in [start, *wide_indices]:
            matches = _find_expected_names(rows[index], expected_names)
            if any(sample.value_counts[column][rows[index][column].casefold()] == 1 for column in matches):
                return index, True
        if header or _is_header(sample, rows[start]):
            return start, True
    # The first rows of data may have many empty cells.
    while start and _count_cells(rows[start - 1]) > 1 and not sample.count_votes(rows[start - 1])[0]:
        start -= 1
    return start, False


def _count_comment_lines(sample: _RowSample, expected_names: Sequence[str]) -> int:
    """Lines that start with "#" are comments only if a header follows them, as in cBioPortal's files."""
    count = len(list(takewhile(lambda row: row[0].startswith("#"), sample.rows)))
    if not 0 < count < len(sample.rows) - 1 or _find_expected_names(sample.rows[count - 1], expected_names):
        return 0
    header_votes, data_votes = sample.count_votes(sample.rows[count])
    return count if header_votes > 3 * data_votes else 0


def _find_fullest_header(sample: _RowSample, wide_indices: list[int]) -> int:
    """Group names or export details may precede the column names, which are the row with the most distinct cells."""
    best_index = wide_indices[0]
    for index in wide_indices[1:]:
        header_votes, data_votes = sample.count_votes(sample.rows[index])
        if data_votes or not header_votes:
            break
        if len(set(sample.rows[index]) - {""}) > len(set(sample.rows[best_index]) - {""}):
            best_index = index
    return best_index


def _is_header(sample: _RowSample, row: Row) -> bool:
    header_votes, data_votes = sample.count_votes(row)
    numbers = [cell for cell in row if cell.isdecimal()]
    first_number = 1 if numbers[:1] == ["1"] else 0
    is_column_numbering = len(numbers) > 3 and numbers == [str(first_number + index) for index in range(len(numbers))]
    return header_votes > data_votes or not data_votes or (is_column_numbering and len(numbers) >= data_votes)


def _merge_header_rows(rows: list[Row], start: int) -> Row:
    """Fill empty names from the row above, where a spreadsheet stores the text of a cell merged over both rows."""
    if not start or _count_cells(rows[start - 1]) <= 1 or rows[start - 1][0].startswith("#"):
        return rows[start]
    return [name or upper_name for name, upper_name in zip(rows[start], rows[start - 1], strict=True)]


def _count_extra_header_rows(sample: _RowSample, start: int) -> int:
    """Count the rows below the header that hold units, descriptions or codes of the columns."""

    def is_extra_header(row: Row) -> bool:
        header_votes, data_votes = sample.count_votes(row)
        numeric_cells = (cell.casefold() for cell, is_numeric in zip(row, sample.is_numeric, strict=True) if is_numeric)
        has_text_among_numbers = any(cell not in MISSING_WORDS for cell in numeric_cells)
        return not data_votes and (has_text_among_numbers or header_votes >= max(3, len(row) / 2))

    return len(list(takewhile(is_extra_header, sample.rows[start + 1 : -1][:_MAX_EXTRA_HEADER_ROWS])))


def _count_footer_rows(grid: Grid, sample: _RowSample, data_rows: Array) -> int:
    count = 0
    for row in reversed(get_rows(grid, data_rows[1:][-MAX_MARGIN_ROW_COUNT:])):
        if not _is_footer(sample, row) and not _holds_column_sums(grid, sample, row, data_rows[: -count - 1]):
            break
        count += 1
    return count


def _is_footer(sample: _RowSample, row: Row) -> bool:
    column, cell = next((index, cell.casefold()) for index, cell in enumerate(row) if cell)
    if sample.value_counts[column][cell] > 1:
        return False
    if _count_cells(row) == 1:
        return sum(any(counts) for counts in sample.value_counts) > 2 and not _NUMERIC.fullmatch(cell)
    return bool(_SUMMARY_TITLE.fullmatch(normalize_value(cell)))


def _holds_column_sums(grid: Grid, sample: _RowSample, row: Row, preceding_rows: Array) -> bool:
    """Return whether two or more of a row's numbers are the sums of their columns, whatever the row's title."""
    if len(preceding_rows) < 10:
        return False
    totals = {}
    for index, (cell, counts) in enumerate(zip(row[:50], sample.value_counts, strict=False)):
        total = parse_number(cell) or 0
        if total >= 5 and all(2 * abs(parse_number(text) or 0) <= total for text in counts if text != cell):
            totals[index] = total
    if len(totals) < 2:
        return False
    match_count = 0
    for index, total in totals.items():
        column = grid.columns[index]
        texts = pc.replace_substring(column.take(preceding_rows), ",", ".")
        numbers = texts.filter(match_pattern(texts, r"^-?\d+(\.\d+)?$")).cast(pa.float64())
        if np.isclose(pc.sum(numbers).as_py() or 0, total, rtol=1e-3):
            match_count += 1
    return match_count >= 2


def _find_equal_rows(grid: Grid, rows: Array, header: Row) -> Array:
    for column, name in zip(grid.columns, header, strict=True):
        if len(rows):
            rows = rows[np.asarray(pc.equal(column, name))[rows]]
    return rows


def align_names(grid: Grid, source_name: str, data_rows: Array, names: Row | None, first_row_length: int) -> Row | None:
    """Return the names aligned with the cells. Refuse a row whose cells are shifted into other columns."""
    assert grid.row_lengths is not None
    lengths = grid.row_lengths[data_rows]
    if (lengths == first_row_length).all():
        return names
    is_non_empty = np.array([mask_non_empty(column) for column in grid.columns])
    non_empty_fractions = np.array([column[data_rows].mean() for column in is_non_empty])
    has_extra_column = (lengths == first_row_length + 1).all() and non_empty_fractions[
        first_row_length
    ] > MIN_DENSE_FRACTION
    if names is not None and has_extra_column and names[first_row_length - 1]:
        row_names = grid.columns[0].take(data_rows)
        if pc.count_distinct(row_names).as_py() == len(data_rows):  # R's header omits the column of row names
            return ["", *names[:-1]]
    max_length = first_row_length if names is not None else int(np.bincount(lengths).argmax())
    min_length = max(np.flatnonzero(non_empty_fractions >= MIN_DENSE_FRACTION), default=-1) + 1
    shifted = np.flatnonzero((lengths < min_length) | np.asarray(is_non_empty[max_length:].any(0))[data_rows])
    if len(shifted):
        line_numbers = grid.line_numbers[data_rows[shifted]]
        others = f" The same holds for line {format_truncated_list(line_numbers[1:], 20)}." if len(shifted) > 1 else ""
        raise BcbenchError(
            f"{source_name}: line {line_numbers[0]} has {lengths[shifted[0]]} cells, and the table has "
            f'{max_length} columns. Add the missing cells, or quote any value that contains "{grid.separator}".{others}'
        )
    return names
