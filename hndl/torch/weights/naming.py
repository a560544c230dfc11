"""Pair layers by name: those that the caller's `names` gives, and those that have the same name on both sides."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence

from ...errors import HNDLError
from ...text import did_you_mean
from ...values import brief
from .layers import Layer, fits
from .sides import without_node_prefix
from .words import has_automatic_id, numbering, tokens

Names = Mapping[str, "str | None"]

_EXAMPLE = 'write the model\'s name first, as in names={"head": "classifier", "block*": "layers.*"}'


def given_sources(names: Names, targets: Sequence[Layer], sources: Sequence[Layer]) -> dict[int, frozenset[int]]:
    """For each of the model's layers that `names` covers, the source's layers that it may take from."""
    is_mapping = isinstance(names, Mapping)
    if not is_mapping or not all(isinstance(key, str) and isinstance(names[key], str | None) for key in names):
        raise HNDLError("E_ARGUMENT", f"names must map names to names, not {brief(names)}", help=_EXAMPLE)

    given: dict[int, frozenset[int]] = {}
    for key in sorted(names, key=len):  # so that a longer, more exact name wins
        value = names[key]
        if value is not None and value.count("*") > key.count("*"):
            raise HNDLError("E_ARGUMENT", f"{brief(value)} has a * that {brief(key)} lacks", help=_EXAMPLE)
        covered = _covered(key, targets)
        if not covered:
            raise _unknown(key, "model", targets)
        allowed = {wildcards: frozenset(_covered(_filled(value, wildcards), sources)) for wildcards in covered.values()}
        if value is not None and not any(allowed.values()):
            raise _unknown(value, "source", sources)
        given |= {position: allowed[wildcards] for position, wildcards in covered.items()}
    return given


def left_alone(names: Names, targets: Sequence[Layer], given: Mapping[int, frozenset[int]]) -> set[int]:
    """The model's layers for which `names` has `None`."""
    covered = {position for key, value in names.items() if value is None for position in _covered(key, targets)}
    return {position for position in covered if not given[position]}


def _covered(pattern: str | None, layers: Sequence[Layer]) -> dict[int, tuple[str, ...]]:
    """The layers that a name stands for, or that are inside what it stands for, each with the text of every `*`."""
    if pattern is None:
        return {}
    expression = "([^._]+)".join(map(re.escape, without_node_prefix(pattern).split("*")))
    # A block's nodes follow its name after an underscore, but a name that exists as it is means just that.
    for inside in (r"(?:\..*)?", r"_.*"):
        whole = re.compile(expression + inside)
        covered = {}
        for index, layer in enumerate(layers):
            spellings = (layer.name, *(entry.name for entry in layer.entries.values()))
            if match := next(filter(None, map(whole.fullmatch, spellings)), None):
                covered[index] = match.groups()
        if covered:
            return covered
    return {}


def _filled(pattern: str | None, wildcards: Sequence[str]) -> str | None:
    for text in wildcards:
        pattern = pattern and pattern.replace("*", text, 1)
    return pattern


def _unknown(name: str, side: str, layers: Sequence[Layer]) -> HNDLError:
    remedy = did_you_mean(name, dict.fromkeys(layer.name for layer in layers), "its layers")
    return HNDLError("E_NAME", f"names has {brief(name)}, but the {side} has no such layer", help=remedy)


def namesakes(targets: Sequence[Layer], sources: Sequence[Layer]) -> dict[int, int]:
    """For each of the model's layers, the source's that has its name, where that name can be trusted."""
    prefix = os.path.commonprefix([layer.name.split(".")[:-1] for layer in sources])
    # A wrapper's name is left out. Without a wrapper, the model may have the same first steps itself.
    attempts = [_namesakes(targets, sources, skipped) for skipped in range(len(prefix) + 1)]
    return max(attempts, key=len)


def _namesakes(targets: Sequence[Layer], sources: Sequence[Layer], skipped: int) -> dict[int, int]:
    stored = [".".join(layer.name.split(".")[skipped:]) for layer in sources]
    by_name: dict[object, list[int]] = {}
    for index, (name, layer) in enumerate(zip(stored, sources)):
        by_name.setdefault(_identity(name, layer), []).append(index)
    own = [_identity(target.name, target) for target in targets]
    is_same_network = by_name.keys() >= set(own) and _automatic(stored) == _automatic([each.name for each in targets])
    our_starts = _first_numbers([target.name for target in targets])
    their_starts = _first_numbers(stored)

    pairs = {}
    for position, target in enumerate(targets):
        found = by_name.get(own[position], [])
        if len(found) > 1:
            found = [index for index in found if stored[index] == target.name]
        series = numbering(target.name)[0]
        # A loop counts from 0 and people count from 1, so the model's fc1 may be the source's fc2.
        counts_alike = our_starts[series] == their_starts.get(series)
        is_trusted = is_same_network or (counts_alike and not has_automatic_id(target.name))
        if len(found) == 1 and is_trusted and fits(target, sources[found[0]]):
            pairs[position] = found[0]
    claimed = list(pairs.values())
    return {
        position: index
        for position, index in pairs.items()
        if claimed.count(index) == 1 or targets[position].name == stored[index]
    }


def _identity(name: str, layer: Layer) -> object:
    return tokens(name), "" if layer.rows is None else layer.role


def _automatic(names: Sequence[str]) -> set[str]:
    return set(filter(has_automatic_id, names))


def _first_numbers(names: Sequence[str]) -> dict[tuple[str, ...], tuple[int, ...]]:
    starts: dict[tuple[str, ...], tuple[int, ...]] = {}
    for series, numbers in map(numbering, names):
        starts[series] = min(numbers, starts.get(series, numbers))
    return starts
