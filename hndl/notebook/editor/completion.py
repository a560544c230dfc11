"""What can be typed at the cursor."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ...errors import HNDLError
from ...haste import Deferred
from ...language.flags import header_start
from ...operator.checks import INITIALIZERS
from ...operator.declaration import Operator
from ...registry import Registry
from ...values import COMPUTE_DTYPES, DTYPES, literal
from .cursor import Call, Cursor, locate
from .document import Document, is_constant
from .scope import Scope
from .vocabulary import FLAGS, OPTIONS

_CHECKPOINT_NAMES = ("layer", "layers", "output", "component", "readout")


class Item(NamedTuple):
    text: str
    kind: str
    """`operator`, `block`, `tensor`, `constant`, `argument`, `option`, `value` or `keyword`."""
    detail: str = ""


def complete(document: Document, before: str) -> tuple[str, list[Item]]:
    """The text just before the cursor that a completion replaces, and all that could stand there, likeliest first."""
    line = before.rpartition("\n")[2]
    if header_start(line) is not None:
        return _in_flags(document, line)
    cursor = locate(before)
    naming = re.search(r"\b(def\s+\w*(\([^)=]*)?|for\s+[\w\s,()]*)$", cursor.line) and " in " not in cursor.line
    if cursor.in_comment or naming or (not cursor.quote and (cursor.word[:1].isdigit() or cursor.line.endswith("."))):
        return cursor.word, []
    return cursor.word, list(_in_code(document, Scope(document, len(before)), cursor))


def _in_code(document: Document, scope: Scope, cursor: Cursor) -> Iterator[Item]:
    call, registry = cursor.call, document.registry
    operator = registry.get(call.name) if call and call.name not in scope else None
    if call and operator:
        values = list(_values(registry, scope, call, operator))
        if cursor.quote:
            yield from (Item(value, "value", detail) for value, detail in values if _fits_in_quotes(value))
        else:
            yield from (Item(literal(value), "value", detail) for value, detail in values)
    if cursor.quote:
        return
    if call and not call.keyword and not call.nested and call.arguments[-1][1] == cursor.word:
        yield from _keywords(scope, call, operator)
        if any(keyword for keyword, _ in call.arguments):
            return

    wanted = {"tensor", "constant"}
    if call and operator and call.keyword:
        wanted = {"constant"} if call.keyword in (*operator.args, *OPTIONS) else {"tensor"}
    for name, variable in reversed(scope.items()):
        if variable.kind in wanted or (variable.kind == "block" and "tensor" in wanted):
            yield Item(name, variable.kind, variable.detail)
    if call and call.keyword == "init":
        yield from (Item(name, "operator", "An initializer.") for name in INITIALIZERS)
    if "tensor" in wanted and not (call and call.name in ("range", *INITIALIZERS)):
        yield from (Item(alias, "operator", registry[alias].summary) for alias in registry if alias not in scope)
    if not call and not cursor.line.strip():
        yield from (Item(word, "keyword") for word in ("for", "def", "return"))
    elif re.search(r"\bin\s+$", cursor.line):
        yield Item("range", "operator", "Repeat a number of times.")


def _fits_in_quotes(value: Any) -> bool:
    """A checkpoint's names are not ours, and must not be able to end the string that they are put in."""
    return isinstance(value, str) and value.isprintable() and not set(value) & set("\"'\\")


def _keywords(scope: Scope, call: Call, operator: Operator | None) -> Iterator[Item]:
    if operator:
        given = set(scope.parameters(call, operator)[:-1])
        for name, arg in operator.args.items():
            if name not in (*given, "input_count"):
                yield Item(f"{name}=", "argument", arg.help)
        for port in operator.pattern.inputs[1:]:
            if port.name not in given:
                yield Item(f"{port.name}=", "argument", f"A tensor {port.layout}".strip() + ".")
        for name, meaning in OPTIONS.items():
            if name not in given and (name != "policy" or operator.policies):
                yield Item(f"{name}=", "option", meaning)
    elif call.name in scope and scope[call.name].kind == "block":
        own = {text.partition("=")[0].strip(): text for text in scope[call.name].parameters}
        for name, detail in ({key: OPTIONS[key] for key in ("name", "trainable")} | own).items():
            if name not in (keyword for keyword, _ in call.arguments):
                yield Item(f"{name}=", "argument" if name in own else "option", detail)


def _values(registry: Registry, scope: Scope, call: Call, operator: Operator) -> Iterable[tuple[Any, str]]:
    """The values that the argument under the cursor can take, where they can be listed."""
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
    from ...pretrained.names import choices, known_sources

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


def _in_flags(document: Document, line: str) -> tuple[str, list[Item]]:
    word = re.split(r"[^\w-]", line)[-1]
    lead = line[: len(line) - len(word)]
    flag = ([""] + re.findall(r"(?<=\s)--?[\w-]+", lead))[-1]
    adjacent = lead.rstrip(" =").endswith(flag or "\n")
    variables = {name: value for name, value in list(document.namespace.items()) if not name.startswith("_")}
    items: Iterable[Item] = ()
    if lead.endswith("@"):
        tensors = (name for name, value in variables.items() if type(value).__name__ in ("Tensor", "ndarray"))
        items = (Item(name, "tensor", str(list(variables[name].shape))) for name in tensors)
    elif lead.endswith(":") and flag in ("-i", "-o", "--input", "--output"):
        items = (Item(name, "value") for name in DTYPES)
    elif flag == "--dtype" and adjacent:
        items = (Item(name, "value") for name in COMPUTE_DTYPES)
    elif flag == "--device" and adjacent:
        items = (Item(name, "value") for name in ("auto", "cpu", "cuda", "mps"))
    elif flag == "--registry" and adjacent:
        items = (Item(name, "constant") for name, value in variables.items() if type(value) is Registry)
    elif flag == "--use" and not word.startswith("-"):
        items = (Item(name, "constant", document.show(v)) for name, v in variables.items() if is_constant(v))
    elif lead.endswith(" ") and word[:1] in ("", "-") and not (adjacent and FLAGS.get(flag, ("",))[0]):
        items = (Item(name, "option", meaning) for name, (_, meaning) in FLAGS.items())
    return word, list(items)
