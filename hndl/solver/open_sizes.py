"""Report each size that is open for a reason of its own, and not because of another mistake or another open size."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator

from ..errors import MAX_PROBLEMS, Diagnostic
from ..graph import Graph
from ..language import venues
from .facts import RANK, Key, Tensor
from .problems import Problem, open_problem
from .propagation import Propagator

_MADE_UP_SIZE = 64


def open_problems(solver: Propagator) -> list[Problem]:
    """This gives open sizes made-up values, so take the snapshot first."""
    graph = solver.graph
    tensors = solver.tensors
    if all(tensor.complete for tensor in tensors.values()):
        return []
    excused: set[Tensor] = set()
    _excuse(_open_after_mistakes(solver), excused)

    problems = []
    for name in graph.contract.inputs:
        tensor = tensors[None, name]
        if not tensor.complete and tensor not in excused:
            problems.append(_open_input(name, tensor, graph))
            _excuse([tensor], excused)

    # Giving an open size a made-up value shows which other open sizes merely followed from it.
    solver.guessing = True
    reported: set[Hashable] = set()
    for node in solver.nodes:
        still_open = [tensor for tensor in node.outputs if not tensor.complete and tensor not in excused]
        if not still_open or len(problems) >= MAX_PROBLEMS:
            continue
        open_outputs = [tensors[ref] for ref in graph.outputs.values() if ref and not tensors[ref].complete]
        # Both are worded now, before the made-up value shows in the shapes.
        alone = open_problem(node, reaches_output=False)
        with_output = open_problem(node, reaches_output=True)

        solver.doubtful.clear()
        solver.assume(still_open[0], _made_up_sizes(still_open[0]))
        _excuse([still_open[0], *solver.doubtful], excused)
        place = node.span or node.index
        if place not in reported:  # a line in a loop is reported once
            reported.add(place)
            problems.append(with_output if any(tensor.complete for tensor in open_outputs) else alone)
    return problems


def _open_after_mistakes(solver: Propagator) -> Iterator[Tensor]:
    """The tensors that may well be open because of a mistake that is reported already."""
    graph = solver.graph
    yield from solver.doubtful
    if graph.broken:
        # The line that would have read such a tensor may be the one that is wrong.
        for tensor in solver.tensors.values():
            is_unread = all(node is tensor.producer for node in tensor.watchers)
            if is_unread and tensor.ref not in graph.outputs.values():
                yield tensor
    with_errors = {diagnostic.node for diagnostic in graph.diagnostics if diagnostic.severity == "error"}
    for node in solver.nodes:
        if node.failed or node.call.id in with_errors:
            yield from node.ports.values()


def _open_input(name: str, tensor: Tensor, graph: Graph) -> Problem:
    known = f"is only known to be {tensor}" if tensor.get(RANK) else "has no shape"
    if graph.source is not None and not graph.source.strip():
        known += ", and the config is empty"
    remedy = venues.DECLARE_INPUT.python.format(port="" if name == "x" else f"{name}=")
    span = tensor.watchers[0].span if tensor.watchers else None
    return Problem(Diagnostic("E_AMBIGUOUS", f"the input {name} {known}", span, help=remedy))


def _made_up_sizes(tensor: Tensor) -> dict[Key, int]:
    sizes: dict[Key, int] = {}
    for axis in range(tensor.get(RANK) or 0):
        if axis not in tensor.facts:
            least, _ = tensor.bounds.get(axis, (None, None))
            sizes[axis] = least or _MADE_UP_SIZE
    return sizes


def _excuse(tensors: Iterable[Tensor], excused: set[Tensor]) -> None:
    """Add these tensors, if open, and every open tensor that is connected to them through open ones."""
    stack = list(tensors)
    seen = set()
    while stack:
        tensor = stack.pop()
        if tensor.complete or tensor in excused:
            continue
        excused.add(tensor)
        for node in tensor.watchers:
            if node not in seen:
                seen.add(node)
                stack += node.ports.values()
