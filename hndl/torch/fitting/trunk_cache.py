"""Store what a frozen trunk gives for each example, and skip the trunk for a batch whose examples are all stored."""

from __future__ import annotations

import collections
import contextlib
import functools
import hashlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils import _pytree as pytree

from ...tracing.tensors import all_tensors
from ..convert.draws import repeatable
from ..traces.copies import ChangedCopy
from .batches import Batch, as_arguments, call, map_arrays
from .constant_calls import ConstantCall, constant_calls

_TRIAL_ROWS = 3


@dataclass
class Allowance:
    """The bytes that are left for the caches of one run."""

    bytes: int
    is_exceeded: bool = False


class _Form(NamedTuple):
    """What one call returns, apart from its values and its batch size."""

    structure: Any
    leaves: list[tuple[tuple[int, ...], torch.dtype] | None]


class TrunkCache:
    """For one mode of one model, on one set of data.

    An example is known by its row where the data cannot change, and otherwise by a hash of its inputs. So data that is
    augmented anew is never taken for the same.
    """

    def __init__(self, model: nn.Module, calls: Sequence[ConstantCall], allowance: Allowance) -> None:
        self.skipped_batches = 0
        self.bytes = 0
        self._calls = {(each.path, each.ordinal): each for each in calls}
        self._modules = {each.path: model.get_submodule(each.path) for each in calls}
        self._allowance = allowance
        self._rows: dict[Hashable, list[torch.Tensor]] = {}
        self._forms: dict[Hashable, dict[ConstantCall, _Form]] = {}
        """By the shapes of an example's inputs."""
        self._parts = [part for module in self._modules.values() for part in module.modules()]
        self._tensors = [
            each for module in self._modules.values() for each in (*module.parameters(), *module.buffers())
        ]
        self._first_fingerprint = self._fingerprint()

    def _fingerprint(self) -> object:
        """It changes if the loss or a dataset changes the trunk: its weights, its modes, or what is frozen."""
        return [part.training for part in self._parts], [(each._version, each.requires_grad) for each in self._tensors]

    def give_up(self) -> None:
        self._allowance.bytes += self.bytes
        self.bytes = 0
        self._rows.clear()
        self._modules.clear()

    def run(self, model: Callable[..., Any], batch: Batch) -> Any:
        if self._modules and self._fingerprint() != self._first_fingerprint:
            self.give_up()
        tensors = list(all_tensors(batch.inputs))
        if not self._modules or any(tensor.shape[:1] != tensors[0].shape[:1] for tensor in tensors):
            return call(model, batch.inputs)
        layout = tuple((tensor.shape[1:], tensor.dtype) for tensor in tensors)
        keys: Sequence[Hashable] = batch.rows or [(layout, digest) for digest in _digests(tensors)]
        if all(key in self._rows for key in keys):
            self.skipped_batches += 1
            columns = (torch.stack(column) for column in zip(*(self._rows[key] for key in keys)))
            replay = functools.partial(_replay, self._forms[layout], columns, tensors[0])
            with self._in_place_of_the_calls(replay):
                return call(model, batch.inputs)

        stored: list[torch.Tensor] = []
        with self._in_place_of_the_calls(functools.partial(_record, self._forms.setdefault(layout, {}), stored)):
            output = call(model, batch.inputs)
        self._store(keys, stored)
        return output

    def _store(self, keys: Sequence[Hashable], stored: list[torch.Tensor]) -> None:
        size = sum(tensor.nbytes for tensor in stored)
        if size > self._allowance.bytes:  # a part is of no use, since a shuffled batch would hardly ever be in it
            self._allowance.is_exceeded = True
            self.give_up()
            return
        self._allowance.bytes -= size
        self.bytes += size
        for key, *row in zip(keys, *(tensor.unbind() for tensor in stored)):
            self._rows[key] = row

    @contextlib.contextmanager
    def _in_place_of_the_calls(self, handle: Callable[..., Any]) -> Iterator[None]:
        is_inside = False
        counts: collections.Counter[str] = collections.Counter()

        def forward(path: str, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            nonlocal is_inside
            if is_inside:
                return original(*args, **kwargs)
            constant = self._calls.get((path, counts[path]))
            counts[path] += 1
            if constant is None:
                return original(*args, **kwargs)
            is_inside = True
            result = handle(constant, functools.partial(original, *args, **kwargs))
            is_inside = False
            return result

        own = {path: vars(module).get("forward") for path, module in self._modules.items()}
        try:
            for path, module in self._modules.items():
                vars(module)["forward"] = functools.partial(forward, path, module.forward)
            yield
        finally:
            for path, module in self._modules.items():
                vars(module).pop("forward", None)
                if own[path]:
                    vars(module)["forward"] = own[path]


def _record(
    forms: dict[ConstantCall, _Form], stored: list[torch.Tensor], constant: ConstantCall, run: Callable[[], Any]
) -> Any:
    result = run()
    leaves, structure = pytree.tree_flatten(result)
    forms[constant] = _Form(structure, [None if leaf is None else (leaf.shape[1:], leaf.dtype) for leaf in leaves])
    tensors = [leaf for leaf in leaves if leaf is not None]
    # Copies, since a later layer may work in place.
    stored += [tensor.detach().clone() for tensor, is_stored in zip(tensors, constant.stored) if is_stored]
    return result


def _replay(
    forms: dict[ConstantCall, _Form],
    columns: Iterator[torch.Tensor],
    like: torch.Tensor,
    constant: ConstantCall,
    run: Callable[[], Any],
) -> Any:
    """The stored tensors, and in place of each other one a blank of its shape."""
    form = forms[constant]
    are_stored = iter(constant.stored)
    leaves: list[torch.Tensor | None] = []
    for leaf in form.leaves:
        if leaf is None or next(are_stored):
            leaves.append(None if leaf is None else next(columns))
            continue
        shape, dtype = leaf
        blank = like.new_zeros((), dtype=dtype).expand(len(like), *shape)
        leaves.append(blank.contiguous() if constant.is_read else blank)
    return pytree.tree_unflatten(leaves, form.structure)


def _digests(tensors: Sequence[torch.Tensor]) -> list[bytes]:
    hashes = [hashlib.sha1(usedforsecurity=False) for _ in tensors[0]]
    for tensor in tensors:
        rows = tensor.cpu().contiguous().view(len(tensor), -1).view(torch.uint8).numpy()
        for digest, row in zip(hashes, rows):
            digest.update(row.data)
    return [digest.digest() for digest in hashes]


def cache_for(model: nn.Module, batch: Batch, allowance: Allowance) -> TrunkCache | None:
    """A cache for the model in its present mode, if it has a trunk that passes a trial on this batch."""
    sizes = {tensor.shape[:1] for tensor in all_tensors(batch.inputs)}
    is_frozen_in_part = not all(parameter.requires_grad for parameter in model.parameters())
    if not is_frozen_in_part or len(sizes) != 1 or sizes.pop() <= (_TRIAL_ROWS,):
        return None
    args, kwargs = as_arguments(_rows_of(batch, range(_TRIAL_ROWS)).inputs)
    try:
        copy = ChangedCopy(model, _cloned).module
    except torch.OutOfMemoryError:
        return None
    calls = constant_calls(copy, args, kwargs, _TRIAL_ROWS)
    pairs = zip(copy.parameters(), model.parameters())
    if not all(own.requires_grad or torch.equal(after, own) for after, own in pairs):  # as in a momentum encoder
        return None
    del copy, pairs
    return TrunkCache(model, calls, allowance) if calls and _passes_trial(model, calls, batch) else None


def _passes_trial(model: nn.Module, calls: Sequence[ConstantCall], batch: Batch) -> bool:
    """Whether examples that were stored from two batches give, as a third, what the whole model does.

    They do not if the trunk mixes the examples of a batch, or counts its calls.
    """
    copy = _copy_of(model)
    cache = TrunkCache(copy, calls, Allowance(2**62))
    try:
        with repeatable(), torch.no_grad():
            for rows in ((0, 1), (2, 3)):
                cache.run(copy, _rows_of(batch, rows))
            whole = _copy_of(copy)
            found = cache.run(copy, _rows_of(batch, (3, 0)))
            expected = call(whole, _rows_of(batch, (3, 0)).inputs)
    except Exception:  # it then runs whole, and any fault of its own shows there
        return False
    return all(map(_agree, all_tensors(found), all_tensors(expected)))


def _agree(found: torch.Tensor, expected: torch.Tensor) -> bool:
    tolerance = 1e-4 if expected.dtype.itemsize > 2 else 3e-2
    difference = (found.float() - expected.float()).abs()
    return not expected.numel() or bool(difference.max() <= tolerance * expected.float().abs().max())


def _cloned(tensor: torch.Tensor) -> torch.Tensor:
    """A parameter that trains is moved a little, so that a frozen one which follows it is seen to change."""
    clone = tensor.detach().clone()
    if not isinstance(tensor, nn.Parameter):
        return clone
    return nn.Parameter(clone + 0.01 if tensor.requires_grad else clone, tensor.requires_grad)


def _rows_of(batch: Batch, rows: Sequence[int]) -> Batch:
    return Batch(map_arrays(batch.inputs, lambda tensor: tensor[list(rows)]), None, len(rows), list(rows))


def _copy_of(model: nn.Module) -> nn.Module:
    """It shares the weights, except those that start at zero and train, which would hide any difference."""
    generator = torch.Generator().manual_seed(0)

    def change(tensor: torch.Tensor) -> torch.Tensor:
        if not isinstance(tensor, nn.Parameter):
            return tensor.detach().clone()
        if not tensor.requires_grad or tensor.any():
            return tensor
        return nn.Parameter(0.05 * torch.randn(tensor.shape, generator=generator, device="cpu").to(tensor))

    return ChangedCopy(model, change).module
