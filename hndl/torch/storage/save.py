"""`save`: a model with its plan, as one safetensors file."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import nn

from ..._version import __version__
from ...atomic_write import path_of
from ...errors import Diagnostic, HNDLError
from ...plan.to_graph import operator_of
from ...registry import Registry
from ..model import Model
from ..state.construct import construct, dtype_text
from ..state.inventory import inventory_of
from ..state.slots import DERIVED, is_sharded, sharing, slots_of, walk
from ..wrappers import unwrapped
from .checkpoints import checkpoint_nodes, checkpoint_records, with_checkpoints
from .definitions import fingerprints, warn_if_redefined
from .format import EXTRA, EXTRA_STATE, Record, State, crc_of, write_archive
from .unchanged import check_unchanged


class _Held(NamedTuple):
    """One of a model's tensors, with all its names."""

    names: list[str]
    kind: str
    tensor: torch.Tensor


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
    model = unwrapped(model, "save")
    target = path_of(path, "save")
    _reshard(model)
    checkpoints = checkpoint_records(model)
    registry = with_checkpoints(model.plan.registry, checkpoints)
    check_unchanged(model, registry)
    warn_if_redefined(model.plan)

    extra, extra_tensors = _extra_state(model)
    slots = slots_of(model)
    held = [_Held(names, slots[names[0]].kind, slots[names[0]].tensor) for names in sharing(slots)]
    held += [_Held([name], EXTRA, tensor) for name, tensor in extra_tensors.items()]
    for item in held:
        _check_tensor(item.names[0], item.tensor)

    sharded = any(is_sharded(slot.tensor) for slot in slots.values())
    writes = not sharded or torch.distributed.get_rank() == 0
    records, tensors = _gather(held, keep=writes)
    versions = _library_versions(model) | fingerprints(model.plan, registry)
    with _failing_together(sharded):
        if not writes:
            return
        if not hub_weights:
            records = _without_hub_weights(model, registry, records, tensors)
        state = State(
            dtype=dtype_text(model._marker.dtype),
            tensors=records,
            training=_modes(model),
            extra=extra,
            checkpoints=checkpoints,
            versions=versions,
        )
        write_archive(target, model.plan.to_json(), model.plan.source or "", state, tensors)


def _reshard(model: Model) -> None:
    """After a forward pass FSDP may still show its gathered copies, which mixed precision has rounded."""
    homes = ("torch.distributed.fsdp", "torch.distributed._composable.fsdp")  # the second is PyTorch 2.5's
    fsdp_classes: Any = tuple(getattr(sys.modules.get(home), "FSDPModule", ()) for home in homes)
    for module in model.modules():
        if isinstance(module, fsdp_classes):
            module.reshard()


def _gather(held: list[_Held], *, keep: bool) -> tuple[list[Record], dict[str, torch.Tensor]]:
    """Each tensor's record, and its values on the CPU. Every rank must gather shards, but only one need `keep` them."""
    records = []
    tensors = {}
    storages = set()
    for names, kind, tensor in held:
        values: Any = tensor.detach()
        if is_sharded(values):
            values = values.full_tensor()
        if not keep or (kind == DERIVED and values.is_complex()):  # the constructor computes the latter again
            continue
        values = values.cpu().resolve_conj().contiguous()
        if values.untyped_storage().data_ptr() in storages:  # safetensors refuses views of one block
            values = values.clone()
        storages.add(values.untyped_storage().data_ptr())
        tensors[names[0]] = values
        record = Record(
            names=names,
            kind=kind,
            dtype=dtype_text(values.dtype),
            shape=list(values.shape),
            requires_grad=tensor.requires_grad,
            crc32=crc_of(values),
        )
        records.append(record)
    return records, tensors


@contextlib.contextmanager
def _failing_together(sharded: bool) -> Iterator[None]:
    """Make the other ranks wait for rank 0 to leave the block, and raise if it did."""
    outcome: list[tuple[Diagnostic, ...] | str | None] = [None]
    try:
        yield
    except BaseException as error:
        outcome[0] = error.diagnostics if isinstance(error, HNDLError) else repr(error)
        raise
    finally:
        if sharded:
            torch.distributed.broadcast_object_list(outcome, src=0)
    [failure] = outcome
    if isinstance(failure, str):
        raise HNDLError("E_RUNTIME", f"rank 0 failed to save the model ({failure})", help="see its error")
    if failure:
        raise HNDLError.of(failure)


def _check_tensor(name: str, tensor: torch.Tensor) -> None:
    if tensor.is_meta:
        message = f"{name} is on the meta device, so it has no values to save"
        raise HNDLError("E_ARGUMENT", message, help="call materialize(model) first, or save plan.to_json() alone")
    is_plain = type(tensor) in (torch.Tensor, nn.Parameter) or is_sharded(tensor)
    if not is_plain or tensor.layout != torch.strided or tensor.is_quantized or tensor.dtype == torch.complex128:
        message = f"safetensors cannot hold {name} ({type(tensor).__name__}, {tensor.dtype}, {tensor.layout})"
        raise HNDLError("E_ARGUMENT", message, help="save the model before converting it, or use torch.save")


def _extra_state(model: Model) -> tuple[dict[str, object], dict[str, torch.Tensor]]:
    """What the modules' `get_extra_state` give: the plain data, and the tensors."""
    plain = {}
    tensors = {}
    for path, module in walk(model):
        if type(module).get_extra_state is nn.Module.get_extra_state:
            continue
        name = f"{path}.{EXTRA_STATE}"
        value = module.get_extra_state()
        if isinstance(value, torch.Tensor):
            tensors[name] = value
        elif _survives_json(value):
            plain[name] = value
        else:
            message = f"get_extra_state of {path} gives a {type(value).__name__} that JSON would not restore"
            remedy = "return one tensor, or only dicts with string keys, lists, strings, numbers and None"
            raise HNDLError("E_ARGUMENT", message, help=remedy)
    return plain, tensors


def _survives_json(value: object) -> bool:
    try:
        return repr(json.loads(json.dumps(value))) == repr(value)
    except (TypeError, ValueError):
        return False


def _modes(model: Model) -> dict[str, bool]:
    """Whether the model is in training mode, and likewise each module that differs from its parent."""
    modes = {path: module.training for path, module in walk(model)}
    return {path: mode for path, mode in modes.items() if not path or mode != modes[path.rpartition(".")[0]]}


def _library_versions(model: Model) -> dict[str, str]:
    """For messages, should a later release of one of these lay its tensors out differently."""
    libraries = ["torch"]
    for _, support in checkpoint_nodes(model):
        libraries += support.libraries
    versions = {"hndl": __version__}
    for name in libraries:
        if name in sys.modules:
            versions[name] = str(getattr(sys.modules[name], "__version__", ""))
    return versions


def _without_hub_weights(
    model: Model, registry: Registry, records: list[Record], tensors: dict[str, torch.Tensor]
) -> list[Record]:
    """Take out of `tensors` those whose bytes a new build would give too. Being frozen would not prove that."""
    fetched_as = {}
    for node, support in checkpoint_nodes(model):
        if not support.can_download(node.args):
            continue
        fresh = construct(node, operator_of(node, registry), torch.device("cpu"), model.plan.dtype, registry)
        slots = slots_of(fresh, f"nodes.n_{node.id}")
        # A new adapter is random, so it may equal the model's by chance and still differ in the next build.
        for entry in inventory_of(fresh).entries:
            if entry.is_new:
                del slots[f"nodes.n_{node.id}.{entry.names[0]}"]
        for record in records:
            key = record.names[0]
            name = next((name for name in record.names if name in slots), None)
            if name is None or key not in tensors or record.kind == DERIVED:
                continue
            published = slots[name].tensor.detach().to(tensors[key].dtype)
            if crc_of(published) == record.crc32 and published.equal(tensors[key]):
                fetched_as[key] = name
                del tensors[key]
    return [replace(record, fetch=fetched_as.get(record.names[0])) for record in records]
