"""`save`: a model with its plan, as one safetensors file."""

from __future__ import annotations

import json
import os
import sys
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..._version import __version__
from ...atomic_write import path_of
from ...errors import HNDLError, HNDLWarning
from ...plan.to_graph import operator_of
from ...registry import Registry
from ...solver import Node
from ..model import Model
from ..state.construct import construct, dtype_text, node_error
from ..state.inventory import Recipe
from ..state.slots import (
    DERIVED,
    is_sharded,
    module_changes,
    outline,
    setting_changes,
    sharing,
    slots_of,
    tensor_changes,
    walk,
)
from ..wrappers import MERGE_ADAPTERS, unwrapped
from . import format as archive
from .definitions import fingerprints, warn_if_redefined
from .format import EXTRA, Record, State, crc_of

EXTRA_STATE = "_extra_state"
_OR_STATE_DICT = "make the change in the config and carry the weights over, or save model.state_dict() yourself"


def save(model: Model, path: str | os.PathLike[str], *, hub_weights: bool = True) -> None:
    """Write a model, its plan and its source to one safetensors file, which `load` restores.

    >>> from hndl.torch import load, network
    >>> path = getfixture("tmp_path") / "model.safetensors"
    >>> save(network("linear(8)", input_shape=("B", 4)), path)
    >>> load(path)(torch.zeros(2, 4)).shape
    torch.Size([2, 8])

    Args:
        model: It may be inside `torch.compile` or `DistributedDataParallel`. If it is sharded, every rank must call.
        path: A previous file stays whole until the new one is.
        hub_weights: With `False`, tensors that still equal those of a Hub checkpoint are left out, and `load` fetches
            them at the recorded revision.
    """
    if isinstance(model, str | os.PathLike):
        raise HNDLError("E_ARGUMENT", "save takes the model first, and then the path", help="write save(model, path)")
    model, target = unwrapped(model, "save"), path_of(path, "save")
    _reshard(model)
    checkpoints = _checkpoints(model)
    registry = with_checkpoints(model.plan.registry, checkpoints)
    _check_unchanged(model, registry)
    warn_if_redefined(model.plan)
    extra, extra_tensors = _extra_state(model)
    slots = slots_of(model)
    found = [(names, slots[names[0]].kind, slots[names[0]].tensor) for names in sharing(slots)]
    found += [([name], EXTRA, tensor) for name, tensor in extra_tensors.items()]
    for names, _, tensor in found:
        _check_tensor(names[0], tensor)

    sharded = any(is_sharded(slot.tensor) for slot in slots.values())
    writes = not sharded or torch.distributed.get_rank() == 0
    records, tensors, storages = [], {}, set()
    for names, kind, tensor in found:
        gathered: Any = tensor.detach()
        values = gathered.full_tensor() if is_sharded(gathered) else gathered
        if writes and not (kind == DERIVED and values.is_complex()):
            values = values.cpu().resolve_conj().contiguous()
            if values.untyped_storage().data_ptr() in storages:  # safetensors refuses views of one block
                values = values.clone()
            storages.add(values.untyped_storage().data_ptr())
            tensors[names[0]] = values
            records.append(
                Record(names, kind, dtype_text(values.dtype), list(values.shape), tensor.requires_grad, crc_of(values))
            )
    versions = _versions(checkpoints) | fingerprints(model.plan, registry)
    state = State(dtype_text(model._marker.dtype), records, _modes(model), extra, checkpoints, versions)
    failure: Any = None
    try:
        if writes:
            _write(model, target, state, tensors, None if hub_weights else registry)
    except BaseException as error:
        failure = error.diagnostics if isinstance(error, HNDLError) else repr(error)
        raise
    finally:
        if sharded:  # the other ranks wait for the file, and fail with the one that writes it
            torch.distributed.broadcast_object_list(outcome := [failure], src=0)
            failure = outcome[0]
    if isinstance(failure, str):
        raise HNDLError("E_RUNTIME", f"rank 0 failed to save the model ({failure})", help="see its error")
    if failure:
        raise HNDLError.of(failure)


def _reshard(model: Model) -> None:
    """After a forward pass FSDP may still show its gathered copies, which mixed precision has rounded."""
    homes = ("torch.distributed.fsdp", "torch.distributed._composable.fsdp")  # the second is PyTorch 2.5's
    managed: Any = tuple(getattr(sys.modules.get(home), "FSDPModule", ()) for home in homes)
    for module in model.modules():
        if isinstance(module, managed):
            module.reshard()


def _write(model: Model, path: Path, state: State, tensors: dict[str, torch.Tensor], hub: Registry | None) -> None:
    if hub is not None:
        state = replace(state, tensors=_without_hub_weights(model, hub, state.tensors, tensors))
    archive.write(path, model.plan.to_json(), model.plan.source or "", state, tensors)


def _checkpoints(model: Model) -> list[dict[str, Any]]:
    found = {
        (module.request.source, module.revision): module.configuration for module in _checkpoint_modules(model).values()
    }
    return [{"source": source, "revision": revision, "config": config} for (source, revision), config in found.items()]


def _checkpoint_modules(model: Model) -> dict[str, Any]:
    wrapper = getattr(sys.modules.get("hndl.pretrained.module"), "Wrapper", ())  # not imported, not in use
    modules = {key: next(walk(module))[1] for key, module in model.nodes.items()}
    return {key.removeprefix("n_"): module for key, module in modules.items() if isinstance(module, wrapper)}


def with_checkpoints(
    registry: Registry, checkpoints: list[dict[str, Any]], state: Mapping[str, torch.Tensor] | None = None
) -> Registry:
    """A registry that opens these checkpoints from their embedded configurations."""
    if not checkpoints:
        return registry
    from ...pretrained.embedded import embedding  # slow to import, and most models have no checkpoint

    return embedding(registry, {(item["source"], item["revision"]): item["config"] for item in checkpoints}, state)


def _check_unchanged(model: Model, registry: Registry) -> None:
    """`load` builds what the plan says, so anything else would come back as another network."""
    plan, checkpoints, planned_for = model.plan, _checkpoint_modules(model), dict[Recipe, nn.Module]()
    known = {f"n_{node.id}" for node in plan.nodes}
    added = [name for name in (*model._modules, *model._parameters, *model._buffers) if name != "nodes"]
    if odd := [*added, *(f"nodes.{key}" for key in sorted(known ^ set(model.nodes)))]:
        message = f"the model is no longer what its plan builds: {odd[0]} was added or removed"
        raise HNDLError("E_INTEGRITY", message, help=_OR_STATE_DICT)
    for node in plan.nodes:
        provider = checkpoints[node.id].request.provider if node.id in checkpoints else ""
        if provider and provider not in registry.providers:  # an unpickled plan has lost it; `load` checks instead
            continue
        if (recipe := Recipe.of(node, plan.dtype, registry)) not in planned_for:
            planned_for[recipe] = recipe.on_meta()
        _check_node(node, model[node.id], planned_for[recipe])


def _check_node(node: Node, module: nn.Module, planned: nn.Module) -> None:
    ours, theirs = (dict(walk(each, node.id)) for each in (module, planned))
    outlines = (outline(slots_of(each, node.id)) for each in (module, planned))
    if change := next(module_changes(ours, theirs), None) or next(tensor_changes(*outlines), None):
        adapted = any(type(part).__module__.startswith("peft.") for part in ours.values())
        message = f"the model is no longer what its plan builds: {change}"
        raise node_error(node, "E_INTEGRITY", message, MERGE_ADAPTERS if adapted else _OR_STATE_DICT)
    if change := next(setting_changes(ours, theirs), None):
        warnings.warn(f"{change}, which is what load will build", HNDLWarning, stacklevel=4)


def _check_tensor(name: str, tensor: torch.Tensor) -> None:
    if tensor.is_meta:
        message = f"{name} is on the meta device, so it has no values to save"
        raise HNDLError("E_ARGUMENT", message, help="call materialize(model) first, or save plan.to_json() alone")
    plain = type(tensor) in (torch.Tensor, nn.Parameter) or is_sharded(tensor)
    if not plain or tensor.layout != torch.strided or tensor.is_quantized or tensor.dtype == torch.complex128:
        message = f"safetensors cannot hold {name} ({type(tensor).__name__}, {tensor.dtype}, {tensor.layout})"
        raise HNDLError("E_ARGUMENT", message, help="save the model before converting it, or use torch.save")


def _extra_state(model: Model) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    plain, tensors = {}, {}
    for path, module in walk(model):
        if type(module).get_extra_state is not nn.Module.get_extra_state:
            name, value = f"{path}.{EXTRA_STATE}", module.get_extra_state()
            if isinstance(value, torch.Tensor):
                tensors[name] = value
            elif _survives_json(value):
                plain[name] = value
            else:
                message = f"get_extra_state of {path} gives a {type(value).__name__} that JSON would not restore"
                remedy = "return one tensor, or only dicts with string keys, lists, strings, numbers and None"
                raise HNDLError("E_ARGUMENT", message, help=remedy)
    return plain, tensors


def _survives_json(value: Any) -> bool:
    try:
        return repr(json.loads(json.dumps(value))) == repr(value)
    except (TypeError, ValueError):
        return False


def _modes(model: Model) -> dict[str, bool]:
    modes = {path: module.training for path, module in walk(model)}
    return {path: mode for path, mode in modes.items() if not path or mode != modes[path.rpartition(".")[0]]}


def _versions(checkpoints: list[dict[str, Any]]) -> dict[str, str]:
    """For messages, should a later release of one of these lay its tensors out differently."""
    libraries = [name for name in ("torch", *["transformers", "timm"] * bool(checkpoints)) if name in sys.modules]
    return {"hndl": __version__} | {name: str(sys.modules[name].__version__) for name in libraries}


def _without_hub_weights(
    model: Model, registry: Registry, records: list[Record], tensors: dict[str, torch.Tensor]
) -> list[Record]:
    """Take out of `tensors` those whose bytes a new build would give too. Being frozen would not prove that."""
    fetched = {}
    for node_id, module in _checkpoint_modules(model).items():
        from ...pretrained.sources.source_names import hub_address

        if hub_address(module.request.source) is None:
            continue
        node = model.plan[node_id]
        fresh = construct(node, operator_of(node, registry), torch.device("cpu"), model.plan.dtype, registry)
        slots = slots_of(fresh, f"nodes.n_{node_id}")
        for record in records:
            name, key = next((name for name in record.names if name in slots), None), record.names[0]
            if name and key in tensors and record.kind != DERIVED:
                published = slots[name].tensor.detach().to(tensors[key].dtype)
                if crc_of(published) == record.crc32 and published.equal(tensors[key]):
                    fetched[key] = name
                    del tensors[key]
    return [replace(record, fetch=fetched.get(record.names[0])) for record in records]
