"""Run one real batch through a copy of a model, and take readings at each node."""

from __future__ import annotations

import contextlib
import copy
import itertools
import math
import random
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy
import torch

from ..errors import HNDLError, count, listing
from .model import Model

BINS = 40
_DEAD = 1e-7
"""A unit whose values all stay below this passes nothing on, even through an activation that is never exactly 0."""


@dataclass(frozen=True)
class Reading:
    """One tensor: an input, or an output of a node. All but `nans` and `infinities` describe its finite values.

    `histogram` counts them in equal bins from `minimum` to `maximum`. `zeros` is a share of the values, and `dead` a
    share of the channels or features: those that are zero throughout the batch. `gradient` is the norm of the loss's
    gradient at this tensor. A node's first reading also has its time, and the norm of its parameters' gradient.
    """

    id: str
    op: str
    shape: tuple[int, ...]
    mean: float
    std: float
    minimum: float
    maximum: float
    zeros: float
    dead: float
    nans: int
    infinities: int
    histogram: tuple[int, ...]
    seconds: float | None = None
    gradient: float | None = None
    parameter_gradient: float | None = None
    node: str | None = None


def read(name: str, op: str, tensor: torch.Tensor, node: str | None = None) -> Reading:
    values = tensor.detach()
    values = values if values.dtype == torch.float64 else values.float()
    nans, infinities = int(values.isnan().sum()), int(values.isinf().sum())
    finite = values[values.isfinite()] if nans or infinities else values.flatten()
    if not finite.numel():
        nan = math.nan
        return Reading(name, op, tuple(tensor.shape), nan, nan, nan, nan, 0, 0, nans, infinities, (), node=node)
    low, high = map(float, torch.aminmax(finite))
    scale = max(-low, high) or 1.0  # squares of values near the dtype's limit would overflow
    scaled = finite / scale
    std, mean = (float(figure) * scale for figure in torch.std_mean(scaled, correction=0))
    width = high / scale - low / scale
    bins = ((scaled - low / scale) / width * BINS).long().clamp(0, BINS - 1) if width else None
    histogram = (finite.numel(),) if bins is None else tuple(torch.bincount(bins, minlength=BINS).tolist())
    # Three axes are channels by length, or tokens by features, and the shape does not say which.
    axes = {2: (1,), 3: (1, 2)}.get(values.dim(), (1,))
    silent = values.abs() < _DEAD
    dead = max(float(silent.movedim(axis, 0).flatten(1).all(1).float().mean()) for axis in axes)
    zeros = int((finite == 0).sum()) / values.numel()
    return Reading(
        name, op, tuple(tensor.shape), mean, std, low, high, zeros, dead, nans, infinities, histogram, node=node
    )


def take_readings(model: Model, batch: Any, loss: Callable[[Any], Any] | None) -> tuple[list[Reading], float | None]:
    """The readings in the order of the nodes, inputs first, and the loss's value."""
    with _random_state_kept(model.device), torch.inference_mode(False), torch.set_grad_enabled(loss is not None):
        inputs, twin = _inputs(model, batch), _copy_of(model)
        readings, value = _observe(twin, model, inputs, loss)
        for name, seconds in _time(twin, inputs).items():
            readings[name] = replace(readings[name], seconds=seconds)
    return list(readings.values()), value


def _names(model: Model, node_id: str) -> list[str]:
    ports = list(model.plan[node_id].output_shapes)
    return [node_id] if len(ports) == 1 else [f"{node_id}.{port}" for port in ports]


def _observe(
    model: Model, original: Model, inputs: dict[str, torch.Tensor], loss: Callable[[Any], Any] | None
) -> tuple[dict[str, Reading], float | None]:
    taken = {node.id for node in model.plan.nodes}
    names = {name: f"input {name}" if name in taken else name for name in inputs}
    readings = {names[name]: read(names[name], "input", tensor) for name, tensor in inputs.items()}
    watched: dict[str, torch.Tensor] = {}

    def after(node_id: str, result: Any) -> Any:
        # A node may hand on the very tensor that it was given, whose gradient includes that of its other readers.
        node, result = model.plan[node_id], _each(result, lambda tensor: tensor.view_as(tensor))
        parts = [result[port] for port in node.output_shapes] if isinstance(result, Mapping) else result
        for name, tensor in zip(_names(model, node_id), [parts] if isinstance(parts, torch.Tensor) else parts):
            if name not in readings:  # activation checkpointing runs a node again
                readings[name] = read(name, node.op, tensor, node_id)
                watched.update({name: tensor} if tensor.requires_grad else {})
        return result

    with _hooks(model, after=after):
        output = model(**inputs)
    if loss is None:
        return readings, None

    value = loss(_each(output, torch.clone))  # it may write to its argument
    if not isinstance(value, torch.Tensor) or value.numel() != 1:
        kind = f"a tensor of shape {list(value.shape)}" if isinstance(value, torch.Tensor) else type(value).__name__
        remedy = "return one number as a tensor, such as F.cross_entropy(out, labels), without .item()"
        raise HNDLError("E_ARGUMENT", f"the loss gave {kind}", help=remedy)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if not value.requires_grad or not parameters:
        remedy = "compute it from its argument, the model's output, and let some parameter train"
        raise HNDLError("E_ARGUMENT", "the loss depends on no parameter that trains", help=remedy)
    targets = [*parameters, *watched.values()]
    # A penalty in the loss reads the parameters of the user's model, not those of the copy.
    originals = [parameter for parameter in original.parameters() if parameter.requires_grad]
    found = torch.autograd.grad(value.sum(), [*targets, *originals], allow_unused=True)
    gradients, penalties = list(found[: len(targets)]), found[len(targets) :]
    if all(gradient is None for gradient in gradients):
        remedy = "use its argument, as in loss=lambda out: F.cross_entropy(out, labels)"
        raise HNDLError("E_ARGUMENT", "the loss does not depend on the output that it is given", help=remedy)
    for index, (gradient, penalty) in enumerate(zip(gradients, penalties)):
        if penalty is not None:
            gradients[index] = penalty if gradient is None else penalty.to_dense() + gradient
    norms = {id(target): _norm(gradient) for target, gradient in zip(targets, gradients)}
    for name, tensor in watched.items():
        readings[name] = replace(readings[name], gradient=norms[id(tensor)])
    for node in model.plan.nodes:
        if own := [norms[id(parameter)] for parameter in model[node.id].parameters() if parameter.requires_grad]:
            name = _names(model, node.id)[0]
            readings[name] = replace(readings[name], parameter_gradient=math.hypot(*own))
    return readings, float(value.detach())


def _each(result: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """A result of the same form, with each tensor that carries a gradient changed."""
    if isinstance(result, Mapping):
        return {name: _each(part, change) for name, part in result.items()}
    if isinstance(result, tuple | list):
        return tuple(_each(part, change) for part in result)
    return change(result) if isinstance(result, torch.Tensor) and result.requires_grad else result


def _norm(gradient: torch.Tensor | None) -> float:
    """Scaled first, since the squares of a gradient that has nearly vanished would round to zero."""
    if gradient is None or not gradient.numel():
        return 0.0
    values = gradient.to_dense().float()
    scale = float(values.abs().max())
    return scale * float((values / scale).norm()) if 0 < scale < math.inf else scale


def _time(model: Model, inputs: dict[str, torch.Tensor]) -> dict[str, float]:
    """The best of up to three more passes, which are warm and take no other readings."""
    wait = getattr(getattr(torch, model.device.type, None), "synchronize", lambda: None)
    started, seconds = dict[str, float](), dict[str, float]()

    def before(node_id: str) -> None:
        wait()
        started[node_id] = time.perf_counter()

    def after(node_id: str, result: Any) -> None:
        wait()
        taken, name = time.perf_counter() - started[node_id], _names(model, node_id)[0]
        seconds[name] = min(taken, seconds.get(name, taken))

    with _hooks(model, after, before), torch.cuda.device(model.device if model.device.type == "cuda" else -1):
        for _ in range(3):
            if sum(seconds.values()) < 0.5:
                model(**inputs)
    return seconds


@contextlib.contextmanager
def _hooks(
    model: Model, after: Callable[[str, Any], Any], before: Callable[[str], None] | None = None
) -> Iterator[None]:
    users: dict[torch.nn.Module, list[str]] = {}  # a module that was assigned to several nodes runs for each in turn
    for node in model.plan.nodes:
        users.setdefault(model[node.id], []).append(node.id)
    with contextlib.ExitStack() as stack:
        for module, names in users.items():
            starts, ends = itertools.cycle(names), itertools.cycle(names)
            stack.callback(module.register_forward_hook(lambda _, __, out, ids=ends: after(next(ids), out)).remove)
            if before:
                stack.callback(module.register_forward_pre_hook(lambda *_, ids=starts: before(next(ids))).remove)
        yield


def _inputs(model: Model, batch: Any) -> dict[str, torch.Tensor]:
    names = [port.name for port in model.plan.inputs]
    if isinstance(batch, Mapping):
        if missing := [name for name in names if name not in batch]:
            raise HNDLError(
                "E_ARGUMENT", f"the batch has no {listing(missing)}", help=f"the inputs are {listing(names)}"
            )
        batch = [batch[name] for name in names]
    tensors = batch if isinstance(batch, tuple | list) else [batch]
    if len(tensors) != len(names):
        message = f"the batch holds {count(len(tensors), 'item')}, but the model takes {listing(names)}"
        remedy = "pass the inputs alone; labels go in the loss: loss=lambda out: F.cross_entropy(out, labels)"
        raise HNDLError("E_ARGUMENT", message, help=remedy)
    for name, tensor in zip(names, tensors):
        if not isinstance(tensor, torch.Tensor):
            remedy = "use torch.as_tensor, or hndl.torch.preprocess for texts and images"
            raise HNDLError("E_ARGUMENT", f"{name} is a {type(tensor).__name__}, not a tensor", help=remedy)
        if not tensor.numel():
            message = f"{name} is {list(tensor.shape)}, which holds no values"
            raise HNDLError("E_ARGUMENT", message, help="pass at least one example")
    return {name: tensor.detach().to(model.device, copy=True) for name, tensor in zip(names, tensors)}


def _copy_of(model: Model) -> Model:
    """Any layer may write to its state in a pass, so only a copy leaves the model certainly as it was."""
    stashed = (value for module in model.modules() for value in vars(module).values())
    return copy.deepcopy(model, {id(t): t.detach() for t in stashed if isinstance(t, torch.Tensor) and not t.is_leaf})


@contextlib.contextmanager
def _random_state_kept(device: torch.device) -> Iterator[None]:
    python, arrays, accelerated = random.getstate(), numpy.random.get_state(), device.type != "cpu"
    try:
        with torch.random.fork_rng([device] if accelerated else [], device_type=device.type if accelerated else "cuda"):
            yield
    finally:
        random.setstate(python)
        numpy.random.set_state(arrays)
