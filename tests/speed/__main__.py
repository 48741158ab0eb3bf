"""python -m tests.speed [NAME...] prints a Markdown row for each comparison. Run it on an idle machine.

It exits 1 if a target is missed, or if a comparison cannot run. docs/performance.md gives the method.
"""

import argparse
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from tests.speed.measure import HEADER, ROOT, MissingResourceError, get_dataset_directory, time_study

# Each comparison's module and function, and its approximate minutes on two cores.
# The function takes a temporary directory, and yields a `Speedup` or a `TimeLimit` for each row.
COMPARISONS = {
    "commands": ("limits", "measure_commands", 1),
    "engine": ("limits", "measure_engine", 0.3),
    "extractors": ("kernels", "measure_image_extractors", 0.5),
    "table": ("races", "measure_table_study", 3.5),
    "idc": ("races", "measure_idc_study", 8),
    "deep": ("races", "measure_backbone_study", 5),
    "svm": ("races", "measure_svm_study", 2),
    "pycaret": ("races", "measure_against_pycaret", 10),
    "jobs": ("races", "measure_parallel_speedup", 4.5),
    "columns": ("kernels", "measure_table_extractors", 0.5),
    "classifiers": ("kernels", "measure_classifiers", 2),
    "ensembles": ("combining", "measure_ensembles", 0.5),
    "readers": ("readers", "measure_readers", 1.5),
    "interfaces": ("interfaces", "measure_interfaces", 4),
    "stacking": ("limits", "measure_stacking_study", 30),
}
# The dataset whose directory each script takes, if any, and its approximate minutes.
# A script prints its own report, and runs only when named.
SCRIPTS = {
    "backbone": ("breakhis", 5),
    "macenko": ("bach", 0.5),
    "read_table": (None, 1),
    "report": (None, 1),
    "tile_memory": (None, 5),
    "scale": (None, 15),
}
# Numba's functions and Python's bytecode are compiled once after an install. This run keeps that out of the timings.
WARM_UP_SPEC = """
datasets: {idc: {source: idc}}
protocols: {once: {split: {holdout: 0.5}}}
extractors: [surf, orb, haralick]
classifiers: [lda]
"""


def main():
    benchmarks = COMPARISONS | SCRIPTS
    durations = ", ".join(f"{name} ({minutes:g})" for name, (*_, minutes) in benchmarks.items())
    parser = argparse.ArgumentParser("python -m tests.speed", description=__doc__, epilog=f"With minutes: {durations}.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"Default: all up to {list(COMPARISONS)[-1]}.")
    names = parser.parse_args().names or list(COMPARISONS)
    for name in names:
        if name not in benchmarks:
            parser.error(f"there is no {name}. With minutes, the names are {durations}.")
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "warm.yaml").write_text(WARM_UP_SPEC)
        time_study("warm.yaml", directory, "--demo")
    print(HEADER, flush=True)
    outcomes = [_run_benchmark(name) for name in names]
    return 0 if all(outcomes) else 1


def _run_benchmark(name):
    """Return whether it ran and met every target."""
    try:
        if name in SCRIPTS:
            return _run_script(name)
        return _run_comparison(name)
    except (MissingResourceError, RuntimeError) as error:
        print(f"{name} did not run: {error}", file=sys.stderr)
        return False


def _run_script(name):
    dataset_name, _ = SCRIPTS[name]
    command = [sys.executable, "-m", f"tests.speed.{name}"]
    if dataset_name:
        command.append(get_dataset_directory(dataset_name))
    return subprocess.run(command, cwd=ROOT).returncode == 0


def _run_comparison(name):
    module_name, function_name, _ = COMPARISONS[name]
    iter_measurements = getattr(import_module(f"tests.speed.{module_name}"), function_name)
    outcomes = []
    with tempfile.TemporaryDirectory() as directory:
        for measurement in iter_measurements(Path(directory)):
            print(measurement, flush=True)
            outcomes.append(measurement.meets_target)
    return all(outcomes)


if __name__ == "__main__":
    sys.exit(main())
