"""Estimates the resources that some steps need in total, and finds the steps that are unlikely to finish."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from bcbench.core.errors import format_truncated_list
from bcbench.core.extractor import Extractor
from bcbench.engine.costs import WORKER_BYTES
from bcbench.engine.graph import Step
from bcbench.engine.workers import Capacity

_MAX_STEP_SECONDS = 24 * 3600
_MAX_CPU_FINE_TUNING_SECONDS = 4 * 3600


@dataclass(frozen=True)
class WorkEstimate:
    """A rough estimate for a list of steps.

    Attributes:
        seconds: The elapsed time on `worker_count` CPU cores, whatever the steps' devices.
        memory: The peak of all workers together, in bytes.
        disk: What the steps add to the store, in bytes.
    """

    worker_count: int
    seconds: float
    memory: float
    disk: float
    warnings: list[str]


def estimate_work(steps: list[Step], capacity: Capacity, store_directory: Path | None = None) -> WorkEstimate:
    """Return the total estimate. Warn if the disk of `store_directory`, which need not exist yet, is too small."""
    worker_count = max(capacity.worker_count, 1)
    step_seconds = [min(step.cost.seconds, step.timeout or step.cost.seconds) for step in steps]
    elapsed_seconds = max([sum(step_seconds) / worker_count, *step_seconds])
    step_bytes = sorted((WORKER_BYTES + step.cost.memory_bytes for step in steps), reverse=True) or [0.0]
    peak_bytes = max(step_bytes[0], min(sum(step_bytes[:worker_count]), capacity.memory_bytes))
    disk_bytes = sum(step.cost.disk_bytes for step in steps)

    warnings = _list_feasibility_warnings(steps, capacity)
    fine_tuning_steps = [step for step in steps if _is_fine_tuning(step) and not step.uses_accelerator]
    if sum(step.cost.seconds for step in fine_tuning_steps) / worker_count > _MAX_CPU_FINE_TUNING_SECONDS:
        warnings.append(f"This needs a GPU: it fine-tunes a network {len(fine_tuning_steps):,} times.")
    if store_directory:
        existing_directory = next(path for path in (store_directory, *store_directory.parents) if path.exists())
        free_bytes = shutil.disk_usage(existing_directory).free
        if disk_bytes > free_bytes:
            warnings.append(
                f"The store's disk has only {format_size(free_bytes)} free. Use `bcbench store gc`, or another --store."
            )
    return WorkEstimate(worker_count, elapsed_seconds, peak_bytes, disk_bytes, warnings)


def format_size(byte_count: float) -> str:
    if byte_count >= 1e9:
        return f"{byte_count / 1e9:,.1f} GB"
    decimal_count = 1 if byte_count < 1e7 else 0
    return f"{byte_count / 1e6:,.{decimal_count}f} MB"


def _list_feasibility_warnings(steps: list[Step], capacity: Capacity) -> list[str]:
    subjects_by_reason: dict[str, list[str]] = {}
    for step in steps:
        reason = _explain_infeasibility(step, capacity)
        if reason:
            subjects_by_reason.setdefault(reason, []).append(step.subject or step.label)
    return [
        f"{format_truncated_list(dict.fromkeys(subjects), 3)} may not finish: {reason}"
        for reason, subjects in subjects_by_reason.items()
    ]


def _explain_infeasibility(step: Step, capacity: Capacity) -> str:
    """Return why a step is unlikely to finish, with the fix, or "" if it is feasible."""
    if WORKER_BYTES + step.cost.memory_bytes > capacity.memory_bytes:
        available = format_size(capacity.memory_bytes)
        return f"it needs more than the {available} of memory available. Use fewer features, or a `fraction`."
    if step.timeout or step.uses_accelerator:
        return ""
    if not step.cost.feasibility_warning and step.cost.seconds > _MAX_STEP_SECONDS and not _is_fine_tuning(step):
        return "one fold takes more than a day. Set `tuning.max_rows`, or a `timeout`."
    return step.cost.feasibility_warning


def _is_fine_tuning(step: Step) -> bool:
    return any(isinstance(component, Extractor) and component.max_epochs for component in step.components)
