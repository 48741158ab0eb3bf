"""Submits steps to an executor as their dependencies finish and as memory allows."""

import math
import os
import time
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field

from bcbench.core.errors import BcbenchError
from bcbench.engine.costs import WORKER_BYTES
from bcbench.engine.graph import Failure, Step
from bcbench.engine.job import Job, StepOutcome
from bcbench.engine.progress import Observer, Progress, RemainingTimeEstimator
from bcbench.engine.step_queue import StepQueue
from bcbench.engine.store import Key, Store
from bcbench.engine.workers import Capacity, Executor

_PROGRESS_INTERVAL_SECONDS = 0.1


@dataclass
class Scheduler:
    """Runs steps, and accumulates their outcomes over all calls of `run`.

    `crashed_keys` are the steps whose worker died. Each is retried once, with no other step running.
    """

    store: Store
    executor: Executor
    observer: Observer
    failures: dict[Key, Failure] = field(default_factory=dict)
    executed_keys: set[Key] = field(default_factory=set)
    crashed_keys: set[Key] = field(default_factory=set)

    def run(self, steps: list[Step]) -> bool:
        """Run every step that can run. Return False if a step found a store entry missing or corrupt.

        Steps that depend on a failure or on such an entry are left for the next plan.
        """
        queue = StepQueue(steps)
        time_estimator = RemainingTimeEstimator(steps)
        working_directory = os.getcwd()  # noqa: PTH109
        running: dict[Future[list[StepOutcome]], list[Step]] = {}
        failed_step_groups: set[tuple[str, tuple[str, ...]]] = set()
        finished_count = 0
        is_store_valid = True
        last_progress_time = -math.inf
        while True:
            capacity = self.executor.get_capacity()
            # Submit one job more than there are workers, so that no worker waits for this loop.
            while len(running) <= capacity.worker_count:
                batch = self._take_batch(queue, list(running.values()), capacity)
                if not batch:
                    break
                batch = [step for step in batch if (step.label, step.series) not in failed_step_groups]
                if batch:
                    running[self.executor.submit(Job(self.store, batch, working_directory))] = batch
            if not running:
                return is_store_valid
            if time.monotonic() - last_progress_time > _PROGRESS_INTERVAL_SECONDS:
                oldest_batch = next(iter(running.values()))
                activity = oldest_batch[0].label if capacity.worker_count else "waiting for a worker"
                remaining_seconds = time_estimator.estimate_seconds() / max(capacity.worker_count, 1)
                self.observer(Progress(activity, finished_count, len(steps), remaining_seconds))
                last_progress_time = time.monotonic()
            for future in wait(running, timeout=1, return_when=FIRST_COMPLETED).done:
                for step, outcome in zip(running.pop(future), future.result(), strict=True):
                    if outcome.state == "fatal":
                        raise BcbenchError(outcome.reason)
                    if outcome.state == "crashed" and step.key not in self.crashed_keys:
                        self.crashed_keys.add(step.key)
                        queue.push_step(step)
                        continue
                    finished_count += 1
                    time_estimator.record_step(step, outcome.seconds)
                    if outcome.state == "done":
                        self.executed_keys.add(step.key)
                        queue.mark_finished(step)
                    elif outcome.state == "lost_entry":
                        is_store_valid = False
                    else:
                        self.failures.setdefault(step.key, _make_failure(outcome))
                        failed_step_groups.add((step.label, step.series))

    def _take_batch(self, queue: StepQueue, running_batches: list[list[Step]], capacity: Capacity) -> list[Step]:
        reserved_bytes = sum(max(map(self._get_reserved_bytes, batch)) for batch in running_batches)
        busy_accelerator_count = sum(batch[0].uses_accelerator for batch in running_batches)

        def fits_in_memory(step: Step) -> bool:
            # A step that exceeds the limit by itself still runs, alone, because its estimate may be wrong.
            return not running_batches or reserved_bytes + self._get_reserved_bytes(step) <= capacity.memory_bytes

        return queue.take_batch(fits_in_memory, busy_accelerator_count < capacity.accelerator_count, self.crashed_keys)

    def _get_reserved_bytes(self, step: Step) -> float:
        """A step whose worker died may have run out of memory, so its retry reserves all memory."""
        return math.inf if step.key in self.crashed_keys else WORKER_BYTES + step.cost.memory_bytes


def _make_failure(outcome: StepOutcome) -> Failure:
    if outcome.state == "crashed":
        return Failure("failed", f"its worker died twice ({outcome.reason})")
    return Failure("timeout" if outcome.state == "timeout" else "failed", outcome.reason)
