"""Describe the rows of a trace for the displays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any

import torch
from torch import nn

from ...description import ArgumentInfo, BlockInfo, Cost, NodeInfo, Part, ReceptiveField, SourceLine, TensorInfo
from ...graph import Ref
from ...operator.declaration import declaration_of
from ...plan import ResolvedPlan
from ...text import listing
from ...tracing.flow import Place, Scope, Value
from ..state.construct import dtype_text
from .arguments import function_arguments, layer_arguments
from .constructions import Constructions
from .copies import Scripted
from .fields import RowFields
from .kinds import category_of, symbol_of
from .ownership import Idle, Ownership, Weights
from .repeats import Repeats
from .rows import Block, Row, Rows, function_name, plan_of, source_of
from .runs import Run
from .scaling import Scaling
from .source_lines import SourceLines


class Describer:
    """The parts of a `Description`, with costs for one example."""

    def __init__(self, run: Run, rows: Rows, scaling: Scaling, constructions: Constructions) -> None:
        self.rows = rows
        self.scaling = scaling
        self.constructions = constructions
        self.ownership = Ownership(rows)
        self.fields = RowFields(rows)
        self.lines = SourceLines()
        self._run = run
        self._repeats = Repeats()
        self._refs: dict[Value, Ref] = {}
        self._first_rows: dict[nn.Module, str] = {}
        self.inputs = tuple(self._input(value, name) for value, name in _named_inputs(run.flow.root).items())
        self.body = self._parts(rows.parts) + self._idle()
        self.outputs = tuple(self._outputs())

    def costs(self, batch_size: int) -> list[Cost]:
        """A cost for each node, in order."""
        costs = [self._cost(row, batch_size) for row in self.rows.rows]
        return costs + [_cost_of(idle.path, idle.weights, 0, 0) for idle in self.ownership.idle]

    def _cost(self, row: Row, batch_size: int) -> Cost:
        macs: Fraction | int | None = None
        if self._run.recorder.uncounted.isdisjoint(row.operations):
            macs = sum([self.scaling.macs(operation, batch_size) for operation in row.operations])
        size = sum([self.scaling.elements(value, batch_size) * value.dtype.itemsize for value in row.outputs])
        weights = self.ownership.weights[row]
        return _cost_of(row.id, weights, None if macs is None else round(macs), size, self.fields.own.get(row.id))

    def _tensor(self, name: str, value: Value, source: Ref | None = None) -> TensorInfo:
        return TensorInfo(name, self.scaling.shape(value), dtype_text(value.dtype), source)

    def _input(self, value: Value, name: str) -> TensorInfo:
        self._refs[value] = Ref(None, name)
        return self._tensor(name, value)

    def ref(self, value: Value) -> Ref | None:
        """What the description calls a tensor. One that a layer made but did not return goes by that layer."""
        if value in self._refs:
            return self._refs[value]
        if (source := source_of(value)) is not value:
            return self.ref(source)
        row = self.rows.row_of.get(value.producer) if value.producer else None
        return self._refs.get(row.outputs[0]) if row and row.outputs else None

    def _outputs(self) -> Iterator[TensorInfo]:
        root = self._run.flow.root
        if not root.returned:
            yield TensorInfo("out", None)
        for name, value in named_outputs(root.result):
            yield self._tensor(name, value, self.ref(value))

    def _parts(self, parts: Sequence[Row | Block]) -> tuple[Part, ...]:
        return self._repeats.folded(
            [self._node(part) if isinstance(part, Row) else self._block(part) for part in parts]
        )

    def _block(self, block: Block) -> BlockInfo:
        place = self._place(block.scope.place, block.scope)
        return BlockInfo(
            label=class_name(block.scope.module),
            name=block.name,
            body=self._parts(block.parts),
            line=place.line if place else None,
            place=place,
            shares=block.first_call,
        )

    def _node(self, row: Row) -> NodeInfo:
        refs = [ref for ref in dict.fromkeys(map(self.ref, row.inputs)) if ref]
        ports = ["out"] if len(row.outputs) == 1 else [f"out{index}" for index in range(len(row.outputs))]
        outputs = tuple(map(self._tensor, ports, row.outputs))
        self._refs.update({value: Ref(row.id, port) for port, value in zip(ports, row.outputs)})
        has_failed = row is self.rows.failed
        place = self._place(row.place, row.scope if row.is_layer else None)
        return NodeInfo(
            id=row.id,
            op=class_name(row.scope.module) if row.is_layer else function_name(row.operations[0]),
            inputs={"x": refs[0]} if len(refs) == 1 else {f"x{index}": ref for index, ref in enumerate(refs)},
            outputs=(TensorInfo("out", None),) if has_failed else outputs,
            arguments=self._arguments(row),
            cost=self._cost(row, 1),
            parameters=self.ownership.weights[row].listed,
            status="failed" if has_failed else "resolved",
            category=category_of(row),
            symbol="" if row.is_layer or has_failed else symbol_of(row.operations[0]),
            summary=_summary(row),
            line=place.line if place else None,
            place=place,
            auto_named=not row.is_layer,
        )

    def _arguments(self, row: Row) -> tuple[ArgumentInfo, ...]:
        if not row.is_layer:
            return function_arguments(row.operations[0])
        module = row.scope.module
        arguments = layer_arguments(module)
        listed = self.ownership.weights[row].listed
        first = self._first_rows.setdefault(module, row.id)
        if first != row.id:
            return (*arguments, ArgumentInfo("share", first)) if listed else arguments
        ties = [parameter.tied_to for parameter in listed if parameter.tied_to]
        return (*arguments, ArgumentInfo("tie", listing(ties, most=2))) if ties else arguments

    def _place(self, place: Place | None, scope: Scope | None) -> SourceLine | None:
        """Where a call was made. A layer that no line of the user's calls goes by the line that made it."""
        parent = scope.parent if scope else None
        if scope and parent and (plan := plan_of(parent.module)):
            return _config_line(plan, scope.path.rpartition("nodes.n_")[2])
        is_in_sequence = parent is not None and isinstance(parent.module, nn.Sequential) and place == parent.place
        if (
            scope
            and (place is None or is_in_sequence)
            and (found := self.constructions.find(scope.path, thoroughly=False))
        ):
            return found.place
        return self.lines[place]

    def _idle(self) -> tuple[Part, ...]:
        """A last block for the parameters that took no part, so that the total is the module's."""
        if not self.ownership.idle:
            return ()
        has_failed = self._run.flow.error is not None
        nodes = tuple(_idle_node(idle, has_failed) for idle in self.ownership.idle)
        return (
            BlockInfo(label="", name="not reached" if has_failed else "not used", body=nodes, folded=len(nodes) > 4),
        )


def class_name(module: nn.Module) -> str:
    if isinstance(module, Scripted):
        return str(module.original_name)
    if declared := declaration_of(type(module)):
        return str(getattr(module, "layer", declared.alias)) if declared.traced else declared.alias
    return type(module).__name__


def named_outputs(result: Any, name: str = "") -> Iterator[tuple[str, Value]]:
    """`out` for a lone tensor, `out0`, `out1` for those of a tuple, and their keys for those of a dict."""
    if isinstance(result, Value):
        yield name or "out", result
    elif isinstance(result, tuple | list):
        for index, item in enumerate(result):
            yield from named_outputs(item, f"{name}.{index}" if name else f"out{index}")
    elif isinstance(result, dict):
        for key, item in result.items():
            yield from named_outputs(item, f"{name}.{key}" if name else str(key))


def _named_inputs(root: Scope) -> dict[Value, str]:
    names: dict[Value, str] = {}
    for value in root.inputs:
        is_taken = value.name in names.values()  # two dicts may have the same key
        names.setdefault(value, f"{value.name}#{len(names) + 1}" if is_taken else value.name)
    return names


def _cost_of(
    node_id: str, weights: Weights, macs: int | None, activation_bytes: int, sees: ReceptiveField | None = None
) -> Cost:
    return Cost(
        id=node_id,
        parameters=weights.parameters,
        trainable_parameters=weights.trainable,
        macs=macs,
        parameter_bytes=weights.bytes,
        activation_bytes=activation_bytes,
        sees=sees,
    )


def _idle_node(idle: Idle, has_failed: bool) -> NodeInfo:
    part = idle.part
    return NodeInfo(
        id=idle.path,
        op="Parameter" if isinstance(part, torch.Tensor) else class_name(part),
        arguments=() if isinstance(part, torch.Tensor) else layer_arguments(part),
        cost=_cost_of(idle.path, idle.weights, 0, 0),
        parameters=idle.weights.listed,
        summary="The run ended before it." if has_failed else "It took no part in this run.",
    )


def _summary(row: Row) -> str:
    """What a layer of the user's own does, since its row hides that."""
    module = row.scope.module
    if not row.is_layer or type(module).__module__.startswith("torch."):
        return ""
    if declared := declaration_of(type(module)):
        return declared.summary
    if isinstance(module, Scripted):
        return "TorchScript, whose layers cannot be watched."
    return f"Calls {listing(list(dict.fromkeys(map(function_name, row.operations))))}." if row.operations else ""


def _config_line(plan: ResolvedPlan, node_id: str) -> SourceLine | None:
    line = plan[node_id].line
    if not line or not plan.source:
        return None
    return SourceLine("config", line, plan.source.splitlines()[line - 1].strip())
