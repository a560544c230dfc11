"""Write the `%%hndl` line for a cell that a widget hands over."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from IPython import get_ipython

from ...registry import Registry


def port_flags(flag: str, shapes: Mapping[str, Any], dtypes: Mapping[str, str]) -> list[str]:
    """`-i` or `-o` for each port that there is something to say about."""
    default, words = "x" if flag == "-i" else "out", []
    for name, shape in shapes.items():
        alone = name == default and len(shapes) == 1
        sizes = ",".join("?" if size is None else str(size).replace(" ", "") for size in shape or [None])
        dtype = f":{dtypes[name]}" if name in dtypes else ""
        if shape or dtype or not alone:
            words.append(f"{flag} {'' if alone else name + '='}{sizes}{dtype}")
    return words


def registry_name(registry: Registry) -> str | None:
    """What to write after `--registry`, or `None` for a registry with nothing of its own."""
    if not registry.providers and registry.aliases == Registry.builtins().aliases:
        return None
    variables = list(getattr(get_ipython(), "user_ns", {}).items())
    return next((name for name, value in variables if value is registry and not name.startswith("_")), "registry")
