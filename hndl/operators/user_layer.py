"""The node that runs a module, a class or a function of the user's. A config calls it by the user's own name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from ..errors import HNDLError
from ..operator import Advice, Arg, Capabilities, NodeView, operator
from ..operator.construction import Construction, FromCaller
from ..registry import Registry
from ..shapes import Undecidable, evaluate, names_in
from ..supplied import EXAMPLE_BATCH
from ..text import listing
from ._user_code import Trace, UserCode, called_with

_MEANINGS = {"module": "an nn.Module", "class": "a module class", "function": "a function"}


def _code(registry: Registry, layer: str, kind: str) -> UserCode:
    code = registry.supplied.get(layer)
    if not isinstance(code, UserCode) or code.kind != kind:
        message = f"this network runs your own {layer}, {_MEANINGS[kind]}, and no saved file holds code"
        raise HNDLError("E_OPERATOR", message, help=f'pass it in again, with constants={{"{layer}": ...}}')
    return code


def _relation(s: NodeView) -> None:
    code = _code(s.registry, s.args["layer"], s.args["kind"])
    s.share_batch(s.inputs[0], *s.outputs)
    _check_dtype(s, code)
    shapes = [s.shape(port) or (None,) for port in s.inputs]
    dtypes = [s.dtype(port) or "" for port in s.inputs]
    sizes = [size for shape in shapes for size in shape]
    if not all(dtypes) or any(size is None for size in sizes):
        return
    if names_in(*(size for shape in shapes for size in shape[1:])):
        raise Undecidable("it must be run")  # so the solver tries it at sample sizes

    trace = _trace(s, code, EXAMPLE_BATCH)
    if any(size % EXAMPLE_BATCH == 0 for shape, _ in trace.tensors.values() for size in shape[1:]):
        others = _trace(s, code, EXAMPLE_BATCH + 1).tensors
        if [shape[1:] for shape, _ in others.values()] != [shape[1:] for shape, _ in trace.tensors.values()]:
            raise Undecidable("a further axis follows the batch")
    results = {".".join(map(str, path)): example for path, example in trace.tensors.items()}
    for port, path in zip(s.outputs, s.args["results"] or [""]):
        if path not in results:
            remedy = "write the sizes of its input on the layers above it, so that its results are known in time"
            s.error("E_OUTPUT_ARITY", f"{code.name} does not return the one tensor that was expected", help=remedy)
        shape, dtype = results[path]
        s.rank(port, len(shape))
        for axis, size in enumerate(shape[1:], 1):
            s.axis(port, axis, size, rule=f"what {code.name} returns")
        s.dtype(port, dtype)
    if trace.behaviour.changes_inputs and not s.args["copies_inputs"]:
        remedy = "turn inplace off, or write the sizes of its input on the layers above it so that it gets a copy"
        s.error("E_BINDING", f"{code.name} changes its input in place, which other layers may read", help=remedy)
    if trace.has_hidden_parameters:
        message = f"{code.name} uses parameters that the model will not hold, so they would not be trained or saved"
        s.warn("E_BINDING", message, Advice("pass the module itself, or call it under torch.no_grad()"))


def _trace(s: NodeView, code: UserCode, batch: int) -> Trace:
    """Run it with this size for the batch, which is the only size that may still be free."""
    inputs = {}
    for slot, port in zip(s.args["slots"], s.inputs):
        first, *others = s.shape(port) or ()
        inputs[slot] = ((evaluate(first, dict.fromkeys(names_in(first), batch)), *others), s.dtype(port) or "")
    try:
        return code.trace(s.args["values"], inputs)
    except HNDLError as error:
        if error.code != "E_CONSTRAINT":
            raise
        problem = error.diagnostics[0]
        message = f"{code.name} cannot take {listing([s.show(port) for port in s.inputs])}: {problem.message}"
        raise HNDLError(problem.code, message, notes=problem.notes, help=problem.help) from None


def _check_dtype(s: NodeView, code: UserCode) -> None:
    """The user's instance is never cast."""
    if code.kind != "module":
        return
    dtypes = {str(tensor.dtype) for tensor in code.code.parameters() if tensor.is_floating_point()}
    if dtypes and f"torch.{s.compute_dtype}" not in dtypes:
        message = f"{code.name} has {min(dtypes).removeprefix('torch.')} weights, but the network is {s.compute_dtype}"
        s.error("E_DTYPE", message, help=f"convert it first, with {code.name}.to(torch.{s.compute_dtype})")


# `to_python_source` copies this class into the exported file.
class UserCall(nn.Module):
    """Calls `module` with the node's tensors in their `slots`, and picks those at `results` from what it gives."""

    parameter_root = "module"

    def __init__(
        self,
        code: Any,
        values: Mapping[str, Any],
        slots: tuple[str, ...],
        results: tuple[str, ...],
        dtype: torch.dtype,
        copies_inputs: bool,
    ) -> None:
        super().__init__()
        is_class = isinstance(code, type)
        self.module = called_with(code, values).to(dtype) if is_class else code
        self.values = {} if is_class else dict(values)
        self.slots = slots
        self.results = results
        self.copies_inputs = copies_inputs
        self.is_plain = not self.values and all(slot.isdigit() for slot in slots)

    def forward(self, *tensors: torch.Tensor) -> Any:
        if self.copies_inputs:
            tensors = tuple(tensor.clone() for tensor in tensors)
        if self.is_plain:
            result = self.module(*tensors)
        else:
            result = called_with(self.module, {**self.values, **dict(zip(self.slots, tensors))})
        if not self.results:
            return result
        picked = []
        for path in self.results:
            part = result
            for step in path.split("."):
                part = part[int(step) if isinstance(part, tuple | list) else step]
            picked.append(part)
        return tuple(picked)


@operator(
    "user_layer",
    identity="hndl.user_layer",
    summary="Run your own module or function.",
    shape="x*:any -> out*:any",
    relation=_relation,
    batch="relation",
    args={
        "input_count": Arg(int, min=1, positional=False, help="How many tensors it gets."),
        "layer": Arg(str, positional=False, help="The name that the code is passed in under."),
        "kind": Arg(str, choices=tuple(_MEANINGS), positional=False, help="What the code is."),
        "values": Arg(dict, {}, positional=False, help="Its other arguments, by keyword or position."),
        "slots": Arg("strs", positional=False, help="The keyword or position of each tensor."),
        "results": Arg("strs", (), positional=False, help="Where the tensors are, if it returns more than one."),
        "copies_inputs": Arg(bool, False, positional=False, help="Whether it works in place, and so gets copies."),
    },
    outputs_from="results",
    traced=True,
    capabilities=Capabilities(),
)
class UserLayer(UserCall):
    """The state's keys start with `module.`."""

    def __init__(
        self,
        input_count: int,
        layer: str,
        kind: str,
        values: Mapping[str, Any],
        slots: tuple[str, ...],
        results: tuple[str, ...],
        copies_inputs: bool,
        *,
        registry: Registry,
        compute_dtype: torch.dtype,
    ) -> None:
        code = _code(registry, layer, kind).code
        super().__init__(code, values, slots, results, compute_dtype, copies_inputs)
        self.layer = layer
        self.kind = kind
        self.cls = code if kind == "class" else None
        self.arguments = (dict(values), slots, results, compute_dtype, copies_inputs)

    @property
    def code(self) -> Any:
        """What the user would pass in to get this layer again."""
        return self.cls or self.module

    def construction(self) -> Construction:
        """How exported source makes it."""
        argument = FromCaller(("layer", self.layer), f"Your own {self.layer}: {_MEANINGS[self.kind]}.")
        return Construction(UserCall, (argument, *self.arguments))
