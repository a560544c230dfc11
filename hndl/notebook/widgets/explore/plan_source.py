"""Write a config for a plan that has no source, such as one from JSON or from a Python function."""

from __future__ import annotations

from collections.abc import Mapping

from ....graph import Ref
from ....operator import Operator
from ....plan import ResolvedPlan
from ....plan.to_graph import derived, operator_of
from ....solver import Node
from ....values import literal

_NO_DEFAULT = object()


def config_for(plan: ResolvedPlan) -> str:
    """One line for each node. Inferred arguments are left out, so that they follow when a size changes."""
    variables: dict[Ref | None, str] = {port.ref: port.name for port in plan.inputs}
    prefix = _unused_prefix(plan)
    lines = []
    for index, node in enumerate(plan.nodes):
        operator = operator_of(node, plan.registry)
        arguments = [*_tensors(node, operator, variables), *_arguments(node, operator), *_options(node, index)]

        name = f"{prefix}{index}"
        if operator.returns_tuple(node.args):
            results = [f"{name}_{position}" for position in range(len(node.output_shapes))]
            targets = ", ".join(results) if len(results) > 1 else f"{results[0]},"
        else:
            results = [name]
            targets = name
        for port, result in zip(node.output_shapes, results):
            variables[Ref(node.id, port)] = result

        lines.append(f"{targets} = {operator.alias}({', '.join(arguments)})")

    lines += [f"{port.name} = {variables[port.ref]}" for port in plan.outputs]
    return "\n".join(lines)


def _unused_prefix(plan: ResolvedPlan) -> str:
    """A start for variable names with which no input's or output's name begins."""
    port_names = [port.name for port in (*plan.inputs, *plan.outputs)]
    prefix = "h"
    while any(name.startswith(prefix) for name in port_names):
        prefix += "_"
    return prefix


def _tensors(node: Node, operator: Operator, variables: Mapping[Ref | None, str]) -> list[str]:
    """The required inputs by position, and the optional ones by keyword."""
    required = [name for name, port in operator.input_ports(node.args).items() if not port.optional]
    words = []
    for port, ref in node.inputs.items():
        keyword = "" if port in required else f"{port}="
        words.append(keyword + variables[ref])
    return words


def _arguments(node: Node, operator: Operator) -> list[str]:
    inferred = ("input_count", *derived(node, operator))
    words = []
    for name, value in node.args.items():
        if name not in inferred and value != operator.defaults.get(name, _NO_DEFAULT):
            arg = operator.args[name]
            text = literal(value) if arg.free else arg.show(value)  # a formula such as like[1] needs its quotes
            words.append(f"{name}={text}")
    return words


def _options(node: Node, index: int) -> list[str]:
    """`name=`, unless the node would get that id anyway, and `init=`, `trainable=` and the like."""
    options = node.options._asdict()
    if node.id != f"n{index}":
        options = {"name": node.id, **options}
    return [f"{name}={literal(value)}" for name, value in options.items() if value not in (None, {})]
