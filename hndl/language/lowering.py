"""From a config's text to its graph, with a dry run that refuses a runaway early."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..errors import MAX_PROBLEMS, Diagnostic
from ..graph import Contract, Graph
from ..limits import Limits
from ..registry import Registry
from ..shapes import names_in
from ..text import did_you_mean
from . import syntax_tree as s
from .binding import Passed
from .blocks import Block
from .builder import GraphBuilder
from .interpreter import Interpreter, Watch
from .parsing import parse
from .source import Source
from .tensors import is_tensor


def lower(
    source: Source,
    contract: Contract,
    constants: Mapping[str, Any],
    registry: Registry,
    limits: Limits,
    watch: Watch | None = None,
) -> Graph:
    """The graph of a config. A mistake becomes one of its diagnostics; only passing a limit raises."""
    statements, problems = parse(source, limits)
    builder = GraphBuilder(contract, registry, limits, source)
    builder.graph.diagnostics += problems
    interpreter = Interpreter(builder, source, constants)
    interpreter.watch = watch
    if any(statement.body for statement in statements):
        # Counting is several times quicker than building, so a runaway loop is refused before it costs much.
        scratch = GraphBuilder(contract, registry, limits, source)
        interpreter.when_long = lambda: _Counter(scratch, source, constants).run(statements)
    interpreter.run(statements)
    free = names_in(*(size for shape in contract.inputs.values() for size in shape or ()))
    numbers = {name: interpreter.numbers[name] for name in free if name in interpreter.numbers}
    for name, number in numbers.items():
        message = f"{name} is the constant {number}, but in the input's shape it is a free axis, of any size"
        remedy = f"a shape does not read constants: write {number} in it, or rename one of the two"
        builder.report(Diagnostic("E_NAME", message, interpreter.assigned.get(name), help=remedy, severity="warning"))
    if not builder.graph.broken:
        for name in sorted(constants.keys() - interpreter.read - numbers.keys())[:MAX_PROBLEMS]:
            message = f"the config never uses the constant {name}"
            known = [key for key, value in interpreter.top.values.items() if key != name and not is_tensor(value)]
            remedy = did_you_mean(name, known, "its constants") if known else "remove it, or use it in the config"
            builder.report(Diagnostic("E_NAME", message, help=remedy, severity="warning"))
    return builder.finish(interpreter.top.values, interpreter.assigned, interpreter.outermost)


class _Counter(Interpreter):
    """A dry run. It counts only once a block's like calls, and the passes of a loop that reads no name."""

    _counting = True

    def __init__(self, builder: GraphBuilder, source: Source, constants: Mapping[str, Any]) -> None:
        super().__init__(builder, source, constants)
        self._expanded: dict[Any, tuple[int, int, Any]] = {}
        self._homes: set[int] = set()
        """The environments that blocks are defined in, and so can read."""
        self._reads = 0

    def _name(self, node: s.Name, may_be_text: bool = True) -> Any:
        self._reads += 1
        return super()._name(node, may_be_text)

    def _passes(self, values: Sequence[Any]) -> Iterator[Any]:
        reads, calls, steps = self._reads, self._calls, self._steps
        yield from values[:1]
        if self._reads == reads and len(values) > 2:
            self._count((self._calls - calls) * (len(values) - 2))
            self.spend((steps - self._steps) * (len(values) - 2))
            values = values[-2:]  # the last pass leaves the loop's variable as it should be
        yield from values[1:]

    def _assign(self, target: s.Node, value: Any, written: s.Node | None = None) -> None:
        if isinstance(value, Block):
            self._homes.add(id(self.environment))
        if id(self.environment) in self._homes:
            self._expanded.clear()
        super()._assign(target, value, written)

    def _expand(self, block: Block, passed: list[Passed], node: s.Call) -> Any:
        self._reads += 1
        key = (block, *((item.keyword, _mark(item.value)) for item in passed))
        if key not in self._expanded:
            calls, steps = self._calls, self._steps
            result = super()._expand(block, passed, node)
            self._expanded[key] = (self._calls - calls, steps - self._steps, result)
            return result
        calls, steps, result = self._expanded[key]
        self._count(calls)
        self.spend(steps)
        return result


def _mark(value: Any) -> Any:
    """What stands for a value in a key: itself and its type, or for a container a mark that matches nothing."""
    return object() if isinstance(value, tuple | dict | list) else (type(value), value)
