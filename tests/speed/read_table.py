"""Reading a large CSV: CPU time and peak memory against pandas, and at a tenth of the size and at full size.

python tests/speed/read_table.py [ROWS]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

READER_CODE = {
    "bcbench": """
from bcbench.datasets.options import apply_dataset_options
from bcbench.datasets.table.source import TableSource
source = TableSource(label="y")
apply_dataset_options(source.read(path), source, 0)
""",
    "pandas": "import pandas; pandas.read_csv(path)",
}
SCRIPT_TEMPLATE = """
import pathlib, resource, sys, time
path = pathlib.Path(sys.argv[1])
{reader_code}
print(time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
BLOCK_ROW_COUNT = 10_000


def write_table(path, row_count):
    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        for start in range(0, row_count, BLOCK_ROW_COUNT):
            columns = {"id": start + np.arange(BLOCK_ROW_COUNT)}
            columns |= {f"x{index}": rng.normal(size=BLOCK_ROW_COUNT) for index in range(50)}
            columns["y"] = rng.choice(["B", "M"], BLOCK_ROW_COUNT)
            csv.write_csv(pa.table(columns), file, csv.WriteOptions(include_header=start == 0))


def measure_reader(reader_code, path):
    """Return the CPU seconds and the peak gigabytes of a new process that reads `path`."""
    output = subprocess.check_output([sys.executable, "-c", SCRIPT_TEMPLATE.format(reader_code=reader_code), path])
    seconds, max_rss = map(float, output.split())
    units_per_gigabyte = 1e9 if sys.platform == "darwin" else 1e6
    return seconds, max_rss / units_per_gigabyte


def main(full_row_count):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "table.csv"
        for row_count in (full_row_count // 10, full_row_count):
            write_table(path, row_count)
            for name, reader_code in READER_CODE.items():
                seconds, gigabytes = measure_reader(reader_code, path)
                print(f"{row_count:>9,} rows  {name:8} {seconds:5.1f} CPU s  {gigabytes:.2f} GB")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
