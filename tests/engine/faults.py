"""Steps and classifiers that crash or hang on purpose. Worker processes import them from here."""

import json
import os
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from bcbench.classifiers.majority import Majority
from bcbench.core.component import Component
from bcbench.engine.graph import Operation, Step
from bcbench.engine.keys import compute_digest
from bcbench.engine.progress import ignore_progress
from bcbench.engine.scheduler import Scheduler
from bcbench.engine.store import Entry, Key, Store
from bcbench.engine.workers import open_local_executor


def hang_in_native_code():
    """Hold the GIL, so that no signal handler or other thread can run."""
    sum(range(10**13))


@dataclass(frozen=True)
class FaultyOperation(Operation):
    """Records each attempt as a file in `directory`, and kills its process on the first `crash_count` attempts.

    After that, it sleeps for `seconds`, or hangs if that is None.
    """

    directory: Path
    name: str
    seconds: float | None = 0.0
    crash_count: int = 0

    def run(self, store, scratch_directory):
        start_time = time.time()
        (self.directory / f"{self.name}.{os.getpid()}.attempt").touch()
        print("output from a library")
        if len(list_attempt_pids(self.directory, self.name)) <= self.crash_count:
            psutil.Process().kill()
        if self.seconds is None:
            hang_in_native_code()
        time.sleep(self.seconds)
        return Entry(info={"interval": [start_time, time.time()], "pid": os.getpid(), "environment": dict(os.environ)})


class GpuComponent(Component):
    @property
    def device(self):
        return "cuda"


class SlowLoadingComponent(Component):
    libraries = ("json",)

    def load_libraries(self):
        time.sleep(2)


class CrashingClassifier(Majority):
    def fit(self, training, params):
        psutil.Process().kill()


class HangingClassifier(Majority):
    def fit(self, training, params):
        hang_in_native_code()


def make_step(directory, name, seconds=0.0, crash_count=0, **attributes) -> Step:
    operation = FaultyOperation(directory, name, seconds, crash_count)
    return Step(Key(compute_digest(name)), operation, dependencies=(), label=name, **attributes)


def list_attempt_pids(directory, name):
    """Return the id of each process that has started the step `name`."""
    return [int(file.suffixes[0][1:]) for file in directory.glob(f"{name}.*.attempt")]


def run_steps(directory, executor, steps) -> Scheduler:
    (directory / "store").mkdir(exist_ok=True)
    scheduler = Scheduler(Store(directory / "store"), executor, ignore_progress)
    scheduler.run(steps)
    return scheduler


def run_hanging_step(directory, name):
    with open_local_executor(1) as executor:
        run_steps(directory, executor, [make_step(directory, name, seconds=None)])


def wait_until(condition, timeout_seconds=120):
    """Poll `condition`, and return its first true value."""
    deadline = time.monotonic() + timeout_seconds
    while True:
        value = condition()
        if value:
            return value
        assert time.monotonic() < deadline, f"the condition was still false after {timeout_seconds} s"
        time.sleep(0.02)


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def write_spec(directory, spec):
    spec_file = directory / "study.yaml"
    spec_file.write_text(json.dumps(spec))
    return spec_file


def read_directory_files(directory):
    """Return the bytes of every file under `directory`, by relative path."""
    return {file.relative_to(directory): file.read_bytes() for file in directory.rglob("*") if file.is_file()}
