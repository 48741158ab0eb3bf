"""`split: {file: folds.csv}`: folds that the user has defined."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bcbench.core.arrays import Array, factorize
from bcbench.core.dataset import Dataset
from bcbench.core.errors import BcbenchError, format_truncated_list
from bcbench.datasets.normalization import sort_naturally
from bcbench.splits.protocol import MAX_FOLD_COUNT

_SET_NAMES = {"train", "training", "test", "val", "validation"}


def read_folds(path: Path, dataset: Dataset, keeps_groups: bool) -> Iterator[tuple[int, int, Array]]:
    """Yield the repeat, the fold number and the test mask of each fold. Both numbers count from 0, in natural order.

    The file may list more samples than the dataset has, so that it works with `where`, `each` and `fraction`.
    """
    id_column, columns = _read_columns(path)
    dataset_ids = dataset.samples if id_column == "sample" else dataset.groups
    if dataset_ids is None:
        raise BcbenchError(f"{path} assigns groups, and the dataset has none. Give it a `group`, or list samples.")
    repeats = columns.get("repeat", np.full(len(columns["fold"]), "0"))
    if len(np.unique(np.column_stack([repeats, columns["fold"]]), axis=0)) > MAX_FOLD_COUNT:
        raise BcbenchError(f"{path}: a protocol may have at most {MAX_FOLD_COUNT:,} folds. Check the `fold` column.")
    for repeat, repeat_name in enumerate(sort_naturally(np.unique(repeats).tolist())):
        location = f"{path}, repeat {repeat_name}" if "repeat" in columns else str(path)
        rows = repeats == repeat_name
        folds = _look_up_folds(columns[id_column][rows], columns["fold"][rows], dataset_ids, id_column, location)
        if keeps_groups and dataset.groups is not None:
            _check_groups_are_undivided(dataset.groups, folds, location)
        fold_names = sort_naturally(np.unique(folds).tolist())
        _check_fold_names(fold_names, location)
        yield from ((repeat, fold_number, folds == name) for fold_number, name in enumerate(fold_names))


def _read_columns(path: Path) -> tuple[str, dict[str, Array]]:
    """Return the name of the id column, `sample` or `group`, and the file's columns as text."""
    from bcbench.datasets.table.cells import read_cells

    cells = read_cells(path, expected_names=["fold", "group", "sample", "repeat"])
    id_column = "sample" if cells.find_name("sample") else "group"
    if not cells.find_name("fold") or not cells.find_name(id_column):
        names = format_truncated_list(cells.names)
        raise BcbenchError(f"{path}: give it the columns `fold` and either `group` or `sample`, not {names}.")
    columns = {name: cells.get_text(name) for name in (id_column, "fold", "repeat") if cells.find_name(name)}
    for name, values in columns.items():
        if (values == "").any():
            location = cells.format_location(int((values == "").argmax()), cells.resolve_name(name))
            raise BcbenchError(f"{location} is empty. Fill it in.")
    return id_column, columns


def _look_up_folds(file_ids: Array, file_folds: Array, dataset_ids: Array, id_column: str, location: str) -> Array:
    """Return the name of the fold of each of `dataset_ids`."""
    folds_by_id: dict[str, str] = {}
    for name, fold in zip(file_ids.tolist(), file_folds.tolist(), strict=True):
        if folds_by_id.setdefault(name, fold) != fold:
            raise BcbenchError(
                f'{location}: {id_column} "{name}" is in folds {folds_by_id[name]} and {fold}. '
                "Keep one, or add `repeat`."
            )
    unlisted_ids = [name for name in dict.fromkeys(dataset_ids.tolist()) if name not in folds_by_id]
    if unlisted_ids:
        raise BcbenchError(
            f"{location}: no fold is given for {id_column} {format_truncated_list(unlisted_ids)}. "
            "Add them, or leave them out with `where`."
        )
    return np.array([folds_by_id[name] for name in dataset_ids.tolist()])


def _check_groups_are_undivided(groups: Array, folds: Array, location: str) -> None:
    group_ids = factorize(groups)
    first_rows = np.unique(group_ids, return_index=True)[1]
    divided_groups = np.unique(groups[folds != folds[first_rows[group_ids]]])
    if len(divided_groups):
        raise BcbenchError(
            f"{location}: patients {format_truncated_list(divided_groups)} have samples in more than one fold. "
            "Assign whole patients, or, if this is intended, add `group: none` to the protocol."
        )


def _check_fold_names(fold_names: list[str], location: str) -> None:
    if len(fold_names) < 2:
        raise BcbenchError(
            f"{location}: every sample is in one fold. Each fold is tested on in turn, so give two or more."
        )
    set_names = sorted({name.lower() for name in fold_names} & _SET_NAMES)
    if len(set_names) > 1:
        raise BcbenchError(
            f"{location}: each fold is tested on in turn, so {format_truncated_list(set_names)} would swap their "
            "roles. Number the folds, or make the test samples a dataset and use split: {test: DATASET}."
        )
