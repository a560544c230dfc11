"""Why each inferred size is what it is, as steps that all nodes share, so that their number is linear in the graph."""

from __future__ import annotations

from collections.abc import Iterator

from ..errors import HNDLError
from ..plan import ResolvedPlan
from ..plan.to_graph import call_of, graph_of
from ..solver import Node, solve
from ..solver.facts import Fact, NodeState
from ..solver.nouns import noun
from ..solver.reasons import measure, sentence, shown
from ..solver.results import Analysis, Network
from ..text import printable, shorten

_MOST_SIZES = 16


class Reasons:
    def __init__(self, network: Network) -> None:
        self.steps: list[tuple[str, int | None, list[int]]] = []
        """A sentence, the node that it speaks of, and the earlier steps that it rests on."""
        self._states = _states(network)
        self._numbers: dict[Fact, int] = {}
        self._sources: dict[Fact, Fact] = {}

    def of(self, index: int, node: Node) -> dict[str, int]:
        """The last step behind each inferred argument and output size, by a title such as `in_features = 8`."""
        sizes = list(_sizes(node, self._states[index])) if index < len(self._states) else []
        return {title: self._step(self._source(fact)) for title, fact in sizes[:_MOST_SIZES]}

    def _source(self, fact: Fact) -> Fact:
        """Skip the facts that merely passed a value on. One that a node asked of one of several inputs is news."""
        skipped = []
        while fact not in self._sources and fact.origin is not fact and not _at_one_of_several_inputs(fact, fact.node):
            skipped.append(fact)
            fact = fact.causes[0]
        source = self._sources.get(fact, fact)
        self._sources.update(dict.fromkeys(skipped, source))
        return source

    def _step(self, last: Fact) -> int:
        stack = [last]
        while stack:
            if (fact := stack.pop()) in self._numbers:
                continue
            causes = list(dict.fromkeys(filter(_worth_telling, map(self._source, fact.causes))))
            if waiting := [cause for cause in causes if cause not in self._numbers]:
                stack += [fact, *reversed(waiting)]
                continue
            self._numbers[fact] = len(self.steps)
            text = shorten(printable(sentence(fact) if fact.origin is fact else _demand(fact)), 200)
            self.steps.append((text, fact.node.index if fact.node else None, [self._numbers[c] for c in causes]))
        return self._numbers[last]


def _states(network: Network) -> list[NodeState]:
    """An analysis has its facts. A plan is solved again, with its checkpoints held at the recorded revision."""
    if isinstance(network, Analysis):
        if network._solution:
            return network._solution._states
        return _states(network.plan) if network.plan else []
    assert isinstance(network, ResolvedPlan)
    try:
        graph = graph_of(network.inputs, network.outputs, network.nodes, network.dtype, network.registry, True)
        graph.calls[:] = (
            call_of(node, call.operator) if call.operator and call.operator.traced else call
            for node, call in zip(network.nodes, graph.calls)
        )
        solution = solve(graph, network.registry, network.limits)
    except HNDLError:
        return []
    return [] if solution.errors else solution._states


def _sizes(node: Node, state: NodeState) -> Iterator[tuple[str, Fact]]:
    """Only sizes that the node itself has: the solver makes up others afterwards, to sort out what stayed open."""
    for name in node.inferred:
        if (fact := state.facts.get(name)) and fact.kind == "derived" and not isinstance(fact.value, str):
            yield f"{name} = {shorten(shown(fact))}", fact
    for port, shape in node.output_shapes.items():
        for axis, size in enumerate(shape or ()):
            if axis and size is not None and (fact := state.ports[port].facts.get(axis)):
                yield f"{'output' if port == 'out' else port} {noun(fact).removeprefix('size of ')} = {size}", fact


def _at_one_of_several_inputs(fact: Fact, node: NodeState | None) -> bool:
    return bool(node and len(node.call.inputs) > 1 and node.port_of(fact.holder) in node.call.inputs)


def _demand(fact: Fact) -> str:
    why = ", to match another input" if _at_one_of_several_inputs(fact.causes[0], fact.node) else ""
    return f"{fact.node} needs {measure(fact, shown(fact))}{why}"


def _worth_telling(fact: Fact) -> bool:
    """Arguments that were left at their defaults, and pairs that the formula spells out anyway, are not."""
    if fact.kind != "written":
        return True
    return bool(fact.node and fact.key in fact.node.call.written) and not isinstance(fact.value, tuple)
