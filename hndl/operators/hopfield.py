from __future__ import annotations

from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD, Arg, Example, NodeView, operator
from ._normalization import several_features


def _relation(s: NodeView) -> None:
    if s.args["normalize"]:
        several_features(s, centred=True)


def _reference(module: Hopfield) -> Callable[..., torch.Tensor]:
    def retrieve(x: torch.Tensor) -> torch.Tensor:
        if module.normalize:
            x = (x - x.mean(-1, keepdim=True)) / (x.var(-1, correction=0, keepdim=True) + 1e-5).sqrt()
        for _ in range(module.steps):
            x = (module.beta * x @ module.stored.T).softmax(-1) @ module.stored
        return x

    return retrieve


@operator(
    "hopfield",
    summary="Pull each vector towards the learned patterns that it resembles.",
    shape="x[B, ..., D] -> out[B, ..., D]",
    relation=_relation,
    shape_text="With `normalize`, a `D` of 1 gets a warning.",
    args={
        "patterns": Arg(int, min=1, known_as=("quantity", "num_patterns"), help="How many patterns are stored."),
        "beta": Arg(
            float,
            1.0,
            min=0,
            max=1e4,
            exclusive_min=True,
            positional=False,
            known_as=("scaling",),
            help="Larger values pick one pattern, and smaller ones blend many.",
        ),
        "steps": Arg(
            int,
            1,
            min=1,
            max=100,
            positional=False,
            help="How often the update is applied.",
        ),
        "normalize": Arg(bool, True, positional=False, help="Layer-normalise the query first, without parameters."),
    },
    examples=[
        Example("linear(16)\nhopfield(32)", ("B", 8)),
        Example("hopfield(10, beta=4.0, steps=3, normalize=False)", ("B", "T", 8), note="Each token is its own query."),
    ],
    category="memory",
    capabilities=STANDARD,
    reference=_reference,
    known_as=("HopfieldLayer",),
    hints={
        "update_steps_max=": "write steps=, which counts the first retrieval too, so it is one more",
    },
)
class Hopfield(nn.Module):
    """Repeats `x = softmax(beta * x @ stored.T) @ stored` along the last axis (Ramsauer et al. 2020).

    `stored` has shape `[patterns, D]` and is drawn with a deviation of `1 / sqrt(D)`. `normalize` acts once, before
    the first step.
    """

    def __init__(self, patterns: int, beta: float, steps: int, normalize: bool, *, D: int) -> None:
        super().__init__()
        self.stored = nn.Parameter(nn.init.normal_(torch.empty(patterns, D), std=D**-0.5))
        self.beta = beta
        self.steps = steps
        self.normalize = normalize
        self.width = D

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # The update is attention with one head, in which every vector of the batch is a query.
        state = x.reshape(1, 1, -1, self.width)
        stored = self.stored[None, None]
        if self.normalize:
            state = F.layer_norm(state, (self.width,))
        for _ in range(self.steps):
            state = F.scaled_dot_product_attention(state, stored, stored, scale=self.beta)
        return state.reshape(x.shape)

    def extra_repr(self) -> str:
        return f"{len(self.stored)}, beta={self.beta}, steps={self.steps}, normalize={self.normalize}"
