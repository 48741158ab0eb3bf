"""The versions of the libraries that components use, and the errors for a missing or broken library."""

import sys
from functools import cache
from importlib import import_module, metadata
from importlib.util import find_spec
from types import ModuleType

from bcbench.core.errors import BcbenchError

_DISTRIBUTIONS_BY_MODULE = {
    "PIL": ["pillow"],
    "cv2": ["opencv-contrib-python-headless", "opencv-contrib-python", "opencv-python-headless", "opencv-python"],
    "sklearn": ["scikit-learn"],
    "xgboost": ["xgboost-cpu", "xgboost"],
}
_DEEP_EXTRA_MODULES = {"timm", "torch", "torchvision"}


@cache
def get_version(module: str) -> str:
    """Return the installed version of the library that provides `module`, or "unknown", without importing it."""
    for distribution_name in _DISTRIBUTIONS_BY_MODULE.get(module, [module]):
        for distribution in metadata.distributions(name=distribution_name):
            return distribution.version
    return "unknown"


def require_library(module: str, needed_by: str) -> None:
    """Raise `BcbenchError`, with the install command, if `module` is not installed."""
    if find_spec(module) is None:
        target = '".[deep]"' if module in _DEEP_EXTRA_MODULES else "."
        raise BcbenchError(
            f"{needed_by} needs {module}, which is not installed. In bcbench's directory, run: pip install {target}"
        )


def import_booster(module: str) -> ModuleType:
    """Import a boosting library. On macOS, each needs an OpenMP runtime that the system does not include."""
    try:
        return import_module(module)
    except Exception as error:
        fix_command = "brew install libomp" if sys.platform == "darwin" else f"pip install --force-reinstall {module}"
        raise BcbenchError(f"{module} does not load ({str(error).strip()[:200]}). Try: {fix_command}") from error
