"""Name the registry in a cell that a widget hands over."""

from __future__ import annotations

from IPython import get_ipython

from ...registry import Registry


def registry_name(registry: Registry) -> str | None:
    """What to write after `--registry`, or `None` for a registry with nothing of its own."""
    if not registry.providers and registry.aliases == Registry.builtins().aliases:
        return None
    variables = list(getattr(get_ipython(), "user_ns", {}).items())
    return next((name for name, value in variables if value is registry and not name.startswith("_")), "registry")
