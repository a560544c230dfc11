"""Ignore one thread's warnings. `warnings.catch_warnings` swaps the filters of all threads."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator
from contextvars import ContextVar

from .shared import SharedChange

_silenced: ContextVar[bool] = ContextVar("silenced", default=False)


class _MatchesOnSilencedThreads(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _silenced.get()


class _Silenced(Warning, metaclass=_MatchesOnSilencedThreads):
    """In a filter, this stands for every warning of a silenced thread, and for none of any other."""


_FILTER = ("ignore", None, _Silenced, None, 0)
_lists_with_the_filter: list[list[object]] = []


def _remove_filter_when_done(undo: contextlib.ExitStack) -> None:
    @undo.callback
    def remove() -> None:
        # Another thread's catch_warnings may have copied the list meanwhile, and will put the original back.
        for filters in (*_lists_with_the_filter, warnings.filters):
            while _FILTER in filters:
                filters.remove(_FILTER)  # type: ignore[attr-defined]
        _lists_with_the_filter.clear()


_filter_in_use = SharedChange(_remove_filter_when_done)


@contextlib.contextmanager
def warnings_ignored() -> Iterator[None]:
    with _filter_in_use:
        filters: list[object] = warnings.filters  # type: ignore[assignment]
        if filters[:1] != [_FILTER]:  # simplefilter would also make each warning that was shown once show again
            filters.insert(0, _FILTER)
            _lists_with_the_filter.append(filters)
        token = _silenced.set(True)
        try:
            yield
        finally:
            _silenced.reset(token)
