"""Notice that a custom operator or a readout is not the code that a model was built with."""

from __future__ import annotations

import hashlib
import sys
import types
from collections.abc import Iterator, Mapping

from ...errors import warn_caller
from ...plan import ResolvedPlan
from ...registry import BUILTIN_PREFIX, USER_LAYER, Registry, in_use

_PREFIX = "code of "
"""Starts the keys of fingerprints among a saved model's versions."""
_LIBRARIES = ("builtins", "torch", "hndl")
_PLAIN = (bool, int, float, complex, str, bytes, type(None), type(...))


def fingerprints(plan: ResolvedPlan, registry: Registry) -> dict[str, str]:
    """A hash of each piece of the user's code that the plan runs, as `registry` defines it."""
    found = {}
    for label, code in _users_code(plan, registry).items():
        digest = hashlib.sha256(repr(list(_meaning(code))).encode()).hexdigest()[:16]
        found[_PREFIX + label] = f"{sys.implementation.cache_tag}:{digest}"
    return found


def is_fingerprint(key: str) -> bool:
    return key.startswith(_PREFIX)


def redefinitions(plan: ResolvedPlan, saved: Mapping[str, str]) -> list[str]:
    """A sentence for each piece of code that differs from that with which a model was saved."""
    changed = _changed(saved, plan, plan.registry)
    return [f"{label} has been redefined since this model was saved" for label in changed]


def warn_if_redefined(plan: ResolvedPlan) -> None:
    """For `save`. The file holds no code, so the model that it loads as depends on the registry of that day."""
    for label in _changed(fingerprints(plan, plan.registry), plan, in_use(plan.registry)):
        message = (
            f"{label} was redefined after this model was built, and the file holds no code; to get this "
            "model back, load it with registry=model.plan.registry, which keeps the earlier definition"
        )
        warn_caller(message)


def warn_if_saved_with_other_code(plan: ResolvedPlan, saved: Mapping[str, str]) -> None:
    """For `load`."""
    remedy = "pass a registry with the earlier definition, or save the model again to accept this one"
    for sentence in redefinitions(plan, saved):
        warn_caller(f"{sentence}, so it may give other results; {remedy}")


def _changed(earlier: Mapping[str, str], plan: ResolvedPlan, registry: Registry) -> list[str]:
    changed = []
    for key, now in fingerprints(plan, registry).items():
        then = earlier.get(key, now)
        same_python = then.partition(":")[0] == now.partition(":")[0]  # each Python has its own bytecode
        if same_python and then != now:
            changed.append(key.removeprefix(_PREFIX))
    return changed


def _users_code(plan: ResolvedPlan, registry: Registry) -> dict[str, object]:
    found: dict[str, object] = {}
    for node in plan.nodes:
        if node.identity == USER_LAYER and (supplied := registry.supplied.get(node.op)):
            found[f"your {node.op}"] = type(supplied.code) if supplied.kind == "module" else supplied.code
        operator = registry.get(node.op)
        if operator is None or (node.identity.startswith(BUILTIN_PREFIX) and operator.identity != node.identity):
            continue
        if not registry.is_builtin(operator):
            found[f"the operator {node.op}"] = operator.module
        if checkpoint := operator.capabilities.checkpoint:
            found.update(checkpoint.user_code(node.args, registry))
    return found


def _meaning(value: object, depth: int = 0) -> Iterator[object]:
    """What a class or a function does, without its comments, docstrings and line numbers, or what it calls."""
    if isinstance(value, _PLAIN):
        yield value
    elif depth > 8:  # a closure may hold itself
        return
    elif isinstance(value, frozenset):
        yield sorted(map(repr, value))
    else:
        for part in _parts(value):
            yield list(_meaning(part, depth + 1))


def _parts(value: object) -> list[object]:
    if isinstance(value, tuple):
        return list(value)
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, types.FunctionType):
        code = value.__code__
        constants = code.co_consts
        if value.__doc__ is not None and constants[:1] == (value.__doc__,):
            constants = ("", *constants[1:])
        captured = [_contents(cell) for cell in value.__closure__ or ()]
        return [code.co_code, code.co_names, constants, value.__defaults__, tuple(captured)]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, type):
        return [_members(base) for base in value.__mro__]
    return []


def _members(cls: type) -> object:
    if cls.__module__.partition(".")[0] in _LIBRARIES:
        return cls.__name__
    members = vars(cls).items()
    return tuple((name, member) for name, member in members if name == "__init__" or not name.startswith("__"))


def _contents(cell: types.CellType) -> object:
    """Only plain values: a captured list or class may change without any edit to the code."""
    try:
        return cell.cell_contents if isinstance(cell.cell_contents, _PLAIN) else None
    except ValueError:  # the variable has not been assigned yet
        return None
