from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, NodeView, operator
from ._relations import image, image_advice


def _relation(s: NodeView) -> None:
    image(s)
    patch = dict(enumerate(s.args["patch_size"], 2))
    counts = {}  # of patches, along each axis whose size is known
    for axis, noun in ((2, "height"), (3, "width")):
        if (size := s.axis("x", axis)) is not None:
            message = f"patch_embed cannot cut the {noun} {size} of {s.show('x')} into patches of {patch[axis]}"
            remedy = "the patch size must divide the height and the width"
            s.require(size, "%", patch[axis], message, because=["patch_size", ("x", axis)], help=remedy)
            counts[axis] = size // patch[axis]
    tokens = s.axis("out", 1)
    because = [("x", axis) for axis in counts]
    if len(counts) == 2:
        rule = " × ".join(f"({s.axis('x', axis)} / {patch[axis]})" for axis in counts)
        s.axis("out", 1, counts[2] * counts[3], because=because, rule=rule)
    elif tokens is not None and all(isinstance(count, int) for count in counts.values()):
        across = next(iter(counts.values()), 1)
        because = [("out", 1), *because]
        message = f"patch_embed cannot give {tokens} tokens: {s.show('x')} has {across} patches along one side"
        s.require(tokens, "%", across, message, because=because)
        if counts or (isinstance(tokens, int) and tokens == 1):
            for axis in patch.keys() - counts.keys():
                rule = f"{tokens} / {across} × {patch[axis]}"
                s.axis("x", axis, tokens // across * patch[axis], because=because, rule=rule)


def _reference(module: Any) -> Callable[..., torch.Tensor]:
    height, width = module.proj.kernel_size

    def run(x: torch.Tensor) -> torch.Tensor:
        patches = x.unflatten(3, (-1, width)).unflatten(2, (-1, height))
        return torch.einsum("bchiwj,dcij->bhwd", patches, module.proj.weight).flatten(1, 2) + module.proj.bias

    return run


@operator(
    "patch_embed",
    summary="Cut an image into patches, and turn each into a token.",
    shape="x[B, C, H, W] -> out[B, N, D]",
    relation=_relation,
    shape_text="`N = (H / patch_size) * (W / patch_size)`, and both must divide evenly.",
    args={
        "dim": Arg(
            int,
            inferable=True,
            dim="D",
            min=1,
            known_as=("embed_dim", "hidden_size", "out_channels"),
            help="Width of a token.",
        ),
        "patch_size": Arg("pair", min=1, known_as=("patch", "kernel_size"), help="Height and width of a patch."),
        "in_channels": Arg(
            int,
            inferable=True,
            dim="C",
            min=1,
            positional=False,
            known_as=("in_chans", "num_channels"),
            help="Channels of the image.",
        ),
    },
    examples=[
        Example("patch_embed(32, 4)", ("B", 3, "H", "W"), note="Any size that is a multiple of 4."),
        Example("patch_embed(patch_size=(2, 4))", ("B", 1, 8, 8), ("B", 8, 16), "The output fixes the width."),
    ],
    category="vision",
    capabilities=STANDARD,
    advice=image_advice,
    reference=_reference,
    known_as=("PatchEmbedding", "PatchEmbeddings", "patchify"),
)
class PatchEmbed(nn.Module):
    """The stem of a vision transformer: each patch of `[B, C, H, W]` is flattened and mapped linearly to `dim`
    features. Tokens run along the top row first. `proj` is a convolution whose stride is its kernel, with `weight`
    `[dim, C, height, width]` and `bias` `[dim]`. Training and evaluation are alike.
    """

    def __init__(self, dim: int, patch_size: tuple[int, int], in_channels: int) -> None:
        super().__init__()
        self.proj = nn.Conv2d(in_channels, dim, patch_size, patch_size)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.proj(x).flatten(2).transpose(1, 2)
