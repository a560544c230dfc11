"""Find attention that is written out, and give it its operator."""

from __future__ import annotations

import math
import os
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from ...tracing.meta import META
from .idioms import Rewriter, order_of
from .rules.attention import ATTEND, pattern_of
from .steps import INDEX, Pattern, Several, Slice, Step, Weight, Wire, number_of

_MOVES = ("permute", "transpose", "rearrange", "chunk", INDEX)
_MERGING_HEADS = Pattern(left=((0,), (1,), (2,), (3,)), right=((0,), (2,), (1, 3)), given=(), names=())


def _softmax_attention(r: Rewriter, step: Step) -> None:
    """`dropout(softmax(q @ kᵀ * scale + bias)) @ v`, where the scale may be on `q`."""
    if step.op != "@":
        return
    weights, values = step.inputs
    arguments: dict[str, Any] = {"causal": False, "dropout": 0.0, "scale": 1.0}
    if dropout := r.only_source(weights, "dropout"):
        arguments["dropout"] = dropout.arguments["p"]
        weights = dropout.inputs[0]
    softmax = r.only_source(weights, "softmax")
    if softmax is None or softmax.arguments["dim"] != -1:
        return
    scores = softmax.inputs[0]
    if (where := r.only_source(scores, "where")) and (unmasked := _causally_masked(where)):
        arguments["causal"] = True
        scores = unmasked
    bias = None
    if (addition := r.only_source(scores, "+")) and len(addition.inputs) == 2:
        scores, bias = addition.inputs
    scores = _unscaled(r, scores, arguments)
    product = r.only_source(scores, "@")
    if product is None:
        return
    queries = _unscaled(r, product.inputs[0], arguments)
    transposed = _unscaled(r, product.inputs[1], arguments)
    if len({wire.shape[:-2] for wire in (queries, transposed, values, weights)}) > 1 or scores.shape != weights.shape:
        return
    if arguments["dropout"] >= 1 or not arguments["scale"]:
        return
    if abs(arguments["scale"] * queries.shape[-1] ** 0.5 - 1) < 1e-6:
        arguments["scale"] = 0.0  # the default
    inputs = [queries, _untransposed(r, transposed, product), values, *([bias] if bias else [])]
    r.rewrite(step, ATTEND, inputs, arguments, softmax, product)
    step.ports = ("attn_mask",) if bias else ()


def _causally_masked(where: Step) -> Wire | None:
    """The scores, if all that `where` does is to hide later keys."""
    condition, first, second = where.inputs
    mask = condition.step.inputs[0].step if condition.step and condition.step.op == "repeat" else condition.step
    if mask is None or mask.table is None:
        return None
    table = mask.table.reshape(mask.output.shape[1:])
    for scores, filling, visible in ((first, second, table), (second, first, ~table)):
        hides = filling.step and filling.step.op == "constant" and filling.step.arguments["value"] <= -1e4
        if hides and visible.shape[-2:] == scores.shape[-2:] and pattern_of(visible) == "causal":
            return scores
    return None


def _unscaled(r: Rewriter, wire: Wire, arguments: dict[str, Any]) -> Wire:
    """Take a product with a number off the wire, and put it into the scale."""
    while (step := r.only_source(wire, "*", "/")) and isinstance(step.arguments.get("number"), int | float):
        if step.op == "/" and step.arguments["number_first"]:
            break
        arguments["scale"] *= step.arguments["number"] ** (1 if step.op == "*" else -1)
        wire = step.inputs[0]
    return wire


def _untransposed(r: Rewriter, wire: Wire, reader: Step) -> Wire:
    """The wire with its last two axes swapped."""
    swap = [*range(wire.rank - 2), wire.rank - 1, wire.rank - 2]
    step = wire.step
    if step and step.op in ("transpose", "permute") and order_of(step) == swap:
        return step.inputs[0]
    if step and step.op == "rearrange" and len(r.readers[wire]) == 1:
        pattern = step.arguments["pattern"]
        arguments = {**step.arguments, "pattern": replace(pattern, right=tuple(pattern.right[axis] for axis in swap))}
        new = Step("rearrange", step.inputs, arguments, step.scope, step.order)
    else:
        new = Step("transpose", [wire], {"dim0": wire.rank - 2, "dim1": wire.rank - 1}, reader.scope, reader.order)
    shape = tuple(wire.shape[axis] for axis in swap)
    new.outputs.append(Wire(shape, wire.dtype, tuple(wire.dimensions[axis] for axis in swap), new))
    r.network.steps.append(new)
    return new.output


class _Projection(NamedTuple):
    """The rows of a `linear` that make the queries, the keys or the values."""

    linear: Step
    start: int
    stop: int
    moves: list[Step]

    def weight(self, name: str) -> Weight:
        whole = self.linear.weights[name]
        if self.stop - self.start == self.linear.output.shape[-1]:
            return whole
        offset = whole.rows[0] if whole.rows else 0
        return whole._replace(rows=(offset + self.start, offset + self.stop))


def _attention_layer(r: Rewriter, step: Step) -> None:
    """Projections, split into heads, attention, the heads merged, and a last projection."""
    merge = step.op == "linear" and r.only_source(step.inputs[0], "rearrange")
    attend = merge and merge.arguments["pattern"] == _MERGING_HEADS and r.only_source(merge.inputs[0], ATTEND)
    if not merge or not attend or attend.arguments["scale"]:
        return
    found = [_projection(wire) for wire in attend.inputs[:3]]
    projections = [each for each in found if each]
    if len(projections) < 3 or not _serve_nothing_else(r, projections, attend):
        return
    x, context, of_values = (each.linear.inputs[0] for each in projections)
    _, heads, queries, head_dim = attend.inputs[0].shape
    masks = attend.inputs[3:]
    biases = {each.linear.arguments["bias"] for each in projections}
    if (
        context is not of_values
        or len(biases) > 1
        or step.output.shape != x.shape
        or attend.output.shape[-1] != head_dim
    ):
        return
    if any(mask.shape[2:] != (queries, context.shape[1]) for mask in masks) or (
        x is not context and attend.arguments["causal"]
    ):
        return

    weights = {f"o_proj.{name}": weight for name, weight in step.weights.items()}
    for letter, projection in zip("qkv", projections):
        weights |= {f"{letter}_proj.{name}": projection.weight(name) for name in projection.linear.weights}
    qkv_bias = biases.pop()
    out_bias = step.arguments["bias"]
    has_bias = qkv_bias or out_bias
    arguments = {
        "heads": heads,
        "head_dim": 0 if heads * head_dim == x.shape[-1] else head_dim,
        "dropout": attend.arguments["dropout"],
        "bias": has_bias,
        "qkv_bias": qkv_bias or not has_bias,
        "out_bias": out_bias or not has_bias,
    }
    absorbed = [attend, *(each.linear for each in projections)]
    if x is context:
        r.rewrite(step, "attention", [x, *masks], {**arguments, "causal": attend.arguments["causal"]}, *absorbed)
    else:
        r.rewrite(step, "cross_attention", [x, context, *masks], arguments, *absorbed)
    step.ports = attend.ports
    step.weights = weights
    step.path = os.path.commonprefix([weight.path for weight in weights.values()]).rpartition(".")[0] or "attn"
    _inherit_width(step.output, x)


def _inherit_width(output: Wire, x: Wire) -> None:
    """The last projection had a width of its own, where the operator keeps its input's."""
    own = output.dimensions[-1]
    own.join(x.dimensions[-1])
    output.dimensions = x.dimensions


def _projection(wire: Wire) -> _Projection | None:
    """Follow `[B, heads, T, d]` back to a `linear`. Making the same moves on a meta tensor tells which rows it has."""
    moves: list[tuple[Step, Wire]] = []
    source = wire
    while source.step and source.step.op in _MOVES:
        moves.insert(0, (source.step, source))
        source = source.step.inputs[0]
    if source.step is None or source.step.op != "linear" or source.rank != 3 or wire.rank != 4:
        return None
    tensor = torch.empty(source.shape, device=META)
    try:
        for move, output in moves:
            tensor = _moved(tensor, move, output)
    except RuntimeError:  # it takes a copy, so the rows are not in one piece
        return None
    _, tokens, width = source.shape
    _, heads, length, head_dim = wire.shape
    strides = (tokens * width, head_dim, width, 1)
    is_in_order = all(size == 1 or have == want for size, have, want in zip(tensor.shape, tensor.stride(), strides))
    if not is_in_order or length != tokens or wire.shape[0] != source.shape[0]:
        return None
    start = int(tensor.storage_offset())
    return _Projection(source.step, start, start + heads * head_dim, [move for move, _ in moves])


def _moved(tensor: torch.Tensor, step: Step, output: Wire) -> torch.Tensor:
    arguments = step.arguments
    if step.op == "chunk":
        return tensor.chunk(arguments["chunks"], arguments["dim"])[step.outputs.index(output)]
    if step.op == INDEX:
        return tensor[tuple(map(_index_part, arguments["key"].items))]
    if step.op != "rearrange":
        return tensor.permute(order_of(step))
    pattern: Pattern = arguments["pattern"]
    given: Several = arguments["sizes"]
    sizes = dict(zip(pattern.given, map(number_of, given.items)))
    for group, whole in zip(pattern.left, tensor.shape):
        known = math.prod(sizes.get(name, 1) for name in group)
        sizes |= {name: whole // known for name in group if name not in sizes}
    split = tensor.view([sizes[name] for name in range(len(sizes))])
    return split.permute([name for group in pattern.right for name in group]).view(output.shape)


def _index_part(part: Any) -> Any:
    if isinstance(part, Slice):
        return part.in_numbers()
    return part if part is None or part is ... else number_of(part)


def _serve_nothing_else(r: Rewriter, projections: list[_Projection], attend: Step) -> bool:
    """Whether the three use up their `linear` layers, and no other step takes any part of those."""
    steps = {step for projection in projections for step in (projection.linear, *projection.moves)}
    if any(
        reader is not attend and reader not in steps
        for step in steps
        for wire in step.outputs
        for reader in r.readers.get(wire, [attend])
    ):
        return False
    for linear in {projection.linear for projection in projections}:
        spans = sorted((each.start, each.stop) for each in projections if each.linear is linear)
        if [start for start, _ in spans] + [linear.output.shape[-1]] != [0] + [stop for _, stop in spans]:
            return False
    return True


ATTENTION_IDIOMS = (_softmax_attention, _attention_layer)
