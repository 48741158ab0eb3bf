"""Parsing the settings that a spec passes to a classifier's library. Each is a fixed value or a search space."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
from pydantic import ValidationError

from bcbench.classifiers.class_weights import PER_CLASS_SETTINGS
from bcbench.core.errors import SettingError
from bcbench.core.space import Choices, Range

SEARCH_SYNTAX = "{low: 0.01, high: 100, log: true} or {choices: [2, 4]}"

# "No" is omitted, because it is a value of CatBoost's `bootstrap_type`.
_KEYWORD_VALUES = {"none": None, "None": None, "yes": True, "Yes": True, "no": False, "on": True, "off": False}
_RANGE_KEYS = {"low", "high", "log"}


def parse_setting(name: str, value: Any) -> Any:
    """Return a `Range` or `Choices` if `value` describes a search, and otherwise the value that the library takes."""
    keys = {str(key).lower() for key in value} if isinstance(value, dict) else set()
    is_choices = "choices" in keys
    # The keys of a per-class setting are class labels, which may be "low" or "high".
    is_range = bool(keys & _RANGE_KEYS) and name.lower() not in PER_CLASS_SETTINGS
    if not is_choices and not is_range:
        return _parse_value(name, value)
    try:
        space = Choices.model_validate(value) if is_choices else Range.model_validate(value)
    except ValidationError as error:
        cause = error.errors()[0].get("ctx", {}).get("error", "")
        raise SettingError(f"{cause} A search is written {SEARCH_SYNTAX}.".strip(), name) from None
    if isinstance(space, Range):
        return space
    return Choices(choices=[_parse_value(name, choice) for choice in space.choices])


def _parse_value(name: str, value: Any) -> Any:
    if isinstance(value, str):
        return _KEYWORD_VALUES.get(value, value)
    if not isinstance(value, dict):
        return value
    if name.lower() in PER_CLASS_SETTINGS:
        return {str(label): item for label, item in value.items()}
    # The spec's parser returns every key as text.
    return {int(key) if str(key).isdigit() else key: item for key, item in value.items()}


def is_quoted_number(value: object) -> bool:
    """Return whether `value` is a string that holds a finite number, such as "0.5"."""
    try:
        return isinstance(value, str) and np.isfinite(float(value))
    except ValueError:
        return False


def get_signature_parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Return the parameters of `function`, by name.

    Annotations are left unresolved, because a user's code may import their names only under `TYPE_CHECKING`.
    """
    return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters


@cache
def list_constructor_parameters(estimator_class: type) -> list[str]:
    return [name for name in get_signature_parameters(estimator_class) if name != "kwargs"]
