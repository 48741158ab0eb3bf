"""Benchmark classifiers from one YAML spec, with no patient on both sides of any split."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bcbench.version import __version__ as __version__

if TYPE_CHECKING:
    from bcbench.api import (
        BackupWarning,
        BcbenchError,
        BcbenchWarning,
        check,
        explain_model,
        export_model,
        load,
        load_model,
        plan,
        run,
    )

__all__ = [
    "BackupWarning",
    "BcbenchError",
    "BcbenchWarning",
    "check",
    "explain_model",
    "export_model",
    "load",
    "load_model",
    "plan",
    "run",
]


def __getattr__(name: str) -> Any:
    """Import the API on first use, so that `--help` and worker processes start quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'bcbench' has no attribute {name!r}")
    return getattr(import_module("bcbench.api"), name)
