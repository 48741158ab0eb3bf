"""Starts the cluster that a cluster file describes, or connects to it.

Ports are opened only on loopback, unless the file names another network, as with `interface`.
"""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any

from bcbench.core.errors import BcbenchError
from bcbench.engine.cluster.settings import BatchJobSettings, Cluster

if TYPE_CHECKING:
    from distributed import Client, SpecCluster

# Dask serves a few HTTP pages even with its dashboard off, by default on every interface.
_HTTP_ADDRESS = "127.0.0.1:0"
_CONNECT_TIMEOUT_SECONDS = 10
_USABLE_MEMORY_FRACTION = 0.9


@contextmanager
def open_client(cluster: Cluster) -> Iterator[Client]:
    """Yield a Dask client. If this function starts a cluster, it also stops the cluster on exit."""
    from distributed import Client

    with ExitStack() as stack:
        try:
            dask_cluster = None
            if cluster.local:
                dask_cluster = _start_local_cluster(cluster)
                stack.callback(_close_cluster, dask_cluster)
            elif cluster.cpu_jobs:
                dask_cluster = _start_batch_cluster(cluster.batch_system, cluster.cpu_jobs)
                stack.callback(_close_cluster, dask_cluster)
                _submit_batch_jobs(dask_cluster, cluster.cpu_jobs, cluster.gpu_jobs)
            client = Client(cluster.address or dask_cluster, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            message = str(error).split("Very likely")[0]  # dask-jobqueue appends long general advice
            cause = " ".join(message.split())[:400].rstrip(".")
            raise BcbenchError(f"The cluster cannot be used: {cause}. Check the --cluster file.") from error
        stack.callback(client.close)
        yield client


def _start_local_cluster(cluster: Cluster) -> SpecCluster:
    from distributed import LocalCluster

    # Steps run in separate worker processes, so Dask's workers can be threads of this process.
    return LocalCluster(
        n_workers=cluster.estimate_capacity(None).worker_count,
        threads_per_worker=1,
        processes=False,
        memory_limit=0,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address=_HTTP_ADDRESS,
        worker_dashboard_address=None,
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
    )


def _start_batch_cluster(batch_system: str, cpu_jobs: BatchJobSettings) -> SpecCluster:
    from dask_jobqueue import PBSCluster, SGECluster, SLURMCluster

    options = _build_batch_job_options(cpu_jobs.jobqueue_options, has_gpu=False)
    options.setdefault("silence_logs", logging.CRITICAL)
    scheduler_options = {"dashboard": False, "dashboard_address": _HTTP_ADDRESS} | options.pop("scheduler_options", {})
    cluster_type = {"slurm": SLURMCluster, "pbs": PBSCluster, "sge": SGECluster}[batch_system]
    return cluster_type(**options, scheduler_options=scheduler_options)


def _build_batch_job_options(user_options: dict[str, Any], has_gpu: bool) -> dict[str, Any]:
    """Return dask-jobqueue's arguments for a batch job of one Dask worker, with a thread for each core."""
    from dask.utils import parse_bytes

    resources = f"MEMORY={int(_USABLE_MEMORY_FRACTION * parse_bytes(user_options['memory']))}"
    if has_gpu:
        resources += ",GPU=1"
    worker_arguments = ["--no-dashboard", "--dashboard-address", _HTTP_ADDRESS, "--resources", resources]
    worker_arguments += user_options.get("worker_extra_args", [])
    return user_options | {"processes": 1, "worker_extra_args": worker_arguments}


def _submit_batch_jobs(
    dask_cluster: SpecCluster, cpu_jobs: BatchJobSettings, gpu_jobs: BatchJobSettings | None
) -> None:
    async def wait_for_submissions() -> None:
        """Awaiting a batch job raises any submission error, which Dask would otherwise only log."""
        await dask_cluster
        for job in list(dask_cluster.workers.values()):
            await job

    dask_cluster.scale(jobs=cpu_jobs.jobs)
    if gpu_jobs:
        options = _build_batch_job_options(cpu_jobs.jobqueue_options | gpu_jobs.jobqueue_options, has_gpu=True)
        overrides = {name: options[name] for name in (*gpu_jobs.jobqueue_options, "worker_extra_args")}
        # `new_spec` is the template for the jobs that `scale` adds.
        template = dask_cluster.new_spec
        dask_cluster.new_spec = template | {"options": template["options"] | overrides}
        dask_cluster.scale(jobs=cpu_jobs.jobs + gpu_jobs.jobs)
    dask_cluster.sync(wait_for_submissions)


def _close_cluster(dask_cluster: SpecCluster) -> None:
    # `close` ends by asserting that every batch job has closed, which is false if a submission failed.
    with suppress(AssertionError):
        dask_cluster.close()
