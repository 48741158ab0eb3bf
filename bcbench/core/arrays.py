"""The containers that components exchange. Each is indexed by an array of row indices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]

Image = NDArray[np.uint8]
"""An RGB image of shape (height, width, 3)."""

_MIN_HASHED_COUNT = 20_000
"""For fewer values, importing Arrow takes longer than hashing saves."""


def factorize(values: Array) -> Array:
    """Return an integer code for each value, from 0 in order of first appearance, whatever its sort order."""
    if len(values) >= _MIN_HASHED_COUNT and values.ndim == 1 and values.dtype.kind in "Uif":
        return _factorize_by_hash(values)
    _, first_indices, inverse = np.unique(values, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first_indices))[inverse]


def encode_values(values: Array) -> tuple[Array, Array]:
    """Return the distinct values in order of first appearance, and each value's index into them."""
    indices = factorize(values)
    is_first = np.diff(np.maximum.accumulate(indices), prepend=-1) > 0
    return values[is_first], indices


def _factorize_by_hash(values: Array) -> Array:
    """Hashing the bytes of each value is about ten times faster than sorting."""
    import pyarrow as pa

    if values.dtype.kind == "f":  # equal numbers need equal bytes, also for -0.0 and NaN
        values = np.where(np.isnan(values), np.nan, values + 0.0)
    if values.dtype.kind == "U" and values.itemsize <= 32:  # up to 8 ASCII characters fit in one integer
        characters = np.ascontiguousarray(values).view(np.uint32).reshape(len(values), -1)
        if characters.max() < 128:
            values = np.zeros(len(values), np.int64)
            for position, column in enumerate(characters.T):
                values |= column.astype(np.int64) << 7 * position
    buffer = pa.py_buffer(np.ascontiguousarray(values).view(np.uint8))
    item_type = pa.int64() if values.itemsize == 8 else pa.binary(values.itemsize)
    items = pa.Array.from_buffers(item_type, len(values), [None, buffer])
    return np.asarray(items.dictionary_encode().indices, np.intp)


@dataclass(frozen=True)
class Ragged:
    """A variable number of vectors per row, such as an image's keypoint descriptors or the predictions for its tiles.

    `len(ragged)` is the row count. `ragged[rows]`, with an integer array or a boolean mask, returns a `Ragged` of
    those rows.

    Attributes:
        values: The vectors of all rows, concatenated in row order, of shape (vector_count, vector_length).
        counts: The number of vectors in each row, of shape (row_count,). They sum to vector_count.
    """

    values: Array
    counts: Array

    @classmethod
    def from_rows(cls, rows: Sequence[Array]) -> Ragged:
        """Return a `Ragged` from one array of shape (count, vector_length) per row."""
        return cls(np.concatenate(rows), np.array([len(row) for row in rows]))

    @property
    def offsets(self) -> Array:
        """The index in `values` of each row's first vector, of shape (row_count,)."""
        return np.cumsum(self.counts) - self.counts

    @property
    def row_indices(self) -> Array:
        """The index of each vector's row, of shape (vector_count,)."""
        return np.repeat(np.arange(len(self)), self.counts)

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, rows: Array) -> Ragged:
        counts = self.counts[rows]
        shift = np.repeat(self.offsets[rows] - (np.cumsum(counts) - counts), counts)
        return Ragged(self.values[np.arange(counts.sum()) + shift], counts)


def stack_descriptors(descriptors: Sequence[Array]) -> Array | Ragged:
    """Combine an extractor's outputs for several images: vectors into a matrix, or matrices into a `Ragged`."""
    return np.stack(descriptors) if descriptors[0].ndim == 1 else Ragged.from_rows(descriptors)


@dataclass(frozen=True)
class Table:
    """The named feature columns that an extractor of a table receives.

    `len(table)` is the row count. `table[rows]`, with an integer array or a boolean mask, returns a `Table` of those
    rows.

    Attributes:
        columns: An array of shape (row_count,) for each column name. A numeric column is float64, with NaN for a
            missing value. A categorical column holds strings, with "" for a missing value.
    """

    columns: Arrays

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __getitem__(self, rows: Array) -> Table:
        return Table({name: column[rows] for name, column in self.columns.items()})


class Pixels(Protocol):
    """A sequence of images that are decoded and preprocessed lazily, during iteration.

    A file is decoded once for consecutive rows of its sample, so a shuffle should keep each sample's rows together.
    """

    @property
    def sample_indices(self) -> Array:
        """The index of each row's sample, of shape (row_count,)."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Array) -> Pixels: ...

    def __iter__(self) -> Iterator[Image]: ...
