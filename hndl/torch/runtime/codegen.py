"""Generate a plan's `forward` as straight-line Python.

Only validated identifiers and numbers enter the source, never config text. Its own names all start with an
underscore, which no input's name may.
"""

from __future__ import annotations

import hashlib
import linecache
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from ...errors import HNDLError
from ...graph import Ref
from ...operator.checks import is_name
from ...operator.declaration import Operator
from ...plan import ResolvedPlan
from ...plan.to_graph import sizes_of
from ...shapes import Dim, format_shape
from ...text import listing
from .recompute import recompute


class Program(NamedTuple):
    source: str
    lines: Mapping[int, int]
    """The index of the node that each line of the source runs."""

    def compile(self) -> dict[str, Any]:
        """The generated methods."""
        filename = f"<hndl forward {hashlib.sha256(self.source.encode()).hexdigest()[:12]}>"
        linecache.cache[filename] = (len(self.source), None, self.source.splitlines(keepends=True), filename)
        namespace: dict[str, Any] = {
            "_compiling": torch.compiler.is_compiling,
            "_assert": torch._check if torch.__version__ >= "2.10" else _assert,
            "_in_port_order": in_port_order,
            "_recompute": recompute,
            "_Exception": Exception,
        }
        exec(compile(self.source, filename, "exec"), namespace)
        return {name: namespace[name] for name in ("forward", "_check_sizes")}


def in_port_order(result: Any, ports: tuple[str, ...]) -> Sequence[Any]:
    """A node's several outputs, which its `forward` may return as a tuple or as a dict by port."""
    if isinstance(result, Mapping) and all(port in result for port in ports):
        return [result[port] for port in ports]
    if isinstance(result, tuple | list) and len(result) == len(ports):
        return result
    message = f"forward returned a {type(result).__name__} that does not match the outputs {listing(ports)}"
    raise HNDLError("E_RUNTIME", message, help="return a tuple in that order, or a dict with those keys")


def is_rechecked(probed: bool, operator: Operator) -> bool:
    """Whether a node's shapes rest on probing or on a host's declaration, and so are checked at each new size."""
    return probed or not operator.builtin


def generate(plan: ResolvedPlan, operators: Sequence[Operator], recomputed: Sequence[range] = ()) -> Program:
    inputs = [port.name for port in plan.inputs]
    words = [*inputs, *(port.name for port in plan.outputs), *(f"n_{node.id}" for node in plan.nodes)]
    if not all(map(is_name, words)) or any(name.startswith("_") for name in inputs):
        raise HNDLError("E_SCHEMA", "the plan has a name that is not an identifier", help="resolve its source again")
    names: dict[Ref | None, str] = {Ref(None, name): name for name in inputs}
    last_use = {ref: index for index, node in enumerate(plan.nodes) for ref in node.inputs.values()}
    kept = {port.ref for port in plan.outputs}
    parameters = ", ".join(inputs)

    lines = [
        f"def forward(self, {parameters}):",
        f"    _check = self._check_sizes({parameters}) if _compiling() else self._guard.enter(self, {parameters})",
        "    _nodes = self._modules['nodes']._modules",
        "    try:",
    ]
    places, rechecks, masks = {}, False, set()
    starts, ends = {span.start: span for span in recomputed}, {span[-1]: span for span in recomputed}
    for index, (node, operator) in enumerate(zip(plan.nodes, operators)):
        if index in starts:
            lines.append("")  # its `def`, once the names are known
            opened = len(lines)
        made = [Ref(node.id, port) for port in node.output_shapes]
        names.update({ref: f"_{index}" if len(made) == 1 else f"_{index}_{n}" for n, ref in enumerate(made)})
        results = ", ".join(names[ref] for ref in made)
        passed = (
            names[node.inputs[port]] if port in node.inputs else "None" for port in operator.input_ports(node.args)
        )
        target, call = results, f"_nodes['n_{node.id}']({', '.join(passed)})"
        if operator.returns_tuple(node.args):
            target, call = (
                f"[{results}]",
                call if operator.builtin else f"_in_port_order({call}, {tuple(node.output_shapes)!r})",
            )
        spent = [ref for ref in dict.fromkeys((*node.inputs.values(), *made)) if ref and ref.node and ref not in kept]
        release = ", ".join(names[ref] for ref in spent if last_use.get(ref, index) == index)
        comment = f"  # {operator.alias} -> {', '.join(map(format_shape, map(sizes_of, node.output_shapes.values())))}"
        mask = node.inputs.get("mask")
        if operator.builtin and mask and mask not in masks and node.input_dtypes["mask"] != "bool":
            masks.add(mask)
            lines.append(f"        if not _compiling(): self._guard.mask({index}, {names[mask]})")
        if is_rechecked(node.probed, operator):
            rechecks, given = True, ", ".join(names[ref] for ref in node.inputs.values())
            lines.append(f"        if _check: [{given}] = _check.before({index}, {given})")
            lines.append(f"        {target} = {call}{comment}")
            places[len(lines)] = index
            lines.append(f"        if _check: _check.after({index}, {results})")
            lines += [f"        del {release}"] if release else []
        else:
            lines.append(f"        {target} = {call}{f'; del {release}' if release else ''}{comment}")
            places[len(lines)] = index
        if span := ends.get(index):
            head, *tail = _stretch(plan, span, names, last_use, kept)
            lines[opened - 1 :] = [head, *(f"    {line}" for line in lines[opened:]), *tail]
    returned = ", ".join(f"'{port.name}': {names[port.ref]}" for port in plan.outputs)
    lines += ["        if _check: _check.passed()"] if rechecks else []
    lines += [
        f"        return {names[plan.outputs[0].ref] if len(plan.outputs) == 1 else '{' + returned + '}'}",
        "    except _Exception as _error:",
        "        self._guard.annotate(_error)",
        "        raise",
        "",
        "",
        *_size_assertions(plan),
    ]
    return Program("\n".join(lines) + "\n", places)


def _stretch(
    plan: ResolvedPlan, span: range, names: Mapping[Ref | None, str], last_use: Mapping[Any, int], kept: set[Any]
) -> list[str]:
    """The line before, and those after, nodes that form a function for `recompute` to call."""
    nodes = plan.nodes[span.start : span.stop]
    made = dict.fromkeys(Ref(node.id, port) for node in nodes for port in node.output_shapes)
    given = dict.fromkeys(ref for node in nodes for ref in node.inputs.values() if ref not in made)
    arguments = ", ".join(names[ref] for ref in given)
    results = ", ".join(names[ref] for ref in made if ref in kept or last_use.get(ref, 0) >= span.stop)
    modules = ", ".join(f"_nodes['n_{node.id}']" for node in nodes)
    spent = ", ".join(names[ref] for ref in given if ref and ref.node and ref not in kept and last_use[ref] in span)
    call = f"[{results}] = _recompute(_from_{span.start}, [{modules}], {arguments})"
    return [
        f"        def _from_{span.start}({arguments}):",
        f"            return [{results}]",
        f"        {call}; del {spent}" if spent else f"        {call}",
    ]


def _assert(holds: bool, message: Callable[[], str]) -> None:
    """Before PyTorch 2.10, `torch.compile` cannot trace a `torch._check` that has a message."""
    if torch.compiler.is_dynamo_compiling():
        torch._assert(holds, message())
    else:
        torch._check(holds, message)


def _size_assertions(plan: ResolvedPlan) -> list[str]:
    """What remains of the input checks under `torch.compile` and `torch.export`."""
    lines = [f"def _check_sizes(self, {', '.join(port.name for port in plan.inputs)}):"]
    axes: dict[str, str] = {}
    checks = []
    for port in plan.inputs:
        shape = sizes_of(port.shape)
        message = f"E_RUNTIME: {port.name} must be {format_shape(shape)}"
        lines.append(f"    _assert({port.name}.dim() == {len(shape)}, lambda: {message!r})")
        for index, size in enumerate(shape):
            if isinstance(size, Dim) and size.name and size.name not in axes:
                axes[size.name] = f"{port.name}.shape[{index}]"
            else:
                checks.append((f"{port.name}.shape[{index}]", size, message))
    for actual, size, message in checks:
        expected = size.written(axes.__getitem__) if isinstance(size, Dim) else int(size)
        lines.append(f"    _assert({actual} == {expected}, lambda: {message!r})")
    for condition in plan.requirements:
        if axes.keys() >= set(condition.names):
            message = f"E_RUNTIME: the network needs {condition}"
            lines.append(f"    _assert({condition.as_assertion(axes.__getitem__)}, lambda: {message!r})")
    return lines
