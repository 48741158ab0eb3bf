"""Library settings that give a value for each class. A spec names the classes; a library takes their indices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bcbench.core.arrays import Array
from bcbench.core.errors import SettingError, format_truncated_list
from bcbench.core.space import Params
from bcbench.datasets.normalization import find_matching_values, parse_number

PER_CLASS_SETTINGS = ("class_weight", "class_weights", "priors")


def get_class_values(name: str, value: Any, classes: Sequence[str]) -> Array | None:
    """Return a per-class setting as an array in the order of `classes`, or None for a value such as "balanced".

    Raises:
        SettingError: `value` names an unknown class, or is a list whose order is ambiguous.
    """
    if not isinstance(value, dict | list | tuple):
        return None
    example = "{" + ", ".join(f"{label}: VALUE" for label in classes[:3]) + "}"
    if not isinstance(value, dict):
        # The libraries order a list by sorted label, but here the positive class always comes second.
        is_numeric = all(parse_number(label) is not None for label in classes)
        sorted_classes = sorted(classes, key=float if is_numeric else str)
        if len(value) != len(classes) or sorted_classes != list(classes):
            raise SettingError(f"name the class of each value, as in {example}.", name)
        value = dict(zip(classes, value, strict=True))
    values = np.full(len(classes), np.nan if name == "priors" else 1.0)
    for label, number in value.items():
        index = get_class_index(name, label, classes, f"Write {example}.")
        if isinstance(number, bool) or not isinstance(number, int | float) or not 0 <= number < np.inf:
            raise SettingError(f'the value for class "{label}" must be a number of at least 0, not {number!r}.', name)
        values[index] = number
    if name == "priors" and not np.isclose(values.sum(), 1):
        raise SettingError(
            f"give each of the classes {format_truncated_list(classes, 10)} a prior, and make them sum to 1.", name
        )
    return values


def get_class_index(name: str, label: str, classes: Sequence[str], fix: str = "Write one of those.") -> int:
    """Return the index of the class that the setting `name` refers to as `label`."""
    matches = find_matching_values(label, classes)
    if not matches:
        raise SettingError(
            f'the dataset has no class "{label}". Its classes are {format_truncated_list(classes, 10)}. {fix}', name
        )
    return classes.index(matches[0])


def index_class_settings(params: Params, classes: Sequence[str], present_classes: Array) -> Params:
    """Rewrite the per-class settings in `params` for labels that number `present_classes` from 0."""
    indexed_params = dict(params)
    for name in PER_CLASS_SETTINGS:
        values = get_class_values(name, params.get(name), classes)
        if values is None:
            continue
        values = values[present_classes]
        if name == "class_weight":
            indexed_params[name] = dict(enumerate(values.tolist()))
        elif name == "priors":
            indexed_params[name] = (values / values.sum()).tolist()
        else:
            indexed_params[name] = values.tolist()
    return indexed_params


def compute_balanced_weights(y: Array) -> Array:
    """Return a weight for each row, such that every class has the same total and the mean is 1."""
    _, class_indices, class_sizes = np.unique(y, return_inverse=True, return_counts=True)
    return (len(y) / (len(class_sizes) * class_sizes))[class_indices]
