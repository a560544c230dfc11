"""Written numbers that end up in a tensor, and so must fit its dtype."""

from __future__ import annotations

import torch

from ..operator import NodeView

LARGEST = torch.finfo(torch.float32).max


def must_fit(s: NodeView, name: str, dtype: str | None = None) -> None:
    """Refuse the argument `name` if `dtype`, by default the plan's, would overflow or drop its fraction."""
    value = s.args[name]
    dtype = dtype or s.compute_dtype
    kind = getattr(torch, dtype)
    if kind.is_floating_point:
        most = torch.finfo(kind).max
        fits = abs(value) <= most
        allowed = f"a number from {-most:.5g} to {most:.5g}"
    else:
        low, high = (0, 1) if kind == torch.bool else (torch.iinfo(kind).min, torch.iinfo(kind).max)
        fits = value.is_integer() and low <= value <= high
        allowed = f"a whole number from {low} to {high}"
    if not fits:
        message = f"{s.alias} has {name}={value:g}, which {dtype} cannot hold"
        s.error("E_DTYPE", message, because=[name], help=f"write {allowed}")
