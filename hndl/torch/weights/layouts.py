"""Bring layers to one form: fused projections are split into their parts, and transposed ones are marked."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from .layers import BARE, BIAS, MATRIX, WEIGHT, Layer, fits, squeezed
from .uses import PROJECTION
from .words import ATTENTION_ROLES, GATE, KEY, UP, VALUE, numbering, roles_in, tokens

_FUSED_ROLES = (ATTENTION_ROLES, (KEY, VALUE), (GATE, UP))
_ATTENTION_WORDS = {"attn", "in"}
"""As in `c_attn` and `in_proj`."""


def as_used(layer: Layer) -> Layer:
    """The layer, turned as its forward pass showed, and with its role if it has just one."""
    if not layer.uses:
        return layer
    roles = {role for use in layer.uses for role in use.roles}
    is_matrix = layer.kind in (MATRIX, BARE) and layer.main.tensor.dim() == 2
    transposed = is_matrix and layer.uses[0].transposed
    return replace(layer, role=roles.pop() if len(roles) == 1 else "", transposed=transposed)


def parts_as_used(layer: Layer) -> list[Layer]:
    """A fused projection as one layer for each role, if the roles share out its rows. Any other layer stays whole."""
    played = [(use, role) for use in layer.uses for role in use.roles]
    is_cut = len(layer.uses) > 1 or any(use.is_cut for use in layer.uses)
    is_plain = layer.kind == MATRIX and layer.entries.keys() <= {WEIGHT, BIAS}
    if len(played) < 2 or not is_cut or not is_plain or any(use.operation != PROJECTION for use in layer.uses):
        return [layer]
    parts = [replace(layer, uses=(use,), role=role, rows=use.rows(role)) for use, role in played]
    rows = torch.cat([part.rows for part in parts if part.rows is not None])
    is_shared_out = len(rows) == len(rows.unique()) == layer.shape[0]
    order = [*ATTENTION_ROLES, GATE, UP]
    return sorted(parts, key=lambda part: order.index(part.role)) if is_shared_out else [layer]


def as_named(layers: Sequence[Layer], targets: Sequence[Layer]) -> list[Layer]:
    """A state dict's layers, turned and split as far as their names and shapes show."""
    turned = _turned(layers, targets)
    fusions = list(_fusions(targets))
    return [part for layer in turned for part in _parts_as_named(layer, fusions, targets)]


def _is_transposed(layer: Layer) -> bool | None:
    """A bias has one value for each output, which tells the way round unless the matrix is square."""
    if layer.kind != MATRIX or len(layer.shape) != 2 or BIAS not in layer.entries:
        return None
    rows, columns = layer.shape
    return None if rows == columns else layer.entries[BIAS].tensor.numel() == columns


def _turned(layers: Sequence[Layer], targets: Sequence[Layer]) -> list[Layer]:
    known = {layer.name: way for layer in layers if (way := _is_transposed(layer)) is not None}
    shapes = {squeezed(target.shape) for target in targets} | {tuple(target.main.tensor.shape) for target in targets}
    projections = {target.shape for target in targets if target.uses and target.uses[0].operation == PROJECTION}

    def turned(layer: Layer) -> Layer:
        if layer.kind not in (MATRIX, BARE) or len(layer.shape) != 2:
            return layer
        if layer.name in known:
            return replace(layer, transposed=known[layer.name])
        rows, columns = layer.shape
        if rows != columns:
            return replace(layer, transposed=squeezed(layer.shape) not in shapes and (columns, rows) in projections)
        if not any(known.values()) or (BIAS not in layer.entries and layer.shape not in projections):
            return layer
        ways = _ways_nearby(layer.name, known)
        if len(ways) == 1 and (BIAS in layer.entries or _is_in_a_block(layer.name)):
            return replace(layer, transposed=ways.pop())
        if BIAS not in layer.entries and any(_is_table_for(target, layer) for target in targets):
            return layer
        return replace(layer, doubt="is square, in a state dict where some matrices are transposed")

    return [turned(layer) for layer in layers]


def _is_in_a_block(name: str) -> bool:
    return any(numbering(step)[1] for step in name.split(".")[:-1])


def _is_table_for(target: Layer, layer: Layer) -> bool:
    return target.shape == layer.shape and not any(use.operation for use in target.uses)


def _ways_nearby(name: str, known: dict[str, bool]) -> set[bool]:
    """Which ways round the matrices are stored beside a layer or, if there are none, in its numbered block."""
    steps = name.split(".")[:-1]
    parent = ".".join(steps)
    ways = {way for other, way in known.items() if other.rpartition(".")[0] == parent}
    while not ways and any(numbering(step)[1] for step in steps):
        ways = {way for other, way in known.items() if other.startswith(".".join(steps) + ".")}
        steps.pop()
    return ways


class _Fusion(NamedTuple):
    """Projections of the model that another library may keep as one."""

    heights: dict[str, int]
    """The number of rows, by role."""
    rest: tuple[int, ...]
    """The other sizes that are not 1."""


def _fusions(targets: Sequence[Layer]) -> Iterator[_Fusion]:
    projections = [target for target in targets if target.role and target.kind == MATRIX]
    for roles in _FUSED_ROLES:
        for start in range(len(projections)):
            group = projections[start : start + len(roles)]
            rests = {squeezed(target.shape[1:]) for target in group}
            heights = {target.role: target.shape[0] for target in group}
            if heights.keys() == set(roles) and len(rests) == 1:
                yield _Fusion({role: heights[role] for role in roles}, rests.pop())


def _parts_as_named(layer: Layer, fusions: Sequence[_Fusion], targets: Sequence[Layer]) -> list[Layer]:
    named = roles_in(layer.name)
    if len(named) == 1:
        return [replace(layer, role=named[0])]
    if layer.kind != MATRIX or not layer.entries.keys() <= {WEIGHT, BIAS}:
        return [layer]
    words = set(tokens(layer.name.rpartition(".")[2]))
    is_wanted_whole = any(fits(target, layer) for target in targets)
    for heights, rest in fusions:
        if sum(heights.values()) != layer.shape[0] or rest != squeezed(layer.shape[1:]):
            continue
        # Libraries agree on the order of queries, keys and values, but not on whether a gate comes first.
        is_implied = (
            not named and tuple(heights) == ATTENTION_ROLES and (words & _ATTENTION_WORDS or not is_wanted_whole)
        )
        if sorted(named) != sorted(heights) and not is_implied:
            continue
        roles = named or ATTENTION_ROLES
        ends = itertools.accumulate(heights[role] for role in roles)
        doubt = layer.doubt
        if words >= set(ATTENTION_ROLES):  # this is Megatron's name, and many that have it keep Megatron's layout
            doubt = "is fused, and its rows may be interleaved by head"
        return [
            replace(layer, role=role, rows=torch.arange(end - heights[role], end, device="cpu"), doubt=doubt)
            for role, end in zip(roles, ends)
        ]
    return [layer]
