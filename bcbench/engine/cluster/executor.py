"""The executor that submits jobs to a Dask cluster.

A job is an engine `Job`, and runs as one Dask task. A batch job is a batch system's allocation for one Dask worker.
"""

import asyncio
import math
import pickle
import time
import uuid
import warnings
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from bcbench.core.errors import BcbenchError
from bcbench.engine.cluster.launch import open_client
from bcbench.engine.cluster.remote_worker import close_run_workers, run_pickled_job
from bcbench.engine.cluster.settings import Cluster
from bcbench.engine.costs import WORKER_BYTES
from bcbench.engine.job import Job, StepOutcome
from bcbench.engine.workers import Capacity, Executor

if TYPE_CHECKING:
    from distributed import Client
    from distributed import Future as DaskFuture

_POLL_INTERVAL_SECONDS = 2
_RESTART_TIMEOUT_SECONDS = 30
"""How long a batch job may take to restart its Dask worker before it counts as ended."""
_MAX_MESSAGE_LENGTH = 200


class DaskExecutor:
    def __init__(self, client: Client, cluster: Cluster, memory_bytes: float | None) -> None:
        self.client = client
        self.cluster = cluster
        self.run_id = uuid.uuid4().hex
        self.memory_bytes = cluster.estimate_capacity(memory_bytes).memory_bytes
        self.workers: list[dict[str, Any]] = []
        self.last_poll_time = -math.inf
        self.last_worker_seen_time = time.monotonic()
        self.seen_worker_names: set[str] = set()
        self.pending_tasks: dict[str, DaskFuture] = {}  # Dask cancels a task whose future is garbage-collected

    def get_capacity(self) -> Capacity:
        if time.monotonic() - self.last_poll_time > _POLL_INTERVAL_SECONDS:
            with _convert_dask_errors(self.client):
                self.workers = list(self.client.scheduler_info(n_workers=-1)["workers"].values())
            self.last_poll_time = time.monotonic()
            self._check_batch_jobs_remain()
        thread_count = sum(worker["nthreads"] for worker in self.workers)
        gpu_count = sum(worker["resources"].get("GPU", 0) for worker in self.workers)
        return Capacity(thread_count, self.memory_bytes, max(1, int(gpu_count)))

    def submit(self, job: Job) -> Future[list[StepOutcome]]:
        from distributed import KilledWorker

        future: Future[list[StepOutcome]] = Future()

        def forward_result(task: DaskFuture) -> None:
            try:
                future.set_result(task.result())
            except KilledWorker:
                future.set_result([StepOutcome("crashed", reason="Dask's worker was lost")] * len(job.steps))
            except BaseException as error:
                future.set_exception(_make_cluster_error(self.client, error))
            self.pending_tasks.pop(task.key, None)

        pickled_job = pickle.dumps(job.copy_for_remote_worker())
        task_key = f"bcbench-{uuid.uuid4().hex}"
        resources = self._get_required_resources(job)
        # Dask warns about the size of a fine-tuning step's list of files.
        with _convert_dask_errors(self.client), warnings.catch_warnings(action="ignore"):
            task = self.client.submit(run_pickled_job, self.run_id, pickled_job, key=task_key, resources=resources)
            self.pending_tasks[task_key] = task
            task.add_done_callback(forward_result)
        return future

    def _check_batch_jobs_remain(self) -> None:
        """Stop the run once every batch job has started and ended, since no worker can join after that.

        Each batch job runs one Dask worker, which keeps its name when it restarts.
        """
        self.seen_worker_names |= {str(worker["name"]) for worker in self.workers}
        if self.workers:
            self.last_worker_seen_time = time.monotonic()
            return
        have_all_batch_jobs_started = 0 < self.cluster.job_count <= len(self.seen_worker_names)
        seconds_without_workers = time.monotonic() - self.last_worker_seen_time
        if have_all_batch_jobs_started and seconds_without_workers > _RESTART_TIMEOUT_SECONDS:
            raise BcbenchError(
                "Every batch job has ended, probably at its `walltime`. Finished steps are stored: "
                "run the same command again, with a longer `walltime` if one step needs it."
            )

    def _get_required_resources(self, job: Job) -> dict[str, float]:
        required = {}
        worker_resources = [worker["resources"] for worker in self.workers]
        if job.uses_accelerator and self.cluster.is_remote:
            required["GPU"] = 1.0
            worker_resources = [resources for resources in worker_resources if "GPU" in resources]
            if self.cluster.address and self.workers and not worker_resources:
                raise BcbenchError('No worker of the cluster has a GPU. Start one with `--resources "GPU=1"`.')
        if worker_resources and all("MEMORY" in resources for resources in worker_resources):
            estimated_bytes = WORKER_BYTES + max(step.cost.memory_bytes for step in job.steps)
            required["MEMORY"] = min(estimated_bytes, max(resources["MEMORY"] for resources in worker_resources))
        return required


@contextmanager
def open_cluster_executor(cluster: Cluster, memory_bytes: float | None = None) -> Iterator[Executor]:
    """Yield an executor for `cluster`. `memory_bytes` limits only a local cluster."""
    with open_client(cluster) as client:
        executor = DaskExecutor(client, cluster, memory_bytes)
        try:
            yield executor
        finally:
            if client.status == "running":
                client.run(close_run_workers, executor.run_id, on_error="ignore")


@contextmanager
def _convert_dask_errors(client: Client) -> Iterator[None]:
    """Raise any exception of the block as a `BcbenchError`, which is printed without a traceback."""
    try:
        yield
    except Exception as error:
        raise _make_cluster_error(client, error) from error


def _make_cluster_error(client: Client, error: BaseException) -> BcbenchError:
    message = " ".join(str(error).split())[:_MAX_MESSAGE_LENGTH]
    cause = f"{type(error).__name__}: {message}"
    if client.status != "running" or _is_connection_error(error):
        return BcbenchError(
            f"The cluster was lost ({cause}). "
            "Finished steps are stored: restart the cluster, and run the same command to resume."
        )
    return BcbenchError(
        f"The cluster could not run a step ({cause}). Check that its workers have this machine's bcbench, plugins "
        "and libraries. Finished steps are stored: run the same command to resume."
    )


def _is_connection_error(error: BaseException) -> bool:
    """Return whether `error` is a communication failure, or the cancellation of a task that follows one."""
    if isinstance(error, ConnectionError | TimeoutError | CancelledError | asyncio.CancelledError):
        return True
    # Dask's `CommClosedError` and its connection timeouts have no `errno`, unlike a worker's file system errors.
    return isinstance(error, OSError) and error.errno is None
