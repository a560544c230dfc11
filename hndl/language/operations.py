"""Evaluate arithmetic, conditions, indices and attributes."""

from __future__ import annotations

from collections.abc import Callable

from ..errors import CertainFix, Diagnostic, Edit, Span
from ..graph import Site
from ..supplied import Supplied
from ..text import shorten
from . import syntax_tree as s
from . import tensor_syntax
from .arithmetic import calculate
from .blocks import Block
from .builder import GraphBuilder
from .expressions import Evaluator
from .mistakes.foreign_calls import foreign_attribute
from .sequences import call_method, check_slice, compare, item_at, truth
from .sites import TextSite
from .sizes import Shape
from .source import Source
from .tensors import PLAIN_TYPES, UNKNOWN, Uncalled, Value, is_sequence, is_tensor, may_be_anything


class OperationEvaluator(Evaluator):
    """Adds all expressions but calls and comprehensions.

    Attributes:
        calls_made: How many nodes have been added.
        statement_span: The statement that is running, until it has made its first call. A fix that adds a layer before
            that call can put it in front of the statement.
    """

    is_dry_run = False
    """Whether calls are only counted."""

    def __init__(self, builder: GraphBuilder, source: Source) -> None:
        super().__init__(builder, source)
        self.calls_made = 0
        self.statement_span: Span | None = None

    def count_calls(self, calls: int) -> None:
        self.calls_made += calls
        if self.calls_made > self.builder.limits.max_nodes:
            raise self.builder.limits.exceeded("max_nodes", "this makes too many nodes", self.outermost)

    def site(self, call: s.Call, statement: Span | None = None) -> Site:
        """Where a call stands. No fix may edit another file, nor a call whose arguments are unpacked."""
        span = self.span(call)
        if self.import_site:
            return Site(span)
        for _, value in call.arguments:
            if type(value) is s.Starred:
                return Site(span)
        return TextSite(span, statement, self.source, self.base, call)

    def operate(self, node: s.Node) -> Value:
        match node:
            case s.Binary(left=left, operator=symbol, right=right):
                return self._binary(node, self._operand(left), symbol, self._operand(right))
            case s.Unary():
                return self._unary(node)
            case s.Index():
                return self._index(node)
            case s.Slice(parts=parts):
                bounds = [self.non_text(part) if part else None for part in parts]
                return UNKNOWN if any(map(may_be_anything, bounds)) else slice(*bounds)
            case s.Attribute():
                return self._attribute(node)
            case s.Comparison():
                return self._comparison(node)
            case s.Not(operand=operand):
                holds = self.test(operand)
                return UNKNOWN if holds is None else not holds
            case s.Logical():
                return self._logical(node)
        assert isinstance(node, s.Conditional)
        holds = self.test(node.test)
        if holds is None:
            return self._skipped()
        return self.evaluate(node.if_true if holds else node.if_false)

    def test(self, node: s.Node) -> bool | None:
        """Whether a condition holds, or `None` after a mistake."""
        return self._truth(node, self.non_text(node))

    def _truth(self, node: s.Node, value: Value) -> bool | None:
        holds = UNKNOWN if may_be_anything(value) else self.attempt(node, truth, value)
        if holds is UNKNOWN:
            self.undecided()
            return None
        return bool(holds)

    def _skipped(self) -> Value:
        """The value of what was not evaluated because of a mistake. It may have held layers."""
        self.builder.lose_current()
        return UNKNOWN

    def _logical(self, node: s.Logical) -> Value:
        left = self.evaluate(node.left)
        holds = self._truth(node.left, left)
        if holds is None:
            return self._skipped()
        return left if holds == (node.operator == "or") else self.evaluate(node.right)

    def _comparison(self, node: s.Comparison) -> Value:
        left = self.evaluate(node.operands[0])
        for symbol, operand in zip(node.operators, node.operands[1:]):
            right = self.evaluate(operand)
            if may_be_anything(left) or may_be_anything(right):
                return UNKNOWN
            self.spend(sum(len(side) for side in (left, right) if is_sequence(side)) // 4)
            holds = self.attempt(node, compare, left, symbol, right)
            if holds is not True:
                return holds
            left = right
        return True

    def uncalled(self, value: Value, node: s.Node) -> Value:
        """Refuse an operator or a block where its result is needed. Any other value is passed through."""
        if type(value) in PLAIN_TYPES or not isinstance(value, Uncalled | Block | Supplied):
            return value
        self.builder.lose_current()
        kind = {Block: "a block", Uncalled: "an operator"}.get(type(value), "a layer")
        message = f"{value.name} is {kind}, not a value"
        text = self.text(node)
        if not isinstance(value, Uncalled) or text == value.name or value.span is None:
            return self.fail("E_NAME", message, node, f"call it: {shorten(text)}()", f"{text}()")
        # The brackets were forgotten where it was assigned, as in `h = relu`.
        remedy = f"call it on line {value.span.line}: {value.name}()"
        fix = CertainFix(remedy, (Edit(value.span, f"{value.name}()"),))
        message = f"{shorten(text)} is the operator {value.name}, not its result"
        fixes = (fix,) if self.source.covered(value.span) == value.name and not self.is_repeated else ()
        self.builder.report(Diagnostic("E_NAME", message, self.span(node), help=remedy, fixes=fixes))
        return UNKNOWN

    def _operand(self, node: s.Node) -> Value:
        value = self.uncalled(self.non_text(node), node)
        if type(value) is float and not self.first_float:
            exact_quotient = isinstance(node, s.Binary | s.Unary) and value.is_integer()
            if not exact_quotient:
                self.first_float = (self.text(node), value)
        return value

    def _unary(self, node: s.Unary) -> Value:
        value = self._operand(node.operand)
        if may_be_anything(value):
            return UNKNOWN
        if not is_tensor(value):
            return self.attempt(node, calculate, 0, node.sign, value)
        if node.sign == "+":
            self.builder.current = value
            return value
        return self.add_node(node, [node.operand, node], tensor_syntax.arithmetic, value, "*", -1)

    def _binary(self, node: s.Binary, left: Value, symbol: str, right: Value) -> Value:
        if type(left) is int and type(right) is int:  # the common kind skips the checks
            return self.attempt(node, calculate, left, symbol, right)
        if may_be_anything(left) or may_be_anything(right):
            return self._skipped() if is_tensor(left) or is_tensor(right) else UNKNOWN
        if is_tensor(left) or is_tensor(right):
            return self.add_node(node, [node.left, node.right], tensor_syntax.arithmetic, left, symbol, right)
        if node.is_update and symbol == "+" and type(left) is list and is_sequence(right):
            self.undecided()
            self.attempt(node, call_method, left, "extend", [right])
            return left
        result = self.attempt(node, calculate, left, symbol, right)
        if is_sequence(result) or isinstance(result, str):
            self.spend(len(result) // 4)
        return result

    def add_node(self, node: s.Node, operands: list[s.Node], add: Callable[..., Value], *values: Value) -> Value:
        """Call a function of `tensor_syntax`. To a fix, the expression looks like a call of its operands."""
        self.count_calls(1)
        self.statement_span = None
        if self.is_dry_run:
            return UNKNOWN
        as_call = s.Call(node.start, node.end, node, [(None, operand) for operand in operands])
        result = self.attempt(node, add, self.builder, *values, self.site(as_call))
        return self._skipped() if result is UNKNOWN else result

    def _index(self, node: s.Index) -> Value:
        if isinstance(node.value, s.Attribute) and node.value.name.name == "shape":
            value = self._shape(node.value, node)  # its other sizes may still be open
        else:
            value = self.uncalled(self.evaluate(node.value), node.value)
        position = self.evaluate(node.position)
        if may_be_anything(value) or may_be_anything(position):
            return self._skipped() if is_tensor(value) else UNKNOWN
        if is_tensor(value) and tensor_syntax.changes_the_batch(position):
            return self._batch_indexed(node)
        if is_tensor(value):
            return self.add_node(node, [node.value], tensor_syntax.index, value, position)
        if isinstance(value, Shape):
            if isinstance(position, slice) and self.attempt(node, check_slice, position) is UNKNOWN:
                return UNKNOWN
            return self.attempt(node, value.__getitem__, position)
        if is_sequence(value) and isinstance(position, slice):
            self.spend(len(value) // 4)
        return self.attempt(node.position if is_sequence(value) else node, item_at, value, position)

    def _batch_indexed(self, node: s.Index) -> Value:
        self.builder.lose_current()
        message = f"{shorten(self.text(node))} would change the batch, which is always the first axis"
        better = f"{self.text(node.value)}[:, {self.text(node.position)}]"
        return self.fail("E_ARGUMENT", message, node, f"take the batch whole: {shorten(better)}", better)

    def _attribute(self, node: s.Attribute) -> Value:
        if node.name.name not in ("shape", "ndim", "T", "mT") and self._may_have_entries(node.value):
            better = f'{self.text(node.value)}["{node.name.name}"]'
            message = "named results are read by key, and not as attributes"
            self.builder.lose_current()
            return self.fail("E_SYNTAX", message, node, f"write {shorten(better, 80)}", better)
        if node.name.name not in ("shape", "ndim"):
            return self.fail("E_SYNTAX", *foreign_attribute(node, self.text))
        shape = self._shape(node, node)
        if shape is UNKNOWN:
            return UNKNOWN
        return self.attempt(node, len if node.name.name == "ndim" else tuple, shape)

    def _may_have_entries(self, node: s.Node) -> bool:
        """Whether this is a variable that holds a mapping, or a call of the user's code. It is not evaluated."""
        name = node.callee if isinstance(node, s.Call) else node
        if not isinstance(name, s.Name) or not (owner := self.environment.owner(name.name)):
            return False
        return isinstance(owner.values.get(name.name), dict if name is node else Supplied)

    def _shape(self, node: s.Attribute, whole: s.Node) -> Value:
        tensor = self.uncalled(self.non_text(node.value), node.value)
        if may_be_anything(tensor) or self.is_dry_run:
            return UNKNOWN
        if not is_tensor(tensor):
            message = f"{shorten(self.text(node.value))} is not a tensor, so it has no {node.name.name}"
            return self.fail("E_ARGUMENT", message, node, "read it from an input, or from the result of a layer")
        return self.builder.shape_of(tensor, self.span(whole)) if tensor.ref else UNKNOWN
