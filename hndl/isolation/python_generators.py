"""Put back the generators of `random` and NumPy after code of the user's, which may draw from them."""

from __future__ import annotations

import contextlib
import random
import threading
from collections.abc import Iterator

import numpy


@contextlib.contextmanager
def python_generators_kept() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        # Another thread may be beside a cell that draws, and rewinding would make that cell's draws repeat.
        if threading.current_thread() is threading.main_thread():
            stack.callback(random.setstate, random.getstate())
            stack.callback(numpy.random.set_state, numpy.random.get_state())
        yield
