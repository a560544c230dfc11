from __future__ import annotations

from collections.abc import Callable, Iterator

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD, Advice, Arg, Example, NodeView, operator
from ._relations import ROWS_FIRST
from ._spectral import SPECTRAL_NORM, apply_spectral_norm


def _relation(s: NodeView) -> None:
    if s.rank("x") == 4 and "in_features" not in s.written and not _has_channels_last(s):
        message = f"linear would act on only the last axis of the image {s.show('x')}"
        s.error("E_CONSTRAINT", message)
    if s.rank("x") is None and s.settled():
        s.rank("x", 2)


def _has_channels_last(s: NodeView) -> bool:
    """A width that the config wrote on a layer is a number of features, never of pixels."""
    return s.role("x", 3) == "channels" or s.role("x", 1) == ROWS_FIRST or s.is_written("x", 3)


def _advice(s: NodeView) -> Iterator[Advice]:
    if s.failed and (s.rank("x") or 0) > 2:
        yield Advice("add flatten() before linear", insert="flatten()", likely=s.rank("x") == 4)
        yield Advice("add global_avg_pool() before linear", insert="global_avg_pool()")
        if s.rank("x") == 4:
            yield Advice(f"if the last axis is meant, say so with in_features={s.axis('x', 3)}")
    elif s.failed and s.rank("x") == 1:
        yield Advice("add unsqueeze(1) before linear, to make the number a feature", insert="unsqueeze(1)", likely=True)
    elif not s.failed and s.rank("x") == 3:
        yield Advice("add pool_tokens() before linear", insert="pool_tokens()")


def _reference(module: Linear) -> Callable[..., torch.Tensor]:
    return lambda x: x @ module.weight.T * module.gain + (0 if module.bias is None else module.bias)


@operator(
    "linear",
    summary="Apply a learned affine map to the last axis.",
    shape="x[B, ..., D_in] -> out[B, ..., D_out]",
    relation=_relation,
    shape_text="An input with 4 axes needs `in_features`, unless its channels can be seen to be last.",
    args={
        "out_features": Arg(
            int, inferable=True, dim="D_out", min=1, known_as=("units", "features"), help="Width of the output."
        ),
        "in_features": Arg(int, inferable=True, dim="D_in", min=1, positional=False, help="Width of the input."),
        "bias": Arg(bool, True, positional=False, known_as=("use_bias",), help="Add a learned offset."),
        "spectral_norm": SPECTRAL_NORM,
        "equalized": Arg(
            bool,
            False,
            positional=False,
            help="Draw the weight from N(0, 1) and scale it on each call.",
            redefines=("*weight*",),
        ),
    },
    examples=[
        Example("linear(64)\nrelu()\nlinear()", ("B", 40), ("B", 7), "The last width comes from the output shape."),
        Example("linear(16, equalized=True)", ("B", "T", 8), note="Each token of a sequence is mapped alike."),
    ],
    category="core",
    capabilities=STANDARD,
    advice=_advice,
    reference=_reference,
    known_as=("Dense", "LazyLinear", "fc", "FullyConnected"),
)
class Linear(nn.Linear):
    """`out = x @ weight.T + bias`, with `weight` of shape `[out_features, in_features]`.

    An input with 4 axes is refused, because it is nearly always an image that was meant to be flattened. To
    map its last axis, write `in_features`. That is not needed after `permute(2, 3, 1)`, or where the last axis has the
    width that was written on an earlier layer.

    With `equalized`, the weight is multiplied by `1 / sqrt(in_features)` on each call and the bias starts at zero.
    """

    def __init__(self, out_features: int, in_features: int, bias: bool, spectral_norm: bool, equalized: bool) -> None:
        super().__init__(in_features, out_features, bias)
        self.gain = in_features**-0.5 if equalized else 1.0
        if equalized:
            nn.init.normal_(self.weight)
            if bias:
                nn.init.zeros_(self.bias)
        if spectral_norm:
            apply_spectral_norm(self)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return F.linear(x, self.weight if self.gain == 1.0 else self.weight * self.gain, self.bias)
