"""Decide which of the user's modules the config calls as they are."""

from __future__ import annotations

import collections
import os
from collections.abc import Callable, Iterable
from typing import Any

from ...errors import HNDLError
from ...tracing.flow import Scope, Value
from .naming import Names, identifier, snake_case
from .observing import Kind, operands_of
from .runs import Runs
from .steps import Failure
from .translation import is_batch_first

_OPTIONS = ("name", "trainable", "init", "tie", "share")


class Keeping:
    """The modules that are kept so far. A module is kept for all of its calls.

    `rename` gives the name to use in place of the one that follows from a module's path.
    """

    def __init__(self, runs: Runs, rename: Callable[[str], str]) -> None:
        self._rename = rename
        self.reasons: dict[str, str] = {}
        """By path."""
        self._runs = runs
        self._calls: dict[str, list[Scope]] = collections.defaultdict(list)
        for scope in runs.large.flow.scopes:
            self._calls[scope.path].append(scope)

    def names(self) -> dict[str, str]:
        """What the config calls each, by path."""
        root = self._runs.large.flow.root
        names = Names(["x", *(value.name for value in root.inputs)])
        root_name = snake_case(type(root.module).__name__)
        return {path: names.variable(self._rename(identifier(path or root_name))) for path in self.reasons}

    def add(self, failures: Iterable[Failure]) -> None:
        """Keep the smallest module around each failure that a config can call."""
        before = dict(self.reasons)
        for failure in failures:
            if any(scope.path in self.reasons and scope.path not in before for scope in failure.scope.lineage()):
                continue
            self._keep(failure, before)
        self.reasons = {path: reason for path, reason in self.reasons.items() if not self._is_inside_another(path)}

    def _keep(self, failure: Failure, failed_as_kept: dict[str, str]) -> None:
        for scope in failure.scope.lineage():
            if scope.path not in failed_as_kept and all(map(self._is_callable, self._calls[scope.path])):
                self.reasons[scope.path] = _explained(failure, scope)
                return
        root = self._runs.large.flow.root
        reason = failed_as_kept.get("") or _explained(failure, root)
        message = f"{type(root.module).__name__} cannot be written as a config, nor called from one: {reason}"
        remedy = "convert a part of it, or wrap it in a module that takes and returns only tensors with the batch first"
        raise HNDLError("E_CONVERSION", message, help=remedy)

    def _is_inside_another(self, path: str) -> bool:
        return all(
            any(outer.path in self.reasons for outer in scope.lineage() if outer is not scope)
            for scope in self._calls[path]
        )

    def _is_callable(self, scope: Scope) -> bool:
        """Whether a config could make this call, and it would do the same there."""
        runs = self._runs
        arguments = [*scope.args, *scope.kwargs.values()]
        if not all(map(_can_be_passed, arguments)) or any(name in _OPTIONS for name in scope.kwargs):
            return False
        if not all(is_batch_first(value, runs) and runs.kind(value) != Kind.RANDOM for value in scope.inputs):
            return False
        if not any(runs.kind(value) == Kind.DATA for value in scope.inputs):
            return False
        if not any(is_batch_first(value, runs) for value in scope.outputs):
            return False
        return self._is_self_contained(scope)

    def _is_self_contained(self, scope: Scope) -> bool:
        """Whether all that it reads is passed to it, or is its own. Its parent may have left a tensor on it."""
        given = set(scope.inputs)
        own = {id(tensor) for tensor in scope.module.parameters()}
        state = dict(self._runs.large.flow.root.module.named_parameters())
        operations = set(scope.operations())
        for value in {value for operation in operations for value in operands_of(operation)} - given:
            if value.source == "parameter":
                if id(state[value.name]) not in own:
                    return False
                continue
            kind = self._runs.kind(value)
            # PyTorch's `weight_norm` calculates the weight in a hook that runs just before the call.
            comes_from_a_hook = kind == Kind.LEARNED and bool(scope.module._forward_pre_hooks)
            if value.producer not in operations and kind != Kind.FIXED and not comes_from_a_hook:
                return False
        return True


def _can_be_passed(argument: Any) -> bool:
    if isinstance(argument, tuple | list):
        are_tensors = [isinstance(item, Value) for item in argument]
        return all(are_tensors) or (not any(are_tensors) and all(map(_is_plain, argument)))
    return isinstance(argument, Value) or _is_plain(argument)


def _is_plain(argument: Any) -> bool:
    if isinstance(argument, tuple | list):
        return all(map(_is_plain, argument))
    if isinstance(argument, str):
        return argument.isprintable() and "\\" not in argument
    if isinstance(argument, float):
        return abs(argument) < 1e308
    return argument is None or isinstance(argument, int)


def _explained(failure: Failure, kept: Scope) -> str:
    inner = failure.scope
    subject = "it"
    if inner.path != kept.path:
        subject = f"its {inner.path.removeprefix(kept.path + '.')}"
    place = failure.operation and failure.operation.place
    where = f" ({os.path.basename(place.file)}, line {place.line})" if place else ""
    return f"{subject} {failure.reason}{where}"
