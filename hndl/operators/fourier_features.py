from __future__ import annotations

import contextlib
from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD, Arg, Example, operator


def _reference(module: FourierFeatures) -> Callable[..., torch.Tensor]:
    def features(x: torch.Tensor) -> torch.Tensor:
        angles = (x.unsqueeze(-2) * module.frequencies).sum(-1)
        return torch.stack([angles.sin(), angles.cos()], -2).flatten(-2)

    return features


@operator(
    "fourier_features",
    summary="Encode coordinates as sines and cosines of fixed random frequencies.",
    shape="x[B, ..., D]:any -> out[B, ..., 2*F]",
    args={
        "num_frequencies": Arg(int, dim="F", min=1, known_as=("mapping_size",), help="Half the width of the output."),
        "scale": Arg(
            float,
            8.0,
            min=0,
            max=1e6,
            exclusive_min=True,
            positional=False,
            known_as=("sigma", "std"),
            redefines=("frequencies",),
            help="The standard deviation of the frequencies.",
        ),
    },
    examples=[
        Example(
            "fourier_features(16)\nlinear(32); relu()\nlinear()", ("B", "N", 2), ("B", "N", 3), "Points to colours."
        )
    ],
    category="sequence",
    capabilities=STANDARD,
    reference=_reference,
    known_as=("RandomFourierFeatures", "GaussianFourierProjection"),
)
class FourierFeatures(nn.Module):
    """`out = concat(sin(a), cos(a))` along the last axis, with `a = x @ frequencies.T` and no factor of 2π.

    The buffer `frequencies` has shape `[num_frequencies, D]`, is drawn from a normal with the deviation `scale`, does
    not train and is saved with the weights. It and the angles are never held in half precision. `x` may have any
    dtype, so a half-precision plan can take float32 coordinates; `out` has the model's dtype.
    """

    frequencies: torch.Tensor
    like: torch.Tensor

    def __init__(self, num_frequencies: int, scale: float, *, D: int, compute_dtype: torch.dtype) -> None:
        super().__init__()
        self.register_buffer("frequencies", torch.randn(num_frequencies, D, dtype=torch.float32) * scale)
        # Holds nothing, but is converted whenever the model is.
        self.register_buffer("like", torch.empty(0, dtype=compute_dtype), persistent=False)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> FourierFeatures:
        exact = self.frequencies
        super()._apply(fn, recurse)
        if self.frequencies.dtype.itemsize < 4:  # rounded frequencies would be other features than the trained ones
            self.frequencies = exact.to(self.frequencies.device, torch.float32)
        return self

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        kind = self.like.device.type
        with contextlib.nullcontext() if kind == "meta" else torch.autocast(kind, enabled=False):
            angles = F.linear(x.to(self.frequencies.dtype), self.frequencies)
        return torch.cat([angles.sin(), angles.cos()], -1).to(self.like.dtype)

    def extra_repr(self) -> str:
        return str(len(self.frequencies))
