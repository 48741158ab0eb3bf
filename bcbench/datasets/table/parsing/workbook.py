"""Parses an Excel workbook. A column may mix numbers and text, so numbers become text, at full precision."""

import re
import warnings
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from bcbench.core.errors import BcbenchError, suggest_option
from bcbench.core.settings import match_case_insensitive
from bcbench.datasets.table.parsing.grid import Grid, build_grid

_FORMAT_LITERAL = re.compile(r'"[^"]*"|\\.')


def read_workbook(path: Path, sheet: str | None) -> list[Grid]:
    """Return a grid for `sheet`, which is a name or a number from 1, or else for each visible sheet."""
    from openpyxl import load_workbook

    try:
        # openpyxl warns about styles and validation rules, which do not affect the values.
        with warnings.catch_warnings(action="ignore"), closing(load_workbook(path, True, data_only=True)) as workbook:
            return [_read_sheet(path, worksheet) for worksheet in _select_sheets(path, workbook.worksheets, sheet)]
    except BcbenchError, MemoryError:
        raise
    except Exception as error:  # a damaged workbook fails in the zip, XML or openpyxl layer, with any exception type
        raise BcbenchError(f"{path}: this is not a readable xlsx file ({error}). Save it again.") from error


def _select_sheets(path: Path, worksheets: list[Any], sheet: str | None) -> list[Any]:
    if sheet is None:
        return [worksheet for worksheet in worksheets if worksheet.sheet_state == "visible"]
    by_title = {worksheet.title: worksheet for worksheet in worksheets}
    by_key = {str(number): worksheet for number, worksheet in enumerate(worksheets, 1)} | by_title
    key = match_case_insensitive(sheet, by_key)
    if key not in by_key:
        raise BcbenchError(f'{path}: there is no sheet "{sheet}". {suggest_option(sheet, by_title)}')
    return [by_key[key]]


def _read_sheet(path: Path, worksheet: Any) -> Grid:
    decimal_point_indices: set[int] = set()

    def iter_rows() -> Iterator[list[str]]:
        for row in worksheet.iter_rows():
            texts = [_format_cell(cell) for cell in row]
            decimal_point_indices.update(
                index for index, text in enumerate(texts) if "." in text and isinstance(row[index].value, float)
            )
            yield texts

    worksheet.reset_dimensions()  # some programs record a wrong size
    grid = build_grid(path, enumerate(iter_rows(), 1))
    return replace(
        grid, row_lengths=None, decimal_point_indices=frozenset(decimal_point_indices), sheet=worksheet.title
    )


def _format_cell(cell: Any) -> str:
    """A percentage is written as it is displayed, and as a CSV export has it: 0.45 becomes 45%."""
    value = cell.value
    if value is None:
        return ""
    if type(value) not in (int, float):
        return str(value).removesuffix(" 00:00:00")
    if "%" in cell.number_format and "%" in _FORMAT_LITERAL.sub("", cell.number_format):
        return f"{value * 100:.15g}%"
    return str(int(value)) if value.is_integer() and abs(value) < 1e18 else str(value)
