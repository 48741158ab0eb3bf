"""Memory and time at full size, and at a tenth of it: python tests/speed/scale.py [patches] [table]

`patches` is 277,524 images in 279 directories, made by rotating and tinting those in $BCBENCH_DATA/idc, and needs
7 GB of temporary disk space. `table` is 1,000,000 x 50. Each study is a whole `bcbench run` with two workers and an
empty store, report included. Both the CPU time and the wall time must grow within the limit.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

MAX_BYTES = 6e9
MAX_TIME_RATIO = 12
PATCH_COUNT = 277_524
PATIENT_COUNT = 279
ROW_COUNT = 1_000_000
COLUMN_COUNT = 50
COMMON_SETTINGS = {"protocols": {"two": {"split": {"folds": 2}}}, "tuning": {"trials": 0}}


def add_patches(directory, indices):
    """Write the patches with these indices, and return a spec for all the patches in `directory`."""
    import cv2

    files = sorted(Path(os.environ["BCBENCH_DATA"], "idc").glob("*/[01]/*.png"))
    images = [cv2.imread(str(file)) for file in files]
    for index in indices:
        copy_index, source_index = divmod(index, len(files))
        image = images[source_index]
        if copy_index & 4:
            image = image[::-1]
        image = np.rot90(image, copy_index % 4)
        image = cv2.subtract(np.ascontiguousarray(image), (copy_index // 8, copy_index % 3, copy_index % 2, 0))
        patient = 1000 + index * PATIENT_COUNT // PATCH_COUNT
        label = files[source_index].parent.name
        y, x = divmod(index % 1024, 32)
        file = directory / f"idc/{patient}/{label}/{patient}_idx5_x{50 * x + 1}_y{50 * y + 1}_class{label}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(file), image)
    extractors = ["sift", "surf", "orb", "haralick"]
    dataset = {"idc": {"source": "idc", "path": str(directory / "idc")}}
    return {"datasets": dataset, "extractors": extractors, "combinations": [extractors], "classifiers": ["lightgbm"]}


def add_rows(directory, indices):
    """Append the rows with these indices to a CSV file, and return a spec for that file."""
    import pyarrow as pa
    from pyarrow import csv

    rng = np.random.default_rng(indices.start)
    x = rng.normal(size=(COLUMN_COUNT, len(indices))).round(4)
    is_positive = x[0] + x[1] * x[2] + rng.normal(size=len(indices)) > 0.5
    columns = {"patient": np.array(indices) // 10, "label": np.where(is_positive, "yes", "no")}
    with (directory / "table.csv").open("ab") as file:
        table = pa.table(columns | {f"f{index}": column for index, column in enumerate(x)})
        csv.write_csv(table, file, csv.WriteOptions(include_header=indices.start == 0))
    dataset = {"source": "table", "path": str(directory / "table.csv"), "label": "label", "group": "patient"}
    return {"datasets": {"table": dataset}, "classifiers": ["logistic", "lightgbm"]}


def get_memory_bytes(process):
    """On Linux, a page that several processes share counts once in their total. An exited process gives 0."""
    with suppress(psutil.Error):
        return process.memory_full_info().pss if psutil.LINUX else process.memory_info().rss
    return 0


def get_child_cpu_seconds():
    times = os.times()
    return times.children_user + times.children_system


def measure_study(spec, directory):
    """Return the peak bytes of the whole process tree, its CPU seconds, and the wall seconds."""
    with tempfile.TemporaryDirectory(dir=directory) as run_directory:
        Path(run_directory, "study.yaml").write_text(json.dumps(spec | COMMON_SETTINGS))
        start_cpu_seconds = get_child_cpu_seconds()
        start_time = time.monotonic()
        command = [sys.executable, "-m", "bcbench", "run", "study.yaml", "--jobs", "2"]
        process = psutil.Popen(command, cwd=run_directory, stdout=subprocess.DEVNULL)
        peak_bytes = 0
        while process.poll() is None:
            with suppress(psutil.Error):
                total_bytes = sum(map(get_memory_bytes, [process, *process.children(recursive=True)]))
                peak_bytes = max(peak_bytes, total_bytes)
            time.sleep(0.25)
        assert process.returncode == 0, f"the run ended with status {process.returncode}"
        return peak_bytes, get_child_cpu_seconds() - start_cpu_seconds, time.monotonic() - start_time


def measure_scaling(name):
    """Run the study `name` at a tenth of its size and at full size, and return whether it meets the targets."""
    add_samples, full_size = {"patches": (add_patches, PATCH_COUNT), "table": (add_rows, ROW_COUNT)}[name]
    durations = []
    with tempfile.TemporaryDirectory() as directory:
        for indices in (range(full_size // 10), range(full_size // 10, full_size)):
            spec = add_samples(Path(directory), indices)
            peak_bytes, cpu_seconds, wall_seconds = measure_study(spec, directory)
            figures = f"{peak_bytes / 1e9:.2f} GB, {cpu_seconds:.0f} CPU seconds, {wall_seconds:.0f} s"
            print(f"{name}, {indices.stop:,}: {figures}", flush=True)
            durations.append((cpu_seconds, wall_seconds))
    cpu_ratio, wall_ratio = np.divide(durations[1], durations[0])
    growth = f"CPU time grows {cpu_ratio:.1f}x, and wall time {wall_ratio:.1f}x"
    print(f"{name}: {growth} (allowed: {MAX_TIME_RATIO}x)", flush=True)
    return peak_bytes <= MAX_BYTES and max(cpu_ratio, wall_ratio) <= MAX_TIME_RATIO


if __name__ == "__main__":
    outcomes = [measure_scaling(name) for name in sys.argv[1:] or ["table", "patches"]]
    sys.exit(0 if all(outcomes) else 1)
