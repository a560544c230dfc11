"""Make one of a network's inputs from the user's texts, images or waveforms."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from ...errors import HNDLError, warn_caller
from ...operator.checkpoints import Prepared
from ...shapes import format_shape
from ...text import count
from ..checkpoint import Checkpoint
from . import processors

_CHANNEL_COUNTS = {1, 3, 4}


def prepare(checkpoint: Checkpoint, data: object, name: str, shape: Sequence[int | str]) -> Prepared:
    """The batch for the input `name`, which has this `shape`."""
    kind = checkpoint.description.kind
    items = _items(data, kind)
    if kind == "text":
        return _tokens(checkpoint, items, length=shape[1])
    if kind == "image":
        fixed = [size for size in shape[2:] if isinstance(size, int)]
        size = fixed if len(fixed) == len(shape[2:]) else None
        tensor = processors.pixels(checkpoint, items, channels=int(shape[1]), size=size)
    elif kind == "audio":
        tensor, seconds_kept = processors.sound(checkpoint, items)
        if seconds_kept:
            warn_caller(f"only the first {seconds_kept:g} seconds of a waveform are used")
    else:
        raise HNDLError("E_PRETRAINED", f"preprocess does not prepare {kind} input", help="make the tensor yourself")

    if not _fits(tensor, shape):
        message = f"the settings of {checkpoint.name} give {format_shape(tuple(tensor.shape))}"
        remedy = "build the model for that size, or with free axes"
        raise HNDLError("E_PRETRAINED", f"{message}, but {name} must be {format_shape(shape)}", help=remedy)
    return Prepared(tensor)


def _fits(tensor: torch.Tensor, shape: Sequence[int | str]) -> bool:
    if tensor.dim() != len(shape):
        return False
    return all(isinstance(wanted, str) or wanted == size for wanted, size in zip(shape[1:], tensor.shape[1:]))


def _items(data: object, kind: str) -> list[Any]:
    """A batch, from one item or from several."""
    if isinstance(data, str | bytes | os.PathLike) or not isinstance(data, Iterable) or _is_one_array(data, kind):
        return [data]
    items = list(data)
    if not items:
        raise HNDLError("E_ARGUMENT", "preprocess got nothing to prepare", help="pass at least one item")
    if kind == "audio" and isinstance(items[0], float):  # one waveform, as a list of samples
        return [items]
    return items


def _is_one_array(data: object, kind: str) -> bool:
    """Whether an array is one image or waveform, and not a batch of them."""
    shape = getattr(data, "shape", None)
    if shape is None:
        return False
    if kind == "image":
        has_channels = len(shape) == 3 and (shape[0] in _CHANNEL_COUNTS or shape[2] in _CHANNEL_COUNTS)
        return len(shape) == 2 or has_channels
    return kind == "audio" and len(shape) < 2


def _tokens(checkpoint: Checkpoint, texts: list[Any], length: int | str) -> Prepared:
    """Ids that are padded to `length`, or to the longest text if that is a free axis."""
    for text in texts:
        if not isinstance(text, str):
            message = f"{checkpoint.name} reads text, but got a {type(text).__name__}"
            raise HNDLError("E_ARGUMENT", message, help="pass a string, or a list of strings")
    rows, pad_id = processors.tokenize(checkpoint, texts)

    most = length if isinstance(length, int) else checkpoint.description.max_length
    if most and (too_long := [row for row in rows if len(row) > most]):
        warn_caller(f"{count(len(too_long), 'text')} had to be cut to {most} tokens")
        rows = processors.truncate(checkpoint, texts, most)
    if [] in rows:
        raise HNDLError("E_ARGUMENT", f"text {rows.index([])} has no tokens", help="leave out empty texts")

    if not isinstance(length, int):
        length = max(map(len, rows))
    ids = torch.tensor([row + [pad_id] * (length - len(row)) for row in rows])
    lengths = torch.tensor([len(row) for row in rows])
    return Prepared(ids, mask=torch.arange(length) < lengths[:, None])
