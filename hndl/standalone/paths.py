"""Dotted paths to the parts of a module."""

from __future__ import annotations

from collections.abc import Iterator, Mapping


def covering(chosen: set[str], values: Mapping[str, bool], path: str = "") -> Iterator[str]:
    """The fewest paths that hold all the chosen names, and each only names of one value."""
    inside = {name: value for name, value in values.items() if is_under(name, path)}
    if not chosen & inside.keys():
        return
    if len(set(inside.values())) == 1:
        yield path
        return
    depth = path.count(".") + 2 if path else 1
    for child in dict.fromkeys(".".join(name.split(".")[:depth]) for name in inside):
        yield from covering(chosen, inside, child)


def is_under(name: str, path: str) -> bool:
    return not path or f"{name}.".startswith(f"{path}.")
