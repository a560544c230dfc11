"""Keep each document's diagnostics and hints current."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Protocol

from ..editor.replies import Annotations, Reply
from ..editor.requests import EditorRequest, annotate
from .background import Background
from .documents import Documents, OpenText

_PAUSE = 0.7
"""The seconds without a key before slow work starts, so that half a checkpoint's name is seldom looked up."""
_IMPORTERS_PAUSE = 0.2
"""Likewise, before the documents that may import an edited one are analysed again."""
_NOTHING = Annotations((), (), ())

_log = logging.getLogger(__name__)


class Client(Protocol):
    def show_problems(self, uri: str, document: OpenText | None, annotations: Annotations) -> None: ...

    def refresh_hints(self) -> None: ...

    def show_fault(self, error: Exception) -> None: ...


@dataclass(eq=False)
class _Analysis:
    """Of one version of a document. Slow work puts a later result in place of the first."""

    document: OpenText
    first: asyncio.Task[None]
    annotations: Annotations = _NOTHING


class Annotator:
    def __init__(self, documents: Documents, background: Background, client: Client) -> None:
        self._documents = documents
        self._background = background
        self._client = client
        self._analyses: dict[str, _Analysis] = {}
        self._underlined: set[str] = set()
        self._slow_work: dict[tuple[str, tuple[str, ...]], asyncio.Future[Reply[Annotations]]] = {}
        self._importers: set[str] = set()
        """Those that wait to be analysed again. The edited document is not among them: it has just been."""
        self._importers_timer: asyncio.TimerHandle | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    async def of(self, uri: str) -> tuple[OpenText, Annotations] | None:
        """The latest text, with all that is known of it so far."""
        while analysis := self._analyses.get(uri):
            await asyncio.shield(analysis.first)
            if analysis is self._analyses.get(uri):
                return analysis.document, analysis.annotations
        return None

    def changed(self, uri: str) -> None:
        """Call after a document was opened, edited or closed."""
        was_config = uri in self._analyses
        self._analyse(uri)
        if was_config or uri in self._analyses:
            self.imports_changed(but=uri)

    def saved(self, uri: str) -> None:
        """A checkpoint's last error is cached, and saving is the way to have it looked up again."""
        analysis = self._analyses.get(uri)
        if analysis and any(problem.code == "E_PRETRAINED" for problem in analysis.annotations.problems):
            self._start(self._finish(analysis, self._documents.request(analysis.document), ("retrying",)))

    def imports_changed(self, but: str = "") -> None:
        importers = [other.uri for other in self._documents if other.may_import and other.uri != but]
        if importers:
            self._importers.update(importers)
            if self._importers_timer:
                self._importers_timer.cancel()
            self._importers_timer = asyncio.get_running_loop().call_later(_IMPORTERS_PAUSE, self._analyse_importers)

    def _analyse_importers(self) -> None:
        while self._importers:
            self._analyse(self._importers.pop())
        self._client.refresh_hints()

    def _analyse(self, uri: str) -> None:
        if document := self._documents.config(uri):
            self._analyses[uri] = _Analysis(document, self._start(self._begin(uri)))
        elif self._analyses.pop(uri, None):
            self._publish(uri, None, _NOTHING)

    async def _begin(self, uri: str) -> None:
        """This runs after the messages that have arrived meanwhile, so a row of quick edits is analysed once."""
        analysis = self._analyses.get(uri)
        if analysis is None or analysis.first is not asyncio.current_task():
            return
        request = self._documents.request(analysis.document)

        def clear_old_problems() -> None:
            if uri in self._underlined:
                self._show(analysis, _NOTHING)

        reply = await self._background.quickly(annotate, request, before_waiting=clear_old_problems)
        if self._show(analysis, reply.value) and reply.pending:
            self._start(self._finish(analysis, request, reply.pending))

    async def _finish(self, analysis: _Analysis, request: EditorRequest, pending: tuple[str, ...]) -> None:
        """Do the slow work. If an earlier version is at the same work, wait for that, whose result is then cached."""
        key = (analysis.document.uri, pending)
        await asyncio.sleep(_PAUSE)
        while self._is_current(analysis) and (earlier := self._slow_work.get(key)):
            await asyncio.wait([earlier])
        if not self._is_current(analysis):
            return
        work = asyncio.ensure_future(self._background.patiently(annotate, request))
        self._slow_work[key] = work
        work.add_done_callback(lambda _: self._slow_work.pop(key))
        if self._show(analysis, (await work).value):
            self._client.refresh_hints()

    def _is_current(self, analysis: _Analysis) -> bool:
        return self._analyses.get(analysis.document.uri) is analysis

    def _show(self, analysis: _Analysis, annotations: Annotations | None) -> bool:
        """Returns whether the text is still the editor's."""
        if not self._is_current(analysis):
            return False
        analysis.annotations = annotations or _NOTHING
        self._publish(analysis.document.uri, analysis.document, analysis.annotations)
        return True

    def _publish(self, uri: str, document: OpenText | None, annotations: Annotations) -> None:
        self._underlined.discard(uri)
        if annotations.problems:
            self._underlined.add(uri)
        self._client.show_problems(uri, document, annotations)

    def _start(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        async def guarded() -> None:
            try:
                await work
            except Exception as error:
                _log.exception("The analysis failed")
                self._client.show_fault(error)

        task = asyncio.ensure_future(guarded())
        self._tasks.add(task)  # the loop keeps only a weak reference
        task.add_done_callback(self._tasks.discard)
        return task
