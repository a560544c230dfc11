"""Make a `Subject` of any module, by tracing it on the batch. Its nodes are the trace's rows that see the input."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from ...description import Description, NodeInfo, nodes_in
from ...errors import HNDLError
from ...graph import Ref
from ...tracing.flow import Flow, Operation, Scope, Value
from ..example_inputs import ExampleInputs, map_examples, read_inputs
from ..traces.constructions import Constructions
from ..traces.copies import WorkingCopy
from ..traces.describing import Describer
from ..traces.diagnosing import diagnostics_of, remarks_on
from ..traces.rows import Row, Rows
from ..traces.runs import Run, Runs, run_once
from ..traces.scaling import Scaling
from .sites import Site, Watched, tensors_in, with_tensors
from .subject import Subject

_TENSORS = "pass real examples: a tensor, a tuple of forward's arguments, or a mapping of its keywords"


def traced_subject(module: nn.Module, batch: object) -> tuple[Subject, dict[str, torch.Tensor]]:
    """The subject, which holds a copy of the module, and the batch's tensors by the names of its inputs."""
    if any(map(nn.parameter.is_lazy, module.parameters())):
        raise HNDLError("E_RUNTIME", "a lazy layer has no weights yet", help="call the module once first")
    examples = _examples(module, batch)
    run = run_once(module, examples, examples.sizes, has_values=True, uses_gradients=True)
    attention = _attention_calls(run.flow)
    describer = Describer(run, Rows(run.flow, attention), Scaling(Runs(run), None), Constructions(run.flow.root.module))
    if run.flow.error:
        raise HNDLError.of(diagnostics_of(module, examples, Runs(run), describer)[:1])
    if len(describer.inputs) != len(examples.tensors):
        raise HNDLError("E_ARGUMENT", "the batch holds tensors inside an object of its own", help=_TENSORS)

    working = WorkingCopy(module, has_values=True)
    graph = _Graph(run, describer, working.module, attention)
    positions = {port.name: index for index, port in enumerate(describer.outputs) if port.source in graph.live}
    if not positions or not graph.nodes:
        message = f"{type(run.flow.root.module).__name__} returns no tensor that it computes from the batch"
        raise HNDLError("E_ARGUMENT", message, help="return the result from its forward")
    description = Description(
        inputs=describer.inputs,
        body=tuple(graph.nodes),
        outputs=tuple(port for port in describer.outputs if port.name in positions),
        remarks=tuple(remark for remark in remarks_on(examples, Runs(run), describer) if remark.startswith("Not used")),
    )
    caller = _Caller(working.module, examples, positions)
    given = [example.given for example in examples.tensors if example.given is not None]
    subject = Subject(
        module=caller,
        description=description,
        layers=graph.layers,
        device=next((parameter.device for parameter in module.parameters()), given[0].device),
        known=graph.known,
        sites=graph.sites,
        originals=tuple(working.originals.get(id(parameter), parameter) for parameter in caller.parameters()),
        as_returned=caller.as_returned,
    )
    return subject, {port.name: tensor for port, tensor in zip(describer.inputs, given)}


def _examples(module: nn.Module, batch: Any) -> ExampleInputs:
    if isinstance(batch, Mapping) and _takes_keywords(module, batch):
        examples = read_inputs(module, (), batch)
    else:
        examples = read_inputs(module, batch if type(batch) in (tuple, list) else [batch], {})
    if not examples.tensors or not examples.has_values:
        raise HNDLError("E_ARGUMENT", "the batch has no tensor with values", help=_TENSORS)
    return examples


def _takes_keywords(module: nn.Module, batch: Mapping[str, object]) -> bool:
    """Otherwise the mapping is the module's one argument."""
    try:
        inspect.signature(module.forward).bind(**batch)
    except TypeError:
        return len(batch) > 0 and next(iter(batch)) in inspect.signature(module.forward).parameters
    except ValueError:  # TorchScript's methods have no signature
        pass
    return True


def _attention_calls(flow: Flow) -> frozenset[Scope]:
    """Each is one node, as in a config. Its scores and masks would look like faults."""
    found = set()
    for scope in flow.scopes[1:]:
        names = {step.name for step in scope.steps if isinstance(step, Operation)}
        multiplies = not names.isdisjoint(("matmul", "bmm", "einsum"))
        if "scaled_dot_product_attention" in names or (multiplies and "softmax" in names):
            found.add(scope)
    return frozenset(found)


class _Graph:
    """The rows that depend on the input. Any other, such as a table of positions, counts as part of its reader."""

    def __init__(self, run: Run, describer: Describer, root: nn.Module, attention: frozenset[Scope]) -> None:
        self.nodes: list[NodeInfo] = []
        self.layers: dict[str, nn.Module] = {}
        self.known: set[str] = set()
        self.sites: dict[Site, Watched] = {}
        self.live: set[Ref | None] = {Ref(None, port.name) for port in describer.inputs}
        """The tensors that have readings."""
        self._run = run
        self._modules = dict(root.named_modules())
        self._parameters = dict(root.named_parameters())
        self._carried: dict[str | None, list[Value]] = {}
        """For each row that is no node, the parameters that its result comes from."""
        self._numbers = _call_numbers(run.flow)
        for row, node in zip(describer.rows.rows, nodes_in(describer.body)):
            is_attention = row.is_layer and row.scope in attention
            self._add(row, replace(node, category="sequence") if is_attention else node)

    def _add(self, row: Row, node: NodeInfo) -> None:
        refs = [ref for ref in node.inputs.values() if ref]
        parameters = [value for value in row.state if value.name in self._parameters]
        parameters += [value for ref in refs for value in self._carried.get(ref.node, ())]
        live = [ref for ref in refs if ref in self.live]
        returned = row.scope.outputs if row.is_layer else row.operations[0].outputs
        if not live or not row.outputs or not set(row.outputs) <= set(returned):
            self._carried[node.id] = parameters
            return
        # A check knows a mask by the name of its port.
        node = replace(node, inputs={f"x{index}" if ref.node else ref.port: ref for index, ref in enumerate(live)})
        self.nodes.append(node)
        self.live.update(Ref(node.id, port.name) for port in node.outputs)
        self.sites[self._site(row)] = Watched(node, tuple(map(returned.index, row.outputs)))
        self.layers[node.id] = self._modules[row.scope.path] if row.is_layer else self._holder(parameters)
        if not row.is_layer or type(row.scope.module).__module__.startswith("torch."):
            self.known.add(node.id)

    def _site(self, row: Row) -> Site:
        site = Site(row.scope.path, self._numbers[row.scope])
        if row.is_layer:
            return site
        operation = row.operations[0]
        return site._replace(function=operation.name, turn=self._run.recorder.turns[operation])

    def _holder(self, parameters: list[Value]) -> nn.Module:
        """A function has no module, so this one stands for it."""
        holder = nn.Module()
        holder._parameters.update({value.name: self._parameters[value.name] for value in parameters})
        return holder


def _call_numbers(flow: Flow) -> dict[Scope, int]:
    calls: Counter[str] = Counter()
    numbers = {}
    for scope in flow.scopes:
        calls[scope.path] += 1
        numbers[scope] = calls[scope.path]
    return numbers


class _Caller(nn.Module):
    """Takes a module's input tensors by name and returns its outputs by name, as a model does."""

    def __init__(self, module: nn.Module, examples: ExampleInputs, positions: Mapping[str, int]) -> None:
        super().__init__()
        self.module = module
        self._examples = examples
        self._positions = positions
        self._result: object = None

    def forward(self, /, **inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        tensors = (tensor.clone() for tensor in inputs.values())  # the module may write to them
        arguments = (self._examples.args, dict(self._examples.kwargs))
        args, kwargs = map_examples(arguments, lambda example: next(tensors))
        self._result = self.module(*args, **kwargs)
        returned = tensors_in(self._result)
        return {name: returned[position] for name, position in self._positions.items()}

    def as_returned(self, outputs: Mapping[str, torch.Tensor]) -> object:
        """The last result, in the module's own form, with these tensors in place of its outputs."""
        tensors = tensors_in(self._result)
        for name, position in self._positions.items():
            tensors[position] = outputs[name]
        return with_tensors(self._result, iter(tensors))
