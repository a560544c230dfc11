"""Tab completion through IPython's own completer, for front ends without the extension."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from IPython.core import completer as ipython

from ..editor.document import magic_line
from ..editor.requests import EditorRequest, complete

_IDENTIFIER = "hndl.editor"
_TYPES = {"operator": "function", "block": "function", "argument": "param", "option": "param", "keyword": "keyword"}


class _Matches(NamedTuple):
    word: str
    """The text before the cursor that each match replaces."""
    types: dict[str, str]
    """Each match, likeliest first, with IPython's name for its kind."""


def add_completer(shell: Any) -> None:
    """Make Tab complete HNDL in a `%%hndl` cell, and nothing else there. A second call does nothing."""
    if hasattr(ipython, "context_matcher"):
        _add_matcher(shell)
    else:
        _wrap_completions(shell)


def _add_matcher(shell: Any) -> None:
    matchers = shell.Completer.custom_matchers
    if any(getattr(matcher, "matcher_identifier", None) == _IDENTIFIER for matcher in matchers):
        return

    @ipython.context_matcher(identifier=_IDENTIFIER, priority=100)
    def matcher(context: Any) -> dict[str, Any]:
        earlier_lines = context.full_text.split("\n")[: context.cursor_line]
        offset = sum(len(line) + 1 for line in earlier_lines) + context.cursor_position
        matches = _matches(context.full_text, offset, shell.user_ns)
        if matches is None:
            return {"completions": []}
        # IPython falls back on Python's names unless there is a match, so the word itself stands in for none.
        types = matches.types or {matches.word: "text"}
        return {
            "completions": [ipython.SimpleCompletion(text, type=kind) for text, kind in types.items()],
            "matched_fragment": matches.word,
            "suppress": True,
            "ordered": True,
        }

    matchers.append(matcher)


def _wrap_completions(shell: Any) -> None:
    """Before IPython 8.6 a matcher sees one word, which cannot tell it what kind of cell that is in."""
    python_completions = shell.Completer.completions
    if python_completions.__module__ == __name__:
        return

    def completions(text: str, offset: int) -> Iterator[Any]:
        matches = _matches(text, offset, shell.user_ns)
        if matches is None:
            yield from python_completions(text, offset)
            return
        start = offset - len(matches.word)
        for match, kind in matches.types.items():
            yield ipython.Completion(start, offset, match, type=kind)

    shell.Completer.completions = completions


def _matches(text: str, offset: int, namespace: Mapping[str, object]) -> _Matches | None:
    """What can be typed at `offset`, or `None` where the text is Python."""
    before = text[:offset]
    first = magic_line(text.split("\n"))
    if first is None or before.count("\n") < first:
        return None
    found = complete(EditorRequest(before, text[offset:], namespace, patient=True)).value
    assert found  # a patient request puts nothing off
    items = [item for item in found.items if item.text.startswith(found.word)]
    return _Matches(found.word, {item.text: _TYPES.get(item.kind, "instance") for item in items})
