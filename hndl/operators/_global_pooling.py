"""What the pools over a whole signal, image or volume share."""

from __future__ import annotations

from collections.abc import Iterator

from ..operator import Advice, NodeView
from ._relations import family_advice


def advice(s: NodeView) -> Iterator[Advice]:
    rank = s.rank("x") if s.failed else None
    if rank == 2:
        yield Advice(f"{s.show('x')} has no length, height or width to pool: remove {s.alias}()")
    elif rank == 3 and not s.alias.endswith("1d"):
        tokens = 'pool_tokens("max")' if "max" in s.alias else "pool_tokens()"
        signal = s.alias.removesuffix("3d") + "1d"
        yield Advice(f"for tokens [B, T, D], use {tokens}; for a signal [B, C, L], use {signal}()")
    else:
        yield from family_advice(s)
