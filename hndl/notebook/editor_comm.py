"""Answer the extension's requests, which reach a kernel over comms.

A hurried request may run on a subshell while a cell trains. If it leaves work pending, the extension asks again,
patiently, on the main shell.
"""

from __future__ import annotations

import asyncio
import contextvars
import sys
import threading
from collections.abc import Callable
from typing import Any

from .editor_protocol import PROTOCOL, TARGET, answer

_QUICK_TURN = 0.0002
"""The seconds for which a thread may hold the GIL while someone types beside a running cell."""
_TYPING_PAUSE = 5
"""The seconds without a request after which typing has stopped."""


def serve(shell: Any) -> None:
    """Accept the extension's comms, if the shell is a kernel's. A second call does nothing."""
    kernel = getattr(shell, "kernel", None)
    # The kernel's own manager, since the `comm` package came only with ipykernel 6.18.
    comms = getattr(kernel, "comm_manager", None)
    if comms is not None and TARGET not in comms.targets:
        comms.register_target(TARGET, _Server(shell, kernel).open)


class _Server:
    """Answers requests so that a cell which runs at the same time cannot tell."""

    def __init__(self, shell: Any, kernel: Any) -> None:
        self._shell = shell
        self._kernel = kernel
        self._lock = threading.Lock()
        self._cell = shell.get_parent()
        # The cell that loads us may go on for long. A silent request is no cell, and fires no event at its end.
        self._running = self._cell.get("content", {}).get("silent") is False
        self._interval = sys.getswitchinterval()
        self._relapse: asyncio.TimerHandle | None = None
        shell.events.register("pre_run_cell", lambda _: self._set_running(True))
        shell.events.register("post_run_cell", lambda _: self._set_running(False))

    def open(self, comm: Any, opening: dict[str, Any]) -> None:
        # A handler set through on_msg would fire post_execute, on which matplotlib closes a cell's unfinished figures.
        comm.handle_msg = lambda message: self._reply(comm, message, lambda: self._answer(message["content"]["data"]))
        self._reply(comm, opening, lambda: {"protocol": PROTOCOL})

    def _answer(self, request: dict[str, Any]) -> dict[str, Any]:
        try:
            return answer(request, self._shell.user_ns)
        except Exception as error:  # a traceback would have no cell to appear under
            return {"fault": f"{type(error).__name__}: {error}"}

    def _reply(self, comm: Any, message: dict[str, Any], compose: Callable[[], dict[str, Any]]) -> None:
        # What the notebook's threads print goes to the latest message. Give it back to the cell, for all but us.
        contextvars.copy_context().run(self._shell.set_parent, self._cell)
        on_subshell = message["header"].get("subshell_id")
        if on_subshell and self._running:
            self._take_turns_quickly()
        comm.send(compose())
        if on_subshell:
            asyncio.get_running_loop().call_later(0.01, self._still_busy, message["header"])

    def _take_turns_quickly(self) -> None:
        """A message waits for the GIL dozens of times, 5 ms each beside a Python loop. Shorten that while typing."""
        if self._relapse:
            self._relapse.cancel()
        else:
            self._interval = sys.getswitchinterval()
            sys.setswitchinterval(min(self._interval, _QUICK_TURN))
        self._relapse = asyncio.get_running_loop().call_later(_TYPING_PAUSE, self._take_turns_as_before)

    def _take_turns_as_before(self) -> None:
        sys.setswitchinterval(self._interval)
        self._relapse = None

    def _set_running(self, running: bool) -> None:
        if threading.current_thread() is threading.main_thread():
            with self._lock:
                self._running = running
                self._cell = self._shell.get_parent()

    def _still_busy(self, parent: dict[str, Any]) -> None:
        """Each request ends with "idle", even beside a running cell, and servers shut idle kernels down."""
        with self._lock:
            if self._running:
                self._kernel.session.send(self._kernel.iopub_socket, "status", {"execution_state": "busy"}, parent)
