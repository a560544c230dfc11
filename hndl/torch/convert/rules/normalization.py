"""The normalization layers."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional as F

from ....tracing.flow import Operation, Value
from ..steps import Axis, Several, Unsayable, Weight, Wire
from ..translator import Rule, Translator
from .operands import along_axis, short_axis, tensor_of, weight_of


def _normalize(
    t: Translator,
    x: Wire,
    op: str,
    arguments: dict[str, Any],
    affine: dict[str, Value | None],
    axis: int,
    statistics: dict[str, Weight] | None = None,
) -> Wire:
    """`affine` has the weight and the bias that the operator would hold. Where it cannot, they follow as arithmetic."""
    weights = {name: weight for name, value in affine.items() if (weight := weight_of(value))}
    is_affine = len(weights) == len(affine)
    state = {**(weights if is_affine else {}), **(statistics or {})}
    wire = t.emit(op, [x], {**arguments, "affine": is_affine}, weights=state)
    if is_affine:
        return wire
    for sign, value in (("*", affine["weight"]), ("+", affine.get("bias"))):
        if value is not None and t.number(value) != (1 if sign == "*" else 0):
            wire = t.emit(sign, [wire, along_axis(t, value, wire, axis)])
    return wire


def _batch_norm(t: Translator, operation: Operation) -> None:
    if operation.function is not F.batch_norm:
        raise Unsayable("calls torch.batch_norm directly")
    mean = operation.argument(1, "running_mean")
    variance = operation.argument(2, "running_var")
    affine = {"weight": operation.argument(3, "weight"), "bias": operation.argument(4, "bias")}
    statistics = {}
    if mean is not None:
        if mean.source != "buffer" or variance.source != "buffer":
            raise Unsayable("keeps its batch statistics outside its buffers")
        statistics = {"running_mean": Weight(mean.name), "running_var": Weight(variance.name)}
        counter = mean.name.removesuffix("running_mean") + "num_batches_tracked"
        if counter in t.subject.state:
            statistics["num_batches_tracked"] = Weight(counter)
    arguments = {
        "eps": float(operation.argument(7, "eps", 1e-5)),
        "momentum": float(operation.argument(6, "momentum", 0.1)),
        "track_running_stats": mean is not None,
    }
    if not operation.argument(5, "training", False):
        weights = [weight_of(value) for value in affine.values() if value is not None]
        if not all(weight and t.subject.is_frozen(weight.path) for weight in weights):
            raise Unsayable("trains a batch norm's weights but not its statistics", operation.scope.parent)
        arguments["trainable"] = False
    x = t.image(tensor_of(operation), operation)
    t.give(_normalize(t, x, "batch_norm", arguments, affine, 1, statistics), operation.result)


def _group_norm(t: Translator, operation: Operation) -> None:
    arguments = {
        "num_groups": int(operation.argument(1, "num_groups")),
        "eps": float(operation.argument(4, "eps", 1e-5)),
    }
    affine = {"weight": operation.argument(2, "weight"), "bias": operation.argument(3, "bias")}
    x = t.image(tensor_of(operation), operation)
    t.give(_normalize(t, x, "group_norm", arguments, affine, 1), operation.result)


def _instance_norm(t: Translator, operation: Operation) -> None:
    if operation.function is not F.instance_norm or operation.argument(1, "running_mean") is not None:
        raise Unsayable("keeps running statistics in an instance norm")
    affine = {"weight": operation.argument(3, "weight"), "bias": operation.argument(4, "bias")}
    x = t.image(tensor_of(operation), operation)
    arguments = {"eps": float(operation.argument(7, "eps", 1e-5))}
    t.give(_normalize(t, x, "instance_norm", arguments, affine, 1), operation.result)


def _layer_norm(t: Translator, operation: Operation) -> None:
    source = tensor_of(operation)
    normalized = operation.argument(1, "normalized_shape")
    axes = 1 if isinstance(normalized, int) else len(normalized)
    first = t.axis(source, -axes, operation)
    if t.batch_axis(source) > t.position(source, -axes):
        raise Unsayable(f"calls {operation.name} along the batch")
    affine = {"weight": operation.argument(2, "weight")}
    if operation.name == "rms_norm":
        eps = operation.argument(3, "eps")
        arguments: dict[str, Any] = {"eps": torch.finfo(torch.float32).eps if eps is None else float(eps)}
        bias = None
    else:
        bias = operation.argument(3, "bias")
        arguments = {"eps": float(operation.argument(4, "eps", 1e-5)), "axis": -1}
        arguments["bias"] = bias is not None or affine["weight"] is None
        if bias is not None:
            affine["bias"] = bias

    whole = x = t.wire(source)
    sizes = [Axis(whole, axis) for axis in range(1, whole.rank)]
    if axes > 1:  # the operators take one axis
        merged = (*whole.shape[:first], whole.shape[first] * torch.Size(whole.shape[first + 1 :]).numel())
        x = t.emit("reshape", [whole], {"shape": Several((*sizes[: first - 1], -1))}, shape=merged)
    wire = _normalize(t, x, operation.name, arguments, affine, x.rank - 1)
    if axes > 1:
        shape = Several((*sizes[:-1], -1))
        wire = t.emit("reshape", [wire], {"shape": shape}, shape=whole.shape, dimensions=whole.dimensions)
    t.give(wire, operation.result)


def _l2_norm(t: Translator, operation: Operation) -> None:
    if operation.argument(1, "p", 2) != 2:
        raise Unsayable("normalizes by a norm other than the Euclidean")
    x = tensor_of(operation)
    wire = t.wire(x)
    axis = short_axis(wire, t.axis(x, operation.argument(2, "dim", 1), operation))
    t.finish(operation, "l2_norm", [wire], {"dim": axis, "eps": float(operation.argument(3, "eps", 1e-12))})


RULES: dict[str, Rule] = {
    "batch_norm": _batch_norm,
    "group_norm": _group_norm,
    "instance_norm": _instance_norm,
    "layer_norm": _layer_norm,
    "rms_norm": _layer_norm,
    "normalize": _l2_norm,
}
