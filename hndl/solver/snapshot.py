"""Finish the nodes whose shapes are known, and copy the solver's state into frozen values."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Literal

from ..graph import Ref
from ..operator.declaration import INJECTED, Operator
from ..shapes import Dim, Size, names_in, public
from ..text import listing
from ..values import FrozenDict
from .facts import DTYPE, Failure, NodeState, Tensor
from .findings import Findings
from .matching import bind, layout_of
from .memo import CachedVisit
from .node_view import View, depends_on_free_axis
from .nodes import Node, Port, SolvedShape
from .propagation import Propagator, as_failure

_NO_SYMBOLS: FrozenDict[str, int] = FrozenDict()


class Snapshot:
    def __init__(self, solver: Propagator) -> None:
        self._solver = solver
        self._shapes: dict[Tensor, SolvedShape] = {}
        self._free_sizes: dict[Hashable, int | str | None] = {}
        self._of_open_nodes: dict[Hashable, Findings] = {}
        self._has_conditions = bool(solver.store.conditions.merged())

    def port(self, name: str, ref: Ref | None, declared: Sequence[Size | None] | None) -> Port:
        as_declared: SolvedShape = declared and tuple(map(public, declared))
        if ref is None:
            return Port(name, None, None, None, as_declared)
        tensor = self._solver.tensors[ref]
        return Port(name, ref, self._shape(tensor), tensor.get(DTYPE), as_declared)

    def node(self, state: NodeState) -> Node:
        call = state.call
        operator = call.operator
        findings = self._shared_findings(state)
        return Node(
            id=call.id,
            op=call.alias,
            identity=operator.identity if operator else "",
            version=operator.version if operator else 0,
            args=findings.args,
            inputs=call.inputs,
            input_shapes=findings.input_shapes,
            output_shapes=findings.output_shapes,
            input_dtypes=findings.input_dtypes,
            output_dtypes=findings.output_dtypes,
            options=call.options,
            policy=call.policy,
            written=call.written,
            inferred=findings.inferred,
            symbols=findings.symbols,
            status=findings.status,
            probed=state.probed,
            span=state.span,
            groups=call.groups,
        )

    def _shared_findings(self, state: NodeState) -> Findings:
        visit = self._solver.cached_visits.get(state)
        # Conditions change how free sizes are written, so the same visit may then give another result.
        if visit is None or state.failed or self._has_conditions:
            return self._findings(state)
        if not visit.complete:
            return self._open_findings(state, visit)
        if visit.findings:
            state.args.update(visit.findings.args)
            return visit.findings
        findings = self._findings(state)
        if not state.failed:
            visit.findings = findings
        return findings

    def _open_findings(self, state: NodeState, visit: CachedVisit) -> Findings:
        """After a mistake, long chains stay open. Nodes with one visit and equal tensors share their findings."""
        known = [tensor.memo_key for tensor in state.ports.values()]
        if not all(known) or state.shared or state.settled or state.doubted:
            return self._findings(state)
        key = (id(visit), *known)
        if key in self._of_open_nodes:
            return self._of_open_nodes[key]
        findings = self._findings(state)
        if findings.status == "open":
            self._of_open_nodes[key] = findings
        return findings

    def _findings(self, state: NodeState) -> Findings:
        call = state.call
        input_shapes = self._shapes_at(state, call.inputs)
        output_shapes = self._shapes_at(state, call.outputs)
        complete = not state.doubted and all(tensor.complete for tensor in state.ports.values())
        symbols: Mapping[str, int] = _NO_SYMBOLS
        if call.operator and complete and not state.failed:
            try:
                _finish_arguments(state, call.operator, input_shapes, output_shapes)
                symbols = self._symbols(state, call.operator)
            except Exception as error:
                self._solver.fail(state, as_failure(state, error))

        names = call.operator.args if call.operator else ()
        args = FrozenDict({name: state.args[name] for name in names})
        inferred = [name for name, value in args.items() if name not in call.written and value != call.args.get(name)]
        status: Literal["resolved", "open", "failed"] = "resolved" if complete else "open"
        return Findings(
            args=args,
            input_shapes=input_shapes,
            output_shapes=output_shapes,
            input_dtypes=_dtypes_at(state, call.inputs),
            output_dtypes=_dtypes_at(state, call.outputs),
            inferred=tuple(inferred),
            symbols=symbols,
            status="failed" if state.failed else status,
        )

    def _symbols(self, state: NodeState, operator: Operator) -> Mapping[str, int]:
        """The values of the shape symbols that the constructor names."""
        symbols = {}
        for symbol in operator.injected:
            if symbol in INJECTED:
                continue
            view = View(state, self._solver.store)
            layout = layout_of(view)
            bound = bind(view, layout.symbols.get(symbol, ()), layout.arguments.get(symbol, ()))
            if bound is None:
                continue
            value, fact = bound
            if arguments := layout.arguments[symbol]:
                value = state.args[arguments[0]]
            elif free := names_in(value):
                raise depends_on_free_axis(state.call.alias, "the size of the parameters", value, free, (fact,))
            symbols[symbol] = value
        return FrozenDict(symbols) if symbols else _NO_SYMBOLS

    def _shapes_at(self, state: NodeState, ports: Iterable[str]) -> Mapping[str, SolvedShape]:
        return FrozenDict({port: self._shape(state.ports[port]) for port in ports})

    def _shape(self, tensor: Tensor) -> SolvedShape:
        if tensor not in self._shapes:
            shape = tensor.shape
            self._shapes[tensor] = None if shape is None else tuple(map(self._size, shape))
        return self._shapes[tensor]

    def _size(self, size: Size | None) -> int | str | None:
        if not isinstance(size, Dim):
            return size
        if size.terms not in self._free_sizes:
            self._free_sizes[size.terms] = public(self._solver.store.conditions.simplify(size))
        return self._free_sizes[size.terms]


def _dtypes_at(state: NodeState, ports: Iterable[str]) -> Mapping[str, str | None]:
    return FrozenDict({port: state.ports[port].get(DTYPE) for port in ports})


def _finish_arguments(
    state: NodeState,
    operator: Operator,
    input_shapes: Mapping[str, SolvedShape],
    output_shapes: Mapping[str, SolvedShape],
) -> None:
    """Run `finalize`, and check that the arguments are all known and go together."""
    call = state.call
    if operator.finalize:
        args = {name: state.args[name] for name in operator.args}
        args.update(operator.finalize(args, input_shapes, output_shapes) or {})
        converted = {name: operator.args[name].convert(value) for name, value in args.items() if value is not None}
        state.args.update(converted)
    if missing := [name for name in operator.args if name not in state.args]:
        message = f"the shapes around {call.alias} are known, but do not fix {listing(missing)}"
        raise Failure("E_UNRESOLVED", message, help=f"write a value for {listing(missing)}")

    # The written arguments were validated when the call was read.
    has_inferred = len(state.args) > len(call.args)
    if has_inferred and (objection := operator.objection(state.args)):
        code = "E_CONSTRAINT" if objection.code == "E_ARGUMENT" else objection.code
        inferred = tuple(fact for fact in state.facts.values() if fact.causes)
        raise Failure(code, objection.message, inferred, objection.help)
