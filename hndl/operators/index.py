from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, NodeView, operator
from ..shapes import Dim, axis_noun, decide
from ._free_sizes import formula_of, solved, worked_out

_WHOLE = slice(None)
_BATCH_STAYS = "the first axis is the batch, so start with :, as in h[:, 0]"


def parsed(key: str) -> tuple[Any, ...]:
    """The parts of an index: integers, slices, `None` and `...`. A number may be a formula. Nothing is executed."""
    try:
        tree = ast.parse(f"x[{key},]", mode="eval").body
        if not isinstance(tree, ast.Subscript) or not isinstance(tree.value, ast.Name):
            raise SyntaxError
        return tuple(map(_part, getattr(tree.slice, "elts", ())))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ValueError("key is not an index; write the index itself, as in h[:, 0]") from None


def _part(node: ast.expr) -> Any:
    if isinstance(node, ast.Slice):
        return slice(*(formula_of(bound) if bound else None for bound in (node.lower, node.upper, node.step)))
    if isinstance(node, ast.Constant) and (node.value is None or node.value is ...):
        return node.value
    return formula_of(node)


def _validate(args: Mapping[str, Any]) -> None:
    parts = parsed(args["key"])
    if sum(part is ... for part in parts) > 1:
        raise ValueError("... stands twice; keep one")
    if parts[0] is not ... and parts[0] != _WHOLE:
        raise ValueError(f"[{args['key']}] would change the batch axis; {_BATCH_STAYS}")
    for part in parts:
        if isinstance(part, slice) and part.step is not None and (type(part.step) is not int or part.step < 1):
            raise ValueError("the step of a tensor's slice must be positive; reverse an axis with flip")


def _pairs(parts: tuple[Any, ...], rank: int) -> Iterator[tuple[Any, int | None, int | None]]:
    """Each part with its axis in `x` and its axis in `out`, if it has them."""
    others = rank - sum(part is not None and part is not ... for part in parts)
    source = target = 0
    for written in parts if any(part is ... for part in parts) else (*parts, ...):
        for part in [_WHOLE] * others if written is ... else [written]:
            has_source = part is not None
            has_target = part is None or isinstance(part, slice)
            yield part, source if has_source else None, target if has_target else None
            source += int(has_source)
            target += int(has_target)


def _relation(s: NodeView) -> None:
    parts = parsed(s.args["key"])
    added = sum(part is None for part in parts)
    picked = sum(isinstance(part, int | tuple) for part in parts)
    if s.rank("x") is None and (rank := s.rank("out")):
        s.rank("x", rank - added + picked)
    rank = s.rank("x")
    if rank is None:
        return
    used = picked + sum(isinstance(part, slice) for part in parts)
    if used > rank:
        message = f"[{s.args['key']}] has {used} axes, but {s.show('x')} has only {rank}"
        s.error("E_CONSTRAINT", message, help="write one part for each axis, with : for the batch")
    pairs = list(_pairs(parts, rank))
    if pairs[0][0] != _WHOLE:
        s.error("E_CONSTRAINT", f"[{s.args['key']}] would change the batch axis of {s.show('x')}", help=_BATCH_STAYS)
    s.rank("out", rank + added - picked)

    for part, source, target in pairs[1:]:
        if source is None:
            s.axis("out", target or 0, 1, rule="a new axis")
        elif target is None:
            _pick(s, source, solved(s, part))
        elif part == _WHOLE:
            s.same("x", source, "out", target)
        else:
            _slice(s, part, source, target)


def _pick(s: NodeView, axis: int, position: Any) -> None:
    if position is None:
        return
    size = s.axis("x", axis)
    noun = axis_noun(s.rank("x"), axis)
    message = f"{s.show('x')} has no position {position} on axis {axis}: its {noun} is {size}"
    least = -position if _from_the_end(s, position) else position + 1
    s.require(size, ">=", least, message, because=[("x", axis)], help="positions count from 0, and -1 is the last")


def _from_the_end(s: NodeView, bound: Any) -> bool:
    if isinstance(bound, int):
        return bound < 0
    if decide(bound, "<=", 0):
        s.require(-bound, ">=", 1, f"the position {bound} must not be 0, which would count from the start")
        return True
    s.require(bound, ">=", 0, f"the position {bound} must not be negative")
    return False


def _slice(s: NodeView, part: slice, source: int, target: int) -> None:
    start = solved(s, part.start)
    stop = solved(s, part.stop)
    if (start is None and part.start is not None) or (stop is None and part.stop is not None):
        return
    step = part.step or 1
    size = s.axis("x", source)
    written = f"[{s.args['key']}]"
    if size is None:
        _slice_backwards(s, slice(start, stop, step), source, target)
        return

    if not any(isinstance(value, Dim) for value in (size, start, stop)):
        length = len(range(size)[start:stop:step])
    else:
        # Python cuts a slice short at the end of the axis. That has no formula, so both ends must lie inside it.
        first, last = (_position(s, bound, default, source) for bound, default in ((start, 0), (stop, size)))
        length = (last - first + step - 1) // step
    message = f"{written} leaves nothing of axis {source} of {s.show('x')}"
    s.require(length, ">=", 1, message, because=[("x", source)], help="the stop of a slice is not included")
    s.axis("out", target, length, because=[("x", source)], rule=f"{written} of {size}")


def _position(s: NodeView, bound: Any, default: Any, axis: int) -> Any:
    """A bound of a slice, counted from the start."""
    if bound is None:
        return default
    size = s.axis("x", axis)
    from_the_end = _from_the_end(s, bound)
    message = f"the slice reaches {bound}, which is outside axis {axis} of {s.show('x')}"
    s.require(size, ">=", -bound if from_the_end else bound, message, because=[("x", axis)])
    return size + bound if from_the_end else bound


def _slice_backwards(s: NodeView, part: slice, source: int, target: int) -> None:
    """Only a slice that drops a fixed number from each end tells the size that it was cut from."""
    length = s.axis("out", target)
    if length is None or isinstance(part.start, Dim) or isinstance(part.stop, Dim):
        return
    start = part.start or 0
    stop = part.stop
    if start < 0 or (stop is not None and stop >= 0):
        return
    dropped = start - (stop or 0)
    if part.step == 1:
        s.axis("x", source, length + dropped, because=[("out", target)], rule=f"{length} + {dropped}")
    else:
        s.interval("x", source, (length - 1) * part.step + 1 + dropped, length * part.step + dropped)


def _reference(module: Index) -> Any:
    def run(x: torch.Tensor, like: torch.Tensor | None) -> torch.Tensor:
        key = module.key if like is None else at_sizes(module.key, like)
        positions = torch.arange(x.numel(), device="cpu").reshape(x.shape)[key]
        return x.take(positions.to(x.device))

    return run


def at_sizes(key: tuple[Any, ...], like: torch.Tensor) -> tuple[Any, ...]:
    """An index with numbers for its formulas."""
    parts: list[Any] = []
    for part in key:
        if isinstance(part, slice):
            parts.append(slice(worked_out(part.start, like.shape), worked_out(part.stop, like.shape), part.step))
        else:
            parts.append(worked_out(part, like.shape))
    return tuple(parts)


@operator(
    "index",
    identity="hndl.index",
    summary="Take part of a tensor, or add axes: what `h[:, 0]` stands for.",
    shape="x:any, like?:any -> out:any",
    relation=_relation,
    shape_text="An integer drops its axis, a slice shortens it, and `None` adds one of size 1.",
    args={"key": Arg(str, help="The index, as it stands between the brackets.")},
    validate=_validate,
    examples=[
        Example("x[:, -1]", ("B", "T", 8), note="The last token."),
        Example("x[:, 1:] - x[:, :-1]", ("B", "T", 8), note="A free axis gets a condition."),
        Example("x[..., ::2, None]", ("B", 3, 8)),
        Example("long[:, : short.shape[1]] + short", {"long": ("B", 64, 4), "short": ("B", "T", 4)}),
    ],
    category="shape",
    capabilities=replace(STANDARD, symbol="[]"),
    reference=_reference,
    hints=dict.fromkeys(("narrow", "select", "Cropping2D"), "take a slice, as in h[:, :, 2:-2]"),
)
class Index(nn.Module):
    """`out = x[key]`, as in PyTorch. The batch axis is always taken whole.

    On a free axis both ends of a slice must lie inside it, so `h[:, :4]` makes `T >= 4` a condition.
    """

    def __init__(self, key: str) -> None:
        super().__init__()
        self.text = key
        self.key = parsed(key)

    def forward(self, x: torch.Tensor, like: torch.Tensor | None = None) -> torch.Tensor:
        return x[self.key] if like is None else x[at_sizes(self.key, like)]

    def extra_repr(self) -> str:
        return self.text
