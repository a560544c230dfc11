"""A module's submodules as a tree: the order in which they run, and what each costs."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import nn

from .macs import MacCounter
from .recorder import ModuleCall, Recorder, hookable_modules


@dataclass
class SubmoduleCosts:
    """The costs of the submodules in one forward pass, by path. Those of a submodule include those of its parts."""

    parameters: dict[str, int] = field(default_factory=dict)
    macs_at_start: dict[str, int] = field(default_factory=dict)
    """The MACs of the pass so far when each submodule first started, in that order."""
    macs_at_finish: dict[str, int] = field(default_factory=dict)
    """The same when each first returned, in that order."""
    counter: MacCounter = field(default_factory=MacCounter)
    """It holds the MACs of the whole pass."""

    def macs(self, path: str) -> int:
        """The MACs of a submodule's first call, or 0 if it never returned."""
        if path not in self.macs_at_finish:
            return 0
        return self.macs_at_finish[path] - self.macs_at_start[path]


@contextlib.contextmanager
def measure_submodules(root: nn.Module) -> Iterator[SubmoduleCosts]:
    """Run `root` inside this to fill in the costs. If the pass fails, they go as far as it came.

    >>> import torch
    >>> model = nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 2))
    >>> with measure_submodules(model) as costs:
    ...     _ = model(torch.ones(1, 4))
    >>> costs.parameters["1"], costs.macs("1"), costs.counter.macs
    (18, 16, 48)
    """
    submodules = hookable_modules(root)
    submodules.pop("", None)
    costs = SubmoduleCosts({path: count_parameters(module) for path, module in submodules.items()})

    def before(call: ModuleCall) -> None:
        costs.macs_at_start.setdefault(call.path, costs.counter.macs)

    def after(call: ModuleCall) -> None:
        costs.macs_at_finish.setdefault(call.path, costs.counter.macs)

    with Recorder(submodules, before=before, after=after, keep_values=False), costs.counter:
        yield costs


def count_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


class TreeEntry(NamedTuple):
    path: str
    parent: str
    """The path of the nearest listed module that holds this one, or `""` for the root."""
    active: bool
    """Whether it or any of its parts ran. A `ModuleList` never runs itself."""


def module_tree(paths: Sequence[str], started: Iterable[str]) -> list[TreeEntry]:
    """Order submodules as a tree is printed: each before its parts, and siblings in the order in which they started.

    >>> tree = module_tree(["head", "unused", "blocks", "blocks.0"], started=["blocks.0", "head"])
    >>> [entry.path for entry in tree]
    ['blocks', 'blocks.0', 'head', 'unused']

    Args:
        paths: The submodules' paths, without the root's. Those that never ran come last, and keep this order.
        started: The paths of those that ran, in the order in which they started.
    """
    children: dict[str, list[str]] = {path: [] for path in ("", *paths)}
    parents = {path: _nearest_parent(path, children) for path in paths}
    for path, parent in parents.items():
        children[parent].append(path)

    # A container starts when the first of its parts does.
    start_order: dict[str, int] = {}
    for position, path in enumerate(started):
        while path and path not in start_order:
            start_order[path] = position
            path = parents.get(path, "")

    def below(parent: str) -> Iterator[TreeEntry]:
        for path in sorted(children[parent], key=lambda child: start_order.get(child, math.inf)):
            yield TreeEntry(path, parent, active=path in start_order)
            yield from below(path)

    return list(below(""))


def _nearest_parent(path: str, listed: Container[str]) -> str:
    parent = path.rpartition(".")[0]
    while parent not in listed:
        parent = parent.rpartition(".")[0]
    return parent
