from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, operator
from ..shapes import Shape
from ._axis_groups import Group, parse_pattern, readings
from ._free_sizes import formula, worked_out
from ._rearranging import finalize, follows_like, relation, validate


def _product(group: Group, sizes: Mapping[str, int]) -> int:
    """A loop, since not every tracer follows `math.prod` over free sizes."""
    product = 1
    for name in group:
        product = product * sizes[name]
    return product


def _reference(module: Rearrange) -> Callable[..., torch.Tensor]:
    """Work out, digit by digit, where in the input each value of the result comes from."""

    def run(x: torch.Tensor, like: torch.Tensor | None = None) -> torch.Tensor:
        sizes = module.factor_sizes(x, like)
        rest = torch.arange(x.numel(), device=x.device)
        source = torch.zeros_like(rest)
        for name in reversed([name for group in module.groups for name in group]):
            faster = module.factors[module.factors.index(name) + 1 :]
            source += rest % sizes[name] * math.prod(sizes[other] for other in faster)
            rest = rest // sizes[name]
        return x.flatten()[source].view([math.prod(sizes[name] for name in group) for group in module.groups])

    return run


@operator(
    "rearrange",
    identity="hndl.rearrange",
    summary="Split, reorder and merge axes by name, in the notation of einops.",
    shape="x:any, like?:any -> out:any",
    relation=relation,
    shape_text="Each axis is the product of the names in its group. The examples stay in axis 0.",
    batch="relation",
    args={
        "pattern": Arg(str, help="The input's axes, `->`, and the result's."),
        "sizes": Arg(
            dict,
            {},
            positional=False,
            free=True,
            known_as=("axes_lengths",),
            help="The sizes of names that an axis splits into. Write them as keywords: `p=4`.",
        ),
    },
    validate=validate,
    finalize=finalize,
    examples=[
        Example(
            'rearrange("b c (h p) (w q) -> b (h w) (p q c)", p=4, q=4)',
            ("B", 3, "H", "W"),
            note="An image becomes a sequence of patches.",
        ),
        Example(
            'linear()\nrearrange("b t (heads d) -> b heads t d")',
            ("B", "T", 8),
            ("B", 4, "T", 6),
            "The output fixes the sizes, and so the width.",
        ),
        Example(
            'rearrange("b c (h p) (w q) -> (b h w) (p q) c", sizes={"p": 7, "q": 7})\n'
            "attention(2)\n"
            'rearrange("(b h w) (p q) c -> b c (h p) (w q)", sizes={"h": 2, "w": 2, "p": 7})',
            ("B", 8, 14, 14),
            note="Attention within windows, as in Swin.",
        ),
        Example(
            'rearrange("b t c h w -> (b t) c h w")\nconv(6, 3)\nglobal_avg_pool()\n'
            'rearrange("(b t) d -> b t d", like=x)',
            ("B", "T", 3, 8, 8),
            note="One network for each frame of a video of any length.",
        ),
    ],
    category="shape",
    capabilities=STANDARD,
    reference=_reference,
    hints={
        "TimeDistributed": (
            'put the steps into the batch with rearrange("b t ... -> (b t) ..."), and take them out afterwards with '
            'rearrange("(b t) ... -> b t ...", like=x)'
        ),
    },
)
class Rearrange(nn.Module):
    """The pattern names the input's axes, and after `->` the result's. Brackets make one axis of several names, and
    the last varies fastest. `1` or `()` is an axis of size 1, and `...` stands for all the axes that are not named.

    To split an axis, give all but one of its names as keywords, unless the layers after it fix them. A free size can
    be read from a tensor: `h=x.shape[2]`. Or pass `like`: each axis of the result that holds such a name is
    then as long as the same axis of `like`.

    Other axes may go into the batch, as in `"b t d -> (b t) d"`, and come out again. The layers in between take each
    row for an example, so `batch_norm` and `drop_path` work over the rows.

    | The pattern | Gets |
    | --- | --- |
    | Moves the examples off axis 0, as `"b t d -> t b d"` does | An error |
    | Reads `(b t)` as `(t b)`, or with other sizes, so that examples mix | An error |
    | Reads `(b h w)` as `(b w h)`, or with other sizes for `h` and `w` | A warning |
    | Splits the examples themselves into groups | A warning |

    These checks know of batches that `rearrange` or `concat` put together, and not of those from a custom operator.
    The einops package is not needed.
    """

    def __init__(self, pattern: str, sizes: Mapping[str, int], *, input_shapes: Mapping[str, Shape]) -> None:
        super().__init__()
        left, right = parse_pattern(pattern, len(input_shapes["x"]))
        self.pattern = pattern
        self.sizes = {name: formula(size) for name, size in sizes.items()}
        self.readings = readings(left, right, sizes, has_like=follows_like(input_shapes, sizes))
        self.factors = [name for group in left for name in group]
        self.order = [self.factors.index(name) for group in right for name in group]
        self.groups = right

    def factor_sizes(self, x: torch.Tensor, like: torch.Tensor | None) -> dict[str, int]:
        """The size of each name in the pattern, for these tensors."""
        sizes = {name: worked_out(size, () if like is None else like.shape) for name, size in self.sizes.items()}
        for name, port, axis, others in self.readings:
            source = like if port == "like" and like is not None else x
            sizes[name] = source.shape[axis] // _product(others, sizes)
        return sizes

    def forward(self, x: torch.Tensor, like: torch.Tensor | None = None) -> torch.Tensor:
        sizes = self.factor_sizes(x, like)
        x = x.reshape([sizes[name] for name in self.factors]).permute(self.order)
        return x.reshape([_product(group, sizes) for group in self.groups])

    def extra_repr(self) -> str:
        return ", ".join([repr(self.pattern), *(f"{name}={size}" for name, size in self.sizes.items())])
