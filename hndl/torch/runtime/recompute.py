"""Activation checkpointing: run a segment of nodes again in the backward pass, instead of keeping its activations."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from ...errors import HNDLError
from ...plan import ResolvedPlan
from ...text import did_you_mean
from ...values import brief
from ..state.slots import is_sharded

Recompute = bool | str | Sequence[str]
"""What `recompute=` takes: `True` for every loop pass and block call, or names of nodes and blocks."""

_COMPILER_UPDATES_BUFFERS_TWICE = torch.__version__ < "2.10"
"""PyTorch 2.5 compiles a checkpoint so that it updates its buffers twice; 2.10 is known not to."""


class _Candidate(NamedTuple):
    """A run of nodes that could be recomputed, and the names by which `recompute=` can ask for it."""

    segment: range
    names: tuple[str, ...]


def stretches(plan: ResolvedPlan, wanted: Recompute | None) -> tuple[range, ...]:
    """The segments that `recompute=wanted` asks for, each as the indices of its nodes. They do not overlap."""
    if wanted is None or wanted is False:
        return ()
    if wanted is True:
        return _outermost(_default_segments(plan))
    return _outermost(_named_segments(plan, name_patterns(wanted)))


def _default_segments(plan: ResolvedPlan) -> list[range]:
    # To recompute the whole network at once would save no memory.
    segments = [group.segment for group in _loop_passes_and_block_calls(plan) if len(group.segment) < len(plan.nodes)]
    if segments:
        return segments
    message = "recompute=True takes each pass of a loop and each call of a block, but the network has none"
    remedy = f'name nodes instead: recompute=["{plan.nodes[0].id}"]' if plan.nodes else "remove it"
    raise HNDLError("E_ARGUMENT", message, help=remedy)


def name_patterns(wanted: object) -> list[str]:
    """The names that `recompute=wanted` gives, which may have wildcards."""
    if isinstance(wanted, str):
        return [wanted]
    if isinstance(wanted, list | tuple | set) and all(isinstance(item, str) for item in wanted):
        return list(wanted)
    message = f"recompute must be True, or names of nodes and blocks, not {brief(wanted)}"
    raise HNDLError("E_ARGUMENT", message, help='write recompute=["encoder", "block*"]')


def _named_segments(plan: ResolvedPlan, patterns: Sequence[str]) -> list[range]:
    candidates = _loop_passes_and_block_calls(plan)
    for index, node in enumerate(plan.nodes):
        candidates.append(_Candidate(range(index, index + 1), (node.id,)))

    segments = []
    for pattern in patterns:
        matches = [segment for segment, names in candidates if any(fnmatchcase(name, pattern) for name in names)]
        if not matches:
            choices = dict.fromkeys(name for candidate in candidates for name in candidate.names)
            message = f"recompute names {brief(pattern)}, but the network has no such node or block"
            raise HNDLError("E_NAME", message, help=did_you_mean(pattern, choices, "names"))
        segments += matches
    return segments


def _loop_passes_and_block_calls(plan: ResolvedPlan) -> list[_Candidate]:
    """At every depth of nesting. A call goes by its own name and by its block's, and a loop's pass has no name."""
    candidates = []
    deepest = max((len(node.groups) for node in plan.nodes), default=0)
    for depth in range(1, deepest + 1):
        start = 0
        for groups, run in itertools.groupby(node.groups[:depth] for node in plan.nodes):
            stop = start + len(list(run))
            if len(groups) == depth:
                innermost = groups[-1]
                names = (innermost.name, innermost.label) if innermost.kind == "block" else ()
                candidates.append(_Candidate(range(start, stop), names))
            start = stop
    return candidates


def _outermost(segments: Iterable[range]) -> tuple[range, ...]:
    """Drop each segment that lies inside another."""
    kept: list[range] = []
    for segment in sorted(segments, key=lambda segment: (segment.start, -segment.stop)):
        if not kept or segment.start >= kept[-1].stop:
            kept.append(segment)
    return tuple(kept)


def recompute(
    function: Callable[..., list[torch.Tensor]], modules: Sequence[nn.Module], *inputs: torch.Tensor
) -> list[torch.Tensor]:
    """Run a segment under `torch.utils.checkpoint`. The generated `forward` calls this.

    Args:
        function: Runs the segment's nodes.
        modules: The modules of those nodes.
        inputs: The arguments of `function`.
    """
    if not _can_checkpoint(modules, inputs):
        return function(*inputs)
    # A list, because `torch.compile` cannot trace an assignment to a nonlocal variable inside a checkpoint.
    snapshots: list[_Snapshot] = []

    def run(*inputs: torch.Tensor) -> list[torch.Tensor]:
        # A compiler sees the buffers' updates, and makes them once. After a graph break this runs eagerly again.
        if torch.compiler.is_compiling():
            return function(*inputs)
        is_forward_pass = not snapshots
        if is_forward_pass:
            snapshots.append(_Snapshot(modules))
            return function(*inputs)
        with snapshots[0].restored():
            return function(*inputs)

    return checkpoint(run, *inputs, use_reentrant=False)


def _can_checkpoint(modules: Sequence[nn.Module], inputs: Sequence[torch.Tensor]) -> bool:
    if not torch.is_grad_enabled() or _is_exporting():
        return False
    if torch.compiler.is_compiling():
        return not (_COMPILER_UPDATES_BUFFERS_TWICE and _may_update_buffers(modules))
    # `torch.func` and `torch.fx` cannot follow a checkpoint.
    if torch._C._are_functorch_transforms_active():
        return False
    return not any(isinstance(tensor, torch.fx.Proxy) for tensor in inputs)


def _is_exporting() -> bool:
    """In PyTorch 2.10, `torch.compiler.is_exporting()` is true under `torch.compile` as well. Its flag is not."""
    return getattr(torch.compiler, "_is_exporting_flag", False)


def _may_update_buffers(modules: Sequence[nn.Module]) -> bool:
    return any(module.training and list(module.buffers()) for module in modules)


class _Item(NamedTuple):
    """One item of a module's `_parameters`, `_buffers` or `__dict__`."""

    holder: dict[str, Any]
    name: str
    value: Any

    def cloned(self) -> _Item:
        return _Item(self.holder, self.name, self.value.clone())


class _Snapshot:
    """The parameters, buffers and modes of some modules just before a forward pass, so that it can be repeated exactly.

    Without it, batch norm would count the batch twice, spectral norm would take another step and so give the gradient
    of another weight, and the parameters that `functional_call` swapped in would be gone.
    """

    def __init__(self, modules: Sequence[nn.Module]) -> None:
        self._references: list[_Item] = []
        self._copies: list[_Item] = []
        for module in modules:
            for part in module.modules():
                self._references.append(_Item(vars(part), "training", part.training))
                self._references += _tensors_in(part._parameters)
                buffers = _tensors_in(part._buffers)
                if part.training:  # the pass may update these in place
                    self._copies += [buffer.cloned() for buffer in buffers]
                else:
                    self._references += buffers

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        """Inside, the modules are as they were at the snapshot. Afterwards they are as they are now."""
        # Cloned again, because with `retain_graph=True` the pass is repeated more than once.
        copies = [buffer.cloned() for buffer in self._copies]
        with contextlib.ExitStack() as undo:
            for holder, name, value in (*self._references, *copies):
                if holder[name] is not value:
                    undo.callback(holder.__setitem__, name, holder[name])
                    holder[name] = value
            yield


def _tensors_in(holder: dict[str, Any]) -> list[_Item]:
    """Sharded tensors are left out, because FSDP swaps those in and out itself."""
    return [
        _Item(holder, name, tensor) for name, tensor in holder.items() if tensor is not None and not is_sharded(tensor)
    ]
