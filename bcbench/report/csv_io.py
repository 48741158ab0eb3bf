"""Reads and writes CSV files and workbooks that a spreadsheet can open without evaluating a name as a formula.

In a CSV file, text that starts like a formula is prefixed with an apostrophe, which `read_csv` removes.
"""

import csv
from io import BytesIO
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bcbench.core.errors import BcbenchError
from bcbench.core.experiments import ExperimentKey
from bcbench.report.wording import MODEL_FIELDS

PAIR_COLUMNS = [f"{field}_{side}" for side in "ab" for field in MODEL_FIELDS]
"""The columns of `tests.csv` that identify the two models of a pair."""

COLUMN_TYPES = {
    **dict.fromkeys([*ExperimentKey._fields, *PAIR_COLUMNS], pa.string()),
    **dict.fromkeys(["status", "reason", "standing", "pooled", "implementation"], pa.string()),
    **dict.fromkeys(["test", "metric", "family"], pa.string()),
    "repeat": pa.int64(),
    "fold": pa.int64(),
    "synthetic": pa.bool_(),
}
"""Every other column of a report's CSV files holds floating-point numbers."""

_MAX_WORKBOOK_ROWS = 2**20
_FORMULA_PREFIX = r"('*[=+\-@\t\r])"
_NEEDS_QUOTES = '",\r\n'


def encode_csv(frame: pd.DataFrame) -> bytes:
    table = pa.Table.from_pandas(frame, preserve_index=False)
    columns = [_escape_formulas(column) if _is_text(column) else column for column in table.columns]
    # Arrow quotes either all text or none.
    needs_quotes = any(
        pc.any(pc.match_substring_regex(column, f"[{_NEEDS_QUOTES}]")).as_py() for column in columns if _is_text(column)
    )
    header_needs_quotes = not set("".join(table.column_names)).isdisjoint(_NEEDS_QUOTES)
    options = pyarrow.csv.WriteOptions(
        quoting_style="needed" if needs_quotes else "none", quoting_header="needed" if header_needs_quotes else "none"
    )
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.table(columns, table.column_names), sink, options)
    return bytes(sink.getvalue())


def encode_workbook(frame: pd.DataFrame) -> bytes:
    """Return an xlsx file of one sheet, in which every string is a text cell."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    if len(frame) >= _MAX_WORKBOOK_ROWS:
        raise BcbenchError(f"a workbook cannot hold {len(frame):,} rows. Give --out a .csv file.")
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet()

    def make_text_cell(text: str) -> object:
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\N{REPLACEMENT CHARACTER}", text))
        cell.data_type = "s"  # otherwise "=1+1" would be a formula, and "#N/A" an error
        return cell

    for row in (frame.columns, *frame.itertuples(index=False)):
        sheet.append([make_text_cell(value) if isinstance(value, str) else value for value in row])
    buffer = BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    path.write_bytes(encode_csv(frame))


def read_csv(path: Path) -> pd.DataFrame:
    """Read `leaderboard.csv`, `scores.csv` or `tests.csv`. A name is always text, even `007` or `NA`."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            header = next(csv.reader(file), [])
        column_types = {name: COLUMN_TYPES.get(name, pa.float64()) for name in header}
        table = pyarrow.csv.read_csv(
            path,
            parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True),
            convert_options=pyarrow.csv.ConvertOptions(column_types=column_types),
        )
        if not {"dataset", "protocol", "level"} <= set(header):
            raise ValueError(f"expected the columns dataset, protocol and level in {header}")
    except (OSError, ValueError) as error:
        raise make_damaged_file_error(path) from error
    columns = [_unescape_formulas(column) if _is_text(column) else column for column in table.columns]
    return pa.table(columns, table.column_names).to_pandas()


def make_damaged_file_error(path: Path) -> BcbenchError:
    return BcbenchError(f"{path}: this file is missing or damaged. Rebuild it with `bcbench report`.")


def _escape_formulas(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A signed number, such as the class -1, is not a formula."""
    is_number = pc.match_substring_regex(column, r"^[+-]\d+(\.\d+)?$")
    return pc.if_else(is_number, column, pc.replace_substring_regex(column, f"^{_FORMULA_PREFIX}", r"'\1"))


def _unescape_formulas(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring_regex(column, f"^'{_FORMULA_PREFIX}", r"\1")


def _is_text(column: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))
