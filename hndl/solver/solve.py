"""Solve a graph, finish the nodes that resolved, and report what stayed open."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from ..errors import MAX_PROBLEMS, Diagnostic
from ..graph import Graph, Ref, whereabouts
from ..language import venues
from ..limits import Limits
from ..operator.checks import INJECTED
from ..registry import Registry
from ..shapes import Dim, Shape, names_in, public
from ..shapes.conditions import Condition
from ..text import listing
from ..values import FrozenDict
from .axis_warnings import warn_of_layouts
from .directions import warn_of_directions
from .facts import DTYPE, RANK, Failure, NodeState, Tensor
from .matching import bind, layout_of
from .node_view import View, depends_on_free_axis
from .problems import Problem, open_problem
from .propagation import Propagator, as_failure
from .reasons import explain
from .results import Node, Port

_MADE_UP_SIZE = 64


@dataclass
class Solution:
    graph: Graph
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    nodes: tuple[Node, ...]
    conditions: tuple[Condition, ...]
    problems: list[Problem]
    """The graph's own diagnostics too, all in source order."""
    _states: list[NodeState]

    @property
    def errors(self) -> list[Diagnostic]:
        return [problem.diagnostic for problem in self.problems if problem.diagnostic.severity == "error"]

    def explain(self, index: int) -> str:
        return explain(self._states[index])


def solve(graph: Graph, registry: Registry, limits: Limits) -> Solution:
    solver = Propagator(graph, registry, limits)
    solver.run()
    snapshot = _Snapshot(solver)
    nodes = tuple(snapshot.node(state) for state in solver.nodes)
    contract = graph.contract
    inputs = tuple(snapshot.port(name, Ref(None, name), shape) for name, shape in contract.inputs.items())
    outputs = tuple(snapshot.port(name, graph.outputs.get(name), shape) for name, shape in contract.outputs.items())
    conditions = solver.store.conditions.merged()
    problems = [*_with_hindsight(graph, nodes), *solver.problems, *_warnings(solver, conditions), *_open(solver)]
    problems.sort(
        key=lambda p: (p.diagnostic.severity != "error", p.diagnostic.span is None, (p.diagnostic.span or ())[:2])
    )
    return Solution(graph, inputs, outputs, nodes, conditions, problems[:MAX_PROBLEMS], solver.nodes)


def _with_hindsight(graph: Graph, nodes: Iterable[Node]) -> Iterator[Problem]:
    inputs = {node.id: node.input_shapes for node in nodes} if graph.hindsight else {}
    for diagnostic in graph.diagnostics:
        if again := graph.hindsight.get((diagnostic.node, diagnostic.message)):
            better = again(next(iter(inputs[diagnostic.node or ""].values()), None))
            diagnostic = replace(better, node=diagnostic.node, notes=(*better.notes, *diagnostic.notes))
        yield Problem(diagnostic)


class _Snapshot:
    """Copies the solver's state into frozen values."""

    def __init__(self, solver: Propagator) -> None:
        self.solver = solver
        self._shapes: dict[int, Shape | None] = {}
        self._sizes: dict[Any, Any] = {}
        self._unconditional = not solver.store.conditions.merged()

    def size(self, size: Any) -> Any:
        if isinstance(size, Dim) and size.terms not in self._sizes:
            self._sizes[size.terms] = public(self.solver.store.conditions.simplify(size))
        return self._sizes[size.terms] if isinstance(size, Dim) else size

    def shape(self, tensor: Tensor) -> Shape | None:
        if id(tensor) not in self._shapes:
            shape = tensor.shape
            self._shapes[id(tensor)] = None if shape is None else tuple(map(self.size, shape))
        return self._shapes[id(tensor)]

    def port(self, name: str, ref: Ref | None, declared: Any) -> Port:
        tensor = self.solver.tensors[ref] if ref else None
        shape, dtype = (self.shape(tensor), tensor.get(DTYPE)) if tensor else (None, None)
        return Port(name, ref, shape, dtype, declared and tuple(map(public, declared)))

    def node(self, state: NodeState) -> Node:
        call, operator, precedent = state.call, state.call.operator, state.precedent
        # Conditions change how free sizes are written.
        shared = precedent and precedent.complete and not state.failed and self._unconditional
        if shared and (found := precedent.finished):
            state.args.update(found["args"])
        else:
            found = self._findings(state)
            if shared and not state.failed:
                precedent.finished = found
        return Node(
            id=call.id,
            op=call.alias,
            identity=operator.identity if operator else "",
            version=operator.version if operator else 0,
            inputs=FrozenDict(call.inputs),
            options=call.options,
            policy=call.policy,
            written=call.written,
            probed=state.probed,
            span=state.span,
            groups=call.groups,
            **found,
        )

    def _findings(self, state: NodeState) -> dict[str, Any]:
        """The fields of a node that come from solving."""
        call, operator, ports = state.call, state.call.operator, state.ports
        shapes = [FrozenDict({port: self.shape(ports[port]) for port in side}) for side in (call.inputs, call.outputs)]
        dtypes = [FrozenDict({port: ports[port].get(DTYPE) for port in side}) for side in (call.inputs, call.outputs)]
        complete, symbols = not state.doubted and all(tensor.complete for tensor in ports.values()), {}
        if complete and not state.failed:
            try:
                symbols = self._finish(state, *shapes)
            except Exception as error:
                self.solver.fail(state, as_failure(state, error))
        args = FrozenDict({name: state.args[name] for name in (operator.args if operator else ())})
        inferred = (name for name, value in args.items() if name not in call.written and value != call.args.get(name))
        return {
            "args": args,
            "input_shapes": shapes[0],
            "output_shapes": shapes[1],
            "input_dtypes": dtypes[0],
            "output_dtypes": dtypes[1],
            "inferred": tuple(inferred),
            "symbols": FrozenDict(symbols),
            "status": "failed" if state.failed else "resolved" if complete else "open",
        }

    def _finish(self, state: NodeState, input_shapes: Any, output_shapes: Any) -> dict[str, int]:
        """Settle the arguments of a node whose shapes are known, and return the symbols that its constructor names."""
        call, operator = state.call, state.call.operator
        assert operator
        if operator.finalize:
            args = {name: state.args[name] for name in operator.args}
            args.update(operator.finalize(args, input_shapes, output_shapes) or {})
            state.args.update({name: operator.args[name].convert(v) for name, v in args.items() if v is not None})
        if missing := [name for name in operator.args if name not in state.args]:
            message = f"the shapes around {call.alias} are known, but do not fix {listing(missing)}"
            raise Failure("E_UNRESOLVED", message, help=f"write a value for {listing(missing)}")
        if len(state.args) > len(call.args) and (objection := operator.objection(state.args)):
            code = "E_CONSTRAINT" if objection.code == "E_ARGUMENT" else objection.code
            raise Failure(code, objection.message, tuple(f for f in state.facts.values() if f.causes), objection.help)

        symbols = {}
        for symbol in (name for name in operator.injected if name not in INJECTED):
            view = View(state, self.solver.store)
            layout = layout_of(view)
            if bound := bind(view, layout.symbols.get(symbol, ()), layout.arguments.get(symbol, ())):
                value, fact = bound
                written = [state.args[name] for name in layout.arguments[symbol]]
                if (free := names_in(value)) and not written:
                    raise depends_on_free_axis(call.alias, "the size of the parameters", value, free, (fact,))
                symbols[symbol] = written[0] if written else value
        return symbols


def _warnings(solver: Propagator, conditions: Iterable[Condition]) -> list[Problem]:
    warn_of_layouts(solver.nodes)
    warn_of_directions(solver.nodes)
    found: dict[Any, Problem] = {}
    advised = {(call.id, item.text) for problem in solver.problems for call, item in problem.advice}
    for node in solver.nodes:
        for (code, message), advice in () if node.failed else node.warnings.items():
            if any((node.call.id, item.text) in advised for item in advice):
                continue  # an error further on says it already
            notes = whereabouts(node.call.groups)
            diagnostic = Diagnostic(code, message, node.span, notes=notes, severity="warning", node=node.call.id)
            # A tensor that lacks a layer looks wrong to each of the next too; the first is the place to say so.
            found.setdefault(
                tuple(item.insert for item in advice if item.insert) or message,
                Problem(diagnostic, [(node.call, item) for item in advice]),
            )
    for condition in conditions:
        if condition.relation == "==" and isinstance(condition.right, int) and getattr(condition.left, "name", None):
            span = next((node.span for node in solver.nodes if node.call.id in condition.nodes), None)
            message = f"{condition.left} is declared free, but the network fits only {condition}"
            remedy = f"write {condition.right} in the input's shape, or remove what fixes it"
            found[message] = Problem(Diagnostic("E_CONSTRAINT", message, span, help=remedy, severity="warning"))
    return list(found.values())


def _open(solver: Propagator) -> list[Problem]:
    """One problem for each size that is open for a reason of its own, rather than because of another mistake."""
    graph, tensors = solver.graph, solver.tensors
    if all(tensor.complete for tensor in tensors.values()):
        return []
    named = {diagnostic.node for diagnostic in graph.diagnostics if diagnostic.severity == "error"}
    excused: set[int] = set()
    loose = [tensor for tensor in tensors.values() if graph.broken and len(tensor.watchers) <= bool(tensor.producer)]
    _excuse([*solver.doubtful, *(t for t in loose if t.ref not in graph.outputs.values())], excused)
    _excuse((t for node in solver.nodes if node.failed or node.call.id in named for t in node.ports.values()), excused)

    problems: list[Problem] = []
    for name in graph.contract.inputs:
        tensor = tensors[Ref(None, name)]
        if not tensor.complete and id(tensor) not in excused:
            known = f"is only known to be {tensor}" if tensor.get(RANK) else "has no shape"
            remedy = venues.DECLARE_INPUT.python.format(port="" if name == "x" else f"{name}=")
            span = tensor.watchers[0].span if tensor.watchers else None
            if graph.source is not None and not graph.source.strip():
                known += ", and the config is empty"
            problems.append(Problem(Diagnostic("E_AMBIGUOUS", f"the input {name} {known}", span, help=remedy)))
            _excuse([tensor], excused)

    # Giving an open size a made-up value shows which other open sizes merely followed from it.
    solver.guessing, lines = True, set()
    for node in solver.nodes:
        still_open = [
            node.ports[p] for p in node.call.outputs if not node.ports[p].complete and id(node.ports[p]) not in excused
        ]
        if not still_open or len(problems) >= MAX_PROBLEMS:
            continue
        ends = [name for name, ref in graph.outputs.items() if ref and not tensors[ref].complete]
        problem, tensor = open_problem(node, []), still_open[0]
        with_hint = open_problem(node, ends)
        solver.doubtful.clear()
        missing = [axis for axis in range(tensor.get(RANK) or 0) if axis not in tensor.facts]
        solver.assume(tensor, {axis: tensor.bounds.get(axis, (0,))[0] or _MADE_UP_SIZE for axis in missing})
        _excuse([tensor, *solver.doubtful], excused)
        if (node.span or node.index) not in lines:
            lines.add(node.span or node.index)
            reaches = any((ref := graph.outputs[name]) and tensors[ref].complete for name in ends)
            problems.append(with_hint if reaches else problem)
    return problems


def _excuse(tensors: Iterable[Tensor], excused: set[int]) -> None:
    """Add these tensors, if open, and every open tensor that is connected to them through open ones."""
    stack, seen = list(tensors), set[int]()
    while stack:
        tensor = stack.pop()
        if not tensor.complete and id(tensor) not in excused:
            excused.add(id(tensor))
            stack += [other for node in tensor.watchers if node.index not in seen for other in node.ports.values()]
            seen.update(node.index for node in tensor.watchers)
