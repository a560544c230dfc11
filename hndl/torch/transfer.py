"""Carry weights from one model to an edited version of it."""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import NamedTuple

import torch

from ..errors import HNDLError
from ..operator.declaration import Operator
from ..plan.diff import align
from ..plan.regraph import operator_of
from ..shapes import format_shape
from ..solver import Node
from .model import Model


class Copied(NamedTuple):
    """Tensors as `node.parameter`: those copied, those left as they were built (with why), and those left behind."""

    kept: tuple[str, ...]
    fresh: dict[str, str]
    dropped: tuple[str, ...]


def copy_weights(model: Model, previous: Model) -> Copied:
    """Copy each parameter and buffer of `previous` that still fits into `model`.

    >>> from hndl.torch import network
    >>> old, new = network("linear(8)", ("B", 4)), network("dropout(); linear(8); linear(2)", ("B", 4))
    >>> copy_weights(new, old).kept
    ('n1.weight', 'n1.bias')

    Nodes are matched as `plan.diff` matches them, so inserting a layer does not shift weights into its neighbours.
    """
    if not isinstance(model, Model) or not isinstance(previous, Model):
        raise HNDLError(
            "E_ARGUMENT", "copy_weights takes two HNDL models", help="for other modules use load_state_dict"
        )
    sources = {new: old for old, new in align(previous.plan, model.plan).items()}
    before = {node.id: previous[node.id].state_dict(keep_vars=True) for node in previous.plan.nodes}
    state = [
        (node, name, tensor)
        for node in model.plan.nodes
        for name, tensor in model[node.id].state_dict(keep_vars=True).items()
        if isinstance(tensor, torch.Tensor)
    ]
    kept, fresh, used, filled = [], {}, set(), set()
    # Owners first: a parameter that is tied now takes its owner's values, and what it held before is left behind.
    for node, name, tensor in sorted(state, key=lambda item: _is_tied(*item[:2])):
        if id(tensor) in filled:
            continue
        filled.add(id(tensor))
        old_id, label = sources.get(node.id), f"{node.id}.{name}"
        old = before[old_id].get(name) if old_id else None
        used.add(id(old))
        if old is None or old.is_meta or old_id is None:
            fresh[label] = "new"
        elif change := _change(previous.plan[old_id], node, operator_of(node, model.plan.registry), name):
            fresh[label] = change
        elif old.shape != tensor.shape:
            fresh[label] = f"was {format_shape(old.shape)}, is {format_shape(tensor.shape)}"
        else:
            with torch.no_grad():
                tensor.copy_(old)
            kept.append(label)
    dropped = (
        f"{node_id}.{name}"
        for node_id, tensors in before.items()
        for name, tensor in tensors.items()
        if isinstance(tensor, torch.Tensor) and id(tensor) not in used
    )
    return Copied(tuple(kept), fresh, tuple(dropped))


def _is_tied(node: Node, name: str) -> bool:
    return name.replace("parametrizations.", "").removesuffix(".original") in node.options.tie


def _change(old: Node, new: Node, operator: Operator, name: str) -> str:
    """Why the values under `name` would mean something else in the new node, if they would."""
    # By convention, an operator that loads weights records their `revision`.
    if old.args.get("revision") != new.args.get("revision"):
        return "from another checkpoint"
    if old.version != new.version:
        return f"version was {old.version}, is {new.version}"
    for key, arg in operator.args.items():
        if old.args.get(key) != new.args[key] and any(fnmatchcase(name, pattern) for pattern in arg.redefines):
            return f"{key} was {arg.show(old.args.get(key))}, is {arg.show(new.args[key])}"
    return ""
