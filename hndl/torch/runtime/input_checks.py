"""Check a model's inputs when it is called. Each combination of shapes, dtypes and devices is checked only once."""

from __future__ import annotations

import traceback
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling, is_dynamo_compiling

from ...errors import HNDLError
from ...operator.declaration import Operator
from ...plan import ResolvedPlan
from ...shapes import format_shape
from ...solver import Port
from ...text import listing
from ..state.construct import add_note, dtype_text
from ..state.slots import is_sharded
from .free_axes import PlannedShape, bind, check_conditions, concrete
from .mask_check import check_mask
from .node_checks import NodeChecks, is_allowed_by_autocast, needs_check

_MAX_CACHED_CALLS = 4096

_Model: TypeAlias = Any
"""A `Model`, which imports this file, with its generated `_check_sizes`."""


class Guard:
    """The checks that a model's generated `forward` calls.

    Attributes:
        passed: The signatures of the calls that have passed, so that they are not checked again.
    """

    def __init__(self, plan: ResolvedPlan, operators: Sequence[Operator], node_at_line: Mapping[int, int]) -> None:
        self.plan = plan
        self.operators = operators
        self.passed: set[Hashable] = set()
        self._node_at_line = node_at_line
        self._checks_nodes = any(map(needs_check, plan.nodes, operators))

    def enter(self, model: _Model, *inputs: object) -> NodeChecks | None:
        """Refuse wrong inputs. At a new size, return the checks for the nodes that need them, if any do.

        This runs on every call, so the path to `return None` is kept as short as it can be.
        """
        # After a graph break, `forward` runs eagerly while the functions that it calls are traced.
        if is_dynamo_compiling():
            return model._check_sizes(*inputs)
        signature: tuple[Hashable, ...] = ()
        if self._checks_nodes:  # an operator may take another path in training
            signature = (model.training,)
        for tensor in inputs:
            if not isinstance(tensor, Tensor):
                break
            signature += (tensor.shape, tensor.dtype, tensor.device)
        else:
            try:
                if signature in self.passed:
                    return None
            except TypeError:  # a tracer's symbolic sizes cannot be hashed
                return None
        return self._check_call(model, inputs, signature)

    def mask(self, index: int, mask: Tensor) -> None:
        """Check the values of a mask that the node at `index` is about to read."""
        if not is_compiling():
            check_mask(self.plan.nodes[index], mask)

    def annotate(self, error: Exception) -> None:
        """Add the node and its source line to an exception that is passing through `forward`."""
        if is_compiling() or not error.__traceback__:
            return
        # A recomputed node runs in a function inside `forward`, so every frame of the generated source counts.
        generated = error.__traceback__.tb_frame.f_globals
        for frame, line in traceback.walk_tb(error.__traceback__):
            if frame.f_globals is generated and line in self._node_at_line:
                add_note(error, self.plan.nodes[self._node_at_line[line]], "running")
                return

    def _check_call(self, model: _Model, inputs: Sequence[object], signature: Hashable) -> NodeChecks | None:
        if torch.jit.is_tracing() or any(isinstance(value, torch.fx.Proxy) for value in inputs):
            return None
        tensors = [_as_tensor(port, value) for port, value in zip(self.plan.inputs, inputs)]
        sizes = _check_shapes(self.plan, tensors)
        float_dtypes = _float_dtypes(model)
        relies_on_autocast = False
        for port, tensor in zip(self.plan.inputs, tensors):
            _check_device(model, port, tensor)
            if port.dtype != self.plan.dtype:
                _check_dtype(port, tensor, [getattr(torch, port.dtype or "")])
            elif tensor.dtype not in float_dtypes and is_allowed_by_autocast(tensor):
                relies_on_autocast = True
            else:
                _check_dtype(port, tensor, float_dtypes)

        def on_success() -> None:
            if not relies_on_autocast:  # the same call is wrong once autocast has ended
                self._remember(signature)

        if self._checks_nodes:
            return NodeChecks(self.plan, self.operators, sizes, float_dtypes, on_success)
        on_success()
        return None

    def _remember(self, signature: Hashable) -> None:
        if len(self.passed) >= _MAX_CACHED_CALLS:
            self.passed.clear()
        self.passed.add(signature)


def _as_tensor(port: Port, value: object) -> Tensor:
    if isinstance(value, Tensor):
        return value
    message = f"the input {port.name} must be a tensor {format_shape(port.shape)}, but is a {type(value).__name__}"
    if isinstance(value, Mapping):
        raise HNDLError("E_RUNTIME", message, help="pass named inputs with model(**inputs)")
    raise HNDLError("E_RUNTIME", message, help="convert it with torch.as_tensor")


def _check_shapes(plan: ResolvedPlan, tensors: Sequence[Tensor]) -> dict[str, int]:
    """Check the inputs' shapes and the plan's conditions, and return the size of each free axis."""
    sizes: dict[str, int] = {}
    for port, tensor in zip(plan.inputs, tensors):
        if tensor.dim() == len(port.shape):
            bind(port.shape, tensor.shape, sizes)

    for port, tensor in zip(plan.inputs, tensors):
        actual = tuple(tensor.shape)
        expected = concrete(port.shape, sizes)
        is_as_expected = expected is None or expected == actual
        if len(actual) != len(port.shape) or 0 in actual[1:] or not is_as_expected:
            raise _shape_error(port, actual, expected)

    has_empty_batch = 0 in sizes.values()
    if not has_empty_batch:
        check_conditions(plan, sizes)
    return sizes


def _shape_error(port: Port, actual: tuple[int, ...], expected: tuple[int, ...] | None) -> HNDLError:
    message = f"the input {port.name} must be {format_shape(port.shape)}, but is {format_shape(actual)}"
    if 0 in actual[1:]:
        return HNDLError("E_RUNTIME", message, help="no axis but the batch can be empty")
    if expected and _fits(actual, port.shape):
        notes = []
        for name, expected_size, actual_size in zip(port.shape, expected, actual):
            if expected_size != actual_size:
                notes.append(f"{name} is {expected_size} in an earlier axis or input")
        remedy = "axes with the same name must have the same size"
        return HNDLError("E_RUNTIME", message, notes=tuple(notes), help=remedy)
    return HNDLError("E_RUNTIME", message, help=_reshape_remedy(port, actual))


def _reshape_remedy(port: Port, actual: tuple[int, ...]) -> str:
    """Recognize the usual mistakes: no batch axis, no channel axis, and channels last."""
    lacks_batch = _fits((1, *actual), port.shape)
    lacks_channel = bool(actual) and _fits((actual[0], 1, *actual[1:]), port.shape)
    # Both can fit. Then the first axis is taken for a batch if it is longer than 1 and not the only axis.
    starts_with_batch = len(actual) > 1 and actual[0] > 1
    if lacks_batch and not (lacks_channel and starts_with_batch):
        return f"add a batch axis with {port.name}[None]"
    if lacks_channel:
        return f"add the axis of size 1 with {port.name}[:, None]"
    if len(actual) == 4:
        batch, height, width, channels = actual
        if _fits((batch, channels, height, width), port.shape):
            return f"put the channels first with {port.name}.permute(0, 3, 1, 2)"
    if len(actual) == len(port.shape) > 2:
        return "resize the input, or declare the axes that vary with names, such as H, W or T"
    return "reshape the input, or build the model for this shape"


def _fits(actual: Sequence[int], planned: PlannedShape) -> bool:
    """Whether the rank and the fixed sizes agree. A free axis takes any size."""
    if len(actual) != len(planned):
        return False
    return all(isinstance(size, str) or size == number for size, number in zip(planned, actual))


def _check_device(model: _Model, port: Port, tensor: Tensor) -> None:
    # DataParallel places the inputs itself, and its replicas list no parameters.
    if getattr(model, "_is_replica", False):
        return
    state = [*nn.Module.parameters(model), *nn.Module.buffers(model)] or [model._marker]
    devices = list(dict.fromkeys(item.device for item in state))
    # FSDP may move the parameters as it gathers them.
    if tensor.device not in devices and not any(map(is_sharded, state)):
        message = f"the input {port.name} is on {tensor.device}, but the model is on {listing(devices)}"
        raise HNDLError("E_RUNTIME", message, help=f"move it with {port.name}.to(model.device)")


def _check_dtype(port: Port, tensor: Tensor, allowed: Sequence[torch.dtype]) -> None:
    if tensor.dtype not in allowed:
        wanted = dtype_text(allowed[0])
        message = f"the input {port.name} must be {wanted}, but is {dtype_text(tensor.dtype)}"
        raise HNDLError("E_RUNTIME", message, help=f"convert it with {port.name}.to(torch.{wanted})")


def _float_dtypes(model: _Model) -> list[torch.dtype]:
    """The dtypes that are right wherever the plan has its own dtype. The model may have been cast since."""
    parameters = list(nn.Module.parameters(model))
    dtypes = [parameter.dtype for parameter in parameters if parameter.is_floating_point()]
    if any(map(is_sharded, parameters)):  # FSDP may cast the parameters as it gathers them
        dtypes += [torch.float32, torch.bfloat16, torch.float16]
    return list(dict.fromkeys(dtypes)) or [model._marker.dtype]
