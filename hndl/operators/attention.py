from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from ..operator import STANDARD_WITH_MASK, Arg, Example, NodeView, operator
from . import _heads, _rotary
from . import _sequence_references as plain
from ._attention import SelfAttention, relative_positions


def _validate(args: Mapping[str, Any]) -> None:
    _rotary.check_grid(args)
    _heads.check_heads(args)
    if args["rope"]:
        _rotary.check_scaling(args)
    else:
        _rotary.refuse_rotary_settings(args, "rope=True")
    if args["relative_position_bias"] and not _rotary.has_grid(args):
        raise ValueError(
            "relative_position_bias needs to know where the tokens lie; "
            "add spatial_shape=(rows, columns), or spatial_shape=(1, length) for a sequence"
        )
    if _rotary.has_grid(args) and not (args["rope"] or args["relative_position_bias"]):
        raise ValueError(
            "spatial_shape has no effect alone; add rope=True or relative_position_bias=True, or remove it"
        )


def _relation(s: NodeView) -> None:
    if "mask" in s.inputs and _rotary.has_grid(s.args):
        message = "attention cannot take a mask with spatial_shape: every cell of the grid is a real token"
        s.error("E_ARGUMENT", message, because=["spatial_shape"], help="remove mask, or use rope=True without a grid")
    _heads.split_width(s, rotated=s.args["rope"])
    _heads.check_attn_mask(s)
    _rotary.fill_grid(s)


def _reference(module: Attention) -> Callable[..., torch.Tensor]:
    def run(x: torch.Tensor, attn_mask: torch.Tensor | None) -> torch.Tensor:
        if (table := module.relative_position_bias_table) is None:
            return plain.attention(module, x, x, attn_mask=attn_mask)
        rows, columns = module.spatial_shape
        cells = list(itertools.product(range(rows), range(columns)))
        offsets = table.view(2 * rows - 1, -1, module.heads)
        bias = [torch.stack([offsets[i - m + rows - 1, j - n + columns - 1] for m, n in cells], 1) for i, j in cells]
        return plain.attention(module, x, x, torch.stack(bias, 1), attn_mask)

    return plain.on_real_pairs(run)


@operator(
    "attention",
    summary="Let each token read the others through multi-head self-attention.",
    shape="x[B, T, D], mask?[B, T]:any, attn_mask?[B, ..., T, T]:any -> out[B, T, D]",
    relation=_relation,
    shape_text=(
        "`heads` divides D unless `head_dim` is set; with `spatial_shape`, T is rows × columns. "
        "`attn_mask` is `[B, T, T]` or `[B, heads or 1, T, T]`."
    ),
    args={
        "heads": _heads.HEADS,
        "causal": _heads.CAUSAL,
        "dropout": _heads.DROPOUT,
        "bias": _heads.BIAS,
        "equalized": Arg(
            bool,
            False,
            positional=False,
            help="Draw weights from N(0, 1) and scale them on each call.",
            redefines=("*_proj.weight",),
        ),
        "qkv_bias": _heads.QKV_BIAS,
        "out_bias": _heads.OUT_BIAS,
        "rope": _heads.ROPE,
        "relative_position_bias": Arg(
            bool, False, positional=False, help="Add a learned score for each offset within `spatial_shape`."
        ),
        "spatial_shape": _rotary.SPATIAL_SHAPE,
        "kv_heads": _heads.KV_HEADS,
        "head_dim": _heads.HEAD_DIM,
        "qk_norm": _heads.QK_NORM,
        "rope_theta": _rotary.THETA,
        **_rotary.SCALING_ARGS,
        "window_size": _heads.WINDOW_SIZE,
        "logit_softcap": _heads.LOGIT_SOFTCAP,
        "eps": _heads.EPS,
        "rope_original_length": _rotary.ORIGINAL_LENGTH,
    },
    examples=[
        Example("attention(4)", ("B", 16, 64)),
        Example(
            'attention(4, kv_heads=2, causal=True, rope=True, qk_norm="rms_norm", bias=False)',
            ("B", "T", 32),
            note="A decoder's attention, for any length.",
        ),
        Example(
            "attention(2, window_size=3, logit_softcap=30.0, mask=mask)",
            {"x": ("B", "T", 16), "mask": ("B", "T")},
            note="Local attention over a padded batch.",
            input_dtype={"mask": "bool"},
        ),
        Example(
            "attention(2, relative_position_bias=True, spatial_shape=(3, 4))",
            ("B", 12, 16),
            note="A window of 3 × 4 patches, as in Swin.",
        ),
        Example(
            "attention(2, causal=True, attn_mask=bias)",
            {"x": ("B", "T", 16), "bias": ("B", 2, "T", "T")},
            note="Each head adds its own bias to the scores.",
        ),
    ],
    category="sequence",
    capabilities=STANDARD_WITH_MASK,
    validate=_validate,
    advice=_heads.attention_advice,
    reference=_reference,
    known_as=("MultiheadAttention", "GroupQueryAttention", "SelfAttention", "mha"),
    hints={
        **_heads.ATTN_MASK_HINTS,
        "*": (
            "attention makes its queries, keys and values from one tensor, and takes only heads by position; "
            "cross_attention(heads, context=...) reads a second one"
        ),
        ",": "attention returns its output alone, without the weights",
    },
)
class Attention(SelfAttention):
    """`out = o_proj(softmax(q kᵀ / sqrt(head_dim)) v)` for each head, on `[B, T, D]`, with no residual or norm.

    The parameters are `q_proj`, `k_proj`, `v_proj` and `o_proj`; `q_norm` and `k_norm` with `qk_norm="rms_norm"`; and
    `relative_position_bias_table`, of shape `[(2 * rows - 1) * (2 * columns - 1), heads]` in Swin's order. Consecutive
    query heads share a key and value head. `dropout` acts on the attention weights, in training only.

    Queries and keys are normalized, then rotated (see `rope`); scores get their position bias, then their cap.
    `qk_norm="l2_norm"` has no parameters and makes a score `sqrt(head_dim)` times a cosine, as in Llama 4. With
    `window_size`, token `i` sees `j` only if `abs(i - j) < window_size`.

    `mask` is nonzero at real tokens. They get the result that they would have with the padding cut out, wherever it
    is and whatever it holds, and padded positions come out as zeros. A mask cannot be combined with `spatial_shape`.

    `attn_mask` has a value for each query and key, and means what it does in `F.scaled_dot_product_attention`. A float
    one is added to the scores, after their cap, and gets gradients. A bool one is True where a query may look, which
    is the opposite of `nn.MultiheadAttention`'s. A key is seen only if `attn_mask`, `mask`, `causal` and `window_size`
    all allow it. A query that sees none reads nothing, and its output is the bias of `o_proj`.

    PyTorch's fused attention does the work, except with `logit_softcap`, which keeps all T × T scores in memory.
    """

    def __init__(
        self,
        heads: int,
        rope: bool,
        rope_theta: float,
        rope_scaling: str,
        rope_scale: float,
        rope_original_length: int,
        relative_position_bias: bool,
        spatial_shape: tuple[int, int],
        *,
        D: int,
        **shared: Any,
    ) -> None:
        rotary = None
        if rope:
            rotary = _rotary.Rotary(rope_theta, rope_scaling, rope_scale, rope_original_length, spatial_shape)
        super().__init__(D, heads, rotary=rotary, **shared)
        self.spatial_shape = spatial_shape
        table = None
        if relative_position_bias:
            rows, columns = spatial_shape
            offsets = (2 * rows - 1) * (2 * columns - 1)
            table = nn.Parameter(0.02 * torch.randn(offsets, heads))
        self.relative_position_bias_table = table

    def position_bias(self) -> torch.Tensor | None:
        if (table := self.relative_position_bias_table) is None:
            return None
        return relative_positions(table, *self.spatial_shape)
