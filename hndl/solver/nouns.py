"""What to call an axis. Its rank settles that for an image; for 2 or 3 axes, the layers that read and make it do."""

from __future__ import annotations

from ..shapes import axis_noun
from .facts import RANK, Fact, NodeState, Tensor
from .matching import port_patterns

_NOUNS = {"T": "length", "S": "length", "L": "length", "D": "width", "F": "width", "C": "channel count"}
"""By the letter that a pattern's symbol starts with, as `T_plus` and `D_out` do."""
_MOST_COPIES = 8
_MOST_WATCHERS = 4


def noun(fact: Fact) -> str:
    """What a fact is about, as in `height`, `length`, `size of axis 2` or `out_features`."""
    if not isinstance(fact.holder, Tensor) or not isinstance(fact.key, int):
        return "number of axes" if fact.key == RANK else str(fact.key)
    rank = fact.holder.get(RANK)
    if rank in (2, 3) and fact.key and (found := _by_use(fact)):
        return found
    return axis_noun(rank, fact.key)


def _by_use(fact: Fact) -> str | None:
    """The nearest pattern that names the axis decides. Layers such as dropout name none, and pass the size on."""
    copies = [fact]
    while copies[-1].is_copy and len(copies) < _MOST_COPIES:
        copies.append(copies[-1].causes[0])
    for copy in (*copies, fact.origin):
        if not isinstance(copy.holder, Tensor) or copy.key != fact.key:
            break  # a size that has moved to another axis may have changed its meaning too
        if found := _in_patterns(copy.holder, int(copy.key)):
            return found
    # No layer's width can be free, so a free axis of a 2-axis input counts tokens or samples.
    origin = fact.origin
    is_flat_input = origin.kind == "input" and isinstance(origin.holder, Tensor) and origin.holder.get(RANK) == 2
    return "length" if is_flat_input and not isinstance(fact.value, int) else None


def _in_patterns(tensor: Tensor, axis: int) -> str | None:
    rank = tensor.get(RANK)
    if rank not in (2, 3):
        return None
    for node in tensor.watchers[:_MOST_WATCHERS]:
        # A node that has failed was given something that its pattern does not describe.
        if not node.failed and (symbol := _symbol(node, node.port_of(tensor) or "", rank, axis)):
            letter = symbol.partition("_")[0]
            if letter in _NOUNS and (rank == 3 or letter != "C"):
                return _NOUNS[letter]
    return None


def _symbol(node: NodeState, port: str, rank: int, axis: int) -> str | None:
    """What the node's pattern calls this axis."""
    call = node.call
    assert call.operator
    if rank == 3 and "channels_last" in call.args:
        layout = "BLC" if call.args["channels_last"] else "BCL"
        return layout[axis]
    pattern = port_patterns(call.operator, tuple(call.inputs), call.outputs)[port]
    if axis < len(pattern.head):
        return pattern.head[axis].symbol
    if rank == 2 and pattern.dtype == "int64":  # a row of ids
        return "T"
    tail = pattern.tail or ()
    return tail[axis - rank].symbol if rank - axis <= len(tail) else None
