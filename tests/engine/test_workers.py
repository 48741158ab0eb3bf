"""Worker processes and the scheduler, with steps that crash, hang or need much memory."""

import subprocess
import sys
import time
from itertools import combinations
from pathlib import Path

import psutil
import pytest

from bcbench.core.registry import REGISTRY
from bcbench.engine.graph import Cost
from bcbench.engine.workers import open_local_executor
from tests.engine.faults import (
    GpuComponent,
    SlowLoadingComponent,
    has_exited,
    list_attempt_pids,
    make_step,
    run_steps,
    wait_until,
)
from tests.support import run_engine, write_patient_table


@pytest.fixture(scope="module")
def pool():
    with open_local_executor(2, memory_bytes=4e9) as executor:
        yield executor


def find_concurrent_pairs(scheduler, steps):
    """Return the joined labels of each pair of steps that ran at the same time."""
    intervals = {step.label: scheduler.store.read(step.key).info["interval"] for step in steps}
    return {
        first + second
        for first, second in combinations(intervals, 2)
        if intervals[first][0] < intervals[second][1] and intervals[second][0] < intervals[first][1]
    }


def test_a_crashed_step_is_retried_once_and_does_not_affect_other_steps(pool, tmp_path):
    crashes_once = make_step(tmp_path, "a", crash_count=1)
    always_crashes = make_step(tmp_path, "b", crash_count=9)
    never_crashes = make_step(tmp_path, "c")
    scheduler = run_steps(tmp_path, pool, [crashes_once, always_crashes, never_crashes])
    assert scheduler.executed_keys == {crashes_once.key, never_crashes.key}
    assert [len(list_attempt_pids(tmp_path, name)) for name in "abc"] == [2, 2, 1]
    failure = scheduler.failures[always_crashes.key]
    assert failure.status == "failed" and "died twice" in failure.reason


def test_an_idle_worker_that_is_killed_is_restarted(pool, tmp_path):
    run_steps(tmp_path, pool, [make_step(tmp_path, "a")])
    pid = list_attempt_pids(tmp_path, "a")[0]
    psutil.Process(pid).kill()
    wait_until(lambda: has_exited(pid))
    step = make_step(tmp_path, "b")
    scheduler = run_steps(tmp_path, pool, [step])
    assert scheduler.executed_keys == {step.key}
    environment = scheduler.store.read(step.key).info["environment"]
    assert environment["NUMBA_NUM_THREADS"] == environment["MALLOC_ARENA_MAX"] == "1"


def test_a_timeout_excludes_the_loading_of_libraries(pool, tmp_path):
    step = make_step(tmp_path, "a", timeout=1.5, components=(SlowLoadingComponent(),))
    start_time = time.monotonic()
    assert not run_steps(tmp_path, pool, [step]).failures
    assert time.monotonic() - start_time > step.timeout  # the libraries were loaded


def test_steps_that_exceed_the_memory_together_wait_while_small_ones_run(pool, tmp_path):
    run_steps(tmp_path, pool, [make_step(tmp_path, name, 0.5) for name in "yz"])  # starts both workers
    sizes = {"A": 2e9, "B": 2e9, "c": 0, "H": 9e9}
    steps = [make_step(tmp_path, name, 0.6, cost=Cost(memory_bytes=size)) for name, size in sizes.items()]
    pairs = find_concurrent_pairs(run_steps(tmp_path, pool, steps), steps)
    assert "Ac" in pairs and pairs <= {"Ac", "Bc"}


def test_accelerator_steps_run_one_at_a_time_in_a_dedicated_process(pool, tmp_path):
    gpu_steps = [make_step(tmp_path, name, 0.2, components=(GpuComponent(),)) for name in "abc"]
    cpu_steps = [make_step(tmp_path, name, 0.15) for name in "uvwxyz"]
    scheduler = run_steps(tmp_path, pool, [*gpu_steps, *cpu_steps])
    assert not find_concurrent_pairs(scheduler, gpu_steps)
    [gpu_pid] = {pid for name in "abc" for pid in list_attempt_pids(tmp_path, name)}
    assert all(list_attempt_pids(tmp_path, name) != [gpu_pid] for name in "uvwxyz")


def test_a_crash_and_a_timeout_in_native_code_fail_only_their_experiments(tmp_path, monkeypatch):
    monkeypatch.setitem(REGISTRY["classifier"], "crashing", "tests.engine.faults:CrashingClassifier")
    monkeypatch.setitem(REGISTRY["classifier"], "hanging", "tests.engine.faults:HangingClassifier")
    spec = {
        "datasets": {"t": write_patient_table(tmp_path / "t.csv")},
        "protocols": {"p": {"split": {"folds": 2}}},
        "classifiers": {"crashing": {}, "hanging": {"timeout": 0.2}, "majority": {}},
    }
    experiments = run_engine(spec, tmp_path, jobs=1).directory.experiments
    assert [experiment.status for experiment in experiments] == ["failed", "timeout", "ok"]
    assert "died twice" in experiments[0].reason and "0.2 s" in experiments[1].reason


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the worker needs native code to release the GIL")
def test_no_worker_outlives_a_killed_run(tmp_path):
    script = f"""
from pathlib import Path
from tests.engine.faults import run_hanging_step
run_hanging_step(Path({str(tmp_path)!r}), "a")
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=Path(__file__).parents[2]) as process:
        try:
            worker = psutil.Process(wait_until(lambda: list_attempt_pids(tmp_path, "a"))[0])
        finally:
            process.kill()
    try:
        wait_until(lambda: has_exited(worker.pid), 10)
    finally:
        if not has_exited(worker.pid):
            worker.kill()
