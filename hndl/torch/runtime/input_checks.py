"""A model's checks at run time. Each combination of input shapes, dtypes and devices is checked once."""

from __future__ import annotations

import itertools
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from ...errors import HNDLError
from ...graph import Contract, Graph, Ref
from ...operator.declaration import Operator
from ...plan import ResolvedPlan
from ...plan.to_graph import call_of
from ...shapes import format_shape
from ...solver import Node, Port, solve
from ...text import listing
from ..state.construct import add_note, dtype_text, node_error
from ..state.slots import is_sharded
from .codegen import is_rechecked
from .free_axes import bind, check_conditions, concrete, free_axes
from .mask_check import check_mask

_REMEMBERED = 4096


class Guard:
    def __init__(self, plan: ResolvedPlan, operators: Sequence[Operator], lines: Mapping[int, int]) -> None:
        self.plan, self.operators, self.lines = plan, operators, lines
        self.rechecks = any(is_rechecked(node.probed, operator) for node, operator in zip(plan.nodes, operators))
        self.passed: set[Any] = set()

    def enter(self, model: Any, *inputs: Any) -> Recheck | None:
        """Refuse wrong inputs. At a new size, return what checks the probed and custom nodes on the way."""
        if torch.compiler.is_compiling():  # after a graph break, forward runs eagerly while its callees are traced
            return model._check_sizes(*inputs)
        key: Any = (model.training,) if self.rechecks else ()  # an operator may take another path in training
        try:
            for tensor in inputs:
                key += (tensor.shape, tensor.dtype, tensor.device) if isinstance(tensor, torch.Tensor) else (None,)
            if key in self.passed:
                return None
        except TypeError:  # symbolic sizes cannot be hashed
            return None
        if torch.jit.is_tracing() or any(isinstance(tensor, torch.fx.Proxy) for tensor in inputs):
            return None
        sizes = self._check_shapes(inputs)
        if not all([self._check_kind(model, port, tensor) for port, tensor in zip(self.plan.inputs, inputs)]):  # noqa: C419
            key = None  # fine under autocast, but not once it has ended
        if self.rechecks:
            return Recheck(self, key, sizes, _cast_to(model))
        self.remember(key)
        return None

    def mask(self, index: int, mask: Any) -> None:
        if not torch.compiler.is_compiling():
            check_mask(self.plan.nodes[index], mask)

    def remember(self, key: Any) -> None:
        if len(self.passed) >= _REMEMBERED:
            self.passed.clear()
        self.passed.add(key)

    def annotate(self, error: Exception) -> None:
        """Add the node and its source line to an exception that is passing through `forward`."""
        if torch.compiler.is_compiling() or not error.__traceback__:
            return
        own = error.__traceback__.tb_frame.f_globals  # a recomputed node runs in a function inside `forward`
        lines = (line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_globals is own)
        if (line := next((line for line in lines if line in self.lines), None)) is not None:
            add_note(error, self.plan.nodes[self.lines[line]], "running")

    def _check_shapes(self, inputs: Sequence[Any]) -> dict[str, int]:
        sizes: dict[str, int] = {}
        for port, tensor in zip(self.plan.inputs, inputs):
            if not isinstance(tensor, torch.Tensor):
                kind = type(tensor).__name__
                message = f"the input {port.name} must be a tensor {format_shape(port.shape)}, but is a {kind}"
                remedy = (
                    "pass named inputs with model(**inputs)"
                    if isinstance(tensor, Mapping)
                    else "convert it with torch.as_tensor"
                )
                raise HNDLError("E_RUNTIME", message, help=remedy)
            if tensor.dim() == len(port.shape):
                bind(port.shape, tensor.shape, sizes)
        for port, tensor in zip(self.plan.inputs, inputs):
            expected = concrete(port.shape, sizes)
            if tensor.dim() != len(port.shape) or 0 in tensor.shape[1:] or expected not in (None, tensor.shape):
                raise self._wrong_shape(port, tuple(tensor.shape), expected)
        if 0 not in sizes.values():
            check_conditions(self.plan, sizes)
        return sizes

    def _wrong_shape(self, port: Port, actual: tuple[int, ...], expected: tuple[int, ...] | None) -> HNDLError:
        def fits(shape: Sequence[int]) -> bool:
            return len(shape) == len(port.shape) and all(
                isinstance(a, str) or a == b for a, b in zip(port.shape, shape)
            )

        notes, name = [], port.name
        if 0 in actual[1:]:
            remedy = "no axis but the batch can be empty"
        elif fits(actual) and expected:
            notes = [
                f"{size} is {n} in an earlier axis or input"
                for size, n, m in zip(port.shape, expected, actual)
                if n != m
            ]
            remedy = "axes with the same name must have the same size"
        elif fits((1, *actual)) and not (len(actual) > 1 and fits((actual[0], 1, *actual[1:])) and actual[0] > 1):
            remedy = f"add a batch axis with {name}[None]"
        elif actual and fits((actual[0], 1, *actual[1:])):
            remedy = f"add the axis of size 1 with {name}[:, None]"
        elif len(actual) == 4 and fits((actual[0], actual[3], *actual[1:3])):
            remedy = f"put the channels first with {name}.permute(0, 3, 1, 2)"
        elif len(actual) == len(port.shape) > 2:
            remedy = "resize the input, or declare the axes that vary with names, such as H, W or T"
        else:
            remedy = "reshape the input, or build the model for this shape"
        message = f"the input {name} must be {format_shape(port.shape)}, but is {format_shape(actual)}"
        return HNDLError("E_RUNTIME", message, notes=tuple(notes), help=remedy)

    def _check_kind(self, model: Any, port: Port, tensor: torch.Tensor) -> bool:
        """Check the device and dtype against the model as it is now. False if only autocast excuses the dtype."""
        state = list(itertools.chain(nn.Module.parameters(model), nn.Module.buffers(model))) or [model._marker]
        devices = dict.fromkeys(item.device for item in state)
        # DataParallel places the inputs itself, and its replicas list no parameters.
        is_replica = getattr(model, "_is_replica", False)
        if tensor.device not in devices and not is_replica and not any(map(is_sharded, state)):
            message = f"the input {port.name} is on {tensor.device}, but the model is on {listing(list(devices))}"
            raise HNDLError("E_RUNTIME", message, help=f"move it with {port.name}.to(model.device)")
        allowed = [getattr(torch, port.dtype or "")]
        if port.dtype == self.plan.dtype:
            allowed = _cast_to(model)
            if tensor.dtype not in allowed and _autocast_takes(tensor):
                return False
        if tensor.dtype not in allowed:
            wanted, actual = dtype_text(allowed[0]), dtype_text(tensor.dtype)
            message = f"the input {port.name} must be {wanted}, but is {actual}"
            raise HNDLError("E_RUNTIME", message, help=f"convert it with {port.name}.to(torch.{wanted})")
        return True


def _cast_to(model: Any) -> list[torch.dtype]:
    """What stands for the plan's dtype in the model as it is now."""
    floats = [item.dtype for item in nn.Module.parameters(model) if item.is_floating_point()]
    if any(map(is_sharded, nn.Module.parameters(model))):  # FSDP may cast them, and move them, as it gathers them
        floats += [torch.float32, torch.bfloat16, torch.float16]
    return list(dict.fromkeys(floats or [model._marker.dtype]))


def _stand_in(tensor: torch.Tensor) -> torch.Tensor:
    """A copy that counts the writes to it, which a tensor made in inference mode does not."""
    if not torch.is_inference_mode_enabled():
        return tensor.clone()
    with torch.inference_mode(False), torch.no_grad():
        return tensor.clone()


def _autocast_takes(tensor: torch.Tensor) -> bool:
    kind = tensor.device.type
    enabled = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    return enabled and tensor.dtype in (torch.float32, torch.get_autocast_dtype(kind))


class Recheck:
    """One pass at a new size. A node's relation is run on the real sizes, and its result is held to the plan."""

    def __init__(self, guard: Guard, key: Any, sizes: dict[str, int], floats: list[torch.dtype]) -> None:
        self.guard, self.plan, self.key, self.sizes, self.floats = guard, guard.plan, key, sizes, floats
        self._lent: dict[str, tuple[torch.Tensor, int]] = {}

    @property
    def _at(self) -> str:
        return ", ".join(f"{name}={self.sizes[name]}" for name in free_axes(self.plan))

    def before(self, index: int, *inputs: torch.Tensor) -> Sequence[torch.Tensor]:
        """The tensors to go on with. A custom operator gets copies, so that a write is seen and harms nothing."""
        self._solve(index, inputs)
        if self.guard.operators[index].builtin:
            return inputs
        copies = {id(tensor): _stand_in(tensor) for tensor in inputs}
        lent = [copies[id(tensor)] for tensor in inputs]
        self._lent = {port: (copy, copy._version) for port, copy in zip(self.plan.nodes[index].inputs, lent)}
        return lent

    def _solve(self, index: int, inputs: Sequence[torch.Tensor]) -> None:
        node, operator = self.plan.nodes[index], self.guard.operators[index]
        if operator.traced or not operator.relation or 0 in self.sizes.values():
            return
        call = replace(call_of(node, operator), inputs={port: Ref(None, port) for port in node.inputs})
        shapes = {port: tuple(tensor.shape) for port, tensor in zip(node.inputs, inputs)}
        outputs: dict[str, Any] = {
            port: concrete(shape, self.sizes) or tuple(s if isinstance(s, int) else None for s in shape)
            for port, shape in node.output_shapes.items()
        }
        graph = Graph(
            Contract(shapes, node.input_dtypes, outputs, self.plan.dtype), [call], {p: Ref(node.id, p) for p in outputs}
        )
        for error in solve(graph, self.plan.registry, self.plan.limits).errors:
            misjudged = "output_shape asks" in error.message
            problem = (
                f"its output would not be the planned {format_shape(next(iter(node.output_shapes.values())))}"
                if misjudged
                else error.message
            )
            remedy = "" if misjudged else error.help
            raise node_error(
                node,
                "E_RUNTIME",
                f"{node.op} does not fit at {self._at}: {problem}",
                remedy or "use another input size",
            )

    def after(self, index: int, *outputs: Any) -> None:
        node = self.plan.nodes[index]
        for shape, tensor in zip(node.output_shapes.values(), outputs):
            if isinstance(tensor, torch.Tensor):
                bind(shape, tensor.shape, self.sizes)
                if (expected := concrete(shape, self.sizes)) == tensor.shape or (
                    not expected and tensor.dim() == len(shape)
                ):
                    continue
            actual = format_shape(tensor.shape) if isinstance(tensor, torch.Tensor) else f"a {type(tensor).__name__}"
            message = f"{node.op} returned {actual} at {self._at}, but the plan has {format_shape(shape)}"
            remedy = (
                "use another input size, or fix the size in input_shape"
                if node.probed
                else "make its forward and its declared shape agree"
            )
            raise node_error(node, "E_RUNTIME", message, remedy)
        if self._lent:
            self._check_conduct(node, outputs)
        if 0 not in self.sizes.values():
            check_conditions(self.plan, self.sizes)

    def _check_conduct(self, node: Node, outputs: Sequence[torch.Tensor]) -> None:
        lent, self._lent = self._lent, {}
        for port, (tensor, version) in lent.items():
            if tensor._version != version:
                message = f"{node.op} changes its input {port} in place, which would corrupt any other reader of it"
                remedy = (
                    "make a new tensor: write x = x + y for x += y, and drop inplace=True and methods that end in _"
                )
                raise node_error(node, "E_RUNTIME", message, remedy)
        for planned, tensor in zip(node.output_dtypes.values(), outputs):
            allowed = self.floats if planned == self.plan.dtype else [getattr(torch, planned or "")]
            followed = [given.dtype for port, (given, _) in lent.items() if node.input_dtypes[port] == planned]
            excused = allowed[0].is_floating_point and _autocast_takes(tensor)
            if tensor.dtype not in (*allowed, *followed) and not excused:
                actual = dtype_text(tensor.dtype)
                message = f"{node.op} returned {actual}, but the plan has {dtype_text(allowed[0])}"
                remedy = f"cast the result in forward, or declare the dtype in its shape, as in out[B, ...]:{actual}"
                raise node_error(node, "E_RUNTIME", message, remedy)

    def passed(self) -> None:
        self.guard.remember(self.key)
