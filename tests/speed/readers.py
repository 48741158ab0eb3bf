"""Each reader against pandas or a plain loop, by CPU time, at one size and at ten times that.

bcbench's side also finds the header, the ids, the patients and the duplicates, which the baseline is given or ignores.
"""

import hashlib
import shutil

import numpy as np
import pandas as pd
from scipy.io import arff

from bcbench.core.source import Source
from bcbench.datasets.bach import Bach
from bcbench.datasets.breakhis import BreakHis
from bcbench.datasets.idc import Idc
from bcbench.datasets.images.source import ImageSource
from bcbench.datasets.options import apply_dataset_options
from bcbench.datasets.table.source import TableSource
from tests.speed.measure import Speedup, get_dataset_directory, make_clinic_table, measure_cpu_seconds


def _write_arff(table, file):
    nominal_types = {name: f"{{{','.join(table[name].unique())}}}" for name in table.select_dtypes(exclude="number")}
    header = "".join(f"@attribute {name} {nominal_types.get(name, 'numeric')}\n" for name in table)
    file.write_text(f"@relation clinic\n{header}@data\n{table.to_csv(index=False, header=False, na_rep='?')}")


# For each suffix: a writer, and the baseline reader.
FORMATS = {
    "csv": (lambda table, file: table.to_csv(file, index=False), pd.read_csv),
    "semicolons.csv": (
        lambda table, file: table.to_csv(file, index=False, sep=";", decimal=","),
        lambda file: pd.read_csv(file, sep=";", decimal=","),
    ),
    "parquet": (lambda table, file: table.to_parquet(file), pd.read_parquet),
    "arff": (_write_arff, arff.loadarff),
    "xlsx": (lambda table, file: table.to_excel(file, index=False), pd.read_excel),
}


def measure_readers(directory):
    yield from _measure_table_files(directory)
    for row_count in (10_000, 100_000):
        source = TableSource(label="outcome", frame=make_clinic_table(row_count, 30))
        seconds = measure_cpu_seconds(_read_dataset, source, directory, repeat_count=2)
        yield Speedup(f"A DataFrame, {row_count:,} x 30", seconds)
    patch_files = sorted(get_dataset_directory("idc").glob("*/[01]/*.png"))
    for files in (patch_files[: len(patch_files) // 10], patch_files):
        for file in files:
            class_directory = directory / "images" / file.parent.name
            class_directory.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, class_directory)
        yield _measure_image_source(ImageSource(group="none"), directory / "images")
    for name, source in {"idc": Idc(), "breakhis": BreakHis(), "bach": Bach()}.items():
        yield _measure_image_source(source, get_dataset_directory(name))


def _measure_table_files(directory):
    for suffix, (write_table, read_baseline) in FORMATS.items():
        is_main_format = suffix in ("csv", "parquet")
        shapes = [(2000, 30), (20_000, 30)] if suffix == "xlsx" else [(10_000, 30), (100_000, 30)]
        if is_main_format:
            shapes += [(500, 500), (500, 5000)]
        baseline_name = "SciPy" if suffix == "arff" else "pandas"
        file = directory / f"table.{suffix}"
        for row_count, marker_count in shapes:
            write_table(make_clinic_table(row_count, marker_count), file)
            seconds = measure_cpu_seconds(_read_dataset, TableSource(label="outcome"), file, repeat_count=2)
            baseline_seconds = measure_cpu_seconds(read_baseline, file, repeat_count=2)
            target = 1 / 3 if is_main_format and row_count == 100_000 else None
            workload = f"`{suffix}`, {row_count:,} x {marker_count:,}"
            yield Speedup(workload, seconds, baseline_name, baseline_seconds, target)


def _measure_image_source(source, root):
    def hash_files():
        return [hashlib.sha256(file.read_bytes()).digest() for file in root.rglob("*.*") if file.is_file()]

    seconds = measure_cpu_seconds(_read_dataset, source, root, repeat_count=2)
    baseline_seconds = measure_cpu_seconds(hash_files, repeat_count=2)
    workload = f"`{type(source).__name__.lower()}`, {len(hash_files()):,} files"
    return Speedup(workload, seconds, "listing and hashing", baseline_seconds)


def _read_dataset(source: Source, path):
    [dataset] = apply_dataset_options(source.read(path), source, 0).values()
    assert len(np.unique(dataset.y)) > 1
