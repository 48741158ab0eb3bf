"""Features in the store. A frozen extractor's features stay in the chunks that they were computed in."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from bcbench.core.arrays import Array, Ragged
from bcbench.engine.store import Key, Store

_MAX_OPEN_CHUNK_COUNT = 8192
"""Each open chunk is a memory map, and Linux allows a process about 65,000."""


@dataclass(frozen=True)
class FeatureBlock:
    """One extractor's features for every row of a dataset, as store entries of consecutive samples.

    The entries are memory maps, so only the rows that a step asks for are ever copied into memory.
    """

    chunk_keys: tuple[Key, ...]

    def open_chunks(self, store: Store, array_name: str = "values") -> list[Array]:
        if len(self.chunk_keys) == 1:
            return [store.read(self.chunk_keys[0]).arrays[array_name]]
        return [_open_cached_chunk(store, key, array_name) for key in self.chunk_keys]

    def read_rows(self, store: Store, rows: Array, array_name: str = "values") -> Array:
        """Return the given rows, which must be in ascending order."""
        return gather_rows(self.open_chunks(store, array_name), rows)


@lru_cache(maxsize=_MAX_OPEN_CHUNK_COUNT)
def _open_cached_chunk(store: Store, key: Key, array_name: str) -> Array:
    """Cache the memory map: each large image has its own chunk, and reopening hundreds is slower than a small fit."""
    return store.read(key).arrays[array_name]


def close_cached_chunks() -> None:
    """Release the memory maps, which would otherwise keep a deleted store's files in use."""
    _open_cached_chunk.cache_clear()


def gather_rows(chunks: Sequence[Any], rows: Array) -> Any:
    """Return the `rows`, in ascending order, of consecutive chunks. Each chunk must support array indexing."""
    if len(chunks) == 1:
        return chunks[0][rows]
    offsets = np.cumsum([0, *map(len, chunks)])
    chunk_rows = np.split(rows, np.searchsorted(rows, offsets[1:-1]))
    selections = zip(chunks, chunk_rows, offsets, strict=False)
    if isinstance(chunks[0], Ragged):
        parts = [chunk[indices - offset] for chunk, indices, offset in selections]
        return Ragged(np.concatenate([part.values for part in parts]), np.concatenate([part.counts for part in parts]))
    gathered = np.empty((len(rows), *chunks[0].shape[1:]), np.result_type(*{chunk.dtype for chunk in chunks}))
    start = 0
    for chunk, indices, offset in selections:
        gathered[start : start + len(indices)] = chunk[indices - offset]
        start += len(indices)
    return gathered
