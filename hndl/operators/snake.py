from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, NodeView, operator
from ..shapes import Dim, Shape


def _validate(args: Mapping[str, Any]) -> None:
    if args["channels"] and args["dim"] and args["channels"] != args["dim"]:
        raise ValueError(f"dim={args['dim']} is another name for channels, which is {args['channels']}; keep one")


def _relation(s: NodeView) -> None:
    name = "channels" if s.args["channels"] else "dim"
    size = s.axis("x", 1)
    remedy = "snake reads [B, C, ...]; transpose(1, 2) puts the features of a sequence there"
    if isinstance(size, Dim):
        message = f"snake has one alpha for each entry of axis 1, which is free in {s.show('x')}"
        s.error("E_CONSTRAINT", message, because=[("x", 1)], help=remedy)
    if written := s.args[name]:
        message = f"snake has {name}={written}, but axis 1 of {s.show('x')} has {size} channels"
        s.require(size, "==", written, message, because=[name, ("x", 1)], help=f"leave {name} out to have it inferred")
        s.axis("x", 1, written, because=[name])


def _reference(module: Snake) -> Callable[..., torch.Tensor]:
    def snake(x: torch.Tensor) -> torch.Tensor:
        last = x.movedim(1, -1)
        return (last + (1 - torch.cos(2 * module.alpha * last)) / (2 * (module.alpha + module.eps))).movedim(-1, 1)

    return snake


@operator(
    "snake",
    summary="Add a periodic ripple of learned frequency, as audio generators do.",
    shape="x[B, ...] -> out[B, ...]",
    relation=_relation,
    shape_text="Axis 1 holds the channels, and has a fixed size.",
    args={
        "channels": Arg(int, 0, min=0, known_as=("in_features",), help="The size of axis 1; 0 infers it."),
        "dim": Arg(int, 0, min=0, positional=False, help="Another name for `channels`."),
        "alpha": Arg(
            float, 1.0, min=0, max=1e4, exclusive_min=True, positional=False, help="The first value of every frequency."
        ),
        "eps": Arg(float, 1e-9, min=0, max=1, positional=False, help="Added to the divisor."),
    },
    validate=_validate,
    finalize=lambda args, input_shapes, output_shapes: {"channels": input_shapes["x"][1]},
    examples=[Example("snake()", ("B", 4, "L")), Example("linear()\nsnake(16, alpha=0.5)", ("B", 8))],
    category="activation",
    capabilities=STANDARD,
    reference=_reference,
    known_as=("Snake1d",),
)
class Snake(nn.Module):
    """`out = x + sin(alpha * x)**2 / (alpha + eps)` (Ziyin et al. 2020).

    `alpha` has shape `[channels]` and lies along axis 1. Half-precision inputs are worked on in float32.
    """

    def __init__(self, channels: int, dim: int, alpha: float, eps: float, *, input_shapes: Mapping[str, Shape]) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.full((channels,), alpha))
        self.eps = eps
        self.layout = (channels, *[1] * (len(input_shapes["x"]) - 2))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # In float16 the default eps is zero, and an alpha that reaches zero would give NaN.
        alpha = self.alpha.view(self.layout).to(torch.promote_types(x.dtype, torch.float32))
        return (x + torch.sin(alpha * x).square() / (alpha + self.eps)).to(x.dtype)

    def extra_repr(self) -> str:
        return str(self.layout[0])
