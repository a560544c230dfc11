"""Dotted paths to the parts of a module, such as `layer1.0.conv.weight`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping


def covering(chosen: set[str], values: Mapping[str, bool], path: str = "") -> Iterator[str]:
    """The fewest paths that hold all the chosen names, such that the names under each path have one value.

    >>> list(covering({"a.w", "a.b", "c.w"}, {"a.w": True, "a.b": True, "c.w": True, "c.b": False}))
    ['a', 'c.w']
    """
    inside = {name: value for name, value in values.items() if is_under(name, path)}
    if not chosen & inside.keys():
        return
    if len(set(inside.values())) == 1:
        yield path
        return
    child_depth = path.count(".") + 2 if path else 1
    for child in dict.fromkeys(".".join(name.split(".")[:child_depth]) for name in inside):
        yield from covering(chosen, inside, child)


def is_under(name: str, path: str) -> bool:
    """Whether `name` is `path` or a part of it. The empty path is the whole module."""
    return not path or f"{name}.".startswith(f"{path}.")
