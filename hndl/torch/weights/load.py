"""`load_weights`: read both sides, plan the transfer, refuse it if it falls short, and only then write."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from ...errors import HNDLError
from ...values import brief
from ..freezing import modes_restored
from ..model import Model
from ..state.initialization import refresh_estimates
from ..state.slots import walk
from ..wrappers import unwrapped
from .naming import Names
from .refusals import check_complete
from .report import Loaded
from .running import Pass, calls_with, sample_inputs
from .sides import check_values, state_of, watched, without_node_prefix
from .sources import open_source
from .transfers import Transfer, plan_transfer


def load_weights(
    model: nn.Module,
    source: nn.Module | Mapping[str, Any] | str | os.PathLike[str],
    *,
    strict: bool = True,
    names: Mapping[str, str | None] | None = None,
    key: str = "",
) -> Loaded:
    """Fill a model with weights from elsewhere, and report what went where. If this raises, the model is as it was.

    >>> from hndl.torch import network
    >>> model = network('linear(8); relu(); linear(2, name="head")', ("B", 4))
    >>> load_weights(model, nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2)))
    Loaded all 4 tensors from Sequential.
    <BLANKLINE>
    Layer  From  By            Changes
    ─────  ────  ────────────  ───────
    n0     0     order of use
    head   2     order of use

    Args:
        model: A network that is written in HNDL.
        source: A module, a state dict, a file of weights, a checkpoint's folder, or an `hf://` name.
        strict: Refuse unless every tensor is filled, and no more than a head is left over in the source. Without it,
            what fits is loaded and the rest is listed. Neither chooses between two layers that fit equally.
        names: The source's name for a layer or a block of the model, or `None` to leave that as it is. A `*` stands
            for the same word or number on both sides.
        key: Which state dict to take from a file that has several, or the prefix of the names to take.
    """
    target = unwrapped(model, "load_weights")
    if not isinstance(key, str):
        raise HNDLError("E_ARGUMENT", f"key must be a string, not {brief(key)}", help='write, for example, key="ema"')
    transfer = prepare(target, source, {} if names is None else names, key)
    if strict:
        check_complete(transfer)
    return carry_out(transfer, target)


def prepare(model: Model, source: object, names: Names, key: str) -> Transfer:
    state = state_of(model)
    check_values(state, "the model", "build it on a real device, or call hndl.torch.materialize first")
    samples = sample_inputs(model)
    ours = watched("the model", state, [Pass(model, calls_with(samples, model), without_node_prefix)])
    theirs = open_source(source, key, samples, ours.layers)
    with torch.no_grad():
        return plan_transfer(ours, theirs, names)


@torch.no_grad()
def carry_out(transfer: Transfer, model: Model) -> Loaded:
    # The source may hold the model's own tensors, which an earlier write must not change before they are read.
    own = {tensor.untyped_storage().data_ptr() for tensor in state_of(model).values()}
    writes = [
        write._replace(values=write.values.clone()) if write.values.untyped_storage().data_ptr() in own else write
        for write in transfer.writes
    ]
    for write in writes:
        write.apply()
    for path, module in walk(model):
        if without_node_prefix(path) in transfer.estimates:
            _refresh(module)
    return transfer.report


def _refresh(layer: nn.Module) -> None:
    """Spectral norm refines its estimate only in training mode."""
    with modes_restored(layer):
        refresh_estimates(layer.train())
