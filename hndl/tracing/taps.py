"""Return the outputs of chosen submodules, and stop the forward pass after the last of them.

A model keeps its taps, so they are pickled with it and copied into exported source. Keep the attributes' names.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence

import torch
from torch import nn

from ..errors import HNDLError
from .tensors import first_tensor


class Taps:
    """Hooks that catch the first output of each submodule in `paths`.

    They stay on the submodules, because adding and removing them for each call would race with other threads.
    """

    def __init__(self, root: nn.Module, paths: Sequence[str]) -> None:
        self.paths = tuple(paths)
        self.state = _TapState()
        for index, path in enumerate(paths):
            hook = _TapHook(self.state, index, len(paths))
            root.get_submodule(path).register_forward_hook(hook)

    def collect(self, run: Callable[..., object], *args: object) -> list[torch.Tensor]:
        """Call `run(*args)` until every submodule has run, and return their outputs in the order of `paths`."""
        caught: dict[int, torch.Tensor | None] = {}
        self.state.caught = caught
        try:
            run(*args)
        except _AllCaught:
            pass
        finally:
            self.state.caught = None

        tensors = []
        for index, path in enumerate(self.paths):
            tensor = caught.get(index)
            if tensor is None:
                raise _no_output(path, args)
            tensors.append(tensor)
        return tensors


class _AllCaught(Exception):
    """Stops a forward pass once every tap has its output."""


class _TapState(threading.local):
    """The outputs that this thread's pass has given so far. Outside `collect` it is `None`, and hooks do nothing."""

    def __init__(self) -> None:
        self.caught: dict[int, torch.Tensor | None] | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _TapState, ()


class _TapHook:
    """A class and not a closure, so that a copied or unpickled model gets hooks that report to its own taps."""

    def __init__(self, state: _TapState, index: int, count: int) -> None:
        self.state = state
        self.index = index
        self.count = count

    def __call__(self, module: nn.Module, args: object, output: object) -> None:
        caught = self.state.caught
        if caught is None or self.index in caught:
            return
        tensor = first_tensor(output)
        # A later in-place ReLU or += would change the tensor itself.
        caught[self.index] = None if tensor is None else tensor.clone()
        if len(caught) == self.count and _can_stop_early(tensor):
            raise _AllCaught


def _can_stop_early(output: object) -> bool:
    """torch.fx and torch.export lose track of which module they are in when one raises."""
    if isinstance(output, torch.fx.Proxy):
        return False
    # Older releases of PyTorch have no is_exporting.
    return not (hasattr(torch.compiler, "is_exporting") and torch.compiler.is_exporting())


def _no_output(path: str, args: Sequence[object]) -> Exception:
    if any(isinstance(arg, torch.fx.Proxy) for arg in args):
        cause = "torch.fx runs no hooks on PyTorch's own layers"
    else:
        cause = "it may be skipped in training"
    message = f"the submodule {path} gave no tensor in this pass"
    return HNDLError("E_RUNTIME", message, help=f"{cause}; choose the one around it")
