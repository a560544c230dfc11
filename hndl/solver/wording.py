"""Put a clash between two facts into words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..graph import Contract
from ..language import venues
from ..operator.view import Advice
from ..shapes import format_shape
from ..text import listing, shorten
from ..values import FLOAT_DTYPES
from .facts import DTYPE, RANK, Fact, Failure, Mismatch, NodeState, Tensor
from .matching import port_patterns
from .reasons import axis_name, declarer, measure, shown

_MOST_INPUTS = 8


def name_of(node: NodeState, port: str) -> str:
    """What the author calls the tensor at a port."""
    span, call = node.span_of(port), node.call
    if span and span.line == span.end_line:
        return shorten(span.text[span.column - 1 : span.end_column - 1], 30)
    if port in call.outputs:
        return "its output" if len(call.outputs) == 1 else f"its output {port}"
    if len(call.inputs) == 1:
        return "its input"
    return "the current tensor" if call.site and call.site.editable and port == next(iter(call.inputs)) else port


def describe_mismatch(node: NodeState, mismatch: Mismatch, *others: Mismatch) -> Failure:
    """`others` are further axes that clash at the same node."""
    old, new, call = mismatch.old, mismatch.new, node.call
    assert call.operator
    alias = call.alias
    facts: tuple[Fact, ...] = (new, old)
    source = next((port for cause in new.causes[:1] if (port := node.port_of(cause.holder))), None)
    other = f"{name_of(node, source)} {node.ports[source]}" if source else ""
    if isinstance(old.holder, NodeState):
        message = f"{alias} has {old.key}={shown(old)}, but {other or 'the rest of the network'} makes it {new.value}"
        return Failure("E_CONSTRAINT", message, facts)

    tensor, port = old.holder, node.port_of(old.holder) or ""
    name, is_input = name_of(node, port), port in call.inputs
    if old.key == DTYPE:
        return _dtype_mismatch(node, port, old, new)
    remedy = ""
    matching = f" to match {other}" if source in call.inputs and source != port else ""
    if old.key == RANK and is_input:
        pattern = port_patterns(call.operator, tuple(call.inputs), call.outputs)[port]
        layout = f", {pattern.layout}," if pattern.head and pattern.tail is None else ","
        message = f"{alias} needs {name} to have {new.value} axes{matching}{layout} but it is {tensor}"
    elif old.key == RANK:
        message = f"{alias} gives {new.value} axes, but {_wanter(old)} needs {old.value}: {tensor}"
        facts = (old, old)
        if old.origin.kind == "output":
            remedy = f"list {new.value} axes in the output's shape, or end with flatten() or reshape"
    else:
        clashes = (mismatch, *others)
        sizes = _wanted_sizes(tensor, clashes)
        if is_input:
            message = f"{alias} needs {name} to have {sizes}{matching}, but it is {tensor}"
        else:
            given = " and ".join(str(node.ports[name]) for name in list(call.inputs)[:3])
            message = f"{alias} gives {sizes} for {given}, but {_wanter(old)} needs {tensor}"
        facts = tuple(fact for clash in _unlike(clashes) for fact in (clash.new, clash.old))
        notes = _other_inputs(node, tensor, others)
        return Failure("E_CONSTRAINT", message, facts, notes=notes, clashes=len(clashes))
    return Failure("E_CONSTRAINT", message, facts, remedy)


def _wanted_sizes(tensor: Tensor, clashes: Sequence[Mismatch]) -> str:
    own = sorted((clash for clash in clashes if clash.old.holder is tensor), key=lambda clash: clash.old.key)
    return listing([measure(clash.old, clash.new.value) for clash in own])


def _unlike(clashes: Sequence[Mismatch]) -> list[Mismatch]:
    """One clash of each pair of numbers: a square image's width has the same history as its height."""
    found: dict[Any, Mismatch] = {}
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
    origin = fact.origin
    return str(origin.node) if origin.node else declarer(origin) if origin.kind == "output" else "the input"


def _dtype_mismatch(node: NodeState, port: str, old: Fact, new: Fact) -> Failure:
    alias, name = node.call.alias, name_of(node, port)
    if port in node.call.outputs:
        return Failure("E_DTYPE", f"{alias} gives {new.value}, but {_wanter(old)} needs {old.value}", (old,))
    message = f"{alias} needs {name} to be {new.value}, but it is {old.value}"
    assert node.call.operator
    pattern = port_patterns(node.call.operator, tuple(node.call.inputs), node.call.outputs)[port]
    call = "cast()" if pattern.dtype == "compute" else f'cast("{new.value}")'
    cast = Advice(f"add {call} before {alias}", insert=call, port=port, likely=True)
    origin = old.origin.holder
    if old.origin.kind != "input" or not isinstance(origin, Tensor) or not origin.ref:
        return Failure("E_DTYPE", message, (old,), advice=(cast,))
    sizes, named = ",".join(map(str, origin.shape or ())), origin.ref.port != "x"
    argument = f'{{"{origin.ref.port}": "{new.value}"}}' if named else f'"{new.value}"'
    flag = f"-i {origin.ref.port + '=' if named else ''}{sizes}:{new.value}"
    remedy = venues.DECLARE_DTYPE.python.format(argument=argument, flag=flag)
    # Truncating floats to token ids would resolve, and be nonsense.
    return Failure("E_DTYPE", message, (), remedy, advice=(cast,) if new.value in FLOAT_DTYPES else ())


ENDING = "the network ends with"
"""Opens a problem that more lines may mend, which the editor does not underline while they are being added."""


def describe_output(name: str, contract: Contract, mismatch: Mismatch, *others: Mismatch) -> Failure:
    """A clash between what the network gives and what `output_shape` asks for. `others` are on further axes."""
    old, new = mismatch.old, mismatch.new
    wanted, asker = contract.outputs[name], contract.output_label
    subject = ENDING if name == "out" else f"the output {name} has"
    if old.key == DTYPE:
        remedy = f'end with cast("{new.value}"), or leave the output\'s dtype out'
        return Failure("E_DTYPE", f"{subject} the dtype {old.value}, but {new.value} is asked for", (old,), remedy)
    if old.key == 1 and len(wanted or ()) == 2:
        message = f"{subject} {old.value} features, but {asker} asks for {new.value}"
        return Failure(
            "E_CONSTRAINT", message, (old, new), notes=(f"{old.holder} is not {format_shape(wanted)}",), clashes=1
        )
    message = f"{subject} {old.holder}, but {asker} asks for {format_shape(wanted)}"
    if old.key == RANK:
        return Failure("E_CONSTRAINT", message, (old, new), _change_axes(old.holder, wanted))
    clashes = (mismatch, *others)
    facts = tuple(fact for clash in _unlike(clashes) for fact in (clash.old, clash.new))
    notes = (f"they differ in {listing([axis_name(clash.old) for clash in clashes])}",) if others else ()
    return Failure("E_CONSTRAINT", message, facts, notes=notes, clashes=len(clashes))


def _change_axes(tensor: Any, wanted: Sequence[Any] | None) -> str:
    shape, rank = tensor.shape or (), len(wanted or ())
    sizes = ", ".join(str(size) if isinstance(size, int) else "-1" for size in (wanted or ())[1:])
    declare = f"list {'all ' * (len(shape) > rank)}{len(shape)} axes in the output's shape" if shape else ""
    if len(shape) < rank:
        remedy = f"end with reshape({sizes})" if sizes.count("-1") < 2 else "add the missing axes with reshape"
    elif rank == 2:
        remedy = "reduce the extra axes with flatten(), global_avg_pool() or pool_tokens()"
    else:
        remedy = "drop an axis with mean(dim), or merge axes with reshape"
    return f"{remedy}, or {declare}" if declare else remedy
