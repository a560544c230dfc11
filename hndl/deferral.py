"""Defer slow work, so that the editor can analyze a cell between two keystrokes, even while another cell runs.

Slow work is waiting for the network, importing a large library, reading a whole checkpoint, or changing state that the
whole process shares, such as the warning filters. Code calls `before_slow_work` before it does any of these.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from contextvars import ContextVar

from .errors import HNDLError

LOADING_PYTORCH = "loading PyTorch"

_deferred_work: ContextVar[list[str] | None] = ContextVar("deferred_work", default=None)
_typing: ContextVar[bool] = ContextVar("typing", default=False)


class Deferred(HNDLError):
    """Fails one node like any other error, so the rest still resolves. It must never be cached."""


@contextlib.contextmanager
def deferring_slow_work() -> Iterator[list[str]]:
    """Inside, slow work raises `Deferred`. The list collects the description of each piece of work."""
    deferred: list[str] = []
    token = _deferred_work.set(deferred)
    try:
        yield deferred
    finally:
        _deferred_work.reset(token)


def is_deferring() -> bool:
    return _deferred_work.get() is not None


@contextlib.contextmanager
def while_typing() -> Iterator[None]:
    """Inside, slow work is done for the editor. It is asked for again at the next key, so nothing waits to retry."""
    token = _typing.set(True)
    try:
        yield
    finally:
        _typing.reset(token)


def is_typing() -> bool:
    return _typing.get()


def before_slow_work(work: str) -> None:
    """Raise `Deferred` inside `deferring_slow_work`. `work` is shown to the author, as in "loading PyTorch"."""
    if (deferred := _deferred_work.get()) is not None:
        deferred.append(work)
        raise Deferred("E_PRETRAINED", work)


def is_loaded(name: str) -> bool:
    """Whether importing it would return at once, rather than load it or wait for the thread that is loading it."""
    module = sys.modules.get(name)
    return module is not None and not getattr(module.__spec__, "_initializing", False)
