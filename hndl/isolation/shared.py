"""A process-wide change that several threads may need at once."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable


class SharedChange:
    """A context manager. The first thread to enter makes the change, and the last to leave undoes it."""

    def __init__(self, make: Callable[[contextlib.ExitStack], None]) -> None:
        """`make` makes the change, and puts what undoes it on the stack that it is given."""
        self._make = make
        self._lock = threading.Lock()
        self._undo = contextlib.ExitStack()
        self._users = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                with contextlib.ExitStack() as undo:
                    self._make(undo)
                    self._undo = undo.pop_all()
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()
