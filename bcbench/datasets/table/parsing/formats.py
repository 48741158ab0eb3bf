"""Selects the parser for a file by its extension."""

from pathlib import Path

from bcbench.core.errors import BcbenchError
from bcbench.datasets.table.parsing.arff import read_arff
from bcbench.datasets.table.parsing.delimited import read_delimited
from bcbench.datasets.table.parsing.grid import Grid
from bcbench.datasets.table.parsing.typed import STATISTICS_READERS, read_parquet, read_statistics_file
from bcbench.datasets.table.parsing.workbook import read_workbook

_ARRAY_SUFFIXES = (".h5", ".hdf5", ".npy", ".npz", ".mat")
_UNSUPPORTED_SUFFIXES = (".xls", ".ods", ".numbers", ".rds", ".rdata", ".json", ".zip", ".tar", ".tgz", ".xz", ".pdf")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_PARQUET_SUFFIXES = (".parquet", ".pq")
_COMPRESSED_SUFFIXES = (".gz", ".bz2")


def read_grids(path: Path, sheet: str | None, encoding: str | None) -> list[Grid]:
    """Return the file's grid, or one for each sheet that may hold the table."""
    if not path.is_file():
        cause = "this is a directory" if path.is_dir() else "no such file"
        raise BcbenchError(f"{path}: {cause}. Give the path of a table.")
    suffix = _get_format_suffix(path)
    if suffix in _WORKBOOK_SUFFIXES:
        return read_workbook(path, sheet)
    if sheet is not None:
        raise BcbenchError(f"{path}: only an .xlsx file has sheets. Remove `sheet`.")
    if suffix in _PARQUET_SUFFIXES:
        return [read_parquet(path)]
    try:
        "".encode(encoding or "utf-8")
    except LookupError as error:
        raise BcbenchError(f'{path}: unknown encoding "{encoding}". Use a name such as utf-8 or cp1250.') from error
    if suffix in STATISTICS_READERS:
        return [read_statistics_file(path, encoding)]
    return [read_arff(path, encoding) if suffix == ".arff" else read_delimited(path, encoding)]


def _get_format_suffix(path: Path) -> str:
    """Return the extension before any `.gz`, and refuse a format that has no parser."""
    is_compressed = path.suffix.lower() in _COMPRESSED_SUFFIXES
    suffix = Path(path.stem if is_compressed else path.name).suffix.lower()
    if suffix in _ARRAY_SUFFIXES:
        raise BcbenchError(
            f"{path}: {'HDF5' if suffix in ('.h5', '.hdf5') else suffix} arrays are not read as a dataset. If they are "
            "images, save each as a PNG file, in a directory for its class. If they are features, give a table of ids "
            "and labels as the dataset, and this file to the `precomputed` extractor."
        )
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise BcbenchError(f"{path}: {suffix} files are not read. Save the table as CSV, xlsx or Parquet.")
    if is_compressed and suffix in (*_WORKBOOK_SUFFIXES, *_PARQUET_SUFFIXES, *STATISTICS_READERS):
        raise BcbenchError(f"{path}: only text files are read compressed. Decompress it first.")
    return suffix
