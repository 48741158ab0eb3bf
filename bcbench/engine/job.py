"""A job: the steps that one worker receives, and how it runs them."""

import errno
import os
import shutil
import time
import traceback
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from importlib import import_module
from typing import Literal

import numpy as np

from bcbench.core.arrays import Array
from bcbench.core.errors import BcbenchError
from bcbench.core.libraries import get_version
from bcbench.engine.graph import Step
from bcbench.engine.keys import compute_digest, hash_component, identify_code
from bcbench.engine.step_warnings import describe_error, record_warnings
from bcbench.engine.store import CorruptEntryError, Entry, Key, Store, StoreReadError

_UNWRITABLE_DISK_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG)
_MIN_FREE_DISK_BYTES = 1_000_000
_MAX_CACHED_MASK_COUNT = 4096


@dataclass(frozen=True)
class StepOutcome:
    """How a step ended.

    With `lost_entry`, a store entry was missing or corrupt, and the step runs again in a later round. `fatal` ends the
    whole run.
    """

    state: Literal["done", "failed", "timeout", "crashed", "lost_entry", "fatal"]
    seconds: float = 0.0
    reason: str = ""
    traceback: str = ""


@dataclass(frozen=True)
class Job:
    """Steps that run in sequence in one process. A step with a timeout is the only step of its job.

    Attributes:
        working_directory: The base of relative paths.
        environment_digest: A hash of the sender's code and libraries, which a worker on another machine must match.
    """

    store: Store
    steps: list[Step]
    working_directory: str
    environment_digest: str | None = None

    @property
    def timeout(self) -> float | None:
        return self.steps[0].timeout

    @property
    def uses_accelerator(self) -> bool:
        return self.steps[0].uses_accelerator

    def copy_for_remote_worker(self) -> Job:
        return replace(self, environment_digest=self._hash_environment())

    def prepare(self) -> None:
        """Do the work that a timeout must not count. Raise `BcbenchError` if this machine cannot run the job."""
        if self.environment_digest:
            if not (self.store.root.is_dir() and os.path.isdir(self.working_directory)):  # noqa: PTH112
                raise BcbenchError(
                    f"the worker cannot access {self.store.root} or {self.working_directory}. Use a shared file system."
                )
            if self.environment_digest != self._hash_environment():
                raise BcbenchError(
                    "the worker's bcbench or libraries differ from this machine's. Use one environment for both."
                )
        os.chdir(self.working_directory)
        if self.timeout:
            # The step itself reports an import that fails.
            with suppress(Exception), warnings.catch_warnings(action="ignore"):
                _load_step_libraries(self.steps[0])

    def run(self) -> list[StepOutcome]:
        return [_run_step(self.store, step) for step in self.steps]

    def _hash_environment(self) -> str:
        versions: list[object] = []
        for step in self.steps:
            versions += map(get_version, ("numpy", *step.operation.libraries))
            versions += [identify_code(type(step.operation)), *map(hash_component, step.components)]
        return compute_digest(versions)


def _load_step_libraries(step: Step) -> None:
    for library in step.operation.libraries:
        import_module(library)
    for component in step.components:
        for part in component.iter_components():
            for library in part.libraries:
                import_module(library)
            part.load_libraries()


def _run_step(store: Store, step: Step) -> StepOutcome:
    start_time = time.perf_counter()
    if step.key in store:  # another run that shares the store has computed it
        return StepOutcome("done")
    try:
        entry = _compute_entry(store, step)
    except CorruptEntryError:
        return StepOutcome("lost_entry")
    except StoreReadError as error:
        return StepOutcome("fatal", reason=str(error))
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _UNWRITABLE_DISK_ERRNOS:
            return StepOutcome("fatal", reason=store.describe_write_error(error))
        if _is_disk_full(store):  # libraries that write checkpoints raise their own types of exception for this
            return StepOutcome("fatal", reason=store.describe_write_error(OSError(errno.ENOSPC, "")))
        if step.key in store:  # another run finished the step first, and removed the checkpoints that both used
            return StepOutcome("done")
        return _make_failed_outcome(error)
    if step.timeout and time.perf_counter() - start_time > step.timeout:  # --jobs 0 cannot interrupt a step
        return StepOutcome("timeout", reason=f"it exceeded its timeout of {step.timeout:g} s")
    try:
        store.write(step.key, entry)
    except FileNotFoundError:  # `bcbench store gc` removed the partial file
        return StepOutcome("lost_entry")
    except OSError as error:
        return StepOutcome("fatal", reason=store.describe_write_error(error))
    except Exception as error:
        return _make_failed_outcome(error)
    return StepOutcome("done", time.perf_counter() - start_time)


def _compute_entry(store: Store, step: Step) -> Entry:
    with record_warnings() as messages:
        entry = step.operation.run(store, store.get_scratch_directory(step.key))
    if messages:
        entry = replace(entry, info=entry.info | {"warnings": messages})
    # For the leakage audit, record every sample that this step or any of its ancestors was fitted on.
    optional_masks = [entry.training_mask, *(_read_training_mask(store, key) for key in step.dependencies)]
    masks = [mask for mask in optional_masks if mask is not None]
    return replace(entry, training_mask=np.bitwise_or.reduce(masks)) if masks else entry


@lru_cache(maxsize=_MAX_CACHED_MASK_COUNT)
def _read_training_mask(store: Store, key: Key) -> Array | None:
    """Many steps depend on the same chunks of features. The copy lets the entry's memory map close."""
    mask = store.read(key).training_mask
    return None if mask is None else mask.copy()


def _make_failed_outcome(error: Exception) -> StepOutcome:
    traceback_text = "" if isinstance(error, BcbenchError) else "".join(traceback.format_exception(error))
    return StepOutcome("failed", reason=describe_error(error), traceback=traceback_text)


def _is_disk_full(store: Store) -> bool:
    return store.root.is_dir() and shutil.disk_usage(store.root).free < _MIN_FREE_DISK_BYTES
