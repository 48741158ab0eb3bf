"""Peak memory while extracting from 40 and from 400 TIFF files of 2048x1536: python tests/speed/tile_memory.py

Each study runs in one fresh process, which stops when its steps are done, so that the report cannot hide a
difference. It needs 4 GB of temporary disk space, and Linux or macOS.
"""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from PIL import Image

import bcbench
from bcbench.datasets.tissue import generate_tissue
from bcbench.engine.progress import Progress

MAX_PEAK_RATIO = 1.05


class StopRun(Exception):
    """Raised by the observer when the last step has finished."""


def add_images(directory, indices):
    texture = np.tile(generate_tissue(np.random.default_rng(0), 256, 256, 0.2), (6, 8, 1))
    for index in indices:
        file = directory / ("Normal", "Invasive")[index % 2] / f"{index}.tif"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.roll(texture, divmod(index, 256), (0, 1))).save(file)


def measure_study(directory):
    """Return this process's peak memory in megabytes, and its CPU seconds, at the end of the last step."""

    def stop_before_report(progress: Progress):
        if progress.description == "collecting predictions":
            raise StopRun

    preprocess = {"tiles": {"size": 512, "stride": 256}, "stain": "macenko"}
    spec = {
        "datasets": {"generated": {"source": "bach", "path": str(directory / "images"), "preprocess": preprocess}},
        "protocols": {"once": {"split": {"holdout": 0.5}}},
        "extractors": {"colour": {"spaces": "grey", "bins": 0}},  # 8 features: under 0.5 MB for 14,000 tiles
        "classifiers": ["naive_bayes"],
        "tuning": {"trials": 0},
    }
    try:
        bcbench.run(
            spec, jobs=0, out=directory / "out", store=tempfile.mkdtemp(dir=directory), observer=stop_before_report
        )
    except StopRun:
        units_per_megabyte = 1e6 if sys.platform == "darwin" else 1e3
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / units_per_megabyte, time.process_time()
    raise AssertionError("the run never reached its report")


def main(directory):
    peaks = {}
    previous_count = 0
    for count in (8, 40, 400):  # the first run only fills Numba's cache, as compiling takes memory of its own
        add_images(directory / "images", range(previous_count, count))
        with ProcessPoolExecutor(1, get_context("spawn")) as executor:
            peaks[count], seconds = executor.submit(measure_study, directory).result()
        if previous_count:
            print(f"{count} images, {35 * count:,} tiles: {peaks[count]:.0f} MB at the peak, {seconds:.0f} CPU seconds")
        previous_count = count
    ratio = peaks[400] / peaks[40]
    print(f"ratio {ratio:.3f} (allowed: {MAX_PEAK_RATIO})")
    return ratio <= MAX_PEAK_RATIO


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        sys.exit(0 if main(Path(temporary_directory)) else 1)
