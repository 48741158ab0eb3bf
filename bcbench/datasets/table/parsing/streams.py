"""Opens a text file, which may be compressed."""

from pathlib import Path

import pyarrow as pa

from bcbench.core.errors import BcbenchError
from bcbench.core.text import decode_text

_CODECS = {".gz": "gzip", ".bz2": "bz2"}


def open_stream(path: Path) -> pa.NativeFile:
    return pa.input_stream(str(path), compression=_CODECS.get(path.suffix.lower()))


def read_prefix(path: Path, max_size: int) -> tuple[bytes, bool]:
    """Return the decompressed content up to about `max_size` bytes, and whether that is the whole file."""
    try:
        with open_stream(path) as stream:
            content = stream.read(max_size + 1)
    except OSError as error:
        raise BcbenchError(f"{path}: cannot read the file ({error}). Check it, or save it again.") from error
    return content, len(content) <= max_size


def decode_content(path: Path, content: bytes, encoding: str | None) -> str:
    try:
        text = content.decode(encoding).removeprefix("\ufeff") if encoding else decode_text(content)
    except UnicodeError as error:
        raise BcbenchError(f"{path}: this is not {encoding} text. Correct `encoding`, or remove it.") from error
    if "\0" in text:
        raise BcbenchError(f"{path}: this is not a text file. Save the table as CSV, xlsx or Parquet.")
    return text
