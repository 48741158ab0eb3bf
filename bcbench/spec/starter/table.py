"""The dataset entry of a starter spec for a table."""

import textwrap
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bcbench.core.dataset import Dataset
from bcbench.core.errors import BcbenchError, format_truncated_list
from bcbench.datasets.normalization import format_count, sort_naturally
from bcbench.datasets.options import apply_dataset_options, list_screen_problems
from bcbench.datasets.patients.selection import format_grouping
from bcbench.datasets.problems import DataError, Problem, format_options, merge_fixes
from bcbench.datasets.table.assembly import AssembledTable, assemble_table
from bcbench.datasets.table.cells import Cells
from bcbench.datasets.table.labels import guess_label
from bcbench.datasets.table.source import TableSource
from bcbench.spec.document import Document
from bcbench.spec.starter.lines import format_alternative, format_comment, format_setting

_MAX_LISTED_CLASSES = 8
_MAX_LISTED_PREDICTORS = 1000
_MAX_EXPLAINED_PROBLEMS = 50
_COMMENT_WIDTH = 110


def format_table_entry(path: Path, label: str | None, user_settings: dict[str, Any]) -> list[str]:
    """Return the entry's lines below `path`. Each problem with a safe fix is fixed, and explained in a comment."""
    if path.is_dir():
        raise BcbenchError(f"{path}: there are no images in this directory. For a table, give its file.")
    cells, table, settings, fixed_problems = _resolve_problems(path, label, user_settings)
    label_name = settings.pop("label")
    class_summary = _format_class_sizes(table.dataset)
    entry: dict[str, tuple[Any, str]] = {}  # each setting's value and comment
    if not cells.has_header:
        entry["header"] = False, "columns are numbered from 1"
    if cells.sheet:
        entry["sheet"] = cells.sheet, ""
    entry["label"] = label_name, class_summary if label else f"a guess: {class_summary}"
    dataset = _apply_settings(table.dataset, settings | {"label": label_name})
    if not dataset.columns:
        dropped = format_truncated_list(settings.get("drop", ())) or "none"
        raise BcbenchError(f"{path}: no column is left as a feature, apart from ids and outcomes ({dropped}).")
    splittable_classes = _list_splittable_classes(dataset)
    if len(splittable_classes) < len(dataset.classes) and "labels" not in settings:
        omitted = format_truncated_list(sorted(set(dataset.classes) - set(splittable_classes)))
        where = settings.pop("where", {}) | {label_name: splittable_classes}
        entry["where"] = where, f"leaves out {omitted}: a class needs two patients to be split"
        dataset = _apply_settings(table.dataset, {"label": label_name, "where": where})
    if len(dataset.classes) == 2:
        entry["positive"] = dataset.classes[1], "the class that sensitivity and PPV refer to"
    if table.id_name is not None:
        entry["id"] = table.id_name, "names the rows, and is not a feature"
    if table.grouping is not None and dataset.groups is not None:
        patients = format_count(len(np.unique(dataset.groups)), "patient")
        entry["group"] = format_grouping(table.grouping), f"{patients}, each on one side of every split"
    reserved_names = (table.id_name, table.grouping and table.grouping.column)
    identifiers = {name: item.reason for name, item in table.identifiers.items() if name not in reserved_names}
    if identifiers:
        names = dict.fromkeys([*identifiers, *settings.pop("drop", ())])
        entry["drop"] = list(names), "; ".join(dict.fromkeys(identifiers.values()))
    entry |= {key: (value, "") for key, value in settings.items() if key not in entry}
    return _format_entry(entry, fixed_problems, path) + _format_feature_list(dataset)


def _format_entry(entry: dict[str, tuple[Any, str]], fixed_problems: list[Problem], path: Path) -> list[str]:
    lines = []
    for key, (value, comment) in entry.items():
        lines += [format_setting(key, value, comment), *_explain_setting(key, fixed_problems, path)]
    if "group" not in entry:
        lines.append(format_alternative("group", "COLUMN", "if a patient has several rows, give the patient's column"))
    return lines


def _format_class_sizes(dataset: Dataset) -> str:
    class_sizes = dict(zip(*np.unique(dataset.labels, return_counts=True), strict=True))
    descriptions = (f"{name} ({format_count(class_sizes[name], 'row')})" for name in sort_naturally(class_sizes))
    return format_truncated_list(descriptions, _MAX_LISTED_CLASSES)


def _format_feature_list(dataset: Dataset) -> list[str]:
    names = format_truncated_list(dataset.columns, _MAX_LISTED_PREDICTORS)
    return _wrap_comment(f"{format_count(len(dataset.columns), 'feature')}: {names}")


def _apply_settings(dataset: Dataset, settings: dict[str, Any]) -> Dataset:
    """Return the first dataset that the settings produce. The screens for leakage have already run."""
    datasets = apply_dataset_options(dataset, _make_source(settings), seed=0, check_leakage=False)
    return next(iter(datasets.values()))


def _make_source(settings: dict[str, Any]) -> TableSource:
    with Document("--set", Path()).locate_errors():
        return TableSource.model_validate(settings)


def _resolve_problems(
    path: Path, label: str | None, user_settings: dict[str, Any]
) -> tuple[Cells, AssembledTable, dict[str, Any], list[Problem]]:
    """Apply safe fixes until no problem is left. Return the table, its settings, and the problems that were fixed."""
    settings = _make_source(user_settings | {"label": label or ""}).model_dump(exclude_unset=True)
    fixed_problems: list[Problem] = []
    while True:
        try:
            cells = _make_source(settings).read_cells(path)
            settings["label"] = cells.resolve_name(settings["label"]) if settings["label"] else guess_label(cells)
            source = _make_source(settings)
            table = assemble_table(cells, source)
            problems = table.problems or list_screen_problems(table.dataset, source)
        except DataError as error:
            problems = list(error.problems)
        if not problems:
            return cells, table, settings, fixed_problems
        # Whether a column is an outcome depends on the grouping, so `group` is fixed first.
        problems = [problem for problem in problems if "group" in problem.fix and problem.is_safe] or problems
        safe_problems = [problem for problem in problems if problem.is_safe]
        new_settings = settings | merge_fixes(safe_problems, settings)
        if new_settings == settings:
            raise BcbenchError(format_options(problems, user_settings))
        settings = new_settings
        fixed_problems += safe_problems


def _explain_setting(key: str, fixed_problems: list[Problem], path: Path) -> list[str]:
    problems = [problem for problem in fixed_problems if key in problem.fix]
    messages = (problem.message.removeprefix(f"{path}: ") for problem in problems[:_MAX_EXPLAINED_PROBLEMS])
    alternatives = merge_fixes((replace(problem, fix=problem.alternative) for problem in problems), {})
    return [
        *(line for message in messages for line in _wrap_comment(message, indent="  ")),
        *(format_alternative(name, value, "instead, if that is wrong") for name, value in alternatives.items()),
    ]


def _wrap_comment(text: str, indent: str = "") -> list[str]:
    lines = textwrap.wrap(text, _COMMENT_WIDTH, break_long_words=False, break_on_hyphens=False)
    return [format_comment(indent + line) for line in lines]


def _list_splittable_classes(dataset: Dataset) -> list[str]:
    """Return the classes that have at least two split groups, and so can be in two folds."""
    classes = sort_naturally(dataset.classes)
    splittable = [name for name in classes if len(np.unique(dataset.split_group_ids[dataset.labels == name])) >= 2]
    if len(splittable) < 2:
        raise BcbenchError(
            f"of the classes {format_truncated_list(classes)}, fewer than two have two patients. Check --label."
        )
    return splittable
