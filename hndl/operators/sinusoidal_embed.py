from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, NodeView, operator
from ._relations import fixed_axis

MAX_PERIOD = Arg(
    float,
    10000.0,
    min=1,
    max=1e12,
    positional=False,
    known_as=("max_wavelength", "theta"),
    help="The frequencies fall from 1 towards `1 / max_period`.",
)


def _validate(args: Mapping[str, Any]) -> None:
    if args["features"] and args["dim"] and args["features"] != args["dim"]:
        raise ValueError(f"dim={args['dim']} is another name for features, which is {args['features']}; keep one")


def _values(s: NodeView) -> Any:
    """How many numbers an example has, or `None` while that is unknown."""
    if s.rank("x") is None and s.settled():
        s.rank("x", 2)
    rank = s.rank("x")
    if rank is None:
        return None
    if rank == 1:
        return 1
    if rank > 2:
        message = f"sinusoidal_embed reads [B] or [B, values], but gets {s.show('x')}"
        s.error("E_CONSTRAINT", message, help="sinusoidal_pos() adds positions to tokens; flatten() merges axes")
    fixed_axis(s, "x", 1, "frequencies")
    return s.axis("x", 1)


def _relation(s: NodeView) -> None:
    s.arg("features", s.args["dim"] or None, because=["dim"])
    features = s.args["features"]
    values = _values(s)
    if features is not None and isinstance(values, int):
        each = f" for each of the {values} values in {s.show('x')}" if values > 1 else ""
        message = f"sinusoidal_embed cannot share {features} features evenly between sines and cosines{each}"
        because = ["dim", "features"] if s.args["dim"] else ["features"]
        remedy = f"make the width a multiple of {2 * values}"
        s.require(features, "%", 2 * values, message, because=because, help=remedy)
        if s.args["freq_shift"]:
            message = f"with freq_shift=1, sinusoidal_embed needs two frequencies{each}, but has {features} features"
            s.require(features, ">=", 4 * values, message, because=because, help=f"make the width {4 * values} or more")


def _reference(module: SinusoidalEmbed) -> Callable[..., torch.Tensor]:
    def embed(x: torch.Tensor) -> torch.Tensor:
        periods = [module.max_period ** (i / (module.waves - module.freq_shift)) for i in range(module.waves)]
        angles = [value / period for value in x.reshape(len(x), -1).T for period in periods]
        return torch.stack([*map(torch.sin, angles), *map(torch.cos, angles)], 1)

    return embed


@operator(
    "sinusoidal_embed",
    summary="Encode a number, such as a diffusion step, as sines and cosines.",
    shape="x[B, ...]:any -> out[B, D_out]",
    relation=_relation,
    shape_text="`x` is `[B, D_in]`, or `[B]` for one value an example. D_out is a multiple of 2 × D_in.",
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
        "max_period": MAX_PERIOD,
        "freq_shift": Arg(
            int,
            0,
            choices=(0, 1),
            positional=False,
            known_as=("downscale_freq_shift",),
            help="With 1, as in DDPM, the last frequency is exactly `1 / max_period`.",
        ),
    },
    validate=_validate,
    examples=[
        Example("sinusoidal_embed(32)\nlinear(64); silu()", ("B", 1), note="A step count.", input_dtype="int64"),
        Example("sinusoidal_embed()", ("B", 2), ("B", 16), "Two values get 4 frequencies each."),
        Example("sinusoidal_embed(32, freq_shift=1)", ("B",), note="DDPM's timestep embedding.", input_dtype="int64"),
    ],
    category="sequence",
    capabilities=STANDARD,
    reference=_reference,
    known_as=("Timesteps", "timestep_embedding", "SinusoidalPosEmb"),
)
class SinusoidalEmbed(nn.Module):
    """`out = concat(sin(a), cos(a))`, with `a[i] = x * max_period ** (-i / (n - freq_shift))` for `i` from 0 to
    `n - 1`. `freq_shift=1` gives the timestep embedding of DDPM (Ho et al. 2020).

    For one value an example, `n` is `features / 2`. Several values share the width: `n` is `features / (2 * D_in)`,
    and `a` holds the angles of the first value, then those of the second. There are no parameters.

    The angles are never held in half precision. `x` may have any dtype, so a half-precision plan can take exact int64
    or float32 steps; `out` has the model's dtype.
    """

    like: torch.Tensor
    freq_shift = 0  # for modules that were pickled without it

    def __init__(
        self, features: int, dim: int, max_period: float, *, freq_shift: int = 0, input_shapes: Mapping[str, Any]
    ) -> None:
        super().__init__()
        self.features = features
        self.waves = features // (2 * math.prod(input_shapes["x"][1:]))
        self.max_period = max_period
        self.freq_shift = freq_shift
        # Holds nothing, but is converted whenever the model is.
        self.register_buffer("like", torch.empty(0), persistent=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        exact = torch.promote_types(self.like.dtype, torch.float32)
        steps = torch.arange(self.waves, dtype=exact, device=self.like.device)
        if self.freq_shift:
            # DDPM's order of operations: a step of 1000 would magnify any other rounding of the frequencies.
            frequencies = torch.exp(steps * (-math.log(self.max_period) / (self.waves - self.freq_shift)))
        else:
            frequencies = self.max_period ** (-steps / self.waves)
        angles = (x.to(exact).unsqueeze(-1) * frequencies).flatten(1)
        return torch.cat([angles.sin(), angles.cos()], 1).to(self.like.dtype)

    def extra_repr(self) -> str:
        shift = f", freq_shift={self.freq_shift}" if self.freq_shift else ""
        return f"{self.features}, max_period={self.max_period}{shift}"
