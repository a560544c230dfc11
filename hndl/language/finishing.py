"""Finish a graph: choose its outputs, check that everything leads to one, and find what each `tie` names."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ..errors import Diagnostic, Edit, Fix, HNDLError, Span
from ..graph import Call, Contract, Graph, Ref
from ..text import did_you_mean, listing
from ..values import FrozenDict, literal
from . import venues
from .builder import GraphBuilder
from .tensors import UNKNOWN, Value, describe, is_tensor

UNUSED = "never reaches an output"


def finish(builder: GraphBuilder, values: Mapping[str, Value], spans: Mapping[str, Span], end: Span | None) -> Graph:
    """Complete the builder's graph.

    Args:
        builder: It has seen every call.
        values: The names at the top level, among which the outputs are looked up.
        spans: Where each of those names was last assigned.
        end: The last statement, which is blamed for an output that is never assigned.
    """
    graph = builder.graph
    for name in graph.contract.outputs:
        try:
            graph.outputs[name] = _output(builder, name, values)
        except HNDLError as error:
            graph.outputs[name] = None
            builder.report(replace(error.diagnostics[0], span=spans.get(name, end)))
    if not graph.broken:
        _check_use(builder, spans)
    for call, prefixes in builder.ties:
        _resolve_ties(builder, call, prefixes)
    return graph


def _output(builder: GraphBuilder, name: str, values: Mapping[str, Value]) -> Ref | None:
    if name == "out" and name not in values:
        if builder.current is None:
            message = f"the network has no output: {builder.cleared_by} returned a tuple"
            raise HNDLError("E_OUTPUT", message, help="bind the part that you want to out, as in out, rest = ...")
        return builder.current.ref
    if name not in values:
        remedy = f"assign it, as in {name} = linear()"
        if tensors := [key for key, value in values.items() if is_tensor(value) and key not in builder.inputs]:
            remedy += f"; {did_you_mean(name, tensors, 'tensors with names')}"
        notes = _choice_of_outputs(builder.graph.contract, {})
        raise HNDLError("E_OUTPUT", f"the output {name} is never assigned", help=remedy, notes=notes)

    value = values[name]
    if value is UNKNOWN:
        return None
    if not is_tensor(value):
        remedy = venues.SEVERAL_OUTPUTS.python
        raise HNDLError("E_OUTPUT", f"the output {name} is {describe(value)}, not one tensor", help=remedy)
    return value.ref


def _check_use(builder: GraphBuilder, spans: Mapping[str, Span]) -> None:
    graph = builder.graph
    contract = graph.contract
    used = {*graph.outputs.values(), *(ref for call in graph.calls for ref in call.inputs.values())}
    used_nodes = {ref.node for ref in used if ref}
    notes = _choice_of_outputs(contract, spans)
    remedy = "pass its result on, make it an output, or remove it"
    if contract.output_label == "-o" and "out" not in contract.outputs:
        remedy = "pass its result on, make it an output with -o, or remove it"

    for call in graph.calls:
        if call.id not in used_nodes and not builder.is_full:
            span = call.site.call if call.site else None
            message = f"the result of {call.alias} {UNUSED}"
            builder.report(Diagnostic("E_BINDING", message, span, notes=notes, help=remedy, node=call.id), call)
    if unread := [name for name, tensor in builder.inputs.items() if tensor.ref not in used]:
        remedy = f"pass {unread[0]} to a layer, or remove it from the inputs"
        builder.report(Diagnostic("E_BINDING", f"nothing reads the input {listing(unread, 'or')}", help=remedy))


def _choice_of_outputs(contract: Contract, spans: Mapping[str, Span]) -> tuple[str, ...]:
    """Notes on what chose the outputs, where they are not simply the last tensor."""
    notes = []
    names = list(contract.outputs)
    if names != ["out"]:
        outputs = f"the outputs {listing(names)}" if len(names) > 1 else f"the output {names[0]}"
        if contract.output_label != "-o":
            notes.append(f"{contract.output_label} names {outputs}")
        elif len(names) > 1:
            notes.append(f"the -o flags name {outputs}")
        else:
            notes.append(f"the -o flag names {outputs}")
    if "out" in spans:
        notes.append(f"out is bound on line {spans['out'].line}, which makes it the output")
    return tuple(notes)


def _resolve_ties(builder: GraphBuilder, call: Call, prefixes: list[str]) -> None:
    """A tie names a node as seen from its own block first, then from each block around it."""
    assert call.site
    resolved = {}
    for path, target in call.options.tie.items():
        name, _, parameter = target.partition(".")
        found = next((prefix + name for prefix in prefixes if prefix + name in builder.calls), None)
        if found:
            resolved[path] = f"{found}.{parameter}"
        elif not builder.graph.broken:
            parts = call.site.parts
            span = parts["tie"].value if "tie" in parts else call.site.call
            remedy = did_you_mean(name, builder.calls, "nodes")
            builder.report(Diagnostic("E_NAME", f"tie names {name}, but no node has that name", span, help=remedy))
    call.options = call.options._replace(tie=FrozenDict(resolved))
    if resolved and call.operator and call.operator.capabilities.keeps_statistics:
        _warn_of_untied_statistics(builder, call)


def _warn_of_untied_statistics(builder: GraphBuilder, call: Call) -> None:
    assert call.site
    owner = builder.calls[next(iter(call.options.tie.values())).partition(".")[0]]
    if owner.operator is not call.operator or call.args.get("track_running_stats") is False:
        return
    message = f"tie gives {call.alias} the parameters of {owner.id}, but not its running statistics"
    better = f"share={literal(owner.id)}"
    remedy = f"to run the same layer again, write {better}"
    part = call.site.parts.get("tie")
    fixes: tuple[Fix, ...] = ()
    if part and part.keyword and not call.groups:
        whole = part.keyword._replace(end_line=part.value.end_line, end_column=part.value.end_column)
        fixes = (Fix(remedy, (Edit(whole, better),)),)
    span = part.value if part else call.site.call
    warning = Diagnostic("E_BINDING", message, span, help=remedy, fixes=fixes, severity="warning", node=call.id)
    builder.report(warning, call)
