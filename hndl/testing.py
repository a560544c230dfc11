"""A harness that holds any operator, built in or custom, to its own declaration."""

from __future__ import annotations

import contextlib
import copy
import pickle
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from .api import resolve
from .isolation.precision import full_precision, without_cudnn
from .isolation.randomness import seeded
from .operator.declaration import Example, Operator
from .plan import ResolvedPlan
from .registry import Registry
from .shapes.conditions import Conditions
from .solver import Node
from .torch import Model, build
from .torch.exporters.comparing import as_list
from .torch.exporters.sample_inputs import random_inputs
from .torch.runtime.codegen import in_port_order
from .torch.runtime.free_axes import batch_axes, bind, concrete, free_axes
from .tracing.recorder import ModuleCall, Recorder

__all__ = ["available_devices", "check_operator", "example_inputs"]

_TOLERANCE: dict[str, Any] = {"rtol": 1e-4, "atol": 1e-4}

Seen = list[tuple[Any, Any]]
"""What each watched node was given, and what it returned."""


def available_devices() -> list[str]:
    """The CPU, and CUDA and MPS where they are present."""
    devices = ["cpu"]
    if torch.cuda.is_available():
        devices.append("cuda:0")
    if torch.backends.mps.is_available():
        devices.append("mps")
    return devices


def example_inputs(plan: ResolvedPlan, device: str | torch.device = "cpu", /, **sizes: int) -> dict[str, torch.Tensor]:
    """Random inputs that a plan accepts. A free axis that is not given takes a small size that meets the conditions.

    >>> example_inputs(resolve("relu()", input_shape=("B", "T", 4)), B=2, T=5)["x"].shape
    torch.Size([2, 5, 4])

    Masks, and all integer and bool inputs, are 0 or 1, which suits token ids too, and start with a 1 in every row.
    """
    conditions = Conditions(plan.requirements)
    batch = batch_axes(plan)
    chosen = {}
    for position, name in enumerate(free_axes(plan)):
        small = 3 if name in batch else 9 + 2 * position  # all different, so that swapped axes show
        chosen[name] = conditions.nearest(name, small)
    chosen |= sizes
    checkable = [condition for condition in plan.requirements if chosen.keys() >= set(condition.names)]
    if not all(condition.holds(chosen) for condition in checkable):
        movable = [name for name in chosen if name not in sizes]
        chosen |= next(iter(conditions.alternatives(chosen, movable)), {})
    drawn = random_inputs(plan, chosen)
    return {port.name: values.to(device=device, dtype=getattr(torch, port.dtype or "")) for port, values in drawn}


def check_operator(
    registry: Registry, alias: str, *, devices: Sequence[str | torch.device] | None = None, network: bool = True
) -> None:
    """Run every example of an operator on every available device, and raise `AssertionError` on the first fault.

    >>> check_operator(Registry.builtins(), "relu")

    Each example is resolved, built and run forwards and backwards. Its real shapes and dtypes must be the planned
    ones, also for a batch of one, its inputs untouched and its gradients finite. It must give the same outputs after
    its plan has been through JSON and its weights through a state dict, and the same outputs and gradients as
    `reference`, if there is one.
    `network=False` skips the examples that download something.
    """
    operator = registry[alias]
    _insist(operator.examples, f"{alias} has no examples; add examples=[Example(source, input_shape)]")
    for example in operator.examples:
        if example.network and not network:
            continue
        for device in map(torch.device, devices or available_devices()):
            try:
                with seeded(0), torch.enable_grad(), full_precision(device):
                    _check_example(registry, operator, example, device)
            except Exception as error:
                raise AssertionError(f"{alias} fails its example on {device}:\n{example.source}\n\n{error}") from error


def _insist(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _check_example(registry: Registry, operator: Operator, example: Example, device: torch.device) -> None:
    plan = resolve(
        example.source, example.input_shape, example.output_shape, input_dtype=example.input_dtype, registry=registry
    )
    nodes = [node for node in plan.nodes if node.identity == operator.identity]
    _insist(nodes, "the example does not use the operator")
    model = build(plan, device, initialization_seed=0)
    inputs = example_inputs(plan, device)
    state = [*model.parameters(), *model.buffers()]
    _insist(all(tensor.device.type == device.type for tensor in state), "some state is on another device")
    if operator.trainable:
        with torch.no_grad():  # a weight that starts at zero would hide whatever it multiplies
            for parameter in model.parameters():
                parameter.add_(0.05 * torch.randn_like(parameter))

    seen = _run_and_watch(model, nodes, inputs)
    _check_shapes(plan, operator, inputs, nodes, seen)
    model.eval()
    conditions = Conditions(plan.requirements)
    single = example_inputs(plan, device, **{name: conditions.nearest(name, 1) for name in batch_axes(plan)})
    with torch.no_grad(), _watching(model, nodes) as alone:  # a bare squeeze() drops a batch of one
        model(**single)
    _check_shapes(plan, operator, single, nodes, alone)

    _check_copies(model, inputs, device)
    if operator.reference:
        for node, (arguments, _) in zip(nodes, seen):
            _compare(node, operator, model[node.id], arguments)


def _check_copies(model: Model, inputs: Mapping[str, torch.Tensor], device: torch.device) -> None:
    """A plan that was saved, and a model that was rebuilt or copied, must be the same as the original."""
    plan = model.plan
    restored = ResolvedPlan.from_json(plan.to_json(), plan.registry)
    _insist(
        restored == plan and restored.nodes == plan.nodes,
        "the plan changes when it is restored; is finalize idempotent?",
    )
    _insist(pickle.loads(pickle.dumps(plan)) == plan, "the plan changes when it is pickled")
    twin = build(restored, device, initialization_seed=1).eval()
    twin.load_state_dict(model.state_dict())
    results = []
    for candidate in (model, twin, copy.deepcopy(model)):
        with torch.no_grad(), seeded(0):
            results.append(as_list(candidate(**inputs)))
    message = "a rebuilt model with the same state dict gives other outputs; keep all state in parameters or buffers"
    torch.testing.assert_close(results[1:], [results[0]] * 2, msg=message, **_TOLERANCE)


def _outputs(node: Node, operator: Operator, result: Any) -> Sequence[torch.Tensor]:
    return in_port_order(result, tuple(node.output_shapes)) if operator.returns_tuple(node.args) else [result]


def _check_shapes(
    plan: ResolvedPlan, operator: Operator, inputs: Mapping[str, torch.Tensor], nodes: Sequence[Node], seen: Seen
) -> None:
    sizes: dict[str, int] = {}
    for declared in plan.inputs:
        bind(declared.shape, inputs[declared.name].shape, sizes)
    for node, (_, result) in zip(nodes, seen):
        for port, tensor in zip(node.output_shapes, _outputs(node, operator, result)):
            bind(node.output_shapes[port], tensor.shape, sizes)
            planned_shape = concrete(node.output_shapes[port], sizes) or tuple(tensor.shape)
            planned = (planned_shape, f"torch.{node.output_dtypes[port]}")
            actual = (tuple(tensor.shape), str(tensor.dtype))
            _insist(actual == planned, f"{port} of {node.id} is {actual}, but the declaration gives {planned}")


@contextlib.contextmanager
def _watching(model: Model, nodes: Sequence[Node]) -> Iterator[Seen]:
    seen: Seen = []
    copies: list[Any] = []

    def before(call: ModuleCall) -> None:
        arguments: Any = call.args
        copies[:] = [None if tensor is None else tensor.detach().clone() for tensor in arguments]

    def after(call: ModuleCall) -> None:
        arguments: Any = call.args
        intact = all(a is None or torch.equal(a, b) for a, b in zip(arguments, copies))
        _insist(intact, "forward changes its input in place, which would corrupt any other reader of it")
        seen.append((tuple(copies), call.output))

    with Recorder({node.id: model[node.id] for node in nodes}, before=before, after=after):
        yield seen


def _run_and_watch(model: Model, nodes: Sequence[Node], inputs: Mapping[str, torch.Tensor]) -> Seen:
    """One training step."""
    leaves = {name: tensor.clone().requires_grad_(tensor.is_floating_point()) for name, tensor in inputs.items()}
    with _watching(model, nodes) as seen:
        outputs = as_list(model(**{name: leaf.clone() for name, leaf in leaves.items()}))
    _insist(all(output.isfinite().all() for output in outputs), "an output is not finite")
    if differentiable := [output for output in outputs if output.requires_grad]:
        torch.autograd.backward(differentiable, [torch.randn_like(output) for output in differentiable])
    for name, tensor in (*leaves.items(), *model.named_parameters()):
        _insist(tensor.grad is None or tensor.grad.isfinite().all(), f"the gradient of {name} is not finite")
    for name, parameter in _trainable(model, nodes):
        _insist(parameter.grad is not None, f"the parameter {name} gets no gradient")
    return seen


def _trainable(model: Model, nodes: Sequence[Node]) -> Iterator[tuple[str, nn.Parameter]]:
    return ((name, p) for node in nodes for name, p in model[node.id].named_parameters(node.id) if p.requires_grad)


def _compare(node: Node, operator: Operator, module: nn.Module, arguments: Sequence[Any]) -> None:
    assert operator.reference
    found = []
    for function in (module, operator.reference(module)):
        given = [None if a is None else a.clone().requires_grad_(a.is_floating_point()) for a in arguments]
        # cuDNN's recurrent kernels have no backward pass in eval mode. The seed is for operators that draw noise.
        with without_cudnn, seeded(1):
            outputs = list(_outputs(node, operator, function(*given)))
        leaves = [t for t in (*given, *module.parameters()) if t is not None and t.requires_grad]
        with seeded(0):  # both get the same random gradient from above
            loss: Any = sum(
                (out * torch.randn(out.shape, device=out.device)).sum() for out in outputs if out.requires_grad
            )
        gradients = torch.autograd.grad(loss, leaves, materialize_grads=True) if isinstance(loss, torch.Tensor) else ()
        found.append((outputs, gradients))
    for what, mine, theirs in zip(("outputs", "gradients"), *found):
        try:
            torch.testing.assert_close(mine, theirs, **_TOLERANCE)
        except AssertionError as error:
            raise AssertionError(f"the {what} differ from the reference's: {error}") from None
