"""Summarises a finished plan's warnings, failed trials, and failed steps that caused no experiment to fail."""

from collections import Counter
from collections.abc import Iterator

from bcbench.core.errors import mask_numbers
from bcbench.engine.graph import Step
from bcbench.engine.plan import Plan
from bcbench.engine.store import Store
from bcbench.results.records import WarningRecord


def collect_warnings(plan: Plan, store: Store) -> list[WarningRecord]:
    """Return one record for each distinct message of each model or extractor, over all its folds."""
    records: dict[tuple[str, ...], WarningRecord] = {}

    def add_message(step: Step, kind: str, message: str) -> None:
        location = _get_location(step)
        key = (*location.values(), kind, mask_numbers(message))
        if key not in records:
            records[key] = WarningRecord.model_validate(location | {"kind": kind, "message": message})
        records[key].count += 1

    trial_counts = Counter[tuple[str, ...]]()
    for step in plan.list_steps():
        info = store.read_info(step.key) if step.key in store else {}
        for message in info.get("warnings", ()):
            add_message(step, "warning", message)
        for trial in info.get("trials", ()):
            trial_counts[tuple(_get_location(step).values())] += 1
            if trial["state"] == "failed":
                add_message(step, "failed_trial", trial["error"])
    for step, reason in _find_unreported_failures(plan):
        add_message(step, "failed_step", reason)
    for record in records.values():
        if record.kind == "failed_trial":
            record.trial_count = trial_counts[record.dataset, record.protocol, record.source]
    return list(records.values())


def list_warning_locations(plan: Plan) -> set[tuple[str, ...]]:
    """Return the (dataset, protocol, source) of every step whose warnings `collect_warnings` reports."""
    return {tuple(_get_location(step).values()) for step in plan.list_steps()}


def _get_location(step: Step) -> dict[str, str]:
    padded_series = (*step.series, "", "")  # a step that all protocols share has no protocol in its series
    dataset, protocol = padded_series[:2]
    return {"dataset": dataset, "protocol": protocol, "source": step.subject or step.label}


def _find_unreported_failures(plan: Plan) -> Iterator[tuple[Step, str]]:
    """Yield the failures that only removed a default member from an ensemble, or a point from a learning curve."""
    reported_reasons = {experiment.failure.reason for experiment in plan.experiments if experiment.failure}
    failures = {key: failure for planner in plan.planners.values() for key, failure in planner.failures.items()}
    for key, failure in failures.items():
        if key in plan.graph.steps and not any(reason.endswith(failure.reason) for reason in reported_reasons):
            yield plan.graph.steps[key], failure.reason
