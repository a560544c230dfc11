"""Warn where sizes fit but meanings do not: tokens that are read as channels, and an image's width as features.

Meanings come from the symbols of the shape patterns, and follow a size wherever it is copied.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..operator.view import Advice
from ..shapes import same
from .facts import DTYPE, RANK, Fact, NodeState
from .matching import port_patterns


class _Misreading(NamedTuple):
    """One way to take an axis for something else, and its remedies."""

    axis: int
    argument: str
    value: object
    """The value of `argument` that makes a layer read the right axis."""
    insert: str
    """The call that moves the axes to where the layer expects them."""


_TOKENS_AS_CHANNELS = _Misreading(axis=1, argument="channels_last", value=True, insert="transpose(1, 2)")
_WIDTH_AS_FEATURES = _Misreading(axis=3, argument="axis", value=1, insert="permute(2, 3, 1)")
_AT_RISK = {
    **dict.fromkeys(("T", "T_plus", "T_x", "T_c", "N"), _TOKENS_AS_CHANNELS),
    **dict.fromkeys(("W", "W_out", "OW"), _WIDTH_AS_FEATURES),
}
"""How an axis with each of these symbols can be misread."""
_DELIBERATE = ("channels_last", "axis", "dim")
"""A call that writes one of these, or its input's size, has thought about the axis."""


class _Mark(NamedTuple):
    risk: _Misreading
    maker: NodeState
    """The node whose pattern gave the axis its meaning."""


def warn_of_misread_axes(nodes: Sequence[NodeState]) -> None:
    nodes = [node for node in nodes if not node.failed and not node.doubted]
    if not any(map(_possible_misreading, nodes)):
        return
    marks: dict[Fact | None, _Mark] = {}
    for node in nodes:
        risk = _possible_misreading(node)
        mark = marks.get(node.first_input.facts.get(risk.axis)) if risk else None
        if mark and mark.risk is risk:
            _warn(node, mark)  # and from here on the axis is what this node took it for
        else:
            marks.update(_output_marks(node, marks))


def _possible_misreading(node: NodeState) -> _Misreading | None:
    operator = node.call.operator
    assert operator
    rank = node.first_input.get(RANK)
    if rank not in (3, 4) or not operator.capabilities.standard_names:
        return None
    pattern = operator.pattern.inputs[0]
    if rank == 4:
        reads_last_axis = pattern.tail and pattern.tail[-1].symbol == "D"
        return _WIDTH_AS_FEATURES if reads_last_axis else None
    reads_channels_first = node.args["channels_last"] is False or (pattern.head[1:] and pattern.head[1].symbol == "C")
    return _TOKENS_AS_CHANNELS if reads_channels_first else None


def _warn(node: NodeState, mark: _Mark) -> None:
    call = node.call
    operator = call.operator
    assert operator
    input_sizes = [name for name, arg in operator.args.items() if arg.inferable and not arg.positional]
    confirmations = [name for name in (*_DELIBERATE, *input_sizes) if name in operator.args]
    if set(confirmations) & set(call.written):
        return

    risk = mark.risk
    given = node.first_input
    if risk is _TOKENS_AS_CHANNELS:
        message = f"{call.alias} reads {given} as [B, C, L], but axis 1 holds the tokens of {mark.maker}"
    else:
        message = f"{call.alias} acts on the last axis of {given}, which is the width of the image from {mark.maker}"
    advice = []
    if risk.argument in operator.args:
        advice.append(Advice(f"give it {risk.argument}={risk.value}", arguments={risk.argument: risk.value}))
    text = f"add {risk.insert} before {call.alias}"
    if confirmations and confirmations[0] in node.args:
        text += f"; or if this is meant, write {confirmations[0]}={node.args[confirmations[0]]}"
    advice.append(Advice(text, insert=risk.insert, likely=True))
    node.warnings["E_CONSTRAINT", message] = tuple(advice)


def _output_marks(node: NodeState, marks: dict[Fact | None, _Mark]) -> Iterator[tuple[Fact, _Mark]]:
    call = node.call
    assert call.operator
    patterns = port_patterns(call.operator, tuple(call.inputs), call.outputs)
    given = node.first_input
    # The patterns of a checkpoint and an embedding name no tokens, but they keep the length of their ids as those.
    takes_ids = call.operator.traced or call.operator.pattern.inputs[0].dtype == "int64"
    reads_ids = takes_ids and given.get(DTYPE) == "int64"
    for port in call.outputs:
        head = patterns[port].head
        tensor = node.ports[port]
        for axis, fact in tensor.facts.items():
            if not isinstance(axis, int) or axis == 0:
                continue
            symbol = head[axis].symbol if axis < len(head) else None
            if reads_ids and axis == 1 and tensor.get(RANK) == 3 and same(fact.value, given.get(1)):
                symbol = "T"
            if symbol in _AT_RISK:
                yield fact, _Mark(_AT_RISK[symbol], node)
            elif not symbol and fact.is_copy and fact.causes[0] in marks:
                yield fact, marks[fact.causes[0]]
