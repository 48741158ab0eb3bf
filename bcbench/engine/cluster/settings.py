"""Reads and validates the cluster file."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from bcbench.core.errors import BcbenchError, SettingError
from bcbench.core.settings import Settings
from bcbench.engine.workers import Capacity, get_local_capacity
from bcbench.spec.document import Document, read_document
from bcbench.spec.study import Spec

_SCHEDULER_ADDRESS = re.compile(r"((tcp|tls)://)?[^\s/]+:\d{1,5}")
_WALLTIME_DIRECTIVE = re.compile(r"--time[= ]|'-t |walltime=|h_rt=")


class LocalClusterSettings(Settings):
    workers: int | None = Field(None, ge=1, le=1024, description="Default: the usable cores.")


class BatchJobSettings(Settings):
    """Any other setting is passed to dask-jobqueue under the same name."""

    model_config = ConfigDict(extra="allow")

    jobs: int = Field(1, ge=1, le=10_000, description="How many batch jobs to submit.")

    @property
    def jobqueue_options(self) -> dict[str, Any]:
        return {name.strip().lower().replace("-", "_"): value for name, value in (self.model_extra or {}).items()}


class Cluster(Settings):
    """A running Dask scheduler, a local Dask cluster, or a batch system to submit Dask workers to."""

    address: str | None = None
    local: LocalClusterSettings | None = None
    slurm: BatchJobSettings | None = None
    pbs: BatchJobSettings | None = None
    sge: BatchJobSettings | None = None
    gpu: BatchJobSettings | bool = Field(
        False,
        description="With `address`, whether some workers have a GPU. With a batch system, the overrides for GPU jobs.",
    )

    @field_validator("local", mode="before")
    @classmethod
    def _accept_empty_local(cls, raw_value: object) -> object:
        return {} if raw_value is None else raw_value

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if sum(value is not None for value in (self.address, self.local, self.slurm, self.pbs, self.sge)) != 1:
            raise ValueError("give exactly one of address, local, slurm, pbs and sge.")
        if self.address is not None and not _SCHEDULER_ADDRESS.fullmatch(self.address):
            raise SettingError("give the scheduler's host and port, as in tcp://HOST:8786.", "address")
        if self.gpu and self.local:
            raise SettingError("a local cluster uses this machine's GPU automatically. Remove `gpu`.", "gpu")
        if self.address and self.gpu_jobs:
            raise SettingError("with `address`, write `gpu: true`.", "gpu")
        if self.cpu_jobs:
            if self.gpu is True:
                raise SettingError("with a batch system, give the GPU jobs, as in {jobs: 1, queue: gpu}.", "gpu")
            _validate_jobqueue_options(self.cpu_jobs.jobqueue_options, self.batch_system)
        return self

    @property
    def batch_system(self) -> str:
        """The batch system's name ("slurm", "pbs" or "sge"), or "" if there is none."""
        settings_by_name = {"slurm": self.slurm, "pbs": self.pbs, "sge": self.sge}
        return next((name for name, settings in settings_by_name.items() if settings), "")

    @property
    def cpu_jobs(self) -> BatchJobSettings | None:
        return self.slurm or self.pbs or self.sge

    @property
    def gpu_jobs(self) -> BatchJobSettings | None:
        return self.gpu if isinstance(self.gpu, BatchJobSettings) else None

    @property
    def job_count(self) -> int:
        """The number of CPU and GPU batch jobs to submit."""
        return sum(settings.jobs for settings in (self.cpu_jobs, self.gpu_jobs) if settings)

    @property
    def is_remote(self) -> bool:
        return self.local is None

    def estimate_capacity(self, memory_bytes: float | None) -> Capacity:
        """Return the capacity that these settings imply. Remote workers each enforce their own memory limit."""
        if self.local:
            return get_local_capacity(self.local.workers, memory_bytes)
        core_count = self.cpu_jobs.jobs * self.cpu_jobs.jobqueue_options["cores"] if self.cpu_jobs else 1
        return Capacity(core_count, math.inf)

    def pin_devices(self, spec: Spec) -> Spec:
        """Return `spec` with each `auto` device resolved for this cluster.

        A network's device and precision are in its steps' keys, so a remote worker must not resolve them itself.
        """
        if not self.is_remote:
            return spec
        extractors = {}
        for name, extractor in spec.extractors.items():
            with spec.document.locate_errors("extractors", name.split("/")[0]):
                extractors[name] = extractor.resolve_device(has_gpu=bool(self.gpu))
        return replace(spec, extractors=extractors)


def _validate_jobqueue_options(options: dict[str, Any], batch_system: str) -> None:
    core_count = options.get("cores")
    if type(core_count) is not int or core_count < 1 or not isinstance(options.get("memory"), str):
        raise SettingError("give the `cores` and `memory` of one job, as in {cores: 16, memory: 64GB}.", batch_system)
    scheduler_options = options.get("scheduler_options")
    scheduler_has_network = isinstance(scheduler_options, dict) and {"host", "interface"} & set(scheduler_options)
    if not (options.get("interface") or scheduler_has_network):
        message = "the jobs must reach this machine. Name the network to listen on, as in `interface: ib0`."
        raise SettingError(message, batch_system)
    if not options.get("walltime") and not _WALLTIME_DIRECTIVE.search(str(options.get("job_extra_directives"))):
        message = "give a job's time limit, as in `walltime: \"04:00:00\"`. Dask's default is only 30 minutes."
        raise SettingError(message, batch_system)


def read_cluster(source: str | Path | Mapping[str, Any]) -> Cluster:
    """Return the settings in a cluster file, given its path or its contents. Raise `BcbenchError` if invalid."""
    if isinstance(source, Mapping):
        document = Document("cluster", Path(), dict(source))
    else:
        document = read_document(Path(source).expanduser())
    with document.locate_errors():
        cluster = Cluster.model_validate(document.data)
    if not find_spec("distributed") or (cluster.batch_system and not find_spec("dask_jobqueue")):
        raise BcbenchError('--cluster needs Dask. In bcbench\'s directory, run: pip install ".[cluster]"')
    return cluster
