"""The worklist: a new fact wakes only the nodes next to it, so the work is linear in the graph."""

from __future__ import annotations

import heapq
import traceback
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from pathlib import Path

from ..errors import MAX_PROBLEMS, HNDLError
from ..graph import Graph
from ..limits import Limits
from ..registry import Registry
from ..shapes import Dim, Size, Undecidable, format_shape, names_in
from . import clashes, memo
from .facts import DTYPE, RANK, Fact, Failure, Key, Kind, Mismatch, NodeState, SharedModule, Tensor, Value
from .matching import apply
from .node_view import View
from .problems import Problem, node_problem, output_problem
from .size_sampling import sample_sizes
from .store import Store
from .wording import describe_mismatch, describe_output

_SOLVER_FOLDER = Path(__file__).parent


class Propagator:
    """Visits the nodes of one graph until none has anything to add.

    Attributes:
        tensors: By `Ref`, or by the plain tuple that equals it.
        doubtful: The tensors that a mistake kept from being known.
        guessing: Whether sizes are being made up after a mistake. What fails then is not reported.
        cached_visits: For each node that has one, the cached visit that it made or replayed.
    """

    def __init__(self, graph: Graph, registry: Registry, limits: Limits) -> None:
        self.graph = graph
        self.store = Store(registry, limits, graph.contract.dtype)
        self.tensors: dict[tuple[str | None, str], Tensor] = {
            (None, name): Tensor(name) for name in graph.contract.inputs
        }
        self.nodes: list[NodeState] = []
        self.problems: list[Problem] = []
        self.doubtful: list[Tensor] = []
        self.guessing = False
        self.cached_visits: dict[NodeState, memo.CachedVisit] = {}
        self._visits_recorded = 0
        self._by_id: dict[str, NodeState] = {}
        self._reported: set[Hashable] = set()
        self._queue: deque[NodeState] = deque()
        self._newly_lost: list[Tensor] = []
        """Results of mistakes, from which `_is_blind` has yet to mark what follows."""
        self._rankless: set[Tensor] = set()
        """The tensors whose rank a mistake has hidden."""
        self._lost: set[Tensor] = set()
        """Those of which it has hidden any size."""
        self._blind: dict[NodeState, None] = {}
        """The nodes that wait to apply a default to a tensor without a rank."""

    def _connect(self, node: NodeState) -> None:
        call = node.call
        self.nodes.append(node)
        self._by_id[call.id] = node
        for port, ref in call.inputs.items():
            if ref:
                tensor = self.tensors[ref]
            else:
                tensor = Tensor()
                self.doubtful.append(tensor)
                self._newly_lost.append(tensor)
            node.ports[port] = tensor
            tensor.watchers.append(node)
        for port in call.outputs:
            tensor = node.ports[port] = self.tensors[call.id, port] = Tensor(port, node)
            tensor.watchers.append(node)
        if node.failed:
            self._newly_lost += node.outputs
        elif call.options.share:
            self._share(node, call.options.share)

    def _share(self, node: NodeState, owner_id: str) -> None:
        owner = self._by_id[owner_id]
        if owner.shared is None:
            owner.shared = SharedModule(owner)
            self._tell_sharers(owner, owner.shared)
        node.shared = owner.shared
        node.shared.nodes.append(node)
        self._tell_sharers(node, node.shared)

    def _tell_sharers(self, node: NodeState, shared: SharedModule) -> None:
        assert node.call.operator
        for name, arg in node.call.operator.args.items():
            if arg.inferable and name not in shared.arguments and (fact := node.argument(name)):
                shared.arguments[name] = fact
                self._wake(shared.nodes)

    def apply_inputs(self) -> None:
        for name in self.graph.contract.inputs:
            self._apply_input(name)

    def take_new_calls(self) -> None:
        """Add the calls that the graph has gained, and follow their consequences."""
        first = len(self.nodes)
        for index, call in enumerate(self.graph.calls[first:], first):
            node = NodeState(call, index)
            self._connect(node)
            self._wake([node])
        self._drain()

    def run(self) -> None:
        """Inputs first and outputs second, so that a conflict is blamed where a reader would look for it."""
        contract = self.graph.contract
        self.apply_inputs()
        self.take_new_calls()
        for name, ref in self.graph.outputs.items():
            if ref:
                self._apply_output(name, self.tensors[ref])
        self.settle()

        for name in contract.inputs:
            tensor = self.tensors[None, name]
            if tensor.get(DTYPE) is None:
                self.assume(tensor, {DTYPE: contract.dtype})
        self.sample(self.nodes)
        self._settle_blindly()

    def sample(self, nodes: Iterable[NodeState]) -> None:
        """A relation written for ints may skip a free size without comparing it, and so never ask for samples."""
        for node in nodes:
            if not node.failed and _may_need_samples(node) and not all(tensor.complete for tensor in node.outputs):
                self._visit(node, sampling=True)
                self.settle()

    def assume(self, tensor: Tensor, values: Mapping[Key, Value]) -> None:
        """Give a tensor values that nothing implies, and follow their consequences."""
        for key, value in values.items():
            tensor.facts[key] = Fact(tensor, key, value, "input", rule="x")
        tensor.memo_key = ""
        self._wake(tensor.watchers)
        self.settle()

    def fail(self, node: NodeState, failure: Failure) -> None:
        """Take the node's latest writes back, and go on without it."""
        self.store.roll_back()
        node.failed = True
        self.doubtful += node.ports.values()
        self._newly_lost += node.outputs
        if self._would_report(node, failure.code):
            self._reported.add((failure.code, node.span or node.index))
            self.problems.append(node_problem(node, failure, self.store))

    def _would_report(self, node: NodeState, code: str) -> bool:
        """A line in a loop is reported once."""
        is_reported = (code, node.span or node.index) in self._reported
        return not is_reported and not self.guessing and len(self.problems) < MAX_PROBLEMS

    def settle(self) -> None:
        """Finish propagating, then apply the operators' defaults one at a time, earliest first."""
        self._drain()
        while self.store.waiting:
            turn, index = heapq.heappop(self.store.waiting)
            node = self.nodes[index]
            self._spread_losses()
            if any(tensor in self._rankless and RANK not in tensor.facts for tensor in node.inputs):
                self._blind[node] = None
            elif any(tensor in self._lost and not tensor.complete for tensor in node.inputs):
                continue  # a default would make the size up, as `h * gate` would give `h` the gate's height of 1
            elif node.settled < turn:
                node.settled = turn
                self._wake([node])
                self._drain()

    def _spread_losses(self) -> None:
        """Follow what the latest mistakes hide to the tensors after them."""
        if self._newly_lost:
            _spread(self._newly_lost, self._rankless, lambda tensor: RANK not in tensor.facts)
            _spread(self._newly_lost, self._lost, lambda tensor: not tensor.complete)
            self._newly_lost = []

    def _settle_blindly(self) -> None:
        """After a mistake a default is a guess. It still shows a chain's widths, but no relation may build on it."""
        self.guessing = True
        for node in self._blind:
            node.settled = 1
        self._wake(self._blind)
        while self._queue:
            node = self._queue.popleft()
            has_relation = node.call.operator and node.call.operator.relation
            if node in self._blind or not has_relation:
                self._visit(node)
            node.doubted = True
            node.failed = False
            node.queued = False
        self.guessing = False

    def _wake(self, nodes: Iterable[NodeState]) -> None:
        for node in nodes:
            if not node.queued and not node.failed:
                node.queued = True
                self._queue.append(node)

    def _drain(self) -> None:
        while self._queue:
            node = self._queue.popleft()
            self._visit(node)
            node.queued = False  # only now, so that its own writes do not wake it

    def _visit(self, node: NodeState, sampling: bool = False) -> None:
        key = None if sampling else memo.key_of(node, self.store)
        if cached := memo.cache.get(key):
            self.cached_visits[node] = cached
            touched = cached.replay(node)
        else:
            self._work_out(node, sampling, key)
            touched = self.store.commit()
        for tensor in touched:
            self._wake(tensor.watchers)
        if node.shared and not node.failed:
            self._tell_sharers(node, node.shared)

    def _work_out(self, node: NodeState, sampling: bool, key: Hashable | None) -> None:
        store = self.store
        store.cacheable = True
        view = View(node, store)
        try:
            if self.guessing and view.operator.traced:
                raise Failure("E_AMBIGUOUS", "not worth tracing for a made-up size")
            for name, fact in node.shared.arguments.items() if node.shared else ():
                view.infer(name, fact.value, (fact,))
            _advance(view, sampling)
        except Mismatch as mismatch:
            code = "E_DTYPE" if mismatch.old.key == DTYPE else "E_CONSTRAINT"
            if self._would_report(node, code):
                self.fail(node, describe_mismatch(node, *clashes.at_node(node, mismatch, store)))
            else:
                self.fail(node, Failure(code, "nobody will read this, so it is not worth wording"))
        except Exception as error:
            self.fail(node, as_failure(node, error))
        else:
            if key and store.cacheable and not store.narrowed and self._visits_recorded < memo.MOST_PER_NETWORK:
                self._visits_recorded += 1
                self.cached_visits[node] = memo.record(key, node, store)

    def _apply_input(self, name: str) -> None:
        contract = self.graph.contract
        tensor = self.tensors[None, name]
        shape = contract.inputs[name]
        try:
            for fact in _declared("input", name, name, tensor, shape, contract.input_dtypes[name]):
                self.store.write(fact)
        except Failure as failure:  # a shape that a repair made up has not been checked against the limits
            raise HNDLError(failure.code, failure.message, help=failure.help) from None
        if shape is None:
            self.store.write(Fact(tensor, 0, Dim.named("B"), "input", rule=name))
        self.store.commit()

    def _apply_output(self, name: str, tensor: Tensor) -> None:
        contract = self.graph.contract
        label = contract.output_label if name == "out" else f"the output {name}"
        facts = _declared("output", name, label, tensor, contract.outputs[name], contract.output_dtypes.get(name))
        try:
            for fact in facts:
                self.store.write(fact)
        except Mismatch as mismatch:
            self.store.roll_back()
            self.doubtful.append(tensor)
            failure = describe_output(name, contract, *clashes.among(facts, mismatch, self.store))
            self.problems.append(output_problem(name, tensor, failure, self.store))
        if self.store.commit():
            self._wake(tensor.watchers)


def _declared(
    side: Kind, name: str, label: str, tensor: Tensor, shape: Sequence[Size | None] | None, dtype: str | None
) -> list[Fact]:
    """The facts that the user declared for an input or an output. `label` is what explanations call the declaration."""
    values: list[tuple[Key, Value]] = [(RANK, len(shape)), *enumerate(shape)] if shape else []
    values.append((DTYPE, dtype))
    rule = f"{label} {format_shape(shape)}"
    return [Fact(tensor, key, value, side, rule=rule, role=name) for key, value in values if value is not None]


def _advance(view: View, sampling: bool) -> None:
    """Apply the node's declaration, and fall back on sample sizes if it cannot work with free ones."""
    if not sampling:
        try:
            apply(view)
            return
        except Undecidable:
            pass
        except (TypeError, AttributeError):
            if not _may_need_samples(view.node):
                raise
    view.store.cacheable = False
    sample_sizes(view)


def _spread(starts: Iterable[Tensor], reached: set[Tensor], lacks: Callable[[Tensor], bool]) -> None:
    """Add each tensor that lacks something, and that follows one of `starts` through others that do."""
    stack = list(starts)
    while stack:
        tensor = stack.pop()
        if tensor not in reached and lacks(tensor):
            reached.add(tensor)
            for reader in tensor.watchers:
                stack += reader.outputs


def _may_need_samples(node: NodeState) -> bool:
    """Whether the inputs are all known, and have a free size that the relation may not be written for."""
    operator = node.call.operator
    if operator is None or operator.relation is None or operator.capabilities.free_sizes:
        return False
    if not all(tensor.complete for tensor in node.inputs):
        return False
    first_axis = 1 if operator.batch == "shared" else 0  # a shared batch is not the relation's concern
    return any(names_in(*(tensor.shape or ())[first_axis:]) for tensor in node.inputs)


def as_failure(node: NodeState, error: Exception) -> Failure:
    """Whatever an operator's hook raised, as a failure of its node."""
    alias = node.call.alias
    if isinstance(error, Failure):
        return error
    if isinstance(error, HNDLError):
        first = error.diagnostics[0]
        return Failure(first.code, first.message, help=first.help, notes=first.notes)
    if isinstance(error, Undecidable):
        return Failure("E_CONSTRAINT", f"{alias} cannot be worked out: {error}", help="give the free axes fixed sizes")

    # It is a bug in the declaration, so say where in its own code.
    frames = traceback.extract_tb(error.__traceback__)
    own_frames = [frame for frame in frames if Path(frame.filename).parent != _SOLVER_FOLDER]
    notes = tuple(f"in {frame.name}, line {frame.lineno}: {frame.line or frame.filename}" for frame in own_frames[-1:])
    remedy = "refuse with s.error(...)"
    if "NoneType" in str(error):
        remedy = "a relation must allow for shapes and sizes that are still None"
    message = f"the declaration of {alias} raised {type(error).__name__}: {error}"
    return Failure("E_REGISTRY", message, help=remedy, notes=notes)
