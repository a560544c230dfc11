"""The worklist: a new fact wakes only the nodes next to it, so the work is linear in the graph."""

from __future__ import annotations

import heapq
import traceback
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import MAX_PROBLEMS, HNDLError
from ..graph import Graph, Ref
from ..limits import Limits
from ..registry import Registry
from ..shapes import Dim, Undecidable, format_shape, names_in
from . import clashes
from . import memo as precedents
from .facts import DTYPE, RANK, Fact, Failure, Mismatch, NodeState, Tensor
from .matching import apply
from .node_view import View
from .problems import Problem, node_problem, output_problem
from .size_sampling import probe
from .store import Store
from .wording import describe_mismatch, describe_output

_SOLVER = Path(__file__).parent


class Propagator:
    def __init__(self, graph: Graph, registry: Registry, limits: Limits) -> None:
        self.graph, self.store = graph, Store(registry, limits, graph.contract.dtype)
        self.tensors = {Ref(None, name): Tensor(Ref(None, name)) for name in graph.contract.inputs}
        self.nodes = [NodeState(call, index) for index, call in enumerate(graph.calls)]
        self.problems: list[Problem] = []
        self.doubtful: list[Tensor] = []
        """Tensors that a mistake kept from being known."""
        self.guessing = False
        self._recorded = 0
        self._blamed: set[Any] = set()
        self._queue: deque[NodeState] = deque()
        for node in self.nodes:
            for port, ref in node.call.inputs.items():
                node.ports[port] = self.tensors[ref] if ref else Tensor(None)
                self.doubtful += [] if ref else [node.ports[port]]
            for port in node.call.outputs:
                ref = Ref(node.call.id, port)
                node.ports[port] = self.tensors[ref] = Tensor(ref, node)
            for tensor in node.ports.values():
                tensor.watchers.append(node)
        self._lost = [*self.doubtful, *(node.ports["out"] for node in self.nodes if node.failed)]
        self._hidden: set[Tensor] = set()
        self._blind: dict[NodeState, None] = {}

    def run(self) -> None:
        """Inputs first and outputs second, so that a conflict is blamed where a reader would look for it."""
        contract = self.graph.contract
        for name, shape in contract.inputs.items():
            tensor = self.tensors[Ref(None, name)]
            try:
                for fact in self._declared("input", name, tensor, shape, contract.input_dtypes[name]):
                    self.store.write(fact)
            except Failure as failure:  # a shape that a repair made up has not been checked against the limits
                raise HNDLError(failure.code, failure.message, help=failure.help) from None
            if shape is None:
                self.store.write(Fact(tensor, 0, Dim.named("B"), "input", rule=name))
        self.store.commit()
        self.wake(self.nodes)
        self.drain()
        for name, ref in self.graph.outputs.items():
            if ref:
                self._apply_output(name, self.tensors[ref])
        self.drain()
        self.settle()
        for name in contract.inputs:
            tensor = self.tensors[Ref(None, name)]
            if tensor.get(DTYPE) is None:
                self.assume(tensor, {DTYPE: contract.dtype})
        for node in self.nodes:
            # A relation written for ints may skip a free size without comparing it, and so never ask to be probed.
            if (
                not node.failed
                and not all(node.ports[port].complete for port in node.call.outputs)
                and _has_free_input(node)
            ):
                self._visit(node, probing=True)
                self.settle()
        self._settle_blindly()

    def settle(self) -> None:
        """Apply the operators' defaults one at a time, earliest first."""
        self.drain()
        while self.store.waiting:
            node = self.nodes[heapq.heappop(self.store.waiting)]
            if self._is_blind(node):
                self._blind[node] = None
            elif not node.settled:
                node.settled = True
                self.wake([node])
                self.drain()

    def _is_blind(self, node: NodeState) -> bool:
        """Whether a mistake before it hides even the number of an input's axes."""
        while self._lost:
            if (tensor := self._lost.pop()) not in self._hidden and RANK not in tensor.facts:
                self._hidden.add(tensor)
                self._lost += [reader.ports[port] for reader in tensor.watchers for port in reader.call.outputs]
        inputs = (node.ports[port] for port in node.call.inputs)
        return any(tensor in self._hidden and RANK not in tensor.facts for tensor in inputs)

    def _settle_blindly(self) -> None:
        """After a mistake a default is a guess. It still shows a chain's widths, but no relation may build on it."""
        self.guessing = True
        for node in self._blind:
            node.settled = True
        self.wake(list(self._blind))
        while self._queue:
            node = self._queue.popleft()
            if node in self._blind or not (node.call.operator and node.call.operator.relation):
                self._visit(node)
            node.doubted, node.failed, node.queued = True, False, False
        self.guessing = False

    def assume(self, tensor: Tensor, values: dict[Any, Any]) -> None:
        for key, value in values.items():
            tensor.facts[key] = Fact(tensor, key, value, "input", rule="x")
        self.wake(tensor.watchers)
        self.settle()

    def wake(self, nodes: Sequence[NodeState]) -> None:
        for node in nodes:
            if not node.queued and not node.failed:
                node.queued = True
                self._queue.append(node)

    def drain(self) -> None:
        while self._queue:
            node = self._queue.popleft()
            self._visit(node)
            node.queued = False

    def fail(self, node: NodeState, failure: Failure) -> None:
        self.store.roll_back()
        node.failed = True
        self.doubtful += node.ports.values()
        self._lost += [node.ports[port] for port in node.call.outputs]
        if self._is_news(node, failure.code):
            self._blamed.add((failure.code, node.span or node.index))
            self.problems.append(node_problem(node, failure, self.store))

    def _is_news(self, node: NodeState, code: str) -> bool:
        """Whether a failure would be reported. A line in a loop is reported once."""
        is_blamed = (code, node.span or node.index) in self._blamed
        return not is_blamed and not self.guessing and len(self.problems) < MAX_PROBLEMS

    def _visit(self, node: NodeState, probing: bool = False) -> None:
        situation = None if probing else precedents.situation(node, self.store)
        if precedent := precedents.known.get(situation):
            precedent.repeat(node, self.store)
            node.precedent = precedent
        else:
            self._work_out(node, probing, situation)
        for holder in dict.fromkeys(self.store.commit()):
            self.wake(holder.watchers)

    def _work_out(self, node: NodeState, probing: bool, situation: Any) -> None:
        store = self.store
        view, store.plain = View(node, store), True
        try:
            if self.guessing and view.operator.traced:
                raise Failure("E_AMBIGUOUS", "not worth tracing for a made-up size")
            _advance(view, probing)
        except Mismatch as mismatch:
            code = "E_DTYPE" if mismatch.old.key == DTYPE else "E_CONSTRAINT"
            if self._is_news(node, code):
                self.fail(node, describe_mismatch(node, *clashes.at_node(node, mismatch, store)))
            else:
                self.fail(node, Failure(code, "nobody will read this, so it is not worth wording"))
        except Exception as error:
            self.fail(node, as_failure(node, error))
        else:
            if situation and store.plain and not store.narrowed and self._recorded < precedents.MOST_AT_ONCE:
                self._recorded += 1
                node.precedent = precedents.record(situation, node, store)

    def _declared(
        self, side: str, name: str, tensor: Tensor, shape: Sequence[Any] | None, dtype: str | None
    ) -> list[Fact]:
        label = name if side == "input" else self.graph.contract.output_label if name == "out" else f"the output {name}"
        values: list[tuple[Any, Any]] = [(RANK, len(shape)), *enumerate(shape)] if shape else []
        values.append((DTYPE, dtype))
        rule = f"{label} {format_shape(shape)}"
        return [Fact(tensor, key, value, side, rule=rule, role=name) for key, value in values if value is not None]

    def _apply_output(self, name: str, tensor: Tensor) -> None:
        contract = self.graph.contract
        facts = self._declared("output", name, tensor, contract.outputs[name], contract.output_dtypes.get(name))
        try:
            for fact in facts:
                self.store.write(fact)
        except Mismatch as mismatch:
            self.store.roll_back()
            self.doubtful.append(tensor)
            failure = describe_output(name, contract, *clashes.among(facts, mismatch, self.store))
            self.problems.append(output_problem(name, tensor, failure, self.store))
        if self.store.commit():
            self.wake(tensor.watchers)


def _advance(view: View, probing: bool) -> None:
    if not probing:
        try:
            apply(view)
            return
        except Undecidable:
            pass
        except (TypeError, AttributeError):
            if not _has_free_input(view.node):
                raise
    view.store.plain = False
    probe(view)


def _has_free_input(node: NodeState) -> bool:
    """Whether the inputs are all known, and a relation has to deal with a free size in them."""
    tensors, operator = [node.ports[port] for port in node.call.inputs], node.call.operator
    if not operator or not operator.relation or not all(tensor.complete for tensor in tensors):
        return False
    return not operator.builtin and any(
        names_in(*(tensor.shape or ())[operator.batch == "shared" :]) for tensor in tensors
    )


def as_failure(node: NodeState, error: Exception) -> Failure:
    if isinstance(error, Failure):
        return error
    if isinstance(error, HNDLError):
        first = error.diagnostics[0]
        return Failure(first.code, first.message, help=first.help, notes=first.notes)
    if isinstance(error, Undecidable):
        return Failure(
            "E_CONSTRAINT", f"{node.call.alias} cannot be worked out: {error}", help="give the free axes fixed sizes"
        )
    message = f"the declaration of {node.call.alias} raised {type(error).__name__}: {error}"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename).parent != _SOLVER]
    notes = tuple(f"in {frame.name}, line {frame.lineno}: {frame.line or frame.filename}" for frame in frames[-1:])
    unknown = "NoneType" in str(error)
    remedy = "a relation must allow for shapes and sizes that are still None" if unknown else "refuse with s.error(...)"
    return Failure("E_REGISTRY", message, help=remedy, notes=notes)
