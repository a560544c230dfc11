from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from ..operator import STANDARD, Advice, Example, NodeView, operator
from ..shapes import Shape
from . import _heads, _rotary
from . import _sequence_references as plain
from ._attention import split_heads


def _validate(args: Mapping[str, Any]) -> None:
    _rotary.check_grid(args)
    _rotary.check_scaling(args)


def _relation(s: NodeView) -> None:
    rank = s.rank("x")
    heads = s.args["heads"]
    if rank == 3:
        _heads.split_width(s, "", rotated=True)
        _rotary.fill_grid(s)
    elif rank == 4:
        if heads > 1:
            message = f"rope has heads={heads}, but {s.show('x')}, read as [B, heads, T, d], has {s.axis('x', 1)}"
            remedy = "put the heads on axis 1; heads can then be left out"
            s.require(s.axis("x", 1), "==", heads, message, because=["heads", ("x", 1)], help=remedy)
            s.axis("x", 1, heads, because=["heads"])
        multiple, rule = _rotary.rotary_multiple(s.args)
        message = f"rope reads {s.show('x')} as heads of {s.axis('x', 3)} features, but {rule}"
        s.require(s.axis("x", 3), "%", multiple, message, because=[("x", 3)], help="change the width of the heads")
        _rotary.fill_grid(s, 2)
    elif rank is not None:
        s.error("E_CONSTRAINT", f"rope needs a sequence, [B, T, D] or [B, heads, T, d], but gets {s.show('x')}")


def _advice(s: NodeView) -> Iterator[Advice]:
    if s.rank("x") == 3:
        yield from _heads.head_advice(s, "", rotated=True)
    elif s.rank("x") == 2:
        yield from _heads.rank_advice(s)


def _reference(module: Rope) -> Callable[..., torch.Tensor]:
    def run(x: torch.Tensor) -> torch.Tensor:
        heads = x.chunk(module.heads if x.ndim == 3 else 1, -1)
        return torch.cat([plain.rotated(module.rotary, head) for head in heads], -1)

    return run


@operator(
    "rope",
    summary="Rotate pairs of features by angles that grow with the token's position.",
    shape="x[B, ...] -> out[B, ...]",
    relation=_relation,
    shape_text="`[B, T, D]` or `[B, heads, T, d]`; a head's width is even, or a multiple of 4 with `spatial_shape`.",
    args={
        "heads": replace(_heads.HEADS, default=1, help="How many heads the last axis of `[B, T, D]` holds."),
        "theta": replace(_rotary.THETA, known_as=("rope_theta", *_rotary.THETA.known_as)),
        **_rotary.SCALING_ARGS,
        "spatial_shape": _rotary.SPATIAL_SHAPE,
        "rope_original_length": _rotary.ORIGINAL_LENGTH,
    },
    examples=[
        Example("rope(4)", ("B", "T", 32), note="Four heads of 8 features each."),
        Example('rope(rope_scaling="yarn", rope_scale=4.0)', ("B", 2, "T", 16), note="The heads have their own axis."),
        Example("rope(2, spatial_shape=(3, 4))", ("B", 12, 16), note="Positions on a grid of patches."),
    ],
    category="sequence",
    capabilities=STANDARD,
    validate=_validate,
    advice=_advice,
    reference=_reference,
    known_as=("RotaryEmbedding", "RotaryPositionalEmbeddings", "rotary"),
)
class Rope(nn.Module):
    """Turns features `i` and `i + d/2` of each head by the angle `position * theta ** (-2 * i / d)`.

    The input is `[B, T, heads * d]` or `[B, heads, T, d]`, and positions count from 0. With `spatial_shape`, the first
    half of the pairs turn with the token's row and the rest with its column, each as a head of width `d/2` would.
    There are no parameters, and the angles are computed in at least float32 whatever the dtype.

    The scalings are those of transformers, with `rope_scale` as the factor:

    - `"linear"` divides every frequency by the factor.
    - `"ntk"` is its `"dynamic"`: past `rope_original_length`, the base grows with the length of the sequence, which
      changes the angles of all its tokens.
    - `"yarn"` divides the frequencies that turn at most once in `rope_original_length`, keeps those that turn 32 times
      or more, and blends those between. It multiplies the output by `1 + 0.1 * ln(factor)`.
    - `"llama3"` blends between 1 and 4 turns, and has no multiplier.
    """

    def __init__(
        self,
        heads: int,
        theta: float,
        rope_scaling: str,
        rope_scale: float,
        spatial_shape: tuple[int, int],
        rope_original_length: int,
        input_shapes: Mapping[str, Shape],
    ) -> None:
        super().__init__()
        self.heads = heads
        self.has_head_axis = len(input_shapes["x"]) == 4
        self.rotary = _rotary.Rotary(theta, rope_scaling, rope_scale, rope_original_length, spatial_shape)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.has_head_axis:
            return self.rotary(x)[0]
        return self.rotary(split_heads(x, self.heads))[0].transpose(1, 2).flatten(2)
