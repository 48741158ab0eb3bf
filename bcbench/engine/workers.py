"""The executors that run steps on this machine: a pool of worker processes, or the calling process."""

import math
import sys
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from queue import LifoQueue
from typing import Protocol

from bcbench.engine.job import Job, StepOutcome
from bcbench.engine.process import WorkerProcess
from bcbench.engine.steps.blocks import close_cached_chunks

_USABLE_MEMORY_FRACTION = 0.9


@dataclass(frozen=True)
class Capacity:
    """What an executor can run at once."""

    worker_count: int
    memory_bytes: float
    accelerator_count: int = 1


class Executor(Protocol):
    def get_capacity(self) -> Capacity:
        """Return the current capacity. The scheduler polls this, because a cluster's workers join and leave."""

    def submit(self, job: Job) -> Future[list[StepOutcome]]:
        """Start a job. Its result has one outcome for each step."""


class InProcessExecutor:
    """Runs steps in this process, for debuggers and profilers. Prints tracebacks, and cannot interrupt a step."""

    def get_capacity(self) -> Capacity:
        return Capacity(1, math.inf)

    def submit(self, job: Job) -> Future[list[StepOutcome]]:
        from threadpoolctl import threadpool_limits

        job.prepare()
        with threadpool_limits(1):
            outcomes = job.run()
        for step, outcome in zip(job.steps, outcomes, strict=True):
            if outcome.traceback:
                print(f"{step.label} failed:\n{outcome.traceback}", file=sys.stderr)
        future: Future[list[StepOutcome]] = Future()
        future.set_result(outcomes)
        return future


class WorkerPool:
    """Single-threaded worker processes. The most recently used is reused first, so only as many start as are needed.

    A process keeps a GPU's memory once it has used it, so steps on a GPU have dedicated workers.
    """

    def __init__(self, capacity: Capacity) -> None:
        self.fixed_capacity = capacity
        self.thread_pool = ThreadPoolExecutor(capacity.worker_count)
        self.workers = [WorkerProcess() for _ in range(capacity.worker_count + capacity.accelerator_count)]
        self.idle_cpu_workers = LifoQueue[WorkerProcess]()
        self.idle_accelerator_workers = LifoQueue[WorkerProcess]()
        for worker in self.workers[: capacity.worker_count]:
            self.idle_cpu_workers.put(worker)
        for worker in self.workers[capacity.worker_count :]:
            self.idle_accelerator_workers.put(worker)

    def get_capacity(self) -> Capacity:
        return self.fixed_capacity

    def submit(self, job: Job) -> Future[list[StepOutcome]]:
        return self.thread_pool.submit(self._run_job, job)

    def close(self) -> None:
        self.thread_pool.shutdown(wait=False, cancel_futures=True)
        for worker in self.workers:
            worker.close()

    def _run_job(self, job: Job) -> list[StepOutcome]:
        idle_workers = self.idle_accelerator_workers if job.uses_accelerator else self.idle_cpu_workers
        worker = idle_workers.get()
        try:
            return worker.run_job(job)
        finally:
            idle_workers.put(worker)


@contextmanager
def open_local_executor(worker_count: int | None, memory_bytes: float | None = None) -> Iterator[Executor]:
    """Yield a pool with the capacity of `get_local_capacity`, or an in-process executor if `worker_count` is 0."""
    if worker_count == 0:
        try:
            yield InProcessExecutor()
        finally:
            close_cached_chunks()
        return
    pool = WorkerPool(get_local_capacity(worker_count, memory_bytes))
    try:
        yield pool
    finally:
        pool.close()


def get_local_capacity(worker_count: int | None, memory_bytes: float | None = None) -> Capacity:
    """Return this machine's capacity. The defaults are every usable core, and 90% of the free memory."""
    from loky import cpu_count

    worker_count = cpu_count() if worker_count is None else max(worker_count, 1)
    return Capacity(worker_count, memory_bytes or _USABLE_MEMORY_FRACTION * _measure_free_memory())


def _measure_free_memory() -> float:
    import psutil

    available_bytes = psutil.virtual_memory().available
    limit_bytes = min(_read_cgroup_memory_limits(), default=math.inf)
    if limit_bytes < available_bytes:
        return limit_bytes - psutil.Process().memory_info().rss
    return available_bytes


def _read_cgroup_memory_limits() -> list[int]:
    """A container or a batch job may be limited to less memory than the machine has."""
    limits = []
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text(encoding="utf-8").splitlines():
            cgroup = Path(line.split(":", 2)[-1].lstrip("/"))
            for directory in (cgroup, *cgroup.parents):
                for file_name in (f"{directory}/memory.max", f"memory/{directory}/memory.limit_in_bytes"):
                    with suppress(OSError, ValueError):  # the file is absent, or holds "max"
                        limits.append(int(Path("/sys/fs/cgroup", file_name).read_text(encoding="utf-8")))
    return limits
