"""Turn texts, images and waveforms into tensors, as a checkpoint's own settings say."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...errors import HNDLError
from ..backends.timm import Timm
from ..checkpoint import Checkpoint
from ..optional_imports import need
from ..request import gist, refuse

_VOCABULARIES = ("tokenizer.json", "vocab*", "*.model", "*.spm")
_SETTINGS = ("*processor_config.json",)
_CHANNEL_COUNTS = (1, 3, 4)
_loaded: dict[tuple[Path, str], tuple[object, Any]] = {}
"""By folder and class: the stamps of the folder's files, and the processor that was loaded from them."""


def tokenize(checkpoint: Checkpoint, texts: Sequence[str]) -> tuple[list[list[int]], int]:
    """The ids of each text, special tokens included, and an id to pad with."""
    tokenizer = _load(checkpoint, "AutoTokenizer", "tokenizer", _VOCABULARIES)
    fillers = (tokenizer.pad_token_id, checkpoint.description.pad_id, tokenizer.eos_token_id, 0)
    with checkpoint.working():
        return tokenizer(list(texts))["input_ids"], next(filler for filler in fillers if filler is not None)


def truncate(checkpoint: Checkpoint, texts: Sequence[str], length: int) -> list[list[int]]:
    """Like `tokenize`, but at most `length` ids, among which the closing special token stays."""
    tokenizer = _load(checkpoint, "AutoTokenizer", "tokenizer", _VOCABULARIES)
    with checkpoint.working():
        return [ids[:length] for ids in tokenizer(list(texts), truncation=True, max_length=length)["input_ids"]]


def spell(checkpoint: Checkpoint, ids: Sequence[int]) -> list[str]:
    """The text of each token."""
    tokenizer = _load(checkpoint, "AutoTokenizer", "tokenizer", _VOCABULARIES)
    return [tokenizer.decode([token]) for token in ids]


def pixels(checkpoint: Checkpoint, images: Sequence[object], channels: int, size: Sequence[int] | None) -> torch.Tensor:
    """A batch of images at `size`, or else at the size that the checkpoint's settings give."""
    if channels not in (1, 3):
        raise refuse(f"{checkpoint.name} reads {channels} channels, which a picture does not have", "make the tensor")
    pictures = [as_picture(image).convert("RGB" if channels == 3 else "L") for image in images]
    if isinstance(checkpoint.library, Timm):
        with checkpoint.working():
            transform = checkpoint.library.transform(size)
            return torch.stack([transform(picture) for picture in pictures])
    processor = _load(checkpoint, "AutoImageProcessor", "image settings", _SETTINGS)
    with checkpoint.working():
        options = _resizing(processor, size) if size else {}
        rows = [processor(images=picture, return_tensors="pt", **options)["pixel_values"][0] for picture in pictures]
    if size and _makes_squares(processor):  # so crop the middle
        top, left = ((max(size) - side) // 2 for side in size)
        rows = [row[:, top : top + size[0], left : left + size[1]] for row in rows]
    if len({row.shape for row in rows}) > 1:
        message = f"the settings of {checkpoint.name} give these images different sizes, so they make no batch"
        raise HNDLError("E_ARGUMENT", message, help="pass them one at a time, or fix the size in the input's shape")
    return torch.stack(rows)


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
    pillow = need("PIL.Image")
    if isinstance(image, str | os.PathLike):
        try:
            with pillow.open(Path(image).expanduser()) as opened:
                image = need("PIL.ImageOps").exif_transpose(opened)
        except (OSError, ValueError) as error:
            message = f"the checkpoint reads images, and this is not the path of one ({gist(error)})"
            raise HNDLError("E_ARGUMENT", message, help="pass paths, PIL images or uint8 arrays") from None
    if isinstance(image, pillow.Image):
        _check_depth(image)
        return image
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


def sound(checkpoint: Checkpoint, waveforms: Sequence[object]) -> tuple[torch.Tensor, float | None]:
    """A batch of mono waveforms at the checkpoint's sampling rate, and how many seconds it keeps if it cut one."""
    extractor = _load(checkpoint, "AutoFeatureExtractor", "audio settings", _SETTINGS)
    rate = extractor.sampling_rate
    arrays = []
    for waveform in waveforms:
        array = np.asarray(waveform.detach().cpu() if isinstance(waveform, torch.Tensor) else waveform)
        if array.ndim != 1 or not array.size or array.dtype.kind != "f":
            remedy = f"pass floating-point samples of one channel at {rate} Hz"
            raise HNDLError("E_ARGUMENT", "the checkpoint reads audio, and this is not a waveform", help=remedy)
        arrays.append(array.astype(np.float32))
    with checkpoint.working():
        name = extractor.model_input_names[0]
        rows = [extractor(array, sampling_rate=rate, return_tensors="pt")[name][0] for array in arrays]
    if len({row.shape for row in rows}) > 1:
        message = f"these waveforms differ in length, and {checkpoint.name} would hear the padding"
        raise HNDLError("E_ARGUMENT", message, help="cut them to one length, or pass them one at a time")
    most = getattr(extractor, "n_samples", None)
    kept_seconds = None
    if most and max(map(len, arrays)) > most:
        kept_seconds = most / rate
    return torch.stack(rows), kept_seconds


def _load(checkpoint: Checkpoint, auto: str, what: str, patterns: Sequence[str]) -> Any:
    assert checkpoint.source
    folder = checkpoint.source.processor_folder()
    # Given no vocabulary, transformers makes a tokenizer that maps every word to the unknown token.
    if not any(next(folder.glob(pattern), None) for pattern in patterns):
        raise refuse(f"{checkpoint.name} comes with no {what}", "save its files beside config.json, or make the tensor")
    stamp = sorted((path.name, path.stat().st_mtime_ns) for path in folder.iterdir() if path.is_file())
    if _loaded.get((folder, auto), (None,))[0] != stamp:
        try:
            with checkpoint.working():
                cls = getattr(need("transformers"), auto)
                _loaded[folder, auto] = stamp, cls.from_pretrained(folder, trust_remote_code=False)
        except HNDLError:
            raise
        except Exception as error:
            message = f"the {what} of {checkpoint.name} cannot be loaded ({gist(error)})"
            raise refuse(message, "install what it needs, or make the tensor yourself") from error
    return _loaded[folder, auto][1]
