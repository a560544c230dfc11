"""Activation checkpointing: run stretches of nodes again in the backward pass, instead of keeping their insides."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from ...errors import HNDLError
from ...plan import ResolvedPlan
from ...text import did_you_mean
from ...values import brief
from ..state.slots import is_sharded

Recompute = bool | str | Sequence[str]
_UPDATES_TWICE = torch.__version__ < "2.10"
"""PyTorch 2.5 compiles a checkpoint so that it updates its buffers twice; 2.10 is known not to."""


def _is_exporting() -> bool:
    """In PyTorch 2.10, `torch.compiler.is_exporting()` is true under `torch.compile` as well. Its flag is not."""
    return getattr(torch.compiler, "_is_exporting_flag", False)


def stretches(plan: ResolvedPlan, wanted: Recompute | None) -> tuple[range, ...]:
    """The positions of the nodes in each stretch. Where one lies inside another, the outer one counts."""
    if wanted is None or wanted is False:
        return ()
    groups = _groups(plan)
    if wanted is True:
        found = [span for span, _ in groups if len(span) < len(plan.nodes)]
        if not found:
            message = "recompute=True takes each pass of a loop and each call of a block, but the network has none"
            raise HNDLError("E_ARGUMENT", message, help=f'name nodes instead: recompute=["{plan.nodes[0].id}"]'
                            if plan.nodes else "remove it")  # fmt: skip
    else:
        patterns = [wanted] if isinstance(wanted, str) else wanted
        if not isinstance(patterns, list | tuple | set) or not all(isinstance(item, str) for item in patterns):
            message = f"recompute must be True, or names of nodes and blocks, not {brief(wanted)}"
            raise HNDLError("E_ARGUMENT", message, help='write recompute=["encoder", "block*"]')
        named = [*groups, *((range(index, index + 1), (node.id,)) for index, node in enumerate(plan.nodes))]
        found = []
        for pattern in patterns:
            if not (matches := [span for span, names in named if any(fnmatchcase(name, pattern) for name in names)]):
                choices = dict.fromkeys(name for _, names in named for name in names)
                message = f"recompute names {brief(pattern)}, but the network has no such node or block"
                raise HNDLError("E_NAME", message, help=did_you_mean(pattern, choices, "names"))
            found += matches
    outermost: list[range] = []
    for span in sorted(found, key=lambda span: (span.start, -span.stop)):
        if not outermost or span.start >= outermost[-1].stop:
            outermost.append(span)
    return tuple(outermost)


def _groups(plan: ResolvedPlan) -> list[tuple[range, tuple[str, ...]]]:
    """Each pass of a loop and each call of a block. A call goes by its own name and by its block's."""
    found: list[tuple[range, tuple[str, ...]]] = []
    for depth in range(1, max((len(node.groups) for node in plan.nodes), default=0) + 1):
        start = 0
        for groups, run in itertools.groupby(node.groups[:depth] for node in plan.nodes):
            span = range(start, start := start + len(list(run)))
            if len(groups) == depth:
                found.append((span, (groups[-1].name, groups[-1].label) if groups[-1].kind == "block" else ()))
    return found


def recompute(function: Callable[..., Any], modules: Sequence[nn.Module], *inputs: Any) -> Any:
    """What the generated `forward` calls for each stretch."""
    if (
        not torch.is_grad_enabled()
        or _is_exporting()
        or (not torch.compiler.is_compiling() and _is_transformed(inputs))
    ):
        return function(*inputs)
    if _UPDATES_TWICE and torch.compiler.is_compiling() and any(m.training and [*m.buffers()] for m in modules):
        return function(*inputs)
    before: list[_Moment] = []

    def run(*inputs: Any) -> Any:
        # A compiler sees the buffers' updates, and makes them once. After a graph break this runs eagerly again.
        if torch.compiler.is_compiling():
            return function(*inputs)
        if not before:
            before.append(_Moment(modules))
            return function(*inputs)
        with before[0]:
            return function(*inputs)

    return checkpoint(run, *inputs, use_reentrant=False)


def _is_transformed(inputs: Sequence[Any]) -> bool:
    """`torch.func` and `torch.fx` cannot follow a checkpoint."""
    return torch._C._are_functorch_transforms_active() or any(isinstance(item, torch.fx.Proxy) for item in inputs)


class _Moment:
    """Puts modules back as they were before a pass, for as long as it is repeated.

    Otherwise batch norm would count the batch twice, spectral norm would take another step and so give the gradient of
    another weight, and `functional_call`'s parameters would be gone.
    """

    def __init__(self, modules: Sequence[nn.Module]) -> None:
        parts = [part for module in modules for part in module.modules()]
        self.modes = [(part, part.training) for part in parts]
        self.parameters = list(_held(part._parameters for part in parts))
        changing = _held(part._buffers for part in parts if part.training)
        self.changing = [(holder, name, tensor.clone()) for holder, name, tensor in changing]
        self.constant = list(_held(part._buffers for part in parts if not part.training))
        self.undo = contextlib.ExitStack()

    def __enter__(self) -> None:
        copies = [(holder, name, tensor.clone()) for holder, name, tensor in self.changing]  # it may be entered twice
        modes = [(vars(part), "training", mode) for part, mode in self.modes]
        for holder, name, value in (*self.parameters, *self.constant, *copies, *modes):
            if holder[name] is not value:
                self.undo.callback(holder.__setitem__, name, holder[name])
                holder[name] = value

    def __exit__(self, *error: Any) -> None:
        self.undo.close()


def _held(holders: Iterator[dict[str, Any]]) -> Iterator[tuple[dict[str, Any], str, torch.Tensor]]:
    """FSDP swaps its own parameters in and out."""
    for holder in holders:
        yield from ((holder, name, t) for name, t in holder.items() if t is not None and not is_sharded(t))
