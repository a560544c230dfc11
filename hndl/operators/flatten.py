from __future__ import annotations

from torch import nn

from ..operator import STANDARD, Example, NodeView, operator
from ._relations import needs_an_axis


def _relation(s: NodeView) -> None:
    needs_an_axis(s)
    s.product("x", "out")


@operator(
    "flatten",
    summary="Merge all axes after the batch into one.",
    shape="x[B, ...]:any -> out[B, F]:any",
    relation=_relation,
    shape_text="F is the product of the other axes.",
    examples=[Example("conv(8, 3)\nflatten()\nlinear()", ("B", 1, 8, 8), ("B", 10))],
    category="shape",
    capabilities=STANDARD,
    reference=lambda module: lambda x: x.reshape(len(x), -1),
    hints=dict.fromkeys(
        ("*", "start_dim=", "end_dim="),
        "flatten always merges all axes after the batch, as flatten(1) does in PyTorch: write flatten(), or "
        "use reshape or rearrange to merge only some",
    ),
)
class Flatten(nn.Flatten):
    """The last axis varies fastest, as in `torch.flatten(x, 1)`."""
