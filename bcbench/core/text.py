"""Decodes text files."""

from pathlib import Path

from bcbench.core.errors import BcbenchError


def read_text(path: Path) -> str:
    """Return the text of a UTF-8, UTF-16 or Windows-1252 file."""
    try:
        return decode_text(path.read_bytes())
    except OSError as error:
        raise BcbenchError(f"{path}: {error.strerror}. Check the path.") from error


def decode_text(content: bytes) -> str:
    """Decode UTF-8, Windows-1252, or any Unicode encoding with a byte order mark."""
    from bs4 import UnicodeDammit

    return UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
