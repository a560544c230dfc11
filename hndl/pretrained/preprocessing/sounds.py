"""Turn recordings and waveforms into tensors, as a checkpoint's own settings say."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...errors import HNDLError, warn_caller
from ...text import count
from ..checkpoint import Checkpoint
from ..optional_imports import need
from ..request import gist
from ..sources.processor_files import AUDIO_SETTINGS
from .processors import processor_of

MOST_CHANNELS = 8
_LOUDEST = 16
"""Samples lie between -1 and 1. A filter can overshoot, but not by this much."""


def sound_batch(checkpoint: Checkpoint, sounds: Sequence[object]) -> torch.Tensor:
    extractor = processor_of(checkpoint, AUDIO_SETTINGS)
    rate = extractor.sampling_rate
    waveforms = [_waveform(sound, rate) for sound in sounds]
    with checkpoint.working():
        name = extractor.model_input_names[0]
        rows = [extractor(waveform, sampling_rate=rate, return_tensors="pt")[name][0] for waveform in waveforms]
    if len({row.shape for row in rows}) > 1:
        message = f"these waveforms differ in length, and {checkpoint.name} would hear the padding"
        raise HNDLError("E_ARGUMENT", message, help="cut them to one length, or pass them one at a time")
    most = _samples_kept(extractor)
    if most and max(map(len, waveforms)) > most:
        which = "a random" if getattr(extractor, "truncation", "") == "rand_trunc" else "the first"
        warn_caller(f"only {which} {round(most / rate, 1):g} seconds of a waveform are used")
    return torch.stack(rows)


def _samples_kept(extractor: Any) -> int | None:
    """The extractors that cut a waveform do so silently, and each has its own name for the length."""
    if hasattr(extractor, "num_mel_bins") and getattr(extractor, "max_length", None):
        # AST counts frames of 25 ms that start every 10 ms. It loses nothing until there is room for one more.
        return (extractor.max_length * 10 + 25) * extractor.sampling_rate // 1000 - 1
    if getattr(extractor, "truncation", "") == "fusion":  # CLAP then also takes a shrunken copy of the whole
        return None
    return getattr(extractor, "n_samples", None) or getattr(extractor, "nb_max_samples", None)


def _waveform(sound: Any, rate: int) -> np.ndarray:
    """One channel of float32 samples at this rate."""
    own_rate = rate
    if isinstance(sound, str | os.PathLike):
        sound, own_rate = _read(Path(sound))
    elif isinstance(sound, Mapping):  # as datasets and transformers' pipelines have it
        own_rate = sound.get("sampling_rate", 0)
        sound = sound.get("array", sound.get("raw"))
    samples = np.asarray(sound.detach().cpu() if isinstance(sound, torch.Tensor) else sound)
    if samples.dtype == np.int16:
        samples = samples / 2**15
    has_channels = samples.ndim == 2 and min(samples.shape) <= MOST_CHANNELS
    is_rate = isinstance(own_rate, int | np.integer) and own_rate > 0
    if not (samples.ndim == 1 or has_channels) or not samples.size or samples.dtype.kind != "f" or not is_rate:
        remedy = f'pass a path, floating-point samples at {rate} Hz, or {{"array": samples, "sampling_rate": rate}}'
        raise HNDLError("E_ARGUMENT", "the checkpoint reads audio, and this is not a waveform", help=remedy)

    samples = samples.astype(np.float32)
    if has_channels:
        samples = _mixed(samples if len(samples) <= MOST_CHANNELS else samples.T)
    if (peak := np.abs(samples).max()) > _LOUDEST:
        warn_caller(f"a waveform has samples as large as {peak:g}, not between -1 and 1; divide 16-bit ones by 32768")
    return samples if own_rate == rate else need("soxr").resample(samples, own_rate, rate)


def _read(path: Path) -> tuple[np.ndarray, int]:
    soundfile = need("soundfile")
    try:
        with path.expanduser().open("rb") as file:
            return soundfile.read(file, dtype="float32")
    except (OSError, RuntimeError, ValueError) as error:
        message = f"the checkpoint reads audio, and {path} cannot be read as that ({gist(error)})"
        raise HNDLError("E_ARGUMENT", message, help="pass a WAV, FLAC, OGG or MP3 file, or the samples") from None


def _mixed(channels: np.ndarray) -> np.ndarray:
    if (channels != channels[0]).any():
        warn_caller(f"the {count(len(channels), 'channel')} of a recording were averaged into one")
    return channels.mean(0)
