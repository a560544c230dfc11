"""The exported `forward`: a check of the inputs, and then a line a node, with its shapes."""

from __future__ import annotations

import inspect
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..graph import Ref
from ..plan import ResolvedPlan
from ..shapes import format_shape
from ..torch.runtime.codegen import in_port_order
from . import support
from .assertions import input_assertions
from .codegen import INDENT, Bracketed, Code, after, comment, flat, lines_of, quoted
from .copy_definitions import Bundle
from .layers import Layer
from .state import place_of

_BODY = 2 * INDENT
_LONGEST_ALIGNED = 56
"""Comments line up after the longest statement that is at most this long."""


class _Step(NamedTuple):
    statement: str
    remark: str = ""


class Forward:
    def __init__(self, plan: ResolvedPlan, layers: Sequence[Layer], bundle: Bundle) -> None:
        self._plan = plan
        self._layers = layers
        self._bundle = bundle
        # Locals are taken from the file's names, so that neither can hide the other.
        self._names = bundle.names

        self._variables: dict[Ref | None, str] = {port.ref: port.name for port in plan.inputs}
        self._held_by: dict[str, Ref | None] = {port.name: port.ref for port in plan.inputs}
        """The tensor that each variable holds at this point."""
        self._last_use = {ref: index for index, node in enumerate(plan.nodes) for ref in node.inputs.values()}
        self._last_use |= {port.ref: len(plan.nodes) for port in plan.outputs}
        self._output_names = {port.ref: port.name for port in plan.outputs if len(plan.outputs) > 1}
        has_input_x = any(port.name == "x" for port in plan.inputs)
        self._scratch = ["x" if has_input_x else self._names.take("x")]
        self._checked_masks: set[Ref] = set()

    def lines(self) -> list[str]:
        lines = lines_of(self._signature(), INDENT)
        for assertion in input_assertions(self._plan, self._bundle):
            lines += lines_of(assertion, _BODY)

        steps = [step for index, layer in enumerate(self._layers) for step in self._steps(index, layer)]
        column = max((len(step.statement) for step in steps if len(step.statement) <= _LONGEST_ALIGNED), default=0)
        for statement, remark in steps:
            lines.append(f"{_BODY}{statement:<{column}}  {comment(remark)}" if remark else _BODY + statement)
        return lines + lines_of(after("return ", self._result()), _BODY)

    def _signature(self) -> Code:
        tensor = f"{self._bundle.torch}.Tensor"
        result = tensor if len(self._plan.outputs) == 1 else f"dict[str, {tensor}]"
        parameters = [f"{port.name}: {tensor}" for port in self._plan.inputs]
        return Bracketed("def forward(", ["self", *parameters], f") -> {result}:")

    def _result(self) -> Code:
        outputs = self._plan.outputs
        if len(outputs) == 1:
            return self._variables[outputs[0].ref]
        return Bracketed("{", [f"{quoted(port.name)}: {self._variables[port.ref]}" for port in outputs], "}")

    def _steps(self, index: int, layer: Layer) -> Iterator[_Step]:
        node = layer.node
        yield from self._mask_checks(layer)
        value = self._call(layer)
        results = [self._new_variable(index, Ref(node.id, port)) for port in node.output_shapes]
        target = ", ".join(results)
        if layer.operator.returns_tuple(node.args):
            if len(results) == 1:
                target = f"({target},)"
            if not layer.operator.capabilities.exact_outputs:  # it may return a mapping by port
                ports = flat(self._bundle.literal(tuple(node.output_shapes)))
                value = f"{self._bundle.include(in_port_order)}({value}, {ports})"

        shapes = []
        for shape, dtype in zip(node.output_shapes.values(), node.output_dtypes.values()):
            shapes.append(format_shape(shape) if dtype == self._plan.dtype else f"{format_shape(shape)} {dtype}")
        yield _Step(f"{target} = {value}", f"{node.op} {', '.join(shapes)}")

    def _mask_checks(self, layer: Layer) -> Iterator[_Step]:
        """Each padding mask is checked before the first node that reads it. A bool mask cannot be additive."""
        for port in layer.operator.capabilities.mask_ports:
            mask = layer.node.inputs.get(port)
            if mask and mask not in self._checked_masks and layer.node.input_dtypes[port] != "bool":
                self._checked_masks.add(mask)
                yield _Step(f"{self._bundle.include(support.refuse_additive_mask)}({self._variables[mask]})")

    def _call(self, layer: Layer) -> str:
        node = layer.node
        ports = layer.operator.input_ports(node.args)
        given = [self._variables[node.inputs[port]] if port in node.inputs else "None" for port in ports]
        if layer.operator.capabilities.portable:  # the caller's own class may have other defaults
            while given[-1] == "None" and _defaults_to_none(layer, position=len(given) - 1):
                given.pop()
        if layer.form.expression:
            return layer.form.expression.write(given, self._bundle)
        return f"{place_of(layer.key)}({', '.join(given)})"

    def _new_variable(self, index: int, ref: Ref) -> str:
        """A named tensor that is kept for later has its name. The others reuse `x`, `h`, ..., which frees them."""
        node = self._layers[index].node
        is_named = not node.groups and not re.fullmatch(r"n\d+", node.id)
        is_kept_for_later = index + 1 < self._last_use.get(ref, 0) < len(self._layers)
        if ref in self._output_names:
            name = self._names.take(self._output_names[ref])
        elif is_named and is_kept_for_later:
            name = self._names.take(str(ref).replace(".", "_"))
        else:
            name = next(name for name in self._scratch_names() if self._is_free(name, index))
        self._variables[ref] = name
        self._held_by[name] = ref
        return name

    def _scratch_names(self) -> Iterator[str]:
        """`x`, `h`, `h2`, `h3` and so on, without end."""
        for position in itertools.count():
            if position == len(self._scratch):
                self._scratch.append(self._names.take(f"h{position}" if position > 1 else "h"))
            yield self._scratch[position]

    def _is_free(self, name: str, index: int) -> bool:
        """Whether the node at `index` may put a result in this variable."""
        held = self._held_by.get(name)
        if held is None:
            return True
        is_own_result = held.node == self._layers[index].node.id
        return not is_own_result and self._last_use.get(held, 0) <= index


def _defaults_to_none(layer: Layer, position: int) -> bool:
    parameters = list(inspect.signature(layer.form.module.forward).parameters.values())
    return position < len(parameters) and parameters[position].default is None
