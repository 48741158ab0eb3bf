"""Runs that are killed, that share a store, or that lose a Dask worker, against an uninterrupted run."""

import random
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import psutil
import pytest

from tests.engine.faults import has_exited, wait_until, write_spec

SPEC = {
    "datasets": ["wdbc"],
    "protocols": {"strict": {"split": {"folds": 3, "repeats": 2}}},
    "classifiers": ["logistic", "svm", "gradient_boosting", "lightgbm"],
    "ensembles": ["vote", "stack", "best"],
    "tuning": {"trials": 25},
}


def start_run(directory, *options):
    write_spec(directory, SPEC)
    command = [sys.executable, "-m", "bcbench", "run", "study.yaml", *options]
    return psutil.Popen(command, cwd=directory, stdout=subprocess.DEVNULL)


def count_stored_steps(directory):
    return len(list(directory.glob(".bcbench/steps/*/*.arrow")))


class ReferenceRun(NamedTuple):
    predictions: pd.DataFrame
    step_count: int


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    directory = tmp_path_factory.mktemp("reference")
    assert start_run(directory, "--out", "out").wait() == 0
    return ReferenceRun(pd.read_parquet(directory / "out/predictions"), count_stored_steps(directory))


def assert_same_predictions(output_directory, reference):
    predictions = pd.read_parquet(output_directory / "predictions")
    pd.testing.assert_frame_equal(predictions, reference.predictions, check_exact=True)


def test_a_run_killed_at_twenty_random_moments_gives_the_same_predictions(reference, tmp_path):
    rng = random.Random(0)
    # Each process is killed a random time after it reaches a random step. The last three are killed in the report.
    kill_points = sorted(rng.choices(range(reference.step_count), k=17)) + [reference.step_count] * 3
    for step_count in kill_points:
        process = start_run(tmp_path, "--out", "out")
        wait_until(lambda step_count=step_count: count_stored_steps(tmp_path) >= step_count)
        max_delay_seconds = 1.5 if step_count == reference.step_count else 0.5
        time.sleep(rng.uniform(0, max_delay_seconds))
        workers = process.children()
        process.kill()
        assert process.wait() == -9
        wait_until(lambda workers=workers: all(has_exited(worker.pid) for worker in workers), 5)
    assert start_run(tmp_path, "--out", "out").wait() == 0
    assert_same_predictions(tmp_path / "out", reference)


def test_two_runs_that_share_a_store_give_the_same_predictions(reference, tmp_path):
    output_names = ["a", "b"]
    processes = [start_run(tmp_path, "--out", name, "--jobs", "1") for name in output_names]
    assert [process.wait() for process in processes] == [0, 0]
    for name in output_names:
        assert_same_predictions(tmp_path / name, reference)


def test_a_dask_cluster_that_loses_a_worker_gives_the_same_predictions(reference, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        _, port = probe.getsockname()
    address = f"tcp://127.0.0.1:{port}"
    (tmp_path / "cluster.yaml").write_text(f"address: {address}")
    with ExitStack() as stack:

        def start_dask(*arguments):
            local_options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            command = [Path(sys.executable).with_name("dask"), *arguments, *local_options]
            dask_process = psutil.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL)
            stack.enter_context(suppress(psutil.NoSuchProcess))
            stack.callback(dask_process.kill)
            return dask_process

        start_dask("scheduler", "--port", str(port))
        workers = [start_dask("worker", address, "--nthreads", "1", "--no-nanny") for _ in range(2)]
        process = start_run(tmp_path, "--out", "out", "--cluster", "cluster.yaml")
        wait_until(
            lambda: (
                count_stored_steps(tmp_path) > reference.step_count / 3 and all(worker.children() for worker in workers)
            )
        )
        workers[0].kill()
        assert count_stored_steps(tmp_path) < reference.step_count
        assert process.wait() == 0
    assert_same_predictions(tmp_path / "out", reference)
