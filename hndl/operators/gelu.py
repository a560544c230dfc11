from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, operator


def _reference(module: GELU) -> Callable[..., torch.Tensor]:
    if module.approximate == "tanh":
        return lambda x: x / 2 * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return lambda x: x / 2 * (1 + torch.erf(x / math.sqrt(2)))


@operator(
    "gelu",
    summary="Weight each value by the chance that a standard normal lies below it.",
    shape="x[B, ...] -> out[B, ...]",
    args={"approximate": Arg(str, "none", choices=("none", "tanh"), help='"tanh" is the form that GPT-2 uses.')},
    examples=[Example("linear(16)\ngelu()", ("B", 8)), Example('gelu("tanh")', ("B", "T", 8))],
    category="activation",
    capabilities=STANDARD,
    reference=_reference,
)
class GELU(nn.GELU):
    """`out = x / 2 * (1 + erf(x / sqrt(2)))`.

    With `approximate="tanh"`, `tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))` takes the place of the `erf`.
    """
