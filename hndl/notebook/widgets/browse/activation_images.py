"""Activations as pictures, in plain data for the page."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping, Sequence

import numpy as np
import torch

from ....pretrained.optional_imports import need
from ....shapes import format_shape
from ....tracing.strides import Grid
from ..common.panel import Json
from .choice import Choice
from .labels import Labels, labels_of
from .preview import Sample, takes
from .tree import Tree

_RAMP = np.array([(22, 16, 58), (76, 40, 140), (176, 58, 124), (243, 126, 70), (253, 238, 160)])
_SHOWN_CHANNELS = 6
_SHOWN_CLASSES = 5
_MOST_TOKENS = 160
_LONGEST_SIDE = 512


def paint(choice: Choice, example: Sample, results: Mapping[str, torch.Tensor]) -> Json:
    picture = None
    if takes(choice.opened) == "image":
        image = _scaled(example.x[0].nan_to_num(0, 0, 0)).expand(3, -1, -1)
        picture = _png(image.permute(1, 2, 0).numpy() * 255)
    panels = [_panel(choice, name, tensor[0].float(), example) for name, tensor in results.items()]
    return {"input": picture, "remark": example.remark, "panels": panels}


def _panel(choice: Choice, name: str, values: torch.Tensor, example: Sample) -> Json:
    """`values` is one result, without its batch."""
    assert choice.opened.tree
    not_finite = int(values.isfinite().logical_not().sum())
    values = values.nan_to_num(0, 0, 0)
    note = f"{float(values.min()):.3g} to {float(values.max()):.3g}"
    if not_finite:
        note += f", {not_finite:,} not finite"
    heading: Json = {"name": name, "shape": format_shape((1, *values.shape)), "note": note}

    if choice.attention_maps:
        return heading | _attention(values, choice.opened.tree)
    grid, channels_last = choice.opened.tree.layout(tuple(values.shape))
    if grid:
        maps = _channels_first(values, grid, channels_last)
        return heading | _feature_maps(maps, labels_of(choice, name, len(maps)))
    labels = labels_of(choice, name, values.shape[-1]) if values.dim() else None
    if example.tokens and values.dim() > 1 and len(values) == len(example.tokens):
        return heading | _per_token(values, example.tokens, labels)
    return heading | _vectors(values, labels)


def _attention(maps: torch.Tensor, tree: Tree) -> Json:
    """Each head's weights. If an image's first token is not a patch, where that token looks, laid out as the image."""
    maps = maps.reshape(-1, *maps.shape[-2:])
    grid = tree.layout((maps.shape[-1], 1)).grid
    remark = "A row for each token that looks, and a column for each that is looked at."
    if grid and maps.shape[-1] > grid.rows * grid.columns:
        maps = _channels_first(maps[:, 0].T, grid, channels_last=False)
        remark = "Where the first token looks."
    heads = [[f"head {index}", _heat(head)] for index, head in enumerate(maps[:_SHOWN_CHANNELS])]
    return {"maps": [["mean", _heat(maps.mean(0))], *heads], "caption": remark}


def _channels_first(values: torch.Tensor, grid: Grid, channels_last: bool) -> torch.Tensor:
    if values.dim() == 2:
        patches = values[-grid.rows * grid.columns :]  # class and register tokens come before them
        return patches.unflatten(0, (grid.rows, grid.columns)).permute(2, 0, 1)
    return values.permute(2, 0, 1) if channels_last else values


def _feature_maps(maps: torch.Tensor, labels: Labels | None) -> Json:
    """The norm over all channels, and then the channels that vary most."""
    variances = maps.flatten(1).var(1, correction=0)
    pictures = [["norm", _heat(maps.norm(dim=0))]]
    for channel in variances.argsort(descending=True, stable=True)[:_SHOWN_CHANNELS].tolist():
        caption = labels.name(channel) if labels else f"channel {channel}"
        pictures.append([caption, _heat(maps[channel])])
    return {"maps": pictures}


def _per_token(values: torch.Tensor, words: Sequence[str], labels: Labels | None) -> Json:
    rows = values.flatten(1)[:_MOST_TOKENS]
    norms = rows.norm(dim=1)
    # By rank, since one token's norm is often a hundred times the others'.
    levels = (norms[:, None] > norms).sum(1) / max(len(norms) - 1, 1)
    tokens = [
        [word, round(level, 2), f"{norm:.3g}"] for word, level, norm in zip(words, levels.tolist(), norms.tolist())
    ]
    if labels and values.dim() == 2:
        for token, best in zip(tokens, rows.argmax(1).tolist()):
            token.append(labels.name(best))
    return {"tokens": tokens, "strip": _heat(rows, clip=True)}


def _vectors(values: torch.Tensor, labels: Labels | None) -> Json:
    largest = {}
    if values.squeeze().dim() <= 1:
        values = values.flatten()
        largest = _largest(values, labels)
    elif labels and values.dim() == 2:  # a detector's boxes: each class at its best
        largest = _largest(values.amax(0), labels)
    return largest | {"strip": _heat(values.reshape(-1, values.shape[-1]), clip=True)}


def _largest(values: torch.Tensor, labels: Labels | None) -> Json:
    """The largest entries of a vector, by name if they have names and otherwise by index."""
    labels = labels or Labels(len(values), str)
    top = values[: labels.classes].topk(min(_SHOWN_CLASSES, labels.classes))
    entries = [[labels.name(index), f"{value:.3g}"] for index, value in zip(top.indices.tolist(), top.values.tolist())]
    return {"top": entries, "remark": labels.remark}


def _scaled(values: torch.Tensor) -> torch.Tensor:
    return (values - values.min()) / (values.max() - values.min()).clamp_min(1e-30)


def _heat(plane: torch.Tensor, clip: bool = False) -> str:
    """A heat map. With `clip`, the outer hundredths do not set the scale."""
    if max(plane.shape) > _LONGEST_SIDE:
        smaller = [min(size, _LONGEST_SIDE) for size in plane.shape]
        plane = torch.nn.functional.adaptive_max_pool2d(plane[None], smaller)[0]
    if clip:
        plane = plane.clamp(float(plane.quantile(0.01)), float(plane.quantile(0.99)))
    levels = _scaled(plane).numpy()
    stops = np.linspace(0, 1, len(_RAMP))
    return _png(np.stack([np.interp(levels, stops, colour) for colour in _RAMP.T], -1))


def _png(pixels: np.ndarray) -> str:
    picture = need("PIL.Image").fromarray(pixels.round().astype(np.uint8))
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    file = io.BytesIO()
    picture.save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
