"""Turn what a user passes as a module's inputs, tensors or shapes, into tensors of any batch size."""

from __future__ import annotations

import copy
import numbers
import re
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import nn

from ..errors import HNDLError
from ..language.contract import split_shape
from ..text import shorten
from ..values import brief, dtype_name

BATCH = "B"
"""The name of the batch axis, unless a shape gives it another."""

_NAMED_BATCH_SIZE = 2
"""At a batch of 1, broadcasting hides mistakes and batch normalization cannot train."""

# The size of any other named axis, by the rank of the input: images, volumes, and anything else.
_TYPICAL_SIZE_BY_RANK = {4: 224, 5: 32}
_TYPICAL_LENGTH = 128

_LARGEST_SIZE = 2**40
_OPEN_BATCH = (None, -1, "?", "None")
_SHAPE_FORM = 'a shape is like ("B", 3, 224, 224), (1, 3, 224, 224) or "B,128:int64"'


@dataclass(frozen=True, eq=False)
class ExampleTensor:
    """One tensor among the inputs."""

    shape: tuple[int | str, ...]
    """It has a name for each free axis."""
    dtype: torch.dtype | None = None
    """`None` stands for the dtype of the module's weights."""
    given: torch.Tensor | None = field(default=None, repr=False)
    """The caller's tensor, unless it gave a shape."""
    has_padding: bool = False
    """Whether a trace takes it for a mask that hides the last token. Libraries drop a mask that hides nothing."""

    def sized(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(sizes[size] if isinstance(size, str) else size for size in self.shape)


@dataclass(frozen=True, eq=False)
class ExampleInputs:
    """A module's arguments, with an `ExampleTensor` in place of each tensor or shape. `read_inputs` makes one."""

    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    sizes: Mapping[str, int]
    """The size of each free axis: as it was given, or else a usual one."""
    batch: str | None
    """The name of the batch axis, if there is one."""
    batch_is_named: bool
    """Whether the caller named the batch, and so claims that any size works. Otherwise it is the first axis given."""

    @property
    def tensors(self) -> list[ExampleTensor]:
        return list(_examples_in((self.args, self.kwargs)))

    @property
    def has_values(self) -> bool:
        """Whether the caller gave every tensor with its values."""
        return all(each.given is not None and not each.given.is_meta for each in self.tensors)

    def make(
        self, sizes: Mapping[str, int] | None = None, device: torch.device | str | None = None, seed: int = 0
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """New tensors to call the module with, as `args, kwargs`. The global random state is not used.

        A shape is filled with normal noise, with 0 and 1 for integers, or with `True`. A given tensor is copied, and
        its examples are repeated or cut to reach another batch size.

        Args:
            sizes: Sizes for some free axes, in place of those in `self.sizes`.
            device: By default a given tensor stays on its own, and a shape is filled on the CPU.
            seed: The seed of the noise.
        """
        all_sizes = {**self.sizes, **(sizes or {})}
        target = None if device is None else torch.device(device)
        generator = torch.Generator().manual_seed(seed)

        def tensor_for(example: ExampleTensor) -> torch.Tensor:
            return _tensor(example, example.sized(all_sizes), target, generator)

        return map_examples(self.args, tensor_for), map_examples(dict(self.kwargs), tensor_for)


def read_inputs(module: nn.Module, inputs: Sequence[object], keywords: Mapping[str, object]) -> ExampleInputs:
    """Read the arguments of a call of `module`. Each is a tensor, a shape, a container of those, or a plain value.

    >>> examples = read_inputs(nn.Linear(4, 2), [("B", 4)], {"mask": "B,4:bool", "size": (7, 7)})
    >>> args, kwargs = examples.make({"B": 3})
    >>> tuple(args[0].shape), kwargs["mask"].dtype, kwargs["size"]
    ((3, 4), torch.bool, (7, 7))

    Under a keyword, a tuple is a shape only if it starts with a name, since `size=(7, 7)` is an ordinary argument.
    Where no shape names an axis, the first axis of the first tensor is the batch.
    """
    args = tuple(_read(item, numbers_are_shape=True) for item in inputs)
    kwargs = {name: _read(item, numbers_are_shape=False) for name, item in keywords.items()}
    tensors = list(_examples_in((args, kwargs)))
    batch = _named_batch(tensors)
    batch_is_named = batch is not None

    # A first axis that is a number fixes the size of the batch, also where another shape names it.
    candidates = [each for each in tensors if each.shape and not any(isinstance(size, str) for size in each.shape)]
    if batch_is_named:
        candidates = [each for each in candidates if len(each.shape) > 1]
        candidates = [each for each in candidates if each is tensors[0] or not _is_square(each)]
    batch_size = int(candidates[0].shape[0]) if candidates else _NAMED_BATCH_SIZE
    batched = [each for each in candidates if each.shape[0] == batch_size and batch_size > 0]
    if batched:
        batch = batch or BATCH

    sizes = {batch: batch_size} if batch else {}
    for each in tensors:
        for size in each.shape:
            if isinstance(size, str):
                sizes.setdefault(size, _TYPICAL_SIZE_BY_RANK.get(len(each.shape), _TYPICAL_LENGTH))

    def settled(example: ExampleTensor) -> ExampleTensor:
        shape = (batch or BATCH, *example.shape[1:]) if example in batched else example.shape
        return replace(example, shape=shape, dtype=example.dtype or weight_dtype(module))

    return ExampleInputs(map_examples(args, settled), map_examples(kwargs, settled), sizes, batch, batch_is_named)


def read_shape(value: str | Sequence[object]) -> ExampleTensor:
    """Read what is meant as a shape, such as `("B", 3)` or `"B,128:int64"`. Anything else is an error."""
    dtype = None
    sizes: list[object] = list(value)
    if isinstance(value, str):
        text, colon, written = value.partition(":")
        sizes = [int(word) if re.fullmatch(r"-?[0-9]{1,20}", word) else word for word in split_shape(text)]
        if colon:
            dtype = getattr(torch, dtype_name(written.strip()))
    if sizes and isinstance(sizes[0], int | str | None) and sizes[0] in _OPEN_BATCH:
        sizes[0] = BATCH
    return ExampleTensor(tuple(_size(size, value) for size in sizes), dtype)


def check_module(module: object, function: str) -> nn.Module:
    """The module that was passed to the public function called `function`. Anything else is an error."""
    if isinstance(module, nn.Module):
        return module
    kind = f"a {type(module).__name__}"
    remedy = f"pass the module itself, as in {function}(net, ...)"
    if isinstance(module, type) and issubclass(module, nn.Module):
        kind = f"the class {module.__name__}"
        remedy = f"make one first: {module.__name__}(...)"
    elif isinstance(module, Mapping):
        remedy = "weights alone have no forward: make the module that they belong to, and pass that"
    elif isinstance(getattr(module, "__self__", None), nn.Module):
        remedy = "pass the module, and not one of its methods"
    elif isinstance(module, list | tuple):
        remedy = "put layers that run one after another into nn.Sequential(*layers)"
    elif callable(module):
        remedy = "if it makes the module, call it first; if it computes, call it in the forward of an nn.Module"
    raise HNDLError("E_ARGUMENT", f"{function} takes an nn.Module, not {shorten(kind)}", help=remedy)


def weight_dtype(module: nn.Module) -> torch.dtype:
    """The dtype of the module's first floating-point parameter, which its inputs most likely have too."""
    floats = (parameter.dtype for parameter in module.parameters() if parameter.is_floating_point())
    return next(floats, torch.get_default_dtype())


def map_examples(holder: Any, change: Callable[[ExampleTensor], object]) -> Any:
    """The same containers, with `change(example)` in place of each `ExampleTensor`."""
    if isinstance(holder, ExampleTensor):
        return change(holder)
    return _map_items(holder, lambda item: map_examples(item, change))


def _map_items(holder: Any, change: Callable[[Any], object]) -> Any:
    """A container of the same class with each item changed. Any other value is returned as it is."""
    if isinstance(holder, torch.Size):
        return holder
    if isinstance(holder, tuple) and hasattr(holder, "_fields"):
        return tuple.__new__(type(holder), map(change, holder))  # a PackedSequence's own __new__ checks its items
    if type(holder) in (tuple, list):
        return type(holder)(map(change, holder))
    if isinstance(holder, MutableMapping):
        changed = copy.copy(holder)
        for key, item in holder.items():
            changed[key] = change(item)
        return changed
    return holder


def _examples_in(holder: object) -> Iterator[ExampleTensor]:
    if isinstance(holder, ExampleTensor):
        yield holder
    elif isinstance(holder, Mapping):
        yield from _examples_in(list(holder.values()))
    elif isinstance(holder, tuple | list):
        for item in holder:
            yield from _examples_in(item)


def _read(value: Any, *, numbers_are_shape: bool) -> Any:
    if isinstance(value, torch.Tensor):
        return ExampleTensor(tuple(value.shape), value.dtype, value)
    if hasattr(value, "__array_interface__") and getattr(value, "ndim", 0) > 0:
        remedy = "make a tensor of it: torch.as_tensor(array, dtype=torch.float32)"
        raise HNDLError("E_ARGUMENT", "an input is a NumPy array, not a tensor or a shape", help=remedy)
    if _is_meant_as_shape(value, numbers_are_shape):
        return read_shape(value)
    # Beside tensors, a tuple of numbers is an ordinary argument, such as an image's size.
    has_tensors = isinstance(value, Mapping | tuple | list) and any(map(torch.is_tensor, _items(value)))
    return _map_items(value, lambda item: _read(item, numbers_are_shape=numbers_are_shape and not has_tensors))


def _items(holder: Mapping[Any, Any] | Sequence[Any]) -> list[Any]:
    return list(holder.values() if isinstance(holder, Mapping) else holder)


def _is_meant_as_shape(value: object, numbers_are_shape: bool) -> bool:
    """Whether it looks like a shape, right or wrong. `"mean"` and `("mean", "max")` do not."""
    if isinstance(value, str):
        text, colon, _ = value.partition(":")
        words = split_shape(text)
        are_sizes = all(re.fullmatch(r"[\w?.*/+-]*", word) for word in words)
        has_number = any(re.fullmatch(r"-?[0-9.]+", word) for word in words)
        is_prose = "," not in text and any(word.islower() for word in words)
        has_several = len(words) > 1 or bool(colon)
        return are_sizes and has_several and not is_prose and (has_number or all(map(_is_axis_name, words)))
    if not isinstance(value, tuple | list) or not value:
        return False
    if not all(isinstance(item, numbers.Real | str | None) for item in value):
        return False
    has_number = any(isinstance(item, numbers.Integral) and not isinstance(item, bool) for item in value)
    if isinstance(value[0], str):
        return has_number or all(map(_is_axis_name, value))
    return numbers_are_shape and has_number


def _is_axis_name(word: object) -> bool:
    return isinstance(word, str) and re.fullmatch(r"[A-Z][A-Z0-9]?", word) is not None


def _size(size: object, shape: object) -> int | str:
    if isinstance(size, str) and size.isidentifier() and size != "None":
        return size
    if isinstance(size, numbers.Integral) and not isinstance(size, bool) and 1 <= int(size) <= _LARGEST_SIZE:
        return int(size)
    remedy = f"a size is a positive integer, or a name such as T; {_SHAPE_FORM}"
    raise HNDLError("E_SCHEMA", f"{brief(size)} in the shape {brief(shape)} is not a size", help=remedy)


def _named_batch(tensors: Sequence[ExampleTensor]) -> str | None:
    """`B` wherever it stands, or else the first name that starts a shape."""
    if any(BATCH in each.shape for each in tensors):
        return BATCH
    return next((each.shape[0] for each in tensors if each.shape and isinstance(each.shape[0], str)), None)


def _is_square(example: ExampleTensor) -> bool:
    """Whether it may be an attention mask or an adjacency matrix, which has no batch axis."""
    return len(example.shape) == 2 and example.shape[0] == example.shape[1]


def _tensor(
    example: ExampleTensor, shape: tuple[int, ...], device: torch.device | None, generator: torch.Generator
) -> torch.Tensor:
    dtype = example.dtype or torch.get_default_dtype()
    if device is not None and device.type == "meta":
        return torch.empty(shape, dtype=dtype, device=device)
    if example.given is not None and not example.given.is_meta:
        given = example.given.detach()
        if shape != tuple(given.shape):
            given = given[torch.arange(shape[0], device=given.device) % len(given)]
        return given.to(device or given.device, copy=True)
    if dtype == torch.bool:
        made = torch.ones(shape, dtype=dtype, device="cpu")
    elif dtype.is_floating_point or dtype.is_complex:
        made = torch.randn(shape, generator=generator, device="cpu").to(dtype)
    else:
        made = torch.randint(2, shape, generator=generator, dtype=dtype, device="cpu")  # valid ids for any table
    return made.to(device or "cpu")
