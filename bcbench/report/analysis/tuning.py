"""Describes the tuning that ran, from the experiments' records and not from the spec's budget."""

from collections.abc import Sequence

from bcbench.report.wording import format_count, include_if, join_items
from bcbench.results.records import ExperimentRecord, ProtocolRecord

MIXED_TRIALS = -1
"""The `trials` of a protocol whose experiments come from runs with different budgets."""

_MAX_NAMES = 4


def describe_tuning(protocol: ProtocolRecord, records: Sequence[ExperimentRecord]) -> str:
    """Return a phrase such as "tuned with 20 trials on 3 inner folds (majority untuned)"."""
    if protocol.trials == MIXED_TRIALS:
        return "tuned differently in each run"
    finished = [record for record in records if record.status == "ok"]
    tuned_folds = [fold for record in finished if record.trials for fold in record.folds]
    trial_counts = [len(fold.trials) for fold in tuned_folds]
    all_counts = trial_counts + [trial_count for record in finished for trial_count in record.member_trials]
    if not all_counts:
        return "untuned"
    min_count = min(all_counts)
    max_count = max(all_counts)
    trials = format_count(max_count, "trial") if min_count == max_count else f"{min_count:,} to {max_count:,} trials"
    inner = f"{protocol.inner} inner folds" if protocol.inner > 1 else f"a {protocol.inner:.0%} inner holdout"
    remarks = []
    if min_count < protocol.trials:
        remarks.append("a time limit ended the search early, so the results depend on the machine")
    failed_count = sum(trial.state == "failed" for fold in tuned_folds for trial in fold.trials)
    if failed_count:
        remarks.append(f"{failed_count:,} of all {sum(trial_counts):,} trials failed")
    # An ensemble with no parameter to tune counts as tuned if its members were.
    untuned_models = {record.key.model for record in finished if not (record.trials or record.member_trials)}
    if untuned_models:
        remarks.append(f"{join_items(sorted(untuned_models), _MAX_NAMES)} untuned")
    return f"tuned with {trials} on {inner}" + include_if(remarks, f" ({'; '.join(remarks)})")


def get_budget(protocol: ProtocolRecord) -> tuple[float, ...]:
    """Return a value that is equal for protocols with the same tuning."""
    return (protocol.trials, protocol.inner) if protocol.trials else ()
