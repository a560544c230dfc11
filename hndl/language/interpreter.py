"""Run a config's statements against a `GraphBuilder`, unrolling its loops and taking its branches."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from ..errors import Span
from ..graph import Group
from ..supplied import Supplied
from ..text import shorten
from . import syntax_tree as s
from .assignments import Assigner
from .blocks import REQUIRED, Block
from .builder import GraphBuilder
from .calls import Returned
from .expressions import Environment
from .functions import FUNCTIONS
from .parsing import too_deep
from .source import Source
from .tensors import UNKNOWN, Uncalled, Value, describe, is_sequence, is_tensor, may_be_anything

Watch = Callable[[Span, Value], None]
"""Is told the value of a statement each time that it is reached."""


class Interpreter(Assigner):
    """Runs all statements but imports, which `Importer` adds."""

    def __init__(
        self, builder: GraphBuilder, source: Source, constants: Mapping[str, Value], watch: Watch | None = None
    ) -> None:
        super().__init__(builder, source, constants)
        self._watch = watch

    def run(self, statements: Sequence[s.Statement]) -> None:
        self.bound = s.bound_in(statements)
        try:
            self.execute_all(self._noting_each(statements))
        except RecursionError:
            raise too_deep(self.outermost) from None

    def _noting_each(self, statements: Sequence[s.Statement]) -> Iterator[s.Statement]:
        for statement in statements:
            self.base = statement.base
            self.outermost = self.span(statement.node)
            yield statement

    def execute_all(self, statements: Iterable[s.Statement]) -> None:
        was_taken: bool | None = None  # of the branches so far of one `if`; unknown after a mistake
        for statement in statements:
            node = statement.node
            self._begin(statement)
            if isinstance(node, s.Branch):
                was_taken = self._branch(node, statement.body, False if node.word == "if" else was_taken)
            else:
                self.execute(node, statement)
                was_taken = None

    def _begin(self, statement: s.Statement) -> None:
        self.base = statement.base
        self.spend(1)
        self.statement_span = None if self.is_dry_run else self.span(statement.node)
        self.builder.origin = self.source.quote(statement.base + statement.node.start) if self.import_site else ""

    def execute(self, node: s.Node, statement: s.Statement) -> None:
        if isinstance(node, s.Assign):
            self._assignment(node)
        elif isinstance(node, s.For):
            self._loop(node, statement)
        elif isinstance(node, s.Def):
            self._definition(node, statement.body)
        elif isinstance(node, s.Return):
            self._return(node)
        elif isinstance(node, s.Broken):
            self._give_up([*node.names, *s.bound_in(statement.body)], statement.body)

    def _value_of(self, statement: s.Node, expression: s.Node | None) -> Value:
        calls_before = self.calls_made
        value = self.evaluate(expression) if expression else None
        if self._watch:
            has_only_appended = value is None and self.calls_made > calls_before  # as in skips.append(relu())
            self.tell_watch(statement, self.builder.current if has_only_appended else value)
        return value

    def tell_watch(self, statement: s.Node, value: Value) -> None:
        if self._watch and not self.import_site:
            self._watch(self.span(statement), tuple(value) if type(value) is list else value)

    def _assignment(self, node: s.Assign) -> None:
        calls_before = self.calls_made
        value = self._value_of(node, node.value)
        for target in node.targets:
            self._assign(target, value, node.value)
        if not node.targets and not self._acts(node.value, self.calls_made > calls_before):
            self._no_effect(node.value, value)

    def _acts(self, node: s.Node, added_nodes: bool) -> bool:
        """Whether an expression is of use as a statement, with its value dropped."""
        if isinstance(node, s.Call):
            return added_nodes or not self._calls_a_function(node)
        if isinstance(node, s.Tuple):  # "linear(8), relu()," as pasted from nn.Sequential means just what it seems to
            return all(isinstance(item, s.Call) for item in node.items)
        if isinstance(node, s.Conditional | s.Logical | s.Comprehension):
            return any(isinstance(part, s.Call) or self._acts(part, added_nodes) for part in s.parts_of(node) if part)
        return added_nodes and isinstance(node, s.Binary | s.Unary | s.Index)

    def _calls_a_function(self, node: s.Call) -> bool:
        name = node.callee.name if isinstance(node.callee, s.Name) else ""
        return (name in FUNCTIONS or name == "range") and not self.environment.owner(name)

    def _no_effect(self, node: s.Node, value: Value) -> None:
        if isinstance(value, str):
            return  # a docstring
        if isinstance(value, Uncalled | Block | Supplied):
            self.uncalled(value, node)
        elif is_tensor(value) and not value.vague:
            better = f"out = {self.text(node)}"
            remedy = f"write {shorten(better)} to make it the output, or pass it to the next layer"
            self.fail("E_SYNTAX", "naming a tensor does not make it current", node, remedy, better)
        elif not may_be_anything(value):
            remedy = "assign it to a name, or remove it"
            if self.text(node).startswith("sum("):
                remedy += "; to sum a tensor over several axes, write sum(dim=(2, 3))"
            self.fail("E_SYNTAX", f"{shorten(self.text(node))} has no effect", node, remedy)
        self.builder.lose_current()

    def _definition(self, node: s.Def, body: Sequence[s.Statement]) -> None:
        parameters = {name.name: self.evaluate(default) if default else REQUIRED for name, default in node.parameters}
        for name, _ in node.parameters:
            self._check_name(name)
        block = Block(
            name=node.name.name,
            parameters=parameters,
            body=body,
            environment=self.environment,
            source=self.source,
            local=frozenset(s.bound_in(body)),
            broken=any(isinstance(inner.node, s.Broken) for inner in body),
        )
        self._assign(node.name, block)

    def _return(self, node: s.Return) -> None:
        value = self._value_of(node, node.value)
        if self.environment.parent:
            raise Returned(value)
        remedy = "the last tensor is the output; out = ... chooses another"
        self.fail("E_SYNTAX", "return belongs in a def block", node, remedy)
        self.builder.lose_current()

    def _give_up(self, names: Iterable[str], body: Sequence[s.Statement] = ()) -> None:
        """Skip a statement that is wrong, such that nothing that depends on it is reported too."""
        self.environment.values.update(dict.fromkeys([*names, *_defined_or_changed_in(body)], UNKNOWN))
        self.builder.lose_current()

    def _branch(self, node: s.Branch, body: Sequence[s.Statement], was_taken: bool | None) -> bool | None:
        """Run one branch if it is the first whose condition holds. Returns whether one has, by now."""
        if was_taken:
            return True
        holds = None
        if was_taken is not None:
            holds = self.test(node.test) if node.test else True
            self.tell_watch(node, holds)
        if holds is None:
            self._give_up(s.bound_in(body), body)
        elif holds:
            self.execute_all(body)
        return holds

    def _loop(self, node: s.For, statement: s.Statement) -> None:
        values = self._loop_values(node)
        if values is None:
            self._give_up([*s.names_in(node.target), *s.bound_in(statement.body)], statement.body)
            return
        self._repeat(node, values, lambda: self.execute_all(statement.body))

    def _repeat(self, node: s.For, values: Sequence[Value], run_body: Callable[[], None]) -> None:
        base = self.base
        span = self.span(node)
        label = self.text(node)
        key = self.builder.new_key()
        length = len(values)
        self.open_loops += 1
        try:
            for position, value in enumerate(self._passes(values)):
                self.base = base
                self.spend(4)
                with self.builder.loop_pass(Group("loop", label, key, position, length, span.line), span):
                    self._assign(node.target, value)
                    run_body()
                if type(values) is list and len(values) != length:
                    self.base = base
                    remedy = f"loop over a copy: list({shorten(self.text(node.values))})"
                    self.fail("E_ARGUMENT", "this list changes while the loop runs over it", node.values, remedy)
                    break
        finally:
            self.open_loops -= 1

    def _passes(self, values: Sequence[Value]) -> Iterable[Value]:
        """The values to run a loop's body with. The dry run skips some."""
        return values

    def _loop_values(self, loop: s.For) -> Sequence[Value] | None:
        node = loop.values
        is_range = isinstance(node, s.Call) and isinstance(node.callee, s.Name) and node.callee.name == "range"
        values = self.range_of(node) if is_range and isinstance(node, s.Call) else self.evaluate(node)
        if isinstance(values, range) or is_sequence(values):
            limits = self.builder.limits
            if len(values[: limits.max_nodes + 1]) > limits.max_nodes:  # len() of a huge range overflows
                raise limits.exceeded("max_nodes", "this loop repeats too many times", self.span(loop))
            return values
        if not may_be_anything(values) and not is_range:
            better = f"range({self.text(node)})" if type(values) is int else None
            remedy = f"write {better}" if better else "loop over range(N), a tuple or a list"
            self.fail("E_ARGUMENT", f"a loop cannot run over {describe(values)}", node, remedy, better)
        self.undecided()
        return None

    def comprehension(self, node: s.Comprehension) -> list[Value]:
        items: list[Value] = []
        self.statement_span = None

        def run(clauses: Sequence[s.Clause]) -> None:
            if not clauses:
                items.append(self.evaluate(node.item))
            elif (values := self._loop_values(clauses[0].loop)) is None:
                items.append(self._skipped())
            else:
                self._repeat(clauses[0].loop, values, lambda: run_if_wanted(clauses))

        def run_if_wanted(clauses: Sequence[s.Clause]) -> None:
            for test in clauses[0].tests:
                if not (holds := self.test(test)):
                    items.extend([self._skipped()] if holds is None else [])
                    return
            run(clauses[1:])

        with self._own_names():
            run(node.clauses)
        return items

    @contextlib.contextmanager
    def _own_names(self) -> Iterator[None]:
        """As in Python, a comprehension's variables are its own."""
        outer = self.environment
        self.environment = Environment(parent=outer)
        try:
            yield
        finally:
            self.environment = outer


def _defined_or_changed_in(body: Sequence[s.Statement]) -> Iterator[str]:
    """The blocks that these statements define, and the lists that they append to or pop from."""
    for statement in body:
        node = statement.node
        if isinstance(node, s.Def):
            yield node.name.name
            continue
        parts: list[s.Node | None] = [node.value] if isinstance(node, s.Assign) else []
        while parts:
            match part := parts.pop():
                case s.Call(callee=s.Attribute(value=s.Name(name=name), name=s.Name(name="append" | "extend" | "pop"))):
                    yield name
            parts += s.parts_of(part)
        yield from _defined_or_changed_in(statement.body)
