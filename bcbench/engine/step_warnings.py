"""Records the warnings that libraries emit during a step, as short messages for its store entry."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from bcbench.core.errors import BcbenchError, BcbenchWarning, mask_numbers
from bcbench.core.plugins import locate_user_error

_MAX_MESSAGE_LENGTH = 400
_MAX_MESSAGE_COUNT = 20
# These concern a library's developers, and say nothing about a result.
_IGNORED_CATEGORIES = (DeprecationWarning, ImportWarning, PendingDeprecationWarning, ResourceWarning)


@contextmanager
def record_warnings() -> Iterator[list[str]]:
    """Yield a list that holds the distinct warnings of the block once it has finished."""
    messages: list[str] = []
    with warnings.catch_warnings(record=True, action="default") as caught_warnings:
        yield messages
    messages_by_pattern: dict[str, str] = {}
    for warning in caught_warnings:
        if not issubclass(warning.category, _IGNORED_CATEGORIES):
            # The first paragraph states the problem, and the rest is general advice.
            text = _shorten_message(re.split(r"\n\s*\n", str(warning.message).strip())[0]).rstrip(":")
            message = text if warning.category is BcbenchWarning else f"{warning.category.__name__}: {text}"
            messages_by_pattern.setdefault(mask_numbers(message), message)
    messages += list(messages_by_pattern.values())[:_MAX_MESSAGE_COUNT]


def describe_error(error: Exception) -> str:
    """Return one line with an exception's type and message, and its location if a user's code raised it."""
    text = _shorten_message(str(error))
    if isinstance(error, BcbenchError):
        return text
    location = locate_user_error(error)
    return f"{type(error).__name__}: {text}" + (f" (at {location})" if location else "")


def _shorten_message(message: str) -> str:
    message = re.sub(r"^\[[\d:]+\] WARNING: \S+: ", "", message)  # XGBoost's time and C++ source line
    return " ".join(message.split())[:_MAX_MESSAGE_LENGTH]
