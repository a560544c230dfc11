"""Choose plain kernels for a reference: true float32, where PyTorch would round to TF32 or bfloat16 for speed."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from .shared import SharedChange

_SETTINGS = ("cuda.matmul", "cudnn.conv", "cudnn.rnn", "mkldnn.matmul", "mkldnn.conv", "mkldnn.rnn")


def _turn_rounding_off(undo: contextlib.ExitStack) -> None:
    """Since PyTorch 2.9 each kind of operation has a setting, and the older switches write to those as well."""
    holders = [holder for holder in map(_holder, _SETTINGS) if hasattr(holder, "fp32_precision")]
    for holder in holders:
        undo.callback(_restore, holder, holder.fp32_precision)

    # An older switch cannot be read once the user has set a newer one against it. It is left alone then.
    with contextlib.suppress(RuntimeError):
        undo.callback(setattr, torch.backends.cudnn, "allow_tf32", torch.backends.cudnn.allow_tf32)
        torch.backends.cudnn.allow_tf32 = False
    with contextlib.suppress(RuntimeError):
        undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
    for holder in holders:
        holder.fp32_precision = "ieee"


def _restore(holder: Any, precision: str) -> None:
    """A setting of "none" follows the one above it, and reads as that one. So it is tried first."""
    holder.fp32_precision = "none"
    if holder.fp32_precision != precision:
        holder.fp32_precision = precision


def _holder(path: str) -> Any:
    holder: Any = torch.backends
    for name in path.split("."):
        holder = getattr(holder, name, None)
    return holder


def _turn_cudnn_off(undo: contextlib.ExitStack) -> None:
    undo.callback(setattr, torch.backends.cudnn, "enabled", torch.backends.cudnn.enabled)
    torch.backends.cudnn.enabled = False


_no_rounding = SharedChange(_turn_rounding_off)
without_cudnn = SharedChange(_turn_cudnn_off)


@contextlib.contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """For results that others are compared with. TF32 is off for all threads meanwhile, which only costs them time."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(_no_rounding)
        if torch.amp.is_autocast_available(device.type):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        yield
