"""Find which of a module's parameters and buffers a tensor depends on."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch._ops import OpOverload
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves

from .meta import RealMasks


class DependencyTracker(RealMasks):
    """Run the module inside it, then ask for the `sources` of any tensor that was made.

    Autograd cannot tell this, since it sees neither buffers nor indices. Storages are followed rather than tensors,
    so that a write through a view counts for the whole.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        state = [*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False)]
        self._names = [name for name, _ in state]
        self._bits: dict[StorageWeakRef, int] = {}
        """For each storage, a bit for each of `_names` that went into it."""
        for index, (_, tensor) in enumerate(state):
            self._add_bits(_storages(tensor), 1 << index)
        self._random_bit = 1 << len(state)

    def sources(self, tensor: torch.Tensor) -> list[str]:
        """The names of the parameters and buffers whose values went into the tensor."""
        bits = self._bits_of(tensor)
        return [name for index, name in enumerate(self._names) if bits & (1 << index)]

    def is_random(self, tensor: torch.Tensor) -> bool:
        """Whether random numbers went into the tensor."""
        return bool(self._bits_of(tensor) & self._random_bit)

    def __torch_dispatch__(self, func: OpOverload, types: object, args: Any = (), kwargs: Any = None) -> Any:
        result = super().__torch_dispatch__(func, types, args, kwargs)
        if written := _storages(result):
            drawn = self._random_bit if _draws(func) else 0
            self._add_bits(written, self._bits_of((args, kwargs)) | drawn)
        return result

    def _add_bits(self, storages: list[StorageWeakRef], bits: int) -> None:
        for storage in storages:
            self._bits[storage] = self._bits.get(storage, 0) | bits

    def _bits_of(self, value: object) -> int:
        bits = 0
        for storage in _storages(value):
            bits |= self._bits.get(storage, 0)
        return bits


def _draws(func: OpOverload) -> bool:
    """PyTorch also tags fused operations that draw only while they train. Those have an argument that says so."""
    if torch.Tag.nondeterministic_seeded not in getattr(func, "tags", ()):
        return False
    return not any(argument.name in ("dropout_p", "dropout", "training") for argument in func._schema.arguments)


def _storages(value: object) -> list[StorageWeakRef]:
    storages = []
    for leaf in tree_leaves(value):
        if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided:  # a sparse tensor has no storage
            storages.append(StorageWeakRef(leaf.untyped_storage()))
    return storages


def parameters_with_gradient(tensor: torch.Tensor, model: nn.Module) -> list[str]:
    """The names of the parameters that a backward pass from the tensor would reach."""
    leaves = {id(tensor)}  # it may be a parameter itself
    seen = set()
    pending = [tensor.grad_fn]
    while pending:
        node = pending.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        if hasattr(node, "variable"):  # the node that accumulates a leaf's gradient
            leaves.add(id(node.variable))
        pending += [earlier for earlier, _ in node.next_functions]
    return [name for name, parameter in model.named_parameters(remove_duplicate=False) if id(parameter) in leaves]
