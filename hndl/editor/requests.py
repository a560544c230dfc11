"""What an editor can ask about a text.

>>> request = EditorRequest(before="# hndl: -i B,4\\nlinear(8)")
>>> annotate(request).value.hints
(Hint(line=2, value='[B, 8]', inferred=('in_features=4',), passes=()),)
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

from ..deferral import (
    LOADING_PYTORCH,
    Deferred,
    before_slow_work,
    deferring_slow_work,
    is_deferring,
    is_loaded,
    while_typing,
)
from ..description import Description
from ..errors import Diagnostic, HNDLError
from ..graph import Options
from ..text import listing
from ..values import FrozenDict
from ..working_folder import working_in
from .cards import hover_card
from .completion import completions
from .definitions import definition_of
from .document import Document, Project
from .hints import hints
from .problems import as_problem, for_a_file, option_problems
from .replies import Annotations, Card, Completions, Definition, Reply, Signature, Wait
from .signatures import call_signature
from .unknowns import unknown_names

T = TypeVar("T")


@dataclass(frozen=True)
class EditorRequest:
    """A text, split at the cursor."""

    before: str
    after: str = ""
    namespace: Mapping[str, object] = field(default_factory=FrozenDict)
    """The notebook's variables, which a cell's flags may name."""
    is_file: bool = False
    patient: bool = False
    """Whether there is time for slow work, such as a download. If not, the reply lists that as pending."""
    project: Project | None = None
    """What is known in place of a kernel, if there is none."""


def annotate(request: EditorRequest) -> Reply[Annotations]:
    """The hints and the problems of the whole text."""
    return _answer(request, _annotations)


def complete(request: EditorRequest) -> Reply[Completions]:
    """What can be typed at the cursor."""

    def compose(document: Document, _: list[str]) -> Completions:
        # Only the names of a checkpoint are worth waiting for, not the shapes beside the variables.
        with deferring_slow_work():
            document.analysis  # noqa: B018  (it is cached)
        return completions(document, request.before)

    return _answer(request, compose)


def signature(request: EditorRequest) -> Reply[Signature]:
    """The call around the cursor."""
    return _answer(request, lambda document, _: call_signature(document, request.before))


def hover(request: EditorRequest) -> Reply[Card]:
    """The word that ends at the cursor."""
    return _answer(request, lambda document, _: hover_card(document, request.before, request.after))


def definition(request: EditorRequest) -> Reply[Definition]:
    """Where the name at the cursor is defined."""
    return _answer(request, lambda document, _: definition_of(document, request.before))


def preview(request: EditorRequest) -> Reply[Description]:
    """The network as running the text would show it, without building it."""
    return _answer(request, _description)


def _answer(request: EditorRequest, compose: Callable[[Document, list[str]], T | None]) -> Reply[T]:
    """`compose` takes the document, and the list of the work that has been put off."""
    value = None
    pace = _patiently() if request.patient else deferring_slow_work()
    project = request.project
    with pace as put_off, working_in(project.folders if project else ()), contextlib.suppress(Deferred):
        # Two threads that import PyTorch at once can each see it half made. Without a kernel, only an operator
        # imports it, and asks first. In a kernel, so may any variable.
        if not project and not is_loaded("torch"):
            before_slow_work(LOADING_PYTORCH)
        document = Document(request.before + request.after, request.namespace, request.is_file, project)
        value = compose(document, put_off)
    return Reply(value, pending=tuple(dict.fromkeys(put_off)))


@contextlib.contextmanager
def _patiently() -> Iterator[list[str]]:
    """Slow work constructs layers, which must not advance the notebook's random generator."""
    from ..isolation.randomness import own_randomness  # loads PyTorch

    with own_randomness(), while_typing():
        yield []


def _annotations(document: Document, put_off: list[str]) -> Annotations:
    problems = []
    waits = []
    for diagnostic in _diagnostics(document, put_off):
        if diagnostic.message not in put_off:
            problems.append(as_problem(document, diagnostic))
        elif diagnostic.span:
            waits.append(Wait(diagnostic.span.end_line, diagnostic.message))
    return Annotations(hints(document), tuple(problems), tuple(waits))


def _diagnostics(document: Document, put_off: list[str]) -> list[Diagnostic]:
    found = document.diagnostics
    if document.is_file:
        found = list(map(for_a_file, found))
    no_options = Options()
    if any(node.options != no_options for node in document.analysis.nodes):
        if is_deferring():
            put_off.append("checking the parameters' paths")
        else:
            found += option_problems(document)
    return found


def _description(document: Document, put_off: list[str]) -> Description:
    before_slow_work("drawing the network")
    from ..torch.describe import describe  # loads PyTorch

    analysis = document.analysis
    if analysis.definitions and not analysis.errors:
        return Description(remarks=(f"Defines {listing(analysis.definitions, most=12)}.",))
    diagnostics = _diagnostics(document, put_off)
    analysis = replace(analysis, diagnostics=HNDLError.of(diagnostics).diagnostics if diagnostics else ())
    if analysis.errors:
        analysis = replace(analysis, plan=None)
    unknown = unknown_names(document.unknowns, analysis)
    if unknown and not analysis.errors:  # no node is wrong, although those that wait for an unknown have failed
        nodes = (replace(node, status="open") if node.status == "failed" else node for node in analysis.nodes)
        analysis = replace(analysis, nodes=tuple(nodes))
    description = describe(analysis, insides=False)  # tracing them would hold typing up
    if unknown:
        return replace(description, remarks=(f"Unknown until it runs: {listing(unknown, most=12)}.",))
    return description
