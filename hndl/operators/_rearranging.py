"""The checks and the shape rule of `rearrange`."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from ..operator import Advice, NodeView
from ..operator.view import Cause
from ..shapes import Dim, Shape, Size, Undecidable, names_in, parse_size, same
from ..text import count, listing
from ..values import brief
from ._axis_groups import ELLIPSIS, MERGED, Group, expand, parse_pattern, parse_side, readings, written
from ._batch_order import BatchOrder, batch_order, divides
from ._free_sizes import formula, solved

_EXAMPLE = '"b c h w -> b (h w) c"'
_USE_LIKE = "read them from a tensor, as in h=x.shape[2], or pass like=, a tensor as long as the result on those axes"


class _Factor(NamedTuple):
    size: Size
    causes: tuple[Cause, ...]
    rule: str = ""
    """How it was calculated. It is empty for a copy."""


_Factors = dict[str, _Factor]


def validate(args: Mapping[str, Any]) -> None:
    pattern = args["pattern"]
    if pattern.count("->") != 1:
        raise ValueError(f"the pattern needs one -> between the input's axes and the result's; write it as {_EXAMPLE}")
    left, right = map(_checked_names, pattern.split("->"))
    if MERGED in left:
        raise ValueError("the input's ... cannot stand in brackets; name the axes to split")
    right = ["..." if name == MERGED else name for name in right]
    if lost := [name for name in left if name not in right]:
        remedy = "rearrange keeps every value: remove an axis with mean or sum, or write 1 for an axis of size 1"
        if len(left) == len(right) == 1:
            remedy = f"put spaces between the names, as in {_EXAMPLE}"
        raise ValueError(f"the result lacks {listing(lost)}; {remedy}")
    if new := [name for name in right if name not in left]:
        raise ValueError(f"the input lacks {listing(new)}; write 1 for a new axis, and lengthen it with repeat")
    for name, size in args["sizes"].items():
        if name not in left or name == "...":
            raise ValueError(f"the pattern has no axis {name}; its axes are {listing(left)}")
        if not isinstance(formula(size), tuple) and (type(size) is not int or size < 1):
            raise ValueError(f"{name} must be a positive integer, not {brief(size)}; leave a size out to infer it")


def _checked_names(side: str) -> list[str]:
    if re.search(r"[()]", re.sub(r"\([^()]*\)", "", side)):
        raise ValueError(f"the pattern's brackets must come in pairs, and cannot nest; write it as {_EXAMPLE}")
    names = [name for group in parse_side(side) for name in group]
    for name in names:
        if name.isdecimal():
            raise ValueError(f"the only number that a pattern takes is 1; name that axis, and give it the size {name}")
        if name not in ("...", MERGED) and not (name.isidentifier() and name[0].isalpha()):
            raise ValueError(f"{name!r} in the pattern is not an axis name; separate names by spaces, as in {_EXAMPLE}")
        if names.count(name) > 1 or {"...", MERGED} <= set(names):
            raise ValueError("a name stands twice on one side of the pattern; give each axis a name of its own")
    return names


def relation(s: NodeView) -> None:
    sides = _sides(s)
    if sides is None:
        return
    left = sides["x"]
    right = sides["out"]
    if follows_like(s.inputs, s.args["sizes"]):
        _follow_like(s, left, right)

    factors = _solve(s, sides)
    batch_role = _batch_role(s, left[0], right[0], factors)
    for port, groups in sides.items():
        for axis, group in enumerate(groups):
            role = batch_role if (port, axis) == ("out", 0) else ""
            _write(s, port, axis, group, factors, role)
    _check_readable(s, left, right, factors)


def follows_like(ports: Collection[str], sizes: Mapping[str, Any]) -> bool:
    """Whether `like` was passed by name. With `h=x.shape[2]` it is there only for such sizes to be read from."""
    return "like" in ports and not any(isinstance(size, str) for size in sizes.values())


def _follow_like(s: NodeView, left: Sequence[Group], right: Sequence[Group]) -> None:
    """Tie the result to `like` on the axes whose sizes `x` does not tell."""
    rank = s.rank("like")
    for name, port, axis, _ in readings(left, right, s.args["sizes"], has_like=True):
        if port != "like":
            continue
        if rank is not None and axis >= rank:
            message = f"rearrange would read {name} from axis {axis} of like, which is {s.show('like')}"
            s.error("E_CONSTRAINT", message, help=f"write the size of {name}, or {_USE_LIKE}")
        s.same("like", axis, "out", axis)


def _sides(s: NodeView) -> dict[str, list[Group]] | None:
    """The groups of `x` and of `out`, once it is known how many axes `...` stands for."""
    sides = dict(zip(("x", "out"), map(parse_side, s.args["pattern"].split("->"))))
    hidden = None if ELLIPSIS in sides["x"] else 0
    for port, groups in sides.items():
        if hidden is None and ELLIPSIS in groups and (rank := s.rank(port)):
            hidden = max(rank - len(groups) + 1, 0)
    if hidden is None:
        return None
    sides = {port: expand(groups, hidden) for port, groups in sides.items()}

    left = sides["x"]
    right = sides["out"]
    rank = s.rank("x")
    if rank not in (None, len(left)):
        message = f"rearrange's pattern is for {count(len(left), 'axis', 'axes')}, but {s.show('x')} has {rank}"
        s.error("E_CONSTRAINT", message, because=["pattern"], help="name every axis, the batch first, or write ...")
    if not (left and right and set(left[0]) & set(right[0])):
        _refuse_moved_batch(s)
    s.rank("x", len(left))
    s.rank("out", len(right))
    return sides


def _refuse_moved_batch(s: NodeView) -> None:
    message = "rearrange would move the examples off axis 0, so later layers would mix them"
    remedy = 'keep the batch in the first axis on both sides, alone or in a group, as in "b t d -> (b t) d"'
    s.error("E_CONSTRAINT", message, because=["pattern"], help=remedy)


def _product(group: Sequence[str], factors: _Factors) -> Size:
    return math.prod(factors[name].size for name in group)


def _solve(s: NodeView, sides: Mapping[str, Sequence[Group]]) -> _Factors:
    """The factors whose sizes are written, or follow from an axis in which all the others are known."""
    given = {name: solved(s, formula(size)) for name, size in s.args["sizes"].items()}
    factors = {name: _Factor(size, ("sizes",), f"{name}={size}") for name, size in given.items() if size is not None}
    known = -1
    while known < len(factors):
        known = len(factors)
        for port, groups in sides.items():
            for axis, group in enumerate(groups):
                missing = [name for name in group if name not in factors]
                if len(missing) == 1 and (factor := _remaining_factor(s, port, axis, group, factors)):
                    factors[missing[0]] = factor
    return factors


def _remaining_factor(s: NodeView, port: str, axis: int, group: Group, factors: _Factors) -> _Factor | None:
    whole = s.axis(port, axis)
    if whole is None:
        return None
    others = [name for name in group if name in factors]
    if not others:
        return _Factor(whole, ((port, axis),))
    divisor = _product(others, factors)
    causes = ((port, axis), *(cause for name in others for cause in factors[name].causes))
    if isinstance(divisor, int):
        message = (
            f"rearrange cannot split axis {axis} of {s.show(port)} into {written(group)}: "
            f"{whole} is not a multiple of {divisor}"
        )
        remedy = f"choose {listing(others)} to divide it, or pad it first"
        s.require(whole, "%", divisor, message, because=causes, help=remedy)
    elif not divides(divisor, whole):
        return None
    return _Factor(whole // divisor, causes, f"{whole} / {divisor}")


def _write(s: NodeView, port: str, axis: int, group: Group, factors: _Factors, role: str) -> None:
    """Make an axis the product of its factors, if they are all known."""
    if not all(name in factors for name in group):
        return
    size = _product(group, factors)
    causes = list(dict.fromkeys(cause for name in group for cause in factors[name].causes))
    if port == "x":
        message = f"rearrange reads axis {axis} of {s.show(port)} as {written(group)}, which is {size}"
        remedy = "check the order of the names, or leave one size out to have it worked out"
        s.require(s.axis(port, axis), "==", size, message, because=[(port, axis), *causes], help=remedy)
    if len(group) == 1:
        rule = factors[group[0]].rule
    else:
        rule = " × ".join(str(factors[name].size) for name in group) or "a new axis"
    s.axis(port, axis, size, because=causes, rule=rule, role=role)


def _batch_role(s: NodeView, before: Group, after: Group, factors: _Factors) -> str:
    """Check that no example's values end up in another, and return the role that records the new batch's order."""
    if not all(name in factors for name in (*before, *after)):
        return ""
    size = _product(after, factors)
    if isinstance(s.batch("x"), Dim) and isinstance(size, int):
        message = f"rearrange would make the batch size {size}, so the examples would move off axis 0"
        remedy = f"leave out the size of {listing(after, 'or')}, or take the batch apart as it was put together"
        s.error("E_CONSTRAINT", message, because=["pattern"], help=remedy)
    if len(before) == len(after) == 1:
        return ""  # a copy, which keeps its role
    order = batch_order(s, "x")
    if order is None:
        return ""
    if before == after:
        return order.role

    holder = _holder(before, factors, order)
    if holder is None:
        _report_mixing(s, before, order)
        return ""
    if holder not in after:
        _refuse_moved_batch(s)
    _warn_of_other_factors(s, before, factors, order)
    within = order.outer // _product(before[: before.index(holder)], factors)
    outer = within * _product(after[: after.index(holder)], factors)
    names = after if len(after) > 1 else ()
    sizes = tuple(factors[name].size for name in names)
    return BatchOrder(outer, order.examples, names, sizes).role


def _warn_of_other_factors(s: NodeView, group: Group, factors: _Factors, order: BatchOrder) -> None:
    """The names that went into the batch come out in another order or size, which scrambles each example."""
    if sorted(group) != sorted(order.names):
        return
    resized = [(name, size) for name, size in zip(order.names, order.sizes) if not same(size, factors[name].size)]
    if group != order.names:
        message = f"rearrange reads the batch as {written(group)}, but it was put together as {written(order.names)}"
    elif resized:
        name, size = resized[0]
        message = f"rearrange takes {name}={factors[name].size} out of the batch, but {name} was {size} when it went in"
    else:
        return
    s.warn("E_CONSTRAINT", message, Advice("take it apart as it was put together, or use other names if this is meant"))


def _holder(group: Group, factors: _Factors, order: BatchOrder) -> str | None:
    """The factor of the batch that runs over all of the examples, if one does."""
    for position, name in enumerate(group):
        start = _product(group[:position], factors)
        end = start * factors[name].size
        if divides(start, order.outer) and divides(order.outer * order.examples, end):
            return name
    return None


def _report_mixing(s: NodeView, group: Group, order: BatchOrder) -> None:
    batch = s.batch("x")
    if batch.name:  # some networks group examples on purpose, as PacGAN does
        message = f"rearrange mixes examples: it splits the batch {batch} itself into {written(group)}"
        s.warn("E_CONSTRAINT", message, Advice("unless that is meant, split only a batch that other axes went into"))
        return
    made = written(order.names) if order.names else f"{order.outer} × {order.examples} × {_inner(batch, order)}"
    message = (
        f"rearrange would mix examples: it reads the batch {batch} as {written(group)}, "
        f"but that was put together as {made}"
    )
    remedy = "take it apart in the same order and with the same sizes"
    if len(names_in(batch)) > 1:
        remedy += f"; for sizes that are free, {_USE_LIKE}"
    s.error("E_CONSTRAINT", message, because=["pattern", ("x", 0)], help=remedy)


def _inner(batch: Size, order: BatchOrder) -> Size:
    return batch // (order.outer * order.examples)


def _unread(left: Sequence[Group], right: Sequence[Group], given: Sequence[str], has_like: bool) -> list[str]:
    """The factors that are neither given nor to be read from the tensors."""
    read = {reading.name for reading in readings(left, right, given, has_like)}
    return [name for group in left for name in group if name not in given and name not in read]


def _check_readable(s: NodeView, left: Sequence[Group], right: Sequence[Group], factors: _Factors) -> None:
    """The module must come by every size: a fixed one is stored, and a free one is read from a tensor."""
    shapes = [s.shape(port) for port in s.inputs]
    if any(shape is None or any(size is None for size in shape) for shape in shapes):
        return
    fixed = [name for name, factor in factors.items() if isinstance(factor.size, int)]
    unread = _unread(left, right, [*fixed, *s.args["sizes"]], follows_like(s.inputs, s.args["sizes"]))
    unknown = [name for group in left for name in group if name not in factors]
    if not (unread or unknown) or (unknown and not s.settled()):
        return
    name = (unread or unknown)[0]
    axis, group = next((axis, group) for axis, group in enumerate(left) if name in group)
    message = f"rearrange cannot tell how to split axis {axis} of {s.show('x')} into {written(group)}"
    remedy = f"give all but one of those sizes, as in {group[-1]}=2"
    if names_in(s.axis("x", axis)):
        remedy += f"; if several are free, {_USE_LIKE}"
    s.error("E_AMBIGUOUS", message, because=["pattern"], help=remedy)


def finalize(
    args: Mapping[str, Any], input_shapes: Mapping[str, Shape], output_shapes: Mapping[str, Shape]
) -> Mapping[str, Any]:
    """Store the fixed sizes that only the result's shape tells, since the module cannot read them from its inputs."""
    left, right = parse_pattern(args["pattern"], len(input_shapes["x"]))
    sizes = dict(args["sizes"])
    has_like = follows_like(input_shapes, sizes)
    if not _unread(left, right, list(sizes), has_like):
        return args
    axes = [*zip(left, input_shapes["x"]), *zip(right, output_shapes["out"])]
    fixed = {name: size for name, size in sizes.items() if isinstance(size, int)}
    for name, size in _factor_sizes([(group, parse_size(str(size))) for group, size in axes], fixed).items():
        if isinstance(size, int) and name in _unread(left, right, list(sizes), has_like):
            sizes[name] = size
    return {**args, "sizes": sizes}


def _factor_sizes(axes: Sequence[tuple[Group, Size]], given: Mapping[str, int]) -> dict[str, Size]:
    """Each factor's size, from shapes that are known to fit the pattern."""
    sizes: dict[str, Size] = dict(given)
    known = -1
    while known < len(sizes):
        known = len(sizes)
        for group, whole in axes:
            missing = [name for name in group if name not in sizes]
            if len(missing) == 1:
                with contextlib.suppress(Undecidable):
                    sizes[missing[0]] = whole // math.prod(sizes[name] for name in group if name in sizes)
    return sizes
