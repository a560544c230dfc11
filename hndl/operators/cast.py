from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, NodeView, operator

_DTYPES = ("compute", "float32", "float16", "bfloat16", "float64", "int64", "int32", "bool")


def _relation(s: NodeView) -> None:
    s.dtype("out", s.args["dtype"])


@operator(
    "cast",
    summary="Convert to another dtype.",
    shape="x[B, ...]:any -> out[B, ...]:any",
    relation=_relation,
    shape_text="`out` has the chosen dtype.",
    args={"dtype": Arg(str, "compute", choices=_DTYPES, help='"compute" is the dtype that the layers work in.')},
    examples=[
        Example("cast()\nlinear(4)", ("B", 8), note="Counts become features.", input_dtype="int64"),
        Example('linear(4)\ncast("float32")', ("B", 8), note="The output is float32 in a half-precision plan too."),
    ],
    category="core",
    capabilities=STANDARD,
    reference=lambda module: lambda x: torch.empty_like(x, dtype=module.dtype).copy_(x),
    known_as=("to", "astype", "type"),
    hints={
        "float": 'write cast("float32")',
        "long": 'write cast("int64")',
    },
)
class Cast(nn.Module):
    """`out = x.to(dtype)`. A float becomes an integer by dropping its fraction, and any nonzero value becomes True.

    `"compute"` starts as the plan's dtype and follows `model.half()` and `model.to(dtype)`; a named dtype stays.
    No gradient passes through an integer or a bool.
    """

    like: torch.Tensor

    def __init__(self, dtype: str) -> None:
        super().__init__()
        self.fixed: torch.dtype | None = None if dtype == "compute" else getattr(torch, dtype)
        if self.fixed is None:
            # Holds nothing, but is converted whenever the model is.
            self.register_buffer("like", torch.empty(0), persistent=False)

    @property
    def dtype(self) -> torch.dtype:
        return self.like.dtype if self.fixed is None else self.fixed

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.to(self.dtype)

    def extra_repr(self) -> str:
        return str(self.dtype)
