"""Make one of a network's inputs from the user's texts, images or waveforms."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from ...errors import HNDLError
from ...operator.checkpoints import Prepared
from ...shapes import format_shape
from ..checkpoint import Checkpoint
from .pictures import picture_batch
from .sounds import MOST_CHANNELS, sound_batch
from .texts import token_batch

_CHANNEL_COUNTS = {1, 3, 4}


def prepare(checkpoint: Checkpoint, data: object, name: str, shape: Sequence[int | str]) -> Prepared:
    """The batch for the input `name`, which has this `shape`."""
    kind = checkpoint.description.kind
    items = _items(data, kind, shape)
    if kind == "text":
        return token_batch(checkpoint, items, length=shape[1])
    if kind == "image":
        fixed = [size for size in shape[2:] if isinstance(size, int)]
        size = fixed if len(fixed) == len(shape[2:]) else None
        tensor = picture_batch(checkpoint, items, size)
    elif kind == "audio":
        tensor = sound_batch(checkpoint, items)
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


def _items(data: object, kind: str, wanted: Sequence[int | str]) -> list[Any]:
    """A batch, from one item or from several."""
    if not isinstance(data, Iterable) or isinstance(data, str | bytes | Mapping) or _is_one_array(data, kind, wanted):
        return [data]
    items = list(data)
    if not items:
        raise HNDLError("E_ARGUMENT", "preprocess got nothing to prepare", help="pass at least one item")
    if kind == "audio" and isinstance(items[0], float):  # one waveform, as a list of samples
        return [items]
    return items


def _is_one_array(data: object, kind: str, wanted: Sequence[int | str]) -> bool:
    """Whether an array is one image or waveform, and not a batch of them."""
    shape = getattr(data, "shape", None)
    if shape is None:
        return False
    if kind == "image":
        has_channels = len(shape) == 3 and not {shape[0], shape[2]}.isdisjoint({*_CHANNEL_COUNTS, wanted[1]})
        return len(shape) == 2 or has_channels
    has_channels = len(shape) == 2 and shape[1] <= MOST_CHANNELS  # as sound files are read
    return kind == "audio" and (len(shape) < 2 or has_channels)
