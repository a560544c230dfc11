from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import torch
from torch.nn.modules.batchnorm import _BatchNorm

from ..operator import STANDARD, Advice, Arg, Example, NodeView, operator
from ..shapes import same
from ._normalization import affine, channel_advice, channel_count, epsilon, scaled, standardized
from ._relations import image


def _relation(s: NodeView) -> None:
    image(s)
    momentum = s.args["momentum"]
    shape = s.shape("x")
    if 0.8 <= momentum < 1:
        message = f"momentum={momentum} makes the running statistics follow the last batch almost alone"
        other = round(1 - momentum, 10)
        s.warn(
            "E_ARGUMENT",
            message,
            Advice(f"Keras's {momentum} is momentum={other} here", arguments={"momentum": other}, likely=True),
        )
    if not s.args["track_running_stats"] and shape and all(same(size, 1) for size in shape[2:]):
        s.require(s.batch("x"), ">=", 2, "batch_norm needs more than one value for each channel")


def _reference(module: BatchNorm) -> Callable[..., torch.Tensor]:
    def run(x: torch.Tensor) -> torch.Tensor:
        if module.training or module.running_mean is None or module.running_var is None:
            return scaled(standardized(x, (0, *range(2, x.ndim)), module.eps), module, 1)
        x = (x.movedim(1, -1) - module.running_mean) / (module.running_var + module.eps).sqrt()
        return scaled(x.movedim(-1, 1), module, 1)

    return run


@operator(
    "batch_norm",
    summary="Normalize each channel with the statistics of the batch.",
    shape="x[B, C, ...] -> out[B, C, ...]",
    relation=_relation,
    shape_text="An image that looks channels-last gets a warning, as does a `momentum` that looks like Keras's.",
    args={
        "eps": epsilon(1e-5),
        "momentum": Arg(
            float,
            0.1,
            min=0,
            max=1,
            positional=False,
            help="Weight of each new batch in the running statistics: 0.01 here is 0.99 in Keras.",
        ),
        "affine": affine(True),
        "track_running_stats": Arg(bool, True, positional=False, help="Keep running statistics for evaluation."),
        "num_features": channel_count("num_channels", "channels"),
    },
    examples=[
        Example("conv(8, 3, bias=False)\nbatch_norm()\nrelu()", ("B", 3, "H", "W")),
        Example("linear(16)\nbatch_norm(track_running_stats=False)", ("B", 8), note="The same call suits every rank."),
    ],
    category="normalization",
    capabilities=replace(STANDARD, keeps_statistics=True),
    advice=channel_advice,
    reference=_reference,
    known_as=("BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "LazyBatchNorm2d", "BatchNormalization", "bn"),
    hints={
        "BatchNormalization": (
            "here it is called batch_norm; its momentum is 1 minus Keras's, whose defaults are momentum=0.01 and "
            "eps=1e-3 here"
        ),
    },
)
class BatchNorm(_BatchNorm):
    """`out = (x - mean) / sqrt(var + eps) * weight + bias`, with one of each for every channel. The channels are axis 1
    at every rank, so three axes are read as `[B, C, L]`.

    Training takes the statistics over all the other axes, which must hold more than one value, and updates the buffers
    `running_mean`, `running_var` and `num_batches_tracked`. Evaluation uses those buffers, or the batch's own
    statistics when `track_running_stats` is off.
    """

    def __init__(self, eps: float, momentum: float, affine: bool, track_running_stats: bool, num_features: int) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats)

    def _check_input_dim(self, input: torch.Tensor) -> None:
        """PyTorch has a class for each rank; this one takes any, and the plan has checked it."""
