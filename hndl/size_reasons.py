"""Explain why each inferred size is what it is, from the facts that the solver recorded."""

from __future__ import annotations

from collections.abc import Iterator

from .description import ReasonInfo
from .errors import HNDLError
from .plan import Analysis, ResolvedPlan
from .plan.network import Network
from .plan.to_graph import call_of, graph_of
from .solver import Node, solve
from .solver.facts import Fact, NodeState
from .solver.nouns import noun
from .solver.reasons import measure, sentence, shown
from .text import shorten

_MOST_SIZES = 16
"""How many sizes of one node are explained."""


class SizeReasons:
    """Turns the solver's facts into sentences. Each fact becomes one step, however many nodes depend on it."""

    def __init__(self, network: Network) -> None:
        self.steps: list[ReasonInfo] = []
        self._states = _solver_states(network)
        self._positions: dict[Fact, int] = {}
        self._sources: dict[Fact, Fact] = {}

    def explain(self, index: int, node: Node) -> dict[str, int]:
        """The last step behind each inferred argument and output size, by a title such as `in_features = 8`."""
        if index >= len(self._states):
            return {}
        sizes = list(_sizes(node, self._states[index]))
        return {title: self._add_steps(self._source(fact)) for title, fact in sizes[:_MOST_SIZES]}

    def _source(self, fact: Fact) -> Fact:
        """Follow a value back through the facts that only passed it on."""
        skipped = []
        while fact not in self._sources and _only_passes_on(fact):
            skipped.append(fact)
            fact = fact.causes[0]
        source = self._sources.get(fact, fact)
        # Remembering the result keeps a long chain of `relu()` linear.
        self._sources.update(dict.fromkeys(skipped, source))
        return source

    def _add_steps(self, last: Fact) -> int:
        """Add a fact's step, after those of its causes. A stack replaces recursion, as chains run to thousands."""
        stack = [last]
        while stack:
            fact = stack.pop()
            if fact in self._positions:
                continue
            causes = self._causes(fact)
            waiting = [cause for cause in causes if cause not in self._positions]
            if waiting:
                stack.append(fact)
                stack += reversed(waiting)
                continue
            self._positions[fact] = len(self.steps)
            step = ReasonInfo(
                sentence=_requirement(fact) if fact.is_copy else sentence(fact),
                node=fact.node.index if fact.node else None,
                causes=tuple(self._positions[cause] for cause in causes),
            )
            self.steps.append(step)
        return self._positions[last]

    def _causes(self, fact: Fact) -> list[Fact]:
        sources = dict.fromkeys(map(self._source, fact.causes))
        return [source for source in sources if _worth_telling(source)]


def _solver_states(network: Network) -> list[NodeState]:
    """The solver's state for each node, or nothing if that cannot be had. Only an analysis keeps it."""
    if isinstance(network, ResolvedPlan):
        return _solve_again(network)
    assert isinstance(network, Analysis)
    if network._solution:
        return network._solution.states
    if network.plan:  # a pickled analysis has lost its solution
        return _solve_again(network.plan)
    return []


def _solve_again(plan: ResolvedPlan) -> list[NodeState]:
    try:
        graph = graph_of(plan.inputs, plan.outputs, plan.nodes, plan.dtype, plan.registry, infer_again=True)
        for index, node in enumerate(plan.nodes):
            operator = graph.calls[index].operator
            if operator and operator.traced:  # keep all that was found out about a checkpoint
                graph.calls[index] = call_of(node, operator)
        solution = solve(graph, plan.registry, plan.limits)
    except HNDLError:
        return []
    return [] if solution.errors else solution.states


def _sizes(node: Node, state: NodeState) -> Iterator[tuple[str, Fact]]:
    """The title and the fact of each size that the node reports.

    The solver's state may hold more: after a failure, it tries sample values for the sizes that stayed open.
    """
    for name in node.inferred:
        fact = state.facts.get(name)
        if fact and fact.kind == "derived" and not isinstance(fact.value, str):
            yield f"{name} = {shorten(shown(fact))}", fact

    for port, shape in node.output_shapes.items():
        tensor = "output" if port == "out" else port
        for axis in range(1, len(shape or ())):  # the batch needs no explaining
            fact = state.ports[port].facts.get(axis)
            if fact and shape[axis] is not None:
                axis_name = noun(fact).removeprefix("size of ")
                yield f"{tensor} {axis_name} = {shape[axis]}", fact


def _only_passes_on(fact: Fact) -> bool:
    """A copied value is worth a step only where a node requires it of one of its several inputs, as `add` does."""
    return fact.is_copy and not _at_one_of_several_inputs(fact, fact.node)


def _at_one_of_several_inputs(fact: Fact, node: NodeState | None) -> bool:
    if node is None or len(node.call.inputs) < 2:
        return False
    return node.port_of(fact.holder) in node.call.inputs


def _requirement(fact: Fact) -> str:
    text = f"{fact.node} needs {measure(fact, shown(fact))}"
    if _at_one_of_several_inputs(fact.causes[0], fact.node):
        return f"{text}, to match another input"
    return text


def _worth_telling(fact: Fact) -> bool:
    """An argument is not if it was left at its default, or if it is a pair, which the formula spells out anyway."""
    if fact.kind != "written":
        return True
    spelled_out = fact.node is not None and fact.key in fact.node.call.written
    return spelled_out and not isinstance(fact.value, tuple)
