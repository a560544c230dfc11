"""Write a program as the text of a config.

The statements run in the order of the steps, so the n-th node of the plan is the n-th step. A call is nested inside
the next one, or leaves its input to be the current tensor, only where that keeps the order.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from .calls import CallWriter, is_looped, loop_variable
from .expressions import WIDTH, Text, value_text, wrapped
from .naming import Names
from .program import PASSES, Block, Body, Program, Statement
from .steps import INDEX, INFIX, KEPT, Axis, Operand, Wire, leaves_of

_INDENT = "    "
_MOST_NESTED = 7
_NAMED_SIZE = 3
"""A call with a name is about this many times as long as another."""
_VARIABLES = ("h", "y", "z", "u", "v")
_STARTS_A_LINE = ("conv", "deconv", "linear", "attention", "cross_attention", "embedding", "lstm", "gru")


def write(program: Program, outputs: Mapping[str, Wire], names: Names) -> str:
    paragraphs = [_definition(block, names) for block in program.blocks]
    inputs = {wire: wire.name for wire in program.main.inputs}
    paragraphs.append(_BodyWriter(program.main, inputs, names, outputs).lines())
    return "\n\n".join("\n".join(map(wrapped, lines)) for lines in paragraphs) + "\n"


def _definition(block: Block, names: Names) -> list[str]:
    variables = (name for name in _variable_names() if names.is_free(name) or name == "h")
    inputs = dict(zip(block.body.inputs, variables))
    parameters = [
        each.name
        if each.default is ...
        else f"{each.name}={value_text(each.default, str, is_exact=each.role.startswith('argument')).text}"
        for each in block.parameters
    ]
    writer = _BodyWriter(block.body, inputs, names, outputs=None, parameters=[each.name for each in block.parameters])
    heading = f"def {block.name}({', '.join([*inputs.values(), *parameters])}):"
    return [heading, *(_INDENT + line for line in writer.lines())]


def _variable_names() -> Iterator[str]:
    return itertools.chain(_VARIABLES, (f"h{number}" for number in itertools.count(2)))


@dataclass(eq=False)
class _Expression:
    statement: Statement
    position: int
    operands: list[_Expression | Wire | None] = field(default_factory=list)
    """Each is nested, in a variable, or the current tensor."""

    @property
    def size(self) -> int:
        own = _NAMED_SIZE if self.statement.name else 1
        return own + sum(operand.size for operand in self.operands if isinstance(operand, _Expression))

    @property
    def is_nested(self) -> bool:
        return any(isinstance(operand, _Expression) for operand in self.operands)

    def variables(self) -> Iterator[Wire]:
        yield from (leaf.wire for leaf in leaves_of(self.statement.arguments) if isinstance(leaf, Axis))
        for operand in self.operands:
            if isinstance(operand, _Expression):
                yield from operand.variables()
            elif operand is not None:
                yield operand


class _BodyWriter:
    """`outputs` are those of the network, by name. A block has `None`, and returns its results."""

    def __init__(
        self,
        body: Body,
        inputs: Mapping[Wire, str],
        names: Names,
        outputs: Mapping[str, Wire] | None,
        parameters: Sequence[str] = (),
    ) -> None:
        self.body = body
        self.names = names
        self.parameters = parameters
        self.is_block = outputs is None
        self.texts = dict(inputs)
        self.holders = {wire: name for wire, name in inputs.items() if self.is_block}
        """The variable that each wire takes up, for as long as it is needed."""
        self.calls = CallWriter(self.texts.__getitem__, {each.step: each.name for each in body.statements})
        self.ends_in_result = body.outputs == body.statements[-1].outputs and _becomes_current(body.statements[-1])
        self.output_names = {} if self.ends_in_result else {wire: name for name, wire in (outputs or {}).items()}
        self.expressions = self._nested()
        self.last_use = {wire: each.position for each in self.expressions for wire in each.variables()}
        if not self.ends_in_result:
            self.last_use |= dict.fromkeys(body.outputs, len(body.statements))

    def _nested(self) -> list[_Expression]:
        statements = self.body.statements
        uses = collections.Counter([*self.body.outputs, *(wire for each in statements for wire in each.inputs)])
        uses.update(leaf.wire for each in statements for leaf in leaves_of(each.arguments) if isinstance(leaf, Axis))
        current: Wire | None = self.body.inputs[0]
        stack: list[_Expression] = []
        for position, statement in enumerate(statements):
            expression = _Expression(statement, position, list(statement.inputs))
            follows_arithmetic = stack and stack[-1].statement.callee in INFIX and not statement.arguments
            if (
                statement.inputs[0] is current
                and _may_take_current(statement)
                and not (follows_arithmetic and uses[current] == 1)
            ):
                expression.operands[0] = None
            elif not is_looped(statement):
                for index, wire in reversed(list(enumerate(statement.inputs))):
                    inner = stack[-1] if stack else None
                    if inner and inner.statement.outputs == [wire] and uses[wire] == 1 and _may_nest(inner, expression):
                        expression.operands[index] = stack.pop()
            stack.append(expression)
            current = statement.outputs[0] if _becomes_current(statement) else None
        return stack

    def lines(self) -> list[str]:
        lines: list[str] = []
        is_open = False  # whether the last line can take another statement
        for expression in self.expressions:
            statement = expression.statement
            if is_looped(statement):
                lines += self._loop(expression)
                is_open = False
                continue
            text = self._text(expression).text
            target = self._target(expression)
            is_arithmetic = statement.callee in (*INFIX, INDEX) or expression.is_nested
            if self.is_block and self.ends_in_result and expression is self.expressions[-1] and is_arithmetic:
                lines.append(f"return {text}")
            elif is_open and not target and _may_join(expression) and len(f"{_INDENT}{lines[-1]}; {text}") <= WIDTH:
                lines[-1] += f"; {text}"
            else:
                lines.append(f"{target} = {text}" if target else text)
                is_open = not target and not is_arithmetic
        if not self.ends_in_result:
            lines += self._results()
        return lines

    def _results(self) -> Iterator[str]:
        if self.is_block:
            yield f"return {', '.join(self.texts[wire] for wire in self.body.outputs)}"
        for wire, name in self.output_names.items():
            if self.texts[wire] != name:
                yield f"{name} = {self.texts[wire]}"

    def _text(self, expression: _Expression) -> Text:
        return self.calls.text(expression.statement, list(map(self._operand_text, expression.operands)))

    def _operand_text(self, operand: _Expression | Wire | None) -> Text | None:
        if isinstance(operand, _Expression):
            return self._text(operand)
        return None if operand is None else Text(self.texts[operand])

    def _target(self, expression: _Expression) -> str:
        """What stands to the left of `=`, if anything."""
        statement = expression.statement
        results = statement.arguments["results"] if statement.callee == KEPT else None
        self._release(expression.position)
        if results and results.paths != ((),) and results.length < 2:
            holder = self._free_variable()
            for wire, path in zip(statement.outputs, results.paths):
                self.holders[wire] = holder
                self.texts[wire] = holder + "".join(f"[{value_text(key, str).text}]" for key in path)
            return holder
        targets = [self._assign(wire) if wire in self.last_use else "_" for wire in statement.outputs]
        if results and results.length:
            by_position = {path[0]: target for path, target in zip(results.paths, targets)}
            targets = [by_position.get(position, "_") for position in range(results.length)]
        return "" if targets == ["_"] else ", ".join(targets)

    def _release(self, position: int) -> None:
        self.holders = {wire: name for wire, name in self.holders.items() if self.last_use.get(wire, -1) > position}

    def _free_variable(self) -> str:
        taken = set(self.holders.values())
        is_free = self.names.is_free
        return next(
            name for name in _variable_names() if name not in taken and (is_free(name) or name == "h" and self.is_block)
        )

    def _assign(self, wire: Wire) -> str:
        self.texts[wire] = self.holders[wire] = self.output_names.get(wire) or self._free_variable()
        return self.texts[wire]

    def _loop(self, expression: _Expression) -> Iterator[str]:
        statement = expression.statement
        assert statement.loop
        local_names = Names(self.parameters)
        statement.loop.renamed = {name: local_names.variable(name) for name in statement.loop.variables}
        [result] = statement.outputs
        start = expression.operands[0]
        operands: list[Text | None] = [None, *(Text(self.texts[wire]) for wire in statement.inputs[1:])]
        target = ""
        if isinstance(start, Wire) or result in self.last_use:
            # What the call reads on every pass must outlive the loop's own variable.
            self._release(expression.position - 1)
            is_only_carried = sum(wire is start for wire in expression.variables()) == 1
            if isinstance(start, Wire) and is_only_carried and self.last_use[start] == expression.position:
                self.holders.pop(start, None)
            target = f"{self._assign(result)} = "
        if isinstance(start, Wire):
            operands[0] = Text(self.texts[result])
            if self.texts[result] != self.texts[start]:
                yield f"{self.texts[result]} = {self.texts[start]}"
        yield self._heading(statement)
        yield f"{_INDENT}{target}{self.calls.text(statement, operands).text}"

    def _heading(self, statement: Statement) -> str:
        assert statement.loop
        passes = value_text(statement.arguments[PASSES], self.texts.__getitem__).text
        if not statement.loop.variables:
            return f"for _ in range({passes}):"
        variables = ", ".join(loop_variable(name, statement) for name in statement.loop.variables)
        return f"for {variables} in {passes}:"


def _becomes_current(statement: Statement) -> bool:
    if statement.callee == KEPT:
        return statement.arguments["results"].paths == ((),)
    return len(statement.outputs) == 1


def _may_take_current(statement: Statement) -> bool:
    if statement.callee == KEPT:
        return len(statement.inputs) == 1 and statement.arguments.get("argument 0") == Operand(0)
    ports = statement.step.ports if statement.step else ()
    takes_a_list = statement.callee in ("concat", "stack", "einsum")
    return statement.callee not in (*INFIX, INDEX) and not takes_a_list and len(statement.inputs) - len(ports) == 1


def _may_nest(inner: _Expression, outer: _Expression) -> bool:
    statement = inner.statement
    if statement.name and outer.statement.callee == INDEX:
        return False
    return _becomes_current(statement) and not is_looped(statement) and inner.size + outer.size <= _MOST_NESTED


def _may_join(expression: _Expression) -> bool:
    """Normalization, activation and the like go on the line of the layer before them."""
    callee = expression.statement.callee
    is_minor = isinstance(callee, str) and callee != KEPT and not callee.startswith(_STARTS_A_LINE)
    return is_minor and expression.operands == [None]
