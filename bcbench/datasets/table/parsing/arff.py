"""Parses Weka's ARFF. SciPy's reader supports neither string attributes, which hold ids, nor sparse rows."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from bcbench.core.errors import BcbenchError
from bcbench.datasets.table.parsing.grid import ArrowColumn, Grid, build_grid
from bcbench.datasets.table.parsing.streams import decode_content, read_prefix

_MAX_SIZE = 2**29
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_FIELD = re.compile(rf" *({_QUOTED}|(?:[^,\t%]|(?<=\S)%(?!\s*[^\s,]))*)(\s*,\s*|\s*\t\s*| *(?:%.*)?$)")
_WORD = re.compile(rf"%.*|({_QUOTED}|[^\s,{{}}%]+)")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_DEFAULT_DATE_FORMAT = "yyyy-MM-dd'T'HH:mm:ss"
_JAVA_DATE_FIELDS = {
    **{"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "EEEE": "%A", "E": "%a", "D": "%j", "M": "%m", "d": "%d"},
    **{"H": "%H", "h": "%I", "m": "%M", "s": "%S", "S": "%f", "a": "%p", "Z": "%z", "X": "%z", "z": "%Z"},
}


@dataclass(frozen=True)
class _Attribute:
    name: str
    categories: list[str] | None
    date_format: str | None


def read_arff(path: Path, encoding: str | None) -> Grid:
    content, is_complete = read_prefix(path, _MAX_SIZE)
    if not is_complete:
        raise BcbenchError(f"{path}: an ARFF file may have at most {_MAX_SIZE >> 20} MB. Save it as CSV or Parquet.")
    lines = _iter_lines(decode_content(path, content, encoding))
    attributes = _parse_header(path, lines)
    grid = build_grid(path, ((number, _parse_row(path, number, line, attributes)) for number, line in lines))
    return replace(
        grid,
        columns=[_parse_dates(path, *pair) for pair in zip(attributes, grid.columns, strict=False)],
        row_lengths=None,
        names=[attribute.name for attribute in attributes],
        categorical_indices=frozenset(index for index, item in enumerate(attributes) if item.categories is not None),
        decimal_point_indices=frozenset(range(len(attributes))),
    )


def _iter_lines(text: str) -> Iterator[tuple[int, str]]:
    for line_number, line in enumerate(io.StringIO(text, newline=None), 1):
        stripped_line = line.strip()
        if stripped_line and not stripped_line.startswith("%"):
            yield line_number, stripped_line


def _parse_header(path: Path, lines: Iterator[tuple[int, str]]) -> list[_Attribute]:
    """Consume `lines` up to and including @data."""
    attributes: list[_Attribute] = []
    for _, line in lines:
        if attributes and line.lower().startswith("@data"):
            return attributes
        match = _ATTRIBUTE.match(line)
        if match is None:
            continue
        type_words = _split_words(match[2])
        is_nominal = match[2].startswith("{")
        is_date = not is_nominal and [word.lower() for word in type_words[:1]] == ["date"]
        date_format = (" ".join(type_words[1:]) or _DEFAULT_DATE_FORMAT) if is_date else None
        attributes.append(_Attribute(_unquote(match[1]), type_words if is_nominal else None, date_format))
    raise BcbenchError(f"{path}: an ARFF file needs @attribute lines and then @data. Is it a CSV file?")


def _parse_row(path: Path, line_number: int, line: str, attributes: list[_Attribute]) -> list[str]:
    if line.startswith("{"):
        return _parse_sparse_row(path, line_number, line, attributes)
    row = _split_fields(line)
    if len(row) < len(attributes):  # Weka also accepts spaces as separators
        row = _split_words(line)
    if len(row) < len(attributes) or any(row[len(attributes) :]):
        raise BcbenchError(
            f"{path}: line {line_number} has {len(row)} values for {len(attributes)} attributes. Correct it."
        )
    return row[: len(attributes)]


def _parse_sparse_row(path: Path, line_number: int, line: str, attributes: list[_Attribute]) -> list[str]:
    """An omitted value is 0, which for a nominal attribute is the index of its first category."""
    row = [attribute.categories[0] if attribute.categories else "0" for attribute in attributes]
    tokens = _split_words(line)
    try:
        for index, value in zip(tokens[::2], tokens[1::2], strict=True):
            row[int(index)] = value
    except (ValueError, IndexError) as error:
        raise BcbenchError(f"{path}: line {line_number} must hold pairs of an attribute index and a value.") from error
    return row


def _split_fields(line: str) -> list[str]:
    if not any(character in line for character in "'\"%\t"):
        return line.split(",")
    fields = []
    match = _FIELD.match(line)
    while match is not None:
        fields.append(_unquote(match[1].strip()))
        if match.end() == len(line):
            return fields
        match = _FIELD.match(line, match.end())
    return []


def _split_words(text: str) -> list[str]:
    return [_unquote(word) for word in _WORD.findall(text) if word]


def _unquote(token: str) -> str:
    if len(token) < 2 or token[0] not in "'\"" or token[-1] != token[0]:
        return token
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), token[1:-1])


def _parse_dates(path: Path, attribute: _Attribute, column: ArrowColumn) -> ArrowColumn:
    """Return a date attribute as timestamps, and any other attribute unchanged."""
    if attribute.date_format is None:
        return column
    import pandas as pd

    def translate_field(match: re.Match[str]) -> str:
        field = match[0]
        return field[1:-1] if field[0] == "'" else _JAVA_DATE_FIELDS.get(field, _JAVA_DATE_FIELDS.get(field[0], field))

    date_format = re.sub(r"'[^']*'|([A-Za-z])\1*", translate_field, attribute.date_format)
    texts = pc.if_else(pc.is_in(column, pa.array(["?", ""])), None, column).to_pylist()
    try:
        is_iso = attribute.date_format == _DEFAULT_DATE_FORMAT
        return pa.array(pd.to_datetime(texts, format="ISO8601" if is_iso else date_format, utc=True))
    except (ValueError, re.error) as error:
        raise BcbenchError(
            f'{path}: attribute "{attribute.name}" has a value that does not match its format '
            f'"{attribute.date_format}" ({str(error).splitlines()[0].split(". ")[0]}). Correct one of them.'
        ) from error
