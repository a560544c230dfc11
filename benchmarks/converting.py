"""How long `from_module` takes, with its checks."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import nn

from hndl.torch import from_module

from .measuring import Pair, Result, mean_times, timed


class _Residual(nn.Module):
    def __init__(self, inner_width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(16)
        self.up = nn.Linear(16, inner_width)
        self.down = nn.Linear(inner_width, 16)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.down(self.up(self.norm(x)).relu())


def _stack(blocks: int) -> nn.Module:
    """Five layers to a block. They are tiny, so that the time is HNDL's own."""
    return nn.Sequential(*(_Residual(8 + number % 7) for number in range(blocks)))


def converting(device: torch.device) -> Iterator[Result]:
    import torchvision

    resnet = torchvision.models.resnet50().eval()
    images = torch.randn(2, 3, 224, 224)
    pair = Pair(lambda: from_module(resnet, ("B", 3, 224, 224)), torch.no_grad()(lambda: resnet(images)))
    yield Result("Converting ResNet-50", "A forward pass at batch 2", 20, *timed(pair, rounds=3))

    large = _stack(400)
    small = _stack(40)
    # Ten small conversions to a round, so that each side meets its share of Python's rare full garbage collections.
    pair = Pair(lambda: from_module(large, ("B", 16)), lambda: [from_module(small, ("B", 16)) for _ in range(10)])
    one_large, ten_small = mean_times(pair, rounds=3)
    yield Result("Converting 2,000 layers", "200 layers", 12, 10 * one_large / ten_small, (one_large, ten_small / 10))
