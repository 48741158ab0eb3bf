"""Assigns a role to a column from its profile. The same rules serve a table of features and a table of images."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from bcbench.core.arrays import Array
from bcbench.datasets.column_names import ID_WORDS, NameHint
from bcbench.datasets.normalization import split_words
from bcbench.datasets.profile import MOSTLY_DISTINCT_FRACTION, NEARLY_ALL_FRACTION, ColumnProfile

_MIN_ROW_COUNT = 10
_MIN_RECORD_COUNT = 10
_NAME_REASON = "named like an identifier"


class Role(Enum):
    FEATURE = auto()
    PATIENT_ID = auto()
    RECORD_ID = auto()
    """Identifies a row, a sample or a slide. Rows with the same value come from one patient."""
    OTHER_ID = auto()
    """A counter, or the id of something that patients share."""
    UNUSABLE = auto()


@dataclass(frozen=True)
class Assignment:
    """A role, the evidence for it as a phrase, and whether the column's name suffices as evidence."""

    role: Role
    reason: str = ""
    is_named: bool = False

    @property
    def is_identifier(self) -> bool:
        return self.role in (Role.PATIENT_ID, Role.RECORD_ID, Role.OTHER_ID)


def assign_role(profile: ColumnProfile, y: Array) -> Assignment:
    """Return the role of a column that is not the label. `y` holds each row's class index."""
    if not profile.known_count:
        return Assignment(Role.UNUSABLE, "empty")
    if profile.is_discrete:
        assignment = _assign_by_barcodes(profile) or _assign_by_name(profile) or _assign_by_values(profile, y)
        if assignment is not None:
            return assignment
    is_constant = not profile.is_numeric and profile.known_fraction == 1 and profile.distinct_count == 1
    return Assignment(Role.UNUSABLE, "the same in every row") if is_constant else Assignment(Role.FEATURE)


def _assign_by_barcodes(profile: ColumnProfile) -> Assignment | None:
    if profile.name_hint in (NameHint.PATIENT, NameHint.ID) or not profile.has_tcga_barcodes:
        return None
    return Assignment(Role.RECORD_ID, "TCGA barcodes") if profile.distinct_count >= _MIN_RECORD_COUNT else None


def _assign_by_name(profile: ColumnProfile) -> Assignment | None:
    name_words = split_words(profile.name)
    match profile.name_hint:
        # With two values, a bare `case` or `patient` is an indicator, and so is `id_checked`.
        case NameHint.PATIENT if len(name_words) > 1 or profile.distinct_count > 2:
            return Assignment(Role.PATIENT_ID, _NAME_REASON, is_named=True)
        # `Hospital ID` may be the number that a hospital gives to each patient.
        case NameHint.SHARED_ID if profile.has_many_small_groups:
            return Assignment(Role.RECORD_ID, _NAME_REASON)
        case NameHint.ID | NameHint.SHARED_ID:
            if len(name_words) > 1 and name_words[-1] not in ID_WORDS and profile.distinct_count <= 2:
                return None
            has_few_values = name_words != ["id"] and profile.distinct_count < _MIN_RECORD_COUNT
            is_shared = profile.name_hint is NameHint.SHARED_ID or has_few_values
            return Assignment(Role.OTHER_ID if is_shared else Role.RECORD_ID, _NAME_REASON, is_named=True)
        case NameHint.AMBIGUOUS_ID if profile.distinct_fraction > MOSTLY_DISTINCT_FRACTION:
            return Assignment(Role.RECORD_ID, _NAME_REASON, is_named=True)
        case NameHint.PERSONAL_DETAIL if profile.distinct_count >= _MIN_RECORD_COUNT:
            return Assignment(Role.OTHER_ID, "a personal detail", is_named=True)
    return None


def _assign_by_values(profile: ColumnProfile, y: Array) -> Assignment | None:
    if profile.known_count < _MIN_ROW_COUNT or (profile.has_parse_errors and not profile.is_alphanumeric_code):
        return None
    if profile.has_number_pairs and profile.distinct_count > _MIN_RECORD_COUNT:
        return Assignment(Role.UNUSABLE, "several numbers in each cell; give each its own column")
    if not profile.is_numeric and profile.distinct_fraction >= NEARLY_ALL_FRACTION:
        role = Role.RECORD_ID if profile.known_fraction > NEARLY_ALL_FRACTION else Role.OTHER_ID
        return Assignment(role, "text that differs in nearly every row")
    if (
        profile.is_numeric
        and profile.is_first
        and profile.is_unnamed
        and profile.distinct_fraction > MOSTLY_DISTINCT_FRACTION
    ):
        return Assignment(Role.RECORD_ID, "an unnamed first column of mostly distinct whole numbers")
    if profile.is_row_counter:
        return Assignment(Role.OTHER_ID, "a row counter")
    if profile.is_long_number:
        return Assignment(Role.RECORD_ID, "distinct numbers of nine or more digits")
    if _may_hold_patient_ids(profile) and profile.has_one_label_per_value(y):
        return Assignment(Role.RECORD_ID, "many values that each have one label, as patients do")
    return None


def _may_hold_patient_ids(profile: ColumnProfile) -> bool:
    """Accept text, or a first column that is unnamed or counts up. `screen_patients` tests other integer columns."""
    if not profile.is_numeric:
        return True
    return profile.is_first and (profile.is_unnamed or bool(np.isin(np.diff(profile.known_values), (0, 1)).all()))
