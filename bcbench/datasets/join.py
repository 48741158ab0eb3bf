"""Joins a training set and an external test set into one dataset, so that external validation is an ordinary fold."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from bcbench.core.arrays import Array, Arrays, factorize
from bcbench.core.dataset import ColumnFormat, Dataset
from bcbench.core.errors import BcbenchError, format_truncated_list, suggest_option
from bcbench.datasets.duplicates import find_shared_rows
from bcbench.datasets.normalization import (
    BLANK_CATEGORY,
    find_matching_values,
    format_count,
    normalize_value,
    split_words,
)
from bcbench.datasets.patients.groups import UNKNOWN_GROUP_PREFIX, unify_ids

_CHECKED_VALUES = ("1", "x", "y", "yes", "true")
_UNCHECKED_VALUES = ("", "0", "n", "no", "false")


def join_datasets(train: Dataset, test: Dataset, used_names: Collection[str] = ()) -> Dataset:
    """Return the samples of `train`, then those of `test`, with the columns and classes of `train`.

    Args:
        used_names: The columns that the models use. Rows are compared in these, and also in all columns.

    Raises:
        BcbenchError: If a sample or a patient is in both datasets, or if their columns or classes do not match.
    """
    if train.modality != test.modality:
        raise BcbenchError("one dataset is a table and the other is images. Test on data of the same kind.")
    _refuse_shared_patients(train, test)
    columns = {
        name: np.concatenate([values, _align_test_column(train, test, name)]) for name, values in train.columns.items()
    }
    joined = replace(
        train,
        samples=np.concatenate([train.samples, test.samples]),
        labels=np.concatenate([train.labels, _align_test_labels(test, train.classes)]),
        groups=_concatenate_groups(train, test),
        columns=columns,
        meta={
            name: np.concatenate([train.get_column_text(name), test.get_column_text(name)])
            for name in train.meta
            if name in test.meta
        },
        files=_concatenate_optional(train.files, test.files),
        digests=_concatenate_optional(train.digests, test.digests),
        pixel_hashes=_concatenate_optional(train.pixel_hashes, test.pixel_hashes),
        duplicate_ids=_concatenate_duplicate_ids(train, test),
        full_size=None,
    )
    shared_pairs = _find_shared_samples(joined, len(train), used_names)
    if len(shared_pairs):
        test_index, training_index = shared_pairs[0]
        noun = "identical row" if train.files is None else "identical image"
        raise BcbenchError(
            f'both datasets hold {format_count(len(shared_pairs), noun)}: test sample "{test.samples[test_index]}" is '
            f'training sample "{train.samples[training_index]}". Remove them from one dataset.'
        )
    return joined


def _find_shared_samples(joined: Dataset, training_count: int, used_names: Collection[str]) -> Array:
    """Return pairs (test index, training index) of samples with the same content."""
    hashes = joined.digests if joined.pixel_hashes is None else joined.pixel_hashes
    if hashes is not None:
        hash_codes = factorize(hashes)
        originals = np.unique(hash_codes, return_index=True)[1][hash_codes[training_count:]]
        return np.column_stack([np.arange(len(originals)), originals])[originals < training_count]
    pairs = np.empty((0, 2), int)
    for names in (joined.columns, used_names):
        if names and not len(pairs):
            pairs = find_shared_rows({name: joined.columns[name] for name in names}, training_count)
    return pairs


def _concatenate_optional(first: Array | None, second: Array | None) -> Array | None:
    return None if first is None or second is None else np.concatenate([first, second])


def _concatenate_duplicate_ids(train: Dataset, test: Dataset) -> Array | None:
    if train.duplicate_ids is None and test.duplicate_ids is None:
        return None

    def encode_duplicates(dataset: Dataset) -> Array:
        return np.arange(len(dataset)) if dataset.duplicate_ids is None else factorize(dataset.duplicate_ids)

    return np.concatenate([encode_duplicates(train), encode_duplicates(test) + len(train)])


def _concatenate_groups(train: Dataset, test: Dataset) -> Array | None:
    """A sample with no patient gets a group whose name cannot occur in the other dataset."""
    if train.groups is None and test.groups is None:
        return None
    arrays = []
    for set_name, dataset in (("training", train), ("test", test)):
        groups = np.strings.add(UNKNOWN_GROUP_PREFIX, dataset.samples) if dataset.groups is None else dataset.groups
        is_unknown = np.strings.startswith(groups, UNKNOWN_GROUP_PREFIX)
        arrays.append(np.where(is_unknown, np.strings.add(groups, f" of the {set_name} set"), groups))
    return np.concatenate(arrays)


def _get_row_ids(dataset: Dataset) -> Array | None:
    """Return a table's `samples` if they come from one of its columns, and not from its row numbers."""
    if dataset.columns and any(np.array_equal(dataset.samples, values) for values in dataset.meta.values()):
        return dataset.samples
    return None


def _is_row_counter(ids: Array | None) -> bool:
    """Return whether `ids` are integers that ascend from 0 or 1, with few gaps."""
    if ids is None or not np.strings.isdecimal(ids).all() or np.strings.str_len(ids).max() > 9:
        return False
    numbers = ids.astype(int)
    return bool(numbers.min() <= 1 and numbers.max() <= 2 * len(ids) and (np.diff(numbers) > 0).all())


def _refuse_shared_patients(train: Dataset, test: Dataset) -> None:
    training_ids = _get_row_ids(train)
    test_ids = _get_row_ids(test)
    if _is_row_counter(training_ids) and _is_row_counter(test_ids):  # these coincide in any two tables
        training_ids = test_ids = None
    if train.groups is not None or test.groups is not None:
        training_patients = training_ids if train.groups is None else train.groups
        test_patients = test_ids if test.groups is None else test.groups
        _refuse_shared_ids(training_patients, test_patients, "patient")
    _refuse_shared_ids(training_ids, test_ids, "row id")


def _refuse_shared_ids(training_ids: Array | None, test_ids: Array | None, noun: str) -> None:
    if training_ids is None or test_ids is None:
        return
    training_ids = np.unique(training_ids[~np.strings.startswith(training_ids, UNKNOWN_GROUP_PREFIX)])
    test_ids = np.unique(test_ids[~np.strings.startswith(test_ids, UNKNOWN_GROUP_PREFIX)])
    training_keys, test_keys = np.split(unify_ids(np.concatenate([training_ids, test_ids])), [len(training_ids)])
    shared_ids = test_ids[np.isin(test_keys, training_keys)].tolist()
    if shared_ids:
        raise BcbenchError(
            f"both datasets hold {format_count(len(shared_ids), noun)}: {format_truncated_list(shared_ids)}. "
            "Remove them from one dataset. If the ids are equal only by coincidence, change them."
        )


def _align_test_labels(test: Dataset, classes: tuple[str, ...]) -> Array:
    """Return the test set's labels in the spelling of the training set's `classes`."""
    test_classes, indices = np.unique(test.labels, return_inverse=True)
    aligned_classes = []
    for name in test_classes.tolist():
        matches = find_matching_values(name, classes)
        if not matches:
            raise BcbenchError(
                f'the test set has a class "{name}" that the training set lacks (it has '
                f"{format_truncated_list(classes, 8)}). Give the classes the same names with `labels`, or leave it "
                "out with `where`."
            )
        aligned_classes.append(matches[0])
    return np.array(aligned_classes)[indices]


def _align_test_column(train: Dataset, test: Dataset, name: str) -> Array:
    """Return the test set's column `name`, as numbers or categories like those of the training set."""
    training_values = train.columns[name]
    test_columns = test.meta | test.columns
    test_name = _resolve_test_name(name, test_columns)
    if training_values.dtype.kind == "f" and test_columns[test_name].dtype.kind == "f":
        training_unit = train.formats.get(name, ColumnFormat()).unit
        test_unit = test.formats.get(test_name, ColumnFormat()).unit
        if training_unit and test_unit and training_unit != test_unit:
            raise BcbenchError(
                f'column "{name}" is in {training_unit} in the training set, but in {test_unit} in the test set. '
                "Convert one of them."
            )
        return test_columns[test_name]
    texts, indices = np.unique(test.get_column_text(test_name), return_inverse=True)
    if training_values.dtype.kind != "f":
        training_categories = np.unique(training_values[training_values != ""]).tolist()
        return np.array(match_categories(name, texts.tolist(), training_categories))[indices]
    try:
        return np.array([float(text or "nan") for text in texts])[indices]
    except ValueError as error:
        examples = format_truncated_list(filter(None, texts), 3)
        raise BcbenchError(
            f'column "{name}" has numbers in the training set, but {examples} in the test set. '
            "Write it the same way in both."
        ) from error


def _resolve_test_name(name: str, test_columns: Arrays) -> str:
    if name in test_columns:
        return name
    for test_name in test_columns:
        if split_words(test_name) == split_words(name):
            return test_name
    raise BcbenchError(
        f'the test set has no column "{name}". {suggest_option(name, test_columns)} '
        "Rename it, or `drop` it from the training set."
    )


def match_categories(name: str, texts: list[str], training_categories: list[str]) -> list[str]:
    """Return the distinct `texts` of column `name` in the spelling of `training_categories`.

    A text that matches no category is returned unchanged.
    """
    categories = set(training_categories)
    categories_by_key = {normalize_value(category): category for category in sorted(categories)}
    if len(categories) == 2 and BLANK_CATEGORY in categories:  # a checkbox column: one mark, or blank
        [mark] = categories - {BLANK_CATEGORY}
        categories_by_key = (
            dict.fromkeys(_CHECKED_VALUES, mark) | dict.fromkeys(_UNCHECKED_VALUES, BLANK_CATEGORY) | categories_by_key
        )
    elif len(categories) == 2:  # "yes" also matches "true"
        for text in filter(None, texts):
            matches = find_matching_values(text, training_categories)
            if matches:
                categories_by_key[normalize_value(text)] = matches[0]
    texts = [text if text in categories else categories_by_key.get(normalize_value(text), text) for text in texts]
    # With two categories, any other value would silently count as the more frequent one.
    if len(categories) == 2 and any(texts) and categories.isdisjoint(texts):
        raise BcbenchError(
            f'column "{name}" has {format_truncated_list(sorted(categories))} in the training set, but '
            f"{format_truncated_list(filter(None, texts))} here. Write it the same way in both."
        )
    return texts
