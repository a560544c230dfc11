"""Evaluate calls: of an operator, which adds a node; of a block, which runs its body; or of an initializer."""

from __future__ import annotations

from collections.abc import Iterator

from ..errors import Diagnostic, HNDLError, Span
from ..operator.checks import INITIALIZERS
from ..spelling import closest
from . import syntax_tree as s
from .binding import Passed
from .blocks import Binder, Block, Use
from .builder import GraphBuilder
from .expressions import Environment, Evaluator
from .mistakes.floats import Calculation
from .mistakes.foreign_calls import foreign_call, without_batch
from .mistakes.other_libraries import words_for
from .options import initializer
from .sites import TextSite
from .source import Source
from .tensors import UNKNOWN, Value, describe, is_tensor


class Returned(Exception):
    """Carries the value of a `return` out of a block's body."""

    def __init__(self, value: Value) -> None:
        self.value = value


class CallEvaluator(Evaluator):
    """Everything but statements, which `Interpreter` adds.

    Attributes:
        calls_made: How many operators have been called.
        statement_span: The statement that is running, until it has made its first call. A fix that adds a layer before
            that call can put it in front of the statement.
    """

    is_dry_run = False
    """Whether calls are only counted."""

    def __init__(self, builder: GraphBuilder, source: Source) -> None:
        super().__init__(builder, source)
        self.calls_made = 0
        self.statement_span: Span | None = None
        self._binder = Binder(builder.registry)

    def execute(self, statement: s.Statement) -> None:
        raise NotImplementedError

    def call(self, node: s.Call) -> Value:
        calls_before = self.calls_made
        statement = self.statement_span
        self.statement_span = None
        if not isinstance(node.callee, s.Name):
            return self._foreign_call(node)
        name = node.callee.name
        if name == "reshape" and (refusal := without_batch(node, self.text, self.environment.owner)):
            self.builder.lose_current()
            return self.fail("E_ARGUMENT", *refusal)

        passed: list[Passed] = []
        for keyword, value in node.arguments:
            self.statement_span = statement if self.calls_made == calls_before else None
            passed.append(self._argument(name, keyword.name if keyword else None, value, passed))
        self.statement_span = None

        owner = self.environment.owner(name)
        variable = owner.values.get(name) if owner else None
        if isinstance(variable, Block):
            return self._expand(variable, passed, node)
        for index, item in enumerate(passed):
            if isinstance(item.value, Block):
                passed[index] = item._replace(value=self.uncalled_block(node.arguments[index][1]))
        if name in INITIALIZERS:
            return self._initializer(name, passed, node)
        if name == "range":
            return self.fail("E_SYNTAX", "range can only be looped over", node, "write for i in range(...):")

        is_first_call = self.calls_made == calls_before
        self.count_calls(1)
        if self.is_dry_run:
            return UNKNOWN
        site = TextSite(self.span(node), statement if is_first_call else None, self.source, self.base, node)
        if owner and name not in self.builder.registry:
            if variable is not UNKNOWN:
                remedy = "a variable holds a layer's result, not the layer; reuse layers with a def block and tie="
                self.fail("E_OPERATOR", f"{name} is {describe(variable)}, so it cannot be called", node.callee, remedy)
            return self.builder.failed_call(name, passed, site)
        # An initializer is a likely guess only inside init={...}. In a layer's place it would do nothing, silently.
        return self.builder.call(name, passed, site, INITIALIZERS if self.open_mappings else self._visible_blocks())

    def _visible_blocks(self) -> Iterator[str]:
        for environment in self.environment.chain():
            for name, value in environment.values.items():
                if isinstance(value, Block):
                    yield name

    def _initializer(self, name: str, passed: list[Passed], node: s.Call) -> Value:
        if any(item.value is UNKNOWN for item in passed):
            return UNKNOWN
        positional, keywords = _split(passed)
        return self.attempt(node, initializer, name, *positional, **keywords)

    def _argument(self, callee: str, keyword: str | None, node: s.Node, earlier: list[Passed]) -> Passed:
        positions = range(len(earlier), len(earlier) + 1)
        if type(node) is s.Name and not self.environment.owner(node.name):
            if not self.builder.has_room_for("E_NAME", self.span(node)):
                return Passed(keyword, UNKNOWN, positions)
            values_before = [item for item in earlier if not item.keyword and not is_tensor(item.value)]
            return Passed(keyword, self._unassigned(node, callee, keyword or len(values_before)), positions)

        self.first_float = None
        value = self.evaluate(node)
        if type(value) is not float or type(node) is s.Literal:
            return Passed(keyword, value, positions)
        # If the argument must be an integer, the remedy depends on where the float came from.
        cause = self.first_float if isinstance(node, s.Binary | s.Unary) else (self.text(node), value)
        return Passed(keyword, value, positions, Calculation(cause, self.is_repeated))

    def _unassigned(self, node: s.Name, alias: str, argument: str | int) -> Value:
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
            message = f"{node.name} is not a value" if node.name in registry else f"{node.name} is not defined"
            return self.fail("E_NAME", message, node, f'write "{word}", with quotes', f'"{word}"', certain=True)
        return self.evaluate(node) if takes_text else self.non_text(node)

    def count_calls(self, calls: int) -> None:
        self.calls_made += calls
        if self.calls_made > self.builder.limits.max_nodes:
            raise self.builder.limits.exceeded("max_nodes", "this makes too many nodes", self.outermost)

    def _foreign_call(self, node: s.Call) -> Value:
        """A call such as `nn.ReLU()` or `x.view(-1)`."""
        self.builder.lose_current()
        if self.is_dry_run:
            return UNKNOWN
        refusal = foreign_call(node, self.text, lambda name: bool(self.environment.owner(name)), self.builder.registry)
        return self.fail("E_SYNTAX", *refusal)

    def uncalled_block(self, node: s.Node) -> Value:
        name = self.text(node)
        self.builder.lose_current()
        return self.fail("E_NAME", f"{name} is a block, not a value", node, f"call it: {name}()", f"{name}()")

    def _expand(self, block: Block, passed: list[Passed], node: s.Call) -> Value:
        """Run a block's body for one call, and return its result."""
        builder = self.builder
        span = self.span(node)
        self.spend(8)
        positional, keywords = _split(passed)
        # These are options of the call, unless the block has parameters of the same names.
        name = None if "name" in block.parameters else keywords.pop("name", None)
        trainable = None if "trainable" in block.parameters else keywords.pop("trainable", None)
        values = self.attempt(node, self._bind_parameters, block, positional, keywords, span)
        if trainable is UNKNOWN:
            trainable = None
        elif not isinstance(trainable, bool | None):
            message = "a block takes only trainable=True or False"
            values = self.fail("E_TRAINABILITY", message, node, "put a mapping on a layer inside it")
        if values is UNKNOWN:
            builder.lose_current()
            return UNKNOWN

        first = next(iter(values.values()), None)
        if is_tensor(first):
            builder.current = first
        with builder.block(block.name, name, span, trainable):
            result = self._run_body(block, values)
        builder.produced(result, block.name, span)
        return builder.current if result is None else result

    def _run_body(self, block: Block, values: dict[str, Value]) -> Value:
        outer = self.environment
        base = self.base
        self.environment = Environment(values, block.environment, block.local)
        block.running = True
        try:
            for statement in block.body:
                self.execute(statement)
        except Returned as returned:
            return returned.value
        finally:
            block.running = False
            self.environment = outer
            self.base = base
            self.statement_span = None
        return None

    def _bind_parameters(
        self, block: Block, positional: list[Value], keywords: dict[str, Value], span: Span
    ) -> dict[str, Value]:
        if block.running:
            remedy = "blocks cannot be recursive; repeat with a for loop"
            raise HNDLError("E_NAME", f"{block.name} calls itself", help=remedy)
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


def _split(passed: list[Passed]) -> tuple[list[Value], dict[str, Value]]:
    """The values by position, and those by keyword."""
    positional = [item.value for item in passed if not item.keyword]
    keywords = {item.keyword: item.value for item in passed if item.keyword}
    return positional, keywords
