"""Where a study runs, and where its results go. No prediction depends on these settings."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from bcbench.engine.progress import Observer, ignore_progress
from bcbench.engine.store import Store
from bcbench.engine.workers import Capacity, Executor, get_local_capacity, open_local_executor

if TYPE_CHECKING:
    from bcbench.engine.cluster.settings import Cluster


@dataclass(frozen=True)
class RunSettings:
    """The options of a run that are not in its spec.

    Attributes:
        worker_count: The number of local worker processes. None uses every core, and 0 runs steps in this process.
        memory_bytes: The memory that running steps may use together. None is 90% of the free memory.
        cluster: Runs the steps, instead of local workers.
        force: Replace any file in `output_directory`, and keep no backup.
    """

    store: Store
    output_directory: Path
    worker_count: int | None = None
    memory_bytes: float | None = None
    cluster: Cluster | None = None
    force: bool = False
    observer: Observer = ignore_progress

    @property
    def runs_in_process(self) -> bool:
        return self.worker_count == 0

    @property
    def is_remote(self) -> bool:
        return self.cluster is not None and self.cluster.is_remote

    def estimate_capacity(self) -> Capacity:
        """Return the capacity that `open_executor` would give, without starting a worker."""
        if self.cluster:
            return self.cluster.estimate_capacity(self.memory_bytes)
        return get_local_capacity(self.worker_count, self.memory_bytes)

    def open_executor(self) -> AbstractContextManager[Executor]:
        if self.cluster:
            from bcbench.engine.cluster.executor import open_cluster_executor

            return open_cluster_executor(self.cluster, self.memory_bytes)
        return open_local_executor(self.worker_count, self.memory_bytes)
