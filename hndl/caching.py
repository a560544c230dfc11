"""`functools.cached_property`, without its lock.

Before Python 3.12, all instances of a class share that lock. One thread that waits for a checkpoint inside such a
property would hold up the editor's answers on every other thread.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        def __get__(self, instance: object, owner: type | None = None) -> object:
            if instance is None:
                return self
            value = vars(instance)[self.attrname] = self.func(instance)
            return value
