"""Activations as pictures, in plain data for the page."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ....pretrained.optional_imports import need
from ....shapes import format_shape
from .choice import Choice
from .labels import Labels, labels_of
from .preview import Example, takes

_RAMP = np.array([(22, 16, 58), (76, 40, 140), (176, 58, 124), (243, 126, 70), (253, 238, 160)])
_CHANNELS, _LABELS, _MOST_TOKENS, _MOST_PIXELS = 6, 5, 160, 256


def paint(choice: Choice, example: Example, results: Mapping[str, torch.Tensor]) -> dict[str, Any]:
    shown = None
    if takes(choice.opened) == "image":
        shown = _png(_scaled(example.x[0].nan_to_num(0, 0, 0)).expand(3, -1, -1).permute(1, 2, 0).numpy() * 255)
    panels = [_panel(choice, name, tensor[0].float(), example) for name, tensor in results.items()]
    return {"input": shown, "remark": example.remark, "panels": panels}


def _panel(choice: Choice, name: str, values: torch.Tensor, example: Example) -> dict[str, Any]:
    assert choice.opened.tree
    broken = int(values.isfinite().logical_not().sum())
    values = values.nan_to_num(0, 0, 0)
    note = f"{float(values.min()):.3g} to {float(values.max()):.3g}" + f", {broken:,} not finite" * bool(broken)
    panel: dict[str, Any] = {"name": name, "shape": format_shape((1, *values.shape)), "note": note}
    grid, channels_last = choice.opened.tree.layout(tuple(values.shape))
    if grid:
        if values.dim() == 2:  # class and register tokens come before the patches
            values, channels_last = values[-grid.rows * grid.columns :].unflatten(0, grid[:2]), True
        maps = values.permute(2, 0, 1) if channels_last else values
        liveliest = maps.flatten(1).var(1, correction=0).argsort(descending=True, stable=True)[:_CHANNELS].tolist()
        labels = labels_of(choice, name, len(maps))
        captions = [labels.name(index) if labels else f"channel {index}" for index in liveliest]
        planes = [("norm", maps.norm(dim=0)), *zip(captions, maps[liveliest])]
        return panel | {"maps": [[caption, _heat(plane)] for caption, plane in planes]}
    labels = labels_of(choice, name, values.shape[-1]) if values.dim() else None
    if example.tokens and values.dim() > 1 and len(values) == len(example.tokens):
        rows = values.flatten(1)[:_MOST_TOKENS]
        norms = rows.norm(dim=1)
        # By rank, since one token's norm is often a hundred times the others'.
        levels = (norms[:, None] > norms).sum(1) / max(len(norms) - 1, 1)
        tokens = [
            [token, round(level, 2), f"{norm:.3g}"]
            for token, level, norm in zip(example.tokens, levels.tolist(), norms.tolist())
        ]
        if labels and values.dim() == 2:
            for token, best in zip(tokens, rows.argmax(1).tolist()):
                token.append(labels.name(best))
        return panel | {"tokens": tokens, "strip": _heat(rows, clip=True)}
    if values.squeeze().dim() <= 1:
        values = values.flatten()
        panel |= _largest(values, labels)
    elif labels and values.dim() == 2:  # a detector's boxes: each class at its best
        panel |= _largest(values.amax(0), labels)
    return panel | {"strip": _heat(values.reshape(-1, values.shape[-1]), clip=True)}


def _largest(values: torch.Tensor, labels: Labels | None) -> dict[str, Any]:
    """The largest entries of a vector, by name if they have names and otherwise by index."""
    labels = labels or Labels(len(values), str)
    top = values[: labels.classes].topk(min(_LABELS, labels.classes))
    entries = [[labels.name(index), f"{value:.3g}"] for index, value in zip(top.indices.tolist(), top.values.tolist())]
    return {"top": entries, "remark": labels.remark}


def _scaled(values: torch.Tensor) -> torch.Tensor:
    return (values - values.min()) / (values.max() - values.min()).clamp_min(1e-30)


def _heat(plane: torch.Tensor, clip: bool = False) -> str:
    """With `clip`, the outer hundredths do not set the scale."""
    if max(plane.shape) > 2 * _MOST_PIXELS:
        plane = torch.nn.functional.adaptive_max_pool2d(plane[None], [min(n, 2 * _MOST_PIXELS) for n in plane.shape])[0]
    if clip:
        plane = plane.clamp(float(plane.quantile(0.01)), float(plane.quantile(0.99)))
    stops = np.linspace(0, 1, len(_RAMP))
    return _png(np.stack([np.interp(_scaled(plane).numpy(), stops, colour) for colour in _RAMP.T], -1))


def _png(pixels: Any) -> str:
    file, picture = io.BytesIO(), need("PIL.Image").fromarray(pixels.round().astype(np.uint8))
    picture.thumbnail((2 * _MOST_PIXELS, 2 * _MOST_PIXELS))
    picture.save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
