"""A progress bar that appears only for slow work and leaves nothing behind, in a notebook or a terminal."""

from __future__ import annotations

import contextlib
import functools
import html
import importlib.util
import io
import os
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from .optional_imports import need

DELAY = 0.5
"""The seconds that work must take before its bar appears."""

Listener = Callable[[str, "int | None", "int | None"], None]
"""Hears what is being done, how many bytes of it are done, and how many there are."""
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextlib.contextmanager
def reporting(listener: Listener) -> Iterator[None]:
    """Tell `listener` of the work that starts inside, and show no bar for it."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def announce(work: str) -> None:
    """Name work whose length is unknown, if anyone listens."""
    if listener := _listener.get():
        listener(work, None, None)


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


def bar_class(label: str) -> Any:
    """What to call in place of `tqdm` to count bytes under this label."""
    # The listener is bound here, since a download reports from threads of its own.
    fields = {"label": label, "listener": staticmethod(_listener.get())}  # type: ignore[arg-type]
    return type("Bar", (_base(),), fields) if importlib.util.find_spec("tqdm") else _NoBar


class _NoBar(contextlib.nullcontext):
    """Providers work without the extra that brings tqdm."""

    def __init__(self, **options: Any) -> None:
        super().__init__(self)

    def update(self, amount: int) -> None:
        pass


@functools.cache
def _base() -> Any:
    """The class is made on first use, since tqdm is optional."""
    tqdm: Any = need("tqdm").tqdm

    class Bar(tqdm):
        label = ""
        listener: Listener | None = None
        monitor_interval = 0

        def __init__(self, *args: Any, **options: Any) -> None:
            self.notebook = _in_notebook()
            self.handle = None
            unwanted = os.environ.get("HF_HUB_DISABLE_PROGRESS_BARS", "").upper() in ("1", "ON", "YES", "TRUE")
            shown = self.notebook or bool(sys.stderr and sys.stderr.isatty())
            options = {name: value for name, value in options.items() if name in ("total", "initial")}
            options |= {"desc": self.label, "unit": "B", "unit_scale": True, "leave": False, "delay": DELAY}
            options |= {"disable": unwanted or not shown, "file": io.StringIO() if self.notebook else sys.stderr}
            if self.listener:
                options |= {"disable": False, "file": io.StringIO()}
            super().__init__(*args, **options)

        def display(self, msg: str | None = None, pos: int | None = None) -> bool:
            if self.listener:
                self.listener(self.label, int(self.n), self.total and int(self.total))
                return True
            if not self.notebook:
                return super().display(msg, pos)
            # Only updates carry text, so a saved or compared notebook holds nothing that varies from run to run.
            self.handle = self.handle or need("IPython.display").display({}, raw=True, display_id=True)
            if self.handle:
                self.handle.update({} if msg == "" else {"text/html": self.markup()}, raw=True)
            return True

        def update_transfer(self, *args: Any, **options: Any) -> None:
            """Having this tells the Hub client not to open a second bar for the network's own count."""

        set_transfer_postfix_str = update_transfer

        def markup(self) -> str:
            amounts = " of ".join(self.format_sizeof(size, "B") for size in (self.n, self.total) if size is not None)
            filled = f' value="{int(self.n)}" max="{int(self.total)}"' if self.total else ""
            return f'{html.escape(self.label)} <progress style="margin: 0 0.5em"{filled}></progress> {amounts}'

    return Bar
