"""Problems in a user's data, reported together, with the settings that resolve them."""

import json
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from bcbench.core.errors import BcbenchError

_MAX_LISTED_PROBLEMS = 30


@dataclass(frozen=True)
class Problem:
    """One reason why a dataset cannot be used as it is.

    Attributes:
        message: The location and the cause, and any fix that is not a setting.
        fix: Dataset settings that resolve the problem. Lists extend those that the spec already has.
        alternative: Settings to use instead of `fix`, if its assumption is wrong.
        is_safe: Whether `fix` can be applied without knowing the data, which lets `init` write it.
        advice: An explanation that is shown once for all problems that have it.
    """

    message: str
    fix: dict[str, Any] = field(default_factory=dict)
    alternative: dict[str, Any] = field(default_factory=dict)
    is_safe: bool = False
    advice: str = ""


class DataError(BcbenchError):
    """One or more problems. The suggested fix extends `settings`, the dataset's current settings."""

    def __init__(self, *problems: Problem, settings: dict[str, Any] | None = None) -> None:
        self.problems = problems
        super().__init__(
            _format_problems(problems, settings or {}, "Set this in the dataset's entry:", _format_spec_lines)
        )

    def __reduce__(self) -> tuple[type, tuple[str]]:
        """Pickle only the message, since `args` does not match the signature of `__init__`."""
        return BcbenchError, (str(self),)


def merge_fixes(problems: Iterable[Problem], settings: dict[str, Any]) -> dict[str, Any]:
    """Return each setting that some problem changes, with its complete new value."""
    merged: dict[str, Any] = {}
    for problem in problems:
        for key, value in problem.fix.items():
            merged[key] = _extend_setting(merged.get(key, settings.get(key)), value)
    return merged


def format_yaml(value: Any) -> str:
    """Return `value` as one line of YAML. Text is quoted unless every YAML parser reads it unchanged."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{format_yaml(key)}: {format_yaml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(format_yaml, value)) + "]"
    if not isinstance(value, str):
        return json.dumps(value)
    is_word = re.fullmatch(r"-?[1-9]\d{0,8}|0|([^\W\d]|\.*/)[\w./-]*", value)
    if is_word and value.lower() not in ("null", "true", "false", "yes", "no", "on", "off"):
        return value
    if all((character.isascii() and character.isprintable()) or character.isalnum() for character in value):
        return "'" + value.replace("'", "''") + "'"
    return '"' + value.encode("unicode_escape").decode().replace('"', '\\"') + '"'


def _extend_setting(current: Any, addition: Any) -> Any:
    if not (isinstance(current, list) and isinstance(addition, list)):
        return addition
    return current + [item for item in addition if item not in current]


def format_options(problems: Sequence[Problem], settings: dict[str, Any]) -> str:
    """Return the message for a command that has no spec, and takes the settings as `--set` options."""

    def format_fix(fix: dict[str, Any]) -> list[str]:
        return ["  " + " ".join(f"--set {shlex.quote(f'{key}={format_yaml(value)}')}" for key, value in fix.items())]

    return _format_problems(problems, settings, "Add this to the command:", format_fix)


def _format_spec_lines(fix: dict[str, Any]) -> list[str]:
    return [f"  {key}: {format_yaml(value)}" for key, value in fix.items()]


def _format_problems(
    problems: Sequence[Problem],
    settings: dict[str, Any],
    instruction: str,
    format_fix: Callable[[dict[str, Any]], list[str]],
) -> str:
    lines = [problem.message for problem in problems[:_MAX_LISTED_PROBLEMS]]
    if len(problems) > _MAX_LISTED_PROBLEMS:
        lines.append(f"There are {len(problems) - _MAX_LISTED_PROBLEMS:,} more problems.")
    lines += dict.fromkeys(problem.advice for problem in problems if problem.advice)
    fix = merge_fixes(problems, settings)
    alternative = merge_fixes((Problem("", problem.alternative) for problem in problems), settings)
    if fix:
        lines += [instruction, *format_fix(fix)]
    if alternative:
        lines += ["Or instead, where that is wrong:", *format_fix(alternative)]
    return "\n".join(lines)
