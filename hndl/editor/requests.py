"""Answer one request from the editor.

A request is hurried unless it says `patient`. A hurried one may run on a subshell while a cell trains, so it leaves
slow work undone and lists that as `pending`. The editor then asks again, patiently, on the main shell.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ..deferral import Deferred, before_slow_work, deferring_slow_work, is_deferring, is_loaded
from ..errors import Diagnostic, HNDLError
from ..graph import Options
from .cards import hover, signature
from .completion import complete
from .document import Document
from .hints import hints
from .problems import in_a_file, option_problems, problems


def answer(request: Mapping[str, Any], namespace: Mapping[str, Any]) -> dict[str, Any]:
    """`request` has a `kind`, the text `before` and `after` the cursor, and `file` unless that is a cell's."""
    kind, before, after = request["kind"], request.get("before", ""), request.get("after", "")
    reply: dict[str, Any] = {}
    with _patient() if request.get("patient") else deferring_slow_work() as put_off, contextlib.suppress(Deferred):
        if not is_loaded("torch"):  # operators import it, and two threads that do so at once can each see it half made
            before_slow_work("loading PyTorch")
        document = Document(before + after, namespace, bool(request.get("file")))
        if kind == "analyze":
            reply = _analyze(document, put_off)
        elif kind == "complete":
            # Only the names of a checkpoint are worth waiting for, not the shapes beside the variables.
            with deferring_slow_work():
                document.analysis  # noqa: B018
            word, items = complete(document, before)
            reply = {"word": word, "items": [item._asdict() for item in items]}
        elif kind == "signature":
            reply = {"card": signature(document, before)}
        elif kind == "hover":
            reply = {"card": hover(document, before, after)}
        elif kind == "preview":
            reply = {"bundle": _preview(document)}
    return {**reply, "pending": list(dict.fromkeys(put_off))}


@contextlib.contextmanager
def _patient() -> Iterator[list[str]]:
    from ..isolation.randomness import own_randomness  # loads PyTorch

    with own_randomness():
        yield []


def _analyze(document: Document, put_off: list[str]) -> dict[str, Any]:
    diagnostics = _diagnostics(document, put_off)
    waits = [d for d in diagnostics if d.message in put_off]
    return {
        "hints": hints(document),
        "problems": problems(document, (d for d in diagnostics if d not in waits)),
        "waits": [{"line": d.span.end_line, "text": d.message} for d in waits if d.span],
    }


def _diagnostics(document: Document, put_off: list[str]) -> list[Diagnostic]:
    found = [in_a_file(d) if document.is_file else d for d in document.analysis.diagnostics]
    if any(node.options != Options() for node in document.analysis.nodes):
        if is_deferring():
            put_off.append("checking the parameters' paths")
        else:
            found += option_problems(document)
    return found


def _preview(document: Document) -> dict[str, Any]:
    before_slow_work("drawing the network")
    from ..render import to_bundle

    analysis = document.analysis
    if diagnostics := _diagnostics(document, []):
        analysis = replace(analysis, diagnostics=HNDLError.of(diagnostics).diagnostics)
    return to_bundle(replace(analysis, plan=None) if analysis.errors else analysis)
