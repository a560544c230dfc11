"""The values that an argument can take, where they can be listed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from ..operator.declaration import Operator
from ..registry import Registry
from ..values import literal
from .cursor import Call
from .scope import Scope
from .vocabulary import Item


def value_items(registry: Registry, scope: Scope, call: Call, operator: Operator, quoted: bool) -> Iterator[Item]:
    """The choices for the argument under the cursor. `quoted` says that a string has been opened for it."""
    for value, detail in _values(registry, scope, call, operator):
        if not quoted:
            yield Item(literal(value), "value", detail)
        elif _fits_in_quotes(value):
            yield Item(value, "value", detail)


def _fits_in_quotes(value: Any) -> bool:
    """A checkpoint's names are not ours, and must not be able to end the string that they are put in."""
    return isinstance(value, str) and value.isprintable() and not set(value) & set("\"'\\")


def _values(registry: Registry, scope: Scope, call: Call, operator: Operator) -> Iterable[tuple[Any, str]]:
    names = scope.parameters(call, operator)
    name = names[-1]
    if name == "policy":
        return [
            (key, ", ".join(f"{arg}={literal(value)}" for arg, value in policy.requires.items()))
            for key, policy in operator.policies.items()
        ]
    checkpoint = operator.capabilities.checkpoint
    if checkpoint and name:
        written = {key: scope.value_of(text) for key, (_, text) in zip(names[:-1], call.arguments) if key}
        given = {key: value for key, value in written.items() if value is not None}
        offered = checkpoint.completions(name, given, registry)
        if offered is not None:
            return offered
    arg = operator.args.get(name or "")
    if (arg and arg.type is bool) or (name == "trainable" and not call.nested):
        return [(True, ""), (False, "")]
    default = operator.defaults.get(name or "")
    return [(value, "the default" if value == default else "") for value in (*arg.choices, *arg.words)] if arg else []
