"""Timing helpers, and the measurements that become rows of the Markdown table."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

ROOT = Path(__file__).parents[2]
BCBENCH = Path(sys.executable).with_name("bcbench")
HEADER = "| Work | bcbench | Against | Ratio | Target | Met | Note |\n| --- | --- | --- | --- | --- | --- | --- |"


class MissingResourceError(Exception):
    """A benchmark needs a dataset or a program that this machine lacks."""


@dataclass(frozen=True)
class Speedup:
    """bcbench's time for a workload, against a baseline's if there is one.

    Attributes:
        target: The minimum of `baseline_seconds / seconds`.
        scores_match: False if bcbench's scores are worse than the baseline's by more than the tolerance.
    """

    workload: str
    seconds: float
    baseline_name: str = ""
    baseline_seconds: float | None = None
    target: float | None = None
    note: str = ""
    scores_match: bool = True

    @property
    def meets_target(self):
        return self.scores_match and (self.baseline_seconds or 0) >= (self.target or 0) * self.seconds

    def __str__(self):
        duration = _format_duration(self.seconds)
        if self.baseline_seconds is None:
            return _format_row(self.workload, duration, "", "", "", "", "")
        baseline = f"{self.baseline_name}: {_format_duration(self.baseline_seconds)}"
        ratio = f"{self.baseline_seconds / self.seconds:.2f}x"
        if not self.target:
            return _format_row(self.workload, duration, baseline, ratio, "", "", self.note)
        verdict = "yes" if self.meets_target else "no"
        return _format_row(self.workload, duration, baseline, ratio, f"{self.target:g}x", verdict, self.note)


@dataclass(frozen=True)
class TimeLimit:
    """bcbench's time for a workload, against a fixed limit."""

    workload: str
    seconds: float
    max_seconds: float
    note: str = ""

    @property
    def meets_target(self):
        return self.seconds <= self.max_seconds

    def __str__(self):
        duration = _format_duration(self.seconds)
        verdict = "yes" if self.meets_target else "no"
        return _format_row(self.workload, duration, "", "", _format_duration(self.max_seconds), verdict, self.note)


def _format_duration(seconds):
    if seconds < 0.1:
        return f"{seconds * 1000:.3g} ms"
    if seconds < 100:
        return f"{seconds:.3g} s"
    return f"{seconds:.0f} s"


def _format_row(*cells):
    return f"| {' | '.join(cells)} |"


def get_dataset_directory(name):
    directory = Path(os.environ.get("BCBENCH_DATA", "data"), name)
    if not directory.is_dir():
        raise MissingResourceError(f"set BCBENCH_DATA to a directory that contains {name}/")
    return directory.resolve()


def make_clinic_table(row_count, marker_count):
    """Return a table with three rows per patient, numeric markers with missing values, and a categorical column."""
    rng = np.random.default_rng(row_count)
    x = rng.lognormal(size=(row_count, marker_count)).round(4)
    is_positive = np.log(x[:, 0] * x[:, 1]) + (x[:, 2] > 2) + rng.normal(size=row_count) > 1
    markers = pd.DataFrame(np.where(rng.random(x.shape) < 0.02, np.nan, x)).add_prefix("marker")
    other_columns = {
        "patient_id": np.arange(row_count) // 3,
        "grade": rng.choice(["low", "middle", "high"], row_count),
        "outcome": np.where(is_positive, "yes", "no"),
    }
    return markers.join(pd.DataFrame(other_columns))


def run_command(command, directory, expected_status=0):
    """Run a process in `directory`, and return its wall time in seconds and its standard output."""
    start_time = time.perf_counter()
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    seconds = time.perf_counter() - start_time
    if process.returncode != expected_status:
        output = process.stdout[-2000:] + process.stderr[-2000:]
        raise RuntimeError(f"{command} ended with status {process.returncode}:\n{output}")
    return seconds, process.stdout


def time_command(command, directory, expected_status=0):
    seconds, _ = run_command(command, directory, expected_status)
    return seconds


def time_study(spec, directory, *options, name="run"):
    """Return the wall time of `bcbench run`, in seconds. Its results and its store are under `directory / name`."""
    command = [BCBENCH, "run", spec, "--out", f"{name}/out", "--store", f"{name}/store", *options]
    return time_command(command, directory)


def measure_cpu_seconds(function, *arguments, repeat_count=1):
    """Return the shortest CPU time of `repeat_count` calls in this process."""
    durations = []
    for _ in range(repeat_count):
        start_time = time.process_time()
        function(*arguments)
        durations.append(time.process_time() - start_time)
    return min(durations)
