"""Generate a plan's `forward` as straight-line Python, one line a node.

Only validated identifiers and numbers enter the source, never text from a config. The generated variables all start
with an underscore, which no input's name may.

`inspect.getsource(model.forward)` shows the result.
"""

from __future__ import annotations

import hashlib
import linecache
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from ...errors import HNDLError
from ...graph import Ref
from ...operator.checks import is_name
from ...operator.declaration import Operator
from ...plan import ResolvedPlan
from ...plan.to_graph import sizes_of
from ...shapes import format_shape
from ...solver import Node
from ...text import listing
from ...values import FrozenDict
from .node_checks import needs_check
from .recompute import recompute
from .size_assertions import assert_size, size_assertions

_INDENT = "    "


class ForwardSource(NamedTuple):
    """The source of a model's two generated methods, `forward` and `_check_sizes`."""

    text: str
    node_at_line: Mapping[int, int]
    """For each line that calls a node, that node's index in the plan."""

    def compile(self) -> dict[str, Callable[..., object]]:
        """The methods, by name."""
        digest = hashlib.sha256(self.text.encode()).hexdigest()
        filename = f"<hndl forward {digest[:12]}>"
        # Tracebacks, debuggers and `inspect.getsource` find the text in `linecache`.
        linecache.cache[filename] = (len(self.text), None, self.text.splitlines(keepends=True), filename)
        namespace: dict[str, Any] = {
            "_compiling": torch.compiler.is_compiling,
            "_assert": assert_size,
            "_in_port_order": in_port_order,
            "_recompute": recompute,
            "_Exception": Exception,  # an input may be called Exception
        }
        exec(compile(self.text, filename, "exec"), namespace)
        return {name: namespace[name] for name in ("forward", "_check_sizes")}


def in_port_order(result: Any, ports: tuple[str, ...]) -> Sequence[Any]:
    """A node's several outputs, which its `forward` may return as a tuple or as a dict by port."""
    if isinstance(result, Mapping) and all(port in result for port in ports):
        return [result[port] for port in ports]
    if isinstance(result, tuple | list) and len(result) == len(ports):
        return result
    message = f"forward returned a {type(result).__name__} that does not match the outputs {listing(ports)}"
    raise HNDLError("E_RUNTIME", message, help="return a tuple in that order, or a dict with those keys")


def generate_forward(
    plan: ResolvedPlan, operators: Sequence[Operator], segments: Sequence[range], returns_tuple: bool = False
) -> ForwardSource:
    """Write the source for a plan.

    Args:
        plan: The network.
        operators: The operator of each node.
        segments: The runs of nodes, by index, that the backward pass recomputes.
        returns_tuple: Whether the outputs are a tuple, as a block's are, and not a dict.
    """
    _check_names(plan)
    writer = _ForwardWriter(plan, operators)
    writer.write_forward(segments, returns_tuple)
    lines = [*writer.lines, "", "", *size_assertions(plan)]
    return ForwardSource("\n".join(lines) + "\n", FrozenDict(writer.node_at_line))


def _check_names(plan: ResolvedPlan) -> None:
    """The source is executed, so the names are checked again here, however the plan was made."""
    inputs = [port.name for port in plan.inputs]
    outputs = [port.name for port in plan.outputs]
    keys = [f"n_{node.id}" for node in plan.nodes]
    are_identifiers = all(is_name(name) for name in (*inputs, *outputs, *keys))
    if not are_identifiers or any(name.startswith("_") for name in inputs):
        raise HNDLError("E_SCHEMA", "the plan has a name that is not an identifier", help="resolve its source again")


class _ForwardWriter:
    """Collects the lines of `forward`."""

    def __init__(self, plan: ResolvedPlan, operators: Sequence[Operator]) -> None:
        self.plan = plan
        self.operators = operators
        self.lines: list[str] = []
        self.node_at_line: dict[int, int] = {}
        self._depth = 0
        self._variables = _variable_names(plan)
        self._returned = {port.ref for port in plan.outputs}
        self._checked_masks: set[Ref | None] = set()
        self._last_reader: dict[Ref | None, int] = {}
        for index, node in enumerate(plan.nodes):
            for ref in node.inputs.values():
                self._last_reader[ref] = index

    def write_forward(self, segments: Sequence[range], returns_tuple: bool) -> None:
        inputs = ", ".join(port.name for port in self.plan.inputs)
        self._line(f"def forward(self, {inputs}):")
        self._depth = 1
        # `_check` is a `NodeChecks` on the first call at a new size, if some node needs it. Otherwise it is None.
        self._line(f"_check = self._check_sizes({inputs}) if _compiling() else self._guard.enter(self, {inputs})")
        self._line("_nodes = self._modules['nodes']._modules")  # nn.Module.__getattr__ is slow
        self._line("try:")
        self._depth = 2
        self._write_nodes(segments)
        if any(map(needs_check, self.plan.nodes, self.operators)):
            self._line("if _check: _check.passed()")
        self._line(f"return {self._result(returns_tuple)}")
        self._depth = 1
        self._line("except _Exception as _error:")
        self._depth = 2
        self._line("self._guard.annotate(_error)")
        self._line("raise")

    def _write_nodes(self, segments: Sequence[range]) -> None:
        segment_from = {segment.start: segment for segment in segments}
        index = 0
        while index < len(self.plan.nodes):
            if index in segment_from:
                self._write_segment(segment_from[index])
                index = segment_from[index].stop
            else:
                self._write_node(index)
                index += 1

    def _write_node(self, index: int) -> None:
        node = self.plan.nodes[index]
        operator = self.operators[index]
        inputs = list(node.inputs.values())
        outputs = _outputs_of(node)
        call = self._call(node, operator)
        shapes = ", ".join(format_shape(sizes_of(shape)) for shape in node.output_shapes.values())
        comment = f"  # {operator.alias} -> {shapes}"
        unused = self._unused_after(index, [*inputs, *outputs])

        self._write_mask_checks(index)
        if needs_check(node, operator):
            self._line(f"if _check: [{self._names(inputs)}] = _check.before({index}, {self._names(inputs)})")
            self._line(call + comment, calls_node=index)
            self._line(f"if _check: _check.after({index}, {self._names(outputs)})")
            if unused:
                self._line(f"del {self._names(unused)}")
        else:
            self._line(self._then_delete(call, unused) + comment, calls_node=index)

    def _call(self, node: Node, operator: Operator) -> str:
        """The statement that runs a node, such as `_3 = _nodes['n_sum'](_1, _2)`."""
        arguments = []
        for port in operator.input_ports(node.args):
            is_connected = port in node.inputs
            arguments.append(self._variables[node.inputs[port]] if is_connected else "None")
        call = f"_nodes['n_{node.id}']({', '.join(arguments)})"
        targets = self._names(_outputs_of(node))
        if not operator.returns_tuple(node.args):
            return f"{targets} = {call}"
        if operator.capabilities.exact_outputs:
            return f"[{targets}] = {call}"
        return f"[{targets}] = _in_port_order({call}, {tuple(node.output_shapes)!r})"

    def _write_mask_checks(self, index: int) -> None:
        """Each padding mask is checked before the first node that reads it. A bool mask cannot be additive."""
        node = self.plan.nodes[index]
        for port in self.operators[index].capabilities.mask_ports:
            mask = node.inputs.get(port)
            if mask is None or mask in self._checked_masks or node.input_dtypes[port] == "bool":
                continue
            self._checked_masks.add(mask)
            self._line(f"if not _compiling(): self._guard.mask({index}, {self._variables[mask]})")

    def _write_segment(self, segment: range) -> None:
        """Write the segment's nodes as an inner function, and pass that to `recompute`."""
        nodes = self.plan.nodes[segment.start : segment.stop]
        made = dict.fromkeys(ref for node in nodes for ref in _outputs_of(node))
        read = dict.fromkeys(ref for node in nodes for ref in node.inputs.values())
        inputs = [ref for ref in read if ref not in made]
        outputs = [ref for ref in made if self._is_needed_after(segment[-1], ref)]
        function = f"_from_{segment.start}"

        self._line(f"def {function}({self._names(inputs)}):")
        self._depth += 1
        for index in segment:
            self._write_node(index)
        self._line(f"return [{self._names(outputs)}]")
        self._depth -= 1

        modules = ", ".join(f"_nodes['n_{node.id}']" for node in nodes)
        call = f"[{self._names(outputs)}] = _recompute({function}, [{modules}], {self._names(inputs)})"
        self._line(self._then_delete(call, self._unused_after(segment[-1], inputs)))

    def _result(self, returns_tuple: bool) -> str:
        outputs = self.plan.outputs
        if returns_tuple:
            return f"({self._names(port.ref for port in outputs)},)"
        if len(outputs) == 1:
            return self._variables[outputs[0].ref]
        items = ", ".join(f"'{port.name}': {self._variables[port.ref]}" for port in outputs)
        return f"{{{items}}}"

    def _is_needed_after(self, index: int, ref: Ref | None) -> bool:
        return ref in self._returned or self._last_reader.get(ref, index) > index

    def _unused_after(self, index: int, refs: Iterable[Ref | None]) -> list[Ref]:
        """The intermediate results among `refs` that can be freed once the node at `index` has run."""
        intermediate = dict.fromkeys(ref for ref in refs if ref and ref.node)
        return [ref for ref in intermediate if not self._is_needed_after(index, ref)]

    def _then_delete(self, statement: str, refs: Sequence[Ref]) -> str:
        if not refs:
            return statement
        return f"{statement}; del {self._names(refs)}"

    def _names(self, refs: Iterable[Ref | None]) -> str:
        return ", ".join(self._variables[ref] for ref in refs)

    def _line(self, text: str, calls_node: int | None = None) -> None:
        self.lines.append(_INDENT * self._depth + text)
        if calls_node is not None:
            self.node_at_line[len(self.lines)] = calls_node


def _outputs_of(node: Node) -> list[Ref]:
    return [Ref(node.id, port) for port in node.output_shapes]


def _variable_names(plan: ResolvedPlan) -> dict[Ref | None, str]:
    """An input keeps its name. The result of node 3 is `_3`, and several results are `_3_0`, `_3_1` and so on."""
    names: dict[Ref | None, str] = {Ref(None, port.name): port.name for port in plan.inputs}
    for index, node in enumerate(plan.nodes):
        outputs = _outputs_of(node)
        for position, ref in enumerate(outputs):
            names[ref] = f"_{index}" if len(outputs) == 1 else f"_{index}_{position}"
    return names
