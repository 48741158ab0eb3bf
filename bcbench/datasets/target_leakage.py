"""Screens a table's predictors for outcomes, before anything is fitted."""

import numpy as np

from bcbench.core.arrays import Array, factorize
from bcbench.core.dataset import Dataset
from bcbench.core.errors import format_truncated_list
from bcbench.core.source import Source
from bcbench.datasets.association import is_determined
from bcbench.datasets.follow_up import find_follow_up_columns
from bcbench.datasets.normalization import is_not_missing
from bcbench.datasets.problems import Problem

_MAX_NAMED_COLUMNS = 20
_MIN_KNOWN_FRACTION = 0.5
_MAX_CODE_COUNT = 10
_MAX_CLINICAL_COLUMNS = 100
_MIN_CONSTANT_FRACTION = 0.9
_MIN_CONSTANT_ROW_COUNT = 5
_MIN_SAMPLE_COUNT = 10_000
_MIN_CLASS_SAMPLE_COUNT = 500


def find_outcome_columns(dataset: Dataset) -> dict[str, str]:
    """Return each predictor that is an outcome, in the table's order, with a phrase that gives the reason."""
    return _add_follow_up_columns(dataset, find_label_copies(dataset))


def find_label_copies(dataset: Dataset) -> dict[str, str]:
    """Return each predictor whose values or missingness almost determine the label, with the reason as a phrase."""
    return _find_determining_columns(dataset)[0]


def screen_predictors(dataset: Dataset, source: Source) -> tuple[Dataset, list[Problem]]:
    """Return a problem for each outcome among the predictors. If `columns` is set, add a notice instead."""
    copy_reasons, exempt_names = _find_determining_columns(dataset)
    reasons = _add_follow_up_columns(dataset, copy_reasons)
    quoted_names = [f'"{name}"' for name in exempt_names if name not in reasons]
    if quoted_names:
        dataset = dataset.with_notice(
            f"the label is almost determined by {format_truncated_list(quoted_names, _MAX_NAMED_COLUMNS)}. Valid "
            "measurements can separate distinct classes, so the run continues: omit any that is an outcome."
        )
    findings = {name: f'column "{name}" {reason}' for name, reason in reasons.items()}
    if findings and getattr(source, "columns", None) is not None:
        notice = f"{format_truncated_list(findings.values(), _MAX_NAMED_COLUMNS)}; kept, as `columns` lists it."
        return dataset.with_notice(notice), []
    can_drop = "drop" in type(source).model_fields
    advice = "An outcome among the predictors would inflate every score. " + (
        "If it is known at prediction time, list every predictor in `columns`."
        if can_drop
        else "Omit it in the source's `read`."
    )
    return dataset, [
        Problem(f"{finding}.", {"drop": [name]} if can_drop else {}, is_safe=True, advice=advice)
        for name, finding in findings.items()
    ]


def _add_follow_up_columns(dataset: Dataset, copy_reasons: dict[str, str]) -> dict[str, str]:
    reasons = find_follow_up_columns(dataset) | copy_reasons
    return {name: reasons[name] for name in dataset.columns if name in reasons}


def _find_determining_columns(dataset: Dataset) -> tuple[dict[str, str], list[str]]:
    """Return the reason for each copy of the label, and the measurements that determine it too but are exempt."""
    if not dataset.columns:
        return {}, []
    y = factorize(dataset.labels)
    rows = _sample_independent_rows(dataset.split_group_ids, y)
    y = y[rows]
    column_count = len(dataset.columns)
    reasons = {}
    measurement_names = []
    for name, column in dataset.columns.items():
        values = column[rows]
        is_known = is_not_missing(values)
        if is_known.mean() >= _MIN_KNOWN_FRACTION and is_determined(y[is_known], values[is_known], column_count):
            reasons[name] = ("holds dates, and " if name in dataset.dates else "") + "almost determines the label"
            if _is_measurement(values[is_known], y[is_known]):
                measurement_names.append(name)
        elif _has_class_dependent_missingness(is_known, y) and is_determined(is_known.astype(int), y, column_count):
            reasons[name] = "is filled in for some classes and empty for the others"
    # Valid measurements can separate distinct classes, as many genes separate tumour from normal tissue.
    if len(measurement_names) <= 1 and column_count <= _MAX_CLINICAL_COLUMNS:
        return reasons, []
    for name in measurement_names:
        del reasons[name]
    return reasons, measurement_names


def _is_measurement(values: Array, y: Array) -> bool:
    """Return whether `values` are continuous, and vary within every class.

    That excludes an outcome such as residual tumour size, which is always 0 for a complete response.
    """
    if values.dtype.kind != "f" or len(np.unique(values)) <= _MAX_CODE_COUNT:
        return False
    for class_index in np.flatnonzero(np.bincount(y) >= _MIN_CONSTANT_ROW_COUNT):
        counts = np.unique(values[y == class_index], return_counts=True)[1]
        if counts.max() >= _MIN_CONSTANT_FRACTION * counts.sum():
            return False
    return True


def _has_class_dependent_missingness(is_known: Array, y: Array) -> bool:
    """Return whether a column is mostly filled in for some class, and mostly empty for another."""
    known_fractions = np.bincount(y, is_known) / np.maximum(np.bincount(y), 1)
    return bool(known_fractions.min() <= 0.5 <= known_fractions.max())


def _sample_independent_rows(split_group_ids: Array, y: Array) -> Array:
    """Return a random sample with at most one row for each group and class. More would repeat a patient's values."""
    rng = np.random.default_rng(0)
    order = rng.permutation(len(y))
    order = order[: max(_MIN_SAMPLE_COUNT, _MIN_CLASS_SAMPLE_COUNT * len(y) // np.bincount(y).min())]
    first_indices = np.unique((split_group_ids * (y.max() + 1) + y)[order], return_index=True)[1]
    return order[np.sort(first_indices)]
