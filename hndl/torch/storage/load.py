"""`load`: rebuild a saved model from its own file."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from ...atomic_write import path_of
from ...errors import HNDLError
from ...isolation.randomness import seeded
from ...plan import ResolvedPlan
from ...plan.to_graph import operator_of
from ...registry import Registry, registry_or_default
from ...text import listing
from ...tracing.meta import META
from ..building import check_on_meta
from ..memory import allocating
from ..model import Model
from ..runtime.recompute import Recompute, stretches
from ..state.changes import TensorSpec, stored_specs, tensor_changes
from ..state.construct import cast, construct
from ..state.devices import DeviceLike, choose_device
from ..state.inventory import Recipe
from ..state.slots import DERIVED, PARAMETER, Slot, slots_of, walk
from ..state.users_modules import copies_of, modules_in_use
from .checkpoints import with_checkpoints
from .definitions import is_fingerprint, redefinitions, warn_if_saved_with_other_code
from .format import EXTRA, EXTRA_STATE, Archive, Record, crc_of, opened


def load(
    path: str | os.PathLike[str],
    device: DeviceLike = None,
    registry: Registry | None = None,
    *,
    limits: Mapping[str, int] | None = None,
    recompute: Recompute = False,
    constants: Mapping[str, Any] | None = None,
) -> Model:
    """Restore what `save` wrote: weights, ties, frozen flags, dtypes and modes. Nothing in the file is executed.

    >>> from hndl.torch import network, save
    >>> path = getfixture("tmp_path") / "model.safetensors"
    >>> save(network("linear(8)", input_shape=("B", 4)).eval(), path)
    >>> model = load(path, device="cpu")
    >>> model.plan.source, model.training
    ('linear(8)', False)

    Args:
        path: The file.
        device: `None` is PyTorch's default; `"auto"` takes CUDA, then MPS, then the CPU.
        registry: Needed for custom operators and providers.
        limits: As for `resolve`; a model that needed higher ones needs them here too.
        recompute: As for `build`. It is not stored, since it changes no result.
        constants: Your own modules, classes and functions, if the config called any. A module is copied, and the copy
            gets the file's weights.
    """
    file = path_of(path, "load")
    target = choose_device(device)
    registry = registry_or_default(registry)
    # Constructors draw weights that are replaced at once, which must not move the caller's random state.
    with opened(file) as archive, seeded(0), torch.inference_mode(False), torch.no_grad():
        registry = with_checkpoints(registry, archive.state.checkpoints)
        plan = ResolvedPlan.from_json(archive.plan, registry, limits=limits, constants=copies_of(constants))
        check_on_meta(plan, target)
        repeated = stretches(plan, recompute)
        _check_fit(archive, plan)
        stored = {} if target == META else _stored_tensors(archive)
        model = Model(plan, _construct(archive, plan, stored, target), target, repeated)
        model._marker = model._marker.to(getattr(torch, archive.state.dtype))
        with allocating(plan, target):
            _fill(archive, model, stored, target)
        _restore_extra_state(archive, model, stored)
    warn_if_saved_with_other_code(plan, archive.state.versions)
    _restore_modes(model, archive.state.training)
    return model


def _stored_tensors(archive: Archive) -> dict[str, torch.Tensor]:
    return {record.names[0]: archive.tensor(record) for record in archive.state.tensors if record.fetch is None}


def _state_dict_records(archive: Archive) -> list[Record]:
    """The records of the parameters and buffers that a state dict holds."""
    return [record for record in archive.state.tensors if record.kind not in (DERIVED, EXTRA)]


def _restore_modes(model: Model, saved: Mapping[str, bool]) -> None:
    """A module that has no mode in the file has its parent's."""
    modes: dict[str, bool] = {}
    for path, module in walk(model):
        inherited = modes.get(path.rpartition(".")[0], True)
        module.training = modes[path] = saved.get(path, inherited)


def _check_fit(archive: Archive, plan: ResolvedPlan) -> None:
    """Compare names and shapes before anything is allocated."""
    planned: dict[str, TensorSpec] = {}
    modules: dict[Recipe, nn.Module] = {}
    for node in plan.nodes:
        recipe = Recipe.of(node, plan.dtype, plan.registry)
        if recipe not in modules:
            modules[recipe] = recipe.on_meta()
        planned |= stored_specs(slots_of(modules[recipe], f"nodes.n_{node.id}"))
    saved = {}
    for record in _state_dict_records(archive):
        for name in record.names:
            saved[name] = TensorSpec(record.kind, tuple(record.shape))
    if change := next(tensor_changes(saved, planned), None):
        message = f"the tensors in {archive.path} do not fit what its plan builds today: {change}"
        raise _outdated(archive, message, notes=redefinitions(plan, archive.state.versions))


def _outdated(archive: Archive, message: str, notes: Sequence[str] = ()) -> HNDLError:
    libraries = (f"{name} {version}" for name, version in archive.state.versions.items() if not is_fingerprint(name))
    versions = listing(list(libraries))
    remedy = f"use the operators, providers and libraries that it was saved with ({versions})"
    return HNDLError("E_STATE_VERSION", message, notes=tuple(notes), help=remedy)


def _construct(
    archive: Archive, plan: ResolvedPlan, stored: Mapping[str, torch.Tensor], target: torch.device
) -> dict[str, nn.Module]:
    """Really construct each node: the meta device would leave out whatever constructors compute."""
    states: dict[str, dict[str, torch.Tensor]] = {f"n_{node.id}": {} for node in plan.nodes}
    fetching = set()  # the nodes that must read their checkpoints, since the file leaves some tensors out
    for record in _state_dict_records(archive):
        for name in record.names:
            _, key, inner = name.split(".", 2)
            if name == record.fetch:
                fetching.add(key)
            elif record.names[0] in stored:
                states[key][inner] = stored[record.names[0]]
    modules: dict[str, nn.Module] = {}
    in_use = modules_in_use(plan)
    for node in plan.nodes:
        if node.options.share:
            modules[node.id] = modules[node.options.share]
            continue
        registry = plan.registry
        operator = operator_of(node, registry)
        if "registry" in operator.injected and f"n_{node.id}" not in fetching:
            registry = with_checkpoints(registry, archive.state.checkpoints, states[f"n_{node.id}"])
        with allocating(plan, target, node, modules):
            modules[node.id] = construct(node, operator, target, plan.dtype, registry)
            cast(modules[node.id], operator, plan.dtype)
            if node.id in in_use:  # a copy, wherever the user had it
                modules[node.id].to(target)
    return modules


def _fill(archive: Archive, model: Model, stored: Mapping[str, torch.Tensor], target: torch.device) -> None:
    """Give each slot its values, dtype and flag, and share exactly what was shared."""
    slots = slots_of(model)
    built = {name: slot.tensor for name, slot in slots.items()}
    taken: set[int] = set()
    unfilled = dict(slots)
    # The fetched tensors come first, since their values are in the model, where another could overwrite them.
    for record in sorted(archive.state.tensors, key=lambda record: record.fetch is None):
        # Derived buffers are an operator's own affair, so a later release may drop or reshape them.
        names = [
            name
            for name in record.names
            if name in slots and (slots[name].kind, list(built[name].shape)) == (record.kind, record.shape)
        ]
        if not names:
            continue
        dtype = getattr(torch, record.dtype)
        tensor = built[record.fetch or names[0]]
        if target == META:
            values = None
        elif record.fetch:
            values = _fetched(archive, record, tensor)
        else:
            values = stored[record.names[0]]
        if id(tensor) in taken or tensor.dtype != dtype or not tensor.is_contiguous():
            tensor = torch.empty(record.shape, dtype=dtype, device=target)
            if record.kind == PARAMETER:
                tensor = nn.Parameter(tensor, requires_grad=False)
        if values is not None:
            tensor.copy_(values)
        tensor.requires_grad_(record.requires_grad)
        taken.add(id(tensor))
        for name in names:
            unfilled.pop(name).put(tensor)
    _follow_cast(archive, model, unfilled)
    model._apply(lambda tensor: tensor)  # a recurrent layer gathers its weights into one block again


def _follow_cast(archive: Archive, model: Model, unfilled: Mapping[str, Slot]) -> None:
    """Cast the derived buffers that the file lacks, as the model was cast before it was saved."""
    planned = getattr(torch, model.plan.dtype)
    for name, slot in unfilled.items():
        if slot.kind != DERIVED:  # a constructor that does something else off the meta device
            raise _outdated(archive, f"{archive.path} has no values for {name}")
        if slot.tensor.dtype == planned:
            slot.put(slot.tensor.to(model._marker.dtype))


def _fetched(archive: Archive, record: Record, published: torch.Tensor) -> torch.Tensor:
    values = published.detach().to(getattr(torch, record.dtype))
    if crc_of(values) != record.crc32:
        message = f"{archive.path} leaves out {record.fetch}, but its checkpoint now gives other values for it"
        remedy = "delete the checkpoint from the Hub's cache, or use the libraries that the model was saved with"
        raise HNDLError("E_INTEGRITY", message, help=remedy)
    return values


def _restore_extra_state(archive: Archive, model: Model, stored: Mapping[str, torch.Tensor]) -> None:
    names = [record.names[0] for record in archive.state.tensors if record.kind == EXTRA]
    extra = archive.state.extra | {name: stored[name].clone() for name in names if name in stored}
    for path, module in walk(model):
        if type(module).set_extra_state is not nn.Module.set_extra_state:
            if (name := f"{path}.{EXTRA_STATE}") in extra:
                module.set_extra_state(extra[name])
            elif name not in names:
                raise _outdated(archive, f"{archive.path} has no values for {name}")
