"""Run a config's statements against a `GraphBuilder`: unroll its loops and expand its blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ..errors import Diagnostic, HNDLError, Span
from ..graph import Group, Site, Written
from ..operator.checks import INITIALIZERS
from ..spelling import closest
from ..text import count, listing, shorten
from . import syntax_tree as s
from .binding import Passed
from .blocks import REQUIRED, Binder, Block, Use
from .builder import GraphBuilder
from .expressions import Environment, Evaluator
from .mistakes.floats import Calculation
from .mistakes.foreign_calls import foreign_call, without_batch
from .mistakes.other_libraries import words_for
from .options import initializer
from .source import Source
from .tensors import UNKNOWN, describe, is_tensor

Watch = Callable[[Span, Any], None]
"""Is told the value of a statement each time that it is reached."""


_NOWHERE = Span(0, 0, 0, 0)


class _Returned(Exception):
    def __init__(self, value: Any) -> None:
        self.value = value


class Interpreter(Evaluator):
    _counting = False

    def __init__(self, builder: GraphBuilder, source: Source, constants: Mapping[str, Any]) -> None:
        super().__init__(builder, source)
        self.top.values.update(constants)
        self.assigned: dict[str, Span] = {}
        self.numbers = {name: value for name, value in constants.items() if type(value) is int}
        """The top level's integer constants, without the variables of loops."""
        self.watch: Watch | None = None
        self._overrides = dict(constants)
        self._calls = self._depth = 0
        self._binder = Binder(builder.registry)
        self._statement: Span | None = None
        self._placed: dict[tuple[int, int], tuple[Span, Span, list[Written]]] = {}

    def run(self, statements: list[s.Statement]) -> None:
        self.bound = s.bound_in(statements)
        for statement in statements:
            self.base = statement.base
            self.outermost = self.span(statement.node)
            try:
                self._execute(statement)
            except RecursionError:
                remedy = "break it up with assignments"
                raise HNDLError(
                    "E_RESOURCE", "this statement is nested too deeply", self.outermost, help=remedy
                ) from None

    def _execute(self, statement: s.Statement) -> None:
        self.base, node = statement.base, statement.node
        self.spend(1)
        self._statement = None if self._counting else self.span(node)
        if isinstance(node, s.Assign):
            value = self.evaluate(node.value)
            if isinstance(value, Block) and isinstance(node.value, s.Name):
                value = self._uncalled(node.value)
            if self.watch:
                self.watch(self.span(node), value)
            for target in node.targets:
                self._assign(target, value, node.value)
            if not node.targets and not isinstance(node.value, s.Call):
                self._no_effect(node.value, value)
        elif isinstance(node, s.For):
            self._loop(node, statement)
        elif isinstance(node, s.Def):
            parameters = {name.name: self.evaluate(value) if value else REQUIRED for name, value in node.parameters}
            for name, _ in node.parameters:
                self._check_name(name)
            local = frozenset(s.bound_in(statement.body))
            broken = any(isinstance(inner.node, s.Broken) for inner in statement.body)
            self._assign(node.name, Block(node.name.name, parameters, statement.body, self.environment, local, broken))
        elif isinstance(node, s.Return):
            value = self.evaluate(node.value) if node.value else None
            if isinstance(value, Block) and isinstance(node.value, s.Name):
                value = self._uncalled(node.value)
            if self.watch:
                self.watch(self.span(node), value)
            if self.environment is not self.top:
                raise _Returned(value)
            self.fail(
                "E_SYNTAX",
                "return belongs in a def block",
                node,
                "the last tensor is the output; out = ... chooses another",
            )
            self.builder.lose_current()
        elif isinstance(node, s.Broken):
            self._give_up([*node.names, *s.bound_in(statement.body)])

    def _give_up(self, names: Sequence[str]) -> None:
        self.environment.values.update(dict.fromkeys(names, UNKNOWN))
        self.builder.lose_current()

    def _no_effect(self, node: s.Node, value: Any) -> None:
        if isinstance(node, s.Tuple) and all(isinstance(item, s.Call) for item in node.items):
            return  # "linear(8), relu()," as pasted from nn.Sequential means just what it seems to
        if is_tensor(value):
            better = f"out = {self.text(node)}"
            remedy = f"write {shorten(better)} to make it the output, or pass it to the next layer"
            self.fail("E_SYNTAX", "naming a tensor does not make it current", node, remedy, better)
        elif value is not UNKNOWN and not isinstance(value, str):
            self.fail(
                "E_SYNTAX", f"{shorten(self.text(node))} has no effect", node, "assign it to a name, or remove it"
            )
        if not isinstance(value, str):
            self.builder.lose_current()

    def _check_name(self, node: s.Name) -> None:
        if self.builder.registry.reserves(node.name) or node.name == "range":
            message = (
                f"{node.name} is {'a built-in' if node.name == 'range' else 'an operator'}, so it cannot be a variable"
            )
            self.fail("E_NAME", message, node, f"choose another name, such as {node.name}_1")

    def _assign(self, target: s.Node, value: Any, written: s.Node | None = None) -> None:
        if isinstance(target, s.Name):
            name = target.name
            self._check_name(target)
            if self.environment is self.top:
                if "out" in self.builder.graph.contract.outputs or name != "out":
                    self.assigned[name] = self.span(target)
                if not self._depth and name in self._overrides and name not in s.names_in(written):
                    if is_tensor(value) or isinstance(value, Block):
                        self.fail("E_NAME", f"{name} is passed in as a constant too", target, "rename one of the two")
                    else:
                        value = self._overrides.pop(name)
                if not self._depth and type(value) is int:
                    self.numbers[name] = value
            self.environment.values[name] = value
            return
        assert isinstance(target, s.Tuple)
        wanted = len(target.items)
        if (
            value is not UNKNOWN
            and not (is_tensor(value) and value.vague)
            and (type(value) is not tuple or len(value) != wanted)
        ):
            got = len(value) if type(value) is tuple else 1
            giver = shorten(self.text(written.callee), 30) if isinstance(written, s.Call) else "the value"
            gives = (
                f"gives {count(got, 'value')}"
                if type(value) is tuple
                else "gives one tensor, not a tuple"
                if is_tensor(value)
                else "is not a tuple"
            )
            message = (
                f"there {'is 1 name' if wanted == 1 else f'are {wanted} names'} to unpack into, but {giver} {gives}"
            )
            remedy, better = f"write {count(got, 'name')}", None
            operator = self.builder.registry.get(giver) if is_tensor(value) else None
            if operator and "," in operator.hints:
                remedy, better = f"{remedy}: {operator.hints[',']}", self.text(target.items[0])
            self.fail("E_OUTPUT_ARITY", message, target, remedy, better)
            self.builder.lose_current()
            value = UNKNOWN
        for index, item in enumerate(target.items):
            self._assign(item, value[index] if type(value) is tuple else UNKNOWN, written)

    def _loop(self, node: s.For, statement: s.Statement) -> None:
        values, span, limits = self._loop_values(node.values), self.span(node), self.builder.limits
        if values is None:
            self._give_up([*s.names_in(node.target), *s.bound_in(statement.body)])
            return
        if len(values[: limits.max_nodes + 1]) > limits.max_nodes:
            raise limits.exceeded("max_nodes", "this loop repeats too many times", span)
        label, key = self.text(node), self.builder.new_key()
        self._depth += 1
        try:
            for position, value in enumerate(self._passes(values)):
                self.base = statement.base
                self.spend(4)
                with self.builder.loop_pass(Group("loop", label, key, position, len(values), span.line), span):
                    self._assign(node.target, value)
                    for inner in statement.body:
                        self._execute(inner)
        finally:
            self._depth -= 1

    def _passes(self, values: Sequence[Any]) -> Iterable[Any]:
        return values

    def _loop_values(self, node: s.Node) -> Sequence[Any] | None:
        if isinstance(node, s.Call) and isinstance(node.callee, s.Name) and node.callee.name == "range":
            numbers = [self.evaluate(value) for _, value in node.arguments]
            if any(number is UNKNOWN for number in numbers):
                return None
            plain = all(type(number) is int for number in numbers) and not any(key for key, _ in node.arguments)
            if plain and 1 <= len(numbers) <= 3 and numbers[2:] != [0]:
                return range(*numbers)
            remedy = "write range(stop), range(start, stop) or range(start, stop, step), dividing with //"
            self.fail(
                "E_ARGUMENT",
                f"range takes 1 to 3 integers, not {listing([*map(describe, numbers)]) or 'none'}",
                node,
                remedy,
            )
            return None
        values = self.evaluate(node)
        if type(values) is tuple:
            return values
        if values is not UNKNOWN and not (is_tensor(values) and values.vague):
            better = f"range({self.text(node)})" if type(values) is int else None
            remedy = f"write {better}" if better else "loop over range(N) or a tuple"
            self.fail("E_ARGUMENT", f"a loop cannot run over {describe(values)}", node, remedy, better)
        return None

    def call(self, node: s.Call) -> Any:
        callee, calls_before = node.callee, self._calls
        statement, self._statement = self._statement, None
        if not isinstance(callee, s.Name):
            return self._foreign_call(node)
        name = callee.name
        passed: list[Passed] = []
        if name == "reshape" and (refusal := without_batch(node, self.text, self.environment.owner)):
            self.builder.lose_current()
            return self.fail("E_ARGUMENT", *refusal)
        whole, head, places = self._places(node)
        for (keyword, value), where in zip(node.arguments, places):
            self._statement = statement if self._calls == calls_before else None
            passed.append(self._argument(name, keyword.name if keyword else None, value, where, passed))
        self._statement = None

        owner = self.environment.owner(name)
        bound = owner.values.get(name) if owner else None
        if isinstance(bound, Block):
            return self._expand(bound, passed, node)
        for index, (_, value) in enumerate(node.arguments):
            if isinstance(passed[index].value, Block):
                passed[index] = passed[index]._replace(value=self._uncalled(value))
        if name in INITIALIZERS:
            if any(item.value is UNKNOWN for item in passed):
                return UNKNOWN
            keywords = {item.keyword: item.value for item in passed if item.keyword}
            return self.attempt(
                node, initializer, name, *(item.value for item in passed if not item.keyword), **keywords
            )
        if name == "range":
            return self.fail("E_SYNTAX", "range can only be looped over", node, "write for i in range(...):")
        self._count(1)
        if self._counting:
            return UNKNOWN
        site = Site(whole, head, {}, statement if self._calls == calls_before + 1 else None, True)
        if owner and name not in self.builder.registry:
            if bound is not UNKNOWN:
                remedy = "a variable holds a layer's result, not the layer; reuse layers with a def block and tie="
                self.fail("E_OPERATOR", f"{name} is {describe(bound)}, so it cannot be called", callee, remedy)
            return self.builder.failed_call(name, passed, site)
        blocks = (
            key for scope in self.environment.chain() for key, value in scope.values.items() if isinstance(value, Block)
        )
        # An initializer is a likely guess only inside init={...}. In a layer's place it would do nothing, silently.
        return self.builder.call(name, passed, site, INITIALIZERS if self.open_mappings else blocks)

    def _argument(
        self, callee: str, keyword: str | None, node: s.Node, where: Written | None, earlier: list[Passed]
    ) -> Passed:
        if type(node) is s.Name and not self.environment.owner(node.name):
            if not self.builder.has_room_for("E_NAME", self.span(node)):
                return Passed(keyword, UNKNOWN, where)
            position = sum(1 for item in earlier if not item.keyword and not is_tensor(item.value))
            return Passed(keyword, self._unassigned(node, callee, keyword or position), where)
        self.first_float = None
        value = self.evaluate(node)
        if type(value) is not float or type(node) is s.Literal:
            return Passed(keyword, value, where)
        cause = self.first_float if isinstance(node, s.Binary | s.Unary) else (self.text(node), value)
        repeated = bool(self._depth) or self.environment is not self.top
        return Passed(keyword, value, where, Calculation(cause, repeated))

    def _unassigned(self, node: s.Name, alias: str, argument: str | int) -> Any:
        """A name that no variable has, passed to a call. It may be a word without its quotes."""
        registry = self.builder.registry
        if self.environment.owner(alias) or alias in INITIALIZERS:
            return self.evaluate(node)
        if alias not in registry:
            # Until the callee is known, nothing says whether activation=relu lacks its quotes or its brackets.
            return UNKNOWN if node.name in registry else self.non_text(node)
        try:
            operator = registry[alias]
        except HNDLError:  # the operator's file is broken, which its call will report
            return self.evaluate(node)
        words, takes_text = words_for(operator, argument)
        if argument == "activation" and not words and node.name in registry:
            words = (node.name,)  # the keyword has a fix of its own, once its value is text
        if node.name not in self.bound and (word := closest(node.name, words)):
            message = f"{node.name} is not {'a value' if node.name in registry else 'defined'}"
            return self.fail("E_NAME", message, node, f'write "{word}", with quotes', f'"{word}"', certain=True)
        return self.evaluate(node) if takes_text else self.non_text(node)

    def _places(self, node: s.Call) -> tuple[Span, Span, Sequence[Written | None]]:
        """Where a call, its name and its arguments stand. Those that a block or a loop reaches again are kept."""
        if self._counting:
            return _NOWHERE, _NOWHERE, [None] * len(node.arguments)
        if not (found := self._placed.get(key := (self.base, id(node)))):
            parts = [Written(self.span(value), self.span(name) if name else None) for name, value in node.arguments]
            found = self.span(node), self.span(node.callee), parts
            if self._depth or self.environment is not self.top:
                self._placed[key] = found
        return found

    def _count(self, calls: int) -> None:
        self._calls += calls
        if self._calls > self.builder.limits.max_nodes:
            raise self.builder.limits.exceeded("max_nodes", "this makes too many nodes", self.outermost)

    def _foreign_call(self, node: s.Call) -> Any:
        self.builder.lose_current()
        if self._counting:
            return UNKNOWN
        refusal = foreign_call(node, self.text, lambda name: bool(self.environment.owner(name)), self.builder.registry)
        return self.fail("E_SYNTAX", *refusal)

    def _uncalled(self, node: s.Node) -> Any:
        name = self.text(node)
        self.builder.lose_current()
        return self.fail("E_NAME", f"{name} is a block, not a value", node, f"call it: {name}()", f"{name}()")

    def _expand(self, block: Block, passed: list[Passed], node: s.Call) -> Any:
        builder, span = self.builder, self.span(node)
        self.spend(8)
        keywords = {item.keyword: item.value for item in passed if item.keyword}
        name, trainable = (
            None if key in block.parameters else keywords.pop(key, None) for key in ("name", "trainable")
        )
        values = self.attempt(
            node, self._bind, block, [item.value for item in passed if not item.keyword], keywords, span
        )
        if not isinstance(trainable, bool | None) and trainable is not UNKNOWN:
            values = self.fail(
                "E_TRAINABILITY",
                "a block takes only trainable=True or False",
                node,
                "put a mapping on a layer inside it",
            )
        if values is UNKNOWN:
            builder.lose_current()
            return UNKNOWN

        if values and is_tensor(first := next(iter(values.values()))):
            builder.current = first
        outer, base, result = self.environment, self.base, None
        self.environment, block.running = Environment(values, block.environment, block.local), True
        try:
            with builder.block(block.name, name, span, trainable if isinstance(trainable, bool) else None):
                for statement in block.body:
                    self._execute(statement)
        except _Returned as returned:
            result = returned.value
        finally:
            self.environment, self.base, block.running, self._statement = outer, base, False, None
        builder.produced(result, block.name, span)
        return builder.current if result is None else result

    def _bind(self, block: Block, positional: list[Any], keywords: dict[str, Any], span: Span) -> dict[str, Any]:
        if block.running:
            raise HNDLError(
                "E_NAME", f"{block.name} calls itself", help="blocks cannot be recursive; repeat with a for loop"
            )
        if block.broken:
            # The line that does not parse may be the one that shows what the first parameter is.
            return dict.fromkeys(block.parameters, UNKNOWN)
        wanted = self._binder.wants_current(block, positional, keywords)
        if wanted is Use.UNCLEAR:
            first = next(iter(block.parameters))
            message = f"{first} gets the current tensor, but {block.name} does not show that it is not a number"
            remedy = f"if it is a number, pass one; if it is the block's tensor, call it h or write {first}=..."
            self.builder.report(Diagnostic("E_BINDING", message, span, help=remedy, severity="warning"))
        if wanted:
            positional = [self.builder.take_current(block.name, span), *positional]
        return self._binder.bind(block, positional, keywords, implicit=bool(wanted))
