"""Summarises a run's warnings and failed trials in a few lines."""

from collections.abc import Sequence

from bcbench.core.errors import mask_numbers
from bcbench.report.wording import format_count, join_items, make_printable
from bcbench.results.records import WarningRecord

_MAX_SOURCES = 3


def summarize_warnings(records: Sequence[WarningRecord]) -> list[str]:
    """Return one line for each distinct message, with the models that gave it. Failures come first."""
    groups: dict[tuple[str, str], list[WarningRecord]] = {}
    for record in sorted(records, key=lambda record: record.kind):
        groups.setdefault((record.kind, mask_numbers(record.message)), []).append(record)
    return [make_printable(_describe_group(group)) for group in groups.values()]


def _describe_group(group: Sequence[WarningRecord]) -> str:
    first = group[0]
    total = sum(record.count for record in group)
    sources = join_items(dict.fromkeys(record.source for record in group), _MAX_SOURCES)
    if first.kind == "failed_trial":
        trial_count = sum(record.trial_count or 0 for record in group)
        return f"{sources}: {total:,} of {trial_count:,} tuning trials failed: {first.message}"
    if first.kind == "failed_step":
        return f"{sources}: left out of an ensemble or a learning curve, because a step failed: {first.message}"
    return f"{sources} ({format_count(total, 'step')}): {first.message}"
