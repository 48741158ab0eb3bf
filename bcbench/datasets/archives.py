"""Extracts untrusted zip and tar archives."""

import gzip
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import IO

from bcbench.core.errors import BcbenchError

MAX_EXTRACTED_BYTES = 100 * 10**9
MAX_FILE_COUNT = 2_000_000

_Member = tuple[str, int, IO[bytes]]
"""The name, size in bytes and content of a file in an archive."""


class InvalidArchiveError(BcbenchError):
    """The archive is corrupt or unsafe, so the only fix is another copy of it."""


def extract_archive(archive: Path, directory: Path, skipped_suffixes: tuple[str, ...] = ()) -> None:
    """Write the regular files of a zip or tar archive into `directory`, except those with `skipped_suffixes`."""
    extracted_bytes = 0
    try:
        for file_count, (name, size, content) in enumerate(_iter_members(archive), 1):
            path_parts = _split_member_name(archive, name)
            if name.lower().endswith(skipped_suffixes):
                continue
            extracted_bytes += size
            if extracted_bytes > MAX_EXTRACTED_BYTES or file_count > MAX_FILE_COUNT:
                limits = f"{MAX_EXTRACTED_BYTES // 10**9} GB or {MAX_FILE_COUNT:,} files"
                raise InvalidArchiveError(f"{archive} unpacks to over {limits}, so it is not this dataset.")
            target = directory.joinpath(*path_parts)
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as file:
                shutil.copyfileobj(content, file)
    except (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError) as error:
        raise InvalidArchiveError(
            f"{archive}: the archive is corrupt or truncated ({error}). Download it again."
        ) from error
    except RuntimeError as error:  # encryption, or a compression method that Python does not support
        raise BcbenchError(f"{archive}: {error}. Unpack it yourself, and give the directory with --data.") from error


def _split_member_name(archive: Path, name: str) -> tuple[str, ...]:
    """Return the components of a member's path. Reject a path that could resolve outside the output directory."""
    # Windows has the stricter rules: both kinds of slash are separators, and a colon marks a drive.
    path = PureWindowsPath(name)
    if path.anchor or not path.parts or any(not part.strip(". ") or ":" in part for part in path.parts):
        raise InvalidArchiveError(f"{archive}: the path {name!r} is outside the output directory. Get another copy.")
    return path.parts


def _iter_members(archive: Path) -> Iterator[_Member]:
    with archive.open("rb") as file:
        header = file.read(512)
    if header.startswith(b"PK"):
        return _iter_zip_members(archive)
    if tarfile.is_tarfile(archive):
        return _iter_tar_members(archive)
    is_html = b"<html" in header.lower() or b"<!doctype" in header.lower()
    cause = "this is a web page" if is_html else "this is not a complete archive"
    raise InvalidArchiveError(f"{archive}: {cause}. Download the zip or tar file in a browser, and pass --archive.")


def _iter_zip_members(archive: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(archive) as zip_file:
        for entry in zip_file.infolist():
            if not entry.filename.endswith(("/", "\\")):
                with zip_file.open(entry) as content:
                    yield entry.filename, entry.file_size, content


def _iter_tar_members(archive: Path) -> Iterator[_Member]:
    """Links are rejected, because one could redirect a later file outside the output directory."""
    with tarfile.open(archive) as tar_file:
        for member in tar_file:
            content = tar_file.extractfile(member) if member.isfile() else None
            if content is not None:
                yield member.name, member.size, content
            elif not member.isdir():
                raise InvalidArchiveError(
                    f"{archive}: the member {member.name!r} is a link or a device. Get another copy."
                )
        # The decompressor verifies its checksum only at the end of the stream.
        while tar_file.fileobj and tar_file.fileobj.read(2**20):
            pass
