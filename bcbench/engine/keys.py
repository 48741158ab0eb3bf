"""Hashes of content, settings, cache versions and library versions, from which the store's keys are made."""

import hashlib
import json
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from bcbench.core.component import Component
from bcbench.core.libraries import get_version
from bcbench.core.plugins import hash_plugin_source
from bcbench.version import __version__


def compute_digest(*values: Any) -> str:
    """Return a hash of JSON values and arrays."""
    return hash_text(_ENCODER.encode(values))


def hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def hash_component(component: Component) -> str:
    """Return a hash of the code, settings, external files and libraries of a component and of those inside it."""
    return compute_digest(
        [
            (
                identify_code(type(part)),
                part.get_cache_key_fields(),
                [file_digest for _, file_digest in sorted(part.hash_external_files().items())],
                list(map(get_version, part.libraries)),
            )
            for part in component.iter_components()
        ]
    )


def identify_code(cls: type) -> list[Any]:
    """Return what stands for a class's code in a key.

    For a built-in class, that is its name and the `cache_version` of itself and of each base class, so that editing
    its source repeats no step. A plugin may not maintain a `cache_version`, and may use any part of bcbench, so the
    result for a plugin also includes a hash of its source files, and bcbench's version.
    """
    versions = [vars(base)["cache_version"] for base in cls.__mro__ if "cache_version" in vars(base)]
    if cls.__module__.startswith("bcbench."):
        return [cls.__name__, versions]
    return [cls.__name__, versions, hash_plugin_source(cls.__module__), __version__]


@cache
def hash_package() -> str:
    """Return a hash of every file of bcbench. A change regenerates reports, but invalidates no store entry."""
    paths = Path(__file__).parents[1].rglob("*.*")
    files = (path for path in paths if "__pycache__" not in path.parts and path.is_file())
    return compute_digest(sorted(hashlib.sha256(file.read_bytes()).hexdigest() for file in files))


def _encode_numpy(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, hashlib.sha256(value.ravel().view(np.uint8).data).hexdigest()
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"cannot hash a value of type {type(value).__name__}")


_ENCODER = json.JSONEncoder(sort_keys=True, default=_encode_numpy, check_circular=False)
