"""Cache the last result of each slow checkpoint lookup, so the editor can answer without repeating it."""

from __future__ import annotations

import contextlib
import copy
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from ...deferral import before_slow_work, is_deferring
from ...errors import HNDLError

T = TypeVar("T")

_MOST = 1024
_UNKNOWN = object()


class LastResults:
    """The latest result or error for each key. There is no lock, so a reader never waits for the work."""

    def __init__(self) -> None:
        self._latest: OrderedDict[Hashable, Any] = OrderedDict()

    def of(self, key: Hashable, work: str, do: Callable[[], T]) -> T:
        """Call `do`. While slow work is deferred, give its last result or error instead, or else defer `work`."""
        if is_deferring():
            latest = self._latest.get(key, _UNKNOWN)
            if latest is _UNKNOWN:
                before_slow_work(work)
            if isinstance(latest, HNDLError):
                raise copy.copy(latest)
            return latest
        try:
            result = do()
        except HNDLError as error:
            self._keep(key, copy.copy(error))  # a copy has no traceback, whose frames would keep a model alive
            raise
        self._keep(key, result)
        return result

    def clear(self) -> None:
        self._latest.clear()

    def _keep(self, key: Hashable, outcome: object) -> None:
        self._latest[key] = outcome
        with contextlib.suppress(KeyError):  # another thread may have cleared it
            self._latest.move_to_end(key)
            if len(self._latest) > _MOST:
                self._latest.popitem(last=False)
