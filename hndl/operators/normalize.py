from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, NodeView, operator
from ..shapes import Shape
from ._normalization import channel_advice
from ._relations import as_written


def _validate(args: Mapping[str, Any]) -> None:
    means = len(args["mean"])
    deviations = len(args["std"])
    if not means or not deviations or (means != deviations and 1 not in (means, deviations)):
        raise ValueError(
            f"mean and std have {means} and {deviations} values; give one for each channel, or one for them all"
        )


def _relation(s: NodeView) -> None:
    limits = torch.finfo(getattr(torch, s.compute_dtype))
    for name in ("mean", "std"):
        for value in s.args[name]:
            if abs(value) > limits.max or (name == "std" and value < limits.tiny):
                message = f"normalize has {value} in {name}, which {s.compute_dtype} cannot hold"
                s.error("E_DTYPE", message, because=[name], help="rescale the data before it enters the network")
        if (count := len(s.args[name])) > 1:
            channels = s.axis("x", 1)
            message = f"normalize has {count} values of {name}, but {s.show('x')} has {channels} on its channel axis"
            s.require(channels, "==", count, message, because=[name, ("x", 1)])
            s.axis("x", 1, count, because=[name], rule="one for each value")


def _reference(module: Normalize) -> Callable[..., torch.Tensor]:
    mean, std = module.written

    def run(x: torch.Tensor) -> torch.Tensor:
        channels = zip(x.unbind(1), itertools.cycle(mean), itertools.cycle(std))  # one value serves them all
        return torch.stack([(channel - centre) / spread for channel, centre, spread in channels], 1)

    return run


@operator(
    "normalize",
    summary="Shift and scale each channel by fixed statistics.",
    shape="x[B, C, ...] -> out[B, C, ...]",
    relation=_relation,
    shape_text="`mean` and `std` each have `C` values, or one.",
    args={
        "mean": Arg("floats", help="Subtracted from each channel. For vectors of length 1, use `l2_norm` instead."),
        "std": Arg("floats", min=0, exclusive_min=True, help="Each channel is then divided by this."),
    },
    validate=_validate,
    examples=[
        Example(
            "normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))", ("B", 3, "H", "W"), note="ImageNet's statistics."
        ),
        Example("normalize(0.5, 0.5)", ("B", 1, 8, 8), note="From [0, 1] to [-1, 1]."),
    ],
    category="normalization",
    capabilities=STANDARD,
    advice=channel_advice,
    reference=_reference,
    known_as=("Normalization", "standardize"),
)
class Normalize(nn.Module):
    """`out[:, c] = (x[:, c] - mean[c]) / std[c]`, as torchvision's `Normalize`; the channels are axis 1 at every rank.

    Nothing is learned. The statistics are not in the state dict, so loading weights never replaces the written values.
    """

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, mean: tuple[float, ...], std: tuple[float, ...], *, input_shapes: Mapping[str, Shape]) -> None:
        super().__init__()
        self.written = (mean, std)
        shape = (-1,) + (1,) * (len(input_shapes["x"]) - 2)
        self.register_buffer("mean", torch.tensor(mean).view(shape), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(shape), persistent=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (x - self.mean) / self.std

    def extra_repr(self) -> str:
        return f"mean={as_written(self.written[0])}, std={as_written(self.written[1])}"
