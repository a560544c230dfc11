"""Call what the user supplied: a module, a class or a function as one node, and a plan or a model as a block."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..errors import HNDLError
from ..graph import Site
from ..supplied import Behaviour, Supplied, SuppliedCode, SuppliedNetwork, Unusable
from ..text import count, listing
from ..values import FrozenDict
from .builder import GraphBuilder
from .passed import Passed
from .sequences import frozen
from .sizes import FreeSize
from .tensors import UNKNOWN, Dropped, Tensor, Value, contents, describe, holds_tensor, is_tensor

_OPTIONS = ("name", "trainable", "init", "tie", "share")
_BLOCK_OPTIONS = ("name", "trainable", "share")


def call_supplied(builder: GraphBuilder, supplied: Supplied, passed: list[Passed], site: Site) -> Value:
    if any(item.value is UNKNOWN for item in passed):
        return builder.failed_call(supplied.name, passed, site)
    try:
        if isinstance(supplied, SuppliedNetwork):
            result = _call_network(builder, supplied, passed, site)
        else:
            assert isinstance(supplied, SuppliedCode)
            result = _call_code(builder, supplied, passed, site)
    except HNDLError as error:
        if error.code == "E_RESOURCE":
            raise
        return builder.failed_call(supplied.name, passed, site, [replace(error.diagnostics[0], span=site.call)])
    builder.produced(tuple(result.values()) if isinstance(result, dict) else result, supplied.name, site.call)
    return result


def _call_network(builder: GraphBuilder, network: SuppliedNetwork, passed: list[Passed], site: Site) -> Value:
    ports = list(network.graph.contract.inputs)
    options = {
        item.keyword: item.value for item in passed if item.keyword in _BLOCK_OPTIONS and item.keyword not in ports
    }
    positional = [item.value for item in passed if not item.keyword]
    keywords = {item.keyword: item.value for item in passed if item.keyword and item.keyword not in options}
    if not positional and ports[0] not in keywords:
        positional = [builder.take_current(network.name, site.call)]
    inputs = dict(zip(ports, positional)) | keywords
    fits = len(positional) + len(keywords) == len(ports) and inputs.keys() == set(ports)
    if not fits or not all(map(is_tensor, inputs.values())):
        message = f"{network.name} takes {count(len(ports), 'tensor')}, {listing(ports)}, and nothing else"
        raise HNDLError("E_BINDING", message, help=f"write {network.name}({', '.join(ports)})")
    if not isinstance(options.get("trainable"), bool | None):
        raise HNDLError("E_TRAINABILITY", "a network takes only trainable=True or False", help="write one of those")
    outputs = builder.inline(network, {port: inputs[port] for port in ports}, options, site.call)
    return tuple(outputs.values()) if len(outputs) > 1 else next(iter(outputs.values()))


def _call_code(builder: GraphBuilder, code: SuppliedCode, passed: list[Passed], site: Site) -> Value:
    options = [item for item in passed if item.keyword in _OPTIONS]
    own = [item for item in passed if item.keyword not in _OPTIONS]
    if not any(holds_tensor(item.value) and not item.keyword for item in own) and not _names_every_input(code, own):
        own.insert(0, Passed(None, builder.take_current(code.name, site.call)))
    tensors, values = _by_slot(code, own)
    share = next((item.value for item in options if item.keyword == "share"), None)
    if code.kind == "class" and not values and (owner := builder.earlier_call(share)):
        values = dict(owner.args.get("values", {}))
    (layout, changes_inputs), failure = _behaviour(builder, code, values, tensors)
    paths = _paths(layout)
    if not paths:
        message = f"{code.name} returns no tensor that has the batch as its first axis"
        raise HNDLError("E_CONSTRAINT", message, help="keep the batch first, as with batch_first=True")

    arguments = {
        "layer": code.name,
        "kind": code.kind,
        "values": values,
        "slots": tuple(tensors),
        "results": tuple(".".join(map(str, path)) for path in paths if path),
        "copies_inputs": changes_inputs,
    }
    inputs = [replace(item, keyword=None) for item in tensors.values()]
    plain = [*inputs, *(Passed(name, value) for name, value in arguments.items()), *options]
    results = builder.call_builtin("user_layer", plain, site, alias=code.name)
    if is_tensor(results) and results.vague:
        return results
    builder.graph.calls[-1].written = ("values",) if values else ()  # the rest is not the user's writing
    if failure and is_tensor(results):
        builder.report(replace(failure.diagnostics[0], span=site.call), unless_others=True)
        return Tensor(results.ref, builder, vague=True)
    by_path = dict(zip(paths, results if isinstance(results, tuple) else [results]))
    return _filled(layout, by_path, code.name)


def _names_every_input(code: SuppliedCode, passed: Sequence[Passed]) -> bool:
    """As in `bert(input_ids=ids)`, where the current tensor has no place."""
    return any(is_tensor(item.value) and item.keyword == code.first_parameter for item in passed)


def _by_slot(code: SuppliedCode, passed: Sequence[Passed]) -> tuple[dict[str, Passed], dict[str, Value]]:
    """The tensors and the other values, each by its keyword or position. A class is made with the other values."""
    tensors: dict[str, Passed] = {}
    values: dict[str, Value] = {}
    for position, item in enumerate(passed):
        if code.kind == "class":
            position = sum(holds_tensor(other.value) == holds_tensor(item.value) for other in passed[:position])
        slot = item.keyword or str(position)
        if is_tensor(item.value):
            tensors[slot] = item
            continue
        if holds_tensor(item.value) and all(map(is_tensor, item.value)):
            tensors.update({f"{slot}.{index}": replace(item, value=part) for index, part in enumerate(item.value)})
            continue
        values[slot] = frozen(item.value)
        for part in contents(values[slot]):
            if is_tensor(part):
                message = f"{code.name} gets tensors that are nested, or mixed with other values"
                raise HNDLError("E_BINDING", message, help="pass each by itself, or in a tuple of nothing but tensors")
            if not isinstance(part, int | float | str | tuple | dict | None):
                remedy = "pass plain values; bind anything else in Python first, as with functools.partial"
                if isinstance(part, FreeSize):
                    remedy = "let it read the size from its input"
                raise HNDLError("E_ARGUMENT", f"{code.name} cannot be passed {describe(part)}", help=remedy)
    return tensors, values


def _behaviour(
    builder: GraphBuilder, code: SuppliedCode, values: Mapping[str, Value], tensors: Mapping[str, Passed]
) -> tuple[Behaviour, HNDLError | None]:
    """Whether it returns one tensor or several must be known now. Where it cannot be run yet, one is assumed.

    With it comes the error, if it failed on these shapes. The solver will word that with the shapes in it.
    """
    refs = [item.value.ref for item in tensors.values()]
    failure = None
    for examples in () if None in refs else builder.solver().examples(refs):
        try:
            return code.behaviour(values, dict(zip(tensors, examples))), None
        except HNDLError as error:
            failure = failure or error
    if failure and failure.code != "E_CONSTRAINT":
        raise failure
    return Behaviour(layout=()), failure


def _paths(layout: Value) -> list[tuple[int | str, ...]]:
    if isinstance(layout, list | dict):
        return [path for part in (layout.values() if isinstance(layout, dict) else layout) for path in _paths(part)]
    return [layout] if isinstance(layout, tuple) else []


def _filled(layout: Value, tensors: Mapping[tuple[int | str, ...], Tensor], name: str) -> Value:
    if isinstance(layout, list):
        return tuple(_filled(part, tensors, name) for part in layout)
    if isinstance(layout, dict):
        return FrozenDict({key: _filled(part, tensors, name) for key, part in layout.items()})
    if isinstance(layout, Unusable):
        return Dropped(name, layout.what)
    return None if layout is None else tensors[layout]
