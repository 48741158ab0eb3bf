"""Whole studies against the scripts in plain/, on the same rows and folds, with nothing cached on either side."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer, make_classification
from sklearn.model_selection import RepeatedStratifiedKFold, StratifiedGroupKFold

from bcbench.core.source import Source
from bcbench.datasets.breakhis import BreakHis
from bcbench.datasets.idc import Idc
from tests.speed.measure import MissingResourceError, Speedup, get_dataset_directory, run_command, time_study

BASELINE_DIRECTORY = Path(__file__).with_name("plain")


def measure_idc_study(directory):
    images, options = _prepare_image_folds(directory, "idc", Idc(), fold_count=2)
    arguments = [images, "folds.csv"]
    yield _compare_with_script(directory, "idc", options, arguments, "IDC stacking", target=4, auc_tolerance=0.005)


def measure_table_study(directory):
    options = _prepare_sample_folds(directory, load_breast_cancer().target, repeat_count=5)
    yield _compare_with_script(directory, "table", options, [], "Nested tuning on WDBC", target=3, auc_tolerance=0.002)


def measure_backbone_study(directory):
    images, options = _prepare_image_folds(directory, "breakhis", BreakHis(), fold_count=5)
    arguments = [images, "folds.csv"]
    workload = "Three backbones and a tuned SVM"
    yield _compare_with_script(directory, "deep", options, arguments, workload, target=3, auc_tolerance=0.01)


def measure_svm_study(directory):
    rng = np.random.default_rng(0)
    y = np.arange(2000) % 2
    # Like a network's features, these are never negative, and have far fewer latent factors than columns.
    signal = (rng.normal(size=(2000, 64)) + 0.25 * y[:, None]) @ rng.normal(size=(64, 4864)) / 8
    x = (signal + rng.normal(size=signal.shape)).clip(0).astype(np.float32)
    options = _prepare_table(directory, "table.parquet", x, y, repeat_count=1)
    arguments = ["table.parquet", "folds.csv"]
    workload = "RBF SVM study, 2,000 x 4,864"
    yield _compare_with_script(directory, "svm", options, arguments, workload, target=10, auc_tolerance=0.005)


def measure_against_pycaret(directory):
    python = os.environ.get("PYCARET_PYTHON")
    if not python:
        raise MissingResourceError("set PYCARET_PYTHON to the Python of an environment with PyCaret")
    run_command([python, "-c", "import pycaret.classification"], directory)  # compile its bytecode before the timing
    wdbc_features, is_benign = load_breast_cancer(return_X_y=True)
    tables = {
        "WDBC": (wdbc_features, 1 - is_benign),
        "20,000 x 30": make_classification(20_000, 30, n_informative=12, flip_y=0.05, random_state=0),
    }
    for name, (x, y) in tables.items():
        table_directory = directory / str(len(y))
        table_directory.mkdir()
        yield _compare_with_script(
            table_directory,
            "compare_models",
            options=_prepare_table(table_directory, "table.csv", x, y, repeat_count=5),
            arguments=["table.csv", "folds.csv"],
            workload=f"Ten untuned classifiers, 5x2, {name}",
            target=2,
            auc_tolerance=0.005,
            python=python,
            baseline_name="PyCaret",
        )


def measure_parallel_speedup(directory):
    _, options = _prepare_image_folds(directory, "idc", Idc(), fold_count=2)

    def time_with_workers(worker_count, name):
        return time_study(BASELINE_DIRECTORY / "idc.yaml", directory, *options, "--jobs", str(worker_count), name=name)

    parallel_seconds = time_with_workers(2, "two")
    serial_seconds = time_with_workers(1, "one")
    # Two cores of a virtual machine often do less than twice the work of one, so measure the attainable speedup too.
    with ThreadPoolExecutor(2) as threads:
        concurrent_seconds = max(threads.map(time_with_workers, [1, 1], ["a", "b"]))
    note = f"two separate `--jobs 1` runs at once give {2 * serial_seconds / concurrent_seconds:.2f}x"
    yield Speedup("IDC stacking, `--jobs 2`", parallel_seconds, "`--jobs 1`", serial_seconds, 1.8, note)


def _compare_with_script(
    directory,
    name,
    options,
    arguments,
    workload,
    target,
    auc_tolerance,
    python=sys.executable,
    baseline_name="plain script",
):
    """Time plain/`name`.yaml with `options`, and plain/`name`.py with `arguments`.

    bcbench's mean AUC may be lower than the script's by `auc_tolerance`, and any one model's by twice that.
    """
    seconds = time_study(BASELINE_DIRECTORY / f"{name}.yaml", directory, *options)
    baseline_seconds, stdout = run_command([python, BASELINE_DIRECTORY / f"{name}.py", *arguments], directory)
    auc = pd.read_csv(directory / "run/out/leaderboard.csv").query("level == 'sample'").set_index("model")["auc"]
    auc_gains = auc - pd.Series(json.loads(stdout.splitlines()[-1]))
    mean_gain = auc_gains.mean(skipna=False)
    note = f"AUC {mean_gain:+.4f} on average, {auc_gains.min():+.4f} at worst"
    scores_match = mean_gain >= -auc_tolerance and auc_gains.min() >= -2 * auc_tolerance
    return Speedup(workload, seconds, baseline_name, baseline_seconds, target, note, scores_match)


def _prepare_image_folds(directory, dataset_name, source: Source, fold_count):
    """Write folds of patients. Return the dataset's directory, and the options for `bcbench run`."""
    image_directory = get_dataset_directory(dataset_name)
    dataset = source.read(image_directory)
    splits = StratifiedGroupKFold(fold_count).split(dataset.y, dataset.y, dataset.groups)
    folds = [(group, fold) for fold, (_, test) in enumerate(splits) for group in np.unique(dataset.groups[test])]
    fold_options = _write_folds(directory, pd.DataFrame(folds, columns=["group", "fold"]))
    return image_directory, ["--data", f"{dataset_name}={image_directory}", *fold_options]


def _prepare_table(directory, file_name, x, y, repeat_count):
    """Write a table and its folds, and return the options for `bcbench run`."""
    table = pd.DataFrame(x).add_prefix("f").join(pd.Series(y, name="label"))
    file = directory / file_name
    if file.suffix == ".csv":
        table.to_csv(file, index=False)
    else:
        table.to_parquet(file, index=False)
    return ["--data", f"table={file}", *_prepare_sample_folds(directory, y, repeat_count)]


def _prepare_sample_folds(directory, y, repeat_count):
    splits = RepeatedStratifiedKFold(n_splits=2, n_repeats=repeat_count, random_state=0).split(y, y)
    folds = [(row + 1, *divmod(split_index, 2)) for split_index, (_, test) in enumerate(splits) for row in test]
    return _write_folds(directory, pd.DataFrame(sorted(folds), columns=["sample", "repeat", "fold"]))


def _write_folds(directory, folds):
    """Write folds.csv, and return the options that make `bcbench run` use it."""
    folds.to_csv(directory / "folds.csv", index=False)
    return ["--set", f"protocols.strict.split.file={directory / 'folds.csv'}"]
