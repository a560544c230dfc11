"""`F.scaled_dot_product_attention` and `nn.MultiheadAttention`. Both become the former; `attention_idioms` goes on."""

from __future__ import annotations

from typing import Any

import torch

from ....tracing.flow import Operation, Value
from ..observing import Kind
from ..steps import Unsayable, Wire
from ..translator import Rule, Translator
from ..views import View
from .arithmetic import combine, stretched
from .indexing import interleaved
from .operands import required_weight, weight_of
from .products import linear
from .randomness import rate_of

ATTEND = "scaled_dot_product_attention"


def _attend(t: Translator, q: Wire, k: Wire, v: Wire, mask: Wire | None, arguments: dict[str, Any]) -> Wire:
    if arguments["scale"] and abs(arguments["scale"] * q.shape[-1] ** 0.5 - 1) < 1e-7:
        arguments["scale"] = 0.0  # the default
    return t.emit(
        ATTEND,
        [q, k, v, mask] if mask else [q, k, v],
        arguments,
        shape=(*q.shape[:-1], v.shape[-1]),
        dimensions=[*q.dimensions[:-1], v.dimensions[-1]],
        ports=["attn_mask"] if mask else [],
    )


def pattern_of(visible: torch.Tensor) -> str:
    """`"all"` or `"causal"` if a table of the keys that each query sees is one of those, and otherwise `""`."""
    if visible.all():
        return "all"
    is_square = visible.dim() > 1 and visible.shape[-1] == visible.shape[-2]
    return "causal" if is_square and torch.equal(visible, torch.ones_like(visible).tril()) else ""


def _fixed_pattern(t: Translator, mask: Value | None, true_is_visible: bool = True) -> str:
    if mask is None:
        return "all"
    if t.runs.kind(mask) != Kind.FIXED:
        return ""
    table = t.runs.table(mask)
    if table.dtype == torch.bool:
        return pattern_of(table == true_is_visible)
    return pattern_of(table == 0) if ((table == 0) | (table < -1e30)).all() else ""


def _scaled_dot_product(t: Translator, operation: Operation) -> None:
    result = operation.result
    if t.batch_axis(result) >= len(t.shape(result)) - 2:
        raise Unsayable("attends along the batch")
    operands = [operation.argument(position, name) for position, name in enumerate(("query", "key", "value"))]
    wires = {value: t.aligned(value, result) for value in sorted(operands, key=lambda each: -t.runs.kind(each))}
    mask = operation.argument(3, "attn_mask")
    pattern = _fixed_pattern(t, mask)
    arguments = {
        "causal": bool(operation.argument(5, "is_causal", False)) or pattern == "causal",
        "dropout": rate_of(operation.argument(4, "dropout_p", 0.0)),
        "scale": float(operation.kwargs.get("scale") or 0),
    }
    q, k, v = (wires[value] for value in operands)
    if operation.kwargs.get("enable_gqa") and q.rank > 3 and q.shape[-3] > k.shape[-3]:
        k, v = (interleaved(t, wire, q.rank - 3, q.shape[-3] // wire.shape[-3]) for wire in (k, v))
    k, v = (stretched(t, wire, (*q.shape[:-2], *wire.shape[-2:]), q) for wire in (k, v))
    t.give(_attend(t, q, k, v, None if pattern else t.aligned(mask, result), arguments), result)


def _multi_head(t: Translator, operation: Operation) -> None:
    sequences = operation.args[:3]
    width, heads, packed, packed_bias, bias_k, _, adds_zeros, rate, out_weight, out_bias = operation.args[3:13]
    if bias_k is not None or adds_zeros or operation.kwargs.get("static_k") is not None:
        raise Unsayable("calls multi_head_attention_forward with options that the operator lacks")
    if any(len(each.shape) != 3 or t.runs.batch_axis(each) != 1 for each in sequences):
        raise Unsayable("attends along the batch")

    projected = []
    for index, (name, sequence) in enumerate(zip("qkv", sequences)):
        rows = (index * width, (index + 1) * width)
        if operation.kwargs.get("use_separate_proj_weight"):
            weight = required_weight(t, operation.kwargs[f"{name}_proj_weight"], operation)
        else:
            weight = required_weight(t, packed, operation)._replace(rows=rows)
        bias = packed_bias and required_weight(t, packed_bias, operation)._replace(rows=rows)
        wire = linear(t, t.wire(sequence), width, weight, bias)
        assert wire.step
        wire.step.path = f"{operation.scope.path}.{name}_proj".lstrip(".")
        projected.append(_split_heads(t, wire, heads))

    attn_mask = operation.kwargs.get("attn_mask")
    pattern = _fixed_pattern(t, attn_mask, true_is_visible=False)
    masks = [] if pattern or attn_mask is None else [_additive(t, attn_mask, positions=[1])]
    if (padding := operation.kwargs.get("key_padding_mask")) is not None:
        masks.append(_additive(t, padding, positions=[1, 2]))
    mask = combine(t, "+", *masks) if len(masks) == 2 else next(iter(masks), None)
    is_training = operation.kwargs.get("training", True)
    arguments = {"causal": pattern == "causal", "dropout": rate_of(rate) if is_training else 0.0, "scale": 0.0}
    q, k, v = projected
    mixed = _attend(t, q, k, v, mask, arguments)
    joined = t.materialize(View.of(mixed, 0).permuted([0, 2, 1, 3]).merged(2, 3))
    weight = required_weight(t, out_weight, operation)
    t.give(linear(t, joined, width, weight, weight_of(out_bias)), operation.outputs[0])


def _split_heads(t: Translator, wire: Wire, heads: int) -> Wire:
    view = View.of(wire, 0)
    batch, tokens, width = wire.shape
    split = view.reshaped((batch, tokens, heads, width // heads), [None, view.size(1), heads, None], 0)
    if split is None:
        raise Unsayable("attends with heads of width 1")
    return t.materialize(split.permuted([0, 2, 1, 3]))


def _additive(t: Translator, mask: Value, positions: list[int]) -> Wire:
    """One of `nn.MultiheadAttention`'s masks as `[B, 1, queries, keys]`. There, True means hidden."""
    if len(mask.shape) != 2:
        raise Unsayable("attends with a mask for each head")
    view = t.moved(mask)
    for position in positions:
        view = view.with_new_axis(position)
    wire = t.materialize(view)
    if wire.dtype == torch.bool:
        return combine(t, "*", t.cast(wire, torch.float32), t.finite(-torch.inf) / 2)
    return wire


RULES: dict[str, Rule] = {ATTEND: _scaled_dot_product, "multi_head_attention_forward": _multi_head}
