from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, NodeView, operator
from ._relations import fixed_axis

_ON_AXIS_1 = "prelu reads [B, C, ...]; transpose(1, 2) puts the features of a sequence there"


def _relation(s: NodeView) -> None:
    slopes = s.args["num_parameters"]
    if slopes == 1 and not s.args["per_channel"]:
        return
    if s.rank("x") == 1:
        message = f"prelu has a slope for each channel, but {s.show('x')} has only the batch axis"
        s.error("E_CONSTRAINT", message, help="write prelu(), which has one slope")
    fixed_axis(s, "x", 1, "weight", _ON_AXIS_1)
    if slopes > 1:
        channels = s.axis("x", 1)
        message = f"prelu has num_parameters={slopes}, but axis 1 of {s.show('x')} has {channels} channels"
        remedy = "write prelu(per_channel=True) for a slope for each of them, or prelu() for one in all"
        if s.rank("x") == 3 and s.axis("x", 2) == slopes:
            remedy = _ON_AXIS_1
        s.require(channels, "==", slopes, message, because=["num_parameters", ("x", 1)], help=remedy)
        s.axis("x", 1, slopes, because=["num_parameters"])


def _reference(module: PReLU) -> Callable[..., torch.Tensor]:
    def prelu(x: torch.Tensor) -> torch.Tensor:
        slopes = module.weight.view(-1, *[1] * (x.dim() - 2))
        return x.clamp(min=0) + slopes * x.clamp(max=0)

    return prelu


@operator(
    "prelu",
    identity="hndl.prelu",
    summary="Keep positive values and scale negative ones by a learned slope.",
    shape="x[B, ...] -> out[B, ...]",
    relation=_relation,
    shape_text="With a slope for each channel, axis 1 holds the channels and has a fixed size.",
    args={
        "num_parameters": Arg(int, 1, min=1, help="The number of slopes: 1, or the size of axis 1."),
        "init_value": Arg(
            float,
            0.25,
            min=-1e4,
            max=1e4,
            known_as=("negative_slope", "negative_slope_init", "slope", "alpha"),
            help="The first value of every slope. PyTorch calls it `init`.",
        ),
        "per_channel": Arg(
            bool, False, positional=False, help="Learn a slope for each channel, however many there are."
        ),
    },
    examples=[
        Example("linear(16)\nprelu()", ("B", 8)),
        Example("conv(8, 3)\nprelu(per_channel=True)", ("B", 3, "H", "W")),
        Example("linear()\nprelu(16, 0.1)", ("B", 8), note="The number of slopes gives the width."),
    ],
    category="activation",
    capabilities=STANDARD,
    reference=_reference,
    hints={"shared_axes=": "prelu() has one slope, and prelu(per_channel=True) one for each entry of axis 1"},
)
class PReLU(nn.PReLU):
    """`out = x` where `x > 0`, and `weight * x` elsewhere. `weight` has shape `[1]`, or `[C]` along axis 1."""

    def __init__(
        self, num_parameters: int, init_value: float, per_channel: bool, *, input_shapes: Mapping[str, Any]
    ) -> None:
        super().__init__(input_shapes["x"][1] if per_channel else num_parameters, init_value)
