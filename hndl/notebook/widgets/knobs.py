"""A network as a cell whose constants and sizes can be changed."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ...errors import Edit, Fix, HNDLError, Span
from ...language import syntax as s
from ...language.flags import header_flags, header_start, port_flags
from ...language.parsing import parse
from ...language.source import Source
from ...limits import Limits
from ...plan import ResolvedPlan
from ...plan.regraph import derived, operator_of
from ...shapes import axis_noun
from ...solver.results import Network
from ...values import FLOAT_DTYPES, literal
from .cells import registry_name


class Config:
    """Source text, and the places where its top-level constants get their values."""

    def __init__(self, text: str, constants: Mapping[str, Any]) -> None:
        lines = [line for line in Source(text, Limits.of(None)).lines if header_start(line) is None]
        self._read("\n".join(lines).strip("\n"))
        if missing := [name for name in constants if name not in self._places]:
            self._read("".join(f"{name} = {literal(constants[name])}\n" for name in missing) + self._source.text)
        self._read(self.written(constants))

    def _read(self, text: str) -> None:
        self._source = Source(text, Limits.of(None))
        self._places: dict[str, Span] = {}
        self.constants: dict[str, Any] = {}
        """Those that are written as plain values. The others follow from them."""
        for statement in parse(self._source, Limits.of(None))[0]:
            for name, node in _assignments(statement.node):
                if name not in self._places and name not in s.names_in(node):
                    self._places[name] = self._source.span(statement.base + node.start, statement.base + node.end)
                    if (value := _plain(node)) is not None:
                        self.constants[name] = value

    def written(self, constants: Mapping[str, Any]) -> str:
        changed = {
            name: value for name, value in constants.items() if repr(value) != repr(self.constants.get(name, ...))
        }
        edits = tuple(Edit(self._places[name], literal(value)) for name, value in changed.items())
        return Fix("", edits).apply(self._source.text)


def _assignments(node: s.Node) -> Iterator[tuple[str, s.Node]]:
    if isinstance(node, s.Assign) and len(node.targets) == 1:
        pairs = [(node.targets[0], node.value)]
        if isinstance(node.targets[0], s.Tuple) and isinstance(node.value, s.Tuple):
            pairs = list(zip(node.targets[0].items, node.value.items))
        yield from ((target.name, value) for target, value in pairs if isinstance(target, s.Name))


def _plain(node: s.Node) -> Any:
    if isinstance(node, s.Tuple):
        items = tuple(map(_plain, node.items))
        return None if None in items else items
    if isinstance(node, s.Unary) and type(number := _plain(node.operand)) in (int, float):
        return -number if node.sign == "-" else number
    return node.value if isinstance(node, s.Literal) else None


def spell_out(plan: ResolvedPlan) -> str:
    """A config for a plan that has none, with its inferred arguments left to be inferred again."""
    names = {port.ref: port.name for port in plan.inputs}
    taken = {port.name for port in (*plan.inputs, *plan.outputs)}
    prefix = next(p for p in ("h" + "_" * n for n in range(99)) if not any(name.startswith(p) for name in taken))
    lines = []
    for index, node in enumerate(plan.nodes):
        operator = operator_of(node, plan.registry)
        required = [name for name, port in operator.input_ports(node.args).items() if not port.optional]
        words = [names[ref] if port in required else f"{port}={names[ref]}" for port, ref in node.inputs.items()]
        hidden = ("input_count", *derived(node, operator))
        given = {k: v for k, v in node.args.items() if k not in hidden and v != operator.defaults.get(k, ...)}
        words += [f"{name}={operator.args[name].show(value)}" for name, value in given.items()]
        options = {"name": None if node.id == f"n{index}" else node.id, **node.options._asdict()}
        words += [f"{name}={literal(value)}" for name, value in options.items() if value not in (None, {})]
        several = operator.returns_tuple(node.args)
        made = [f"{prefix}{index}" + f"_{n}" * several for n in range(len(node.output_shapes))]
        names.update({(node.id, port): name for port, name in zip(node.output_shapes, made)})  # type: ignore[misc]
        lines.append(f"{', '.join(made)}{',' * (several and len(made) == 1)} = {operator.alias}({', '.join(words)})")
    return "\n".join([*lines, *(f"{port.name} = {names[port.ref]}" for port in plan.outputs)])


@dataclass(frozen=True)
class Axis:
    """Sizes that move together: a square image's sides, ids and their mask, a U-Net's input and output."""

    label: str
    inputs: tuple[tuple[str, int], ...]
    outputs: tuple[tuple[str, int], ...]


class Ports:
    """A network's inputs and outputs, as the flags of a cell."""

    def __init__(self, network: Network, dtype: str | None = None) -> None:
        if unknown := [port.name for port in network.inputs if port.shape is None or None in port.shape]:
            raise HNDLError("E_AMBIGUOUS", f"the input {unknown[0]} has no shape", help="pass input_shape=")
        self.inputs: dict[str, Any] = {port.name: tuple(port.shape) for port in network.inputs}
        self.outputs: dict[str, Any] = {port.name: port.declared for port in network.outputs}
        self.registry = registry_name(network.registry)
        self._dtype = dtype or network.dtype
        self._dtypes = {port.name: port.dtype for port in network.inputs if port.dtype and port.dtype != network.dtype}
        self._header = header_flags(Source(network.source or "", Limits.of(None)))
        self._output_dtypes = {} if isinstance(network, ResolvedPlan) else self._header.output_dtypes

    def magic(self) -> str:
        words = [*port_flags("-i", self.inputs, self._dtypes), *port_flags("-o", self.outputs, self._output_dtypes)]
        words += [f"--dtype {self._dtype}"] if self._dtype != "float32" else []
        options = {"--device": self._header.device, "--seed": self._header.seed}
        words += [f"{flag} {value}" for flag, value in options.items() if value is not None]
        return " ".join(["%%hndl model", *words, *([f"--registry {self.registry}"] if self.registry else [])])

    def axes(self) -> list[Axis]:
        groups: dict[Any, list[tuple[str, int]]] = {}
        for name, shape in self.inputs.items():
            for axis, size in enumerate(shape):
                if isinstance(size, int):
                    groups.setdefault(self._extent(name, shape, axis) or (name, axis), []).append((name, axis))
        found = []
        for key, members in groups.items():
            nouns = ("length" if key[0] == "length" else axis_noun(len(self.inputs[n]), a) for n, a in members)
            label = f"{', '.join(dict.fromkeys(name for name, _ in members))}: {', '.join(dict.fromkeys(nouns))}"
            places = ((name, shape, axis) for name, shape in self.outputs.items() for axis in range(len(shape or ())))
            followers = tuple((name, axis) for name, shape, axis in places if self._extent("", shape, axis) == key)
            found.append(Axis(label, tuple(members), followers))
        return found

    def _extent(self, name: str, shape: Any, axis: int) -> tuple[str, int, None] | None:
        """Marks an axis that is a length or a side, rather than a count of features."""
        tokens = len(shape) == 3 or self._dtypes.get(name, "float32") not in FLOAT_DTYPES
        kind = "side" if len(shape) > 3 and axis > 1 else "length" if len(shape) <= 3 and axis == 1 and tokens else ""
        return (kind, shape[axis], None) if kind else None

    def size(self, axis: Axis) -> int:
        name, index = axis.inputs[0]
        return int(self.inputs[name][index])

    def resize(self, axis: Axis, size: int) -> None:
        for side, members in ((self.inputs, axis.inputs), (self.outputs, axis.outputs)):
            for name, index in members:
                side[name] = (*side[name][:index], size, *side[name][index + 1 :])


def slider(start: Any) -> dict[str, float] | None:
    """A range around a value, in steps that keep what it is a multiple of."""
    if type(start) is int and start >= 0:
        step = math.gcd(start, 2 ** max(0, start.bit_length() - 3)) if start >= 16 else 1
        return {"min": min(step, start), "max": max(12, 4 * start), "step": step}
    if type(start) is float and (start == 0 or start >= 0.01):
        return {"min": 0, "max": 1 if start < 1 else 4 * start, "step": 0.01}
    return None
