"""Turn pictures into tensors, as a checkpoint's own settings say."""

from __future__ import annotations

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...errors import HNDLError, warn_caller
from ..backends.timm import Timm
from ..checkpoint import Checkpoint
from ..optional_imports import need
from ..request import gist, refuse
from ..sources.processor_files import IMAGE_SETTINGS
from .processors import processor_of

_CHANNEL_COUNTS = (1, 3, 4)
_MODES = {1: "L", 3: "RGB"}


def picture_batch(checkpoint: Checkpoint, images: Sequence[object], size: Sequence[int] | None) -> torch.Tensor:
    """A batch of images at `size`, or else at the size that the checkpoint's settings give."""
    known = checkpoint.description
    own = known.own_channels or 3
    channels = checkpoint.request.in_channels or own
    if own not in _MODES:
        raise refuse(f"{checkpoint.name} reads {own} channels, which a picture does not have", "make the tensor")
    if channels == own:
        rows = _processed(checkpoint, [_in_mode(as_picture(image), _MODES[own]) for image in images], size)
    elif channels == 1:
        greys = [_in_mode(as_picture(image), "L").convert(_MODES[own]) for image in images]
        rows = [row[:1] for row in _processed(checkpoint, greys, size, grey=True)]
    else:
        rows = [_by_band(checkpoint, _bands(image, channels), own, size) for image in images]
    if len({row.shape for row in rows}) > 1:
        message = f"the settings of {checkpoint.name} give these images different sizes, so they make no batch"
        raise HNDLError("E_ARGUMENT", message, help="pass them one at a time, or fix the size in the input's shape")
    return torch.stack(rows)


def _by_band(checkpoint: Checkpoint, bands: Sequence[Any], own: int, size: Sequence[int] | None) -> torch.Tensor:
    """The first convolution repeats its filters over the bands, so each band is normalized as its filter expects."""
    rows = _processed(checkpoint, [band.convert(_MODES[own]) for band in bands], size)
    return torch.stack([row[index % own] for index, row in enumerate(rows)])


def _bands(image: Any, channels: int) -> list[Any]:
    """A grey picture for each channel."""
    array = image.detach().cpu().numpy() if isinstance(image, torch.Tensor) and image.dtype == torch.uint8 else image
    if isinstance(array, np.ndarray) and array.dtype == np.uint8 and array.ndim == 3:
        for axis in (0, 2) if isinstance(image, torch.Tensor) else (2, 0):
            if array.shape[axis] == channels:
                return [as_picture(band) for band in np.moveaxis(array, axis, 0)]
        found = f"an array {list(array.shape)}"
    else:
        picture = as_picture(image)
        bands = list((_in_mode(picture, "RGB") if channels == 3 else picture).split())
        if len(bands) == channels:
            return bands
        found = f"a picture with {len(bands)}"
    remedy = f"pass uint8 arrays [H, W, {channels}], or make the tensor yourself"
    raise HNDLError("E_ARGUMENT", f"the checkpoint was adapted to {channels} channels, but gets {found}", help=remedy)


def _in_mode(picture: Any, mode: str) -> Any:
    """Both libraries drop transparency, which uncovers whatever colours are stored under it."""
    if picture.has_transparency_data:
        picture = picture.convert("RGBA")
        if picture.getchannel("A").getextrema()[0] < 255:
            warn_caller("a picture's transparency was dropped; to choose what shows there, paste it on a background")
    return picture.convert(mode)


def _processed(
    checkpoint: Checkpoint, pictures: Sequence[Any], size: Sequence[int] | None, *, grey: bool = False
) -> list[torch.Tensor]:
    """With `grey`, each channel is normalized by the average of their means and deviations."""
    if isinstance(checkpoint.library, Timm):
        with checkpoint.working():
            return list(map(checkpoint.library.transform(size, grey=grey), pictures))
    processor = processor_of(checkpoint, IMAGE_SETTINGS)
    options = _resizing(processor, size) if size else {}
    for name in ("image_mean", "image_std"):
        if grey and getattr(processor, name, None) is not None:
            options[name] = float(np.mean(getattr(processor, name)))
    with checkpoint.working():
        rows = [processor(images=picture, return_tensors="pt", **options)["pixel_values"][0] for picture in pictures]
    if size and _makes_squares(processor):  # so crop the middle
        top, left = ((max(size) - side) // 2 for side in size)
        rows = [row[:, top : top + size[0], left : left + size[1]] for row in rows]
    return rows


def _resizing(processor: Any, size: Sequence[int]) -> dict[str, Any]:
    """The options that make a processor give this size, with its own proportion of resizing to cropping."""
    exact = dict(zip(("height", "width"), size))
    own = {key: value for key, value in dict(processor.size).items() if value}
    if getattr(processor, "do_center_crop", False):
        crop = dict(processor.crop_size)
        scale = max(size[0] / crop["height"], size[1] / crop["width"])
        return {"size": {key: round(value * scale) for key, value in own.items()}, "crop_size": exact}
    return {"size": {"shortest_edge": max(size)} if _makes_squares(processor) else exact}


def _makes_squares(processor: Any) -> bool:
    """ConvNeXt's processor, which ResNets use too, takes only one length."""
    return bool(getattr(processor, "crop_pct", None)) and not getattr(processor, "do_center_crop", False)


def as_picture(image: Any) -> Any:
    """A PIL image, upright, from a path, a file's bytes, an array or another PIL image."""
    pillow = need("PIL.Image")
    if isinstance(image, str | os.PathLike | bytes):
        file = io.BytesIO(image) if isinstance(image, bytes) else Path(image).expanduser()
        try:
            with pillow.open(file) as opened:
                return as_picture(opened)
        except HNDLError:
            raise
        except (OSError, ValueError) as error:
            message = f"the checkpoint reads images, and this is not the path of one ({gist(error)})"
            raise HNDLError("E_ARGUMENT", message, help="pass paths, PIL images or uint8 arrays") from None
    if isinstance(image, pillow.Image):
        # A phone's JPEG has a second frame, for depth or brightness, which is no picture of its own.
        if image.format != "MPO" and getattr(image, "is_animated", False) and image.tell() == 0:
            warn_caller(f"only the first of a picture's {image.n_frames} frames is used")
        upright = need("PIL.ImageOps").exif_transpose(image)
        _check_depth(upright)
        return upright
    if (array := _pixel_array(image)) is not None:
        return pillow.fromarray(array)
    what = f"{image.dtype} {list(image.shape)}" if hasattr(image, "dtype") else f"a {type(image).__name__}"
    remedy = "pass paths, PIL images, or uint8 arrays [H, W, C]; the scale of floating-point values would be a guess"
    raise HNDLError("E_ARGUMENT", f"preprocess cannot read {what} as an image", help=remedy)


def _pixel_array(image: object) -> np.ndarray | None:
    """A uint8 tensor or array as `[H, W]` or `[H, W, C]`, or `None` if it is no image."""
    array = image
    if isinstance(image, torch.Tensor) and image.dtype == torch.uint8:
        array = image.detach().cpu().numpy()
    if not isinstance(array, np.ndarray) or array.dtype != np.uint8 or array.ndim not in (2, 3):
        return None
    if array.ndim == 2:
        return array
    # Where either end could be the channels, a tensor has them first and an array last.
    if array.shape[0] in _CHANNEL_COUNTS and (isinstance(image, torch.Tensor) or array.shape[2] not in _CHANNEL_COUNTS):
        array = array.transpose(1, 2, 0)
    if array.shape[2] == 1:
        return array[..., 0]
    return array if array.shape[2] in _CHANNEL_COUNTS else None


def _check_depth(picture: Any) -> None:
    """Pillow makes 8 bits of more by clipping, not by scaling, which leaves a scan white and a 0–1 image black."""
    if picture.mode[0] in "IF" and not np.array_equal(values := np.asarray(picture), values.clip(0, 255).round()):
        message = f"this image has values from {values.min():g} to {values.max():g}, which 8 bits cannot hold"
        remedy = "scale them to whole numbers from 0 to 255, and save it with 8 bits or pass a uint8 array"
        raise HNDLError("E_ARGUMENT", message, help=remedy)
