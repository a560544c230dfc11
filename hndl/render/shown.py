"""Remember what each recent output shows, so that its header can ask the kernel about it later.

An output goes by its stored network. So it needs no id, which would make a notebook differ at each run.
"""

from __future__ import annotations

from collections.abc import Callable

_MOST_OUTPUTS = 256

Find = Callable[[], object]
"""Gives the plan, the model or the trace, or `None` once that is gone. It must keep no weights alive."""

_finders: dict[int, Find] = {}


def remember(network: str, find: Find) -> None:
    """Of two outputs that are the same, the later counts."""
    _finders.pop(hash(network), None)
    _finders[hash(network)] = find
    if len(_finders) > _MOST_OUTPUTS:
        del _finders[next(iter(_finders))]


def shown_as(network: str) -> object:
    """What the output with this stored network shows, or `None`."""
    find = _finders.get(hash(network))
    return find() if find else None
