"""The values that an argument can take, where they can be listed."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from ..operator.declaration import Operator
from ..registry import Registry
from ..values import literal
from .cursor import OpenCall
from .replies import Item
from .scope import Scope
from .signatures import policy_settings

_KEY = re.compile(r"""(\w+)["']\s*:""")


def value_items(registry: Registry, scope: Scope, call: OpenCall, operator: Operator, quoted: bool) -> Iterator[Item]:
    """The choices for the argument under the cursor. `quoted` says that a string has been opened for it."""
    for value, detail in _values(registry, scope, call, operator):
        if not quoted:
            yield Item(literal(value), "value", detail)
        elif isinstance(value, str) and _fits_in_quotes(value):
            yield Item(value, "value", detail)


def _fits_in_quotes(text: str) -> bool:
    """A checkpoint's names are not ours, and must not be able to end the string that they are put in."""
    return text.isprintable() and not set(text) & set("\"'\\")


def _place_in_mapping(call: OpenCall) -> str:
    """`.` where a key is typed, `.targets` in the value of that key, and nothing before the brace."""
    if not call.nested:
        return ""
    text = call.arguments[-1].text
    last_key = [None, *_KEY.finditer(text)][-1]
    if last_key is None or (call.nested == "{" and "," in text[last_key.end() :]):
        return "."
    return f".{last_key[1]}"


def _values(registry: Registry, scope: Scope, call: OpenCall, operator: Operator) -> Iterable[tuple[object, str]]:
    """Each value with a few words about it."""
    *earlier, name = scope.parameters(call, operator)
    if name is None:
        return []
    if name == "policy":
        return [(policy, policy_settings(operator, policy)) for policy in operator.policies]

    if checkpoint := operator.capabilities.checkpoint:
        written = {key: scope.value_of(argument.text) for key, argument in zip(earlier, call.arguments) if key}
        connected = {port.name: True for port in operator.pattern.inputs if port.name in written}
        known = {key: value for key, value in written.items() if value is not None} | connected
        is_mapping = name in operator.args and operator.args[name].type is dict
        offered = checkpoint.completions(name + _place_in_mapping(call) if is_mapping else name, known, registry)
        if offered is not None:
            return offered

    arg = operator.args.get(name)
    is_switch = (arg is not None and arg.type is bool) or (name == "trainable" and not call.nested)
    if is_switch:
        return [(True, ""), (False, "")]
    if arg is None:
        return []
    default = operator.defaults.get(name)
    return [(value, "the default" if value == default else "") for value in (*arg.choices, *arg.words)]
