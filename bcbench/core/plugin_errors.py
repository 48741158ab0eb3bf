"""Converts an exception in a user's component to an error that the user can fix."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from bcbench.core.errors import BcbenchError


@contextmanager
def convert_plugin_errors(prints_traceback: bool = False) -> Iterator[None]:
    """Raise a component's exception in this process as a `BcbenchError` with its file and line."""
    try:
        yield
    except Exception as error:
        from bcbench.core.component import Component
        from bcbench.core.plugins import locate_user_error

        instances = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
        # An exception from the caller's other code, such as an observer, propagates unchanged.
        is_from_component = any(isinstance(instance, Component) for instance in instances)
        location = locate_user_error(error)
        if isinstance(error, BcbenchError) or not (is_from_component and location):
            raise
        if prints_traceback:
            traceback.print_exception(error)
        raise BcbenchError(f"{location}: {type(error).__name__}: {error}. Correct the plugin.") from error
