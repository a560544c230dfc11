"""Signature help: the call around the cursor, and what the argument being typed means."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..language.flags import header_start
from ..operator.declaration import Operator
from ..values import literal
from .cursor import OpenCall, locate
from .document import Document
from .replies import Signature
from .scope import Scope
from .vocabulary import OPTIONS

# One parameter of a signature. A comma inside a string or brackets does not end it.
_PARAMETER = re.compile(r"""(?:"(?:[^"\\]|\\.)*"|\([^()]*\)|[^,])+""")


def call_signature(document: Document, before: str) -> Signature | None:
    cursor = locate(before)
    call = cursor.call
    if call is None or cursor.in_comment or header_start(cursor.line) is not None:
        return None
    scope = Scope(document, len(before))
    if call.name in scope:
        variable = scope[call.name]
        return _block_signature(call, variable.parameters) if variable.kind == "block" else None
    operator = document.registry.get(call.name)
    return _operator_signature(call, operator, scope) if operator else None


def _block_signature(call: OpenCall, parameters: tuple[str, ...]) -> Signature:
    # Only a keyword says which is being typed: whether the first parameter gets the current tensor depends on
    # arguments that are still to come.
    active = _position(call.keyword, parameters)
    return Signature(call.name, parameters, active, help=OPTIONS.get(call.keyword or "", ""))


def _operator_signature(call: OpenCall, operator: Operator, scope: Scope) -> Signature:
    tensors = _named_tensors(operator)
    if not call.keyword and len(call.arguments) <= len(tensors):
        typed: str | None = tensors[len(call.arguments) - 1]
    else:
        typed = scope.parameters(call, operator)[-1]
    parameters = operator_parameters(operator)
    meaning = parameter_meaning(operator, typed or "") or operator.summary
    return Signature(call.name, parameters, _position(typed, parameters), meaning)


def _position(name: str | None, parameters: Sequence[str]) -> int:
    names = [text.lstrip("*").partition("=")[0].strip() for text in parameters]
    return names.index(name) if name in names else -1


def operator_parameters(operator: Operator) -> tuple[str, ...]:
    """What a call has between its brackets: the tensors that it must name, then the arguments with their defaults."""
    between_brackets = operator.signature[len(operator.alias) + 1 : -1]
    arguments = [text.strip() for text in _PARAMETER.findall(between_brackets)]
    return (*_named_tensors(operator), *arguments)


def _named_tensors(operator: Operator) -> list[str]:
    """None for an operator of one input, which takes the current tensor."""
    first = operator.pattern.inputs[0]
    if first.variadic:
        return [f"{first.name}0", f"{first.name}1", "…"]
    required = [port.name for port in operator.pattern.inputs if not port.optional]
    return required if len(required) > 1 else []


def parameter_meaning(operator: Operator, name: str) -> str:
    """The help for an argument, a port or an option. It is empty if `name` is none of those."""
    if arg := operator.args.get(name):
        if_omitted = " Inferred if left out." if arg.inferable else ""
        return f"{arg.help} It takes {arg.describe()}.{if_omitted}".strip()
    if name == "policy" and operator.policies:
        return " ".join(f"`{literal(key)}` sets `{policy_settings(operator, key)}`." for key in operator.policies)
    for port in operator.pattern.inputs:
        if port.name == name:
            return f"A tensor `{port.layout}`." if port.layout else "A tensor."
    return OPTIONS.get(name, "")


def policy_settings(operator: Operator, policy: str) -> str:
    """The arguments that a policy sets, as a call would write them."""
    settings = operator.policies[policy].requires
    return ", ".join(f"{name}={literal(value)}" for name, value in settings.items())
