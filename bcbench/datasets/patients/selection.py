"""Chooses the column or pattern that groups the splits, when the spec does not set `group`."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bcbench.core.arrays import Array
from bcbench.core.errors import format_truncated_list
from bcbench.core.source import GroupPattern
from bcbench.datasets.normalization import split_words
from bcbench.datasets.patients.evidence import has_consistent_labels
from bcbench.datasets.patients.groups import encode_groups, extract_groups, is_nested, unify_ids
from bcbench.datasets.patients.patterns import KnownPattern, find_known_pattern, guess_pattern
from bcbench.datasets.problems import DataError, Problem
from bcbench.datasets.roles import Assignment, Role

_MAX_TRUSTED_DISTINCT_FRACTION = 0.9
"""A patient column with a higher proportion of distinct ids may identify visits, so its ids are searched too."""


@dataclass(frozen=True, eq=False)
class IdColumn:
    """A column of patient or record ids, as text with "" for missing. If `name` is None, they are paths of images.

    If `known_pattern` is set, rows are grouped by the part of each id that matches it.
    """

    name: str | None
    values: Array
    assignment: Assignment
    known_pattern: KnownPattern | None = None

    @property
    def pattern(self) -> str | None:
        return None if self.known_pattern is None else self.known_pattern.format_pattern()

    @property
    def grouping(self) -> GroupPattern:
        return GroupPattern(column=self.name, pattern=self.pattern)

    @cached_property
    def group_codes(self) -> Array:
        ids = self.values if self.pattern is None else extract_groups(self.values, self.pattern)
        return encode_groups(unify_ids(ids))

    @property
    def group_count(self) -> int:
        return int(self.group_codes.max()) + 1

    @property
    def has_repeats(self) -> bool:
        return self.group_count < len(self.values)


def select_grouping(columns: list[IdColumn], y: Array) -> GroupPattern | None:
    """Return the column, and the part of it, that names the patient; or None if no id repeats.

    In order of priority, choose a column named like a patient, a recognised part of an id, or a record id that
    repeats. `y` holds each row's class index.

    Raises:
        DataError: If two candidates group the rows differently, or if a part of an id only looks like a patient.
    """
    patients = _find_named_patients(columns)
    records = [column for column in columns if column.assignment.role is Role.RECORD_ID]
    repeating = [column for column in patients if column.has_repeats] or [
        column for column in records if (column.assignment.is_named or not patients) and column.has_repeats
    ]
    selected = _select_coarsest(repeating, y) if repeating else None
    for column in _list_searched_columns(selected, patients, records):
        _refuse_hidden_patients(column, y, selected)
    # An `id` with empty cells may be a patient id that is written only on each patient's first row.
    incomplete = [
        column for column in records if split_words(column.name or "") == ["id"] and (column.values == "").any()
    ]
    selected = selected or next(iter(patients + incomplete), None)
    return None if selected is None else selected.grouping


def format_grouping(grouping: GroupPattern) -> str | dict[str, str]:
    """Return a grouping as the value of a spec's `group`."""
    return str(grouping.column) if grouping.pattern is None else grouping.model_dump(exclude_none=True)


def _find_named_patients(columns: list[IdColumn]) -> list[IdColumn]:
    """Return the columns that are named like a patient, and the parts of ids that are known to be one."""
    named_columns = [column for column in columns if column.assignment.role is Role.PATIENT_ID]
    patients = []
    for column in named_columns:
        part = replace(column, known_pattern=find_known_pattern(column.values))
        is_coarser = part.known_pattern is not None and part.group_count < column.group_count
        patients.append(part if is_coarser else column)
    for column in columns:
        known_pattern = None if column in named_columns else find_known_pattern(column.values)
        if known_pattern is not None and (known_pattern.is_barcode or not named_columns):
            patients.append(replace(column, known_pattern=known_pattern))
    return patients


def _select_coarsest(columns: list[IdColumn], y: Array) -> IdColumn:
    """Return the column whose groups contain those of all others."""
    coarsest = min(columns, key=lambda column: column.group_count)
    if all(is_nested(column.group_codes, coarsest.group_codes) for column in columns if column is not coarsest):
        return coarsest
    likeliest, alternative, *_ = sorted(
        columns,
        key=lambda column: (not has_consistent_labels(column.group_codes, y, len(columns)), -column.group_count),
    )
    names = format_truncated_list((f'"{column.name}" ({column.group_count:,} values)' for column in columns), 10)
    raise DataError(
        Problem(
            f"columns {names} could each be the patient, and they group the rows differently.",
            {"group": format_grouping(likeliest.grouping)},
            {"group": format_grouping(alternative.grouping)},
            is_safe=has_consistent_labels(likeliest.group_codes, y, len(columns)),
        )
    )


def _list_searched_columns(
    selected: IdColumn | None, patients: list[IdColumn], records: list[IdColumn]
) -> list[IdColumn]:
    """Return the columns whose ids may contain a patient. If there are `patients`, no other column is searched."""
    if selected is None:
        return patients or records
    if selected not in patients and not selected.assignment.is_named:
        # `selected` may be a physician's id, with the patient inside another id.
        return [selected, *(column for column in records if column is not selected and not patients)]
    is_trusted = selected in patients and selected.group_count <= _MAX_TRUSTED_DISTINCT_FRACTION * len(selected.values)
    return [] if is_trusted and selected.known_pattern is None else [selected]


def _refuse_hidden_patients(column: IdColumn, y: Array, selected: IdColumn | None) -> None:
    """Raise for ids like S01_1 and S01_2, since only the user knows whether S01 is a patient.

    Ids that match a known pattern are not searched. Nothing is raised if `selected` keeps each patient together.
    """
    known_pattern = column.known_pattern
    if known_pattern is None:  # barcodes that are already one per patient: a shorter part would be a hospital
        candidate = find_known_pattern(column.values)
        known_pattern = candidate if candidate is not None and candidate.is_barcode else None
    ids = column.values if known_pattern is None else np.where(known_pattern.is_unmatched, column.values, "")
    pattern = guess_pattern(ids, y, is_path=column.name is None)
    if pattern is None:
        return
    if known_pattern is not None:
        pattern = known_pattern.format_pattern(fallback=pattern)
    patient_codes = encode_groups(extract_groups(column.values, pattern))
    if selected is not None and column is not selected and is_nested(patient_codes, selected.group_codes):
        return
    ids = np.unique(ids[ids != ""])
    first_ids: dict[str, str] = {}
    patient, second_id = next(
        (group, text)
        for group, text in zip(extract_groups(ids, pattern).tolist(), ids.tolist(), strict=True)
        if first_ids.setdefault(group, text) != text
    )
    origin = "the paths have" if column.name is None else f'column "{column.name}" has'
    raise DataError(
        Problem(
            f"{origin} ids such as {first_ids[patient]} and {second_id}, which may be one patient, {patient}.",
            {"group": format_grouping(GroupPattern(column=column.name, pattern=pattern))},
            {"group": format_grouping(column.grouping) if column.has_repeats else "none"},
            is_safe=True,
        )
    )
