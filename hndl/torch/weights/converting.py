"""Work out the values that a layer of the model gets from one of the source."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from ...shapes import format_shape
from .layers import (
    COUNTER,
    MAGNITUDE,
    PARAMETRIZED,
    PRUNING_MASK,
    SPECTRAL_U,
    SPECTRAL_V,
    WEIGHT,
    Entry,
    Layer,
    squeezed,
)

_SPECTRAL = frozenset((SPECTRAL_U, SPECTRAL_V))
_UNKNOWN = "an unknown parametrization"


class Write(NamedTuple):
    """Values for one tensor of the model, or for some of its rows."""

    target: Entry
    rows: torch.Tensor | None
    transposed: bool
    values: torch.Tensor
    source: str
    changes: tuple[str, ...]

    def apply(self) -> None:
        tensor = self.target.tensor.T if self.transposed else self.target.tensor
        if self.rows is None:
            tensor.copy_(self.values)
        else:
            tensor[self.rows.to(tensor.device)] = self.values.to(tensor)


@dataclass
class Conversion:
    writes: list[Write] = field(default_factory=list)
    unfilled: dict[str, str] = field(default_factory=dict)
    """The layer's tensors that get nothing, each with the reason."""
    left: list[str] = field(default_factory=list)
    """The tensors of the source's layer that the model's has no place for."""
    notes: list[str] = field(default_factory=list)
    """Each is about the layer, whose name is put in front."""
    needs_estimate: bool = False
    """Whether its spectral norm must catch up with the new weight."""


def convert(target: Layer, source: Layer, computed: Mapping[str, torch.Tensor]) -> Conversion:
    """`computed` has the weights that the source's parametrizations give, by layer."""
    conversion = Conversion()
    ours = _parametrization(target)
    theirs = _parametrization(source)
    tensors = {purpose: entry.tensor for purpose, entry in source.entries.items()}
    changes: dict[str, list[str]] = {purpose: [] for purpose in target.entries}
    names = {purpose: entry.name for purpose, entry in source.entries.items()}

    if ours != theirs:
        weight = _plain_weight(source, computed)
        if weight is None or ours not in (frozenset(), _SPECTRAL, {MAGNITUDE}):
            reason = f"it and {source.label} are parametrized differently"
            return Conversion(unfilled={entry.name: reason for entry in target.entries.values()})
        tensors = {purpose: tensor for purpose, tensor in tensors.items() if purpose not in theirs}
        tensors[WEIGHT] = weight
        if theirs:
            changes[WEIGHT].append("computed")
        if ours == {MAGNITUDE}:
            tensors[MAGNITUDE] = _norms(weight, target.entries[MAGNITUDE].tensor)
            names[MAGNITUDE] = names[WEIGHT]
        elif ours:
            conversion.needs_estimate = True
            conversion.notes.append("has spectral norm and the source has none, so the results differ")

    for purpose, entry in target.entries.items():
        if purpose not in tensors:
            is_optional = purpose == COUNTER or purpose in _SPECTRAL
            if not is_optional:
                conversion.unfilled[entry.name] = f"{source.label} has no {purpose}"
            continue
        values = _laid_out(tensors[purpose].detach(), source, purpose, changes[purpose])
        transposed = target.transposed and purpose == WEIGHT
        if transposed != (source.transposed and purpose == WEIGHT):
            changes[purpose].append("transposed")
        shape = target.shape if purpose == WEIGHT else tuple(entry.tensor.shape)
        if target.rows is not None:
            shape = (len(target.rows), *shape[1:])
        if fault := _fault(entry.tensor, shape, values, names[purpose]):
            conversion.unfilled[entry.name] = fault
            continue
        if tuple(values.shape) != shape:
            changes[purpose].append("reshaped")
        if values.dtype != entry.tensor.dtype:
            changes[purpose].append(f"from {_dtype(values)}")
        if purpose == WEIGHT:
            values = _rescaled(values, target, source, changes[purpose], conversion.notes)
        if _overflows(values, entry.tensor.dtype):
            conversion.unfilled[entry.name] = f"{names[purpose]} has values too large for {_dtype(entry.tensor)}"
            continue
        write = Write(entry, target.rows, transposed, values.reshape(shape), names[purpose], tuple(changes[purpose]))
        conversion.writes.append(write)

    conversion.left = [names[purpose] for purpose in tensors if purpose not in target.entries and purpose != COUNTER]
    conversion.notes += _differing_settings(target, source)
    return conversion


def _parametrization(layer: Layer) -> frozenset[str]:
    """The purposes of the tensors that the weight is computed with."""
    known = (SPECTRAL_U, SPECTRAL_V, MAGNITUDE, PRUNING_MASK)
    purposes = frozenset(purpose for purpose in layer.entries if purpose in known or purpose.startswith(PARAMETRIZED))
    return frozenset([_UNKNOWN]) if not purposes and PARAMETRIZED in layer.main.name else purposes


def _plain_weight(source: Layer, computed: Mapping[str, torch.Tensor]) -> torch.Tensor | None:
    """The weight that the layer computes with in eval mode, if that can be told."""
    if source.name in computed:
        return computed[source.name]
    tensors = {purpose: entry.tensor.detach() for purpose, entry in source.entries.items()}
    kind = _parametrization(source)
    if not kind:
        return tensors[WEIGHT]
    weight = tensors[WEIGHT].float()
    if kind == {PRUNING_MASK}:
        return weight * tensors[PRUNING_MASK]
    if kind == {MAGNITUDE}:
        return weight * tensors[MAGNITUDE] / _norms(weight, tensors[MAGNITUDE])
    if kind != _SPECTRAL:
        return None
    left = tensors[SPECTRAL_U].float()
    right = tensors[SPECTRAL_V].float()
    # The outputs are on axis 1 in a transposed convolution. On the wrong axis, the vectors give a value near 0.
    axes = [axis for axis in range(min(2, weight.dim())) if weight.shape[axis] == len(left)]
    gains = [left @ weight.movedim(axis, 0).flatten(1) @ right for axis in axes]
    return weight / torch.stack(gains).max() if gains else None


def _norms(weight: torch.Tensor, magnitude: torch.Tensor) -> torch.Tensor:
    """Weight norm's lengths. The axes that `magnitude` keeps are those that are not summed over."""
    axes = [axis for axis in range(weight.dim()) if not magnitude.dim() or magnitude.shape[axis] == 1]
    return torch.linalg.vector_norm(weight.detach().float(), dim=axes, keepdim=bool(magnitude.dim()))


def _laid_out(values: torch.Tensor, source: Layer, purpose: str, changes: list[str]) -> torch.Tensor:
    """With the outputs first, and only the layer's own rows."""
    if source.transposed and purpose == WEIGHT:
        values = values.T
    if source.rows is None:
        return values
    changes.append(f"{source.role} rows")
    first = int(source.rows[0])
    if int(source.rows[-1]) - first + 1 == len(source.rows):  # a slice takes no memory
        return values[first : first + len(source.rows)]
    return values[source.rows.to(values.device)]


def _fault(tensor: torch.Tensor, shape: tuple[int, ...], values: torch.Tensor, name: str) -> str:
    if values.layout != torch.strided:
        return f"{name} is sparse"
    if squeezed(values.shape) != squeezed(shape):
        return f"it is {format_shape(shape)}, but {name} is {format_shape(tuple(values.shape))}"
    # Quantized weights mean something only with their scales.
    is_quantized = values.element_size() == 1 or not values.is_floating_point()
    if (tensor.is_floating_point() and is_quantized) or tensor.is_complex() != values.is_complex():
        return f"{name} is {_dtype(values)}, not {_dtype(tensor)}"
    return ""


def _dtype(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _overflows(values: torch.Tensor, dtype: torch.dtype) -> bool:
    if not dtype.is_floating_point or not values.is_floating_point():
        return False
    if torch.finfo(dtype).max >= torch.finfo(values.dtype).max:
        return False
    return bool((values.to(dtype).isinf() & values.isfinite()).any())


def _rescaled(values: torch.Tensor, target: Layer, source: Layer, changes: list[str], notes: list[str]) -> torch.Tensor:
    """Make up for a layer that scales or shifts its weight on each call, so that both compute with the same one."""
    if not target.uses:
        return values
    ours = target.uses[0]
    if source.uses:
        gain = source.uses[0].gain
        offset = source.uses[0].offset
    else:
        gain = ours.gain
        offset = ours.offset
        if offset:
            notes.append(f"adds {offset:g} to its weight, and the source is taken to do the same")
        # An equalized layer stores values near 1, and a plain one values near the gain.
        if gain != 1 and values.float().square().mean() < abs(gain):
            gain = 1.0
            notes.append("is equalized, and the source's small values are taken for a plain layer's")
    if (math.isclose(gain, ours.gain) and offset == ours.offset) or not ours.gain:
        return values
    changes.append("rescaled")
    return (values.float() * gain + offset - ours.offset) / ours.gain


def _differing_settings(target: Layer, source: Layer) -> Iterator[str]:
    if not target.uses or not source.uses:
        return
    theirs = source.uses[0].settings
    for name, value in target.uses[0].settings.items():
        is_said_elsewhere = name == "head width" and target.role != "value"
        if theirs.get(name, value) != value and not is_said_elsewhere:
            yield f"has {name} {value} where the source has {theirs[name]}, so the results differ"
