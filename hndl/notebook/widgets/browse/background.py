"""Run the browser's slow work. Of each kind, only the latest job may show its progress or its result."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from html import escape
from typing import TypeVar

from IPython import get_ipython
from IPython.display import display

from ....errors import HNDLError
from ....pretrained.progress import reporting
from ....pretrained.request import gist
from ....render import numbers
from ....text import printable
from ..common.panel import Json

T = TypeVar("T")


class _Job:
    """One piece of work. `ended` hears once whether it took effect: not if it failed or was cancelled."""

    def __init__(self, ended: Callable[[bool], None] | None = None) -> None:
        self.ended = ended


class _Abandoned(BaseException):
    """Stops a cancelled job between two steps. No `except Exception` may take it for a checkpoint's fault."""


class Lane:
    """One kind of work. `show` gets `{}`, `{"work": ...}` while it runs, or `{"error": ...}`."""

    def __init__(self, lock: threading.RLock, show: Callable[[Json], None]) -> None:
        self._lock = lock
        self._show = show
        self._latest = _Job()

    def cancel(self) -> None:
        """Disown what is running. Nothing will come of it, and in the background it stops before its next step."""
        self._start(_Job(), {})

    def now(self, work: Callable[[], T], finish: Callable[[T], None]) -> T:
        """Work in this thread, and raise its errors."""
        job = self._start(_Job(), {})
        try:
            with reporting(lambda *state: self._tell(job, _progress(*state))):
                result = work()
            self._finish(job, finish, result)
            return result
        finally:
            self._tell(job, {})

    def later(
        self,
        label: str,
        work: Callable[[], T],
        finish: Callable[[T], None],
        ended: Callable[[bool], None] | None = None,
    ) -> None:
        """Work in a thread of its own, so that it holds up neither the kernel nor the next choice."""
        job = self._start(_Job(ended), {"work": label})

        def listen(step: str, done: int | None, total: int | None) -> None:
            # A count of bytes comes from inside tqdm's lock, which an exception would leave held.
            if job is not self._latest and done is None:
                raise _Abandoned
            self._tell(job, _progress(step, done, total))

        def run() -> None:
            try:
                with reporting(listen):
                    result = work()
                self._finish(job, finish, result)
            except _Abandoned:
                pass
            except Exception as error:  # raised in a thread, it would be seen nowhere
                self._end(job, _failure(error))

        threading.Thread(target=run, name="hndl-browse", daemon=True).start()

    def fail(self, error: Exception) -> None:
        """Show an error in place of what is running."""
        self._start(_Job(), _failure(error))

    def _start(self, job: _Job, status: Json) -> _Job:
        with self._lock:
            before = self._latest
            self._latest = job
            self._show(status)
            _report(before, took_effect=False)
        return job

    def _finish(self, job: _Job, finish: Callable[[T], None], result: T) -> None:
        with self._lock:
            if job is self._latest:
                finish(result)
                self._end(job, {})

    def _end(self, job: _Job, status: Json) -> None:
        with self._lock:
            self._tell(job, status)
            _report(job, took_effect=not status)

    def _tell(self, job: _Job, status: Json) -> None:
        with self._lock:
            if job is self._latest:
                self._show(status)


def _report(job: _Job, took_effect: bool) -> None:
    if ended := job.ended:
        job.ended = None
        ended(took_effect)


def _failure(error: Exception) -> Json:
    text = str(error) if isinstance(error, HNDLError) else gist(error)
    return {"error": printable(text)}


def _progress(label: str, done: int | None, total: int | None) -> Json:
    if done is None or not total:
        return {"work": label}
    return {"work": f"{label}: {numbers.size(done)} of {numbers.size(total)}", "part": done / total}


@contextlib.contextmanager
def shown_in_cell() -> Iterator[None]:
    """Show progress before there is a widget. Only updates carry text, so nothing of it is saved."""
    handle = display({}, raw=True, display_id=True) if getattr(get_ipython(), "kernel", None) else None

    def show(label: str, done: int | None, total: int | None) -> None:
        if handle:
            work = _progress(label, done, total)["work"]
            handle.update({"text/html": f"<progress></progress> {escape(work)}"}, raw=True)

    try:
        with reporting(show):
            yield
    finally:
        if handle:
            handle.update({}, raw=True)
