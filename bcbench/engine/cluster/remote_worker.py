"""The code that runs inside Dask's workers.

Dask cannot interrupt native code, so each task passes its job to a `WorkerProcess`, which can be killed.
"""

import pickle
import threading
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from bcbench.engine.job import Job, StepOutcome
from bcbench.engine.process import WorkerProcess

_IDLE_TIMEOUT_SECONDS = 60
_CANCELLATION_POLL_SECONDS = 0.5


class _SlotKey(NamedTuple):
    run_id: str
    uses_accelerator: bool
    number: int


@dataclass
class _WorkerSlot:
    """`lock` is held while the worker runs a job."""

    worker: WorkerProcess = field(default_factory=WorkerProcess)
    lock: threading.Lock = field(default_factory=threading.Lock)
    idle_timer: threading.Timer | None = None


_slots: dict[_SlotKey, _WorkerSlot] = {}


def run_pickled_job(run_id: str, pickled_job: bytes) -> list[StepOutcome]:
    from distributed import get_worker

    dask_worker = get_worker()
    task_key = dask_worker.get_current_task()
    job: Job = pickle.loads(pickled_job)
    finished = threading.Event()
    slot = _acquire_slot(run_id, job.uses_accelerator)

    def close_if_cancelled(worker: WorkerProcess) -> None:
        """When a run is killed, Dask cancels its tasks, but cannot stop one that has started."""
        while not finished.wait(_CANCELLATION_POLL_SECONDS):
            task = dask_worker.state.tasks.get(task_key)
            if task is not None and task.state == "cancelled":
                worker.close()

    threading.Thread(target=close_if_cancelled, args=[slot.worker], daemon=True).start()
    try:
        return slot.worker.run_job(job)
    finally:
        finished.set()
        # A run that is killed never calls `close_run_workers`.
        slot.idle_timer = threading.Timer(_IDLE_TIMEOUT_SECONDS, slot.worker.close)
        slot.idle_timer.daemon = True
        slot.idle_timer.start()
        slot.lock.release()


def close_run_workers(run_id: str) -> None:
    for key in list(_slots):
        if key.run_id == run_id:
            slot = _slots.pop(key, None)  # in a local cluster, several Dask workers share `_slots`
            if slot:
                slot.worker.close()


def _acquire_slot(run_id: str, uses_accelerator: bool) -> _WorkerSlot:
    """Lock and return the first free slot, so that as few processes as possible hold a GPU's memory."""
    for number in count():
        slot = _slots.setdefault(_SlotKey(run_id, uses_accelerator, number), _WorkerSlot())
        if slot.lock.acquire(blocking=False):
            break
    if slot.idle_timer:
        slot.idle_timer.cancel()
    if slot.worker.is_closed:
        slot.worker = WorkerProcess()
    return slot
