"""DDPM's U-Net for CIFAR-10 (Ho et al. 2020) in plain PyTorch: the baseline for the gallery's `ddpm_unet`."""

from __future__ import annotations

import math

import torch
from torch import nn
from torch.nn import functional as F

ATTENTION_LEVEL = 1
DEPTH = 2
DROPOUT = 0.1


def group_norm(width: int) -> nn.GroupNorm:
    return nn.GroupNorm(32, width, eps=1e-6)


class Residual(nn.Module):
    def __init__(self, channels: int, width: int, time_width: int) -> None:
        super().__init__()
        self.norm1 = group_norm(channels)
        self.conv1 = nn.Conv2d(channels, width, 3, padding=1)
        self.time = nn.Linear(time_width, width)
        self.norm2 = group_norm(width)
        self.dropout = nn.Dropout(DROPOUT)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1)
        self.shortcut = nn.Identity() if channels == width else nn.Conv2d(channels, width, 1)

    def forward(self, x: torch.Tensor, time: torch.Tensor) -> torch.Tensor:
        h = self.conv1(F.silu(self.norm1(x))) + self.time(time)[:, :, None, None]
        h = self.conv2(self.dropout(F.silu(self.norm2(h))))
        return h + self.shortcut(x)


class Attention(nn.Module):
    """One head, in PyTorch's fused kernel, with one projection for the queries, keys and values."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = group_norm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        pixels = self.norm(x).flatten(2).transpose(1, 2)
        q, k, v = self.qkv(pixels).unsqueeze(1).chunk(3, 3)
        mixed = self.out(F.scaled_dot_product_attention(q, k, v).squeeze(1))
        return x + mixed.transpose(1, 2).reshape(x.shape)


class Block(nn.Module):
    def __init__(self, channels: int, width: int, time_width: int, attends: bool) -> None:
        super().__init__()
        self.residual = Residual(channels, width, time_width)
        self.attention = Attention(width) if attends else nn.Identity()

    def forward(self, x: torch.Tensor, time: torch.Tensor) -> torch.Tensor:
        return self.attention(self.residual(x, time))


class UNet(nn.Module):
    frequencies: torch.Tensor

    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        channels = widths[0]
        time_width = 4 * channels
        waves = channels // 2
        frequencies = torch.exp(torch.arange(waves) * (-math.log(10000) / (waves - 1)))
        self.register_buffer("frequencies", frequencies, persistent=False)
        self.time = nn.Sequential(
            nn.Linear(channels, time_width), nn.SiLU(), nn.Linear(time_width, time_width), nn.SiLU()
        )
        self.stem = nn.Conv2d(3, channels, 3, padding=1)

        skips = [channels]
        self.down = nn.ModuleList()
        for level, width in enumerate(widths):
            if level > 0:
                self.down.append(nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(channels, channels, 3, stride=2)))
                skips.append(channels)
            for _ in range(DEPTH):
                self.down.append(Block(channels, width, time_width, attends=level == ATTENTION_LEVEL))
                channels = width
                skips.append(channels)

        self.middle1 = Block(channels, channels, time_width, attends=True)
        self.middle2 = Block(channels, channels, time_width, attends=False)

        self.up = nn.ModuleList()
        for level, width in reversed(list(enumerate(widths))):
            for _ in range(DEPTH + 1):
                self.up.append(Block(channels + skips.pop(), width, time_width, attends=level == ATTENTION_LEVEL))
                channels = width
            if level > 0:
                self.up.append(nn.Sequential(nn.Upsample(scale_factor=2), nn.Conv2d(width, width, 3, padding=1)))
        self.head = nn.Sequential(group_norm(channels), nn.SiLU(), nn.Conv2d(channels, 3, 3, padding=1))

    def forward(self, x: torch.Tensor, t: torch.Tensor) -> torch.Tensor:
        angles = t[:, None] * self.frequencies
        time = self.time(torch.cat([angles.sin(), angles.cos()], 1))
        h = self.stem(x)
        skips = [h]
        for layer in self.down:
            h = layer(h, time) if isinstance(layer, Block) else layer(h)
            skips.append(h)
        h = self.middle2(self.middle1(h, time), time)
        for layer in self.up:
            h = layer(torch.cat([h, skips.pop()], 1), time) if isinstance(layer, Block) else layer(h)
        return self.head(h)
