"""The leakage audit: the overlap of test samples with training samples, and its effect on the scores."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bcbench.report.analysis.leaderboard import Leaderboard, LeaderboardEntry, get_model_identity
from bcbench.report.analysis.tuning import get_budget
from bcbench.report.wording import (
    format_count,
    format_metric_name,
    format_number,
    include_if,
    join_items,
    join_sentences,
)
from bcbench.results.records import ExperimentRecord, LeakageAudit, ProtocolRecord

# A grouped holdout cannot match its `test_fraction` exactly.
_TEST_FRACTION_TOLERANCE = 0.05


class SplitOverlap(NamedTuple):
    """Counts of test patients and samples, summed over the outer folds.

    Each fold contributes its maximum over the experiments. The counts of patients are None if patients are unknown.
    """

    protocol: ProtocolRecord
    fold_count: int
    patient_count: int | None
    shared_patient_count: int | None
    sample_count: int
    shared_sample_count: int
    duplicate_count: int

    @property
    def finding(self) -> str:
        counts = {"also in training": self.shared_sample_count, "identical to a training sample": self.duplicate_count}
        phrases = [f"{format_count(count, 'test sample')} {phrase}" for phrase, count in counts.items() if count]
        samples = include_if(phrases, f"; over all folds, {join_items(phrases)}")
        return f"{self.protocol.dataset}, protocol {self.protocol.name}: {self._describe_patients()}{samples}."

    def _describe_patients(self) -> str:
        if self.patient_count is None:
            return "patients are unknown, so one patient's samples may be in both the training and test sets"
        if self.shared_patient_count:
            return (
                f"{self.shared_patient_count / self.patient_count:.0%} of test patients were also in the training set"
            )
        if self.protocol.crossing_columns:
            columns = join_items(f'"{name}"' for name in self.protocol.crossing_columns)
            return f"there is a leak: {columns} looks like a patient id, and has values in both training and test sets"
        column = self.protocol.group_column
        source = include_if(column, f', with patients from column "{column}"')
        return f"no test patient was in the training set{source}"


def measure_overlap(protocol: ProtocolRecord, records: Sequence[ExperimentRecord]) -> SplitOverlap | None:
    """Summarise the audits of those `records` that ran under `protocol`. Return None if none of them has a fold."""
    audits_by_fold: dict[tuple[int, int], list[LeakageAudit]] = {}
    test_sizes = {}
    for record in records:
        if (record.key.dataset, record.key.protocol) == (protocol.dataset, protocol.name):
            for fold in record.folds:
                audits_by_fold.setdefault((fold.repeat, fold.fold), []).append(fold.audit)
                test_sizes[fold.repeat, fold.fold] = fold.n_test
    if not audits_by_fold:
        return None

    def sum_fold_maxima(field: str) -> int:
        return sum(max(getattr(audit, field) or 0 for audit in audits) for audits in audits_by_fold.values())

    patient_count = sum_fold_maxima("test_groups")
    return SplitOverlap(
        protocol=protocol,
        fold_count=len(audits_by_fold),
        patient_count=patient_count or None,
        shared_patient_count=sum_fold_maxima("shared_groups") if patient_count else None,
        sample_count=sum(test_sizes.values()),
        shared_sample_count=sum_fold_maxima("shared_samples"),
        duplicate_count=sum_fold_maxima("shared_twins"),
    )


def describe_unaudited_features(records: Sequence[ExperimentRecord]) -> str:
    affected = [record for record in records if record.unaudited]
    if not affected:
        return ""
    names = join_items(dict.fromkeys(name for record in affected for name in record.unaudited))
    usage = format_count(len(affected), "experiment")
    return f"Not audited: {names}, computed elsewhere on unknown samples, and used by {usage}."


class ScoreInflation(NamedTuple):
    """The same models under a protocol that ignores patients, and under one that splits by patient."""

    ungrouped: Leaderboard
    grouped: Leaderboard
    pairs: list[tuple[LeaderboardEntry, LeaderboardEntry]]
    """Each model's entry in `ungrouped` and in `grouped`."""

    def compute_changes(self, metric_name: str) -> list[float]:
        return [ungrouped.values[metric_name] - grouped.values[metric_name] for ungrouped, grouped in self.pairs]

    @property
    def caveat(self) -> str:
        differences = _list_other_differences(self.ungrouped.protocol, self.grouped.protocol)
        sentence = f"The protocols also differ in {join_items(differences)}, so leakage may not be the only cause."
        return include_if(differences, sentence)

    def describe_finding(self, metric_name: str) -> str:
        changes = np.array(self.compute_changes(metric_name))
        mean, low, high = (format_number(value, sign="+") for value in (changes.mean(), changes.min(), changes.max()))
        spread = include_if(len(changes) > 1, f" on average over {len(changes)} models (from {low} to {high})")
        effect = f"ignoring patients changes {format_metric_name(metric_name)} by {mean}{spread}"
        finding = f"{self.ungrouped.title}: compared with protocol {self.grouped.protocol.name}, {effect}."
        return join_sentences(finding, self.caveat)


def measure_inflation(
    leaderboard: Leaderboard, entries: Sequence[LeaderboardEntry], all_leaderboards: Sequence[Leaderboard]
) -> ScoreInflation | None:
    """Pair `entries` of a leaderboard that ignores patients with those of the most similar one that does not."""
    candidates = [
        other
        for other in all_leaderboards
        if other.protocol.grouped and (other.dataset.name, other.level) == (leaderboard.dataset.name, leaderboard.level)
    ]
    if leaderboard.protocol.grouped or not candidates:
        return None
    grouped = min(candidates, key=lambda other: len(_list_other_differences(leaderboard.protocol, other.protocol)))
    grouped_entries = {get_model_identity(entry.key): entry for entry in grouped.ranked}
    pairs = [
        (entry, grouped_entries[get_model_identity(entry.key)])
        for entry in entries
        if entry.is_ranked and get_model_identity(entry.key) in grouped_entries
    ]
    return ScoreInflation(leaderboard, grouped, pairs) if pairs else None


def _list_other_differences(first: ProtocolRecord, second: ProtocolRecord) -> list[str]:
    """Name the differences between two protocols, apart from their grouping."""
    differences = []
    has_same_layout = (first.repeats, first.folds, first.detail) == (second.repeats, second.folds, second.detail)
    if not has_same_layout or abs(first.test_fraction - second.test_fraction) > _TEST_FRACTION_TOLERANCE:
        differences.append("their folds")
    if get_budget(first) != get_budget(second):
        differences.append("tuning")
    return differences
