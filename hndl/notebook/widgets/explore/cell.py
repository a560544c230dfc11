"""A network as a cell: its `%%hndl` line with sizes that can be changed, and a config where it has none."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ....errors import HNDLError
from ....language.flags import Flags, header_flags, port_flags
from ....language.source import Source
from ....limits import Limits
from ....plan import ResolvedPlan
from ....plan.to_graph import derived, operator_of
from ....shapes import axis_noun
from ....solver.results import Network
from ....values import FLOAT_DTYPES, literal
from ...origins import cell_flags
from ..common.variables import registry_name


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
    """A network's inputs and outputs, as the flags of a cell.

    The other flags are those of the cell that built it, or else of its source's header. `dtype` is what a model has
    been cast to, and `variable` the name to use where the flags give none.
    """

    def __init__(self, network: Network, dtype: str | None = None, variable: str | None = None) -> None:
        if unknown := [port.name for port in network.inputs if port.shape is None or None in port.shape]:
            raise HNDLError("E_AMBIGUOUS", f"the input {unknown[0]} has no shape", help="pass input_shape=")
        self.inputs: dict[str, Any] = {port.name: tuple(port.shape) for port in network.inputs}
        self.outputs: dict[str, Any] = {port.name: port.declared for port in network.outputs}

        header = header_flags(Source(network.source or "", Limits.of(None)))
        cell = cell_flags(network)
        self.flags = cell or header
        self._name = (cell and cell.name) or variable or header.name or "model"
        # Only a cell has looked its --registry up. A header's may name a variable that this notebook lacks.
        self._registry = (cell and cell.registry) or registry_name(network.registry)
        self._dtype = dtype or network.dtype
        self._dtypes = {port.name: port.dtype for port in network.inputs if port.dtype and port.dtype != network.dtype}
        self._output_dtypes = _output_dtypes(network, self.flags if self.flags.outputs else header, self._dtype)

    def shape_flags(self) -> str:
        """The start of the `%%hndl` line, which has all that shapes and costs depend on, and names no variable."""
        words = [f"%%hndl {self._name}"]
        words += port_flags("-i", self.inputs, self._dtypes)
        words += port_flags("-o", self.outputs, self._output_dtypes)
        if self._dtype != "float32" or self.flags.dtype:
            words.append(f"--dtype {self._dtype}")
        return " ".join(words)

    def magic(self, use: Sequence[str] = ()) -> str:
        """The whole `%%hndl` line, with these variables after `--use`."""
        valued = {
            "--device": self.flags.device,
            "--seed": self.flags.seed,
            "--registry": self._registry,
            "--use": " ".join(use) or None,
        }
        switches = {"--keep-weights": self.flags.keep_weights, "--quiet": self.flags.quiet}
        words = [self.shape_flags()]
        words += [f"{flag} {value}" for flag, value in valued.items() if value is not None]
        words += [flag for flag, given in switches.items() if given]
        return " ".join(words)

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


def _output_dtypes(network: Network, flags: Flags, dtype: str) -> dict[str, str]:
    """The dtypes that `-o` asks for, without those that a Python argument or a cast has since overruled."""
    if not isinstance(network, ResolvedPlan):
        return flags.output_dtypes
    if dtype != network.dtype:
        return {}
    actual = {port.name: port.dtype for port in network.outputs}
    return {name: wanted for name, wanted in flags.output_dtypes.items() if actual.get(name) == wanted}


def slider(start: Any) -> dict[str, float] | None:
    """A range around a value, in steps that keep what it is a multiple of."""
    if type(start) is int and start >= 0:
        step = math.gcd(start, 2 ** max(0, start.bit_length() - 3)) if start >= 16 else 1
        return {"min": min(step, start), "max": max(12, 4 * start), "step": step}
    if type(start) is float and (start == 0 or start >= 0.01):
        return {"min": 0, "max": 1 if start < 1 else 4 * start, "step": 0.01}
    return None
