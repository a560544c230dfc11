"""Slow work, of which only the latest may show its progress or its result."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from html import escape
from typing import Any, TypeVar

from IPython import get_ipython
from IPython.display import display

from ....errors import HNDLError, printable
from ....pretrained.progress import reporting
from ....pretrained.request import gist
from ....render import figures

T = TypeVar("T")


class Lane:
    """One kind of work. `show` gets `{}`, `{"work": ...}` while it runs, or `{"error": ...}`."""

    def __init__(self, lock: threading.RLock, show: Callable[[dict[str, Any]], None]) -> None:
        self._lock, self._show, self._latest = lock, show, object()

    def cancel(self) -> object:
        """Disown what is running. It cannot be stopped, but nothing will come of it."""
        with self._lock:
            self._latest = ticket = object()
            self._show({})
            return ticket

    def now(self, work: Callable[[], T], finish: Callable[[T], None]) -> T:
        """Work in this thread, and raise its errors."""
        return self._run(self.cancel(), work, finish)

    def later(self, label: str, work: Callable[[], T], finish: Callable[[T], None]) -> None:
        """Work in a thread of its own, so that it holds up neither the kernel nor the next choice."""
        with self._lock:
            ticket = self.cancel()
            self._show({"work": label})

        def run() -> None:
            with self.reporting_errors(ticket):
                self._run(ticket, work, finish)

        threading.Thread(target=run, name="hndl-browse", daemon=True).start()

    @contextlib.contextmanager
    def reporting_errors(self, ticket: object = None) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # raised in a callback or a thread, it would be seen nowhere
            text = str(error) if isinstance(error, HNDLError) else gist(error)
            self._tell(ticket or self._latest, {"error": printable(text)})

    def _run(self, ticket: object, work: Callable[[], T], finish: Callable[[T], None]) -> T:
        try:
            with reporting(lambda *state: self._tell(ticket, _progress(*state))):
                result = work()
            with self._lock:
                if ticket is self._latest:
                    finish(result)
            return result
        finally:
            self._tell(ticket, {})

    def _tell(self, ticket: object, status: dict[str, Any]) -> None:
        with self._lock:
            if ticket is self._latest:
                self._show(status)


def _progress(label: str, done: int | None, total: int | None) -> dict[str, Any]:
    if done is None or not total:
        return {"work": label}
    return {"work": f"{label}: {figures.size(done)} of {figures.size(total)}", "part": done / total}


@contextlib.contextmanager
def shown_in_cell() -> Iterator[None]:
    """Show progress before there is a widget. Only updates carry text, so nothing of it is saved."""
    handle = display({}, raw=True, display_id=True) if getattr(get_ipython(), "kernel", None) else None

    def show(*state: Any) -> None:
        if handle:
            handle.update({"text/html": f"<progress></progress> {escape(_progress(*state)['work'])}"}, raw=True)

    try:
        with reporting(show):
            yield
    finally:
        if handle:
            handle.update({}, raw=True)
