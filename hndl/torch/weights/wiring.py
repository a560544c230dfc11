"""Watch a forward pass, and note how each weight is used: after which others, which way round, and what for.

It reads ATen's operations, so it sees the same whichever classes and functions a module is written with.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves

from ...isolation.modes import DispatchMode
from .lifetimes import Lifetimes
from .origins import ACTIVATIONS, Origin, followed, give_role, projected
from .uses import DECONVOLUTION, PROJECTION, Part, Use
from .words import ATTENTION_ROLES, GATE, KEY, QUERY, UP, VALUE

_PRODUCTS = {"mm": (0, 1), "bmm": (0, 1), "addmm": (1, 2), "baddbmm": (1, 2)}
"""The positions of the two matrices."""
_JOINS = ("cat", "stack")
_ADDITIVE = ("add", "sub", "where", "copy", "index_put", "masked_fill", *_JOINS)
_ORDERED = ("sub", "div", *_JOINS)
_TURNS = ("t", "transpose", "permute")
_SOFTMAXES = ("softmax", "safe_softmax")
_SETTINGS = ("stride", "dilation", "eps")


class Weight(NamedTuple):
    """A value that is made from one layer's weight and from constants."""

    layer: str
    is_buffer: bool
    gain: float = 1.0
    offset: float = 0.0
    is_flipped: bool = False
    """Whether a copy has put it in memory the other way round than it is stored."""


@dataclass(frozen=True)
class Flow:
    """What is known of where a tensor comes from."""

    after: int = 0
    """As in `Use`."""
    inputs: frozenset[int] = frozenset()
    weight: Weight | None = None
    origin: Origin | None = None
    factors: tuple[Origin | None, Origin | None] | None = None
    """For a product of two activations, which may turn out to be attention's scores: where each comes from."""
    is_attention: bool = False
    """Whether it is the softmax of such scores."""
    parts: tuple[Part, ...] = ()
    """Those of the last concatenation on its way, if no projection has come since."""


class Operand(NamedTuple):
    tensor: torch.Tensor
    flow: Flow
    position: int
    """Among the operation's tensors."""


class Wiring(DispatchMode):
    """Name the weights and the inputs, run the module inside this mode, and call `finish`."""

    def __init__(self) -> None:
        super().__init__()
        self._uses: dict[str, dict[object, Use]] = {}
        """By layer, and then by the rows that were used."""
        self._steps: dict[Use, int] = {}
        self._lifetimes = Lifetimes()
        self._flows: dict[int, tuple[torch.Tensor, Flow]] = {}
        """By a tensor's id. The tensor is held so that the id stays its own."""

    def add_weight(self, tensor: torch.Tensor, layer: str, *, is_buffer: bool) -> None:
        self._set(tensor, Flow(weight=Weight(layer, is_buffer)))

    def add_input(self, tensor: torch.Tensor, position: int) -> None:
        self._set(tensor, Flow(inputs=frozenset([position])))

    def finish(self) -> dict[str, tuple[Use, ...]]:
        """The uses, by layer."""
        for use, alive in zip(self._steps, self._lifetimes.fewest_alive(list(self._steps.values()))):
            use.alive = alive
        return {layer: tuple(uses.values()) for layer, uses in self._uses.items()}

    def _set(self, tensor: torch.Tensor, flow: Flow) -> None:
        self._flows[id(tensor)] = (tensor, flow)

    def _flow(self, tensor: object) -> Flow:
        return self._flows[id(tensor)][1] if id(tensor) in self._flows else Flow()

    def __torch_dispatch__(self, func: OpOverload, types: object, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        name = func.overloadpacket.__name__.strip("_")
        if name.endswith("_like") or name.startswith("new_"):  # these read only a shape
            return result
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        operands = [
            Operand(tensor, self._flow(tensor), position)
            for position, tensor in enumerate(tensors)
            if id(tensor) in self._flows
        ]
        outputs = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        if not operands or not outputs:
            return result

        flow = self._combined(func, name, args, operands, outputs[0])
        for index, output in enumerate(outputs):
            carried = flow
            if flow.origin and name not in _PRODUCTS and name != "convolution":
                carried = replace(flow, origin=followed(flow.origin, func, args, output, index))
            self._set(output, carried)
        self._lifetimes.record(map(id, tensors), map(id, outputs if flow.after else ()))
        base = outputs[0]._base
        if func._schema.is_mutable and base is not None:  # as in `whole[:, 0] = part`
            before = self._flow(base)
            self._set(base, Flow(before.after | flow.after, before.inputs | flow.inputs))
        return result

    def _combined(
        self, func: OpOverload, name: str, args: Sequence[Any], operands: Sequence[Operand], output: torch.Tensor
    ) -> Flow:
        weights = [operand for operand in operands if operand.flow.weight]
        data = [operand for operand in operands if not operand.flow.weight]
        flow = Flow(
            after=_union([operand.flow.after for operand in data]),
            inputs=frozenset().union(*(operand.flow.inputs for operand in data)),
            parts=self._parts(*args) if name == "cat" else _carried_parts(data),
        )
        matrix = self._weight_of_projection(name, args)
        if matrix is not None:
            others = [operand for operand in weights if operand.flow.weight != self._flow(args[matrix]).weight]
            for operand in others:  # learned queries, for example
                flow = replace(flow, after=flow.after | _bit(self._use(operand, Flow(), is_added=True)))
            return self._project(func, name, args, matrix, flow, output)
        if not data and len({operand.flow.weight.layer for operand in weights if operand.flow.weight}) == 1:
            return Flow(weight=_changed(weights[0], name, args, output))

        is_attention = name.startswith("scaled_dot_product")
        is_added = name in _ADDITIVE or is_attention
        uses = [self._use(operand, flow, is_added=is_added) for operand in weights]
        flow = replace(flow, after=flow.after | _union([_bit(use) for use in uses]))
        for operand, use in zip(weights, uses):
            if name == "addcmul" and args[0] is args[1]:  # x + x * weight
                use.offset = 1.0
            use.settings = use.settings or _settings(func, args)
            if name in _JOINS:
                use.marks.add(f"{name} {operand.position}")

        if is_attention:
            for role, tensor in zip(ATTENTION_ROLES, args):
                give_role(self._flow(tensor).origin, role, head_width=tensor.shape[-1])
            return replace(flow, parts=())
        if name in _PRODUCTS:
            return self._multiply(replace(flow, parts=()), *(args[position] for position in _PRODUCTS[name]))
        factors = next((operand.flow.factors for operand in data if operand.flow.factors), None)
        if name in _SOFTMAXES and factors:
            # The scores are summed over the keys. The second factor's axis is the one that is contiguous.
            roles = (QUERY, KEY) if args[0].stride(args[1]) == 1 else (KEY, QUERY)
            for origin, role in zip(factors, roles):
                give_role(origin, role)
            return replace(flow, is_attention=True)
        return replace(
            flow,
            origin=_one_origin(name, data, uses),
            factors=factors,
            is_attention=any(operand.flow.is_attention for operand in data),
        )

    def _parts(self, tensors: Sequence[torch.Tensor], axis: int = 0) -> tuple[Part, ...]:
        """The parts of a concatenation. One that is itself a concatenation counts as its own parts."""
        parts: list[Part] = []
        for tensor in tensors:
            if not tensor.numel():  # PyTorch lets it have any rank
                continue
            flow = self._flow(tensor)
            size = tensor.shape[axis]
            parts += _parts_of_size(flow, size) or [Part(size, flow.after, flow.inputs)]
        return tuple(parts)

    def _weight_of_projection(self, name: str, args: Sequence[Any]) -> int | None:
        """The position of the weight, if this is a matrix product or a convolution with one."""
        positions = (1,) if name == "convolution" else _PRODUCTS.get(name, ())[::-1]
        return next((position for position in positions if self._flow(args[position]).weight), None)

    def _project(
        self, func: OpOverload, name: str, args: Sequence[Any], position: int, flow: Flow, output: torch.Tensor
    ) -> Flow:
        matrix = args[position]
        weight = self._flow(matrix).weight
        assert weight
        if name == "convolution":
            axis = 1
            transposed = (matrix.stride(0) < matrix.stride(1)) != weight.is_flipped
            operation = DECONVOLUTION if args[6] else PROJECTION
            first_row = 0
            features = args[0].shape[1]
        else:
            axis = -1 if position == _PRODUCTS[name][1] else -2
            summed_axis = -2 if axis == -1 else -1
            transposed = (matrix.stride(summed_axis) != 1) != weight.is_flipped
            operation = PROJECTION
            first_row = matrix.storage_offset() // max(matrix.stride(axis), 1)
            features = matrix.shape[summed_axis]

        uses = self._uses.setdefault(weight.layer, {})
        rows = (first_row, output.shape[axis])
        if rows not in uses:
            use = uses[rows] = self._new_use(weight, flow)
            use.operation = operation
            use.transposed = transposed
            use.gain = weight.gain
            use.settings = _settings(func, args)
            use.parts = _parts_of_size(flow, features)
        origin = projected(uses[rows], output, axis, first_row)
        return replace(flow, after=flow.after | _bit(uses[rows]), origin=origin, parts=())

    def _use(self, operand: Operand, flow: Flow, *, is_added: bool) -> Use:
        """The use of a weight in anything but a projection. One that is only added does not read the data."""
        weight = operand.flow.weight
        assert weight
        uses = self._uses.setdefault(weight.layer, {})
        if not uses:
            use = uses[None] = self._new_use(weight, Flow() if is_added else flow)
            use.is_added = is_added
            use.offset = 0.0 if is_added else weight.offset
            use.parts = _parts_of_size(flow, operand.tensor.numel())
        return next(iter(uses.values()))

    def _new_use(self, weight: Weight, flow: Flow) -> Use:
        use = Use(len(self._steps), flow.after, is_buffer=weight.is_buffer)
        self._steps[use] = self._lifetimes.step
        if not flow.after:
            use.marks = {f"input {position}" for position in flow.inputs}
        return use

    def _multiply(self, flow: Flow, left: torch.Tensor, right: torch.Tensor) -> Flow:
        """A matrix product of two activations: attention's scores, or its sum of values."""
        first = self._flow(left)
        second = self._flow(right)
        if first.is_attention:
            give_role(second.origin, VALUE, head_width=right.shape[-1])
        elif second.is_attention:
            give_role(first.origin, VALUE, head_width=left.shape[-2])
        else:
            return replace(flow, factors=(first.origin, second.origin))
        return flow


def _carried_parts(data: Sequence[Operand]) -> tuple[Part, ...]:
    return next((operand.flow.parts for operand in data if operand.flow.parts), ())


def _parts_of_size(flow: Flow, size: int) -> tuple[Part, ...]:
    """The parts, if they add up to `size`. If they do not, they were joined on another axis, such as the tokens'."""
    return flow.parts if sum(part.size for part in flow.parts) == size else ()


def _one_origin(name: str, data: Sequence[Operand], passed: Sequence[Use]) -> Origin | None:
    """The projection that all of the data comes from, if there is one. On the way, note what happens to each."""
    active = [operand for operand in data if operand.flow.after]
    origins = [operand.flow.origin for operand in active if operand.flow.origin]
    is_one_value = len({(origin.use, origin.labels) for origin in origins}) == 1 and len(origins) == len(active)
    is_one_use = len({origin.use for origin in origins}) == 1 and len(origins) == len(active)

    if name == "mul" and len(origins) == 2 and not is_one_value and origins[0].is_activated != origins[1].is_activated:
        for origin in origins:
            give_role(origin, GATE if origin.is_activated else UP)
        return None
    for operand in active:
        if operand.flow.origin and name in _ORDERED and not is_one_use:
            operand.flow.origin.use.marks.add(f"{name} {operand.position}")
    if not is_one_use:
        return None

    first = origins[0]
    if name in ACTIVATIONS:
        first.use.marks.add(name)
    return Origin(
        use=first.use,
        labels=tuple(dict.fromkeys(labels for origin in origins for labels in origin.labels)),
        shape=first.shape if is_one_value and all(origin.shape for origin in origins) else None,
        is_activated=name in ACTIVATIONS or any(origin.is_activated for origin in origins),
        passed=frozenset(passed).union(*(origin.passed for origin in origins)) - {first.use},
    )


def _changed(operand: Operand, name: str, args: Sequence[Any], output: torch.Tensor) -> Weight | None:
    """A weight after an operation with constants."""
    weight = operand.flow.weight
    is_copy = name not in _TURNS and output.dim() > 1 and output.shape == operand.tensor.shape
    if weight and is_copy and (output.stride(-1) == 1) != (operand.tensor.stride(-1) == 1):
        weight = weight._replace(is_flipped=not weight.is_flipped)
    number = args[1] if len(args) == 2 else None
    if weight is None or not isinstance(number, int | float):
        return weight
    if name == "add":
        return weight._replace(offset=weight.offset + number)
    if name == "mul":
        return weight._replace(gain=weight.gain * number)
    if name == "div" and number:
        return weight._replace(gain=weight.gain / number)
    return weight


def _settings(func: OpOverload, args: Sequence[Any]) -> dict[str, object]:
    given = {argument.name: value for argument, value in zip(func._schema.arguments, args)}
    settings = {name: given[name] for name in _SETTINGS if name in given}
    # A list of equal sizes means the same as one number.
    return {
        name: value[0] if isinstance(value, list) and len(set(value)) == 1 else value
        for name, value in settings.items()
    }


def _bit(use: Use) -> int:
    return 1 << use.position


def _union(masks: Sequence[int]) -> int:
    union = 0
    for mask in masks:
        union |= mask
    return union
