"""Keep one thread's random draws out of the generator that the process shares."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode


def set_aside(draws: bool, may_seed: bool) -> AbstractContextManager[Any]:
    """Hide what a library's or a user's code does to the shared generator. Forking is quickest, if safe.

    Cells run on the main thread. Any other, such as a widget's or a subshell's, may be beside one that trains.
    """
    if threading.current_thread() is not threading.main_thread():
        return _own_seeds() if may_seed else OwnRandomness()
    return torch.random.fork_rng([]) if draws or may_seed else OwnRandomness()


def random_state_kept() -> AbstractContextManager[Any]:
    """For running code that may be a user's, and so may draw or seed."""
    return set_aside(draws=True, may_seed=True)


@contextlib.contextmanager
def _own_seeds() -> Iterator[None]:
    """Give this thread's `manual_seed` to its own generator. Only a profile hook tells it from another thread's."""
    own, before, saved = OwnRandomness(), sys.getprofile(), []

    def watch(frame: Any, event: str, function: Any) -> None:
        if getattr(function, "__self__", None) is torch.default_generator and function.__name__ == "manual_seed":
            if event == "c_call":
                saved.append(torch.get_rng_state())
            elif saved:
                own.generator.set_state(torch.get_rng_state())
                torch.set_rng_state(saved.pop())

    sys.setprofile(lambda frame, event, function: watch(frame, event, function) if event[:2] == "c_" else None)
    try:
        with own:
            yield
    finally:
        sys.setprofile(before)


class OwnRandomness(TorchDispatchMode):
    """Unlike `fork_rng`, this does not take back what another thread, such as a running cell, draws meanwhile.

    A module on the meta device draws little or nothing, so the shared state is swapped only around a real draw.
    """

    def __init__(self) -> None:
        super().__init__()
        self.generator = torch.Generator()
        self.generator.set_state(torch.get_rng_state())  # so that a seed gives the same draws on any thread

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded not in getattr(func, "tags", ()) or types or _on_meta(args, kwargs):
            return func(*args, **kwargs)
        if any(argument.name == "generator" and argument.kwarg_only for argument in func._schema.arguments):
            return func(*args, **{**kwargs, "generator": kwargs.get("generator") or self.generator})
        with torch.random.fork_rng([]):
            torch.set_rng_state(self.generator.get_state())
            result = func(*args, **kwargs)
            self.generator.set_state(torch.get_rng_state())
        return result


def _on_meta(args: Any, kwargs: dict[str, Any]) -> bool:
    device = kwargs.get("device") or next((arg.device for arg in args if isinstance(arg, torch.Tensor)), None)
    return device is not None and device.type == "meta"
