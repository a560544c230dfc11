"""Run one batch through a copy of a model, forwards and backwards, and keep all that the checks need."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import torch
from torch import nn
from torch.autograd.graph import GradientEdge, get_gradient_edge

from ...description import NodeInfo
from ...errors import HNDLError
from ...isolation.python_generators import python_generators_kept
from ...isolation.randomness import own_randomness
from ...tracing.recorder import ModuleCall, Recorder
from ...tracing.tensors import map_tensors
from . import measures
from .batch import named_inputs
from .calls import CallWatcher, LayerCall
from .hooks import by_id, node_hooks
from .lookahead import first_to_look_ahead
from .loss_trace import LossHalted, LossTrace, LossTracer
from .statistics import Reading, read
from .subject import Subject
from .timing import time_nodes
from .wiring import GraphStep, Wiring

Loss: TypeAlias = Callable[[Any], object]
"""The user's function from the model's output, a tensor or a mapping of them, to one number."""
_Target: TypeAlias = torch.Tensor | GradientEdge


@dataclass
class Recording:
    """Everything is keyed by the id of a reading. The graph holds the copy's modules."""

    graph: Wiring
    inputs: dict[str, torch.Tensor]
    readings: dict[str, Reading] = field(default_factory=dict)
    dtypes: dict[str, torch.dtype] = field(default_factory=dict)
    variation: dict[str, float] = field(default_factory=dict)
    largest_feature: dict[str, float] = field(default_factory=dict)
    only_minus_infinity: set[str] = field(default_factory=set)
    """The readings whose only values that are not finite are minus infinity."""
    batch_norm_values: dict[str, int] = field(default_factory=dict)
    """The fewest values that a channel had, in a node that normalized by the batch's own statistics."""

    has_loss: bool = False
    loss: float | None = None
    """`None` also if the loss was stopped before a call that would have failed."""
    trace: LossTrace = field(default_factory=LossTrace)
    output_gradients: dict[str, float] = field(default_factory=dict)
    """By the output's name, for those that the backward pass came to."""
    reached: set[str] = field(default_factory=set)
    """The readings that the backward pass came to, even if with a gradient of 0."""
    reached_parameters: set[nn.Parameter] = field(default_factory=set)
    looks_ahead: str | None = None

    @property
    def batch_size(self) -> int:
        return len(next(iter(self.inputs.values())))

    def where(self, at: str) -> str:
        """A reading as a message names it."""
        step = self.graph.makers.get(at)
        if step is None:
            return at
        line = f", line {step.node.line}" if step.node.line else ""
        if step.node.place:
            line = f", {step.node.place}"
        return f"{at} ({step.node.op}{line})"

    def size(self, at: str) -> float:
        """The root mean square of a reading's values."""
        return math.hypot(self.readings[at].mean, self.readings[at].std)

    def numel(self, at: str) -> int:
        return math.prod(self.readings[at].shape)

    def gradient(self, at: str) -> float:
        return self.readings[at].gradient or 0.0

    def position(self, at: str | None) -> int:
        """A reading's place in the order of the nodes. The loss comes last."""
        return len(self.readings) if at is None else self.graph.order[at]

    def largest_input(self, step: GraphStep) -> str:
        """The input that decides how large the node's values are. Ids and masks do not."""
        return max(step.inputs, key=lambda at: (self.dtypes[at].is_floating_point, self.size(at)))

    def add(self, at: str, op: str, tensor: torch.Tensor, node: str | None = None) -> None:
        self.readings[at] = read(at, op, tensor, node)
        self.dtypes[at] = tensor.dtype
        if self.readings[at].infinities and not self.readings[at].nans and not tensor.isposinf().any():
            self.only_minus_infinity.add(at)
        self.variation[at] = measures.variation(tensor)
        if at in self.graph.unlearned:
            self.largest_feature[at] = measures.largest_feature(tensor)

    def amend(self, at: str, **figures: Any) -> None:
        self.readings[at] = replace(self.readings[at], **figures)


def record(subject: Subject, batch: object, loss: Loss | None) -> Recording:
    with (
        own_randomness(seed=0 if subject.sites else None),  # as in its trace, so that it takes the same branches
        python_generators_kept(),
        torch.inference_mode(False),
        torch.set_grad_enabled(loss is not None),
    ):
        inputs = named_inputs(subject, batch)
        twin = subject.copy()
        graph = Wiring(twin)
        recording = Recording(graph, {graph.inputs[name]: tensor for name, tensor in inputs.items()})
        with _watch_batch_norms(recording):
            _read_nodes(recording, twin, inputs, loss)
            for at, seconds in time_nodes(twin, graph, inputs).items():
                recording.amend(at, seconds=seconds)
        recording.looks_ahead = first_to_look_ahead(twin, graph, inputs, recording.trace.uses)
    return recording


def _watch_batch_norms(recording: Recording) -> Recorder:
    """Note how many values each batch norm has for its statistics."""
    owners: dict[nn.Module, list[GraphStep]] = {}
    for step in recording.graph.steps:
        for module in step.batch_norms:
            owners.setdefault(module, []).append(step)

    def before(call: ModuleCall) -> None:
        module: Any = call.module
        args: Any = call.args
        if not args or (not module.training and module.running_mean is not None):
            return
        values = args[0].numel() // module.num_features
        for step in owners[module]:
            recording.batch_norm_values[step.at] = min(values, recording.batch_norm_values.get(step.at, values))
        if values == 1:  # PyTorch would raise; this lets the other nodes be read, and a finding says what is wrong
            module.training = False
            if module.running_mean is None:
                module.running_mean = args[0].new_zeros(module.num_features)
                module.running_var = args[0].new_ones(module.num_features)

    return Recorder({str(index): module for index, module in enumerate(owners)}, before=before, keep_values=False)


def _read_nodes(recording: Recording, twin: Subject, inputs: dict[str, torch.Tensor], loss: Loss | None) -> None:
    for at, tensor in recording.inputs.items():
        recording.add(at, "input", tensor)
    steps = {step.node.id: step for step in recording.graph.steps}
    watcher = CallWatcher()
    watched: dict[str, list[_Target]] = {}

    def before(node: NodeInfo) -> None:
        step = steps[node.id]
        watcher.calls = None if step.is_checkpoint else step.calls

    def after(node: NodeInfo, result: object) -> object:
        watcher.finish(result[0] if isinstance(result, list) and len(result) == 1 else result)
        _add_recurrent_layers(steps[node.id])
        if not twin.sites:
            # A node may hand on the very tensor that it was given, whose gradient includes that of its other readers.
            result = map_tensors(result, lambda tensor: tensor.view_as(tensor))
        for at, tensor in by_id(node, result).items():
            recording.add(at, node.op, tensor, node.id)
            if tensor.requires_grad:
                watched[at] = _targets(tensor) if twin.sites else [tensor]
        return result

    with watcher, node_hooks(twin, after, before):
        output = twin.module(**inputs)
    if missed := [step.node.id for step in recording.graph.steps if step.at not in recording.readings]:
        message = f"{missed[0]} ran in one pass but not in the next, though the batch and the seed were the same"
        raise HNDLError("E_RUNTIME", message, help="call .eval() on the part that chooses its layers at random")
    if loss is not None:
        output = map_tensors(output, _with_gradient)
        by_port: dict[str, Any] = (
            dict(output) if isinstance(output, Mapping) else dict.fromkeys(recording.graph.outputs, output)
        )
        value = _run_loss(recording, loss, by_port, twin)
        if value is not None and value.requires_grad:
            _read_gradients(recording, value, by_port, watched, twin)
        # The trace does not see into TorchScript or vmap, but a gradient comes through them.
        if not recording.trace.was_used and not recording.output_gradients:
            remedy = "use its argument, as in loss=lambda out: F.cross_entropy(out, labels)"
            raise HNDLError("E_ARGUMENT", "the loss does not depend on the output that it is given", help=remedy)


def _targets(tensor: torch.Tensor) -> list[_Target]:
    """Where to take the gradient of a tensor as it is now, although it may be written to later. The first is best.

    After a write to a view, the backward pass goes round that view, and straight to the tensor that it is a view of.
    """
    targets: list[_Target] = [get_gradient_edge(tensor)]
    base = tensor._base
    if base is not None and base.requires_grad and base.numel() == tensor.numel():
        targets.append(get_gradient_edge(base))
    return [*targets, tensor]


def _with_gradient(output: torch.Tensor) -> torch.Tensor:
    """Even a frozen model's output gets a gradient, so that a fault in the loss can be told from one in the model."""
    if output.requires_grad or not output.is_floating_point():
        return output.view_as(output)
    return output.detach().requires_grad_()


def _add_recurrent_layers(step: GraphStep) -> None:
    """A recurrent layer is one fused call, so its weights are taken from the module."""
    if isinstance(step.module, nn.RNNBase) and not step.calls.layers:
        matrices = [parameter.detach() for parameter in step.module.parameters() if parameter.dim() == 2]
        step.calls.layers += [LayerCall("recurrent", matrix) for matrix in matrices]


def _run_loss(recording: Recording, loss: Loss, outputs: dict[str, torch.Tensor], twin: Subject) -> torch.Tensor | None:
    copies = {port: tensor.clone() for port, tensor in outputs.items()}  # the loss may write to its argument
    tracer = LossTracer(copies)
    given = twin.as_returned(copies)
    recording.has_loss = True
    recording.trace = tracer.trace
    try:
        with tracer:
            value = loss(given)
    except LossHalted:
        return None

    if not isinstance(value, torch.Tensor) or value.numel() != 1:
        kind = f"a tensor of shape {list(value.shape)}" if isinstance(value, torch.Tensor) else type(value).__name__
        remedy = "return one number as a tensor, such as F.cross_entropy(out, labels), without .item()"
        raise HNDLError("E_ARGUMENT", f"the loss gave {kind}", help=remedy)
    recording.loss = float(value.detach())
    return value


def _read_gradients(
    recording: Recording,
    value: torch.Tensor,
    outputs: dict[str, torch.Tensor],
    watched: dict[str, list[_Target]],
    twin: Subject,
) -> None:
    outputs = {port: tensor for port, tensor in outputs.items() if tensor.requires_grad}
    copies = [parameter for parameter in twin.module.parameters() if parameter.requires_grad]
    # A penalty in the loss reads the parameters of the user's model, not those of the copy.
    originals = [parameter for parameter in twin.originals if parameter.requires_grad]
    targets: list[Any] = [*outputs.values(), *itertools.chain(*watched.values()), *copies, *originals]
    if not targets:
        return
    gradients = dict(zip(map(id, targets), torch.autograd.grad(value.sum(), targets, allow_unused=True)))

    for port, tensor in outputs.items():
        if (gradient := gradients[id(tensor)]) is not None:
            recording.output_gradients[port] = measures.norm(gradient)
    for at, candidates in watched.items():
        found = [gradients[id(each)] for each in candidates if gradients[id(each)] is not None]
        recording.amend(at, gradient=measures.norm(found[0]) if found else 0.0)
        if found:
            recording.reached.add(at)

    norms = {}
    for own, original in zip(copies, originals):
        parts = [part.to_dense() for part in map(gradients.get, {id(own), id(original)}) if part is not None]
        norms[own] = measures.norm(sum(parts[1:], parts[0])) if parts else 0.0
        if gradients[id(own)] is not None:
            recording.reached_parameters.add(own)
    for step in recording.graph.steps:
        if step.trains:
            own_norms = [norms[parameter] for parameter in step.module.parameters() if parameter.requires_grad]
            recording.amend(step.at, parameter_gradient=math.hypot(*own_norms))
