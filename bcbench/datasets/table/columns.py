"""Parses one column as numbers, dates or categories."""

import hashlib
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bcbench.core.arrays import Array
from bcbench.core.dataset import ColumnFormat
from bcbench.datasets.missing import MISSING_WORDS
from bcbench.datasets.normalization import (
    convert_to_numpy,
    format_count,
    normalize_value,
    normalize_values,
    unify_spellings,
)
from bcbench.datasets.problems import DataError, Problem
from bcbench.datasets.table.cells import HEAD_ROW_COUNT, Cells
from bcbench.datasets.table.dates import convert_timestamps, match_dates, parse_dates
from bcbench.datasets.table.multi_select import are_multi_select_answers
from bcbench.datasets.table.numbers import (
    MAX_CODE_COUNT,
    ParsedNumbers,
    check_partial_unit,
    convert_numbers,
    is_dotted_text,
    parse_plain_numbers,
    split_numbers,
)
from bcbench.datasets.table.text_column import ParseOptions, TextColumn

_MAX_FINITE_VALUE = float(np.finfo(np.float32).max)
_MAX_CATEGORY_LENGTH = 48
_MAX_STRAY_WORDS = 3


@dataclass(frozen=True)
class ParsedColumn:
    """A column's values, as in `Table`. Dates are days since 1970.

    Attributes:
        remark: What the user should know about how the column was parsed.
        problems: Why the column could not be parsed as numbers or dates. `values` then holds its text.
    """

    values: Array
    kind: Literal["numbers", "dates", "categories"]
    format: ColumnFormat = ColumnFormat()
    remark: str = ""
    problems: tuple[Problem, ...] = ()


def parse_column(cells: Cells, name: str, options: ParseOptions) -> ParsedColumn:
    """Parse a column as numbers or dates if most of its values are, and otherwise as categories. Never raises."""
    try:
        return _infer_and_parse(cells, name, options)
    except DataError as error:
        return replace(parse_categories(cells, name, options), problems=error.problems)


def parse_numbers(cells: Cells, reference: str, options: ParseOptions = ParseOptions()) -> ParsedColumn:
    """Parse a column that must be numeric."""
    name = cells.resolve_name(reference)
    numbers = parse_plain_numbers(cells, name, options)
    if numbers is None:
        column = TextColumn(cells, name, options)
        numbers = convert_numbers(column, split_numbers(column, must_be_numeric=True))
    return _make_numeric_column(numbers)


def parse_date_column(cells: Cells, name: str, options: ParseOptions) -> ParsedColumn:
    """Parse a column that must hold dates."""
    if pa.types.is_temporal(cells.columns[name].type):
        return ParsedColumn(convert_timestamps(cells.columns[name]), "dates")
    days, day_first = parse_dates(TextColumn(cells, name, options))
    return ParsedColumn(days, "dates", ColumnFormat(day_first=day_first))


def parse_categories(cells: Cells, name: str, options: ParseOptions) -> ParsedColumn:
    """Parse a column as short text, with one spelling for each value and "" for missing."""
    values, indices = cells.encode_column(name)
    keys = normalize_values(values)
    is_missing = pc.is_in(keys, pa.array(sorted(MISSING_WORDS | set(map(normalize_value, options.missing)))))
    values = pc.if_else(is_missing, "", values)
    keys = pc.if_else(is_missing, "", keys)
    values = values.take(unify_spellings(keys, np.bincount(indices)))
    if pc.max(pc.utf8_length(values)).as_py() > _MAX_CATEGORY_LENGTH:
        values = pa.array(list(map(_truncate_category, values.to_pylist())))
    return ParsedColumn(convert_to_numpy(values)[indices], "categories")


def _infer_and_parse(cells: Cells, name: str, options: ParseOptions) -> ParsedColumn:
    if pa.types.is_temporal(cells.columns[name].type):
        return parse_date_column(cells, name, options)
    numbers = parse_plain_numbers(cells, name, options)
    if numbers is not None:
        may_be_answers = numbers.decimal == "," and are_multi_select_answers(cells.columns[name][:HEAD_ROW_COUNT])
        if not may_be_answers:
            return _make_numeric_column(numbers)
    column = TextColumn(cells, name, options)
    if column.is_majority(match_dates(column.values)):
        return parse_date_column(cells, name, options)
    _refuse_multi_select_answers(column)
    parts = split_numbers(column)
    if is_dotted_text(column, parts):
        return parse_categories(cells, name, options)
    is_word = ~parts.is_numeric & ~column.is_missing
    is_mostly_numeric = column.is_majority(parts.is_numeric)
    has_many_numbers = parts.is_numeric.sum() > MAX_CODE_COUNT
    # Most of an assay's values may be one word, such as "negative".
    if not is_word.any() or (has_many_numbers and (is_mostly_numeric or is_word.sum() <= _MAX_STRAY_WORDS)):
        numbers = convert_numbers(column, parts)
        check_partial_unit(column, parts, numbers)
        return _make_numeric_column(numbers)
    categories = parse_categories(cells, name, options)
    if not is_mostly_numeric and not has_many_numbers:
        return categories
    word = column.values[int(is_word.argmax())].as_py()
    return replace(categories, remark=f'read as categories, since "{word[:40]}" is not a number')


def _refuse_multi_select_answers(column: TextColumn) -> None:
    if column.options.decimal == "," or not are_multi_select_answers(column.values, "." in column.cells.decimal_marks):
        return
    index = pc.index(pc.match_substring(column.values, ","), True).as_py()
    cause = "may be a list of answers, and not a number with a decimal comma."
    raise column.make_error(index, cause, {"categories": [column.name]}, alternative={"numbers": [column.name]})


def _make_numeric_column(numbers: ParsedNumbers) -> ParsedColumn:
    values = numbers.values
    remarks = []
    if numbers.bare_count:
        remarks.append(
            f"{format_count(numbers.bare_count, 'value')} with no unit, read as {numbers.unit} like the others"
        )
    if numbers.bound_count:
        remarks.append(f'{format_count(numbers.bound_count, "value")} with a "<" or ">" sign, read as the bound itself')
    if len(values) and max(np.fmax.reduce(values), -np.fmin.reduce(values)) > _MAX_FINITE_VALUE:
        values = np.where(np.abs(values) > _MAX_FINITE_VALUE, np.nan, values)
        remarks.append("infinite values are read as missing")
    return ParsedColumn(values, "numbers", ColumnFormat(numbers.unit, numbers.decimal), "; ".join(remarks))


def _truncate_category(text: str) -> str:
    if len(text) <= _MAX_CATEGORY_LENGTH:
        return text
    return f"{text[: _MAX_CATEGORY_LENGTH - 9]}…{hashlib.sha256(normalize_value(text).encode()).hexdigest()[:8]}"
