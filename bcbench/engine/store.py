"""The content-addressed store: one Arrow file for each step's result, named by the step's key."""

import json
import os
import shutil
import time
import uuid
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from bcbench.core.arrays import Array, Arrays
from bcbench.core.errors import BcbenchError, describe_write_error

VISIBILITY_TIMEOUT_SECONDS = 90.0
"""By default an NFS client caches a failed look-up for up to 60 seconds."""

_RETRY_DELAYS_SECONDS = (0.05, 0.2, 1.0, 3.0)
_POLL_SECONDS = 0.2
_READ_OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)

type _FileVersion = tuple[str, int, int]
"""A file's path, size and modification time."""

_verified_files: set[_FileVersion] = set()
"""The files whose checksum this process has verified."""


class Key(str):
    """The key of a store entry. A step depends on every `Key` in its operation's fields."""

    __slots__ = ()


@dataclass(frozen=True)
class Entry:
    """The result of a step.

    Attributes:
        info: JSON values.
        training_mask: A bit for each sample of the dataset: whether this step or any ancestor was fitted on it.
    """

    arrays: Arrays = field(default_factory=dict)
    info: dict[str, Any] = field(default_factory=dict)
    training_mask: Array | None = None


class CorruptEntryError(Exception):
    """An entry is missing, or was corrupt and has been removed. The next round computes it again."""


class StoreReadError(BcbenchError):
    """The file system refuses to read an entry. The entry may be valid, so it is kept."""


@dataclass(frozen=True)
class Store:
    root: Path

    def __contains__(self, key: str) -> bool:
        # Planning calls this for every step, and `Path.exists` takes twice as long.
        return os.access(self._get_path(key), os.F_OK)

    def wait_until_visible(self, key: str) -> bool:
        """Return whether an entry exists, waiting if this host has cached an earlier failed look-up of its path.

        Listing a directory makes a network file system revalidate its cache. An unlisted entry is not waited for.
        """
        file = Path(self._get_path(key))
        deadline = time.monotonic() + VISIBILITY_TIMEOUT_SECONDS
        while key not in self:
            if not _is_listed(file) or time.monotonic() > deadline:
                return False
            if key not in self:
                time.sleep(_POLL_SECONDS)
        return True

    def read(self, key: str) -> Entry:
        """Return an entry whose arrays are read-only memory maps, so that workers share their memory.

        Raises:
            CorruptEntryError: The entry is missing, or was corrupt and is now deleted.
            StoreReadError: The file system still refuses to read it after several retries.
        """
        return self._read_entry(key, verify=True)

    def read_info(self, key: str) -> dict[str, Any]:
        """Return an entry's `info`, without reading its arrays for their checksum."""
        return self._read_entry(key, verify=False).info

    def _read_entry(self, key: str, verify: bool) -> Entry:
        entry = _parse_entry(*self._map_file(key), verify)
        if entry is None:
            # The map is closed by now: Windows cannot delete a mapped file. Another process may still hold one.
            with suppress(OSError):
                Path(self._get_path(key)).unlink()
            raise CorruptEntryError(key)
        return entry

    def _map_file(self, key: str) -> tuple[pa.Buffer, _FileVersion]:
        """Return the file's content and version. An error here does not imply that the content is corrupt."""
        path = self._get_path(key)
        delays = list(_RETRY_DELAYS_SECONDS)
        while True:
            try:
                status = Path(path).stat()
                with pa.memory_map(path) as mapped:  # given a file instead of a buffer, Arrow would start I/O threads
                    return mapped.read_buffer(), (path, status.st_size, status.st_mtime_ns)
            except OSError as error:
                is_missing = isinstance(error, FileNotFoundError | NotADirectoryError)
                if is_missing and not (delays and self.wait_until_visible(key)):
                    raise CorruptEntryError(key) from error
                if not delays:
                    cause = os.strerror(error.errno) if error.errno else error
                    raise StoreReadError(
                        f"{path}: cannot read this store entry ({cause}). Nothing was deleted. "
                        "Check the file system and its permissions, and run the same command again."
                    ) from error
            time.sleep(delays.pop(0))

    def write(self, key: str, entry: Entry) -> None:
        """Write an entry atomically, and remove its step's checkpoints."""
        batch = _encode_entry(entry)
        file = Path(self._get_path(key))
        file.parent.mkdir(parents=True, exist_ok=True)
        partial_file = file.with_suffix(f".{uuid.uuid4().hex}.partial")
        try:
            with partial_file.open("wb") as sink, pa.ipc.new_file(sink, batch.schema) as writer:
                writer.write_batch(batch)
            partial_file.replace(file)
        except BaseException as error:
            partial_file.unlink(missing_ok=True)
            # On Windows, another run's copy of the same entry cannot be replaced while it is mapped.
            if not (isinstance(error, PermissionError) and key in self):
                raise
        shutil.rmtree(self.get_scratch_directory(key), ignore_errors=True)

    def get_scratch_directory(self, key: str) -> Path:
        """Return the directory for an unfinished step's checkpoints. It may not exist yet."""
        return self.root / "scratch" / key

    def describe_write_error(self, error: OSError) -> str:
        """Return a message with the cause of a failed write to this store, and its fixes."""
        return (
            f"{self.root}: cannot write to the store: {describe_write_error(error)} "
            "You can also use `bcbench store gc`, or give another --store. Then run this again."
        )

    def _get_path(self, key: str) -> str:
        return f"{self.root}/steps/{key[:2]}/{key}.arrow"


def _encode_entry(entry: Entry) -> pa.RecordBatch:
    """Return one row of binary columns: a JSON header, and then the bytes of each array."""
    named_arrays = [*entry.arrays.items(), (None, entry.training_mask)]
    arrays = {name: np.asarray(array) for name, array in named_arrays if array is not None}
    layout = [(name, array.dtype.str, array.shape) for name, array in arrays.items()]
    header = json.dumps([layout, entry.info], default=lambda value: value.tolist()).encode()
    buffers = [pa.py_buffer(header), *(pa.py_buffer(array.ravel().view(np.uint8)) for array in arrays.values())]
    columns = []
    for buffer in buffers:
        offsets = pa.py_buffer(np.array([0, buffer.size], np.int64))
        columns.append(pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, buffer]))
    batch = pa.RecordBatch.from_arrays(columns, [str(index) for index in range(len(columns))])
    return batch.replace_schema_metadata({"crc32": _compute_checksum(buffers)})


def _parse_entry(content: pa.Buffer, file_version: _FileVersion, verify: bool) -> Entry | None:
    """Return None if the content is corrupt, instead of raising: a traceback would keep the file mapped."""
    try:
        batch = pa.ipc.open_file(content, options=_READ_OPTIONS).get_batch(0)
        batch.validate(full=True)
        header, *buffers = (column[0].as_buffer() for column in batch.columns)
        if verify and file_version not in _verified_files:
            if batch.schema.metadata[b"crc32"] != _compute_checksum([header, *buffers]):
                return None
            _verified_files.add(file_version)
        layout, info = json.loads(header.to_pybytes())
        arrays = {
            name: np.frombuffer(buffer, dtype).reshape(shape)
            for (name, dtype, shape), buffer in zip(layout, buffers, strict=True)
        }
    except MemoryError:
        raise
    except OSError, ValueError, LookupError, TypeError, AttributeError, pa.ArrowException:
        return None  # Arrow reports some invalid content as an OSError
    training_mask = arrays.pop(None, None)
    return Entry(arrays, info, training_mask)


def _is_listed(file: Path) -> bool:
    """Return whether `file` is in its directory's listing or, if listing fails, whether that directory is listed."""
    try:
        return file.name in os.listdir(file.parent)  # noqa: PTH208
    except OSError:
        with suppress(OSError):
            return file.parent.name in os.listdir(file.parent.parent)  # noqa: PTH208
        return False


def _compute_checksum(buffers: list[pa.Buffer]) -> bytes:
    checksum = 0
    for buffer in buffers:
        checksum = zlib.crc32(buffer, checksum)
    return str(checksum).encode()
