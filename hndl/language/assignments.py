"""Bind names: unpack tuples, and let the caller's constants replace the config's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..errors import Span
from ..text import count, shorten
from . import syntax_tree as s
from .blocks import Block
from .builder import GraphBuilder
from .calls import CallEvaluator
from .source import Source
from .tensors import UNKNOWN, Value, is_sequence, is_tensor, may_be_anything


class Assigner(CallEvaluator):
    """Adds assignment.

    Attributes:
        assigned: Where each name at the top level was last assigned.
        numbers: The top level's integer constants, without the variables of loops.
    """

    def __init__(self, builder: GraphBuilder, source: Source, constants: Mapping[str, Value]) -> None:
        super().__init__(builder, source)
        constants = {**constants, **dict.fromkeys(builder.unknowns.constants, UNKNOWN)}
        self.top.values.update({**builder.registry.supplied, **constants})
        self.assigned: dict[str, Span] = {}
        self.numbers = {name: value for name, value in constants.items() if type(value) is int}
        self._overrides = dict(constants)
        """The caller's constants that have yet to replace an assignment."""

    def _check_name(self, node: s.Name) -> None:
        name = node.name
        if name == "range" or self.builder.registry.reserves(name):
            what = "a built-in" if name == "range" else "an operator"
            message = f"{name} is {what}, so it cannot be a variable"
            self.fail("E_NAME", message, node, f"choose another name, such as {name}_1")

    def _assign(self, target: s.Node, value: Value, written: s.Node | None = None) -> None:
        """`written` is the expression that gave the value."""
        if isinstance(target, s.Name):
            self._check_name(target)
            if self.environment is self.top:
                value = self._at_top_level(target, value, written)
            self.environment.values[target.name] = value
            return

        assert isinstance(target, s.Tuple)
        shares = _shares(target.items, value)
        if shares is None and not may_be_anything(value):
            self._wrong_arity(target, value, written)
        for item, share in zip(target.items, shares or [UNKNOWN] * len(target.items)):
            self._assign(item.value if isinstance(item, s.Starred) else item, share, written)

    def _at_top_level(self, target: s.Name, value: Value, written: s.Node | None) -> Value:
        """Note an assignment at the top level. Returns the value to use, which the caller's constant may replace."""
        name = target.name
        if name != "out" or "out" in self.builder.graph.contract.outputs:
            self.assigned[name] = self.span(target)
        if self.open_loops:
            return value
        # `width = width * 2` works on the caller's value, and is not replaced by it.
        if name in self._overrides and name not in s.names_in(written):
            if is_tensor(value) or isinstance(value, Block):
                self.fail("E_NAME", f"{name} is passed in as a constant too", target, "rename one of the two")
            else:
                value = self._overrides.pop(name)
        if type(value) is int:
            self.numbers[name] = value
        return value

    def _wrong_arity(self, target: s.Tuple, value: Value, written: s.Node | None) -> None:
        giver = shorten(self.text(written.callee), 30) if isinstance(written, s.Call) else "the value"
        remedy = "write 1 name"
        better = None
        if is_sequence(value):
            gives = f"gives {count(len(value), 'value')}"
            remedy = f"write {count(len(value), 'name')}"
        elif is_tensor(value):
            gives = "gives one tensor, not a tuple"
            operator = self.builder.registry.get(giver)
            if operator and "," in operator.hints:
                remedy += f": {operator.hints[',']}"
                better = self.text(target.items[0])
        else:
            gives = "is not a tuple"
        names = "is 1 name" if len(target.items) == 1 else f"are {len(target.items)} names"
        self.fail("E_OUTPUT_ARITY", f"there {names} to unpack into, but {giver} {gives}", target, remedy, better)
        self.builder.lose_current()


def _shares(targets: Sequence[s.Node], value: Value) -> Sequence[Value] | None:
    """What each target gets of a value that is unpacked, if it fits. A starred one gets a list."""
    if not is_sequence(value):
        return None
    star = next((index for index, item in enumerate(targets) if isinstance(item, s.Starred)), None)
    if star is None:
        return value if len(value) == len(targets) else None
    end = len(value) - (len(targets) - star - 1)
    return [*value[:star], list(value[star:end]), *value[end:]] if end >= star else None
