from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD, Advice, Arg, Example, NodeView, operator
from . import _heads
from ._attention import relative_positions
from ._relations import as_written, channels_last_image

# Swin's own value. Minus infinity would give other results once a trained head's scores lie this far apart.
_ACROSS_THE_EDGE = -100.0


def _validate(args: Mapping[str, Any]) -> None:
    if any(shift >= size for shift, size in zip(args["shift_size"], args["window_size"])):
        half = as_written([size // 2 for size in args["window_size"]])
        raise ValueError(f"shift_size must be less than window_size; Swin shifts by half a window, shift_size={half}")


def _relation(s: NodeView) -> None:
    channels_last_image(s)
    _heads.split_width(s, override="")


def _advice(s: NodeView) -> Iterator[Advice]:
    if s.failed and s.rank("x") == 4:
        yield from _heads.head_advice(s, override="")
        yield Advice("if the image is [B, C, H, W], put its channels last with permute(2, 3, 1)")


def _reference(module: ShiftedWindowAttention) -> Callable[..., torch.Tensor]:
    """Attention over the whole padded image, in which pixels of different windows are hidden from each other."""

    def pairs(length: int, size: int, shift: int) -> torch.Tensor:
        """For two places on one axis: their offset's index, whether they share a window, and whether a side."""
        shift = shift if length > size else 0
        facts = [
            (a - b + size - 1, a // size == b // size, (a + shift < length) == (b + shift < length))
            for a, b in itertools.product([(place - shift) % length for place in range(length)], repeat=2)
        ]
        return torch.tensor(facts).T.view(3, length, length)

    def run(x: torch.Tensor) -> torch.Tensor:
        rows, columns = module.window_size
        padded = F.pad(x, (0, 0, 0, -x.shape[2] % columns, 0, -x.shape[1] % rows))
        down = pairs(padded.shape[1], rows, module.shift_size[0]).to(x.device)[:, :, None, :, None]
        across = pairs(padded.shape[2], columns, module.shift_size[1]).to(x.device)[:, None, :, None, :]
        table = module.relative_position_bias_table.T.unflatten(1, (2 * rows - 1, -1))
        bias = table[:, down[0].clamp(0, 2 * rows - 2), across[0].clamp(0, 2 * columns - 2)]
        bias = bias - 100 * (1 - down[2] * across[2])
        bias = bias.masked_fill(down[1] * across[1] == 0, -torch.inf)

        q, k, v = module.qkv(padded).unflatten(3, (3, module.heads, -1)).unbind(3)
        scores = torch.einsum("bijhd,bmnhd->bhijmn", q, k) / q.shape[-1] ** 0.5 + bias
        mixed = torch.einsum("bhijs,bshd->bijhd", scores.flatten(4).softmax(4), v.flatten(1, 2))
        return module.proj(mixed.flatten(3))[:, : x.shape[1], : x.shape[2]]

    return run


@operator(
    "shifted_window_attention",
    identity="hndl.shifted_window_attention",
    summary="Let each pixel attend to those in its window, as in the Swin Transformer.",
    shape="x[B, ..., D] -> out[B, ..., D]",
    relation=_relation,
    shape_text="The image is `[B, H, W, D]`, with its channels last, and `heads` divides D.",
    args={
        "heads": _heads.HEADS,
        "window_size": Arg("pair", min=1, max=1024, known_as=("window",), help="Height and width of a window."),
        "shift_size": Arg(
            "pair", 0, min=0, positional=False, known_as=("shift",), help="How far the windows move down and right."
        ),
        "qkv_bias": replace(_heads.QKV_BIAS, help="Give the queries, keys and values a bias."),
        "out_bias": replace(_heads.OUT_BIAS, help="Give `proj` a bias."),
        "attention_dropout": replace(_heads.DROPOUT, known_as=("attn_drop",)),
    },
    validate=_validate,
    examples=[
        Example(
            "h = add(x, shifted_window_attention(layer_norm(x), 2, 4, shift_size=2))\n"
            "add(h, feed_forward(layer_norm(h), 32))",
            ("B", "H", "W", 8),
            note="A block of Swin, for images of any size.",
        ),
        Example("shifted_window_attention(3, (2, 3), qkv_bias=False)", ("B", 4, 6, 12), note="Oblong windows."),
    ],
    category="vision",
    capabilities=STANDARD,
    advice=_advice,
    reference=_reference,
    known_as=("WindowAttention", "SwinAttention"),
    hints={
        "SwinTransformerBlock": (
            "on [B, H, W, C], write h = add(x, shifted_window_attention(layer_norm(x), heads, 7, shift_size=3)), "
            "then add(h, feed_forward(layer_norm(h), hidden))"
        ),
        "dropout=": "attention_dropout drops attention weights; to drop outputs, write dropout(p) after this layer",
    },
)
class ShiftedWindowAttention(nn.Module):
    """torchvision's `ShiftedWindowAttention` on `[B, H, W, D]` (Liu et al. 2021), with no residual or norm.

    The image is padded with zeros, below and on the right, to whole windows. It is rolled up and left by `shift_size`,
    except along an axis that one window covers. Each window then gets multi-head self-attention, with a learned score
    for each offset. Pixels that the roll brought together from opposite edges have 100 taken off their scores. The
    padding is attended to like any pixel.

    The parameters have torchvision's names and shapes: `qkv`, `proj` and `relative_position_bias_table`.
    `attention_dropout` acts in training only. Between the stages of a Swin Transformer comes `patch_merging`.
    """

    def __init__(
        self,
        heads: int,
        window_size: tuple[int, int],
        shift_size: tuple[int, int],
        qkv_bias: bool,
        out_bias: bool,
        attention_dropout: float,
        *,
        D: int,
    ) -> None:
        super().__init__()
        self.heads = heads
        self.head_dim = D // heads
        self.window_size = window_size
        self.shift_size = shift_size
        self.attention_dropout = attention_dropout
        self.qkv = nn.Linear(D, 3 * D, qkv_bias)
        self.proj = nn.Linear(D, D, out_bias)
        offsets = (2 * window_size[0] - 1) * (2 * window_size[1] - 1)
        self.relative_position_bias_table = nn.Parameter(0.02 * torch.randn(offsets, heads))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        height = x.shape[1]
        width = x.shape[2]
        rows, columns = self.window_size
        bias = relative_positions(self.relative_position_bias_table, rows, columns)
        is_fixed = isinstance(height, int) and isinstance(width, int)  # as they are unless a tracer keeps them free
        if is_fixed and (height, width) == (rows, columns):  # one window, so nothing moves
            return self.proj(self._attend(x.flatten(1, 2).unsqueeze(1), bias)).reshape(x.shape)

        source_rows, wrapped_rows = self._rolled(x, axis=0)
        source_columns, wrapped_columns = self._rolled(x, axis=1)
        padded_height = source_rows.shape[0] * rows
        padded_width = source_columns.shape[0] * columns
        if not is_fixed or (padded_height, padded_width) != (height, width):
            x = F.pad(x, (0, 0, 0, padded_width - width, 0, padded_height - height))

        # One lookup both rolls the image and cuts it into windows, and one more undoes that and the padding.
        order = _by_window(source_rows * padded_width, source_columns).flatten()
        places = torch.arange(order.shape[0], device=x.device)
        inverse = torch.zeros_like(order).scatter(0, order, places)
        image_rows = torch.arange(height, device=x.device)[:, None]
        back = inverse[image_rows * padded_width + torch.arange(width, device=x.device)]

        if any(self.shift_size):
            regions = _by_window(2 * wrapped_rows, wrapped_columns)
            apart = regions[:, None, :, None] != regions[:, None, None, :]
            bias = bias + _ACROSS_THE_EDGE * apart.to(bias.dtype)
        windows = x.flatten(1, 2).index_select(1, order).unflatten(1, (-1, rows * columns))
        out = self._attend(windows, bias).flatten(1, 2)
        return self.proj(out.index_select(1, back.flatten())).unflatten(1, (height, width))

    def _rolled(self, x: torch.Tensor, axis: int) -> tuple[torch.Tensor, torch.Tensor]:
        """For each `[window, place]` along one axis: where it comes from, and 1 if that is across the edge."""
        size = self.window_size[axis]
        count = (x.shape[axis + 1] + size - 1) // size
        places = torch.arange(count, device=x.device)[:, None] * size + torch.arange(size, device=x.device)
        last = places.max()
        # Tensors decide whether to shift, not an `if`, so that one exported graph serves every size.
        moved = places + self.shift_size[axis] * (last >= size).long()
        wrapped = (moved > last).long()
        return moved - wrapped * (last + 1), wrapped

    def _attend(self, windows: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        """Attention within each of `[B, windows, pixels, D]`."""
        parts = self.qkv(windows).unflatten(3, (3, self.heads, self.head_dim)).unbind(3)
        q, k, v = (parts[index].transpose(2, 3) for index in range(3))
        scores = (q * self.head_dim**-0.5) @ k.transpose(3, 4) + bias
        weights = F.dropout(scores.softmax(4), self.attention_dropout, self.training)
        return (weights @ v).transpose(2, 3).flatten(3)

    def extra_repr(self) -> str:
        return f"{self.heads}, {self.window_size}, shift_size={self.shift_size}"


def _by_window(down: torch.Tensor, across: torch.Tensor) -> torch.Tensor:
    """The sums of a row's and a column's value, each given as `[window, place]`, as `[windows, pixels]`."""
    return (down[:, None, :, None] + across[None, :, None, :]).flatten(2).flatten(0, 1)
