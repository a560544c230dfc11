"""Put a clash between two facts into words."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from ..graph import Contract
from ..language import venues
from ..operator.view import Advice
from ..shapes import Size, format_shape
from ..shapes.pattern import PortPattern
from ..text import listing, shorten
from ..values import FLOAT_DTYPES
from .facts import DTYPE, RANK, Fact, Failure, Mismatch, NodeState, Tensor
from .matching import port_patterns
from .reasons import axis_name, declarer, measure, shown

_MOST_INPUTS = 8


def name_of(node: NodeState, port: str) -> str:
    """What the author calls the tensor at a port."""
    call = node.call
    if text := node.text_of(port):
        return shorten(text, 30)
    if port in call.outputs:
        return "its output" if len(call.outputs) == 1 else f"its output {port}"
    if len(call.inputs) == 1:
        return "its input"
    is_implicit = call.site and call.site.editable and port == next(iter(call.inputs))
    return "the current tensor" if is_implicit else port


def describe_mismatch(node: NodeState, mismatch: Mismatch, *others: Mismatch) -> Failure:
    """`others` are further axes that clash at the same node."""
    old = mismatch.old
    new = mismatch.new
    # The port from which the new value came, if it is one of this node's.
    source = node.port_of(new.causes[0].holder) if new.causes else None
    source_text = f"{name_of(node, source)} {node.ports[source]}" if source else "the rest of the network"
    if isinstance(old.holder, NodeState):
        message = f"{node.call.alias} has {old.key}={shown(old)}, but {source_text} makes it {new.value}"
        return Failure("E_CONSTRAINT", message, (new, old))

    port = node.port_of(old.holder) or ""
    to_match = f" to match {source_text}" if source in node.call.inputs and source != port else ""
    if old.key == DTYPE:
        return _dtype_mismatch(node, port, old, new)
    if old.key == RANK:
        return _rank_mismatch(node, port, mismatch, to_match)
    return _size_mismatch(node, port, (mismatch, *others), to_match)


def _rank_mismatch(node: NodeState, port: str, mismatch: Mismatch, to_match: str) -> Failure:
    alias = node.call.alias
    old = mismatch.old
    rank = mismatch.new.value
    if port in node.call.inputs:
        pattern = _pattern(node, port)
        wanted = f"{rank} axes{to_match}"
        if pattern.head and pattern.tail is None:
            wanted += f", {pattern.layout}"
        message = f"{alias} needs {name_of(node, port)} to have {wanted}, but it is {old.holder}"
        return Failure("E_CONSTRAINT", message, (mismatch.new, old))

    message = f"{alias} gives {rank} axes, but {_wanter(old)} needs {old.value}: {old.holder}"
    remedy = ""
    if old.origin.kind == "output":
        remedy = f"list {rank} axes in the output's shape, or end with flatten() or reshape"
    return Failure("E_CONSTRAINT", message, (old,), remedy)


def _size_mismatch(node: NodeState, port: str, clashes: Sequence[Mismatch], to_match: str) -> Failure:
    alias = node.call.alias
    old = clashes[0].old
    tensor = old.holder
    assert isinstance(tensor, Tensor)
    sizes = _wanted_sizes(tensor, clashes)
    if port in node.call.inputs:
        message = f"{alias} needs {name_of(node, port)} to have {sizes}{to_match}, but it is {tensor}"
    else:
        given = " and ".join(map(str, node.inputs[:3]))
        message = f"{alias} gives {sizes} for {given}, but {_wanter(old)} needs {tensor}"
    facts = tuple(fact for clash in _unlike(clashes) for fact in (clash.new, clash.old))
    notes = _other_inputs(node, tensor, clashes[1:])
    return Failure("E_CONSTRAINT", message, facts, notes=notes, clashes=len(clashes))


def _pattern(node: NodeState, port: str) -> PortPattern:
    call = node.call
    assert call.operator
    return port_patterns(call.operator, tuple(call.inputs), call.outputs)[port]


def _wanted_sizes(tensor: Tensor, clashes: Sequence[Mismatch]) -> str:
    own = sorted((clash for clash in clashes if clash.old.holder is tensor), key=lambda clash: clash.old.key)
    return listing([measure(clash.old, clash.new.value) for clash in own])


def _unlike(clashes: Sequence[Mismatch]) -> list[Mismatch]:
    """One clash of each pair of numbers: a square image's width has the same history as its height."""
    found: dict[Hashable, Mismatch] = {}
    for clash in clashes:
        sources = (clash.old.origin.node, clash.new.origin.node)
        found.setdefault((str(clash.old.value), str(clash.new.value), sources), clash)
    return list(found.values())


def _other_inputs(node: NodeState, first: Tensor, clashes: Sequence[Mismatch]) -> tuple[str, ...]:
    """A note on each further input that does not fit."""
    tensors = {clash.old.holder for clash in clashes} - {first}
    ports = [port for port in node.call.inputs if node.ports[port] in tensors][:_MOST_INPUTS]
    return tuple(
        f"{name_of(node, port)} {node.ports[port]} needs {_wanted_sizes(node.ports[port], clashes)} too"
        for port in ports
    )


def _wanter(fact: Fact) -> str:
    """Who asked for a value: a later node, or the declaration of an input or an output."""
    origin = fact.origin
    if origin.node:
        return str(origin.node)
    return declarer(origin) if origin.kind == "output" else "the input"


def _dtype_mismatch(node: NodeState, port: str, old: Fact, new: Fact) -> Failure:
    alias = node.call.alias
    if port in node.call.outputs:
        return Failure("E_DTYPE", f"{alias} gives {new.value}, but {_wanter(old)} needs {old.value}", (old,))
    message = f"{alias} needs {name_of(node, port)} to be {new.value}, but it is {old.value}"
    call = "cast()" if _pattern(node, port).dtype == "compute" else f'cast("{new.value}")'
    cast = Advice(f"add {call} before {alias}", insert=call, port=port, likely=True)
    origin = old.origin.holder
    if old.origin.kind != "input" or not isinstance(origin, Tensor) or not origin.ref:
        return Failure("E_DTYPE", message, (old,), advice=(cast,))

    sizes = ",".join(map(str, origin.shape or ()))
    if origin.port == "x":
        argument = f'"{new.value}"'
        flag = f"-i {sizes}:{new.value}"
    else:
        argument = f'{{"{origin.port}": "{new.value}"}}'
        flag = f"-i {origin.port}={sizes}:{new.value}"
    remedy = venues.DECLARE_DTYPE.python.format(argument=argument, flag=flag)
    # Truncating floats to token ids would resolve, and be nonsense.
    return Failure("E_DTYPE", message, (), remedy, advice=(cast,) if new.value in FLOAT_DTYPES else ())


ENDING = "the network ends with"
"""Opens a problem that more lines may mend, which the editor does not underline while they are being added."""


def describe_output(name: str, contract: Contract, mismatch: Mismatch, *others: Mismatch) -> Failure:
    """A clash between what the network gives and what `output_shape` asks for. `others` are on further axes."""
    old = mismatch.old
    new = mismatch.new
    wanted = contract.outputs[name]
    asker = contract.output_label
    subject = ENDING if name == "out" else f"the output {name} has"
    if old.key == DTYPE:
        remedy = f'end with cast("{new.value}"), or leave the output\'s dtype out'
        return Failure("E_DTYPE", f"{subject} the dtype {old.value}, but {new.value} is asked for", (old,), remedy)
    if old.key == 1 and len(wanted or ()) == 2:
        message = f"{subject} {old.value} features, but {asker} asks for {new.value}"
        note = f"{old.holder} is not {format_shape(wanted)}"
        return Failure("E_CONSTRAINT", message, (old, new), notes=(note,), clashes=1)
    message = f"{subject} {old.holder}, but {asker} asks for {format_shape(wanted)}"
    if old.key == RANK:
        assert isinstance(old.holder, Tensor)
        return Failure("E_CONSTRAINT", message, (old, new), _change_axes(len(old.holder.shape or ()), wanted or ()))
    clashes = (mismatch, *others)
    facts = tuple(fact for clash in _unlike(clashes) for fact in (clash.old, clash.new))
    notes = (f"they differ in {listing([axis_name(clash.old) for clash in clashes])}",) if others else ()
    return Failure("E_CONSTRAINT", message, facts, notes=notes, clashes=len(clashes))


def _change_axes(rank: int, wanted: Sequence[Size | None]) -> str:
    """How to get from a tensor with `rank` axes, or 0 if that is unknown, to the wanted shape."""
    if rank < len(wanted):
        sizes = [str(size) if isinstance(size, int) else "-1" for size in wanted[1:]]
        remedy = f"end with reshape({', '.join(sizes)})"
        if sizes.count("-1") > 1:
            remedy = "add the missing axes with reshape"
    elif len(wanted) == 2:
        remedy = "reduce the extra axes with flatten(), global_avg_pool() or pool_tokens()"
    else:
        remedy = "drop an axis with mean(dim), or merge axes with reshape"
    if rank == 0:
        return remedy
    axes = f"all {rank}" if rank > len(wanted) else rank
    return f"{remedy}, or list {axes} axes in the output's shape"
