from __future__ import annotations

from collections.abc import Callable, Iterator

import torch
from torch import nn

from ..operator import STANDARD, Advice, Arg, Example, NodeView, operator
from ._normalization import affine, channel_advice, channel_count, enough_values, epsilon, scaled, standardized
from ._relations import divisor_advice, image


def _relation(s: NodeView) -> None:
    image(s)
    groups = s.args["num_groups"]
    channels = s.args["num_channels"]
    if channels is not None:
        message = f"group_norm cannot share the {channels} channels of {s.show('x')} evenly among {groups} groups"
        s.require(channels, "%", groups, message, because=["num_groups", ("x", 1)])
        enough_values(s, "x", channels // groups, "use fewer groups")


def _advice(s: NodeView) -> Iterator[Advice]:
    yield from channel_advice(s)
    yield from divisor_advice(s, "num_groups", s.axis("x", 1))


def _reference(module: GroupNorm) -> Callable[..., torch.Tensor]:
    return lambda x: scaled(standardized(x.reshape(len(x), module.num_groups, -1), 2, module.eps).view_as(x), module, 1)


@operator(
    "group_norm",
    summary="Normalize groups of channels within each example.",
    shape="x[B, C, ...] -> out[B, C, ...]",
    relation=_relation,
    shape_text="`num_groups` divides `C`, and a group holds at least two values.",
    args={
        "num_groups": Arg(int, min=1, known_as=("groups",), help="How many groups the channels form."),
        "num_channels": channel_count("num_features", "channels"),
        "eps": epsilon(1e-5),
        "affine": affine(True),
    },
    examples=[
        Example('conv(16, policy="same3")\ngroup_norm(4)\nsilu()', ("B", 3, "H", "W")),
        Example("group_norm(1, affine=False)", ("B", 4, 10), note="One group is the whole example."),
    ],
    category="normalization",
    capabilities=STANDARD,
    advice=_advice,
    reference=_reference,
    known_as=("GroupNormalization", "gn"),
    hints={
        "GroupNormalization": "here it is called group_norm; for Keras's default, add eps=1e-3",
    },
)
class GroupNorm(nn.GroupNorm):
    """`out = (x - mean) / sqrt(var + eps) * weight + bias`. The mean and the biased variance are taken for each example
    over a run of `C / num_groups` channels, which are axis 1, and all later axes. `weight` and `bias` are `[C]`.
    Training and evaluation are alike.
    """

    def __init__(self, num_groups: int, num_channels: int, eps: float, affine: bool) -> None:
        super().__init__(num_groups, num_channels, eps, affine)
