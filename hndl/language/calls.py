"""Evaluate calls: of an operator, which adds a node; of a block, which runs its body; or of a function."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ..errors import Diagnostic, HNDLError, Span
from ..operator.checks import INITIALIZERS
from ..spelling import closest
from ..supplied import Supplied
from ..text import listing, shorten
from . import syntax_tree as s
from . import tensor_syntax
from .blocks import Binder, Block, Use
from .builder import GraphBuilder
from .expressions import Environment
from .functions import FUNCTIONS, call_function, is_for_function
from .mistakes.floats import Calculation
from .mistakes.foreign_calls import ForeignCall, batch_written, foreign_call, without_batch
from .mistakes.other_libraries import words_for
from .operations import OperationEvaluator
from .options import initializer
from .passed import Passed
from .sequences import call_method, frozen
from .sizes import FreeSize
from .source import Source
from .supplied_calls import call_supplied
from .tensors import (
    PLAIN_TYPES,
    UNKNOWN,
    Dropped,
    Uncalled,
    Value,
    describe,
    holds_tensor,
    is_sequence,
    is_tensor,
    may_be_anything,
)

_LIST_METHODS = ("append", "extend", "pop")


class Returned(Exception):
    """Carries the value of a `return` out of a block's body."""

    def __init__(self, value: Value) -> None:
        self.value = value


class CallEvaluator(OperationEvaluator):
    """Everything but statements and comprehensions, which `Interpreter` adds."""

    def __init__(self, builder: GraphBuilder, source: Source) -> None:
        super().__init__(builder, source)
        self._binder = Binder(builder.registry)

    def execute_all(self, statements: Iterable[s.Statement]) -> None:
        raise NotImplementedError

    def call(self, node: s.Call) -> Value:
        calls_before = self.calls_made
        statement = self.statement_span
        self.statement_span = None
        if type(node.callee) is s.Attribute and node.callee.name.name in _LIST_METHODS:
            return self._list_method(node, node.callee)
        if type(node.callee) in (s.Attribute, s.Call, s.Literal):
            return self._foreign_call(node)
        name, is_variable, callee = self._callee(node.callee)
        if name == "reshape" and (refusal := without_batch(node, self.text, self.environment.owner)):
            self.builder.lose_current()
            return self.fail("E_ARGUMENT", *refusal)
        if name == "range":
            return self._range_as_tuple(node)

        passed: list[Passed] = []
        for position, (keyword, value) in enumerate(node.arguments):
            self.statement_span = statement if self.calls_made == calls_before else None
            if isinstance(value, s.Starred):
                passed += [Passed(None, item, is_unpacked=True) for item in self.unpacked(value)]
            else:
                passed.append(self._argument(name, keyword.name if keyword else None, value, passed, position))
        self.statement_span = None

        if isinstance(callee, Block):
            return self._expand(callee, passed, node)
        if name == "reshape" and (refusal := self._batch_among_sizes(passed, node)):
            self.builder.lose_current()
            return self.fail("E_ARGUMENT", *refusal)
        is_supplied = isinstance(callee, Supplied) or (callee is UNKNOWN and name in self.builder.unknowns.constants)
        if name in FUNCTIONS and not is_supplied and self._is_function(name, passed, node):
            return self._function(name, passed, node)
        for index, item in enumerate(passed):
            if type(item.value) not in PLAIN_TYPES:
                passed[index] = self._for_a_layer(item, node, callee)
        if name in INITIALIZERS and not is_supplied:
            return self._initializer(name, passed, node)

        is_first_call = self.calls_made == calls_before
        self.count_calls(1)
        if self.is_dry_run:
            return UNKNOWN
        site = self.site(node, statement if is_first_call else None)
        if isinstance(callee, Supplied):
            return call_supplied(self.builder, callee, passed, site)
        if is_supplied or (is_variable and name not in self.builder.registry):
            if not may_be_anything(callee):
                self._not_callable(name, callee, node.callee)
            return self.builder.failed_call(name, passed, site)
        # An initializer is a likely guess only inside init={...}. In a layer's place it would do nothing, silently.
        return self.builder.call(name, passed, site, INITIALIZERS if self.open_mappings else self._visible_blocks())

    def _callee(self, node: s.Node) -> tuple[str, bool, Value]:
        """The name of what is called, whether that is a variable or an expression, and if so its value."""
        if not isinstance(node, s.Name):
            name = shorten(self.text(node))
            value = self.non_text(node)
        elif owner := self.environment.owner(node.name):
            name = node.name
            value = owner.values.get(name)
            if owner is self.top:
                self.read.add(name)
        else:
            return node.name, False, None
        return (value.name if isinstance(value, Uncalled) else name), True, value

    def _batch_among_sizes(self, passed: list[Passed], node: s.Call) -> ForeignCall | None:
        """`reshape(B, T, 4, 8)` or `reshape(B * T, D)`, as after `B, T, D = h.shape`."""
        first = next((item for item in passed if not is_tensor(item.value)), None)
        if first is None or not isinstance(first.value, FreeSize):
            return None
        if first.positions and first.value.is_batch:
            return batch_written(node, self.text, first.positions[0])
        if first.value.uses_batch:
            remedy = 'fold an axis into the batch with rearrange, as in rearrange("b t d -> (b t) d")'
            return ForeignCall("reshape leaves the batch axis out, and never changes it", node, remedy)
        return None

    def _not_callable(self, name: str, value: Value, node: s.Node) -> None:
        remedy = "pass an operator or a block, without brackets, as in act=relu"
        if is_tensor(value):
            remedy = 'a variable holds a layer\'s result, not the layer; run a layer again with share="its name"'
            if self.environment.parent:
                remedy = f"to pass an operator, leave its brackets off, as in {name}=relu; {remedy}"
        self.fail("E_OPERATOR", f"{name} is {describe(value)}, so it cannot be called", node, remedy)

    def _for_a_layer(self, item: Passed, call: s.Call, callee: Value) -> Passed:
        """An operator takes no other as an argument, and must not see later changes to a list."""
        if not is_sequence(item.value) and not isinstance(item.value, Uncalled | Block | Supplied | Dropped):
            return item
        if isinstance(callee, Supplied) and isinstance(item.value, Supplied):
            return item  # it is most likely meant as an argument, so "call it" would be the wrong remedy
        node = call.arguments[item.positions[0]][1] if item.positions else call
        return replace(item, value=self.attempt(node, frozen, self.uncalled(item.value, node)))

    def _list_method(self, node: s.Call, method: s.Attribute) -> Value:
        items = self.non_text(method.value)
        arguments = [self.evaluate(value) for _, value in node.arguments]
        self.undecided()
        if may_be_anything(items):
            return UNKNOWN
        if method.name.name != "append" and any(map(may_be_anything, arguments)):
            return UNKNOWN
        self.spend(sum(len(value) for value in arguments if is_sequence(value)) // 4)
        return self.attempt(node, call_method, items, method.name.name, arguments)

    def _is_function(self, name: str, passed: list[Passed], node: s.Call) -> bool:
        registry = self.builder.registry
        if name not in registry:
            return True
        if name == "sum" and len(node.arguments) == 1 and _lists_axes(node.arguments[0][1]):
            return False
        positional, keywords = _split(passed)
        return not registry.is_custom(name) and is_for_function(name, positional, bool(keywords))

    def _function(self, name: str, passed: list[Passed], node: s.Call) -> Value:
        positional, keywords = _split(passed)
        if any(may_be_anything(item.value) for item in passed):
            return UNKNOWN
        self.spend(sum(len(value) for value in positional if is_sequence(value)) // 4)
        if name == "sum" and len(positional) == 1 and holds_tensor(positional[0]):
            return self._sum_of_tensors(positional[0], node)
        if name in ("min", "max", "sum") and any(map(_holds_a_mistake, positional)):
            return UNKNOWN
        result = self.attempt(node, call_function, name, positional, keywords)
        if result is UNKNOWN and any(map(holds_tensor, positional)):
            self.builder.lose_current()
        return result

    def _sum_of_tensors(self, items: Sequence[Value], node: s.Call) -> Value:
        total, *others = items
        for item in others:
            if may_be_anything(total) or may_be_anything(item):
                return self._skipped()
            if is_tensor(total) or is_tensor(item):
                total = self.add_node(node, [node, node], tensor_syntax.arithmetic, total, "+", item)
            else:
                total = self.attempt(node, call_function, "sum", [(total, item)], {})
        self.builder.produced(total, "sum", self.span(node))
        return total

    def _range_as_tuple(self, node: s.Call) -> Value:
        numbers = self.range_of(node)
        if numbers is None:
            return UNKNOWN
        limits = self.builder.limits
        if len(numbers[: limits.max_nodes + 1]) > limits.max_nodes:  # len() of a huge range overflows
            raise limits.exceeded("max_nodes", "this range is too long", self.span(node))
        self.spend(len(numbers) // 4)
        return tuple(numbers)

    def range_of(self, node: s.Call) -> range | None:
        numbers = self._items([value for _, value in node.arguments])
        if any(map(may_be_anything, numbers)):
            return None
        has_keywords = any(keyword for keyword, _ in node.arguments)
        are_integers = all(type(number) is int for number in numbers)
        if are_integers and not has_keywords and 1 <= len(numbers) <= 3 and numbers[2:] != [0]:
            return range(*numbers)
        given = listing([describe(number) for number in numbers]) or "none"
        remedy = "write range(stop), range(start, stop) or range(start, stop, step), dividing with //"
        self.fail("E_ARGUMENT", f"range takes 1 to 3 integers, not {given}", node, remedy)
        return None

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

    def _argument(self, callee: str, keyword: str | None, node: s.Node, earlier: list[Passed], position: int) -> Passed:
        positions = range(position, position + 1)
        if type(node) is s.Name and not self.environment.owner(node.name):
            if node.name not in self.builder.registry and not self.builder.has_room_for("E_NAME", self.span(node)):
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
        if self.environment.owner(alias) or alias in INITIALIZERS or not alias.isidentifier():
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

    def _foreign_call(self, node: s.Call) -> Value:
        """A call such as `nn.ReLU()` or `x.view(-1)`."""
        self.builder.lose_current()
        if self.is_dry_run:
            return UNKNOWN
        refusal = foreign_call(node, self.text, lambda name: bool(self.environment.owner(name)), self.builder.registry)
        return self.fail("E_SYNTAX", *refusal)

    def _expand(self, block: Block, passed: list[Passed], node: s.Call) -> Value:
        """Run a block's body for one call, and return its result."""
        builder = self.builder
        span = self.span(node)
        self.spend(8)
        positional, keywords = _split(passed)
        # These are options of the call, unless the block has parameters of the same names.
        name = None if "name" in block.parameters else keywords.pop("name", None)
        trainable = None if "trainable" in block.parameters else keywords.pop("trainable", None)
        share = None if "share" in block.parameters else keywords.pop("share", None)
        values = self.attempt(node, self._bind_parameters, block, positional, keywords, span)
        if trainable is UNKNOWN:
            trainable = None
        elif trainable is not None and type(trainable) is not bool:
            message = "a block takes only trainable=True or False"
            values = self.fail("E_TRAINABILITY", message, node, "put a mapping on a layer inside it")
        if values is UNKNOWN:
            builder.lose_current()
            return UNKNOWN

        first = next(iter(values.values()), None)
        if is_tensor(first):
            builder.current = first
        elif first is UNKNOWN:  # it may be a tensor, which would be current
            builder.lose_current()
        with builder.block(block.name, name, span, trainable, share) as call:
            result = self._run_body(block, values, span)
            call.finish(values, builder.current if result is None else result)
        builder.produced(result, block.name, span)
        return builder.current if result is None else result

    def _run_body(self, block: Block, values: dict[str, Value], span: Span) -> Value:
        environment = Environment(dict(values), block.environment, block.local)
        block.running = True
        try:
            self.execute_inside(block.body, environment, block.source, span)
        except Returned as returned:
            return returned.value
        finally:
            block.running = False
        return None

    def execute_inside(
        self, statements: Iterable[s.Statement], environment: Environment, source: Source, span: Span
    ) -> None:
        """Run other lines with their own names. If they are in another file, `span` stands for them in the config."""
        outer = (self.environment, self.source, self.base, self.import_site, self.builder.origin)
        self.environment = environment
        self.source = source
        self.import_site = None if source is self.builder.source else span
        try:
            self.execute_all(statements)
        finally:
            self.environment, self.source, self.base, self.import_site, self.builder.origin = outer
            self.statement_span = None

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
        values = self._binder.bind(block, positional, keywords, implicit=bool(wanted))
        return values | dict.fromkeys(self._binder.in_doubt(block, positional, keywords), UNKNOWN)


def _lists_axes(node: s.Node) -> bool:
    """`sum((2, 3))` is the layer, as `mean((2, 3))` is: nobody adds written numbers that way."""
    if not isinstance(node, s.Tuple | s.List) or not node.items:
        return False
    return all(isinstance(item.operand if isinstance(item, s.Unary) else item, s.Literal) for item in node.items)


def _holds_a_mistake(value: Value) -> bool:
    return is_sequence(value) and any(map(may_be_anything, value))


def _split(passed: list[Passed]) -> tuple[list[Value], dict[str, Value]]:
    """The values by position, and those by keyword."""
    positional = []
    keywords = {}
    for item in passed:
        if item.keyword:
            keywords[item.keyword] = item.value
        else:
            positional.append(item.value)
    return positional, keywords
