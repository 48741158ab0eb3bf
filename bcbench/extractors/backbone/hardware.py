"""Detects the device and the precision to run on.

Both are part of a step's cache key, so planning needs them. They are detected without importing torch where possible.
"""

import ctypes
import platform
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np


@cache
def detect_device() -> str:
    """Return "cuda" or "mps" if torch can use such a device, and otherwise "cpu"."""
    if not _may_have_gpu() or find_spec("torch") is None:
        return "cpu"
    import torch

    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


@cache
def detect_precision(device: str) -> str:
    """Return "bfloat16" if `device` supports it natively, and otherwise "float32", which is faster than emulation."""
    if device == "cuda" and detect_device() == "cuda":
        import torch

        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bfloat16 = device == "cpu" and _has_bfloat16_cpu()
    return "bfloat16" if has_bfloat16 else "float32"


def _may_have_gpu() -> bool:
    if sys.platform == "darwin":
        return platform.machine() == "arm64"
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return Path("/dev/kfd").exists()  # the driver of AMD GPUs, whose torch device is also "cuda"
    return True


def _has_bfloat16_cpu() -> bool:
    cpu_flags = getattr(np._core._multiarray_umath, "__cpu_features__", {})  # type: ignore[attr-defined]
    # Older NumPy versions have no AVX512BF16 flag. AVX512_SPR (Sapphire Rapids) implies those instructions.
    return bool(cpu_flags.get("AVX512BF16") or cpu_flags.get("AVX512_SPR"))
