"""Slow work, each piece on a thread of its own, so that none holds up an answer or another piece."""

from __future__ import annotations

import asyncio
import concurrent.futures
import gc
import importlib
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from ..deferral import LOADING_PYTORCH
from ..editor.replies import Reply
from ..editor.requests import EditorRequest

T = TypeVar("T")
Question = Callable[[EditorRequest], Reply[T]]


def on_a_thread(work: Callable[[], T]) -> asyncio.Future[T]:
    """A pool would make work queue behind downloads that hang."""
    outcome: concurrent.futures.Future[T] = concurrent.futures.Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(outcome)


class Background:
    """Asks `editor/` its questions. PyTorch is loaded once, when the first operator is needed."""

    def __init__(self) -> None:
        self._loading: asyncio.Future[None] | None = None

    async def _wait_for_pytorch(self, before_waiting: Callable[[], None] | None = None) -> None:
        if self._loading is None:
            self._loading = on_a_thread(_load_pytorch)
        if before_waiting and not self._loading.done():
            before_waiting()
        await asyncio.shield(self._loading)  # a request that is cancelled must not cancel it for the others

    async def quickly(
        self, question: Question[T], request: EditorRequest, before_waiting: Callable[[], None] | None = None
    ) -> Reply[T]:
        """The answer without any slow work but loading PyTorch."""
        if self._loading is None:
            reply = question(request)
            if LOADING_PYTORCH not in reply.pending:
                return reply
        await self._wait_for_pytorch(before_waiting)
        return question(request)

    async def patiently(self, question: Question[T], request: EditorRequest) -> Reply[T]:
        await self._wait_for_pytorch()
        return await on_a_thread(lambda: question(replace(request, patient=True)))


def _load_pytorch() -> None:
    """Two threads that import parts of one package at once can deadlock, so ours are loaded before there are two."""
    importlib.import_module("..torch", __package__)
    gc.freeze()  # or a collection that walks PyTorch's objects would now and then hold up a key
