"""Run a module forwards and backwards on fake CPU tensors, which have sizes and storages but no values.

Unlike on the meta device, PyTorch then chooses the CPU's kernels, and autocast works.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch._subclasses import FakeTensor

from ..isolation.modes import DispatchMode, FakeTensors
from ..isolation.randomness import own_randomness
from .meta import CPU, masks_as_positions
from .storages import ByStorage
from .tensors import all_tensors

aten = torch.ops.aten

_MOST_REAL_FLOATS = 2**16
_MOST_REAL_INTEGERS = 2**22
"""Ids, masks and lengths are what code reads, so larger ones of those keep their values."""


class Simulation(DispatchMode):
    """Runs each operation without values, unless all its tensors are real and its results are small.

    So code can read a mask or a length, and a cache of the user's never gets a fake tensor for a constant. A real
    tensor from before the simulation is only read: a fake twin takes any write.
    """

    def __init__(self) -> None:
        super().__init__()
        self._fake_mode = FakeTensors(allow_fallback_kernels=False)  # a fallback would allocate real inputs
        self._own: ByStorage[bool] = ByStorage()
        """The real storages that were made here."""
        self._twins: ByStorage[torch.Tensor] = ByStorage()
        """For a real storage, a fake tensor of its bytes."""
        self._are_twins: ByStorage[bool] = ByStorage()
        self._overwritten: ByStorage[bool] = ByStorage()
        """The real storages whose twins have been written to, so that their own values are out of date."""

    def fake(self, shape: Sequence[int], dtype: torch.dtype, stride: Sequence[int] | None = None) -> torch.Tensor:
        """A new tensor without values. Call this outside the mode."""
        with self._fake_mode:
            if stride is None:
                return torch.empty(shape, dtype=dtype, device=CPU)
            return torch.empty_strided(shape, stride, dtype=dtype, device=CPU)

    def input(self, shape: Sequence[int], dtype: torch.dtype, values: Callable[[], torch.Tensor]) -> torch.Tensor:
        """A tensor to start from: `values()` if code is likely to read them, and otherwise a fake one."""
        size = torch.Size(shape).numel()
        is_readable = size == 1 or (not dtype.is_floating_point and not dtype.is_complex)
        if not is_readable or size > _MOST_REAL_INTEGERS:
            return self.fake(shape, dtype)
        real = values()
        self._own[real] = True
        return real

    def is_twin(self, tensor: torch.Tensor) -> bool:
        """Whether a fake tensor only stands for a real one, and so takes no memory of its own."""
        return tensor in self._are_twins

    def __torch_dispatch__(self, func: OpOverload, types: object, args: Any = (), kwargs: Any = None) -> Any:
        if func.namespace in ("prim", "profiler"):
            return func(*args, **(kwargs or {}))
        return self.run(func, args, kwargs or {})

    def run(self, func: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """The result of one operation."""
        if "device" in kwargs:
            kwargs = {**kwargs, "device": CPU}
        tensors = list(all_tensors((args, kwargs)))
        written = _written(func, args, kwargs)
        can_be_real = all(map(self._has_values, tensors)) and all(tensor in self._own for tensor in written)
        if can_be_real and self._stays_small(func, args, kwargs, tensors):
            return self._run_real(func, args, kwargs, tensors)

        for tensor in written:
            if not isinstance(tensor, FakeTensor):
                self._overwritten[tensor] = True
        if func is aten._pack_padded_sequence.default and self._has_values(args[1]):
            return self._packed(*args)
        if func._schema.name == "aten::_grouped_mm":
            return self._grouped_product(args[0], args[1], groups=len(args[2] if args[0].dim() == 2 else args[0]))
        if func is aten.index.Tensor:
            args = (args[0], masks_as_positions([self._readable(index) for index in args[1]]))
        result = self._run_fake(func, args, kwargs)
        if func is aten.topk.default and result[1].numel() <= _MOST_REAL_INTEGERS:
            return result[0], self._even_choices(args[0], result[1], dim=args[2] if len(args) > 2 else -1)
        return written[0] if func._schema.name.endswith("_") and isinstance(result, torch.Tensor) else result

    def _has_values(self, tensor: torch.Tensor) -> bool:
        return not isinstance(tensor, FakeTensor) and not tensor.is_meta and tensor not in self._overwritten

    def _readable(self, tensor: torch.Tensor | None) -> torch.Tensor | None:
        return tensor if tensor is None or self._has_values(tensor) else self._as_fake(tensor)

    def _stays_small(
        self, func: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], tensors: list[torch.Tensor]
    ) -> bool:
        if func.is_view or func is aten._local_scalar_dense.default:
            return True
        if any(tensor.device != CPU for tensor in tensors) or not all(map(_is_small, tensors)):
            return False
        if torch.Tag.pointwise in func.tags and len(tensors) == 1:
            return True
        try:
            return all(map(_is_small, all_tensors(self._run_fake(func, args, kwargs))))
        except Exception:  # the size of its result depends on the values
            return True

    def _run_real(
        self, func: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], tensors: list[torch.Tensor]
    ) -> Any:
        draws = torch.Tag.nondeterministic_seeded in func.tags
        with own_randomness(seed=0) if draws else contextlib.nullcontext():
            result = func(*args, **kwargs)
        if not func.is_view or func is aten.lift_fresh.default:
            given = [tensor.untyped_storage() for tensor in tensors if func is not aten.lift_fresh.default]
            for tensor in all_tensors(result):
                if not any(tensor.untyped_storage() is storage for storage in given):
                    self._own[tensor] = True
        return result

    def _run_fake(self, func: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        with self._fake_mode:
            fake_kwargs = {name: self._as_fake(value) for name, value in kwargs.items()}
            return func(*map(self._as_fake, args), **fake_kwargs)

    def _as_fake(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return [self._as_fake(item) for item in value]
        if not isinstance(value, torch.Tensor) or isinstance(value, FakeTensor):
            return value
        if value not in self._twins:
            twin = self.fake([value.untyped_storage().nbytes()], torch.uint8)
            self._twins[value] = twin
            self._are_twins[twin] = True
        whole = self._twins[value].view(value.dtype)
        return whole.as_strided(value.shape, value.stride(), value.storage_offset())

    def _packed(self, padded: torch.Tensor, lengths: torch.Tensor, batch_first: bool) -> tuple[torch.Tensor, ...]:
        """`pack_padded_sequence`, whose sizes follow from the lengths alone."""
        outline = torch.zeros((), device=CPU).expand(padded.shape[:2])
        steps, batch_sizes = aten._pack_padded_sequence(outline, lengths, batch_first)
        return self.fake([len(steps), *padded.shape[2:]], padded.dtype), batch_sizes

    def _grouped_product(self, left: torch.Tensor, right: torch.Tensor, groups: int) -> torch.Tensor:
        """The product of a mixture of experts. On fake tensors PyTorch takes only half precision."""
        matrix = (left.shape[-2], right.shape[-1])
        return self.fake((groups, *matrix) if left.dim() == right.dim() else matrix, left.dtype)

    def _even_choices(self, scores: torch.Tensor, indices: torch.Tensor, dim: int) -> torch.Tensor:
        """Real indices for `topk`, which take each place in turn. A mixture of experts then shares its tokens out."""
        turns = torch.arange(indices.numel(), device=CPU)
        shape = indices.movedim(dim, -1).shape
        places = scores.shape[dim] if scores.dim() else 1
        chosen = (turns % places).view(shape).movedim(-1, dim).clone(memory_format=torch.contiguous_format)
        self._own[chosen] = True
        return chosen


def _is_small(tensor: torch.Tensor) -> bool:
    return tensor.numel() <= (_MOST_REAL_FLOATS if tensor.is_floating_point() else _MOST_REAL_INTEGERS)


def _written(func: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    """The tensors that an operation changes in place."""
    written: list[torch.Tensor] = []
    for position, name in _written_arguments(func):
        written += all_tensors(args[position] if position < len(args) else kwargs.get(name))
    return written


@functools.cache
def _written_arguments(func: OpOverload) -> list[tuple[int, str]]:
    found = []
    for position, argument in enumerate(func._schema.arguments):
        is_declared = argument.alias_info is not None and argument.alias_info.is_write
        if is_declared or argument.name in ("running_mean", "running_var"):  # batch norm does not declare its writes
            found.append((position, argument.name))
    return found
