"""Memoization, so that the tuning trials of one fold do not repeat work."""

import weakref
from collections.abc import Callable
from functools import wraps

from bcbench.core.arrays import Array


def cache_by_array_identity[T](function: Callable[..., T]) -> Callable[..., T]:
    """Cache each result until one of its arguments is garbage-collected.

    The arguments must be arrays that are never modified in place. The result must not refer to an argument, or neither
    would ever be collected.
    """
    results: dict[tuple[int, ...], T] = {}

    @wraps(function)
    def call_cached(*arrays: Array) -> T:
        key = tuple(map(id, arrays))
        if key not in results:
            results[key] = function(*arrays)
            for array in arrays:
                weakref.finalize(array, results.pop, key, None)
        return results[key]

    return call_cached
