"""Errors that the user can fix. The command line prints them with no traceback and exits with status 2."""

import errno
import os
import re
from collections.abc import Iterable
from difflib import get_close_matches


class BcbenchError(Exception):
    """An invalid spec, dataset or argument. The message gives the cause and the fix."""


class BcbenchWarning(UserWarning):
    """A condition that may affect a result, such as a fit that did not converge."""


class BackupWarning(UserWarning):
    """Files that a command replaced were first copied to another directory, which the message names."""


class MissingDataError(BcbenchError):
    """A published dataset has not been downloaded. `source` is its kind, such as `idc`."""

    def __init__(self, message: str, source: str) -> None:
        super().__init__(message)
        self.source = source


class SettingError(ValueError):
    """An invalid setting, raised by a validator.

    The arguments after `message` are the keys and list indices that lead from the validated block to the setting, so
    that the message can give its line in the spec.
    """

    def __init__(self, message: str, *key_path: str | int) -> None:
        super().__init__(message)
        self.key_path = key_path


def describe_write_error(error: OSError) -> str:
    """Return the cause of a failed write and its fix, as two sentences."""
    cause = os.strerror(error.errno) if error.errno else str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"{cause}. Free some space."
    # For a failed rename, `filename2` is the destination.
    file = error.filename2 or error.filename or "the file"
    if error.errno in (errno.EACCES, errno.EPERM, errno.EBUSY):
        return (
            f"{cause}. If {file} is open in another program, such as Excel, close it; otherwise check its permissions."
        )
    return f"{cause}. Check {file} and its file system."


def mask_numbers(message: str) -> str:
    """Return a key that is equal for messages that differ only in their numbers."""
    return re.sub(r"\d+(\.\d+)?(e[-+]?\d+)?", "#", message)


def suggest_option(value: object, options: Iterable[str]) -> str:
    """Return a sentence that suggests the option closest to `value`, or lists the options if none is close."""
    options_by_lowercase = {option.lower(): option for option in options}
    if not options_by_lowercase:
        return "There is none to choose from."
    close_matches = get_close_matches(str(value).lower(), options_by_lowercase, n=1)
    if close_matches:
        return f'Did you mean "{options_by_lowercase[close_matches[0]]}"?'
    return f"Choose from: {format_truncated_list(options_by_lowercase.values(), 20)}."


def format_truncated_list(items: Iterable[object], max_count: int = 5) -> str:
    """Return the first `max_count` items and the number of the others, as in "a, b and 3 more"."""
    texts = [str(item) for item in items]
    listed_text = ", ".join(texts[:max_count])
    if len(texts) <= max_count:
        return listed_text
    return f"{listed_text} and {len(texts) - max_count:,} more"
