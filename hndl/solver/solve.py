"""Solve a graph, and collect its nodes, conditions and problems."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace

from ..errors import MAX_PROBLEMS, Diagnostic
from ..graph import Graph, Ref
from ..limits import Limits
from ..registry import Registry
from ..shapes import Dim
from ..shapes.conditions import Condition
from .axis_warnings import warn_of_misread_axes
from .directions import warn_of_directions
from .facts import NodeState
from .nodes import Node, Port
from .open_sizes import open_problems
from .problems import Problem
from .propagation import Propagator
from .reasons import explain
from .sharing import unshareable
from .sizes_so_far import misread_sizes
from .snapshot import Snapshot


@dataclass
class Solution:
    graph: Graph
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    nodes: tuple[Node, ...]
    conditions: tuple[Condition, ...]
    problems: list[Problem]
    """The graph's own diagnostics too, all in source order."""
    states: list[NodeState]
    """The solver's facts for each node."""

    @property
    def errors(self) -> list[Diagnostic]:
        return [problem.diagnostic for problem in self.problems if problem.diagnostic.severity == "error"]

    def explain(self, index: int) -> str:
        return explain(self.states[index])


def solve(graph: Graph, registry: Registry, limits: Limits) -> Solution:
    solver = Propagator(graph, registry, limits)
    solver.run()

    contract = graph.contract
    snapshot = Snapshot(solver)
    nodes = tuple([snapshot.node(state) for state in solver.nodes])
    inputs = tuple(snapshot.port(name, Ref(None, name), shape) for name, shape in contract.inputs.items())
    outputs = tuple(snapshot.port(name, graph.outputs.get(name), shape) for name, shape in contract.outputs.items())
    conditions = solver.store.conditions.merged()

    problems = [*_with_hindsight(graph, nodes), *solver.problems, *_warnings(solver, conditions)]
    problems += [*misread_sizes(solver), *unshareable(solver, nodes)]
    if not any(problem.diagnostic.severity == "error" for problem in problems):
        problems += map(Problem, graph.postponed[:1])
    problems += open_problems(solver)  # last, since it makes sizes up
    problems.sort(key=_reading_order)
    return Solution(graph, inputs, outputs, nodes, conditions, problems[:MAX_PROBLEMS], solver.nodes)


def _reading_order(problem: Problem) -> tuple[bool, bool, tuple[int, int]]:
    """Errors before warnings, and each by its place. Those without one come last."""
    span = problem.diagnostic.span
    place = (span.line, span.column) if span else (0, 0)
    return problem.diagnostic.severity != "error", span is None, place


def _with_hindsight(graph: Graph, nodes: Iterable[Node]) -> Iterator[Problem]:
    """The graph's own diagnostics. Some have better remedies now that their node's input shape is known."""
    input_shapes = {node.id: node.input_shapes for node in nodes} if graph.hindsight else {}
    for diagnostic in graph.diagnostics:
        if improve := graph.hindsight.get((diagnostic.node, diagnostic.message)):
            first_shape = next(iter(input_shapes[diagnostic.node or ""].values()), None)
            better = improve(first_shape)
            diagnostic = replace(better, node=diagnostic.node, notes=(*better.notes, *diagnostic.notes))
        yield Problem(diagnostic)


def _warnings(solver: Propagator, conditions: Iterable[Condition]) -> list[Problem]:
    warn_of_misread_axes(solver.nodes)
    warn_of_directions(solver.nodes)
    found: dict[Hashable, Problem] = {}
    advised = {(call.id, item.text) for problem in solver.problems for call, item in problem.advice}
    for node in solver.nodes:
        if node.failed or not node.warnings:
            continue
        for (code, message), advice in node.warnings.items():
            if any((node.call.id, item.text) in advised for item in advice):
                continue  # an error further on says it already
            notes = node.call.notes
            diagnostic = Diagnostic(code, message, node.span, notes=notes, severity="warning", node=node.call.id)
            # A tensor that lacks a layer looks wrong to each of the next too; the first is the place to say so.
            missing_layers = tuple(item.insert for item in advice if item.insert)
            found.setdefault(missing_layers or message, Problem(diagnostic, [(node.call, item) for item in advice]))

    for condition in filter(_fixes_a_free_axis, conditions):
        span = next((node.span for node in solver.nodes if node.call.id in condition.nodes), None)
        message = f"{condition.left} is declared free, but the network fits only {condition}"
        remedy = f"write {condition.right} in the input's shape, or remove what fixes it"
        found[message] = Problem(Diagnostic("E_CONSTRAINT", message, span, help=remedy, severity="warning"))
    return list(found.values())


def _fixes_a_free_axis(condition: Condition) -> bool:
    is_of_an_axis = isinstance(condition.left, Dim) and bool(condition.left.name)
    return is_of_an_axis and condition.relation == "==" and isinstance(condition.right, int)
