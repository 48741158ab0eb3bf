"""Reads the named arrays of a NumPy, Parquet or HDF5 file of precomputed features."""

from pathlib import Path

import numpy as np

from bcbench.core.arrays import Arrays
from bcbench.core.errors import BcbenchError, format_truncated_list


def read_feature_file(path: Path) -> Arrays:
    """Return the arrays or columns of the file at `path`, by name. The array of a `.npy` file is named `features`."""
    readers = {
        ".npy": _read_numpy,
        ".npz": _read_numpy,
        ".parquet": _read_parquet,
        ".h5": _read_hdf5,
        ".hdf5": _read_hdf5,
    }
    reader = readers.get(path.suffix.lower())
    if not path.is_file() or reader is None:
        raise BcbenchError(
            f"{path}: the feature file does not exist, or its format is not supported. "
            f"Set `path` to an existing file that ends in {format_truncated_list(readers)}."
        )
    try:
        return reader(path)
    except Exception as error:  # each library raises its own exception types
        raise BcbenchError(
            f"{path}: the file does not load ({error}). Save it again, with only numeric and string arrays."
        ) from error


def _read_numpy(path: Path) -> Arrays:
    with path.open("rb") as file:
        content = np.load(file, allow_pickle=False)
        return {"features": content} if isinstance(content, np.ndarray) else dict(content)


def _read_parquet(path: Path) -> Arrays:
    import pyarrow.parquet

    table = pyarrow.parquet.read_table(path)
    arrays = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        values = np.asarray(column)
        if values.dtype == object:
            values = np.stack(list(values)) if isinstance(values[0], np.ndarray) else values.astype(str)
        # pandas saves an unnamed index under this name. As a feature, row numbers would leak the order of the classes.
        is_row_number = name.startswith("__index_level_") and values.dtype.kind != "U"
        if not is_row_number:
            arrays[name] = values
    return arrays


def _read_hdf5(path: Path) -> Arrays:
    import h5py

    arrays: Arrays = {}

    def collect_array(name: str, item: h5py.HLObject) -> None:
        if isinstance(item, h5py.Dataset) and item.ndim:
            arrays[name] = item.asstr()[()].astype(str) if h5py.check_string_dtype(item.dtype) else item[()]

    with h5py.File(path) as file:
        file.visititems(collect_array)
    return arrays
