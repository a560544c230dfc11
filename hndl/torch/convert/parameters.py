"""Make one block of several calls: what differs between them becomes its parameters."""

from __future__ import annotations

import collections
import functools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

from .inference import WIDTHS
from .naming import Names
from .program import PASSES, Block, Body, Parameter, Statement, Variable
from .steps import INDEX, Axis, Formula, KeptName, Operand, Pattern, Results, Wire, leaves_of, map_leaves

_NAMES = {
    **dict.fromkeys(WIDTHS, "width"),
    **dict.fromkeys(("p", "drop_prob", "dropout"), "rate"),
    "kernel_size": "size",
    "num_groups": "groups",
    "scale": "score_scale",
    "sizes": "size",
    "shape": "size",
    "key": "cut",
    "init": "start",
    "number": "factor",
    "dim": "width",
    "num_embeddings": "entries",
    PASSES: "depth",
}
_AXIS_NAMES = {"h": "rows", "w": "columns", "t": "length", "c": "channels", "d": "features"}
_STRUCTURAL = ("number_first", "results", "chunks")
_LARGEST_RATIO = 16


class _Slot(NamedTuple):
    """A place in a body where a value stands."""

    role: str
    statement: Statement
    value: Any


def _is_slot(leaf: Any, role: str, statement: Statement, visible: dict[Wire, int]) -> bool:
    if isinstance(leaf, Axis):
        return leaf.wire not in visible
    if statement.callee == INDEX and (leaf is None or leaf is ...):
        return False
    return role not in _STRUCTURAL and not isinstance(leaf, Pattern | Operand | Results)


def _numbered_wires(body: Body) -> dict[Wire, int]:
    wires = [*body.inputs, *(wire for statement in body.statements for wire in statement.outputs)]
    return {wire: number for number, wire in enumerate(wires)}


def outline(body: Body) -> Hashable:
    """All of a body but the values that a parameter could stand for."""
    numbers = _numbered_wires(body)

    def without_values(leaf: Any, role: str, statement: Statement) -> Hashable:
        if _is_slot(leaf, role, statement, numbers):
            return "value"
        return (numbers[leaf.wire], leaf.index) if isinstance(leaf, Axis) else leaf

    positions = {statement.step: position for position, statement in enumerate(body.statements)}
    lines = []
    for statement in body.statements:
        arguments = tuple(
            (role, map_leaves(value, functools.partial(without_values, role=role, statement=statement)))
            for role, value in statement.arguments.items()
        )
        step = statement.step
        links = step and (step.ports, tuple(step.ties), tuple(positions.get(owner) for owner in step.linked_steps()))
        loop = statement.loop and statement.loop.variables
        wiring = (tuple(numbers[wire] for wire in statement.inputs), len(statement.outputs))
        lines.append((statement.callee, statement.name, wiring, arguments, links, loop))
    return tuple(lines), tuple(numbers[wire] for wire in body.outputs)


def _slots(body: Body) -> Iterator[_Slot]:
    visible = _numbered_wires(body)
    for statement in body.statements:
        for role, value in statement.arguments.items():
            for leaf in leaves_of(value):
                if _is_slot(leaf, role, statement, visible):
                    yield _Slot(role, statement, leaf)


def make_block(kind: type, path: str, bodies: Sequence[Body], names: Names) -> tuple[Block, list[dict[str, Any]]]:
    """The block for bodies that have one outline, and the arguments of each call."""
    first = bodies[0]
    local_names = Names(names.taken)
    parameters: dict[tuple[Any, ...], Parameter] = {}
    written = []
    for slots in zip(*map(_slots, bodies)):
        values = tuple(slot.value for slot in slots)
        role = _role(slots[0])
        expression = _from_input_width(role, values, bodies) or _from_parameters(role, values, parameters)
        if expression is None and len(set(values)) == 1 and not isinstance(values[0], Axis):
            written.append(values[0])
            continue
        if expression is None:
            parameter = Parameter(local_names.variable(_wanted_name(slots, role)), role, _default(role, values))
            parameters[(role, *values)] = parameter
            expression = Variable(parameter.name)
        written.append(expression)

    remaining = iter(written)
    visible = _numbered_wires(first)

    def filled(statement: Statement) -> Statement:
        def change(leaf: Any, role: str) -> Any:
            return next(remaining) if _is_slot(leaf, role, statement, visible) else leaf

        arguments = {
            role: map_leaves(value, functools.partial(change, role=role)) for role, value in statement.arguments.items()
        }
        return replace(statement, arguments=arguments)

    body = replace(first, statements=[filled(statement) for statement in first.statements])
    ordered = sorted(parameters.values(), key=lambda parameter: parameter.default is not ...)
    calls = [
        {parameter.name: values[index + 1] for values, parameter in parameters.items()} for index in range(len(bodies))
    ]
    return Block(kind, path, body, len(bodies), ordered), calls


def _role(slot: _Slot) -> str:
    """An argument of a block has the role of the argument that it sets in the end."""
    callee = slot.statement.callee
    if isinstance(callee, Block) and slot.role != PASSES:
        return next(parameter.role for parameter in callee.parameters if parameter.name == slot.role)
    return "rows" if slot.role == PASSES and isinstance(slot.value, tuple) else slot.role


def _wanted_name(slots: Sequence[_Slot], role: str) -> str:
    slot = slots[0]
    if isinstance(slot.value, Axis):
        return _AXIS_NAMES.get(slot.value.wire.dimensions[slot.value.index].letter, "size")
    loop = slot.statement.loop
    if role == "rows" and loop:
        return f"{loop.variables[0]}s" if len(loop.variables) == 1 else "settings"
    if isinstance(slot.statement.callee, Block) and slot.role != PASSES:
        return slot.role.rstrip("0123456789")
    if isinstance(slot.value, KeptName):
        return slot.statement.name
    return _NAMES.get(role, role.replace("argument ", "") if not role[-1].isdigit() else "value")


def _default(role: str, values: Sequence[Any]) -> Any:
    """The commonest value, if it is usual enough to go without saying."""
    value, calls = collections.Counter(values).most_common(1)[0]
    if role in WIDTHS:
        return None if None in values else ...
    if role in ("rows", PASSES) or any(isinstance(each, Axis | KeptName) for each in values):
        return ...
    for usual in (1,) if role in ("stride", "dilation", "groups") else (0, False):
        if usual in values:
            return values[values.index(usual)]
    is_a_setting = role == "kernel_size" or isinstance(value, bool | str)
    return value if is_a_setting and calls > len(values) / 2 else ...


def _ratio(values: Sequence[Any], bases: Sequence[Any]) -> Fraction | None:
    if not all(type(number) is int and number > 0 for number in (*values, *bases)):
        return None
    ratios = {Fraction(value, base) for value, base in zip(values, bases)}
    ratio = ratios.pop()
    is_simple = 1 in (ratio.numerator, ratio.denominator) and max(ratio.numerator, ratio.denominator) <= _LARGEST_RATIO
    return ratio if is_simple and not ratios else None


def _times(ratio: Fraction, base: Any) -> Any:
    if ratio.denominator > 1:
        return Formula("//", base, ratio.denominator)
    return base if ratio == 1 else Formula("*", ratio.numerator, base)


def _from_input_width(role: str, values: Sequence[Any], bodies: Sequence[Body]) -> Any:
    """A width such as `4 * h.shape[2]`, which follows when the network is made wider."""
    first = bodies[0].inputs[0]
    axes = [axis for axis, dimension in enumerate(first.dimensions) if dimension.letter in "cd"]
    if role not in WIDTHS or len(bodies) < 2 or len(axes) != 1:
        return None
    [axis] = axes
    inputs = [body.inputs[0] for body in bodies]
    if any(wire.rank != first.rank or wire.dimensions[axis].is_open for wire in inputs):
        return None
    widths = [wire.shape[axis] for wire in inputs]
    ratio = _ratio(values, widths)
    # With one width to go by, a ratio may be chance. Inside a residual block it hardly ever is.
    if ratio is None or not (len(set(widths)) > 1 or _is_residual(bodies[0], axis)):
        return None
    return _times(ratio, Axis(first, axis))


def _is_residual(body: Body, axis: int) -> bool:
    width = body.inputs[0].dimensions[axis].leader
    return any(dimension.leader is width for wire in body.outputs for dimension in wire.dimensions)


def _from_parameters(role: str, values: tuple[Any, ...], parameters: dict[tuple[Any, ...], Parameter]) -> Any:
    for (_, *others), parameter in parameters.items():
        variable = Variable(parameter.name)
        are_widths = role in WIDTHS and parameter.role in WIDTHS
        is_no_chance = isinstance(values[0], Axis) or len(set(values) - {0, 1, None}) > 1
        if tuple(others) == values and (parameter.role == role or are_widths or is_no_chance):
            return variable
        if are_widths and (ratio := _ratio(values, others)):
            return _times(ratio, variable)
        are_kernels = parameter.role == "kernel_size" and all(type(size) is int for size in others)
        if role == "padding" and are_kernels and values == tuple(size // 2 for size in others):
            return Formula("//", variable, 2)
    return None
