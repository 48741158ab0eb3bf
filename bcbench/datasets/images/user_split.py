"""Detects a predefined split of images into training, validation and test sets."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from bcbench.core.arrays import Arrays
from bcbench.datasets.normalization import split_words

_TRAINING_WORDS = {"train", "training"}
_VALIDATION_WORDS = {"val", "valid", "validation", "dev"}
_TEST_WORDS = {"test", "testing"}
_MAX_SET_COUNT = 20


@dataclass(frozen=True)
class UserSplit:
    """A `meta` column that defines a split, and its values on each side."""

    column: str
    training_values: list[str]
    test_values: list[str]


def are_set_names(names: Iterable[str]) -> bool:
    """Return whether every name is that of a set, such as `train`, or of a fold."""
    set_words = _TRAINING_WORDS | _VALIDATION_WORDS | _TEST_WORDS
    return all(set_words & set(split_words(name)) or split_words(name)[:1] == ["fold"] for name in names)


def find_user_split(meta: Arrays) -> UserSplit | None:
    """Return the first column that divides the images into sets. Without a test set, the validation set is used."""
    for column, values in meta.items():
        names = np.unique(values).tolist() if values.dtype.kind == "U" else []
        if not (1 < len(names) <= _MAX_SET_COUNT and are_set_names(names)):
            continue
        for held_out_words in (_TEST_WORDS, _VALIDATION_WORDS):
            test_values = [name for name in names if held_out_words & set(split_words(name))]
            training_values = [name for name in names if name not in test_values]
            if test_values and any(_TRAINING_WORDS & set(split_words(name)) for name in training_values):
                return UserSplit(column, training_values, test_values)
    return None
