"""What a call passes."""

from __future__ import annotations

from dataclasses import dataclass

from ..graph import Site, Written
from .mistakes.floats import Calculation
from .tensors import Value


@dataclass(slots=True)  # never changed, but a frozen one or a named tuple would be slower to create
class Passed:
    """One thing between a call's parentheses."""

    keyword: str | None
    value: Value
    positions: range | None = None
    """Which of the call's written arguments it is. It stands for several if they were gathered into a tuple."""
    calculation: Calculation | None = None
    is_unpacked: bool = False
    """Whether it is one of the items of `*items`."""

    def place(self, site: Site) -> Written | None:
        return site.place(self.positions) if self.positions else None
