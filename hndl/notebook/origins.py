"""Remember the flags of the cell that built a model, so that a widget can write that cell again.

They are kept beside the plan and not in it, because a variable's name or a device has no place in what is saved.
"""

from __future__ import annotations

import weakref

from ..language.flags import Flags
from ..plan import ResolvedPlan

# The key is the plan's id, because two cells that differ only in their flags give equal plans.
_flags: dict[int, Flags] = {}


def remember_flags(plan: ResolvedPlan, flags: Flags) -> None:
    """Record the flags for as long as the plan lives. A copy of a model shares its plan, and so has them too."""
    _flags[id(plan)] = flags
    weakref.finalize(plan, _flags.pop, id(plan), None)


def cell_flags(plan: object) -> Flags | None:
    """The flags of the cell that built this plan's model, or `None` if no cell did."""
    return _flags.get(id(plan))
