"""Checks a classifier's library settings before a study runs, by fitting it on a few generated rows."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from itertools import islice, product
from typing import Any

import numpy as np

from bcbench.classifiers.base import Classifier
from bcbench.classifiers.class_weights import PER_CLASS_SETTINGS, get_class_values
from bcbench.classifiers.library_settings import SEARCH_SYNTAX
from bcbench.core.errors import SettingError
from bcbench.core.space import Choices, Params, Range
from bcbench.core.training import Training

_FEATURE_COUNT = 8
_MIN_ROW_COUNT = 120
_MAX_ROW_COUNT = 20_000
_MAX_COMBINATIONS = 32
_ITERATION_COUNT = 2


def validate_classifier(classifier: Classifier, classes: Sequence[str], row_count: int = _MAX_ROW_COUNT) -> None:
    """Raise `SettingError` for a fixed value, a choice or an end of a range that the library rejects.

    A choice is accepted if it works with some combination of the other choices. Tuning reports those that fail.
    Parameters that fail on a few rows are retried on `row_count` rows, because some, such as a leaf size, need more.
    """
    for name in classifier.library_settings.keys() & PER_CLASS_SETTINGS:
        for value in classifier.list_setting_values(name):
            get_class_values(name, value, classes)
    settings = {
        name: value for name, value in classifier.library_settings.items() if not classifier.depends_on_data(name)
    }
    if not settings:
        return
    default_params = {
        name: value
        for name, value in classifier.get_default_params(_FEATURE_COUNT).items()
        if name in settings or name not in classifier.library_settings
    }
    small_training = _generate_training_rows(len(classes), _MIN_ROW_COUNT)
    variations = [{name: value} for name, space in settings.items() for value in _get_extreme_values(space)]
    for variation in variations or [{}]:
        candidates = [default_params | choices | variation for choices in _iter_choice_combinations(settings)]
        if _has_valid_candidate(classifier, small_training, candidates):
            continue
        large_training = _generate_training_rows(len(classes), min(row_count, _MAX_ROW_COUNT))
        if _has_valid_candidate(classifier, large_training, candidates):
            continue
        # Diagnose on the small set if it gives the same error, because a successful fit on the large one may be slow.
        small_error = _find_fit_error(classifier, small_training, candidates[0])
        large_error = _find_fit_error(classifier, large_training, candidates[0])
        training = small_training if small_error == large_error else large_training
        raise _build_setting_error(classifier, training, candidates[0], [*variation, *settings])


def _has_valid_candidate(classifier: Classifier, training: Training, candidates: list[Params]) -> bool:
    return any(not _find_fit_error(classifier, training, params) for params in candidates)


def _get_extreme_values(space: object) -> list[Any]:
    if isinstance(space, Range):
        return [space.clip(space.low), space.clip(space.high)]
    return space.choices if isinstance(space, Choices) else []


def _iter_choice_combinations(settings: Params) -> Iterator[Params]:
    choices_by_name = {name: space.choices for name, space in settings.items() if isinstance(space, Choices)}
    for values in islice(product(*choices_by_name.values()), _MAX_COMBINATIONS):
        yield dict(zip(choices_by_name, values, strict=True))


def _generate_training_rows(class_count: int, row_count: int) -> Training:
    row_count = max(row_count, _MIN_ROW_COUNT, 20 * class_count)
    rng = np.random.default_rng(0)
    y = np.arange(row_count) % class_count
    x = rng.normal(size=(row_count, _FEATURE_COUNT)) + 2 * rng.normal(size=(class_count, _FEATURE_COUNT))[y]
    return Training(x, y, class_count, np.arange(row_count), np.ones(row_count, bool), seed=0)


def _find_fit_error(classifier: Classifier, training: Training, params: Params) -> str:
    """Fit with `params`, and return the library's error message, or "" if the fit succeeds."""
    reduced_iterations = {
        name: _ITERATION_COUNT
        for name, value in params.items()
        if classifier.get_canonical_name(name) in classifier.iteration_count_settings
        and type(value) is int
        and value > _ITERATION_COUNT
    }
    with (
        warnings.catch_warnings(record=True, action="always") as caught_warnings,
        open(os.devnull, "w", encoding="utf-8") as null_file,  # noqa: PTH123
        redirect_stdout(null_file),
    ):
        try:
            classifier.try_params(training, params | reduced_iterations)
        except Exception as error:  # each library has its own exception types
            return _summarize_message(error) or type(error).__name__
    # XGBoost only warns of a parameter that the chosen booster ignores.
    for warning in caught_warnings:
        if "are not used" in str(warning.message):
            return _summarize_message(warning.message)
    return ""


def _summarize_message(error: object) -> str:
    return " ".join(str(error).partition("Stack trace:")[0].split())[:300].rstrip(".")


def _build_setting_error(classifier: Classifier, training: Training, params: Params, names: list[str]) -> SettingError:
    """Return an error that names the first of `names` whose default value removes the error."""
    message = _find_fit_error(classifier, training, params)
    defaults = classifier.get_base_params(_FEATURE_COUNT)
    for name in names:
        reset_params = {other: value for other, value in params.items() if other != name}
        if name in defaults:
            reset_params[name] = defaults[name]
        if not _find_fit_error(classifier, training, reset_params):
            fix = f"A search is written {SEARCH_SYNTAX}." if isinstance(params[name], list) else "Change or remove it."
            return SettingError(f"{params[name]!r} does not work here: {message}. {fix}", name)
    return SettingError(f"these settings do not work: {message}. Change or remove them.")
