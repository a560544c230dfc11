"""`materialize`: give a model that was built on the meta device, and perhaps sharded, its initial values."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from ..errors import HNDLError
from ..isolation.randomness import seeded
from ..plan import ResolvedPlan
from ..solver import Node
from ..tracing.meta import META
from .memory import allocating
from .model import Model, module_of
from .state.changes import stored_specs, tensor_changes
from .state.construct import node_error
from .state.devices import DeviceLike, check_seed, choose_device
from .state.initialization import initialized, refresh_estimates, replaces_weights
from .state.options import apply_arrangement
from .state.slots import DERIVED, is_sharded, slots_of, walk
from .state.survey import Survey
from .state.users_modules import modules_in_use
from .wrappers import unwrapped

_CHANGED = "the model is no longer what its plan builds"
_CHANGE_LATER = "materialize it first, and change it afterwards"


def materialize(model: Model, device: DeviceLike = None, *, initialization_seed: int | None = None) -> Model:
    """Give a model on the meta device the values that `build` would, in place. It may have been sharded since.

    >>> from hndl.torch import network
    >>> model = materialize(network("linear(8)", input_shape=("B", 4), device="meta"), "cpu")
    >>> model(torch.zeros(2, 4)).shape
    torch.Size([2, 8])

    Nodes are constructed one at a time and each rank keeps its shard, so the whole model is never in one place.

    Args:
        model: What `build(plan, "meta")` returned. If it is sharded, every rank must call.
        device: As for `build`.
        initialization_seed: Gives the weights of `build` with this seed. A sharded model takes rank 0's, or else one
            that rank 0 draws, since its shards must be parts of the same tensors.
    """
    model = unwrapped(model, "materialize")
    target = choose_device(device)
    seed = check_seed(initialization_seed)
    slots = slots_of(model)
    if target == META:
        raise HNDLError("E_ARGUMENT", "the meta device holds no values", help='pass a device, such as "cpu" or "auto"')
    if filled := [name for name, slot in slots.items() if slot.kind != DERIVED and not slot.tensor.is_meta]:
        message = f"{filled[0]} has values already, which materialize would overwrite"
        raise HNDLError("E_ARGUMENT", message, help='build the model with device="meta", and do not call to_empty')
    prefixes = {f"nodes.n_{node.id}" for node in model.plan.nodes}
    if added := [name for name in slots if ".".join(name.split(".")[:2]) not in prefixes]:
        raise HNDLError("E_INTEGRITY", f"{_CHANGED}: the plan has no {added[0]}", help=_CHANGE_LATER)
    if modules_in_use(model.plan):
        message = "this model has layers of your own, whose values its plan does not give"
        raise HNDLError("E_ARGUMENT", message, help="build it on the device, or pass a class in place of a module")
    if any(is_sharded(slot.tensor) for slot in slots.values()):
        seed = _seed_of_rank_0(seed)

    plan = model.plan
    with torch.inference_mode(False):
        try:
            with allocating(plan, target), seeded(seed):
                nn.Module.to_empty(model, device=target)
                for node, fresh in _as_built(plan, target):
                    _fill(node, module_of(model, node), fresh)
        except BaseException:
            nn.Module.to_empty(model, device=META)  # never leave unwritten memory that looks like weights
            raise
    return model


def _seed_of_rank_0(seed: int | None) -> int:
    if seed is None:
        seed = int(torch.randint(2**62, (), device="cpu"))
    seeds = [seed]
    torch.distributed.broadcast_object_list(seeds, src=0)
    return seeds[0]


def _as_built(plan: ResolvedPlan, target: torch.device) -> Iterator[tuple[Node, nn.Module]]:
    """Each node's module as `build` makes it. Those with a tie wait until both ends exist."""
    arrangement = Survey.of(plan, plan.registry).arrangement
    tied = {node_id for pair in arrangement.owners.items() for node_id, _ in pair}
    waiting = {}
    for node in plan.nodes:
        if node.options.share:
            continue
        module = initialized(node, plan, target)
        if node.id in tied:
            waiting[node.id] = module
        else:
            if replaces_weights(node):
                refresh_estimates(module)
            yield node, module
    apply_arrangement(replace(arrangement, trainable={}), waiting)
    for node_id, module in waiting.items():
        if replaces_weights(plan[node_id]):
            refresh_estimates(module)
        yield plan[node_id], module


@torch.no_grad()
def _fill(node: Node, module: nn.Module, fresh: nn.Module) -> None:
    """Copy the values of a newly constructed module into the model's own."""
    slots = slots_of(module, node.id)
    fresh_slots = slots_of(fresh, node.id)
    if change := next(tensor_changes(stored_specs(slots), stored_specs(fresh_slots)), None):
        raise node_error(node, "E_INTEGRITY", f"{_CHANGED}: {change}", _CHANGE_LATER)
    for name, fresh_slot in fresh_slots.items():
        if name not in slots:
            continue
        tensor = slots[name].tensor
        values = fresh_slot.tensor.detach()
        if is_sharded(tensor):
            values = _sharded_like(tensor, values)
        if fresh_slot.kind == DERIVED and tensor.shape != values.shape:
            slots[name].put(values)
        else:
            tensor.copy_(values)
    _fill_plain_attributes(module, fresh)


def _sharded_like(dtensor: Any, values: torch.Tensor) -> torch.Tensor:
    from torch.distributed.tensor import distribute_tensor  # slow to import

    # Every rank has the values. Older releases cannot be told so, and send rank 0's.
    options: dict[str, Any] = {"src_data_rank": None} if torch.__version__ >= "2.7" else {}
    return distribute_tensor(values, dtensor.device_mesh, dtensor.placements, **options)


def _fill_plain_attributes(module: nn.Module, fresh: nn.Module) -> None:
    """`to_empty` does not reach tensors that are neither parameters nor buffers."""
    fresh_parts = dict(walk(fresh))
    for path, part in walk(module):
        if path not in fresh_parts:
            continue
        for name, value in vars(fresh_parts[path]).items():
            own = vars(part).get(name)
            if isinstance(value, torch.Tensor) and isinstance(own, torch.Tensor) and own.is_meta:
                vars(part)[name] = value
