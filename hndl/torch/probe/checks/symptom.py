"""A finding that may follow from another."""

from __future__ import annotations

from typing import Literal, NamedTuple

from ..findings import Finding


class Symptom(NamedTuple):
    """`finding` is reported if nothing before it explains it. If something does, `effect` is added to that."""

    finding: Finding
    at: str
    """Where it shows, which may be after where the finding says that it begins."""
    effect: str
    suspect: Literal["large weights", "small weights"] | None = None


def percent(share: float) -> str:
    """Rounded down, so that 100% means all."""
    return f"{int(100 * share)}%"


def figure(value: float) -> str:
    """A number to two or three digits, as a message quotes it."""
    if 100 <= abs(value) < 1e7:
        return f"{float(f'{value:.3g}'):,.0f}"
    return f"{value:.3g}" if 1 <= abs(value) < 100 else f"{value:.2g}"
