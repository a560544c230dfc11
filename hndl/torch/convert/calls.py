"""The text of one call, with only the arguments that differ from the defaults."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ...registry import Registry
from .expressions import ATOM, NEGATION, Text, infix, pattern_text, value_text
from .program import PASSES, Block, Statement, Variable
from .steps import INDEX, INFIX, KEPT, Operand, Several, Step, Wire

_OPTIONS = {"trainable": True, "init": None}
_BY_KEYWORD = {"sum": "dim"}
"""`sum(2)` could be Python's function."""


class CallWriter:
    """`name_of` gives the variable that holds a wire, and `ids` the name of each step in the same body."""

    def __init__(self, name_of: Callable[[Wire], str], ids: Mapping[Step | None, str]) -> None:
        self._name_of = name_of
        self._ids = ids

    def text(self, statement: Statement, operands: Sequence[Text | None]) -> Text:
        """`operands` has `None` for the current tensor."""
        tensors = [operand for operand in operands if operand]
        if statement.callee in INFIX:
            return self._arithmetic(statement, tensors)
        if statement.callee == INDEX:
            key = ", ".join(self._value(part) for part in statement.arguments["key"].items)
            return Text(f"{tensors[0].at_least(ATOM)}[{key}]")
        if statement.callee == KEPT:
            callee = self._value(statement.arguments["module"])
            parts = list(self._kept_arguments(statement, operands))
        elif isinstance(statement.callee, Block):
            callee = statement.callee.name
            parts = [*(tensor.text for tensor in tensors), *self._block_arguments(statement, statement.callee)]
        else:
            callee = statement.callee
            parts = self._operator_arguments(statement, [tensor.text for tensor in tensors])
        if statement.name:
            parts.append(f'name="{_name_in_text(statement)}"')
        return Text(f"{callee}({', '.join(parts)})")

    def _value(self, value: Any, is_exact: bool = False) -> str:
        return value_text(value, self._name_of, is_exact=is_exact).text

    def _arithmetic(self, statement: Statement, tensors: Sequence[Text]) -> Text:
        sign = str(statement.callee)
        if len(tensors) == 2:
            return infix(sign, *tensors)
        number = statement.arguments["number"]
        if sign == "*" and number == -1:
            return Text(f"-{tensors[0].at_least(ATOM)}", NEGATION)
        operands = [tensors[0], value_text(number, self._name_of)]
        return infix(sign, *(operands[::-1] if statement.arguments["number_first"] else operands))

    def _kept_arguments(self, statement: Statement, operands: Sequence[Text | None]) -> Iterator[str]:
        def text(value: Any) -> str:
            if isinstance(value, Operand):
                operand = operands[value.position]
                return operand.text if operand else ""
            if isinstance(value, Several):
                return f"({', '.join(map(text, value.items))}{',' * (len(value.items) == 1)})"
            return self._value(value, is_exact=True)

        for role, value in statement.arguments.items():
            slot = role.removeprefix("argument ")
            if slot != role and (written := text(value)):
                yield written if slot.isdigit() else f"{slot}={written}"

    def _block_arguments(self, statement: Statement, block: Block) -> Iterator[str]:
        varying = statement.loop.variables if statement.loop else ()
        by_position = True
        for parameter in block.parameters:
            value = statement.arguments.get(parameter.name)
            if parameter.name in varying:
                value = Variable(loop_variable(parameter.name, statement))
            is_default = value == parameter.default and type(value) is type(parameter.default)
            is_obvious = parameter.name.startswith(("width", "size")) or value == Variable(parameter.name)
            by_position = by_position and is_obvious and not is_default
            if not is_default:
                written = self._value(value, is_exact=parameter.role.startswith("argument"))
                yield written if by_position else f"{parameter.name}={written}"

    def _operator_arguments(self, statement: Statement, tensors: list[str]) -> list[str]:
        step = statement.step
        assert step
        split = len(tensors) - len(step.ports)
        ports = [f"{port}={tensor}" for port, tensor in zip(step.ports, tensors[split:])]
        if step.owner:
            return [*tensors[:split], *ports, f'share="{self._ids[step.owner]}"']
        if step.op == "rearrange":
            pattern = statement.arguments["pattern"]
            sizes = zip(pattern.given, statement.arguments["sizes"].items)
            return [
                *tensors,
                pattern_text(pattern),
                *(f"{pattern.names[name]}={self._value(size)}" for name, size in sizes),
            ]
        parts = [*tensors[:split], *self._settings(step.op, statement.arguments), *ports]
        if step.ties:
            ties = ", ".join(f'"{name}": "{self._ids[owner]}.{its}"' for name, (owner, its) in step.ties.items())
            parts.append(f"tie={{{ties}}}")
        return parts

    def _settings(self, op: str, arguments: Mapping[str, Any]) -> Iterator[str]:
        operator = Registry.builtins().get(op)
        assert operator
        defaults = {**{name: arg.default for name, arg in operator.args.items()}, **_OPTIONS}
        given = {name: value for name, value in arguments.items() if value is not None and value != defaults[name]}
        if operator.positional_rest:
            yield from map(self._value, given.pop(operator.positional_rest, Several(())).items)
        for name in operator.positional:
            if name not in given or _BY_KEYWORD.get(op) == name:
                break
            yield self._value(given.pop(name))
        for name, value in given.items():
            yield f'init={{"weight": {self._value(value)}}}' if name == "init" else f"{name}={self._value(value)}"


def is_looped(statement: Statement) -> bool:
    return statement.loop is not None and statement.arguments[PASSES] != 1


def loop_variable(name: str, statement: Statement) -> str:
    """It must not hide a parameter of the block around the loop."""
    assert statement.loop
    return statement.loop.renamed.get(name, name)


def _name_in_text(statement: Statement) -> str:
    """A loop numbers its passes from 0, as a module's list does."""
    if is_looped(statement) and statement.loop and statement.loop.first_number == 0:
        return statement.name.removesuffix("0").removesuffix("_") or statement.name
    return statement.name
