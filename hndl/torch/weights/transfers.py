"""Plan a load: everything that will be written to the model, and everything that will not. Nothing is changed yet."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

from ...text import listing
from .candidates import Candidates
from .converting import Write, convert
from .layers import COUNTER, SPECTRAL_U, SPECTRAL_V, Layer, fits
from .layouts import as_named, parts_as_used
from .matching import Matching, match
from .naming import Names
from .report import Loaded, Origin
from .sides import Side


@dataclass
class Transfer:
    matching: Matching
    report: Loaded
    writes: list[Write]
    faults: dict[str, str]
    """The tensors of `report.missing` that the caller did not ask to leave out."""
    lacking: list[str]
    """What the model has no place for, though it is part of the same network in the source."""
    estimates: list[str] = field(default_factory=list)
    """The layers whose spectral norms must catch up."""


def plan_transfer(model: Side, source: Side, names: Names) -> Transfer:
    targets, tied = _without_tied(model.layers)
    targets, sources = _in_one_form(targets, source)
    matching = match(Candidates(targets, sources, names, has_run=source.has_run))

    missing: dict[str, str] = {}
    for target, reason in matching.unfilled.items():
        missing |= dict.fromkeys(_needed(target), reason)
    lacking = [layer.label for layer in matching.lacking]
    planned: list[tuple[Write, str]] = []
    remarks: dict[str, list[str]] = {}
    used: set[str] = set()
    estimates = []
    for target, (origin, rule) in matching.pairs.items():
        conversion = convert(target, origin, source.computed)
        planned += [(write, rule) for write in conversion.writes]
        missing |= conversion.unfilled
        lacking += conversion.left
        if conversion.writes:
            used |= {entry.name for entry in origin.entries.values()} - set(conversion.left)
        if conversion.needs_estimate:
            estimates.append(target.name)
        for note in conversion.notes:
            remarks.setdefault(note, []).append(target.name)

    missing = _settle_ties(planned, missing, model)
    planned = [(write, rule) for write, rule in planned if write.target.name not in missing]
    writes = [write for write, _ in planned]
    copies = _copies_of_used(sources, used, tied, writes)
    lacking = [name for name in lacking if name not in copies]
    lacking += [f"{name}, which the model ties" for name in _untied(sources, used, copies, tied, matching)]
    unused = dict.fromkeys(
        entry.name
        for layer in sources
        if not layer.is_computed and layer.label not in copies
        for purpose, entry in layer.entries.items()
        if entry.name not in used and purpose != COUNTER
    )

    notes = [*_assumptions(model, source, matching), *(_about(layers, note) for note, layers in remarks.items())]
    report = Loaded(source.label, _origins(planned), missing, tuple(unused), tuple(notes))
    excused = {name for layer in matching.excused for name in _needed(layer)}
    faults = {name: reason for name, reason in missing.items() if name not in excused}
    return Transfer(matching, report, writes, faults, list(dict.fromkeys(lacking)), estimates)


def _without_tied(layers: Sequence[Layer]) -> tuple[list[Layer], list[Layer]]:
    """The layers that have a tensor of their own, and those that only share the tensors of earlier ones."""
    seen: set[int] = set()
    own = []
    tied = []
    for layer in layers:
        tensors = {id(entry.tensor) for entry in layer.entries.values()}
        if tensors <= seen:
            tied.append(layer)
        else:
            own.append(layer)
        seen |= tensors
    return own, tied


def _in_one_form(targets: Sequence[Layer], source: Side) -> tuple[list[Layer], list[Layer]]:
    """Both sides' layers, with fused projections split wherever the other side may have them apart."""
    if source.has_run:
        sources = [part for layer in source.layers for part in parts_as_used(layer)]
        return _in_order([part for layer in targets for part in parts_as_used(layer)]), sources
    turned = as_named(source.layers, [layer for layer in targets if len(parts_as_used(layer)) > 1])
    split = []
    for layer in targets:
        parts = parts_as_used(layer)
        is_stored_whole = len(parts) > 1 and any(fits(layer, other) for other in turned)
        split += [layer] if is_stored_whole else parts
    return _in_order(split), as_named(source.layers, split)


def _in_order(layers: Sequence[Layer]) -> list[Layer]:
    return sorted(layers, key=lambda layer: (not layer.uses, layer.uses[0].position if layer.uses else 0))


def _needed(layer: Layer) -> list[str]:
    optional = (COUNTER, SPECTRAL_U, SPECTRAL_V)
    return [entry.name for purpose, entry in layer.entries.items() if purpose not in optional]


def _settle_ties(planned: Sequence[tuple[Write, str]], missing: dict[str, str], model: Side) -> dict[str, str]:
    """A tied tensor needs values under only one of its names, and must not get different ones under two."""
    tensors = {entry.name: entry.tensor for layer in model.layers for entry in layer.entries.values()}
    first: dict[int, Write] = {}
    conflicts: dict[str, str] = {}
    for write, _ in planned:
        earlier = first.setdefault(id(write.target.tensor), write)
        if earlier.target.name != write.target.name and not _are_equal(earlier, write):
            reason = f"the model ties them, but {earlier.source} and {write.source} differ"
            conflicts |= dict.fromkeys([earlier.target.name, write.target.name], reason)
    owners = {key: write.target.name for key, write in first.items()}
    return {name: why for name, why in missing.items() if owners.get(id(tensors[name]), name) == name} | conflicts


def _are_equal(first: Write, second: Write) -> bool:
    ours = first.values.T if first.transposed else first.values
    theirs = second.values.T if second.transposed else second.values
    return ours.shape == theirs.shape and torch.equal(ours, theirs.to(ours))


def _copies_of_used(
    sources: Sequence[Layer], used: set[str], tied: Sequence[Layer], writes: Sequence[Write]
) -> set[str]:
    """The labels of layers that are left over, but only repeat tensors that are used, as a tied head does."""
    tensors = [entry.tensor for layer in sources for entry in layer.entries.values() if entry.name in used]
    places = {(tensor.data_ptr(), tensor.shape) for tensor in tensors if tensor.layout == torch.strided}
    shared = {id(entry.tensor) for layer in tied for entry in layer.entries.values()}
    values = [write.values for write in writes if id(write.target.tensor) in shared]

    def is_copy(tensor: torch.Tensor) -> bool:
        if tensor.layout != torch.strided:
            return False
        is_same = (tensor.data_ptr(), tensor.shape) in places
        return is_same or any(each.shape == tensor.shape and torch.equal(each, tensor.to(each)) for each in values)

    left = [layer for layer in sources if layer.main.name not in used]
    return {layer.label for layer in left if all(is_copy(entry.tensor) for entry in layer.entries.values())}


def _untied(
    sources: Sequence[Layer], used: set[str], copies: set[str], tied: Sequence[Layer], matching: Matching
) -> list[str]:
    """The source's own values for a layer that the model ties to another."""
    candidates = {candidate for found in matching.doubts.values() for candidate in found}
    left = [layer for layer in sources if layer.main.name not in used and layer.label not in copies]
    if len(copies) >= len(tied):
        return []
    return [layer.label for layer in left if layer not in candidates and any(fits(each, layer) for each in tied)]


def _origins(planned: Sequence[tuple[Write, str]]) -> dict[str, Origin]:
    by_name: dict[str, list[Write]] = {}
    rules = {}
    for write, rule in planned:
        by_name.setdefault(write.target.name, []).append(write)
        rules[write.target.name] = rule
    origins = {}
    for name, writes in by_name.items():
        sources = dict.fromkeys(write.source for write in writes)
        changes = dict.fromkeys(change for write in writes for change in write.changes)
        if len(writes) > 1:  # the parts of a fused tensor
            changes = {change: None for change in changes if not change.endswith(" rows")}
        if len(sources) > 1:
            changes["fused"] = None
        origins[name] = Origin(" + ".join(sources), rules[name], tuple(changes))
    return origins


def _assumptions(model: Side, source: Side, matching: Matching) -> list[str]:
    notes = []
    if model.failure:
        notes.append(f"The model could not be run ({model.failure}), so its layers were matched by name alone.")
    if matching.reordered:
        names = [layer.name for layer in matching.reordered]
        notes.append(_about(names, "was matched by its name, but the source uses that layer earlier"))
    if source.failure:
        notes.append(f"{source.label} could not be run ({source.failure}), so it was read as a state dict.")
    fused = [origin.name for origin, _ in matching.pairs.values() if origin.rows is not None and not source.has_run]
    if fused:
        notes.append(_about(fused, "was split into whole blocks of rows, as PyTorch stacks them, not head by head"))
    turned = [origin.name for origin, _ in matching.pairs.values() if _is_turned_square(origin) and not source.has_run]
    if turned:
        notes.append(_about(turned, "is square, and was transposed because the matrices beside it are"))
    return notes


def _is_turned_square(layer: Layer) -> bool:
    return layer.transposed and len(set(layer.main.tensor.shape)) == 1


def _about(layers: Sequence[str], note: str) -> str:
    first, *others = dict.fromkeys(layers)
    if not others:
        return f"{first} {note}."
    return f"{first} {note}. The same goes for {listing(others, most=1)}."
