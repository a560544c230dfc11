from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD, Advice, Arg, Example, NodeView, operator
from ._normalization import enough_values, scaled, standardized
from ._relations import divisor_advice, image, image_advice, window

_ACTIVATIONS: dict[str, Any] = {"relu": functools.partial(nn.ReLU, inplace=True), "silu": nn.SiLU, "gelu": nn.GELU}
_GROUPS = 8
_RATIO = 4


def _inner(s: NodeView) -> int | None:
    """The channels between the convolutions, once they are known."""
    channels = s.args["out_channels"]
    if channels and s.args["kind"] == "bottleneck":
        return channels // s.args["bottleneck_ratio"]
    return channels


def _relation(s: NodeView) -> None:
    image(s)
    window(s, 2, 3, s.args["stride"], 1)
    window(s, 3, 3, s.args["stride"], 1)
    channels = s.args["out_channels"]
    ratio = s.args["bottleneck_ratio"]
    groups = s.args["groups"]
    if s.args["kind"] == "bottleneck":
        message = f"resblock has bottleneck_ratio={ratio}, which does not divide its {channels} output channels"
        s.require(channels, "%", ratio, message, because=["bottleneck_ratio", ("out", 1)])
    if s.args["norm"] == "group_norm" and (inner := _inner(s)):
        what = f"the {inner} channels of its bottleneck" if inner != channels else f"its {channels} output channels"
        message = f"resblock has groups={groups}, which does not divide {what}"
        s.require(inner, "%", groups, message, because=["groups", ("out", 1)])
        enough_values(s, "out", inner // groups, "use fewer groups")
    if s.args["norm"] != "group_norm" and groups not in (_GROUPS, 1):
        message = f"groups={groups} does nothing here: it is for the group norm, and the convolutions are never grouped"
        s.warn("E_ARGUMENT", message, Advice('add norm="group_norm", or build a ResNeXt block from conv(groups=...)'))
    if s.args["kind"] == "basic" and ratio not in (_RATIO, 1):
        advice = Advice('add kind="bottleneck"', arguments={"kind": "bottleneck"})
        s.warn("E_ARGUMENT", f"bottleneck_ratio={ratio} does nothing in a basic block", advice)


def _advice(s: NodeView) -> Iterator[Advice]:
    yield from image_advice(s)
    if s.args["kind"] == "bottleneck":
        yield from divisor_advice(s, "bottleneck_ratio", s.args["out_channels"])
    if s.args["norm"] == "group_norm":
        yield from divisor_advice(s, "groups", _inner(s))


def _reference(block: Any) -> Callable[..., torch.Tensor]:
    def layer(x: torch.Tensor, conv: Any, norm: Any, stride: int) -> torch.Tensor:
        x = F.conv2d(x, conv.weight, conv.bias, stride, conv.weight.shape[-1] // 2)
        if isinstance(norm, nn.GroupNorm):
            return scaled(standardized(x.reshape(len(x), norm.num_groups, -1), 2, 1e-5).view_as(x), norm, 1)
        return norm(x)

    def run(x: torch.Tensor) -> torch.Tensor:
        strides = (1, block.stride, 1) if block.bottleneck else (block.stride, 1)
        out = x
        for number, stride in enumerate(strides, 1):
            if number > 1:
                out = block.activation(out)
            out = layer(out, getattr(block, f"conv{number}"), getattr(block, f"norm{number}"), stride)
        if not isinstance(block.shortcut, nn.Identity):
            x = layer(x, block.shortcut[0], block.shortcut[1], block.stride)
        return block.activation(out + x)

    return run


@operator(
    "resblock",
    summary="Apply a ResNet block: convolutions with a shortcut around them.",
    shape="x[B, C_in, H_in, W_in] -> out[B, C_out, H_out, W_out]",
    relation=_relation,
    shape_text="`H_out = (H_in - 1) // stride + 1`, and likewise the width.",
    args={
        "out_channels": Arg(
            int,
            inferable=True,
            dim="C_out",
            min=1,
            known_as=("filters", "channels"),
            help="Channels of the output; in a bottleneck, the wide end.",
        ),
        "in_channels": Arg(
            int,
            inferable=True,
            dim="C_in",
            min=1,
            positional=False,
            known_as=("inplanes",),
            help="Channels of the input.",
        ),
        "stride": Arg(int, 1, min=1, positional=False, known_as=("strides",), help="Step of the first 3 × 3 kernel."),
        "norm": Arg(
            str,
            "batch_norm",
            choices=("batch_norm", "group_norm", "none"),
            positional=False,
            known_as=("norm_layer",),
            help="What follows each convolution.",
        ),
        "groups": Arg(
            int, _GROUPS, min=1, positional=False, known_as=("num_groups",), help="Groups of the group norm."
        ),
        "kind": Arg(
            str,
            "basic",
            choices=("basic", "bottleneck"),
            positional=False,
            known_as=("block",),
            help="Two 3 × 3 convolutions, or a narrow one between two of 1 × 1.",
        ),
        "bottleneck_ratio": Arg(
            int, _RATIO, min=1, positional=False, known_as=("expansion",), help="How much narrower the bottleneck is."
        ),
        "activation": Arg(str, "relu", choices=tuple(_ACTIVATIONS), positional=False, help="The nonlinearity."),
    },
    examples=[
        Example("resblock(8, stride=2)\nresblock(8)", ("B", 3, "H", "W"), note="A stage of a ResNet."),
        Example(
            'resblock(kind="bottleneck", stride=2, norm="group_norm", groups=2, activation="silu")',
            ("B", 8, 7, 7),
            ("B", 16, 4, 4),
            "The output fixes the channels.",
        ),
    ],
    category="vision",
    capabilities=STANDARD,
    advice=_advice,
    reference=_reference,
    known_as=("BasicBlock", "ResidualBlock", "ResnetBlock"),
    hints={
        "Bottleneck": (
            'write resblock(out_channels, kind="bottleneck"), where out_channels is 4 × torchvision\'s planes'
        ),
    },
)
class ResBlock(nn.Module):
    """torchvision's `BasicBlock` and `Bottleneck` on `[B, C, H, W]`: `out = activation(branch(x) + shortcut(x))`.

    The branch is `conv1`, `norm1`, the activation, `conv2`, `norm2`; a bottleneck goes on with the activation, `conv3`
    and `norm3`, and has `out_channels / bottleneck_ratio` channels inside. `shortcut` is the identity, unless the
    stride is above 1 or the channels change: then it is a 1 × 1 convolution, `shortcut.0`, and a norm, `shortcut.1`.

    The convolutions have a bias only with `norm="none"`. Batch norm makes training differ from evaluation. As in
    torchvision, `relu` works in place inside the block, so a hook on `norm1` or `norm2` must clone what it keeps.
    """

    def __init__(
        self,
        out_channels: int,
        in_channels: int,
        stride: int,
        norm: str,
        groups: int,
        kind: str,
        bottleneck_ratio: int,
        activation: str,
    ) -> None:
        super().__init__()

        def layer(given: int, made: int, size: int, step: int = 1) -> tuple[nn.Module, nn.Module]:
            conv = nn.Conv2d(given, made, size, step, size // 2, bias=norm == "none")
            if norm == "batch_norm":
                return conv, nn.BatchNorm2d(made)
            if norm == "group_norm":
                return conv, nn.GroupNorm(groups, made)
            return conv, nn.Identity()

        self.stride = stride
        self.bottleneck = kind == "bottleneck"
        if self.bottleneck:
            inner = out_channels // bottleneck_ratio
            self.conv1, self.norm1 = layer(in_channels, inner, 1)
            self.conv2, self.norm2 = layer(inner, inner, 3, stride)
            self.conv3, self.norm3 = layer(inner, out_channels, 1)
        else:
            self.conv1, self.norm1 = layer(in_channels, out_channels, 3, stride)
            self.conv2, self.norm2 = layer(out_channels, out_channels, 3)
        unchanged = stride == 1 and in_channels == out_channels
        self.shortcut = nn.Identity() if unchanged else nn.Sequential(*layer(in_channels, out_channels, 1, stride))
        self.activation = _ACTIVATIONS[activation]()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        out = self.norm1(self.conv1(x))
        out = self.norm2(self.conv2(self.activation(out)))
        if self.bottleneck:
            out = self.norm3(self.conv3(self.activation(out)))
        return self.activation(out + self.shortcut(x))
