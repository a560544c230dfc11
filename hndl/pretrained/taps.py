"""Return the results of submodules, and stop the pass after the last of them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from ..errors import HNDLError
from .backends.backend import first_tensor


class _Stop(Exception):
    """Unwinds a pass that has given all that is wanted of it."""


class _Pass(threading.local):
    """What the current thread's pass has caught so far. Outside a pass it is `None`, and the hooks do nothing."""

    def __init__(self) -> None:
        self.caught: dict[int, torch.Tensor | None] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Pass, ()


class _Hook:
    """Not a closure, so that a copied or unpickled model gets hooks that report to its own taps."""

    def __init__(self, state: _Pass, index: int, count: int) -> None:
        self.state, self.index, self.count = state, index, count

    def __call__(self, module: nn.Module, args: Any, result: Any) -> None:
        caught = self.state.caught
        if caught is not None and self.index not in caught:
            tensor = first_tensor(result)
            # A later in-place ReLU or += would change the tensor itself.
            caught[self.index] = None if tensor is None else tensor.clone()
            if len(caught) == self.count and not _is_traced(tensor):
                raise _Stop


def _is_traced(tensor: Any) -> bool:
    """These tracers lose track of which module they are in when one raises, so for them the pass runs to its end."""
    return isinstance(tensor, torch.fx.Proxy) or getattr(torch.compiler, "is_exporting", bool)()


class Taps:
    """The hooks stay on the submodules, since adding one for each call would race with other threads."""

    def __init__(self, root: nn.Module, paths: Sequence[str]) -> None:
        self.paths, self.state = tuple(paths), _Pass()
        for index, path in enumerate(paths):
            root.get_submodule(path).register_forward_hook(_Hook(self.state, index, len(paths)))

    def collect(self, run: Callable[..., Any], *args: Any) -> list[torch.Tensor]:
        caught: dict[int, torch.Tensor | None] = {}
        self.state.caught = caught
        try:
            run(*args)
        except _Stop:
            pass
        finally:
            self.state.caught = None
        tensors = []
        for index, path in enumerate(self.paths):
            if (tensor := caught.get(index)) is None:
                message = f"the submodule {path} gave no tensor in this pass"
                traced = any(isinstance(arg, torch.fx.Proxy) for arg in args)
                why = "torch.fx runs no hooks on PyTorch's own layers" if traced else "it may be skipped in training"
                raise HNDLError("E_RUNTIME", message, help=f"{why}; choose the one around it")
            tensors.append(tensor)
        return tensors
