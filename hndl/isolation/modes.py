"""Dispatch modes that are safe on any thread."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode


class DispatchMode(TorchDispatchMode):
    """PyTorch's stack of modes is a thread's own, but entering one also saves and sets flags that all threads share.

    Two threads that overlap leave those set, and `torch.compile` then skips every function without a word. So only
    the main thread sets them.
    """

    def __enter__(self) -> Any:
        if _on_main_thread():
            return super().__enter__()
        _push_mode(self)
        return self

    def __exit__(self, *error: Any) -> None:
        if _on_main_thread():
            super().__exit__(*error)
        else:
            _pop_mode(getattr(self, "_mode_key", None))


class FakeTensors(FakeTensorMode, DispatchMode):
    """`FakeTensorMode`, whose entering and leaving end in those of `DispatchMode`."""


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextlib.contextmanager
def without_modes() -> Iterator[None]:
    """For work that draws nothing and belongs on the CPU. Each mode would add a Python call to each operation."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield
