"""Run a config's statements against a `GraphBuilder`, unrolling its loops."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from ..errors import HNDLError, Span
from ..graph import Group
from ..text import count, listing, shorten
from . import syntax_tree as s
from .blocks import REQUIRED, Block
from .builder import GraphBuilder
from .calls import CallEvaluator, Returned
from .source import Source
from .tensors import UNKNOWN, Value, describe, is_tensor, may_be_anything

Watch = Callable[[Span, Value], None]
"""Is told the value of a statement each time that it is reached."""


class Interpreter(CallEvaluator):
    """Runs statements.

    Attributes:
        assigned: Where each name at the top level was last assigned.
        numbers: The top level's integer constants, without the variables of loops.
    """

    def __init__(
        self, builder: GraphBuilder, source: Source, constants: Mapping[str, Value], watch: Watch | None = None
    ) -> None:
        super().__init__(builder, source)
        self.top.values.update(constants)
        self.assigned: dict[str, Span] = {}
        self.numbers = {name: value for name, value in constants.items() if type(value) is int}
        self._watch = watch
        self._overrides = dict(constants)
        """The caller's constants that have yet to replace an assignment."""

    def run(self, statements: Sequence[s.Statement]) -> None:
        self.bound = s.bound_in(statements)
        for statement in statements:
            self.base = statement.base
            self.outermost = self.span(statement.node)
            try:
                self.execute(statement)
            except RecursionError:
                message = "this statement is nested too deeply"
                raise HNDLError("E_RESOURCE", message, self.outermost, help="break it up with assignments") from None

    def execute(self, statement: s.Statement) -> None:
        self.base = statement.base
        node = statement.node
        self.spend(1)
        self.statement_span = None if self.is_dry_run else self.span(node)
        if isinstance(node, s.Assign):
            self._assignment(node)
        elif isinstance(node, s.For):
            self._loop(node, statement)
        elif isinstance(node, s.Def):
            self._definition(node, statement.body)
        elif isinstance(node, s.Return):
            self._return(node)
        elif isinstance(node, s.Broken):
            self._give_up([*node.names, *s.bound_in(statement.body)])

    def _value_of(self, statement: s.Node, expression: s.Node | None) -> Value:
        value = self.evaluate(expression) if expression else None
        if isinstance(value, Block) and isinstance(expression, s.Name):
            value = self.uncalled_block(expression)
        if self._watch:
            self._watch(self.span(statement), value)
        return value

    def _assignment(self, node: s.Assign) -> None:
        value = self._value_of(node, node.value)
        for target in node.targets:
            self._assign(target, value, node.value)
        if not node.targets and not isinstance(node.value, s.Call):
            self._no_effect(node.value, value)

    def _definition(self, node: s.Def, body: Sequence[s.Statement]) -> None:
        parameters = {name.name: self.evaluate(default) if default else REQUIRED for name, default in node.parameters}
        for name, _ in node.parameters:
            self._check_name(name)
        block = Block(
            name=node.name.name,
            parameters=parameters,
            body=body,
            environment=self.environment,
            local=frozenset(s.bound_in(body)),
            broken=any(isinstance(inner.node, s.Broken) for inner in body),
        )
        self._assign(node.name, block)

    def _return(self, node: s.Return) -> None:
        value = self._value_of(node, node.value)
        if self.environment is not self.top:
            raise Returned(value)
        remedy = "the last tensor is the output; out = ... chooses another"
        self.fail("E_SYNTAX", "return belongs in a def block", node, remedy)
        self.builder.lose_current()

    def _give_up(self, names: Sequence[str]) -> None:
        """Skip a statement that is wrong, such that nothing that depends on it is reported too."""
        self.environment.values.update(dict.fromkeys(names, UNKNOWN))
        self.builder.lose_current()

    def _no_effect(self, node: s.Node, value: Value) -> None:
        if isinstance(node, s.Tuple) and all(isinstance(item, s.Call) for item in node.items):
            return  # "linear(8), relu()," as pasted from nn.Sequential means just what it seems to
        if isinstance(value, str):
            return  # a docstring
        if is_tensor(value):
            better = f"out = {self.text(node)}"
            remedy = f"write {shorten(better)} to make it the output, or pass it to the next layer"
            self.fail("E_SYNTAX", "naming a tensor does not make it current", node, remedy, better)
        elif value is not UNKNOWN:
            message = f"{shorten(self.text(node))} has no effect"
            self.fail("E_SYNTAX", message, node, "assign it to a name, or remove it")
        self.builder.lose_current()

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
        fits = type(value) is tuple and len(value) == len(target.items)
        if not fits and not may_be_anything(value):
            self._wrong_arity(target, value, written)
        for index, item in enumerate(target.items):
            self._assign(item, value[index] if fits else UNKNOWN, written)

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
        if type(value) is tuple:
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

    def _loop(self, node: s.For, statement: s.Statement) -> None:
        values = self._loop_values(node.values)
        if values is None:
            self._give_up([*s.names_in(node.target), *s.bound_in(statement.body)])
            return
        span = self.span(node)
        limits = self.builder.limits
        if len(values[: limits.max_nodes + 1]) > limits.max_nodes:  # len() of a huge range overflows
            raise limits.exceeded("max_nodes", "this loop repeats too many times", span)

        label = self.text(node)
        key = self.builder.new_key()
        self.open_loops += 1
        try:
            for position, value in enumerate(self._passes(values)):
                self.base = statement.base
                self.spend(4)
                with self.builder.loop_pass(Group("loop", label, key, position, len(values), span.line), span):
                    self._assign(node.target, value)
                    for inner in statement.body:
                        self.execute(inner)
        finally:
            self.open_loops -= 1

    def _passes(self, values: Sequence[Value]) -> Iterable[Value]:
        """The values to run a loop's body with. The dry run skips some."""
        return values

    def _loop_values(self, node: s.Node) -> Sequence[Value] | None:
        if isinstance(node, s.Call) and isinstance(node.callee, s.Name) and node.callee.name == "range":
            return self._range(node)
        values = self.evaluate(node)
        if type(values) is tuple:
            return values
        if not may_be_anything(values):
            better = f"range({self.text(node)})" if type(values) is int else None
            remedy = f"write {better}" if better else "loop over range(N) or a tuple"
            self.fail("E_ARGUMENT", f"a loop cannot run over {describe(values)}", node, remedy, better)
        return None

    def _range(self, node: s.Call) -> range | None:
        numbers = [self.evaluate(value) for _, value in node.arguments]
        if any(number is UNKNOWN for number in numbers):
            return None
        has_keywords = any(keyword for keyword, _ in node.arguments)
        are_integers = all(type(number) is int for number in numbers)
        if are_integers and not has_keywords and 1 <= len(numbers) <= 3 and numbers[2:] != [0]:
            return range(*numbers)
        given = listing([describe(number) for number in numbers]) or "none"
        remedy = "write range(stop), range(start, stop) or range(start, stop, step), dividing with //"
        self.fail("E_ARGUMENT", f"range takes 1 to 3 integers, not {given}", node, remedy)
        return None
