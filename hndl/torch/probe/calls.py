"""Watch the PyTorch functions that each node calls, and measure its layers and activations."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ...caching import cached_property
from ...tracing.functions import is_inside_transform
from .measures import rms
from .statistics import widened

_LAYERS = {"linear", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"}
_DROPOUTS = {"dropout", "dropout1d", "dropout2d", "dropout3d"}
_RECTIFIERS = {"relu": 0.0, "relu6": 0.0, "hardswish": -3.0, "gelu": -3.5, "silu": -7.0, "mish": -7.0}
"""The input at and below which each gives nearly 0, and has a slope under 0.006."""
_SLOPED = {
    "tanh": (-2.2, 2.2),
    "sigmoid": (-4.4, 4.4),
    "hardsigmoid": (-3.0, 3.0),
    "elu": (-3.0, math.inf),
    "selu": (-3.0, math.inf),
    "softplus": (-4.4, math.inf),
}
"""The inputs between which each has more than about a twentieth of its steepest slope."""
ACTIVATIONS = {*_RECTIFIERS, *_SLOPED, "clamp", "softmax", "log_softmax"}


@dataclass
class LayerCall:
    """A linear map or a convolution. `matrix` is the weight that it computed with, as one row for each unit."""

    function: str
    matrix: torch.Tensor
    kernel: tuple[int, ...] = ()
    groups: int = 1

    @property
    def inputs(self) -> int:
        """The features or channels that a unit reads."""
        return self.matrix.shape[1] // math.prod(self.kernel)

    @cached_property
    def gain(self) -> float:
        """By how much it multiplies the size of its input. PyTorch's default gives 0.58, and Kaiming's 1.41."""
        return rms(self.matrix) * math.sqrt(self.matrix.shape[1])


@dataclass
class ActivationCall:
    """`off` is the share of values in a rectifier's flat part, and `flat` of those in any other flat part."""

    function: str
    units: int
    values_per_unit: int
    dead_units: int = 0
    off: float = 0.0
    flat: float = 0.0
    is_result: bool = False
    """Whether the node returns what it gave."""


@dataclass
class Calls:
    """What one node did."""

    layers: list[LayerCall] = field(default_factory=list)
    activations: list[ActivationCall] = field(default_factory=list)
    dropout: float = 0.0


def function_name(function: Any) -> str:
    """One name for a function, its method, its operator and its in-place form. A property goes by its own name."""
    name = getattr(function, "__name__", "")
    if name == "__get__":
        name = getattr(function.__self__, "__name__", "")
    return name.strip("_")


def argument(args: tuple[Any, ...], kwargs: dict[str, Any], position: int, name: str, default: Any = None) -> Any:
    return args[position] if position < len(args) else kwargs.get(name, default)


class CallWatcher(TorchFunctionMode):
    """Fills in `calls`, which the caller sets for each node. It acts on its own thread only."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: Calls | None = None
        self._last_activation: tuple[ActivationCall, torch.Tensor] | None = None
        self._features_last = False

    def finish(self, result: Any) -> None:
        """Stop measuring, since the node has returned."""
        if self._last_activation and self._last_activation[1] is result:
            self._last_activation[0].is_result = True
        self.calls = None
        self._last_activation = None

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.calls is None or torch.compiler.is_compiling():
            return func(*args, **kwargs)
        name = function_name(func)
        if name == "hardtanh" and _limits(args, kwargs) == (0, 6):  # what nn.ReLU6 calls
            name = "relu6"
        x = argument(args, kwargs, 0, "input")
        if name in _LAYERS and _can_measure(x):
            self.calls.layers.append(_layer(name, args, kwargs))
            self._features_last = name == "linear"
        elif name in _DROPOUTS:
            self.calls.dropout = max(self.calls.dropout, argument(args, kwargs, 1, "p", 0.5))
        elif name in ACTIVATIONS and _can_measure(x):
            activation = self._activation(name, widened(x), args, kwargs)  # first, since it may work in place
            self.calls.activations.append(activation)
            result = func(*args, **kwargs)
            self._last_activation = (activation, result)
            return result
        return func(*args, **kwargs)

    def _activation(self, name: str, x: torch.Tensor, args: Any, kwargs: dict[str, Any]) -> ActivationCall:
        axis = -1 if self._features_last else 1
        by_unit = x.movedim(axis, 0).flatten(1)
        activation = ActivationCall(name, units=len(by_unit), values_per_unit=by_unit.shape[1])
        if name == "softmax":
            dim = argument(args, kwargs, 1, "dim")
            if isinstance(dim, int) and x.shape[dim] > 1:
                activation.flat = _share(x.softmax(dim).amax(dim) > 0.99)
            return activation

        off_below = _RECTIFIERS.get(name)
        low, high = _SLOPED.get(name, (-math.inf, math.inf))
        if name == "clamp":
            low = _bound(argument(args, kwargs, 1, "min"), -math.inf)
            high = _bound(argument(args, kwargs, 2, "max"), math.inf)
            if low == 0:  # a ReLU with a ceiling
                off_below = 0.0
                low = -math.inf
        activation.flat = _share((by_unit < low) | (by_unit > high))
        if off_below is not None:
            activation.dead_units = int((by_unit <= off_below).all(1).sum())
            # Exact zeros are left out: they come from sparse inputs and padding.
            activation.off = int((by_unit < off_below).sum()) / max(int(by_unit.count_nonzero()), 1)
        return activation


def _can_measure(x: Any) -> bool:
    if type(x) is not torch.Tensor or x.layout != torch.strided or x.is_nested:
        return False
    if is_inside_transform(x):
        return False
    return x.is_floating_point() and x.dim() > 1 and x.numel() > 0


def _layer(name: str, args: Any, kwargs: dict[str, Any]) -> LayerCall:
    weight = argument(args, kwargs, 1, "weight").detach()
    if name == "linear":
        return LayerCall(name, torch.atleast_2d(weight))
    groups = argument(args, kwargs, 6, "groups", 1)
    if "transpose" in name:  # its weight is [in, out / groups, ...]
        weight = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    return LayerCall(name, weight.flatten(1), tuple(weight.shape[2:]), groups)


def _limits(args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """The bounds of a call of `hardtanh`."""
    return argument(args, kwargs, 1, "min_val"), argument(args, kwargs, 2, "max_val")


def _bound(value: Any, default: float) -> float:
    return value if isinstance(value, int | float) else default


def _share(flags: torch.Tensor) -> float:
    return int(flags.sum()) / flags.numel()
