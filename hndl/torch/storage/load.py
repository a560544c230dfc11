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
from ..building import check_on_meta
from ..memory import allocating
from ..model import Model
from ..runtime.recompute import Recompute, stretches
from ..state.construct import META, cast, construct
from ..state.devices import choose_device
from ..state.inventory import Recipe
from ..state.slots import DERIVED, PARAMETER, Slot, outline, slots_of, tensor_changes, walk
from .definitions import is_fingerprint, redefinitions, warn_if_saved_with_other_code
from .format import EXTRA, Archive, Record, crc_of, opened
from .save import EXTRA_STATE, with_checkpoints


def load(
    path: str | os.PathLike[str],
    device: Any = None,
    registry: Registry | None = None,
    *,
    limits: Mapping[str, int] | None = None,
    recompute: Recompute = False,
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
    """
    file, target, registry = path_of(path, "load"), choose_device(device), registry_or_default(registry)
    # Constructors draw weights that are replaced at once, which must not move the caller's random state.
    with opened(file) as archive, seeded(0), torch.inference_mode(False), torch.no_grad():
        plan = ResolvedPlan.from_json(
            archive.plan, with_checkpoints(registry, archive.state.checkpoints), limits=limits
        )
        check_on_meta(plan, target)
        repeated = stretches(plan, recompute)
        _check_fit(archive, plan)
        stored = {r.names[0]: archive.tensor(r) for r in archive.state.tensors if r.fetch is None and target != META}
        model = Model(plan, _construct(archive, plan, stored, target), target, repeated)
        model._marker = model._marker.to(getattr(torch, archive.state.dtype))
        with allocating(plan, target):
            _fill(archive, model, stored, target)
        _restore_extra_state(archive, model, stored)
    warn_if_saved_with_other_code(plan, archive.state.versions)
    modes: dict[str, bool] = {}
    for name, module in walk(model):
        inherited = modes.get(name.rpartition(".")[0], True)
        module.training = modes[name] = archive.state.training.get(name, inherited)
    return model


def _check_fit(archive: Archive, plan: ResolvedPlan) -> None:
    """Compare names and shapes before anything is allocated."""
    planned, modules = dict[str, Any](), dict[Recipe, nn.Module]()
    for node in plan.nodes:
        if (recipe := Recipe.of(node, plan.dtype, plan.registry)) not in modules:
            modules[recipe] = recipe.on_meta()
        planned |= outline(slots_of(modules[recipe], f"nodes.n_{node.id}"))
    records = [record for record in archive.state.tensors if record.kind not in (DERIVED, EXTRA)]
    saved = {name: (record.kind, tuple(record.shape)) for record in records for name in record.names}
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
    fetching = set()
    for record in archive.state.tensors:
        for name in record.names if record.kind not in (DERIVED, EXTRA) else ():
            _, key, inner = name.split(".", 2)
            if name == record.fetch:
                fetching.add(key)
            elif record.names[0] in stored:
                states[key][inner] = stored[record.names[0]]
    modules: dict[str, nn.Module] = {}
    for node in plan.nodes:
        operator, registry = operator_of(node, plan.registry), plan.registry
        if "registry" in operator.injected and f"n_{node.id}" not in fetching:
            registry = with_checkpoints(registry, archive.state.checkpoints, states[f"n_{node.id}"])
        with allocating(plan, target, node, modules):
            modules[node.id] = construct(node, operator, target, plan.dtype, registry)
            cast(modules[node.id], operator, plan.dtype)
    return modules


def _fill(archive: Archive, model: Model, stored: Mapping[str, torch.Tensor], target: torch.device) -> None:
    """Give each slot its values, dtype and flag, and share exactly what was shared."""
    slots, state = slots_of(model), archive.state
    built = {name: slot.tensor for name, slot in slots.items()}
    taken: set[int] = set()
    unfilled = dict(slots)
    for record in sorted(state.tensors, key=lambda record: record.fetch is None):  # before any is overwritten
        # Derived buffers are an operator's own affair, so a later release may drop or reshape them.
        names = [
            name
            for name in record.names
            if name in slots and (slots[name].kind, list(built[name].shape)) == (record.kind, record.shape)
        ]
        if not names:
            continue
        dtype, tensor = getattr(torch, record.dtype), built[record.fetch or names[0]]
        values = (
            None if target == META else _fetched(archive, record, tensor) if record.fetch else stored[record.names[0]]
        )
        if id(tensor) in taken or tensor.dtype != dtype or not tensor.is_contiguous():
            tensor = torch.empty(record.shape, dtype=dtype, device=target)
            tensor = nn.Parameter(tensor, False) if record.kind == PARAMETER else tensor
        if values is not None:
            tensor.copy_(values)
        taken.add(id(tensor.requires_grad_(record.requires_grad)))
        for name in names:
            unfilled.pop(name).put(tensor)
    _follow_cast(archive, model, unfilled)
    model._apply(lambda tensor: tensor)  # a recurrent layer gathers its weights into one block again


def _follow_cast(archive: Archive, model: Model, unfilled: Mapping[str, Slot]) -> None:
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
