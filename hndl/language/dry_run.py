"""Count a config's nodes without making them, so that a runaway loop is refused before it costs much."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from . import syntax_tree as s
from .blocks import Block
from .builder import GraphBuilder
from .imports import Importer, Library
from .passed import Passed
from .source import Source
from .tensors import Value


class _Expansion(NamedTuple):
    """What one call of a block cost and gave."""

    calls: int
    steps: int
    result: Value


class _CannotTell(Exception):
    """What follows depends on a size or on a list, so only the real run can count it."""


class DryRun(Importer):
    """It runs equal calls of a block only once, and likewise the passes of a loop that reads no name."""

    is_dry_run = True

    def __init__(self, builder: GraphBuilder, source: Source, constants: Mapping[str, Value], library: Library) -> None:
        super().__init__(builder, source, constants, library)
        self._expansions: dict[Hashable, _Expansion] = {}
        self._homes: set[int] = set()
        """The environments that blocks are defined in, and so can read."""
        self._reads = 0
        self._comprehensions = 0
        """How many are open. Each pass of one adds an item, so none can be skipped."""

    def run(self, statements: Sequence[s.Statement]) -> None:
        with contextlib.suppress(_CannotTell):
            super().run(statements)

    def undecided(self) -> None:
        raise _CannotTell

    def comprehension(self, node: s.Comprehension) -> list[Value]:
        self._comprehensions += 1
        try:
            return super().comprehension(node)
        finally:
            self._comprehensions -= 1

    def _callee(self, node: s.Node) -> tuple[str, bool, Value]:
        name, is_variable, value = super()._callee(node)
        if is_variable:
            self._reads += 1
        return name, is_variable, value

    def _name(self, node: s.Name, may_be_text: bool = True) -> Value:
        self._reads += 1
        return super()._name(node, may_be_text)

    def _passes(self, values: Sequence[Value]) -> Iterator[Value]:
        reads_before = self._reads
        calls_before = self.calls_made
        steps_before = self.steps_left
        yield from values[:1]
        skipped = len(values) - 2  # the last pass runs too, to leave the loop's variable as it should be
        if self._reads == reads_before and skipped > 0 and not self._comprehensions:
            self.count_calls(skipped * (self.calls_made - calls_before))
            self.spend(skipped * (steps_before - self.steps_left))
            yield values[-1]
        else:
            yield from values[1:]

    def _assign(self, target: s.Node, value: Value, written: s.Node | None = None) -> None:
        if isinstance(value, Block):
            self._homes.add(id(self.environment))
        if id(self.environment) in self._homes:  # a block may read this name, and so do something else next time
            self._expansions.clear()
        super()._assign(target, value, written)

    def _expand(self, block: Block, passed: list[Passed], node: s.Call) -> Value:
        self._reads += 1
        key = (block, *((item.keyword, _key_for(item.value)) for item in passed))
        if known := self._expansions.get(key):
            self.count_calls(known.calls)
            self.spend(known.steps)
            return known.result
        calls_before = self.calls_made
        steps_before = self.steps_left
        result = super()._expand(block, passed, node)
        if type(result) is list:  # each call makes its own
            return result
        self._expansions[key] = _Expansion(self.calls_made - calls_before, steps_before - self.steps_left, result)
        return result


def _key_for(value: Value) -> Hashable:
    """A value with its type, since 1 equals True. A container gets a key that matches nothing."""
    return object() if isinstance(value, tuple | dict | list) else (type(value), value)
