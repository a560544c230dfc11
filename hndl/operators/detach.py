from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Example, operator


@operator(
    "detach",
    identity="hndl.detach",
    summary="Pass the values on, and let no gradient back.",
    shape="x[B, ...]:any -> out[B, ...]:any",
    examples=[
        Example(
            "features = linear(16)\ndetach()\nscores = linear(4)",
            ("B", 8),
            {"features": ("B", 16), "scores": ("B", 4)},
            note="A loss on the scores does not train the features.",
        )
    ],
    category="arithmetic",
    capabilities=STANDARD,
    reference=lambda module: lambda x: x.data,
    known_as=("stop_gradient", "stop_grad"),
)
class Detach(nn.Module):
    """`out = x`, but no gradient reaches `x` through `out`.

    Earlier layers still learn by any other path, and stay in training mode. `trainable=False` freezes a layer.
    """

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.detach()
