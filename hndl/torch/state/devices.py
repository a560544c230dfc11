"""Check the device and the seed that a caller asks for."""

from __future__ import annotations

import numbers
from typing import Any

import torch

from ...errors import HNDLError
from ...text import count
from ...values import brief


def choose_device(wanted: Any) -> torch.device:
    """`None` is PyTorch's default and `"auto"` the best there is. A named device is never swapped for another."""
    if wanted is None:
        return torch.empty(0).device  # in older releases get_default_device() ignores `with torch.device(...)`
    if wanted == "auto":
        wanted = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    remedy = 'use "auto" to take the best device there is, or "cpu"'
    try:
        device = torch.device(wanted)
    except (RuntimeError, TypeError, ValueError):
        message = f"{brief(wanted)} is not a device"
        raise HNDLError("E_RUNTIME", message, help='write "auto", "cpu", "cuda", "cuda:1" or "mps"') from None
    if device.type in ("cpu", "meta"):
        return torch.device(device.type)
    backend: Any = getattr(torch, device.type, None)
    if not hasattr(backend, "is_available") or not backend.is_available():
        why = (
            "this PyTorch was built without CUDA"
            if device.type == "cuda" and not torch.backends.cuda.is_built()
            else "PyTorch finds none"
        )
        raise HNDLError("E_RUNTIME", f"the device {device} is not available: {why}", help=remedy)
    if device.index is None:
        return torch.device(device.type, backend.current_device() if hasattr(backend, "current_device") else 0)
    if device.index >= backend.device_count():
        found = count(backend.device_count(), f"{device.type} device")
        raise HNDLError("E_RUNTIME", f"the device {device} is not available: PyTorch finds {found}", help=remedy)
    return device


def check_seed(seed: Any) -> int | None:
    if seed is not None and (
        isinstance(seed, bool) or not isinstance(seed, numbers.Integral) or not 0 <= int(seed) < 2**64
    ):
        message = f"initialization_seed must be an integer from 0 to 2**64 - 1, not {brief(seed)}"
        raise HNDLError("E_ARGUMENT", message, help="write initialization_seed=0")
    return None if seed is None else int(seed)
