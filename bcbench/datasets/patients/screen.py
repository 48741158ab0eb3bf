"""Finds columns that behave like a patient's id, but that the splits do not keep together."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from bcbench.core.arrays import Array, factorize
from bcbench.core.dataset import Dataset
from bcbench.core.source import Source
from bcbench.datasets.column_names import is_patient_name
from bcbench.datasets.normalization import is_not_missing
from bcbench.datasets.patients.evidence import has_close_features, has_equal_labels, pair_rows
from bcbench.datasets.patients.groups import is_grouping_disabled, is_nested
from bcbench.datasets.positive import format_code_column_name
from bcbench.datasets.problems import Problem
from bcbench.datasets.profile import ColumnProfile

_MIN_NAMED_VALUES = 5
_MIN_REPEATED_VALUES = 10
_MIN_PAIR_COUNT = 20
_MIN_UNIQUE_FRACTION = 0.9
_MAX_COMPARED_FEATURES = 40
_SAMPLE_ROW_COUNT = 10_000


def screen_patients(dataset: Dataset, source: Source) -> tuple[Dataset, list[Problem]]:
    """Report a patient-like column that would cross the splits: as a problem, or as a leak if `group` is set."""
    reasons = (
        {}
        if is_grouping_disabled(source.group)
        else find_patient_columns(dataset, is_group_chosen=source.group is not None)
    )
    if not reasons:
        return dataset, []
    name, reason = next(iter(reasons.items()))
    finding = f'column "{name}" looks like a patient: {reason}.'
    if source.group is None:
        return dataset, [Problem(finding, {"group": name}, {"group": dataset.group_column or "none"}, is_safe=True)]
    notice = f"{finding} `group` does not keep its values together, which is a leak."
    return replace(dataset, patient_columns=tuple(reasons)).with_notice(notice), []


def find_patient_columns(dataset: Dataset, is_group_chosen: bool = False) -> dict[str, str]:
    """Return the evidence for each patient-like column that spans split groups, with `is_patient_name` ones first."""
    columns = dataset.meta | dataset.columns
    for label_name in (dataset.label_column or "", format_code_column_name(dataset.label_column)):
        columns.pop(label_name, None)
    if dataset.groups is not None and np.array_equal(columns.get(dataset.group_column or "", []), dataset.groups):
        del columns[str(dataset.group_column)]
    profiles = [ColumnProfile(name, values, is_date=name in dataset.dates) for name, values in columns.items()]
    named_profiles = [profile for profile in profiles if is_patient_name(profile.name)]
    unnamed_profiles = [profile for profile in profiles if not is_patient_name(profile.name)]
    screen = _PatientScreen(dataset, max(len(columns), 1), is_group_chosen)
    reasons = {profile.name: screen.find_evidence(profile) for profile in named_profiles + unnamed_profiles}
    return {name: reason for name, reason in reasons.items() if reason is not None}


class _PatientScreen:
    def __init__(self, dataset: Dataset, column_count: int, is_group_chosen: bool) -> None:
        self.dataset = dataset
        self.column_count = column_count
        self.is_group_chosen = is_group_chosen

    def find_evidence(self, profile: ColumnProfile) -> str | None:
        is_named = is_patient_name(profile.name)
        min_distinct_count = _MIN_NAMED_VALUES if is_named else _MIN_REPEATED_VALUES
        if not (is_named or self._may_override_groups(profile)):
            return None
        if not profile.is_discrete or profile.distinct_count < min_distinct_count:
            return None
        if is_nested(profile.value_codes, self.dataset.split_group_ids[profile.is_known]):
            return None
        if is_named:
            return "its name is that of a patient id"
        rows = self.row_order[profile.is_known[self.row_order]]
        if profile.distinct_count * 10 <= _SAMPLE_ROW_COUNT:  # a sample then has enough pairs
            rows = rows[:_SAMPLE_ROW_COUNT]
        pairs = pair_rows(profile.values, self.dataset.split_group_ids, rows)
        if pairs.repeated_value_count < _MIN_REPEATED_VALUES or len(pairs.equal) < _MIN_PAIR_COUNT:
            return None
        if not len(pairs.adjacent):
            return None
        feature_names, features = self.standardized_features
        if has_close_features(features, feature_names != profile.name, pairs):
            return "rows that share a value have nearly the same features"
        if not self.is_group_chosen and has_equal_labels(self.y, pairs, self.column_count):
            return f"{pairs.repeated_value_count:,} of its values repeat, and rows with equal values have equal labels"
        return None

    def _may_override_groups(self, profile: ColumnProfile) -> bool:
        """Return whether statistical evidence for the column may override the dataset's current groups.

        Rows of one hospital or subtype are similar too, so similarity does not override a column named like a patient
        id. The exception is a `case_id` that rarely repeats: it may only number the rows, so a column with many small
        groups may override it.
        """
        if self.dataset.groups is None or not is_patient_name(self.dataset.group_column or "patient"):
            return True
        return profile.is_discrete and profile.has_many_small_groups and self.has_unique_groups

    @cached_property
    def has_unique_groups(self) -> bool:
        assert self.dataset.groups is not None
        return bool(factorize(self.dataset.groups).max() + 1 > _MIN_UNIQUE_FRACTION * len(self.dataset))

    @cached_property
    def y(self) -> Array:
        return factorize(self.dataset.labels)

    @cached_property
    def row_order(self) -> Array:
        return np.random.default_rng(0).permutation(len(self.dataset))

    @cached_property
    def standardized_features(self) -> tuple[Array, Array]:
        """The names of some numeric features, evenly spaced through the table, and their z-scores by row."""
        names = [name for name, values in self.dataset.columns.items() if values.dtype.kind == "f"]
        features = {}
        for name in names[:: max(1, len(names) // _MAX_COMPARED_FEATURES)]:
            values = self.dataset.columns[name]
            sample = values[self.row_order[:_SAMPLE_ROW_COUNT]]
            sample = sample[is_not_missing(sample)]
            if len(sample) and sample.std() > 0:
                scores = ((values - sample.mean()) / sample.std()).astype(np.float32)
                scores[np.isnan(scores)] = 0
                features[name] = scores
        matrix = np.array(list(features.values())).reshape(len(features), len(self.dataset)).T
        return np.array(list(features), str), matrix
