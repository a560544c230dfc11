"""Find the state dict that fits a module among a file's contents: where it is, and which prefix its names have."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from ...operator import Advice
from ...shapes import format_shape
from ...text import listing
from ...values import brief, literal
from ..request import Refusal, refuse
from .reading import Contents
from .unpickling import renamed, unwrapped_name

TOP = "."
"""What `key=` calls the tensors at the top of a file, with no prefix."""
_DEEPEST = 4
_MOST_CONTAINERS = 10_000
"""A pickle can name one container many times over, so the search has a bound of its own."""

KeyPath = tuple[object, ...]


@dataclass(frozen=True)
class Found:
    """One state dict of a file."""

    path: KeyPath
    """The keys that lead to its mapping."""
    prefix: str
    """What its names start with there, once those of wrappers are left out."""
    names: Mapping[str, str]
    """For each of its tensors, by the module's name for it: the stored name."""
    beside: tuple[str, ...] = ()
    """The other tensors of that mapping, apart from counters and other state dicts that fit."""
    stored: tuple[str, ...] = ()
    """All the names in that mapping."""

    @property
    def key(self) -> str:
        """What `key=` calls it."""
        return ".".join(filter(None, [*map(str, self.path), self.prefix.rstrip(".")])) or TOP

    @property
    def passed_over(self) -> list[str]:
        """All that its mapping has besides it."""
        taken = set(self.names.values())
        return [name for name in self.stored if name not in taken]

    def widened_to(self, prefix: str) -> Found:
        """With the tensors beside it that have this shorter prefix."""
        plain = {unwrapped_name(stored): stored for stored in (*self.names.values(), *self.beside)}
        names = {name.removeprefix(prefix): stored for name, stored in plain.items() if name.startswith(prefix)}
        beside = tuple(stored for name, stored in plain.items() if not name.startswith(prefix))
        return replace(self, prefix=prefix, names=names, beside=beside)

    def taken_from(self, contents: Contents) -> dict[str, Any]:
        return renamed(contents, self.path, self.prefix, self.names)

    @property
    def stored_prefix(self) -> str | None:
        """What is taken off the front of every name, if nothing else changes."""
        starts = {stored[: -len(name)] if stored.endswith(name) else None for name, stored in self.names.items()}
        return starts.pop() if len(starts) == 1 else None

    def in_words(self) -> str:
        """What is taken of the file's contents, such as `state_dict, without module.`, or nothing if it is all."""
        steps = [".".join(map(str, self.path))] if self.path else []
        if self.stored_prefix:
            steps.append(f"without {self.stored_prefix}")
        elif self.stored_prefix is None:
            steps.append(f"without {self.prefix} and wrappers" if self.prefix else "without wrappers")
        return ", ".join(steps)


def fitting(contents: Contents, model: nn.Module, file: str, key: str = "") -> Found:
    """The one state dict that has all of a module's tensors, or else the one that comes nearest."""
    wanted = model.state_dict(keep_vars=True)
    if not key and isinstance(contents, Mapping) and contents.keys() == wanted.keys():
        return Found((), "", {name: name for name in contents})

    candidates = _candidates(contents, wanted, file)
    faults = {id(found): _count_faults(found.taken_from(contents), wanted) for found in candidates}
    whole = [found for found in candidates if not faults[id(found)]]
    if key:
        candidates = _named(candidates, key, file, offered=whole or candidates)
    fewest = min(faults[id(found)] for found in candidates)
    best = [found for found in candidates if faults[id(found)] == fewest]
    if fewest:  # loading it fails and says how, so what is beside it is of no interest
        return replace(_apart_from(best[0], whole), beside=())
    found = _apart_from(_only(best, key, file), whole)
    if not key:
        _refuse_other_layers(found, contents, file)
    return found


def likeliest(contents: Contents, names: Collection[str], file: str, key: str = "", inner: str = "") -> Found:
    """The one state dict that has the most of these names. It is for a library, which renames and checks by itself.

    `inner` is the prefix that the names have in a model with a head, whose own tensors are then beside them.
    """
    scored = []
    for found in _candidates(contents, names, file):
        shared = sum(name in names for name in found.names)
        if inner and f".{found.prefix}".endswith(f".{inner}"):
            found = found.widened_to(found.prefix.removesuffix(inner))
        scored.append((shared, found))

    def leaders(among: Sequence[Found]) -> list[Found]:
        most = max(shared for shared, found in scored if found in among)
        return list({found.key: found for shared, found in scored if found in among and shared == most}.values())

    candidates = [found for _, found in scored]
    rivals = leaders(candidates)
    if key:
        candidates = _named(candidates, key, file, offered=rivals)
    return _apart_from(_only(leaders(candidates), key, file), rivals)


def as_it_stands(contents: Contents) -> Found | None:
    """The whole file, if it is one state dict. A wrapper around all of the module is still left out of the names."""
    if not isinstance(contents, Mapping) or not all(isinstance(value, torch.Tensor) for value in contents.values()):
        return None
    stored = [name for name in contents if isinstance(name, str)]
    is_wrapped = all(not unwrapped_name(name.partition(".")[0]) for name in stored)
    is_compiled = any("_orig_mod." in name for name in stored)
    return Found((), "", {unwrapped_name(name) if is_wrapped or is_compiled else name: name for name in stored})


def differences(state: Mapping[str, Any], model: nn.Module) -> str:
    """How a state dict differs from a module's, in words."""
    wanted = model.state_dict(keep_vars=True)
    kinds = {
        "missing": _missing(state, wanted),
        "unexpected": [name for name in state if name not in wanted],
        "of another shape": [
            f"{name} ({misshapen(state[name].shape, wanted[name].shape)})" for name in _misshapen(state, wanted)
        ],
    }
    return "; ".join(f"{kind}: {listing(names, most=4)}" for kind, names in kinds.items() if names)


def misshapen(stored: Sequence[int], wanted: Sequence[int]) -> str:
    return f"stored as {format_shape(tuple(stored))}, not {format_shape(tuple(wanted))}"


def _candidates(contents: Contents, wanted: Collection[str], file: str) -> list[Found]:
    """Each mapping with tensors, once for each prefix under which it has some of the wanted names."""
    by_plain_name = {unwrapped_name(name): name for name in wanted}
    if len(by_plain_name) < len(wanted):  # a part of the module is itself called `module`, beside its namesake
        by_plain_name = {name: name for name in wanted}
    candidates = []
    for path, mapping in state_dicts(contents):
        plain = {name: unwrapped_name(name) for name in mapping if isinstance(name, str)}
        if len(set(plain.values())) < len(plain):  # as when `module.` marks a second copy
            plain = {name: name for name in plain}
        for prefix in _prefixes(plain.values(), by_plain_name):
            names = {}
            beside = []
            for stored, name in plain.items():
                rest = name.removeprefix(prefix)
                if name.startswith(prefix) and rest in by_plain_name:
                    names[by_plain_name[rest]] = stored
                elif not _holds_weights(stored, mapping[stored]):
                    continue
                elif name.startswith(prefix):
                    names[rest] = stored
                else:
                    beside.append(stored)
            candidates.append(Found(path, prefix, names, tuple(beside), tuple(plain)))
    if not candidates:
        keys = listing([brief(key) for key in contents], most=6) if isinstance(contents, Mapping) else ""
        message = f"{file} holds no state dict" + (f", only {keys}" if keys else "")
        raise refuse(message, "write it with torch.save(model.state_dict(), path)", "source")
    return candidates


def _holds_weights(name: str, value: object) -> bool:
    """Not an epoch beside the weights, nor the count that PyTorch's `AveragedModel` keeps."""
    return isinstance(value, torch.Tensor) and name.rpartition(".")[2] != "n_averaged"


def state_dicts(contents: Contents) -> Iterator[tuple[KeyPath, Mapping[Any, Any]]]:
    """The mappings that have tensors under names, outermost first. An optimizer's state has numbers as keys."""
    containers: list[tuple[KeyPath, Any]] = [((), contents)]
    for path, container in containers:
        if isinstance(container, Mapping):
            items = [(key, value) for key, value in container.items() if isinstance(key, str)]
            if any(isinstance(value, torch.Tensor) for _, value in items):
                yield path, container
        else:
            items = list(enumerate(container))  # type: ignore[arg-type]
        if len(path) < _DEEPEST and len(containers) < _MOST_CONTAINERS:
            containers += [((*path, key), value) for key, value in items if isinstance(value, Mapping | list | tuple)]


def _prefixes(stored: Collection[str], wanted: Collection[str]) -> list[str]:
    """The empty prefix, and the others under which at least half as many wanted names are stored as under the best."""
    counts: Counter[str] = Counter()
    for name in stored:
        starts = [0, *(index + 1 for index, character in enumerate(name) if character == ".")]
        counts.update(name[:start] for start in starts if name[start:] in wanted)
    most = max(counts.values(), default=0)
    return list(dict.fromkeys([*(prefix for prefix, number in counts.items() if 2 * number >= most), ""]))


def _count_faults(state: Mapping[str, Any], wanted: Mapping[str, Any]) -> int:
    return 2 * len(_missing(state, wanted)) + len(_misshapen(state, wanted))


def _missing(state: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    """safetensors and accelerate store a shared tensor under one of its names. Old files count no batches."""
    present = {id(wanted[name]) for name in state.keys() & wanted.keys()}
    return [name for name in wanted if id(wanted[name]) not in present and not name.endswith("num_batches_tracked")]


def _misshapen(state: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    return [
        name
        for name, tensor in wanted.items()
        if isinstance(tensor, torch.Tensor)
        and not nn.parameter.is_lazy(tensor)
        and isinstance(state.get(name), torch.Tensor)
        and state[name].shape != tensor.shape
    ]


def _refuse_other_layers(found: Found, contents: Contents, file: str) -> None:
    """A part of a larger network may fit by chance, so taking one must be asked for. A loss's weights are no layer."""
    beside = renamed(contents, found.path, names={name: name for name in found.beside})
    layers = [
        name
        for name, tensor in beside.items()
        if name.endswith("bias") or (name.endswith("weight") and tensor.dim() > 1)
    ]
    if layers:
        message = f"only a part of {file} fits, that under {found.key}; it also has {listing(layers, most=3)}"
        remedy = f"write key={literal(found.key)} to take that part, or register the architecture of the whole"
        raise refuse(message, remedy, "source", Advice("take that part", arguments={"key": found.key}))


def _named(candidates: Sequence[Found], key: str, file: str, offered: Sequence[Found]) -> list[Found]:
    """Those that `key` names, in whole or by some of its steps."""
    named = [found for found in candidates if found.key == key or f".{key}." in f".{found.key}."]
    if not named:
        raise _choose_among(offered, f"{file} has no state dict under {brief(key)}")
    return named


def _only(best: Sequence[Found], key: str, file: str) -> Found:
    exact = [found for found in best if found.key == key]
    if len(best) == 1 or exact:
        return (exact or best)[0]
    keys = listing([literal(found.key) for found in best])
    raise _choose_among(best, f"{file} holds {len(best)} state dicts that fit: {keys}")


def _choose_among(choices: Sequence[Found], message: str) -> Refusal:
    advice = [Advice(f"write key={literal(found.key)}", arguments={"key": found.key}) for found in choices]
    remedy = "choose with " + listing([f"key={literal(found.key)}" for found in choices], "or")
    return refuse(message, remedy, "key", *advice)


def _apart_from(chosen: Found, rivals: Sequence[Found]) -> Found:
    """Another state dict may share the mapping, as a moving average does under a prefix of its own."""
    others = [found for found in rivals if found.path == chosen.path and found.prefix != chosen.prefix]
    # A rival with a shorter prefix has the chosen tensors too, so its own are those that it has the same names for.
    taken = {found.names[name] for found in others for name in found.names.keys() & chosen.names.keys()}
    names = {name: stored for name, stored in chosen.names.items() if stored not in taken}
    return replace(chosen, names=names, beside=tuple(name for name in chosen.beside if name not in taken))
