"""Find the notebook's variables that a widget's cell must name, after `--registry` and `--use`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from IPython import get_ipython

from ....errors import HNDLError
from ....language.arithmetic import host_constant
from ....operator.checks import is_name
from ....registry import Registry, in_use
from ....values import literal


def notebook_variables() -> dict[str, object]:
    """The user's own variables, without IPython's `_` and `_7`."""
    variables = dict(getattr(get_ipython(), "user_ns", {}))  # a copy, since a running cell may add to them
    return {name: value for name, value in variables.items() if is_name(name) and not name.startswith("_")}


def variable_holding(wanted: object) -> str | None:
    """The name of the first variable that holds this very object."""
    for name, value in notebook_variables().items():
        if value is wanted:
            return name
    return None


def registry_name(registry: Registry) -> str | None:
    """What to write after `--registry`, or `None` for a registry with only the built-in operators."""
    if not registry.providers and registry.aliases == Registry.builtins().aliases:
        return None
    return variable_holding(in_use(registry)) or "registry"


def still_usable(names: Iterable[str], constants: Mapping[str, object]) -> list[str]:
    """The names whose variables still equal these constants. `--use` of any other would override the cell's value."""
    variables = notebook_variables()
    usable = []
    for name in names:
        if name not in variables or name not in constants:
            continue
        try:
            held = host_constant(name, variables[name])
        except HNDLError:
            continue
        if literal(held) == literal(constants[name]):  # as text, so that 1, 1.0 and True differ
            usable.append(name)
    return usable
