"""The values that an argument can take, where they can be listed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from ..deferral import Deferred
from ..errors import HNDLError
from ..operator.declaration import Operator
from ..registry import Registry
from ..values import literal
from .cursor import Call
from .scope import Scope
from .vocabulary import Item

_CHECKPOINT_NAMES = ("layer", "layers", "output", "component", "readout")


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
    if operator.builtin and operator.alias == "pretrained" and name in (*_CHECKPOINT_NAMES, "source", "provider"):
        given = {key: scope.value_of(text) for key, (_, text) in zip(names[:-1], call.arguments) if key}
        return _of_checkpoint(registry, name, {key: value for key, value in given.items() if value is not None})
    arg = operator.args.get(name or "")
    if (arg and arg.type is bool) or (name == "trainable" and not call.nested):
        return [(True, ""), (False, "")]
    default = operator.defaults.get(name or "")
    return [(value, "the default" if value == default else "") for value in (*arg.choices, *arg.words)] if arg else []


def _of_checkpoint(registry: Registry, name: str, given: dict[str, Any]) -> Iterable[tuple[str, str]]:
    from ..pretrained.completion import choices, known_sources

    if name == "source":
        return [(source, "in the local cache") for source in known_sources()]
    if name == "provider":
        return [(provider, "") for provider in registry.providers]
    if not isinstance(source := given.pop("source", None), str):
        return []
    try:
        return choices(source, name, given, registry)
    except Deferred:
        raise
    except HNDLError:  # the line's own diagnostic tells why
        return []
