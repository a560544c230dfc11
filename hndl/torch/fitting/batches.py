"""One batch of the user's data, in the dtypes and on the device that the model needs."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy
import torch
from torch import nn

from ...errors import HNDLError
from ...text import count, listing
from ...tracing.tensors import first_tensor
from ..example_inputs import weight_dtype
from ..model import Model, input_dtype

TARGET_KEYS = ("labels", "label", "targets", "target", "y")
"""Where a batch that is one dict has its targets."""
_TENSOR_NAMES = ("x", "input")
"""A `forward` whose first argument has such a name takes a tensor, and not a dict that holds one."""


class Batch(NamedTuple):
    inputs: Any
    """A tensor, a tuple of arguments, or a dict of keyword arguments."""
    target: Any
    size: int
    rows: list[int] | None = None
    """Its examples' places in the data, if a place is known to hold the same example in every epoch."""


def as_arguments(inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(inputs, dict):
        return (), inputs
    return inputs if isinstance(inputs, tuple) else (inputs,), {}


def call(model: Callable[..., Any], inputs: Any) -> Any:
    args, kwargs = as_arguments(inputs)
    return model(*args, **kwargs)


def split_off_target(item: object, what: str) -> tuple[Any, Any]:
    """`(x, y)`, `(a, b, y)` and `{"x": x, "labels": y}` as inputs and a target."""
    if isinstance(item, Mapping):
        key = next((key for key in TARGET_KEYS if key in item), None)
        if key is None:
            message = f"{what} has the keys {listing(list(map(str, item)), most=6)}, and none of them names the targets"
            raise HNDLError("E_ARGUMENT", message, help='call them "labels", or give a pair: (inputs, targets)')
        return {name: value for name, value in item.items() if name != key}, item[key]
    if not isinstance(item, tuple | list) or len(item) < 2:
        remedy = "give a pair, (inputs, targets); for an autoencoder that is (x, x)"
        raise HNDLError("E_ARGUMENT", f"{what} has no targets", help=remedy)
    return item[0] if len(item) == 2 else tuple(item[:-1]), item[-1]


def map_arrays(holder: Any, change: Callable[[Any], Any]) -> Any:
    """The same containers, with each tensor or array changed. A list becomes a tuple, and any mapping a dict."""
    if isinstance(holder, torch.Tensor | numpy.ndarray):
        return change(holder)
    if isinstance(holder, Mapping):
        return {name: map_arrays(item, change) for name, item in holder.items()}
    if isinstance(holder, tuple | list):
        return tuple(map_arrays(item, change) for item in holder)
    return holder


class BatchMaker:
    """Floats get the dtype of the weights, and integers become int64, unless a config says what an input takes."""

    def __init__(self, model: nn.Module, device: torch.device) -> None:
        self._model = model
        self._device = device
        self._float = weight_dtype(model)
        # Targets stay exact beside half-precision weights, since the output is widened for the loss.
        self._target_float = torch.promote_types(self._float, torch.float32)
        ports = model.plan.inputs if isinstance(model, Model) else ()
        self._ports = {port.name: input_dtype(model, port) for port in ports if isinstance(model, Model)}
        self._takes_keywords: bool | None = None
        self._takes_one_tensor = False

    def make(self, inputs: Any, target: Any, rows: list[int] | None = None) -> Batch:
        inputs = self._for_ports(inputs) if self._ports else self._for_any_module(inputs)
        first = first_tensor(inputs)
        if first is None or not first.dim():
            remedy = "give tensors or arrays with the examples along their first axis"
            raise HNDLError("E_ARGUMENT", "the inputs of a batch hold no examples", help=remedy)
        target = map_arrays(target, lambda array: self._usual(array, self._target_float))
        labels = first_tensor(target)
        size = len(labels) if labels is not None and labels.dim() else len(first)
        return Batch(inputs, target, size, rows)

    def _for_any_module(self, inputs: Any) -> Any:
        inputs = map_arrays(inputs, lambda array: self._usual(array, self._float))
        if not isinstance(inputs, dict):
            return inputs
        if self._takes_keywords is None:
            parameters = inspect.signature(self._model.forward).parameters
            takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
            self._takes_keywords = takes_any or any(name in parameters for name in inputs)
            first = next(iter(parameters), "")
            self._takes_one_tensor = first in _TENSOR_NAMES
        if self._takes_keywords:
            return inputs
        return tuple(inputs.values()) if len(inputs) == 1 and self._takes_one_tensor else (inputs,)

    def _for_ports(self, inputs: Any) -> tuple[torch.Tensor, ...]:
        names = list(self._ports)
        if isinstance(inputs, Mapping):
            if missing := [name for name in names if name not in inputs]:
                message = f"the data has no {listing(missing)}, only {listing(list(map(str, inputs)), most=6)}"
                raise HNDLError("E_ARGUMENT", message, help=f"the model's inputs are {listing(names)}")
            inputs = [inputs[name] for name in names]
        given = inputs if isinstance(inputs, tuple | list) else [inputs]
        if len(given) != len(names):
            message = f"the data has {count(len(given), 'input')}, but the model takes {listing(names)}"
            raise HNDLError("E_ARGUMENT", message, help="give (inputs, targets), with a tuple for several inputs")
        return tuple(self._for_port(name, item) for name, item in zip(names, given))

    def _for_port(self, name: str, item: object) -> torch.Tensor:
        if not isinstance(item, torch.Tensor | numpy.ndarray):
            remedy = "use a tensor or an array, or hndl.torch.preprocess for texts and images"
            raise HNDLError("E_ARGUMENT", f"the data for {name} is a {type(item).__name__}", help=remedy)
        tensor = _as_tensor(item)
        dtype = self._ports[name]
        if tensor.is_floating_point() and not dtype.is_floating_point and not torch.equal(tensor, tensor.round()):
            message = f"{name} takes whole numbers, but its data has fractions"
            raise HNDLError("E_DTYPE", message, help="check the order of the inputs")
        return tensor.to(self._device, dtype)

    def _usual(self, array: Any, float_dtype: torch.dtype) -> torch.Tensor:
        tensor = _as_tensor(array)
        if tensor.is_floating_point():
            return tensor.to(self._device, float_dtype)
        are_pixels = tensor.dtype == torch.uint8 and tensor.dim() > 3  # a module may scale those itself
        is_integer = tensor.dtype != torch.bool and not tensor.is_complex() and not are_pixels
        return tensor.to(self._device, torch.int64 if is_integer else tensor.dtype)


def _as_tensor(array: Any) -> torch.Tensor:
    if isinstance(array, torch.Tensor):
        return array.detach() if array.requires_grad else array
    # PyTorch takes only writable arrays with positive strides, in the machine's own byte order.
    return torch.from_numpy(numpy.require(array, array.dtype.newbyteorder("="), ["C", "W"]))
