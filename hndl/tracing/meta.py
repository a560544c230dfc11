"""Run a module without values: on the meta device, or on fake tensors, which also claim a real device."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import nn
from torch._ops import OpOverload
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from ..isolation.modes import DispatchMode, FakeTensors

META = torch.device("meta")
CPU = torch.device("cpu")

Copied = TypeVar("Copied", nn.Module, dict[str, nn.Module])


def meta_copy(model: nn.Module) -> nn.Module:
    """A copy on the meta device, which can be cast, hooked and put in eval mode without changing `model`.

    >>> layer = nn.Linear(4, 2)
    >>> meta_copy(layer).weight.is_meta, layer.weight.is_meta
    (True, False)
    """
    return to_meta(shallow_copy(model))


def shallow_copy(model: nn.Module) -> nn.Module:
    """New modules that hold the same tensors."""
    # Not deepcopy, which would copy the weights and fail on an attribute such as a lock.
    copies = {module: _shallow_copy(module) for module in model.modules()}
    for module, copied in copies.items():
        for name, child in module._modules.items():
            if child is not None:
                copied._modules[name] = copies[child]
    return copies[model]


def _shallow_copy(module: nn.Module) -> nn.Module:
    """A module with the same attributes, but its own containers for parameters, children, hooks and the like."""
    copied = object.__new__(type(module))  # fx.GraphModule's own __new__ makes a class without `forward`
    for name, value in vars(module).items():
        is_container = isinstance(value, dict | set | list)
        vars(copied)[name] = copy.copy(value) if is_container else value
    return copied


def full_copy(value: Copied) -> Copied:
    """`copy.deepcopy` of a module or a dict of modules. It would refuse the weight that `weight_norm` computes."""
    roots = value.values() if isinstance(value, dict) else [value]
    attributes = [item for root in roots for module in root.modules() for item in vars(module).values()]
    computed = [item for item in attributes if isinstance(item, torch.Tensor) and not item.is_leaf]
    return copy.deepcopy(value, {id(tensor): tensor.detach().clone() for tensor in computed})


def to_meta(model: nn.Module) -> nn.Module:
    """Move all of a module's tensors to the meta device, in place."""
    return replace_tensors(model, lambda tensor: tensor.to(META))


def fake_weights(model: nn.Module) -> None:
    """Replace a module's tensors by fake ones on the CPU, in place, so that it can take real inputs."""
    with FakeTensors(allow_non_fake_inputs=True):
        replace_tensors(model, lambda tensor: torch.empty(tensor.shape, dtype=tensor.dtype, device=CPU))


def replace_tensors(model: nn.Module, make: Callable[[torch.Tensor], torch.Tensor]) -> nn.Module:
    """Replace each tensor of a module by `make(tensor)`, in place.

    Unlike `Module.to`, this keeps shared parameters shared, and reaches tensors that are plain attributes.
    """
    replacements: dict[torch.Tensor, torch.Tensor] = {}  # tensors hash by identity

    def replacement(old: torch.Tensor) -> torch.Tensor:
        if old not in replacements:
            new = make(old)
            if new is not old and isinstance(old, nn.Parameter):
                new = nn.Parameter(new, old.requires_grad)
            replacements[old] = new
        return replacements[old]

    for module in model.modules():
        holders: list[dict[str, Any]] = [module._parameters, module._buffers, vars(module)]
        for holder in holders:
            for name, value in holder.items():
                if isinstance(value, torch.Tensor):
                    holder[name] = replacement(value)
    return model


@contextlib.contextmanager
def without_values(fake: bool) -> Iterator[None]:
    """Make new tensors on the meta device. With `fake` they are fake too, so transformers skips checking values."""
    with contextlib.ExitStack() as modes:
        if fake:
            modes.enter_context(FakeTensors(allow_non_fake_inputs=True))
        modes.enter_context(META)
        yield


class Insulated(DispatchMode):
    """Gives each operation copies on `device` of the tensors from before, so that it cannot write to those.

    A function may close over tensors and modules, which no one can list beforehand. What it makes from nothing, such as
    a table of positions, stays real until it meets another tensor, because it may keep that in a cache.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device
        self._own: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        """By its id: a tensor, which is held so that the id stays its own, and what stands for it."""

    def __torch_dispatch__(self, func: OpOverload, types: object, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        is_literal = func is torch.ops.aten.lift_fresh.default
        if not is_literal and not all(map(self._is_new_and_real, tensors)):
            args, kwargs = tree_map_only(torch.Tensor, self._stand_in, (args, kwargs))
        result = func(*args, **kwargs)
        for made in tree_leaves(result):
            if isinstance(made, torch.Tensor):
                self._own.setdefault(id(made), (made, made))
        return result

    def _stand_in(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_meta:
            return tensor
        if id(tensor) not in self._own:
            self._own[id(tensor)] = (tensor, tensor.to(self._device, copy=True))
        stand_in = self._own[id(tensor)][1]
        return stand_in.to(META) if self._device == META else stand_in

    def _is_new_and_real(self, tensor: torch.Tensor) -> bool:
        return not tensor.is_meta and id(tensor) in self._own and self._own[id(tensor)][1] is tensor


class Uninitialized(TorchFunctionMode):
    """Skips the functions of `nn.init`. On the meta device they change nothing, but take most of a layer's time."""

    def __torch_function__(self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__module__", None) == nn.init.__name__:
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs)


class RealMasks(DispatchMode):
    """Lets a real boolean mask index a fake tensor, by turning it into the positions that it picks."""

    def __torch_dispatch__(self, func: OpOverload, types: object, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.aten.index.Tensor:
            tensor, indices = args
            args = (tensor, masks_as_positions(indices))
        return func(*args, **(kwargs or {}))


def masks_as_positions(indices: Sequence[torch.Tensor | None]) -> list[torch.Tensor | None]:
    """The indices, with the positions that each real boolean mask picks in its place."""
    positions: list[torch.Tensor | None] = []
    for index in indices:
        if type(index) is torch.Tensor and index.dtype == torch.bool and not index.is_meta:
            positions += index.nonzero(as_tuple=True)
        else:
            positions.append(index)
    return positions


class PlainAttention(TorchFunctionMode):
    """Runs attention as two matrix products, as the meta device does. The CPU's fused kernel hides its MACs."""

    def __torch_function__(self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is F.scaled_dot_product_attention:
            output, _weights = torch.ops.aten._scaled_dot_product_attention_math(*args, **kwargs)
            return output
        return func(*args, **kwargs)
