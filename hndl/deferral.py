"""Analysis between two keystrokes, which may share the process with a running cell.

In haste, nothing may wait for the network, import a large library, read a whole checkpoint, or touch state that the
process shares, such as the random generators and the warning filters. Code that would calls `before_slow_work` first.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from contextvars import ContextVar

from .errors import HNDLError

_put_off: ContextVar[list[str] | None] = ContextVar("put_off", default=None)


class Deferred(HNDLError):
    """Fails one node like any other error, so the rest still resolves. It must never be remembered as an answer."""


@contextlib.contextmanager
def deferring_slow_work() -> Iterator[list[str]]:
    """Put slow work off. The list fills with the messages of the errors that stand for it."""
    put_off: list[str] = []
    token = _put_off.set(put_off)
    try:
        yield put_off
    finally:
        _put_off.reset(token)


def is_deferring() -> bool:
    return _put_off.get() is not None


def before_slow_work(work: str) -> None:
    """Raise `Deferred` if in haste. `work` is shown to the author, as in "reading timm/resnet18.a1_in1k"."""
    if (put_off := _put_off.get()) is not None:
        put_off.append(work)
        raise Deferred("E_PRETRAINED", work)


def is_loaded(name: str) -> bool:
    """Whether importing it would return at once, rather than load it or wait for the thread that is loading it."""
    module = sys.modules.get(name)
    return module is not None and not getattr(module.__spec__, "_initializing", False)
