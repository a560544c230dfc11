"""Run one real example through the chosen layers. This is the only place where weights are loaded."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from ....errors import HNDLError
from ....pretrained.backends.backend import READS, Assembly
from ....pretrained.checkpoint import Checkpoint, find
from ....pretrained.module import settle
from ....pretrained.preprocessing import pictures, sounds, texts
from ....pretrained.progress import announce
from ....pretrained.request import DECODER_IDS, TOKEN_TYPES, gist, refuse
from ....pretrained.selection import check_weights, select
from ....shapes import format_shape
from ....tracing.meta import CPU
from ....tracing.recorder import ModuleCall, Recorder
from ....tracing.tensors import first_tensor
from ....values import FrozenDict
from .choice import Choice
from .held import Held
from .opened import OpenCheckpoint
from .tree import Sizes
from .uploads import Upload


class Sample(NamedTuple):
    x: torch.Tensor
    tokens: Sequence[str] = ()
    remark: str = ""
    others: Mapping[str, torch.Tensor] = FrozenDict()
    """What the ports after `mask` get."""


class _Done(Exception):
    """Ends a pass after its last chosen layer."""


class Runner:
    """Keeps the latest model, so that picking other layers does not load it again."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._key: object = None
        self._assembly: Assembly | None = None

    def run(self, choice: Choice, data: object) -> tuple[Sample, dict[str, torch.Tensor]]:
        example = _example(choice.opened, data.picture if isinstance(data, Upload) else data)
        example = _with_ports(choice.opened, example)
        request = replace(choice.request, lora=FrozenDict())  # new adapters change no result
        # A sentence's modules count towards a local revision, which the opened checkpoint's therefore is not.
        revision = None if request.wants_sentence else choice.opened.checkpoint.revision
        checkpoint = find(request, choice.opened.registry, revision)
        announce("Tracing the example")
        selection = select(checkpoint, example.x.shape[1:])
        with self._lock:
            assembly = self._loaded(checkpoint, selection.route)
            check_weights(checkpoint, selection, assembly.absent)
            announce("Running the example")
            try:
                with checkpoint.working(), torch.no_grad(), CPU:
                    found = _results(assembly, example, checkpoint.taps, request.fields)
            except HNDLError:
                raise
            except Exception as error:
                raise refuse(f"{checkpoint.name} failed on this example ({gist(error)})", "try another") from error
        return example, dict(zip(choice.shapes, found, strict=True))

    def _loaded(self, checkpoint: Checkpoint, route: str) -> Assembly:
        request = checkpoint.request
        tapped = bool(request.provider and request.taps)
        key = (replace(request, output="", outputs=(), layer="", layers=()), tapped, checkpoint.revision, route)
        if key != self._key or self._assembly is None:
            self._assembly = None
            announce(f"Loading {checkpoint.name}")
            with checkpoint.working(), CPU:
                assembly = checkpoint.library.load(route, torch.float32)
                settle(assembly, CPU, checkpoint.name)
            assembly.model.eval()
            self._key = key
            self._assembly = assembly
        return self._assembly


def _results(assembly: Assembly, example: Sample, paths: Sequence[str], fields: Sequence[str]) -> list[torch.Tensor]:
    run = functools.partial(assembly.run, assembly.model, example.x.clone(), None, example.others)
    if not paths:
        outputs = run()
        return [outputs[field] for field in fields]
    root = assembly.model.get_submodule(assembly.root)
    caught: dict[torch.nn.Module, torch.Tensor] = {}
    modules = [root.get_submodule(path) for path in paths]

    def catch(call: ModuleCall) -> None:
        if call.module not in caught and (tensor := first_tensor(call.output)) is not None:
            caught[call.module] = tensor.clone()  # a later in-place ReLU would change the tensor itself
        if len(caught) == len(modules):
            raise _Done

    with Recorder(dict(zip(paths, modules)), after=catch, keep_values=False), contextlib.suppress(_Done):
        run()
    return [caught[module] for module in modules]


def _with_ports(opened: OpenCheckpoint, example: Sample) -> Sample:
    """A decoder gets only its first token, and a single text is all of the first type."""
    others = dict(example.others)
    remarks = [example.remark]
    if TOKEN_TYPES in opened.request.ports:
        others.setdefault(TOKEN_TYPES, torch.zeros_like(example.x))
    if opened.request.decodes and (source := opened.checkpoint.source):
        start = source.config.get("decoder_start_token_id") or 0
        others[DECODER_IDS] = torch.tensor([[start]], device=CPU)
        remarks.append(f"The decoder got only its start token, {start}.")
    return example._replace(others=others, remark=" ".join(filter(None, remarks)))


def takes(opened: OpenCheckpoint) -> str:
    """`"text"` or `"image"` if the page can supply an example, and otherwise nothing."""
    if opened.kind == "text":
        return "text"
    sizes = opened.sizes or ()
    is_picture = opened.kind in ("image", "tensor") and len(sizes) == 3 and sizes[0] in (1, 3)
    return "image" if is_picture else ""


def _example(opened: OpenCheckpoint, data: object) -> Sample:
    checkpoint = opened.checkpoint
    sizes = opened.sizes or ()
    if isinstance(data, torch.Tensor):
        is_picture = data.dtype == torch.uint8
        is_waveform = opened.kind == "audio" and data.dim() <= 1
        if not is_picture and not is_waveform:
            return _ready_tensor("text" if opened.takes_ids else opened.kind, sizes, data)
    if opened.kind == "text":
        most_tokens = opened.max_length if sizes == ("T",) else int(sizes[0])
        return _text(checkpoint, data, most_tokens)
    if opened.kind == "audio":
        return Sample(sounds.sound_batch(checkpoint, [data]))
    if takes(opened) != "image":
        remedy = f"pass a floating-point tensor {format_shape(sizes)}"
        raise HNDLError("E_ARGUMENT", f"a {type(data).__name__} is no example for {checkpoint.name}", help=remedy)
    return _image(checkpoint, data, *map(int, sizes))


def _ready_tensor(kind: str, sizes: Sizes, data: torch.Tensor) -> Sample:
    """A tensor that needs no preprocessing: one example, or a batch, of which the first is taken."""
    x = data.detach().cpu()
    x = x[None] if x.dim() == len(sizes) else x[:1]
    shape_fits = x.dim() == len(sizes) + 1 and all(size in ("T", own) for size, own in zip(sizes, x.shape[1:]))
    dtype_fits = x.is_floating_point() != (kind == "text")
    if not (shape_fits and dtype_fits and x.numel()):
        message = f"the input is {READS[kind]} {format_shape(('B', *sizes))}, not {data.dtype} {[*data.shape]}"
        raise HNDLError("E_ARGUMENT", message, help="pass one example of that shape, or set .input_shape")
    if kind == "text":
        return Sample(x.long(), tokens=[*map(str, x[0].tolist())])
    return Sample(x.float())


def _image(checkpoint: Checkpoint, data: object, channels: int, height: int, width: int) -> Sample:
    if checkpoint.source:
        return Sample(pictures.picture_batch(checkpoint, [data], (height, width)))
    picture = pictures.as_picture(data).convert("RGB" if channels == 3 else "L").resize((width, height))
    x = torch.from_numpy(np.array(picture, dtype=np.float32) / 255).reshape(height, width, channels)
    subject = checkpoint.name if isinstance(checkpoint.library, Held) else "A provider"
    remark = f"{subject} has no image settings, so the pixels were only resized and scaled to 0–1."
    return Sample(x.permute(2, 0, 1)[None].contiguous(), remark=remark)


def _text(checkpoint: Checkpoint, text: Any, most: int | None) -> Sample:
    is_pair = isinstance(text, tuple) and len(text) == 2 and all(isinstance(part, str) for part in text)
    if is_pair and TOKEN_TYPES in checkpoint.description.ports and TOKEN_TYPES not in checkpoint.request.ports:
        message = f"without {TOKEN_TYPES}, {checkpoint.name} cannot tell the two texts of a pair apart"
        raise HNDLError("E_ARGUMENT", message, help=f"set .{TOKEN_TYPES} = True")
    if not isinstance(text, str) and not is_pair:
        raise HNDLError(
            "E_ARGUMENT", f"{checkpoint.name} reads text, not a {type(text).__name__}", help="pass a string"
        )
    most = texts.longest_text(checkpoint, most)
    ids, segments, was_cut = texts.tokenize(checkpoint, [text], most)[0]
    remark = f"The text was cut to {most} tokens." if was_cut else ""
    if not ids:
        raise HNDLError("E_ARGUMENT", "the text has no tokens", help="write a few words")
    others = {}
    if segments and TOKEN_TYPES in checkpoint.request.ports:
        others[TOKEN_TYPES] = torch.tensor([segments], device=CPU)
    return Sample(torch.tensor([ids], device=CPU), texts.spell(checkpoint, ids), remark, others)
