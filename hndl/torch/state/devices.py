"""Check the device and the seed that a caller asks for."""

from __future__ import annotations

import numbers
from types import ModuleType
from typing import TypeAlias

import torch

from ...errors import HNDLError
from ...text import count
from ...values import brief

DeviceLike: TypeAlias = str | int | torch.device | None


def choose_device(wanted: DeviceLike) -> torch.device:
    """`None` is PyTorch's default and `"auto"` the best there is. A named device is never swapped for another."""
    if wanted is None:
        return torch.empty(0).device  # in older releases get_default_device() ignores `with torch.device(...)`
    if wanted == "auto":
        wanted = _best_device()
    try:
        device = torch.device(wanted)
    except (RuntimeError, TypeError, ValueError):
        message = f"{brief(wanted)} is not a device"
        raise HNDLError("E_RUNTIME", message, help='write "auto", "cpu", "cuda", "cuda:1" or "mps"') from None
    if device.type in ("cpu", "meta"):
        return torch.device(device.type)

    backend: ModuleType | None = getattr(torch, device.type, None)
    if backend is None or not hasattr(backend, "is_available") or not backend.is_available():
        if device.type == "cuda" and not torch.backends.cuda.is_built():
            raise _unavailable(device, "this PyTorch was built without CUDA")
        raise _unavailable(device, "PyTorch finds none")
    if device.index is None:
        index = backend.current_device() if hasattr(backend, "current_device") else 0
        return torch.device(device.type, index)
    if device.index >= backend.device_count():
        raise _unavailable(device, f"PyTorch finds {count(backend.device_count(), f'{device.type} device')}")
    return device


def _best_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    if torch.backends.mps.is_available():
        return "mps"
    return "cpu"


def _unavailable(device: torch.device, reason: str) -> HNDLError:
    remedy = 'use "auto" to take the best device there is, or "cpu"'
    return HNDLError("E_RUNTIME", f"the device {device} is not available: {reason}", help=remedy)


def check_seed(seed: object) -> int | None:
    if seed is None:
        return None
    if isinstance(seed, bool) or not isinstance(seed, numbers.Integral) or not 0 <= int(seed) < 2**64:
        message = f"initialization_seed must be an integer from 0 to 2**64 - 1, not {brief(seed)}"
        raise HNDLError("E_ARGUMENT", message, help="write initialization_seed=0")
    return int(seed)
