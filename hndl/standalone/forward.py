"""The exported `forward`: a check of the inputs, and then a line a node, with its shapes."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence

from ..graph import Ref
from ..plan import ResolvedPlan
from ..plan.to_graph import sizes_of
from ..pretrained.module import Wrapper
from ..shapes import Dim, format_shape, names_in
from ..torch.runtime.codegen import in_port_order
from . import support
from .codegen import Bracketed, Code, Names, after, call, comment, flat, lines_of, quoted
from .copy_definitions import Bundle
from .layers import Layer
from .state import place_of

_COMMENT_COLUMN = 56


class Forward:
    def __init__(self, plan: ResolvedPlan, layers: Sequence[Layer], bundle: Bundle) -> None:
        self.plan, self.layers, self.bundle = plan, layers, bundle
        self.variables: dict[Ref | None, str] = {port.ref: port.name for port in plan.inputs}
        self.last_use = {ref: index for index, node in enumerate(plan.nodes) for ref in node.inputs.values()}
        self.last_use |= {port.ref: len(plan.nodes) for port in plan.outputs}
        self.outputs = {port.ref: port.name for port in plan.outputs if len(plan.outputs) > 1}
        # Locals are taken from the file's names, so that neither can hide the other.
        self.names: Names = bundle.names
        self.scratch = ["x" if any(port.name == "x" for port in plan.inputs) else self.names.take("x")]
        self.masks: set[Ref] = set()
        self.holding: dict[str, Ref | None] = {port.name: port.ref for port in plan.inputs}

    def lines(self) -> list[str]:
        plan, tensor = self.plan, f"{self.bundle.torch}.Tensor"
        result = tensor if len(plan.outputs) == 1 else f"dict[str, {tensor}]"
        header = Bracketed("def forward(", ["self", *(f"{p.name}: {tensor}" for p in plan.inputs)], f") -> {result}:")
        checks = [line for code in self._checks() for line in lines_of(code, " " * 8)]
        steps = [step for index, layer in enumerate(self.layers) for step in self._steps(index, layer)]
        column = max((len(code) for code, _ in steps if len(code) <= _COMMENT_COLUMN), default=0)
        named = Bracketed("{", [f"{quoted(port.name)}: {self.variables[port.ref]}" for port in plan.outputs], "}")
        returned = after("return ", named if len(plan.outputs) > 1 else self.variables[plan.outputs[0].ref])
        body = [" " * 8 + (f"{code:<{column}}  {comment(remark)}" if remark else code) for code, remark in steps]
        return [*lines_of(header, " " * 4), *checks, *body, *lines_of(returned, " " * 8)]

    def _steps(self, index: int, layer: Layer) -> Iterator[tuple[str, str]]:
        """Statements, each with its comment."""
        node, operator = layer.node, layer.operator
        mask = node.inputs.get("mask")
        if operator.builtin and mask and mask not in self.masks and node.input_dtypes["mask"] != "bool":
            self.masks.add(mask)
            yield f"{self.bundle.include(support.refuse_additive_mask)}({self.variables[mask]})", ""
        given = [
            self.variables[node.inputs[p]] if p in node.inputs else "None" for p in operator.input_ports(node.args)
        ]
        while operator.builtin and given[-1] == "None":
            given.pop()
        if layer.form.expression:
            value = layer.form.expression.spell(given, self.bundle)
        else:
            value = f"{place_of(layer.key)}({', '.join(given)})"
        results = [self._variable(index, Ref(node.id, port)) for port in node.output_shapes]
        target = ", ".join(results)
        if operator.returns_tuple(node.args) and not (len(results) == 1 and isinstance(layer.form.module, Wrapper)):
            target = target if len(results) > 1 else f"({target},)"
            if not operator.builtin:
                ports = flat(self.bundle.literal(tuple(node.output_shapes)))
                value = f"{self.bundle.include(in_port_order)}({value}, {ports})"
        shapes = [
            format_shape(shape) + ("" if dtype == self.plan.dtype else f" {dtype}")
            for shape, dtype in zip(node.output_shapes.values(), node.output_dtypes.values())
        ]
        yield f"{target} = {value}", f"{node.op} {', '.join(shapes)}"

    def _variable(self, index: int, ref: Ref) -> str:
        """A named tensor that is kept for later has its name. The others reuse `x`, `h`, ..., which frees them."""
        named = not (self.layers[index].node.groups or re.fullmatch(r"n\d+", ref.node or ""))
        if ref in self.outputs:
            name = self.names.take(self.outputs[ref])
        elif named and index + 1 < self.last_use.get(ref, 0) < len(self.layers):
            name = self.names.take(str(ref).replace(".", "_"))
        else:
            name = next(name for name in self._scratch() if self._is_free(name, index))
        self.variables[ref], self.holding[name] = name, ref
        return name

    def _scratch(self) -> Iterator[str]:
        for position in itertools.count():
            if position == len(self.scratch):
                self.scratch.append(self.names.take(f"h{position}" if position > 1 else "h"))
            yield self.scratch[position]

    def _is_free(self, name: str, index: int) -> bool:
        if (ref := self.holding.get(name)) is None:
            return True
        return ref.node != self.layers[index].node.id and self.last_use.get(ref, 0) <= index

    def _checks(self) -> Iterator[Code]:
        """Without these, a wrong input could be broadcast or reshaped into a result that looks right."""
        plan, check = self.plan, f"{self.bundle.torch}._assert"
        shapes = {port.name: sizes_of(port.shape) for port in plan.inputs}
        axes: dict[str, str] = {}
        tests: list[tuple[str, str]] = []
        for name, shape in shapes.items():
            for axis, size in enumerate(shape):
                if isinstance(size, Dim) and size.name:
                    axes.setdefault(size.name, f"{name}.shape[{axis}]")
        for name, shape in shapes.items():
            parts = [f"{name}.dim() == {len(shape)}"]
            for axis, size in enumerate(shape):
                if axes.keys() >= set(names_in(size)):
                    expected = size.written(axes.__getitem__) if isinstance(size, Dim) else str(int(size))
                    parts += [f"{name}.shape[{axis}] == {expected}"] * (expected != f"{name}.shape[{axis}]")
            if len(parts) == len(shape) and not names_in(*shape[1:]):
                parts = [f"{name}.shape[1:] == {flat(self.bundle.literal(tuple(shape[1:])))}"]
            twin = next(other for other in shapes if format_shape(shapes[other]) == format_shape(shape))
            parts = parts if twin == name else [f"{name}.shape == {twin}.shape"]
            tests += [(part, f"{name} must be {format_shape(shape)}") for part in parts]
        for condition in (c for c in plan.requirements if axes.keys() >= set(c.names)):
            test = condition.as_assertion(axes.__getitem__)
            tests.append((test if " | " in test else test[1:-1], f"the network needs {condition}"))
        yield from (call(check, test, quoted(message)) for test, message in tests)
