from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD, Arg, Example, NodeView, operator
from ..shapes import Shape, axis_noun
from ..shapes.text import MAX_RANK
from ..text import count
from ._numbers import must_fit
from ._relations import needs_an_axis, same_rank
from ._token_axis import lengthen


def _validate(args: Mapping[str, Any]) -> None:
    padding = args["padding"]
    mode = args["mode"]
    if len(padding) == 1:
        amount = padding[0]
        raise ValueError(
            f"padding needs two amounts for each axis, before and after; write pad({amount}, {amount}) for the last "
            f"axis, or pad({amount}, {amount}, {amount}, {amount}) for the last two"
        )
    if not padding or len(padding) % 2 or len(padding) // 2 >= MAX_RANK:
        raise ValueError(
            f"padding needs two amounts for each of 1 to {MAX_RANK - 1} axes, not {len(padding)}; "
            "write pad(left, right, top, bottom, ...), starting from the last axis"
        )
    if mode == "constant":
        return
    if args["value"]:
        raise ValueError(f'value has no effect with mode="{mode}"; remove one of them')
    if min(padding) < 0:
        raise ValueError(f'a negative padding crops, which mode="{mode}" cannot do; crop with a pad of its own')
    if len(padding) > 6:
        raise ValueError(f'mode="{mode}" pads at most 3 axes; use two calls, or mode="constant"')


def _pairs(padding: tuple[int, ...], rank: int) -> dict[int, tuple[int, ...]]:
    """The amounts before and after, by axis. `padding` starts with the last axis."""
    return {rank - 1 - start // 2: padding[start : start + 2] for start in range(0, len(padding), 2)}


def _relation(s: NodeView) -> None:
    padding = s.args["padding"]
    mode = s.args["mode"]
    if dtype := s.dtype("x"):
        must_fit(s, "value", dtype)
        if dtype == "bool" and mode != "constant":
            message = f'pad cannot use mode="{mode}" on a bool tensor'
            s.error("E_DTYPE", message, because=["mode"], help="add cast() before pad")
    needs_an_axis(s)
    if (rank := same_rank(s, "x", "out")) is None:
        return
    if len(padding) // 2 >= rank:
        message = f"pad has amounts for {len(padding) // 2} axes, but {s.show('x')} has only {rank - 1} after the batch"
        s.error("E_CONSTRAINT", message, because=["padding"], help=f"write at most {2 * rank - 2} amounts")
    for axis in range(1, rank):
        before, after = _pairs(padding, rank).get(axis, (0, 0))
        size = s.axis("x", axis)
        cropped = max(-before, 0) + max(-after, 0)
        widest = max(before, after)
        has = f"the {axis_noun(rank, axis)} of {s.show('x')} is only {size}"
        if cropped:
            s.require(size, ">=", cropped + 1, f"pad crops {cropped}, but {has}", because=["padding", ("x", axis)])
        if mode == "reflect":
            message = f"pad reflects {count(widest, 'value')} next to the edge, but {has}"
            remedy = 'a reflection must be smaller than its axis; mode="replicate" has no such limit'
            s.require(size, ">=", widest + 1, message, because=["padding", ("x", axis)], help=remedy)
        lengthen(s, axis, before + after)


def _reference(module: Pad) -> Callable[..., torch.Tensor]:
    def pad(x: torch.Tensor) -> torch.Tensor:
        for axis, (before, after) in _pairs(module.padding, x.dim()).items():
            last = x.shape[axis] - 1
            wanted = torch.arange(-before, last + 1 + after, device=x.device)
            taken = last - (last - wanted.abs()).abs() if module.mode == "reflect" else wanted.clamp(0, last)
            x = x.index_select(axis, taken)
            if module.mode == "constant":
                x = x.index_fill(axis, (taken != wanted).nonzero()[:, 0], module.value)
        return x

    return pad


@operator(
    "pad",
    summary="Extend the last axes at their ends.",
    shape="x:any -> out:any",
    relation=_relation,
    shape_text="Each padded axis grows by its two amounts.",
    args={
        "padding": Arg(
            "ints", (), known_as=("pad", "paddings"), help="Amounts before and after, from the last axis backwards."
        ),
        "value": Arg(
            float, 0.0, positional=False, known_as=("constant_values", "fill"), help='What "constant" fills in.'
        ),
        "mode": Arg(
            str,
            "constant",
            choices=("constant", "reflect", "replicate"),
            positional=False,
            known_as=("padding_mode",),
            help="Fill with `value`, with a mirror image, or with copies of the edge.",
        ),
    },
    positional_rest="padding",
    validate=_validate,
    examples=[
        Example(
            'pad(2, 2, 1, 1, mode="reflect")', ("B", 3, "H", "W"), note="Left and right by 2, top and bottom by 1."
        ),
        Example("pad(1, 0, value=1)", ("B", "T"), note="Lengthen a mask, to follow cls_token.", input_dtype="bool"),
        Example("pad(0, 0, 1, -1)", ("B", 6, 4), note="Shift a sequence by one token."),
    ],
    category="shape",
    capabilities=STANDARD,
    reference=_reference,
    known_as=("ZeroPad1d", "ZeroPad2d", "ZeroPad3d", "ConstantPad1d", "ConstantPad2d", "ConstantPad3d"),
    hints={
        "ZeroPadding2D": "use pad(left, right, top, bottom): unlike in Keras, the width comes first",
    },
)
class Pad(nn.Module):
    """`pad(left, right, top, bottom, front, back)`: pairs in the order of `F.pad`, starting from the last axis.

    The batch is never padded. `"reflect"` mirrors without repeating the edge, so each amount must be smaller than its
    axis. With `"constant"`, a negative amount crops.
    """

    merges_axes = False  # for modules that were pickled without it

    def __init__(self, padding: tuple[int, ...], value: float, mode: str, *, input_shapes: Mapping[str, Shape]) -> None:
        super().__init__()
        if mode != "constant":  # PyTorch then wants a pair for every axis after the channels
            rank = len(input_shapes["x"])
            self.merges_axes = rank > 5
            wanted = 2 * min(rank - 2, 3)
            padding += (0,) * (wanted - len(padding))
        self.padding = padding
        self.value = value
        self.mode = mode

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.merges_axes:  # PyTorch reflects and replicates tensors of at most 5 axes
            return F.pad(x.flatten(1, -4), self.padding, self.mode).unflatten(1, x.shape[1:-3])
        return F.pad(x, self.padding, self.mode, self.value or None)

    def extra_repr(self) -> str:
        return f"{', '.join(map(str, self.padding))}, value={self.value}, mode={self.mode!r}"
