"""A column of text as its distinct values, which is the form that the parsers of numbers and dates work on."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bcbench.core.arrays import Array
from bcbench.core.dataset import ColumnFormat
from bcbench.core.errors import format_truncated_list
from bcbench.datasets.missing import MISSING_NUMBER_WORDS
from bcbench.datasets.problems import DataError, Problem
from bcbench.datasets.table.cells import Cells
from bcbench.datasets.table.parsing.grid import match_pattern

_MAX_SUGGESTED_WORDS = 10


@dataclass(frozen=True)
class ParseOptions:
    """How one column is written.

    Attributes:
        missing: Further values that mean missing.
        decimal: The decimal mark that the user has set.
        day_first: The order of day and month that the user has set.
        training_format: For new data, the format of the training data, which resolves whatever is ambiguous.
    """

    missing: Sequence[str] = ()
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    training_format: ColumnFormat = ColumnFormat()


class TextColumn:
    """Attributes `values`, `counts` and `is_missing` have an entry for each distinct value; `indices` for each row."""

    def __init__(self, cells: Cells, name: str, options: ParseOptions) -> None:
        self.cells = cells
        self.name = name
        self.options = options
        self.values, self.indices = cells.encode_column(name)
        self.counts = np.bincount(self.indices)
        missing_words = MISSING_NUMBER_WORDS | {word.lower() for word in options.missing}
        self.is_missing = np.asarray(pc.is_in(pc.utf8_lower(self.values), pa.array(sorted(missing_words))))
        for word in options.missing:  # -999 may be written -999.0
            self.is_missing = self.is_missing | match_pattern(self.values, f"^{re.escape(word)}[.,]0+$")

    def is_majority(self, mask: Array) -> bool:
        """Return whether the values in `mask` fill most of the rows that are not missing."""
        known_counts = self.counts * ~self.is_missing
        return bool(2 * known_counts[mask].sum() > known_counts.sum())

    def find_first_row(self, index: int) -> int:
        return int(np.argmax(self.indices == index))

    def make_error(self, index: int, cause: str, fix: dict[str, Any] | None = None, **options: Any) -> DataError:
        """Return an error at the first row with the distinct value `index`. `options` are those of `Problem`."""
        location = self.cells.format_location(self.find_first_row(index), self.name)
        return DataError(Problem(f'{location}: "{self.values[index].as_py()[:60]}" {cause}', fix or {}, **options))

    def make_invalid_values_error(self, is_invalid: Array, cause: str) -> DataError:
        """Return an error that names every invalid value, and offers to read them as missing."""
        indices = np.flatnonzero(is_invalid)
        examples = self.values.take(indices[: _MAX_SUGGESTED_WORDS + 1]).to_pylist()
        if len(indices) > 1:
            others = format_truncated_list((f'"{text[:60]}"' for text in examples[1:]), _MAX_SUGGESTED_WORDS)
            cause += f", nor {'is' if len(indices) == 2 else 'are'} {others}"
            cause += " and more" if len(indices) > len(examples) else ""
        if (is_invalid | self.is_missing).all():
            return self.make_error(indices[0], f"{cause}. Check that this is the right column.")
        if len(indices) > _MAX_SUGGESTED_WORDS or max(map(len, examples)) > 60:
            return self.make_error(indices[0], f"{cause}. Correct them, or omit the column.", {"drop": [self.name]})
        return self.make_error(indices[0], f"{cause}. Correct it, or declare it missing.", {"missing": examples})
