"""Carry weights from one model to an edited version of it."""

from __future__ import annotations

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import torch
from torch import nn

from ..errors import HNDLError
from ..operator.declaration import Operator
from ..plan.to_graph import operator_of
from ..shapes import format_shape
from ..solver import Node
from ..text import count, listing
from ..values import FrozenDict
from .model import Model, module_of
from .pairing import align_layers
from .state.users_modules import modules_in_use
from .wrappers import inside_wrappers

_MOST_LISTED = 12


class _Tensors(NamedTuple):
    kept: tuple[str, ...]
    fresh: dict[str, str]
    dropped: tuple[str, ...]


class Copied(_Tensors):
    """What `copy_weights` did. It unpacks as `kept, fresh, dropped`, and prints as a summary.

    Attributes:
        kept: The tensors that were copied, each as `node.parameter`.
        fresh: Those left as they were built, each with the reason.
        dropped: Those of the previous model that were left behind.
        moved: The layers that took weights from another position, each with the id that it had.
        doubtful: The layers that took weights although another match was about as good, likewise.
    """

    moved: Mapping[str, str] = FrozenDict()
    doubtful: Mapping[str, str] = FrozenDict()

    def summary(self, previous: str = "model") -> list[str]:
        """One sentence for each thing worth knowing. `previous` is what to call the earlier model."""
        total = count(len(self.kept) + len(self.fresh), "tensor")
        lines = [f"Kept {len(self.kept):,} of {total} from the previous {previous}."]
        if self.fresh:
            reasons = [f"{name} ({why})" for name, why in self.fresh.items()]
            lines.append(f"Not kept: {listing(reasons, most=_MOST_LISTED)}.")
        if self.dropped:
            lines.append(f"No longer used: {listing(self.dropped, most=_MOST_LISTED)} of the previous {previous}.")
        if certain := {new: old for new, old in self.moved.items() if new not in self.doubtful}:
            lines.append(f"Moved with their layers: the weights of {_origins(certain)}.")
        if self.doubtful:
            lines.append(
                f"In doubt: {_origins(self.doubtful)} may have another layer's weights, since the edit can be read in "
                'more than one way. A layer with name="..." is always matched by its name.'
            )
        return lines

    def __repr__(self) -> str:
        return "\n".join(self.summary())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))


def _origins(layers: Mapping[str, str]) -> str:
    named = [new if new == old else f"{new} (from {old})" for new, old in layers.items()]
    return listing(named, most=_MOST_LISTED)


def copy_weights(model: nn.Module, previous: nn.Module) -> Copied:
    """Copy each parameter and buffer of `previous` that still fits into `model`.

    >>> from hndl.torch import network
    >>> old, new = network("linear(8)", ("B", 4)), network("dropout(); linear(8); linear(2)", ("B", 4))
    >>> copy_weights(new, old)
    Kept 2 of 4 tensors from the previous model.
    Not kept: n2.weight (new) and n2.bias (new).

    Layers are matched as `plan.diff` matches them: by name, and then by their place among the layers with state.
    """
    model = inside_wrappers(model)
    previous = inside_wrappers(previous)
    if not isinstance(model, Model) or not isinstance(previous, Model):
        remedy = "for other modules use load_state_dict"
        raise HNDLError("E_ARGUMENT", "copy_weights takes two HNDL models", help=remedy)
    alignment = align_layers(previous.plan, model.plan)
    origins = {new: old for old, new in alignment.pairs.items()}
    before = {node.id: _tensors(previous, node) for node in previous.plan.nodes}
    state = [(node, name, tensor) for node in model.plan.nodes for name, tensor in _tensors(model, node).items()]

    users_tensors = {id(tensor) for module in modules_in_use(model.plan).values() for tensor in _state(module).values()}

    kept: list[str] = []
    fresh: dict[str, str] = {}
    receivers: dict[str, str] = {}
    used: set[int] = set()
    filled: set[int] = set()
    # Owners first: a parameter that is tied now takes its owner's values, and what it held before is left behind.
    for node, name, tensor in sorted(state, key=lambda item: _is_tied(*item[:2])):
        if id(tensor) in filled:
            continue
        filled.add(id(tensor))
        label = f"{node.id}.{name}"
        old_id = origins.get(node.id)
        old = before[old_id].get(name) if old_id else None
        used.add(id(old))
        if old is None or old.is_meta or old_id is None:
            fresh[label] = "new"
        elif id(tensor) in users_tensors and old is not tensor:
            fresh[label] = "your own module, which is left as it is"
        elif change := _change(previous.plan[old_id], node, operator_of(node, model.plan.registry), name):
            fresh[label] = change
        elif old.shape != tensor.shape:
            fresh[label] = f"was {format_shape(old.shape)}, is {format_shape(tensor.shape)}"
        else:
            with torch.no_grad():
                tensor.copy_(old)
            kept.append(label)
            receivers[node.id] = old_id

    dropped = (
        f"{node_id}.{name}"
        for node_id, tensors in before.items()
        for name, tensor in tensors.items()
        if id(tensor) not in used
    )
    report = Copied(tuple(kept), fresh, tuple(dropped))
    moved = alignment.moved()
    doubtful = alignment.doubtful()
    report.moved = {new: old for new, old in receivers.items() if new in moved}
    report.doubtful = {new: old for new, old in receivers.items() if new in doubtful}
    return report


def _tensors(model: Model, node: Node) -> dict[str, torch.Tensor]:
    return _state(module_of(model, node))


def _state(module: nn.Module) -> dict[str, torch.Tensor]:
    state = module.state_dict(keep_vars=True)
    return {name: value for name, value in state.items() if isinstance(value, torch.Tensor)}


def _is_tied(node: Node, name: str) -> bool:
    return name.replace("parametrizations.", "").removesuffix(".original") in node.options.tie


def _change(old: Node, new: Node, operator: Operator, name: str) -> str:
    """Why the values under `name` would mean something else in the new node, if they would."""
    # By convention, an operator that loads weights records their `revision`, even if it declares no checkpoint.
    checkpoint = operator.capabilities.checkpoint
    versions = ("revision", *checkpoint.pinned_args) if checkpoint else ("revision",)
    # A pickled plan lacks the arguments that are newer than it.
    before = {**operator.defaults, **old.args}
    after = {**operator.defaults, **new.args}
    if any(before.get(key) != after.get(key) for key in versions):
        return "from another checkpoint"
    if old.version != new.version:
        return f"version was {old.version}, is {new.version}"
    for key, arg in operator.args.items():
        if before.get(key) != after[key] and any(fnmatchcase(name, pattern) for pattern in arg.redefines):
            return f"{key} was {arg.show(before.get(key))}, is {arg.show(after[key])}"
    return ""
