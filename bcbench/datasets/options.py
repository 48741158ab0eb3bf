"""Applies the settings that every source takes: `where`, `labels`, `positive`, `fraction`, `each` and `group: none`."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from bcbench.core.arrays import Array, encode_values
from bcbench.core.dataset import Dataset
from bcbench.core.errors import BcbenchError, format_truncated_list, suggest_option
from bcbench.core.settings import match_case_insensitive
from bcbench.core.source import GroupPattern, Source
from bcbench.datasets.filters import describe_filter, list_values, select_range
from bcbench.datasets.normalization import find_matching_values, format_count, sort_naturally
from bcbench.datasets.patients.groups import extract_groups, is_grouping_disabled
from bcbench.datasets.patients.screen import screen_patients
from bcbench.datasets.positive import find_matching_classes, format_code_column_name, order_classes
from bcbench.datasets.problems import DataError, Problem
from bcbench.datasets.target_leakage import screen_predictors

_MAX_PART_COUNT = 200


def apply_dataset_options(
    dataset: Dataset, source: Source, seed: int, check_leakage: bool = True
) -> dict[str, Dataset]:
    """Return one dataset for each value of the column `source.each`. Without `each`, the only key is "".

    Args:
        dataset: The result of `source.read`.
        seed: Selects the samples that `fraction` keeps.
        check_leakage: Whether to refuse an outcome among the predictors, and a patient column that crosses the splits.
    """
    is_complete = len(dataset) >= (dataset.full_size or 0)
    dataset = _apply_group(dataset, source)
    class_codes = _get_class_codes(dataset)
    new_class_names = _resolve_new_class_names(dataset, source.labels, class_codes)
    unfiltered_count = len(dataset)
    for column, condition in source.where.items():
        dataset = _apply_filter(dataset, column, condition, new_class_names, class_codes)
    exclusions = Counter({describe_filter(source.where): unfiltered_count - len(dataset)})
    exclusions.update(dataset.exclusions)
    dataset = _rename_classes(dataset, new_class_names, source.labels)
    class_codes = {name: code for name, code in class_codes.items() if name not in new_class_names}
    dataset = _assign_classes(dataset, source.positive, class_codes)
    part_masks = {"": np.ones(len(dataset), bool)}
    if source.each is not None:
        dataset, part_masks = _partition_rows(dataset, source.each)
    if check_leakage:
        dataset = _run_screens(dataset, source)
    if is_grouping_disabled(source.group):
        dataset = replace(dataset, groups=None).with_notice("`group: none`: the splits are not grouped by patient.")
    is_sampled = _subsample_groups(dataset, source.fraction, seed)
    if source.fraction < 1:
        sample_count = format_count(len(dataset), "sample")
        dataset = dataset.with_notice(f"`fraction: {source.fraction:g}` keeps {is_sampled.sum():,} of {sample_count}.")
    is_in_part = np.logical_or.reduce(list(part_masks.values()))
    exclusions[f"with no {source.each}"] += int((~is_in_part).sum())
    exclusions[f"at random, to keep a fraction of {source.fraction:g}"] += int((is_in_part & ~is_sampled).sum())
    # The parts of `each` are made after the exclusions, so all of them report the same counts.
    scope = f" (over every {source.each})" if source.each else ""
    dataset = replace(dataset, exclusions={reason + scope: count for reason, count in exclusions.items() if count})
    parts = {}
    for value, part_mask in part_masks.items():
        is_selected = part_mask & is_sampled
        part = dataset if is_selected.all() else dataset.take_rows(np.flatnonzero(is_selected))
        # A complete part, such as one magnification, must not be reported as a sample of the whole dataset.
        if is_complete and (dataset.full_size or source.fraction < 1):
            part = replace(part, full_size=int(part_mask.sum()))
        if value:
            part = _assign_classes(part, None, class_codes, scope=f' where {source.each} is "{value}"')
        parts[value] = part
    return parts


def list_screen_problems(dataset: Dataset, source: Source, screens_patients: bool = True) -> list[Problem]:
    """Return the problems that `apply_dataset_options` finds in its screens, or [] if it fails before the screens."""
    try:
        apply_dataset_options(dataset, source, 0)
    except DataError as error:
        return [problem for problem in error.problems if screens_patients or "group" not in problem.fix]
    except BcbenchError:
        pass
    return []


def _run_screens(dataset: Dataset, source: Source) -> Dataset:
    dataset, patient_problems = screen_patients(dataset, source)
    dataset, outcome_problems = screen_predictors(dataset, source)
    # A patient's id determines the label too, but setting `group` fixes that, so do not also suggest `drop`.
    patient_fixes = [{"drop": [problem.fix["group"]]} for problem in patient_problems]
    outcome_problems = [problem for problem in outcome_problems if problem.fix not in patient_fixes]
    if patient_problems or outcome_problems:
        raise DataError(*patient_problems, *outcome_problems, settings=source.model_dump(include={"drop"}))
    return dataset


def _apply_group(dataset: Dataset, source: Source) -> Dataset:
    """Apply `group` for a source that does not read that setting itself, which is optional for a plugin."""
    if source.group is None or is_grouping_disabled(source.group):
        return dataset
    group = source.group if isinstance(source.group, GroupPattern) else GroupPattern(column=source.group)
    columns = [*dataset.meta, *dataset.columns]
    is_built_in = type(source).__module__.startswith("bcbench.")
    if dataset.groups is not None and (is_built_in or match_case_insensitive(group.column, columns) not in columns):
        return dataset
    if group.column is not None:
        dataset = dataset.move_feature_to_meta(group.column)
    values = dataset.samples if group.column is None else dataset.get_column_text(group.column)
    if (values == "").any():
        raise BcbenchError(
            f'group: samples {format_truncated_list(dataset.samples[values == ""])} have no "{group.column}". '
            "Add the missing values."
        )
    return replace(dataset, groups=extract_groups(values, group.pattern) if group.pattern else values)


def _get_column_text(dataset: Dataset, column: str) -> Array:
    """Return a column as text. `label`, `group` and `sample` name those fields, unless a column has that name."""
    fields = {"label": dataset.labels, "group": dataset.groups, "sample": dataset.samples}
    name = match_case_insensitive(column, [*dataset.meta, *dataset.columns, *fields])
    values = None if name in dataset.meta or name in dataset.columns else fields.get(name)
    return dataset.get_column_text(column) if values is None else values


def _get_class_codes(dataset: Dataset) -> dict[str, str]:
    codes = dataset.meta.get(format_code_column_name(dataset.label_column))
    if codes is None:
        return {}
    classes, first_rows = np.unique(dataset.labels, return_index=True)
    return dict(zip(classes.tolist(), codes[first_rows].tolist(), strict=True))


def _apply_filter(
    dataset: Dataset, column: str, condition: Any, new_class_names: dict[str, str], class_codes: dict[str, str]
) -> Dataset:
    """Apply one entry of `where`. A condition on the label may also give a class's new name, or its code."""
    values = _get_column_text(dataset, column)
    distinct = np.unique(values).tolist()
    if isinstance(condition, dict):
        selected_values = select_range(distinct, column, condition)
    else:
        selected_values = []
        is_label = np.array_equal(values, dataset.labels)
        for value in list_values(condition):
            reference = "" if value is None else value
            if is_label:
                matches = find_matching_classes(reference, distinct, class_codes)
                matches += [
                    name for name, new_name in new_class_names.items() if find_matching_values(value, [new_name])
                ]
            else:
                matches = find_matching_values(reference, distinct)
            if not matches:
                hint = suggest_option(value, filter(None, distinct))
                raise BcbenchError(f'where: no sample has {column} "{value}". {hint}')
            selected_values += matches
    rows = np.flatnonzero(np.isin(values, selected_values))
    if not len(rows):
        raise BcbenchError(f"where: no sample has {column} in {condition}. Widen the filter.")
    notice = f"`where` on {column} keeps {len(rows):,} of {format_count(len(dataset), 'sample')}."
    return dataset.take_rows(rows).with_notice(notice)


def _resolve_new_class_names(
    dataset: Dataset, labels: dict[str, list[str]], class_codes: dict[str, str]
) -> dict[str, str]:
    """Return the new name of each class that the `labels` setting lists."""
    if not labels:
        return {}
    classes = sort_naturally({*np.unique(dataset.labels), *dataset.classes})
    new_names: dict[str, str] = {}
    for new_name, members in labels.items():
        for member in members:
            matches = find_matching_classes(member, classes, class_codes)
            if not matches:
                raise BcbenchError(f'labels: there is no class "{member}". {suggest_option(member, classes)}')
            first_name = new_names.setdefault(matches[0], new_name)
            if first_name != new_name:
                raise BcbenchError(f'labels: "{member}" is under both "{first_name}" and "{new_name}". Keep one.')
    return new_names


def _rename_classes(dataset: Dataset, new_names: dict[str, str], labels: dict[str, list[str]]) -> Dataset:
    if not new_names:
        return dataset

    def get_new_name(name: str) -> str:
        # A class that `labels` does not list joins a new class of the same name.
        return new_names.get(name) or next(iter(find_matching_values(name, labels)), name)

    classes, indices = np.unique(dataset.labels, return_inverse=True)
    new_labels = np.array(list(map(get_new_name, classes.tolist())))[indices]
    changes = "; ".join(f'{format_truncated_list(members, 8)} as "{name}"' for name, members in labels.items())
    return replace(dataset, labels=new_labels, classes=()).with_notice(f"`labels` counts {changes}.")


def _assign_classes(dataset: Dataset, positive: str | None, class_codes: dict[str, str], scope: str = "") -> Dataset:
    """Set `classes` to those that have samples, in order. `scope` names the part of `each` in messages."""
    names, indices = encode_values(dataset.labels)
    class_sizes = dict(zip(names.tolist(), np.bincount(indices).tolist(), strict=True))
    if len(class_sizes) < 2:
        cause = f'every sample{scope} is "{names[0]}"' if class_sizes else f"there is no sample{scope}"
        raise BcbenchError(f"{cause}, and a benchmark needs two classes. Check the label, `where` and `each`.")
    declared_classes = tuple(name for name in dataset.classes if name in class_sizes)
    absent_classes = [name for name in dataset.classes if name not in class_sizes]
    if absent_classes:
        dataset = dataset.with_notice(f"there is no sample{scope} of {format_truncated_list(absent_classes)}.")
    # The order of three or more declared classes does not say which of two remaining ones is positive.
    is_reduced_to_pair = len(class_sizes) == 2 and bool(absent_classes)
    if positive is None and len(declared_classes) == len(class_sizes) and not is_reduced_to_pair:
        return replace(dataset, classes=declared_classes)
    classes, notice = order_classes(class_sizes, positive, class_codes)
    dataset = replace(dataset, classes=classes)
    return dataset.with_notice(notice) if notice else dataset


def _partition_rows(dataset: Dataset, column: str) -> tuple[Dataset, dict[str, Array]]:
    """Return the dataset without the feature `column`, and a mask of the rows with each of its values."""
    values = _get_column_text(dataset, column)
    distinct = sort_naturally(set(np.unique(values)) - {""})
    if not 0 < len(distinct) <= _MAX_PART_COUNT:
        raise BcbenchError(
            f"each: {column} has {len(distinct):,} values, and the limit is {_MAX_PART_COUNT}. Choose another column."
        )
    if match_case_insensitive(column, dataset.columns) in dataset.columns:
        dataset = dataset.move_feature_to_meta(column)
        if not dataset.columns:
            raise BcbenchError(f"each: {column} is the only feature, so none would be left. Remove `each`.")
    missing_count = int((values == "").sum())
    if missing_count:
        dataset = dataset.with_notice(f"`each` leaves out {format_count(missing_count, 'sample')} with no {column}.")
    return dataset, {value: values == value for value in distinct}


def _subsample_groups(dataset: Dataset, fraction: float, seed: int) -> Array:
    """Return a mask of the rows of `fraction` of the split groups, stratified by each group's majority class.

    Every class keeps at least one group.
    """
    if fraction == 1:
        return np.ones(len(dataset), bool)
    class_count = len(dataset.classes)
    class_counts = np.zeros((dataset.split_group_ids.max() + 1, class_count), int)
    np.add.at(class_counts, (dataset.split_group_ids, dataset.y), 1)
    shuffled_groups = np.random.default_rng(seed).permutation(len(class_counts))
    majority_classes = class_counts.argmax(1)[shuffled_groups]
    is_sampled = np.zeros(len(class_counts), bool)
    for class_index in range(class_count):
        groups = shuffled_groups[majority_classes == class_index]
        is_sampled[groups[: round(fraction * len(groups))]] = True
    for class_index in range(class_count):
        if not class_counts[is_sampled, class_index].any():
            groups = shuffled_groups[class_counts[shuffled_groups, class_index] > 0]
            is_sampled[groups[0]] = True
    return is_sampled[dataset.split_group_ids]
