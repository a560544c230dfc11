"""Find the tensors in what a module takes or returns: a tensor, or tuples, lists and mappings of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TypeGuard

import torch

PLAIN = frozenset([int, float, bool, str, type(None), torch.dtype, torch.device])
"""The commonest types that hold no tensor."""


def is_tuple_of_numbers(value: object) -> bool:
    """Whether it is a stride, a padding or the like, which need not be searched for tensors."""
    return type(value) is tuple and PLAIN.issuperset(map(type, value))


def is_tensor(value: object) -> TypeGuard[torch.Tensor]:
    """Whether it is a tensor, or what `torch.fx` passes in place of one."""
    return isinstance(value, (torch.Tensor, torch.fx.Proxy))


def first_tensor(value: object) -> torch.Tensor | None:
    """A tensor itself, or the first one in a tuple, list or mapping."""
    if is_tensor(value):
        return value
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, (tuple, list)):
        for item in value:
            found = first_tensor(item)
            if found is not None:
                return found
    return None


def all_tensors(value: object) -> Iterator[torch.Tensor]:
    """Every tensor in a value, in order."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, Mapping):
        yield from all_tensors(list(value.values()))
    elif isinstance(value, (tuple, list)):
        for item in value:
            yield from all_tensors(item)


def map_tensors(value: object, change: Callable[[torch.Tensor], torch.Tensor]) -> object:
    """The value with each tensor changed. A mapping becomes a plain dict, and a list a tuple."""
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, Mapping):
        return {name: map_tensors(item, change) for name, item in value.items()}
    if isinstance(value, (tuple, list)):
        return tuple(map_tensors(item, change) for item in value)
    return value
