from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, NodeView, operator
from ..tracing.functions import has_readable_values
from ._own_shape import SHAPE, own_shape, validate_shape


def _validate(args: Mapping[str, Any]) -> None:
    validate_shape(args)
    if not args["shape"]:
        raise ValueError("a buffer's shape is never inferred; write its sizes after the batch, as in buffer(49, 49)")
    size = math.prod(args["shape"])
    if args["values"] and len(args["values"]) != size:
        raise ValueError(f"its shape has room for {size} values, but it gets {len(args['values'])}; give one for each")
    if args["dtype"] != "compute" and not all(float(value).is_integer() for value in args["values"]):
        raise ValueError(f"{args['dtype']} cannot hold fractions; write whole numbers, or leave dtype out")


def _relation(s: NodeView) -> None:
    own_shape(s)
    s.dtype("out", s.args["dtype"])


@operator(
    "buffer",
    identity="hndl.buffer",
    summary="Hold a fixed table, the same for every example, that is saved with the weights.",
    shape="x[B, ...]:any -> out:any",
    relation=_relation,
    shape_text="`out` is `[B, *shape]`.",
    args={
        "shape": SHAPE,
        "values": Arg("floats", (), positional=False, help="Its contents, with the last axis varying fastest."),
        "dtype": Arg(
            str, "compute", choices=("compute", "int64", "bool"), positional=False, help="Of the table and of `out`."
        ),
    },
    positional_rest="shape",
    validate=_validate,
    examples=[
        Example(
            "x - buffer(3, 1, 1, values=(0.485, 0.456, 0.406))", ("B", 3, "H", "W"), note="A mean for each colour."
        ),
        Example(
            'x + embedding(buffer(4, values=(0, 1, 1, 0), dtype="int64"), 2)',
            ("B", 4, 8),
            note="The outer tokens share one learned position, and the inner ones another.",
        ),
    ],
    category="core",
    capabilities=STANDARD,
    reference=lambda module: lambda x: torch.stack([module.table] * len(x)),
    hints={"register_buffer": "write buffer with the sizes after the batch, as in buffer(2, values=(0.5, 1))"},
)
class Buffer(nn.Module):
    """`out[i] = table` for every example `i`. It takes only the batch size from `x`. Nothing in it trains.

    `table` is in the state dict. Without `values` it starts as zeros, and gets its contents with the weights: from
    `from_module`, `load`, `load_state_dict` or `--keep-weights`. Running it before that gives a warning.

    `out` is a view of `table`, not a copy, so clone it before you change it in place.
    """

    table: torch.Tensor

    def __init__(self, shape: tuple[int, ...], values: tuple[float, ...], dtype: str) -> None:
        super().__init__()
        self.shape = shape
        kind = torch.float32 if dtype == "compute" else getattr(torch, dtype)
        table = torch.tensor(values, dtype=kind).view(shape) if values else torch.zeros(shape, dtype=kind)
        self.register_buffer("table", table)
        self.awaits_values = not values

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.awaits_values and not torch.compiler.is_compiling() and has_readable_values(self.table):
            self.awaits_values = not self.table.any()
            if self.awaits_values:
                problem = f"buffer({self.extra_repr()}) holds only zeros, since nothing has been loaded into it"
                warnings.warn(f"{problem}; load the weights that came with this config, or write values=", stacklevel=2)
        return self.table.expand(x.shape[0], *self.shape)

    def extra_repr(self) -> str:
        return ", ".join(map(str, self.shape))
