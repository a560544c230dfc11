from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD_WITH_MASK, Arg, Example, NodeView, operator
from . import _heads, _rotary
from . import _sequence_references as plain
from ._attention import SelfAttention, without_padding
from ._normalization import several_features
from ._token_layers import ACTIVATION, HIDDEN, MLP, RootMeanSquare, check_gated_activation

_MLP_RATIO = 4
_LAYER_SCALE_INIT = 1e-5


def _hidden(ratio: float, width: int) -> int:
    return int(ratio * width + 1e-6)  # 0.29 * 100 falls just short of 29


def _validate(args: Mapping[str, Any]) -> None:
    _heads.check_heads(args)
    if not args["rope"]:
        _rotary.refuse_rotary_settings(args, "rope=True")
    if args["ffn_kind"] == "swiglu":
        check_gated_activation(args["activation"], "ffn_kind")
    if args["hidden"] and args["mlp_ratio"] != _MLP_RATIO:
        raise ValueError("mlp_ratio has no effect once the width of the MLP is given; remove mlp_ratio or hidden")
    if not args["layer_scale"] and args["layer_scale_init"] != _LAYER_SCALE_INIT:
        raise ValueError("layer_scale_init has no effect alone; add layer_scale=True, or remove it")
    if args["zero_centered"] and "rms_norm" not in (args["norm"], args["qk_norm"]):
        raise ValueError('zero_centered has no effect on a layer norm; add norm="rms_norm", or remove it')


def _relation(s: NodeView) -> None:
    _heads.split_width(s, rotated=s.args["rope"])
    _heads.check_attn_mask(s)
    several_features(s, centred=s.args["norm"] == "layer_norm")
    width = s.axis("x", 2)
    ratio = s.args["mlp_ratio"]
    if isinstance(width, int) and not _hidden(ratio, width):
        message = f"transformer_block would have an MLP with no features: {ratio} × {width} is below 1"
        s.error("E_CONSTRAINT", message, because=["mlp_ratio", ("x", 2)], help="raise mlp_ratio, or set hidden instead")


def _reference(module: TransformerBlock) -> Callable[..., torch.Tensor]:
    def run(x: torch.Tensor, attn_mask: torch.Tensor | None) -> torch.Tensor:
        branches: Any = (
            lambda h: plain.attention(module.attn, h, h, attn_mask=attn_mask),
            lambda h: plain.mlp(module.ffn, h),
        )
        for branch, norm, gamma in zip(branches, (module.norm1, module.norm2), (module.gamma1, module.gamma2)):
            gain = 1 if gamma is None else gamma
            if module.post_norm:
                x = plain.normalized(norm, x + gain * branch(x))
            else:
                x = x + gain * branch(plain.normalized(norm, x))
        return x

    return plain.on_real_pairs(run)


@operator(
    "transformer_block",
    summary="Apply self-attention and then an MLP, each with its norm and residual connection.",
    shape="x[B, T, D], mask?[B, T]:any, attn_mask?[B, ..., T, T]:any -> out[B, T, D]",
    relation=_relation,
    shape_text="`heads` divides D unless `head_dim` is set. `attn_mask` is `[B, T, T]` or `[B, heads or 1, T, T]`.",
    args={
        "heads": _heads.HEADS,
        "mlp_ratio": Arg(
            float,
            _MLP_RATIO,
            min=0,
            max=1024,
            exclusive_min=True,
            positional=False,
            help="The width of the MLP as a multiple of D, rounded down.",
        ),
        "activation": ACTIVATION,
        "norm": Arg(
            str,
            "layer_norm",
            choices=("layer_norm", "rms_norm"),
            positional=False,
            known_as=("norm_layer",),
            help="The kind of `norm1` and `norm2`.",
        ),
        "causal": _heads.CAUSAL,
        "dropout": replace(_heads.DROPOUT, help="The chance of dropping a value in training."),
        "layer_scale": Arg(bool, False, positional=False, help="Multiply each branch by a learned vector."),
        "layer_scale_init": Arg(
            float,
            _LAYER_SCALE_INIT,
            min=-1e4,
            max=1e4,
            positional=False,
            known_as=("init_values",),
            help="What the vectors of `layer_scale` start at.",
        ),
        "eps": replace(
            _heads.EPS,
            default=1e-5,
            known_as=("layer_norm_eps", "layer_norm_epsilon", "rms_norm_eps"),
            help="Added to the variance or mean square in every norm.",
        ),
        "ffn_kind": Arg(str, "mlp", choices=("mlp", "swiglu"), positional=False, help="A plain MLP, or a gated one."),
        "hidden": replace(HIDDEN, default=0, min=0, positional=False, help="The MLP's width; 0 is `mlp_ratio` × D."),
        "rope": _heads.ROPE,
        "rope_theta": _rotary.THETA,
        "kv_heads": _heads.KV_HEADS,
        "qk_norm": _heads.QK_NORM,
        "bias": replace(_heads.BIAS, help="Let the projections, the MLP and the layer norms have biases."),
        "head_dim": _heads.HEAD_DIM,
        "window_size": _heads.WINDOW_SIZE,
        "logit_softcap": _heads.LOGIT_SOFTCAP,
        "qkv_bias": _heads.QKV_BIAS,
        "out_bias": _heads.OUT_BIAS,
        "zero_centered": Arg(
            bool,
            False,
            positional=False,
            redefines=("*norm*.weight",),
            help="Scale by `1 + weight` in every RMS norm.",
        ),
        "post_norm": Arg(bool, False, positional=False, help="Normalize after each sum, not before each branch."),
    },
    examples=[
        Example("for _ in range(2):\n    transformer_block(4)", ("B", 10, 32), note="Two layers of a ViT."),
        Example(
            'transformer_block(4, kv_heads=2, causal=True, rope=True, norm="rms_norm", ffn_kind="swiglu", bias=False)',
            ("B", "T", 32),
            note="A layer of Llama.",
        ),
        Example(
            "transformer_block(2, post_norm=True, layer_scale=True, mask=mask)",
            {"x": ("B", "T", 16), "mask": ("B", "T")},
            note="Normalized after each sum, on a padded batch.",
            input_dtype={"mask": "int64"},
        ),
        Example(
            "transformer_block(2, attn_mask=edges)",
            {"x": ("B", "T", 16), "edges": ("B", "T", "T")},
            note="Each node of a graph reads its neighbours.",
            input_dtype={"edges": "bool"},
        ),
    ],
    category="sequence",
    capabilities=STANDARD_WITH_MASK,
    validate=_validate,
    advice=_heads.attention_advice,
    reference=_reference,
    known_as=("EncoderBlock", "TransformerLayer"),
    hints={
        **_heads.ATTN_MASK_HINTS,
        "TransformerEncoderLayer": (
            'use transformer_block(heads); PyTorch\'s defaults are post_norm=True, activation="relu", hidden=2048 '
            "and dropout=0.1 here"
        ),
        **dict.fromkeys(
            ("TransformerEncoder", "Transformer"),
            "repeat transformer_block(heads) in a for loop; unlike PyTorch's, it normalizes first unless "
            "post_norm=True",
        ),
        "TransformerDecoderLayer": (
            "put it together from attention(heads, causal=True), cross_attention and feed_forward"
        ),
        "norm_first=": "norms come first by default; for norm_first=False, write post_norm=True",
    },
)
class TransformerBlock(nn.Module):
    """`h = x + gamma1 * attn(norm1(x))`, then `out = h + gamma2 * ffn(norm2(h))`, on `[B, T, D]`.

    With `post_norm`, as in BERT: `h = norm1(x + gamma1 * attn(x))`, then `out = norm2(h + gamma2 * ffn(h))`.

    `attn` has the parameters of `attention`, and `ffn` those of `feed_forward` or `swiglu`. `gamma1` and `gamma2`, of
    shape `[D]`, exist only with `layer_scale`. In training, `dropout` acts where `nn.TransformerEncoderLayer` puts it:
    on the attention weights, on the MLP's hidden values, and on each branch before its sum.

    `mask` is nonzero at real tokens. They get the result that they would have with the padding cut out, wherever it is
    and whatever it holds, and padded positions come out as zeros.

    `attn_mask` is that of `attention`. A float one is added to the scores. A bool one is True where a query may look,
    which is the opposite of `nn.TransformerEncoderLayer`'s `src_mask`.
    """

    def __init__(
        self,
        heads: int,
        mlp_ratio: float,
        activation: str,
        norm: str,
        dropout: float,
        layer_scale: bool,
        layer_scale_init: float,
        eps: float,
        ffn_kind: str,
        hidden: int,
        rope: bool,
        rope_theta: float,
        bias: bool,
        zero_centered: bool,
        post_norm: bool,
        *,
        D: int,
        **attention: Any,
    ) -> None:
        super().__init__()
        self.dropout = dropout
        self.post_norm = post_norm

        def make_norm() -> nn.Module:
            if norm == "layer_norm":
                return nn.LayerNorm(D, eps, bias=bias)
            return RootMeanSquare(D, eps, zero_centered=zero_centered)

        def make_scale() -> nn.Parameter | None:
            return nn.Parameter(torch.full((D,), layer_scale_init)) if layer_scale else None

        self.norm1 = make_norm()
        self.attn = SelfAttention(
            D,
            heads,
            rotary=_rotary.Rotary(rope_theta) if rope else None,
            dropout=dropout,
            eps=eps,
            bias=bias,
            zero_centered=zero_centered,
            **attention,
        )
        self.norm2 = make_norm()
        gated = ffn_kind == "swiglu"
        hidden = hidden or _hidden(mlp_ratio, D)
        self.ffn = MLP(D, hidden, "silu" if gated else activation, bias, gated=gated, dropout=dropout)
        self.gamma1 = make_scale()
        self.gamma2 = make_scale()

    def forward(
        self, x: torch.Tensor, mask: torch.Tensor | None = None, attn_mask: torch.Tensor | None = None
    ) -> torch.Tensor:
        x = without_padding(x, mask)
        if self.post_norm:
            x = self.norm1(self._sum(x, self.attn(x, mask, attn_mask), self.gamma1))
            x = self.norm2(self._sum(x, self.ffn(x), self.gamma2))
        else:
            x = self._sum(x, self.attn(self.norm1(x), mask, attn_mask), self.gamma1)
            x = self._sum(x, self.ffn(self.norm2(x)), self.gamma2)
        return without_padding(x, mask)

    def _sum(self, x: torch.Tensor, branch: torch.Tensor, gamma: torch.Tensor | None) -> torch.Tensor:
        if self.dropout:
            branch = F.dropout(branch, self.dropout, self.training)
        return x + (branch if gamma is None else gamma * branch)
