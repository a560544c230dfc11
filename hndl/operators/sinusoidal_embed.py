from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, NodeView, operator


def _validate(args: Mapping[str, Any]) -> None:
    if args["features"] and args["dim"] and args["features"] != args["dim"]:
        raise ValueError(f"dim={args['dim']} is another name for features, which is {args['features']}; keep one")


def _relation(s: NodeView) -> None:
    s.arg("features", s.args["dim"] or None, because=["dim"])
    features = s.args["features"]
    values = s.axis("x", 1)
    if features is not None and isinstance(values, int):
        each = f" for each of the {values} values in {s.show('x')}" if values > 1 else ""
        message = f"sinusoidal_embed cannot share {features} features evenly between sines and cosines{each}"
        because = ["dim", "features"] if s.args["dim"] else ["features"]
        remedy = f"make the width a multiple of {2 * values}"
        s.require(features, "%", 2 * values, message, because=because, help=remedy)


def _reference(module: SinusoidalEmbed) -> Callable[..., torch.Tensor]:
    def embed(x: torch.Tensor) -> torch.Tensor:
        angles = [value / module.max_period ** (i / module.waves) for value in x.T for i in range(module.waves)]
        return torch.stack([*map(torch.sin, angles), *map(torch.cos, angles)], 1)

    return embed


@operator(
    "sinusoidal_embed",
    summary="Encode a number, such as a diffusion step, as sines and cosines.",
    shape="x[B, D_in]:any -> out[B, D_out]",
    relation=_relation,
    shape_text="D_out is a multiple of 2 × D_in.",
    args={
        "features": Arg(
            int,
            inferable=True,
            dim="D_out",
            min=2,
            known_as=("embedding_dim", "num_channels"),
            help="Width of the output.",
        ),
        "dim": Arg(int, 0, min=0, positional=False, help="Another name for `features`."),
        "max_period": Arg(
            float,
            10000.0,
            min=1,
            max=1e12,
            positional=False,
            known_as=("max_wavelength", "theta"),
            help="The frequencies fall from 1 towards `1 / max_period`.",
        ),
    },
    validate=_validate,
    examples=[
        Example("sinusoidal_embed(32)\nlinear(64); silu()", ("B", 1), note="A step count.", input_dtype="int64"),
        Example("sinusoidal_embed()", ("B", 2), ("B", 16), "Two values get 4 frequencies each."),
    ],
    category="sequence",
    capabilities=STANDARD,
    reference=_reference,
    known_as=("Timesteps", "timestep_embedding", "SinusoidalPosEmb"),
)
class SinusoidalEmbed(nn.Module):
    """`out = concat(sin(a), cos(a))`, with `a[i] = x * max_period ** (-i / n)` for `i` from 0 to `n - 1`.

    For one value an example, `n` is `features / 2`. Several values share the width: `n` is `features / (2 * D_in)`,
    and `a` holds the angles of the first value, then those of the second. There are no parameters.

    The angles are never held in half precision. `x` may have any dtype, so a half-precision plan can take exact int64
    or float32 steps; `out` has the model's dtype.
    """

    like: torch.Tensor

    def __init__(self, features: int, dim: int, max_period: float, *, D_in: int) -> None:
        super().__init__()
        self.features = features
        self.waves = features // (2 * D_in)
        self.max_period = max_period
        # Holds nothing, but is converted whenever the model is.
        self.register_buffer("like", torch.empty(0), persistent=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        exact = torch.promote_types(self.like.dtype, torch.float32)
        steps = torch.arange(self.waves, dtype=exact, device=self.like.device)
        angles = (x.to(exact).unsqueeze(-1) * self.max_period ** (-steps / self.waves)).flatten(1)
        return torch.cat([angles.sin(), angles.cos()], 1).to(self.like.dtype)

    def extra_repr(self) -> str:
        return f"{self.features}, max_period={self.max_period}"
