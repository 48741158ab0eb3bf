"""The settings of the `table` source, and how they apply to a file and its columns."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from bcbench.core.errors import BcbenchError
from bcbench.core.settings import Name, OneOrMany
from bcbench.core.source import Source

if TYPE_CHECKING:
    from bcbench.datasets.table.cells import Cells
    from bcbench.datasets.table.text_column import ParseOptions


class TableSettings(Source):
    modality = "table"

    label: Name = Field(description="The column of classes.")
    id: Name | None = Field(None, description="The column that names each row. Default: one that looks like an id.")
    columns: OneOrMany[Name] | None = Field(
        None, min_length=1, description="The feature columns, kept even if they look like ids or outcomes."
    )
    drop: OneOrMany[Name] = Field([], description="Columns that are not features.")
    categories: OneOrMany[Name] = Field([], description="Columns to read as categories, although they hold numbers.")
    numbers: OneOrMany[Name] = Field(
        [],
        description="Columns of measurements that look like ids, checkboxes, lists, missing codes or mixed units.",
    )
    missing: OneOrMany[Name | dict[Name, OneOrMany[Name]]] | None = Field(
        None, description="More values that mean missing: `[-999]`, or `[{age: 999}]` for one column."
    )
    header: bool | None = Field(None, description="Whether a row names the columns. Default: detected.")
    sheet: Name | None = Field(None, description="A workbook's sheet. Default: the first with the label in it.")
    encoding: str | None = Field(None, description="Needed unless the text is UTF-8, UTF-16 or Windows-1252.")
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark, if the numbers are ambiguous.")
    day_first: bool | None = Field(None, description="Whether 01/02/2024 is in February, if the dates are ambiguous.")
    transpose: bool | None = Field(None, description="Whether each sample is a column of the file, not a row.")
    merge_rows: Name | None = Field(None, description="An id column. Rows with the same id become one row.")
    frame: Any = Field(None, exclude=True, repr=False, description="From Python only: a DataFrame in place of a file.")

    def read_cells(self, path: Path, expected_names: list[str] | None = None) -> Cells:
        """Return the table's cells. `expected_names` identify the header row, and default to the label."""
        from bcbench.datasets.table.cells import read_cells, read_frame_cells

        if self.frame is not None:
            if self.transpose:
                raise BcbenchError("`transpose` applies to files. Transpose the DataFrame itself, with `frame.T`.")
            return read_frame_cells(self.frame)
        return read_cells(
            path,
            header=self.header,
            sheet=self.sheet,
            encoding=self.encoding,
            transpose=self.transpose,
            expected_names=expected_names or [self.label],
        )

    def list_missing_words(self, cells: Cells, name: str) -> list[str] | None:
        """Return the values of `missing` that apply to a column. An empty list stands for `missing: []`."""
        if not self.missing:
            return None if self.missing is None else []
        missing_words = []
        for item in self.missing:
            if isinstance(item, str):
                missing_words.append(item)
                continue
            for reference, column_words in item.items():
                if cells.resolve_name(reference) == name:
                    missing_words += column_words
        value_labels = cells.value_labels.get(name, {})
        missing_words += [label for code, label in value_labels.items() if code in missing_words]
        return missing_words or None

    def get_parse_options(self, cells: Cells, name: str) -> ParseOptions:
        from bcbench.datasets.table.text_column import ParseOptions

        return ParseOptions(self.list_missing_words(cells, name) or (), self.decimal, self.day_first)
