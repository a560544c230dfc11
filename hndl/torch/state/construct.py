"""Construct one node's module."""

from __future__ import annotations

import contextlib
from contextlib import AbstractContextManager

import torch
from torch import nn

from ...errors import Diagnostic, HNDLError
from ...graph import whereabouts
from ...operator.declaration import Operator
from ...registry import Registry
from ...solver import Node
from ...tracing.meta import CPU, META


def dtype_text(dtype: torch.dtype) -> str:
    """A dtype's name in a plan, such as `float32`."""
    return str(dtype).removeprefix("torch.")


def node_error(node: Node, code: str, message: str, remedy: str) -> HNDLError:
    """An error that points at the node's call in the config."""
    diagnostic = Diagnostic(code, message, node.span, notes=whereabouts(node.groups), help=remedy, node=node.id)
    return HNDLError.of([diagnostic])


def add_note(error: BaseException, node: Node, doing: str) -> None:
    """Say which node an exception came from, without changing its type."""
    note = f"while {doing} {node.id} ({node.op})"
    if node.span and node.span.text:
        note += f", line {node.span.line}: {node.span.text.strip()[:200]}"
    error.__notes__ = [*getattr(error, "__notes__", ()), note]  # Python 3.10 has no add_note


def injected(node: Node, operator: Operator, dtype: str, registry: Registry) -> dict[str, object]:
    """What the operator's constructor asks for besides its arguments."""
    offered = {
        "input_shapes": node.input_shapes,
        "output_shapes": node.output_shapes,
        "compute_dtype": getattr(torch, dtype),
        "registry": registry,
        **node.symbols,
    }
    return {name: offered.get(name) for name in operator.injected}


def construct(node: Node, operator: Operator, device: torch.device, dtype: str, registry: Registry) -> nn.Module:
    """The node's module, made directly on `device`. `cast` then gives it the plan's dtype."""
    try:
        # A model that is built under inference mode could never be trained.
        with _default_device(device, operator), torch.inference_mode(False):
            return operator.module(**node.args, **injected(node, operator, dtype, registry))
    except HNDLError as error:
        if error.line is not None:
            raise
        first = error.diagnostics[0]
        placed = Diagnostic(first.code, first.message, node.span, notes=first.notes, help=first.help, node=node.id)
        raise HNDLError.of([placed]) from error.__cause__
    except Exception as error:
        if device == META and "overflow" in str(error).lower():
            message = f"the parameters of {node.op} are too large to count, far past the limit max_state_bytes"
            raise node_error(node, "E_RESOURCE", message, "make its sizes smaller") from None
        add_note(error, node, "building")
        raise


def _default_device(device: torch.device, operator: Operator) -> AbstractContextManager[object]:
    """Setting a default device slows every call of PyTorch. A checkpoint makes thousands, and moves its own tensors."""
    if operator.capabilities.checkpoint and device == CPU and torch.empty(0).device == CPU:
        return contextlib.nullcontext()
    return device


def cast(module: nn.Module, operator: Operator, dtype: str) -> None:
    """Cast floating-point state, unless the constructor asked for `compute_dtype` and so has chosen its own."""
    if "compute_dtype" in operator.injected:
        return
    target = getattr(torch, dtype)
    converted: dict[torch.Tensor, torch.Tensor] = {}  # so that a shared tensor stays shared
    # Module.to would do, but it cannot convert the fake tensors that stand in for CUDA in the tests.
    for part in module.modules():
        for name, tensor in (*part._parameters.items(), *part._buffers.items()):
            if tensor is None or not tensor.is_floating_point() or tensor.dtype == target:
                continue
            if tensor not in converted:
                converted[tensor] = _converted(tensor, target, is_parameter=name in part._parameters)
            setattr(part, name, converted[tensor])


def _converted(tensor: torch.Tensor, dtype: torch.dtype, *, is_parameter: bool) -> torch.Tensor:
    with torch.inference_mode(False):
        values = tensor.detach().to(dtype)
        return nn.Parameter(values, tensor.requires_grad) if is_parameter else values
