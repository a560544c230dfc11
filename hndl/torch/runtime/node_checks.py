"""Check single nodes against the plan, on a model's first call at each new size."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from ...graph import Contract, Graph, Ref
from ...operator.declaration import Operator
from ...plan import ResolvedPlan
from ...plan.to_graph import call_of
from ...shapes import format_shape
from ...solver import Node, solve
from ...values import FrozenDict
from ..state.construct import dtype_text, node_error
from .free_axes import PlannedShape, bind, check_conditions, concrete, format_sizes, free_axes


def needs_check(node: Node, operator: Operator) -> bool:
    """Whether a node's planned shapes are unproven: found by trying sample sizes, or declared without a promise."""
    return node.probed or not operator.capabilities.exact_outputs


def is_allowed_by_autocast(tensor: Tensor) -> bool:
    """Whether autocast is on for the tensor's device, and converts from or to the tensor's dtype."""
    device_type = tensor.device.type
    if not torch.amp.is_autocast_available(device_type) or not torch.is_autocast_enabled(device_type):
        return False
    return tensor.dtype in (torch.float32, torch.get_autocast_dtype(device_type))


class _InputCopy(NamedTuple):
    """A copy that a node gets in place of its input, with PyTorch's count of the writes to it at that time."""

    tensor: Tensor
    version: int


class NodeChecks:
    """The checks of one forward pass. `forward` calls `before` and `after` around each node that `needs_check`."""

    def __init__(
        self,
        plan: ResolvedPlan,
        operators: Sequence[Operator],
        sizes: dict[str, int],
        float_dtypes: list[torch.dtype],
        on_success: Callable[[], None],
    ) -> None:
        """
        Args:
            plan: The model's plan.
            operators: The operator of each node.
            sizes: The sizes of the free axes in this call. Those that a node's output shows are added.
            float_dtypes: What stands for the plan's dtype in the model as it is now.
            on_success: Called when every node has passed.
        """
        self._plan = plan
        self._operators = operators
        self._sizes = sizes
        self._float_dtypes = float_dtypes
        self._on_success = on_success
        self._input_copies: dict[str, _InputCopy] = {}

    def before(self, index: int, *inputs: Tensor) -> Sequence[Tensor]:
        """Check that the node accepts these shapes, and return the tensors to pass to it.

        An operator that makes no promises gets copies, so that a write to an input is seen and harms nothing.
        """
        node = self._plan.nodes[index]
        operator = self._operators[index]
        if operator.relation and not operator.traced and not self._has_empty_axis():
            self._check_relation(node, operator, inputs)
        if operator.capabilities.exact_outputs:
            return inputs
        # A tensor that goes to two ports is still one tensor.
        copy_of = {id(tensor): _versioned_copy(tensor) for tensor in inputs}
        copies = [copy_of[id(tensor)] for tensor in inputs]
        self._input_copies = {port: _InputCopy(copy, copy._version) for port, copy in zip(node.inputs, copies)}
        return copies

    def after(self, index: int, *outputs: Tensor) -> None:
        """Check what the node returned, and that it left its inputs alone."""
        node = self._plan.nodes[index]
        for shape, output in zip(node.output_shapes.values(), outputs):
            self._check_output_shape(node, shape, output)
        if self._input_copies:
            self._check_inputs_unchanged(node)
            self._check_output_dtypes(node, outputs)
            self._input_copies = {}
        if not self._has_empty_axis():
            check_conditions(self._plan, self._sizes)

    def passed(self) -> None:
        """`forward` calls this after the last node."""
        self._on_success()

    def _has_empty_axis(self) -> bool:
        return 0 in self._sizes.values()

    def _input_sizes(self) -> str:
        return format_sizes({name: self._sizes[name] for name in free_axes(self._plan)})

    def _check_relation(self, node: Node, operator: Operator, inputs: Sequence[Tensor]) -> None:
        """Solve a network of this one node, with the actual input shapes and the planned output shapes."""
        input_shapes = {port: tuple(tensor.shape) for port, tensor in zip(node.inputs, inputs)}
        output_shapes = {port: self._known_sizes(shape) for port, shape in node.output_shapes.items()}
        contract = Contract(input_shapes, node.input_dtypes, output_shapes, self._plan.dtype)
        call = replace(call_of(node, operator), inputs=FrozenDict({port: Ref(None, port) for port in node.inputs}))
        graph = Graph(contract, [call], {port: Ref(node.id, port) for port in output_shapes})
        errors = solve(graph, self._plan.registry, self._plan.limits).errors
        if not errors:
            return

        problem = errors[0].message
        remedy = errors[0].help
        if "output_shape asks" in problem:  # the user wrote no such output_shape: it is the one made up above
            planned = next(iter(node.output_shapes.values()))
            problem = f"its output would not be the planned {format_shape(planned)}"
            remedy = ""
        message = f"{node.op} does not fit at {self._input_sizes()}: {problem}"
        raise node_error(node, "E_RUNTIME", message, remedy or "use another input size")

    def _known_sizes(self, shape: PlannedShape) -> tuple[int | None, ...]:
        """The shape in numbers. If it has an axis that only running the node will show, only its fixed sizes."""
        if numbers := concrete(shape, self._sizes):
            return numbers
        return tuple(size if isinstance(size, int) else None for size in shape)

    def _check_output_shape(self, node: Node, planned: PlannedShape, output: object) -> None:
        if isinstance(output, Tensor):
            bind(planned, output.shape, self._sizes)
            expected = concrete(planned, self._sizes)
            if expected == output.shape or (expected is None and output.dim() == len(planned)):
                return
            actual = format_shape(output.shape)
        else:
            actual = f"a {type(output).__name__}"
        message = f"{node.op} returned {actual} at {self._input_sizes()}, but the plan has {format_shape(planned)}"
        if node.probed:
            raise node_error(node, "E_RUNTIME", message, "use another input size, or fix the size in input_shape")
        raise node_error(node, "E_RUNTIME", message, "make its forward and its declared shape agree")

    def _check_inputs_unchanged(self, node: Node) -> None:
        for port, copy in self._input_copies.items():
            if copy.tensor._version != copy.version:
                message = f"{node.op} changes its input {port} in place, which would corrupt any other reader of it"
                remedy = "make a new tensor: write x = x + y for x += y, and drop inplace=True and methods ending in _"
                raise node_error(node, "E_RUNTIME", message, remedy)

    def _check_output_dtypes(self, node: Node, outputs: Sequence[Tensor]) -> None:
        for planned, output in zip(node.output_dtypes.values(), outputs):
            allowed = self._float_dtypes if planned == self._plan.dtype else [getattr(torch, planned or "")]
            if output.dtype in allowed or output.dtype in self._dtypes_of_inputs(node, planned):
                continue
            if allowed[0].is_floating_point and is_allowed_by_autocast(output):
                continue
            actual = dtype_text(output.dtype)
            message = f"{node.op} returned {actual}, but the plan has {dtype_text(allowed[0])}"
            remedy = f"cast the result in forward, or declare the dtype in its shape, as in out[B, ...]:{actual}"
            raise node_error(node, "E_RUNTIME", message, remedy)

    def _dtypes_of_inputs(self, node: Node, planned: str | None) -> list[torch.dtype]:
        """The actual dtypes of the inputs that were planned as `planned`. To keep an input's dtype is never wrong."""
        return [copy.tensor.dtype for port, copy in self._input_copies.items() if node.input_dtypes[port] == planned]


def _versioned_copy(tensor: Tensor) -> Tensor:
    """A copy that counts the writes to it, which a tensor made in inference mode does not."""
    if not torch.is_inference_mode_enabled():
        return tensor.clone()
    with torch.inference_mode(False), torch.no_grad():
        return tensor.clone()
