"""From a config's text to its graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from ..errors import MAX_PROBLEMS, Diagnostic
from ..graph import Contract, Graph
from ..limits import Limits
from ..registry import Registry
from ..stack_room import with_stack_room
from ..text import did_you_mean
from .blocks import Block
from .builder import GraphBuilder
from .dry_run import DryRun
from .finishing import finish
from .imports import Importer, Library
from .interpreter import Interpreter, Watch
from .parsing import parse
from .sizes import SizesSoFar
from .source import Source
from .tensors import Value, is_tensor


def lower(
    source: Source,
    contract: Contract,
    constants: Mapping[str, Value],
    registry: Registry,
    limits: Limits,
    library: Library,
    solver: Callable[[Graph], SizesSoFar],
    watch: Watch | None = None,
) -> Graph:
    """The graph of a config. A mistake becomes one of its diagnostics; only passing a limit raises."""
    statements, problems = parse(source, limits)
    builder = GraphBuilder(contract, registry, limits, solver, source)
    builder.graph.diagnostics += problems
    interpreter = Importer(builder, source, constants, library, watch)

    def count_first() -> None:
        DryRun(GraphBuilder(contract, registry, limits, solver, source), source, constants, library).run(statements)

    if any(statement.body for statement in statements):  # only a loop or a block can run away
        interpreter.when_long = count_first
    with_stack_room(interpreter.run, statements)
    builder.graph.definitions = _definitions(interpreter)

    _warn_of_axes_named_like_constants(interpreter)
    if not builder.graph.broken:
        _warn_of_unused_constants(interpreter, constants)
    return finish(builder, interpreter.top.values, interpreter.assigned, interpreter.outermost)


def _definitions(interpreter: Interpreter) -> tuple[str, ...]:
    """The blocks and constants of a config that has blocks, and calls no layer."""
    values = interpreter.top.values
    if interpreter.builder.graph.calls or not any(isinstance(value, Block) for value in values.values()):
        return ()
    return tuple(name for name, value in values.items() if not is_tensor(value))


def _warn_of_axes_named_like_constants(interpreter: Interpreter) -> None:
    builder = interpreter.builder
    for name in builder.graph.contract.free_axes:
        if name in interpreter.numbers:
            number = interpreter.numbers[name]
            message = f"{name} is the constant {number}, but in the input's shape it is a free axis, of any size"
            remedy = f"a shape does not read constants: write {number} in it, or rename one of the two"
            span = interpreter.assigned.get(name)
            builder.report(Diagnostic("E_NAME", message, span, help=remedy, severity="warning"))


def _warn_of_unused_constants(interpreter: Interpreter, constants: Mapping[str, Value]) -> None:
    builder = interpreter.builder
    already_warned = interpreter.numbers.keys() & set(builder.graph.contract.free_axes)
    for name in sorted(constants.keys() - interpreter.read - already_warned)[:MAX_PROBLEMS]:
        others = [key for key, value in interpreter.top.values.items() if key != name and not is_tensor(value)]
        remedy = did_you_mean(name, others, "its constants") if others else "remove it, or use it in the config"
        message = f"the config never uses the constant {name}"
        builder.report(Diagnostic("E_NAME", message, help=remedy, severity="warning"))
