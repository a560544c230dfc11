"""Read a saved plan. The checksum catches accidents; the rest is checked as if it had been forged."""

from __future__ import annotations

import json
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from types import UnionType
from typing import Any

from ..errors import HNDLError, Span
from ..graph import BlockPorts, Group, Options, Ref
from ..language.contract import make_contract
from ..language.options import READERS, initializer
from ..language.source import decode
from ..limits import Limits
from ..operator.arguments import BadValue
from ..registry import Registry
from ..shapes import format_shape
from ..solver import Node, Port, Solution, solve
from ..text import shorten
from ..values import FrozenDict, brief
from .digest import checksum, semantic_digest
from .to_graph import graph_of, operator_of
from .to_json import FORMAT, FORMAT_VERSION

_AGAIN = "restore the file from a copy, or resolve its source again"


def read_plan(text: str | bytes, registry: Registry, limits: Limits) -> Solution:
    data = _load(text)
    if len(_field(data, "nodes", list)) > limits.max_nodes:
        raise limits.exceeded("max_nodes", "the plan has too many nodes")
    inputs = [_port(item) for item in _field(data, "inputs", list)]
    outputs = [_port(item) for item in _field(data, "outputs", list)]
    dtype = _field(data, "dtype", str)
    source = _field(data, "source", str, optional=True)
    _check_ports(inputs, outputs, dtype, limits)
    nodes = _connected_nodes(data, inputs, outputs, registry, limits)
    if semantic_digest(inputs, outputs, nodes, dtype, registry) != data.get("semantic_digest"):
        message = "the plan does not match its semantic digest: it was edited, or an operator's default has changed"
        raise HNDLError("E_INTEGRITY", message, help=_AGAIN)

    # The saved shapes are not trusted: the plan is solved again, and must come out the same.
    graph = graph_of(inputs, outputs, nodes, dtype, registry)
    solution = solve(replace(graph, source=source, blocks=_blocks(data, inputs, nodes)), registry, limits)
    if solution.errors:
        raise HNDLError.of(solution.errors)
    for saved, found in zip(nodes, solution.nodes):
        _check_same_shapes(saved, found)
    solution.nodes = tuple(replace(found, inferred=saved.inferred) for saved, found in zip(nodes, solution.nodes))
    return solution


def _connected_nodes(
    data: dict[str, Any], inputs: list[Port], outputs: list[Port], registry: Registry, limits: Limits
) -> list[Node]:
    lines = _field(data, "lines", list)
    tensors = {Ref(None, port.name) for port in inputs}
    owners: dict[str, str] = {}
    nodes = []
    for item in data["nodes"]:
        node = _node(item, lines, registry, limits)
        if not tensors.issuperset(node.inputs.values()):
            raise _malformed(f"the node {node.id} reads a tensor that nothing before it gives")
        if node.options.share and owners.get(node.options.share) != node.identity:
            raise _malformed(f"the node {node.id} shares a module that nothing before it has")
        if not node.options.share:
            owners[node.id] = node.identity
        tensors.update(Ref(node.id, port) for port in node.output_shapes)
        nodes.append(node)
    ids = {node.id for node in nodes}
    tied = {target.partition(".")[0] for node in nodes for target in node.options.tie.values()}
    if len(ids) < len(nodes) or not tied <= ids or not tensors.issuperset(port.ref for port in outputs):
        raise _malformed("its nodes and outputs do not connect")
    return nodes


def _blocks(data: dict[str, Any], inputs: list[Port], nodes: list[Node]) -> dict[str, BlockPorts]:
    tensors = {port.ref for port in inputs} | {Ref(node.id, port) for node in nodes for port in node.output_shapes}
    blocks = {}
    for item in _field(data, "blocks", list, optional=True) or ():
        name, given, outputs, returns_tuple = _row("block", item, str, list, list, bool)
        pairs = [_row("block's input", pair, str, list) for pair in given]
        ports = BlockPorts(FrozenDict({key: _ref(ref) for key, ref in pairs}), tuple(map(_ref, outputs)), returns_tuple)
        if not ports.outputs or not tensors.issuperset([*ports.inputs.values(), *ports.outputs]):
            raise _malformed(f"the block {shorten(name)} does not connect")
        blocks[name] = ports
    return blocks


def _check_same_shapes(saved: Node, found: Node) -> None:
    for port, shape in saved.output_shapes.items():
        now = found.output_shapes[port]
        if not _alike(shape, now):
            message = f"the plan has {format_shape(shape)} for {saved.id}, but {found.op} now gives {format_shape(now)}"
            raise HNDLError("E_INTEGRITY", message, saved.span, help=_AGAIN)


def _load(text: object) -> dict[str, Any]:
    if not isinstance(text, str | bytes):
        raise HNDLError("E_SCHEMA", f"from_json takes text, not a {type(text).__name__}", help="pass path.read_bytes()")
    text = (decode(text) if isinstance(text, bytes) else text).removeprefix("\ufeff")
    try:
        data = json.loads(text)
    except json.JSONDecodeError as error:
        if not text.lstrip().startswith("{"):
            remedy = "from_json takes what to_json returns, not a path or a config"
            if FORMAT in text:
                remedy = "remove what stands before the first { and after the last }"
            found = repr(shorten(text.strip(), 30)) if text.strip() else "the text is empty"
            raise HNDLError("E_SCHEMA", f"this is not a saved plan: {found}", help=remedy) from None
        span = Span(error.lineno, error.colno, error.lineno, error.colno + 1, text.split("\n")[error.lineno - 1])
        raise HNDLError(
            "E_SCHEMA", "the plan is not valid JSON: it is damaged or cut short", span, help=_AGAIN
        ) from None
    except (ValueError, RecursionError):
        raise _malformed("its JSON is too large or too deeply nested") from None
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise HNDLError("E_SCHEMA", "this JSON is not a saved plan", help="from_json takes what to_json returns")
    version = _field(data, "format_version", int)
    if version > FORMAT_VERSION:
        message = f"the plan has format version {brief(version)}, but this HNDL reads up to {FORMAT_VERSION}"
        raise HNDLError("E_STATE_VERSION", message, help="upgrade HNDL")
    if version < 1:
        raise _malformed(f"there is no format version {brief(version)}")
    try:
        intact = data.pop("checksum", None) == checksum(data)
    except RecursionError:
        intact = False
    if not intact:
        raise HNDLError("E_INTEGRITY", "the plan does not match its checksum: it was edited or damaged", help=_AGAIN)
    return data


def _malformed(what: str) -> HNDLError:
    return HNDLError("E_SCHEMA", f"the plan is malformed: {what}", help=_AGAIN)


def _field(data: object, name: str, kind: type, optional: bool = False) -> Any:
    value = data.get(name) if isinstance(data, dict) else ...
    if type(value) is not kind and not (optional and value is None):
        raise _malformed(f"{name} is missing, or is not of type {kind.__name__}")
    return value


def _row(what: str, value: object, *kinds: type | UnionType) -> tuple[Any, ...]:
    if not isinstance(value, list) or len(value) != len(kinds) or not all(map(isinstance, value, kinds)):
        raise _malformed(f"a {what} has the wrong form")
    return tuple(value)


def _list_of(what: str, value: object, kind: type | UnionType) -> tuple[Any, ...]:
    length = len(value) if isinstance(value, list) else 0
    return _row(what, value, *[kind] * length)


def _ref(value: object) -> Ref:
    return Ref(*_row("connection", value, str | None, str))


def _port(data: Any) -> Port:
    declared = _field(data, "declared", list, optional=True)
    declared = None if declared is None else _list_of("shape", declared, int | str | None)
    shape = _list_of("shape", data.get("shape"), int | str)
    return Port(_field(data, "name", str), _ref(data.get("from")), shape, _field(data, "dtype", str), declared)


def _check_ports(inputs: list[Port], outputs: list[Port], dtype: str, limits: Limits) -> None:
    """The ports must be what declaring them would give."""
    input_shapes = {port.name: port.declared for port in inputs}
    output_shapes = {port.name: port.declared for port in outputs}
    input_dtypes = [(port.name, port.dtype) for port in inputs]
    # An empty registry reserves no names: a port may have taken one before the host's operator did.
    contract = make_contract(input_shapes, output_shapes, dtype, dict(input_dtypes), Registry(), limits)
    if (
        list(contract.input_dtypes.items()) != input_dtypes
        or list(contract.outputs) != [port.name for port in outputs]
        or contract.dtype != dtype
    ):
        raise _malformed("its ports are not in their standard form")


def _options(data: dict[str, Any]) -> Options:
    share = _field(data, "share", str, optional=True)
    data = {name: value for name, value in data.items() if name != "share"}
    if not data.keys() <= READERS.keys():
        raise _malformed("a node has an unknown option")
    init = dict(_field(data, "init", dict, optional=True) or {})
    for path, value in init.items():
        if isinstance(value, dict):
            settings = {name: setting for name, setting in value.items() if name != "scheme"}
            init[path] = initializer(_field(value, "scheme", str), **settings)
    return Options(**{name: READERS[name](value) for name, value in {**data, "init": init}.items()}, share=share)


def _node(data: Any, lines: list[Any], registry: Registry, limits: Limits) -> Node:
    node_id = _field(data, "id", str)
    span = None
    if not node_id or not f"_{node_id}".isidentifier() or not unicodedata.is_normalized("NFKC", node_id):
        raise _malformed(f"{brief(node_id)} is not a node id")
    if data.get("span") is not None:
        *place, line = _row("span", data["span"], int, int, int, int, int)
        if not 0 <= line < len(lines) or not isinstance(lines[line], str) or min(place) < 1:
            raise _malformed(f"the span of {node_id} has no line")
        span = Span._make([*place, lines[line]])
    shapes = _field(data, "output_shapes", dict)
    groups = _field(data, "groups", list)
    node = Node(
        id=node_id,
        op=_field(data, "op", str),
        identity=_field(data, "identity", str),
        version=_field(data, "version", int),
        args={},
        inputs={port: _ref(ref) for port, ref in _field(data, "inputs", dict).items()},
        input_shapes={},
        output_shapes={port: _list_of("shape", shape, int | str) for port, shape in shapes.items()},
        input_dtypes={},
        output_dtypes=_field(data, "output_dtypes", dict),
        options=_options(_field(data, "options", dict)),
        policy=_field(data, "policy", str, optional=True),
        written=_list_of("list of names", data.get("written"), str),
        inferred=_list_of("list of names", data.get("inferred"), str),
        span=span,
        groups=tuple(Group(*_row("group", group, str, str, int, int, int, int | None, str)) for group in groups),
    )
    return _fitted(node, _field(data, "args", dict), registry, limits)


def _fitted(node: Node, saved: dict[str, Any], registry: Registry, limits: Limits) -> Node:
    """Hold a node's arguments and ports to its operator. An argument that is newer than the plan takes its default."""
    operator = operator_of(node, registry)
    span = node.span
    if unknown := [name for name in saved if name not in operator.args]:
        message = f"the node {node.id} sets {shorten(unknown[0])}, which this version of {operator.alias} does not have"
        raise HNDLError(
            "E_STATE_VERSION", message, span, help="upgrade HNDL, or the package that provides the operator"
        )
    args = dict(operator.defaults)
    for name, arg in operator.args.items():
        try:
            args[name] = arg.convert(saved[name]) if name in saved else args[name]
        except (BadValue, KeyError):
            raise _malformed(f"{name} of the node {node.id} must be {arg.describe()}") from None
        numbers = args[name] if isinstance(args[name], tuple) else (args[name],)
        if any(type(number) is int and abs(number) > limits.max_dimension for number in numbers):
            raise limits.exceeded("max_dimension", f"{name} of the node {node.id} is too large", span)
    if args.get("input_count", 0) > len(node.inputs) and operator.pattern.inputs[0].variadic:
        raise _malformed(f"the node {node.id} lacks inputs")
    # The order of the ports is the operator's, since a tool may have sorted the file's keys.
    inputs = [
        port for port, pattern in operator.input_ports(args).items() if port in node.inputs or not pattern.optional
    ]
    outputs = list(operator.output_ports(args))
    if (
        {*inputs} != node.inputs.keys()
        or {*outputs} != node.output_shapes.keys()
        or node.policy not in (None, *operator.policies)
    ):
        raise _malformed(f"the ports or the policy of the node {node.id} are not those of {operator.alias}")
    if objection := operator.objection(args):
        raise HNDLError.of([replace(objection, span=span)])
    return replace(
        node,
        args=args,
        inferred=tuple(name for name in node.inferred if name in args),
        inputs={port: node.inputs[port] for port in inputs},
        output_shapes={port: node.output_shapes[port] for port in outputs},
    )


def _alike(saved: Sequence[object], found: Sequence[object]) -> bool:
    """Fixed sizes must be equal. A free size may be spelled differently by another release."""
    return len(saved) == len(found) and all(a == b or (type(a) is type(b) is str) for a, b in zip(saved, found))
