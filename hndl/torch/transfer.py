"""Carry weights from one model to an edited version of it."""

from __future__ import annotations

from typing import NamedTuple

import torch

from ..errors import HNDLError
from ..plan.diff import align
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
    kept, fresh, used, filled = [], {}, set(), set()
    # Owners first: a parameter that is tied now takes its owner's values, whatever it held before.
    for node in sorted(model.plan.nodes, key=lambda node: bool(node.options.tie)):
        old_id = sources.get(node.id)
        old_state = previous[old_id].state_dict() if old_id else {}
        for name, tensor in model[node.id].state_dict(keep_vars=True).items():
            old, label = old_state.get(name), f"{node.id}.{name}"
            if id(tensor) in filled or not isinstance(tensor, torch.Tensor):
                used.add((old_id, name))
                continue
            filled.add(id(tensor))
            if old is None or old.is_meta or old_id is None:
                fresh[label] = "new"
            elif _checkpoint(previous.plan[old_id]) != _checkpoint(node):
                fresh[label] = "from another checkpoint"
            elif old.shape != tensor.shape:
                fresh[label] = f"was {format_shape(old.shape)}, is {format_shape(tensor.shape)}"
            else:
                with torch.no_grad():
                    tensor.copy_(old)
                kept.append(label)
            used.add((old_id, name))
    dropped = (
        f"{n.id}.{name}"
        for n in previous.plan.nodes
        for name in previous[n.id].state_dict()
        if (n.id, name) not in used
    )
    return Copied(tuple(kept), fresh, tuple(dropped))


def _checkpoint(node: Node) -> object:
    """Where a node's weights came from, by the convention that an operator which loads them records a `revision`."""
    return node.args.get("revision")
