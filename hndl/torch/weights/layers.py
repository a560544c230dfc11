"""Group a state dict's tensors into layers, which are what is matched."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from .uses import Use
from .words import tokens

WEIGHT = "weight"
BIAS = "bias"
COUNTER = "num_batches_tracked"
SPECTRAL_U = "weight_u"
SPECTRAL_V = "weight_v"
MAGNITUDE = "weight_g"
PRUNING_MASK = "weight_mask"
PARAMETRIZED = "parametrizations."

MATRIX = "matrix"
NORM = "norm"
BATCH_NORM = "batch norm"
RECURRENT = "recurrent"
BARE = "bare"
"""A tensor that stands alone, such as a class token."""

_STATISTICS = ("running_mean", "running_var", COUNTER)
_RECURRENT_LEAF = re.compile(r"(weight|bias)_(ih|hh|hr)(_l\d+)?(_reverse)?")
_OTHER_SPELLINGS = (
    ("gamma", "beta"),
    ("scale", "bias"),
    ("scale", "shift"),
    ("kernel", "bias"),
    ("w", "b"),
    ("g", "b"),
)
"""Other names for a weight and its bias. They count only as a pair."""
_REPARAMETRIZED = {
    "weight_orig": WEIGHT,
    "parametrizations.weight.original": WEIGHT,
    "parametrizations.weight.original0": MAGNITUDE,
    "parametrizations.weight.original1": WEIGHT,
    "parametrizations.weight.0._u": SPECTRAL_U,
    "parametrizations.weight.0._v": SPECTRAL_V,
}
_COMPUTED_WORDS = ({"mask"}, {"masked"}, {"inv", "freq"})


class Entry(NamedTuple):
    """One tensor of a state dict."""

    name: str
    tensor: torch.Tensor


@dataclass(frozen=True, eq=False)
class Layer:
    """Tensors that belong together, such as a weight and its bias, or some of the rows of each."""

    name: str
    kind: str
    entries: Mapping[str, Entry]
    """By what each is for, in PyTorch's words: `weight`, `bias`, `running_mean`."""
    uses: tuple[Use, ...] = ()
    """What a forward pass did with it. It is empty if there was none, or if that left the layer out."""
    role: str = ""
    """What its result is for, such as `query`."""
    rows: torch.Tensor | None = field(default=None, repr=False)
    """For a part of a fused projection: which of the outputs are its own."""
    transposed: bool = False
    """Whether the weight is stored as `[in, out]`."""
    doubt: str = ""
    """Why its layout cannot be told, if it cannot."""

    @property
    def main(self) -> Entry:
        """The tensor that tells most about the layer."""
        for purpose in (WEIGHT, "weight_ih_l0", "weight_ih", "running_mean"):
            if purpose in self.entries:
                return self.entries[purpose]
        return next(iter(self.entries.values()))

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the main tensor, with the outputs first."""
        shape = tuple(self.main.tensor.shape)
        if self.transposed:
            shape = shape[::-1]
        return shape if self.rows is None else (len(self.rows), *shape[1:])

    @property
    def label(self) -> str:
        """What messages call it."""
        name = self.name or self.main.name
        if name.isdecimal():  # as in an nn.Sequential
            name = f"layer {name}"
        return name if self.rows is None else f"{name} ({self.role})"

    @property
    def is_computed(self) -> bool:
        """Whether it is a table that its module works out by itself, such as a causal mask."""
        tensor = self.main.tensor
        if self.kind != BARE:
            return False
        words = set(tokens(self.main.name.rpartition(".")[2]))
        is_named_so = any(usual <= words for usual in _COMPUTED_WORDS) and "token" not in words
        is_square_mask = words == {BIAS} and tensor.dim() > 2 and tensor.shape[-1] == tensor.shape[-2] > 1
        is_added_buffer = any(use.is_buffer and use.is_added for use in self.uses)
        is_counter = not tensor.is_floating_point() and not tensor.is_complex()
        return is_named_so or is_square_mask or is_added_buffer or is_counter


def layers_of(state: Mapping[str, torch.Tensor]) -> list[Layer]:
    modules: dict[str, dict[str, Entry]] = {}
    for name, tensor in state.items():
        path, leaf = _path_and_leaf(name)
        modules.setdefault(path, {})[leaf] = Entry(name, tensor)
    return [layer for path, leaves in modules.items() for layer in _layers_in(path, leaves)]


def _path_and_leaf(name: str) -> tuple[str, str]:
    path, found, rest = f".{name}".partition(f".{PARAMETRIZED}")
    if found:
        return path.removeprefix("."), PARAMETRIZED + rest
    path, _, leaf = name.rpartition(".")
    return path, leaf


def _layers_in(path: str, leaves: Mapping[str, Entry]) -> list[Layer]:
    """One module's own tensors."""
    spellings = dict(_REPARAMETRIZED)
    if MAGNITUDE in leaves:  # in weight norm, weight_v is the direction, and not spectral norm's vector
        spellings["weight_v"] = WEIGHT
    for weight, bias in _OTHER_SPELLINGS:
        if weight in leaves and bias in leaves and WEIGHT not in leaves:
            spellings |= {weight: WEIGHT, bias: BIAS}

    groups: dict[str, dict[str, Entry]] = {}
    for leaf, entry in leaves.items():
        stem, purpose = _stem_and_purpose(spellings.get(leaf, leaf))
        groups.setdefault(stem, {})[purpose] = entry
    _share_out_bias(groups)

    layers = []
    for stem, entries in groups.items():
        kind = _kind(entries)
        if kind == BARE:
            layers += [Layer(entry.name, BARE, {WEIGHT: entry}) for entry in entries.values()]
        else:
            layers.append(Layer(".".join(filter(None, [path, stem])), kind, entries))
    return layers


def _stem_and_purpose(leaf: str) -> tuple[str, str]:
    """A module can hold several layers: `in_proj_weight` is the weight of the one with the stem `in_proj`."""
    usual = (WEIGHT, BIAS, SPECTRAL_U, SPECTRAL_V, MAGNITUDE, PRUNING_MASK, *_STATISTICS)
    if leaf in usual or leaf.startswith(f"{PARAMETRIZED}weight.") or _RECURRENT_LEAF.fullmatch(leaf):
        return "", leaf
    stem, _, last = leaf.rpartition("_")
    return (stem, last) if last in (WEIGHT, BIAS) else (leaf, "")


def _share_out_bias(groups: dict[str, dict[str, Entry]]) -> None:
    """With `kdim`, `nn.MultiheadAttention` has three weights, but still one bias."""
    stems = ("q_proj", "k_proj", "v_proj")
    if groups.get("in_proj", {}).keys() == {BIAS} and all(stem in groups for stem in stems):
        name, bias = groups.pop("in_proj")[BIAS]
        for stem, part in zip(stems, bias.detach().chunk(3)):
            groups[stem][BIAS] = Entry(name, part)


def _kind(entries: Mapping[str, Entry]) -> str:
    if "running_mean" in entries:
        return BATCH_NORM
    if any(map(_RECURRENT_LEAF.fullmatch, entries)):
        return RECURRENT
    if WEIGHT not in entries:
        return BARE
    weight = entries[WEIGHT].tensor
    is_elementwise = BIAS in entries and entries[BIAS].tensor.shape == weight.shape
    return NORM if weight.dim() < 2 or is_elementwise else MATRIX


def squeezed(shape: tuple[int, ...] | torch.Size) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


def fits(target: Layer, source: Layer) -> bool:
    """Whether the source's tensors could be the target's, going by these two layers alone."""
    if squeezed(target.shape) != squeezed(source.shape) or not is_alike(target, source):
        return False
    if target.kind == source.kind == MATRIX:
        # A 1 × 1 convolution is a linear layer, but a 1 × 7 kernel is not a 7 × 1 one.
        if len(target.shape) == len(source.shape):
            return target.shape == source.shape
        return target.shape[:2] == source.shape[:2] or not _is_projection(target)
    if target.kind == RECURRENT:
        shared = target.entries.keys() & source.entries.keys()
        return all(target.entries[name].tensor.shape == source.entries[name].tensor.shape for name in shared)
    return True


def is_alike(target: Layer, source: Layer) -> bool:
    """Whether two layers do the same kind of work, whatever their sizes."""
    if target.role and source.role and target.role != source.role:
        return False
    if target.uses and source.uses and target.uses[0].operation != source.uses[0].operation:
        return False
    if source.is_computed and not target.is_computed:
        return False
    kinds = {target.kind, source.kind}
    if BARE in kinds:
        return not kinds & {BATCH_NORM, RECURRENT}
    return len(kinds) == 1


def _is_projection(layer: Layer) -> bool:
    return bool(layer.uses and layer.uses[0].operation)
