"""Replace runs of steps by the one operator that a person would write.

Each idiom looks at the last step of a run and rewrites it in place, so its output stays the same wire. The other steps
then reach no output, and are dropped.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .observing import is_pytorch_class
from .rules.layers import SUFFIXES
from .steps import INDEX, Network, Slice, Step, Weight, Wire, common_scope
from .subject import Subject, is_uniform

_MOST_VALUES_WRITTEN = 16


class Rewriter:
    def __init__(self, network: Network, subject: Subject) -> None:
        self.network = network
        self.subject = subject
        self.readers = network.readers()
        paths = collections.Counter(weight.path for step in network.steps for weight in step.weights.values())
        self.reused = {path for path, uses in paths.items() if uses > 1}
        """The parameters that several steps take. Those steps must hold them in one shape."""

    def apply(self, idioms: Iterable[Callable[[Rewriter, Step], None]]) -> None:
        for idiom in idioms:
            for step in list(self.network.steps):
                idiom(self, step)
            self.network.drop_unused()
            self.readers = self.network.readers()

    def only_source(self, wire: Wire, *ops: str) -> Step | None:
        """The step that makes a wire, if it is one of `ops` and nothing else takes the wire."""
        is_only_use = wire.step is not None and len(self.readers.get(wire, ())) == 1
        return wire.step if is_only_use and wire.step and wire.step.op in ops else None

    def rewrite(self, step: Step, op: str, inputs: list[Wire], arguments: Mapping[str, Any], *absorbed: Step) -> None:
        step.op = op
        step.inputs = inputs
        step.arguments = dict(arguments)
        for other in absorbed:
            step.scope = common_scope(step.scope, other.scope)
            step.weights = step.weights or other.weights
            step.path = step.path or other.path

    def uniform_value(self, weight: Weight) -> float | None:
        tensor = self.subject.state[weight.path].detach()
        return float(tensor.flatten()[0]) if is_uniform(tensor) else None


def order_of(step: Step) -> list[int]:
    """For `permute` and `transpose`, the input's axis for each of the output's."""
    order = list(range(step.output.rank))
    if step.op == "permute":
        return [0, *step.arguments["dims"].items]
    first, second = step.arguments["dim0"], step.arguments["dim1"]
    order[first], order[second] = order[second], order[first]
    return order


def _layer_norm_on_an_axis(r: Rewriter, step: Step) -> None:
    norm = step.op in ("permute", "transpose") and r.only_source(step.inputs[0], "layer_norm")
    before = norm and r.only_source(norm.inputs[0], "permute", "transpose")
    if not norm or not before or norm.arguments["axis"] != -1:
        return
    there = order_of(before)
    if [there[axis] for axis in order_of(step)] == list(range(len(there))):
        r.rewrite(step, "layer_norm", before.inputs, {**norm.arguments, "axis": there[-1]}, norm, before)


def _global_pool(r: Rewriter, step: Step) -> None:
    if not step.inputs or step.inputs[0].rank not in SUFFIXES or len(step.outputs) != 1 or step.output.rank != 2:
        return
    source = step.inputs[0]
    suffix = SUFFIXES[source.rank]
    if step.op in ("mean", "amax") and source.rank > 3 and step.arguments["dim"] == tuple(range(2, source.rank)):
        r.rewrite(step, f"global_{'avg' if step.op == 'mean' else 'max'}_pool{suffix}", [source], {})
    pool = r.only_source(source, f"adaptive_avg_pool{suffix}", f"adaptive_max_pool{suffix}")
    if step.op in ("flatten", "squeeze") and pool and pool.arguments["output_size"] == 1:
        r.rewrite(step, pool.op.replace("adaptive", "global"), pool.inputs, {}, pool)
        step.output.dimensions = source.dimensions[:2]


def _operand_pairs(step: Step, sign: str) -> list[tuple[Wire, Wire]]:
    if step.op != sign or len(step.inputs) != 2:
        return []
    left, right = step.inputs
    return [pair for pair in ((left, right), (right, left)) if pair[0].shape == step.output.shape]


def _silu(r: Rewriter, step: Step) -> None:
    for x, gate in _operand_pairs(step, "*"):
        sigmoid = r.only_source(gate, "sigmoid")
        if sigmoid and sigmoid.inputs == [x]:
            r.rewrite(step, "silu", [x], {}, sigmoid)


def _learned_scale(r: Rewriter, step: Step) -> None:
    for x, gains in _operand_pairs(step, "*"):
        parameter = r.only_source(gains, "parameter")
        axes = [axis for axis in range(1, gains.rank) if gains.shape[axis] > 1]
        if parameter is None or len(axes) > 1 or parameter.weights["weight"].path in r.reused:
            continue
        weight = parameter.weights["weight"]
        start = r.uniform_value(weight)
        arguments = {
            "init_value": 1.0 if start is None or abs(start) > 1e4 else start,
            "per_channel": bool(axes),
            "axis": -1 if axes == [x.rank - 1] and x.rank > 2 else next(iter(axes), 1),
        }
        r.rewrite(step, "learned_scale", [x], arguments, parameter)
        step.weights = {"gamma": weight}
        return


def _positions(r: Rewriter, step: Step) -> None:
    for x, positions in _operand_pairs(step, "+"):
        if x.rank != 3 or positions.shape != x.shape:
            continue
        cut = r.only_source(positions, INDEX)
        rows = cut and cut.arguments["key"].items[1:]
        takes_first_rows = (
            rows and len(rows) == 1 and isinstance(rows[0], Slice) and not (rows[0].start or rows[0].step)
        )
        parameter = r.only_source(cut.inputs[0] if cut and takes_first_rows else positions, "parameter")
        if parameter and parameter.weights["weight"].path not in r.reused:
            r.rewrite(step, "pos_embed", [x], {"max_len": parameter.output.shape[1] if cut else None}, parameter)
            step.output.dimensions = x.dimensions
            return


def _class_token(r: Rewriter, step: Step) -> None:
    if step.op != "concat" or len(step.inputs) != 2 or step.output.rank != 3 or step.arguments["axis"] != 1:
        return
    token, x = step.inputs
    parameter = r.only_source(token, "parameter")
    if parameter and token.shape[1] == 1 and parameter.weights["weight"].path not in r.reused:
        r.rewrite(step, "cls_token", [x], {}, parameter)
        step.weights = {"token": parameter.weights["weight"]}


def _scaled_drop_path(r: Rewriter, step: Step) -> None:
    """`x / keep * mask`, as many copies of stochastic depth have it."""
    division = step.op == "drop_path" and not step.arguments["scale_by_keep"] and r.only_source(step.inputs[0], "/")
    if not division or len(division.inputs) != 1 or division.arguments["number_first"]:
        return
    divisor = division.arguments["number"]
    if isinstance(divisor, float) and abs(divisor + step.arguments["drop_prob"] - 1) < 1e-6:
        r.rewrite(step, "drop_path", division.inputs, {**step.arguments, "scale_by_keep": True}, division)


def _unused_state(r: Rewriter, step: Step) -> None:
    if step.op in ("lstm", "gru") and not any(r.readers[wire] for wire in step.outputs[1:]):
        step.arguments["return_state"] = False
        del step.outputs[1:]


def _starting_values(r: Rewriter, step: Step) -> None:
    """So that the config alone, with no weights, starts as the module did."""
    if step.op == "parameter":
        start = r.uniform_value(step.weights["weight"])
        if start is not None:
            step.arguments["init"] = start
    elif step.table is not None and step.table.numel() <= _MOST_VALUES_WRITTEN and step.table.isfinite().all():
        numbers = step.table.flatten().tolist()
        step.arguments["values"] = tuple(number if isinstance(number, float) else int(number) for number in numbers)


def grow_concatenations(network: Network) -> None:
    """A DenseNet joins all earlier features anew for each layer. Adding to the last result makes its layers alike."""
    by_inputs: dict[tuple[object, ...], Step] = {}
    for step in network.steps:
        if step.op != "concat":
            continue
        axis = step.arguments["axis"]
        earlier = by_inputs.get((axis, *step.inputs[:-1]))
        by_inputs[(axis, *step.inputs)] = step
        if earlier is not None:
            step.inputs = [earlier.output, step.inputs[-1]]
            _move_to_its_source(earlier)
            _move_to_its_source(step)
    network.drop_unused()


def _move_to_its_source(concat: Step) -> None:
    """Put it at the end of the layer that makes its newest input."""
    source = concat.inputs[-1].step
    if source is None or any(wire.step and wire.step.order > source.order for wire in concat.inputs):
        return
    around_both = common_scope(source.scope, concat.scope)
    layers = [scope for scope in source.scope.lineage() if scope.parent is around_both]
    if layers and not is_pytorch_class(layers[0].module):  # otherwise it has been moved already
        concat.scope = layers[0]
        concat.order = (source.order[0], max(concat.order[1], source.order[1] + 1))


IDIOMS = (
    _layer_norm_on_an_axis,
    _global_pool,
    _silu,
    _learned_scale,
    _positions,
    _class_token,
    _scaled_drop_path,
    _unused_state,
    _starting_values,
)
