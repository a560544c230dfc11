"""Warn where sizes fit but meanings do not: tokens that are read as channels, and an image's width as features.

Meanings come from the symbols of the shape patterns, and follow a size wherever it is copied.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ..operator.view import Advice
from ..shapes import same
from .facts import DTYPE, RANK, Fact, NodeState, Tensor
from .matching import port_patterns

TOKENS, WIDTH = "tokens", "width"
_MEANINGS = {
    **dict.fromkeys(("T", "T_plus", "T_x", "T_c", "N"), TOKENS),
    **dict.fromkeys(("W", "W_out", "OW"), WIDTH),
}
_REMEDIES = {TOKENS: ("channels_last", True, "transpose(1, 2)"), WIDTH: ("axis", 1, "permute(2, 3, 1)")}
_DELIBERATE = ("channels_last", "axis", "dim")
"""A call that writes one of these, or its input's size, has thought about the axis."""

Marks = dict[Fact | None, tuple[str, NodeState]]


def warn_of_layouts(nodes: Iterable[NodeState]) -> None:
    risks = {node: _risk(node) for node in nodes if not node.failed and not node.doubted}
    marks: Marks = {}
    for node, risk in risks.items() if any(risks.values()) else ():
        meaning, maker = marks.get(_given(node).facts.get(1 if risk == TOKENS else 3), ("", node))
        if risk and risk == meaning:  # and from here on the axis is what this node took it for
            _warn(node, risk, maker)
        else:
            marks.update(_marks(node, marks))


def _given(node: NodeState) -> Tensor:
    return node.ports[next(iter(node.call.inputs))]


def _risk(node: NodeState) -> str:
    """What the node would misread."""
    operator, rank = node.call.operator, _given(node).get(RANK)
    assert operator
    head, tail = operator.pattern.inputs[0].head, operator.pattern.inputs[0].tail
    if rank == 3 and (node.args["channels_last"] is False or (head[1:] and head[1].symbol == "C")):
        return TOKENS * operator.builtin
    return WIDTH * operator.builtin if rank == 4 and tail and tail[-1].symbol == "D" else ""


def _warn(node: NodeState, risk: str, maker: NodeState) -> None:
    call, operator, given = node.call, node.call.operator, _given(node)
    assert operator
    sizes = [name for name, arg in operator.args.items() if arg.inferable and not arg.positional]
    ways = [name for name in (*_DELIBERATE, *sizes) if name in operator.args]
    if set(ways) & set(call.written):
        return
    if risk == TOKENS:
        message = f"{call.alias} reads {given} as [B, C, L], but axis 1 holds the tokens of {maker}"
    else:
        message = f"{call.alias} acts on the last axis of {given}, which is the width of the image from {maker}"
    name, value, insert = _REMEDIES[risk]
    advice = [Advice(f"give it {name}={value}", arguments={name: value})] * (name in operator.args)
    meant = f"; or if this is meant, write {ways[0]}={node.args[ways[0]]}" if ways and ways[0] in node.args else ""
    advice.append(Advice(f"add {insert} before {call.alias}{meant}", insert=insert, likely=True))
    node.warnings["E_CONSTRAINT", message] = tuple(advice)


def _marks(node: NodeState, marks: Marks) -> Iterator[tuple[Fact, tuple[str, NodeState]]]:
    call, operator = node.call, node.call.operator
    assert operator
    patterns, given = port_patterns(operator, tuple(call.inputs), call.outputs), _given(node)
    ids = operator.traced and given.get(DTYPE) == "int64"
    for port in call.outputs:
        head = patterns[port].head
        for axis, fact in node.ports[port].facts.items():
            if isinstance(axis, int) and axis:
                symbol = head[axis].symbol if axis < len(head) else None
                if ids and axis == 1 and node.ports[port].get(RANK) == 3 and same(fact.value, given.get(1)):
                    symbol = "T"
                if meaning := _MEANINGS.get(symbol or ""):
                    yield fact, (meaning, node)
                elif not symbol and fact.origin is not fact and fact.causes[0] in marks:
                    yield fact, marks[fact.causes[0]]
