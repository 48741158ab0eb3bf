"""Parses CSV and other delimited text.

The `csv` module accepts irregular rows, and Arrow is ten times faster. So the `csv` module parses short files and
the first rows of long ones, which may include titles. Arrow parses the remaining rows.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice, zip_longest
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bcbench.core.errors import BcbenchError
from bcbench.datasets.table.parsing.grid import Grid, build_grid, check_cell_count
from bcbench.datasets.table.parsing.streams import decode_content, open_stream, read_prefix

STREAMING_SIZE = 32 * 2**20
"""In bytes. A larger file is streamed, so it needs rows of equal length, and `encoding` unless it is UTF-8."""
MIN_ARROW_LINE_COUNT = 1000
_HEAD_ROW_COUNT = 50
_SEPARATORS = "\t;|,"


def read_delimited(path: Path, encoding: str | None) -> Grid:
    content, is_complete = read_prefix(path, STREAMING_SIZE)
    try:
        if is_complete:
            text = decode_content(path, content, encoding)
            is_unchanged = text.isascii() and len(text) == len(content)  # avoids copying the whole file
            return _parse_utf8(path, content if is_unchanged else text.encode())
        return _stream_file(path, content, encoding)
    except csv.Error as error:
        raise BcbenchError(f"{path}: this is not a table ({error}). Check it for an unclosed quote.") from error


def _parse_utf8(path: Path, content: bytes) -> Grid:
    separator = _detect_separator(islice(_iter_lines(content), 200))
    trailing_count = content[-1000:].count(b"\n") - content[-1000:].rstrip(b"\r\n").count(b"\n")
    line_count = np.count_nonzero(np.frombuffer(content, np.uint8) == ord("\n")) - trailing_count + 1
    has_padded_quotes = b'"' in content and f'{separator} "'.encode() in content  # Arrow would keep these quotes
    if line_count >= MIN_ARROW_LINE_COUNT and separator != " " and not has_padded_quotes:
        try:
            grid = _parse_with_arrow(path, _iter_lines(content), pa.BufferReader(content), separator, "utf8")
        except ValueError:  # the rows differ in length
            pass
        else:
            if grid.line_numbers[-1] == line_count:  # otherwise there are empty lines, or a quote spans lines
                return grid
    return replace(build_grid(path, _iter_records(path, _iter_lines(content), separator)), separator=separator)


def _stream_file(path: Path, prefix: bytes, encoding: str | None) -> Grid:
    try:
        separator = _detect_separator(islice(_iter_lines(prefix, encoding), _HEAD_ROW_COUNT))
        with open_stream(path) as stream:
            return _parse_with_arrow(path, _iter_lines(prefix, encoding), stream, separator, encoding or "utf8")
    except (OSError, ValueError, pa.ArrowException) as error:
        raise BcbenchError(
            f"{path}: {str(error)[:200]}. A file of over {STREAMING_SIZE >> 20} MB needs rows of equal length, "
            "and `encoding` unless it is UTF-8."
        ) from error


def _iter_lines(content: bytes, encoding: str | None = None) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(content), encoding or "utf-8-sig")


def _detect_separator(lines: Iterable[str]) -> str:
    """Among separators that fit equally, a comma has the lowest priority, since it may be a decimal mark."""
    unquoted_lines = [re.sub(r"\"[^\"]*\"|['\"]", "", line.rstrip("\n"))[:20_000] for line in lines if line.strip()]
    sample = unquoted_lines[:_HEAD_ROW_COUNT]
    line_counts = {separator: sum(separator in line for line in sample) for separator in _SEPARATORS}
    if max(line_counts.values()) <= len(sample) / 2 < sum(" " in line.strip() for line in sample):
        return " "
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    try:
        return sniffer.sniff("\n".join(sample), _SEPARATORS).delimiter
    except csv.Error:  # the sniffer fails on titles, and on rows of unequal length
        return max(line_counts, key=line_counts.__getitem__)


def _iter_records(path: Path, lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each record with the number of its first line."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line_number = 1
    for row in reader:
        if reader.line_num > line_number and _contains_other_records(row, separator):
            raise BcbenchError(f"{path}: line {line_number} opens a quote and does not close it. Close or remove it.")
        yield line_number, row
        line_number = reader.line_num + 1


def _contains_other_records(row: list[str], separator: str) -> bool:
    continuation_lines = (line for cell in row for line in cell.splitlines()[1:])
    return any(line.count(separator) >= max(len(row) - 1, 2) for line in continuation_lines)


def _parse_with_arrow(path: Path, lines: Iterable[str], stream: pa.NativeFile, separator: str, encoding: str) -> Grid:
    """Parse the first rows from `lines`, and the rest from `stream`. Both start at the beginning of the file."""
    from pyarrow import csv as arrow_csv

    records = (record for record in _iter_records(path, lines, separator) if any(record[1]))
    *head_records, (first_body_line, _) = islice(records, _HEAD_ROW_COUNT + 1)
    head = build_grid(path, head_records)
    assert head.row_lengths is not None
    names = [str(index) for index in range(np.bincount(head.row_lengths).argmax())]
    block_size = max(2**20, 2**12 * len(names))  # small blocks stay in the CPU cache, but each column has overhead
    batches = arrow_csv.open_csv(
        stream,
        arrow_csv.ReadOptions(
            skip_rows=first_body_line - 1,
            column_names=names,
            encoding=encoding,
            block_size=block_size,
            use_threads=False,
        ),
        arrow_csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    column_chunks = [[column] for column in head.columns]
    row_count = 0
    for batch in batches:
        row_count += len(batch)
        check_cell_count(path, row_count * len(names))
        for chunks, cells in zip_longest(column_chunks, batch.columns):
            chunks.append(pa.repeat("", len(batch)) if cells is None else _trim_cells(cells))
    return Grid(
        [pa.chunked_array(chunks) for chunks in column_chunks],
        np.r_[head.line_numbers, first_body_line + np.arange(row_count)],
        np.r_[head.row_lengths, np.full(row_count, len(names))],
        separator=separator,
    )


def _trim_cells(cells: pa.Array) -> pa.Array:
    """Scanning the bytes is much faster than trimming, and most columns hold only visible ASCII characters."""
    data = cells.buffers()[2]
    characters = np.frombuffer(b"" if data is None else data, np.int8)  # bytes outside ASCII are negative
    return pc.utf8_trim_whitespace(cells) if len(characters) and characters.min() <= ord(" ") else cells
