"""Parses `--only KEY=VALUE`, for the commands that run experiments and for those that show them."""

from collections.abc import Iterable, Sequence

from bcbench.core.errors import BcbenchError, suggest_option
from bcbench.core.experiments import ExperimentKey, Selector, matches_name
from bcbench.core.settings import match_case_insensitive
from bcbench.spec.overrides import split_assignment


def parse_experiment_filter(texts: Iterable[str], experiments: Sequence[ExperimentKey] | None = None) -> Selector:
    """Return the selector for options such as "model=svm,knn".

    Values of one key are alternatives, and different keys must all match.

    Args:
        texts: The value of each `--only`.
        experiments: The experiments to select from, if they are known. Each value must match one, ignoring case.
    """
    values_by_field: dict[str, list[str]] = {}
    for text in texts:
        raw_field, raw_value = split_assignment(text, "--only")
        field = match_case_insensitive(raw_field, ExperimentKey._fields)
        if field not in ExperimentKey._fields:
            hint = suggest_option(raw_field, ExperimentKey._fields)
            raise BcbenchError(f'--only {text}: an experiment has no key "{raw_field}". {hint}')
        values = [value.strip() for value in raw_value.split(",")]
        # A name may itself contain a comma, so the whole of `raw_value` is also a candidate.
        if experiments is None:
            values = list(dict.fromkeys([raw_value, *values]))
        else:
            names = list(dict.fromkeys(getattr(key, field) for key in experiments))
            values = [raw_value] if raw_value in names else [_resolve_name(value, names, field) for value in values]
        values_by_field.setdefault(field, []).extend(values)
    return Selector.model_validate(values_by_field)


def _resolve_name(raw_value: str, names: list[str], field: str) -> str:
    value = match_case_insensitive(raw_value, names)
    if not any(matches_name(value, name) for name in names):
        raise BcbenchError(f'--only: no experiment has {field} "{value}". {suggest_option(value, names)}')
    return value
