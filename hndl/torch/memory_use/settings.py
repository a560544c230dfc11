"""Check the arguments of `memory`: the optimizer, the dtype of autocast, and the device."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ...errors import HNDLError
from ...text import did_you_mean
from ...values import brief, dtype_name

MakeOptimizer = Callable[..., torch.optim.Optimizer]
OptimizerArgument = str | MakeOptimizer | None
AutocastArgument = str | torch.dtype | bool | None

_OPTIMIZERS: dict[str, MakeOptimizer] = {
    "sgd": torch.optim.SGD,
    "momentum": functools.partial(torch.optim.SGD, momentum=0.9),
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
}
_TITLES = {"sgd": "SGD", "momentum": "SGD and momentum", "adam": "Adam", "adamw": "AdamW"}


class Settings(NamedTuple):
    """How the module is to be run."""

    make_optimizer: MakeOptimizer | None
    """`None` is inference."""
    optimizer_title: str
    autocast: torch.dtype | None
    device: str
    """`cpu` or `cuda`."""
    recomputes: bool

    def __str__(self) -> str:
        task = f"training with {self.optimizer_title}" if self.make_optimizer else "inference"
        parts = [f"{task} on {'CUDA' if self.device == 'cuda' else 'the CPU'}"]
        if self.autocast:
            parts.append(f"autocast to {str(self.autocast).removeprefix('torch.')}")
        if self.recomputes and self.make_optimizer:
            parts.append("recomputing")
        return ", ".join(parts)


def read_settings(
    optimizer: OptimizerArgument, autocast: AutocastArgument, device: object, *, recomputes: bool, usual: torch.device
) -> Settings:
    """`usual` is the device that is meant if none is named."""
    kind = _device_kind(device, usual)
    make_optimizer, title = (None, "") if optimizer is None else _optimizer(optimizer)
    return Settings(make_optimizer, title, _autocast_dtype(autocast, kind), kind, recomputes)


def _optimizer(optimizer: Any) -> tuple[MakeOptimizer, str]:
    if isinstance(optimizer, str):
        name = optimizer.lower()
        if name in _OPTIMIZERS:
            return _OPTIMIZERS[name], _TITLES[name]
        remedy = f"{did_you_mean(name, _OPTIMIZERS, 'the names')}; for another, pass its class, and None for inference"
        raise HNDLError("E_ARGUMENT", f"there is no optimizer called {brief(optimizer)}", help=remedy)
    if isinstance(optimizer, torch.optim.Optimizer):
        kind = type(optimizer).__name__
        remedy = f"pass its class, {kind}, or a function of the parameters that makes one"
        raise HNDLError("E_ARGUMENT", f"this {kind} belongs to other parameters", help=remedy)
    if not callable(optimizer):
        remedy = 'pass a name such as "adam", a class such as torch.optim.RMSprop, or None; a batch size goes as B=32'
        raise HNDLError("E_ARGUMENT", f"optimizer cannot be {brief(optimizer)}", help=remedy)
    inner = getattr(optimizer, "func", optimizer)
    return optimizer, inner.__name__ if isinstance(inner, type) else "your optimizer"


def _autocast_dtype(autocast: AutocastArgument, device: str) -> torch.dtype | None:
    if autocast is None or autocast is False:
        return None
    if autocast is True:  # as in torch.autocast
        return torch.float16 if device == "cuda" else torch.bfloat16
    name = dtype_name(autocast, what="autocast")
    if name not in ("float16", "bfloat16"):
        raise HNDLError("E_DTYPE", f"autocast cannot be {name}", help='write "bfloat16", "float16" or None')
    return getattr(torch, name)


def _device_kind(device: object, usual: torch.device) -> str:
    """The device need not be present."""
    if device is None:
        return "cuda" if usual.type == "cuda" else "cpu"
    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    kind = "cuda" if type(device) is int else str(device).partition(":")[0]
    if kind not in ("cpu", "cuda"):
        remedy = 'write "cpu" or "cuda"; neither has to be present'
        raise HNDLError("E_ARGUMENT", f"memory cannot be estimated for the device {brief(str(device))}", help=remedy)
    return kind
