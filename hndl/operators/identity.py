from __future__ import annotations

from torch import nn

from ..operator import STANDARD, Example, operator


@operator(
    "identity",
    summary="Pass the tensor on unchanged.",
    shape="x[B, ...]:any -> out[B, ...]:any",
    examples=[Example('linear(16)\nidentity(name="features")\nlinear(2)', ("B", 8))],
    category="activation",
    capabilities=STANDARD,
    reference=lambda module: lambda x: x.clone(),
    known_as=("noop",),
)
class Identity(nn.Identity):
    """`out = x`, in any dtype. It holds a place, or gives a tensor a node with a `name`."""
