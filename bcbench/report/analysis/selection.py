"""Finds the experiment whose score is an unbiased estimate for the best model of a leaderboard."""

from collections.abc import Sequence

from bcbench.core.experiments import ACROSS_AGGREGATIONS, ACROSS_FEATURES, get_member_name
from bcbench.results.records import ExperimentRecord


def is_baseline(record: ExperimentRecord) -> bool:
    """Return whether the experiment is the majority-class baseline."""
    return record.kind == "majority"


def is_nested_selection(record: ExperimentRecord) -> bool:
    """Return whether the experiment selects the best of its members inside each fold."""
    return record.kind == "best"


def find_nested_selection(records: Sequence[ExperimentRecord]) -> ExperimentRecord | None:
    """Return the nested selection among all the models of a leaderboard's `records`, if there is one.

    A selection among fewer models does not qualify, because the test scores would then choose among such selections.
    """
    candidates = [record for record in records if not (is_baseline(record) or is_nested_selection(record))]
    selections = [record for record in records if is_nested_selection(record) and _has_members(record, candidates)]
    # With no candidate, each of several selections would qualify, although they differ.
    if not candidates and len(selections) > 1:
        return None
    return max(selections, key=_get_preference, default=None)


def _has_members(selection: ExperimentRecord, candidates: Sequence[ExperimentRecord]) -> bool:
    key = selection.key
    members = set(selection.members)
    return all(
        key.features in (ACROSS_FEATURES, candidate.key.features)
        and key.aggregation in (ACROSS_AGGREGATIONS, candidate.key.aggregation)
        and get_member_name(candidate.key, key) in members
        for candidate in candidates
    )


def _get_preference(selection: ExperimentRecord) -> tuple[int, str]:
    """The name breaks a tie, because the order of a leaderboard's models depends on their test scores."""
    return len(selection.members), selection.key.model
