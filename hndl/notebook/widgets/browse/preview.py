"""Run one real example through the chosen layers. This is the only place where weights are loaded."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from ....errors import HNDLError
from ....pretrained.backends.backend import READS, Assembly
from ....pretrained.checkpoint import Checkpoint, find
from ....pretrained.module import settle
from ....pretrained.preprocessing import processors
from ....pretrained.progress import announce
from ....pretrained.request import gist, refuse
from ....pretrained.selection import check_weights, select
from ....shapes import format_shape
from ....tracing.meta import CPU
from ....tracing.recorder import ModuleCall, Recorder
from ....tracing.tensors import first_tensor
from .choice import Choice
from .session import Opened
from .uploads import Upload


class Example(NamedTuple):
    x: torch.Tensor
    tokens: Sequence[str] = ()
    remark: str = ""


class _Done(Exception):
    """Ends a pass after its last chosen layer."""


class Runner:
    """Keeps the latest model, so that picking other layers does not load it again."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._key: Any = None
        self._assembly: Assembly | None = None

    def run(self, choice: Choice, data: Any) -> tuple[Example, dict[str, torch.Tensor]]:
        example = _example(choice.opened, data.picture if isinstance(data, Upload) else data)
        checkpoint = find(choice.request, choice.opened.registry, choice.opened.checkpoint.revision)
        announce("Tracing the example")
        selection = select(checkpoint, example.x.shape[1:])
        with self._lock:
            assembly = self._loaded(checkpoint, selection.route)
            check_weights(checkpoint, selection, assembly.absent)
            announce("Running the example")
            try:
                with checkpoint.working(), torch.no_grad(), CPU:
                    found = _results(assembly, example.x.clone(), choice.layers, checkpoint.request.field)
            except HNDLError:
                raise
            except Exception as error:
                raise refuse(f"{checkpoint.name} failed on this example ({gist(error)})", "try another") from error
        return example, dict(zip(choice.shapes, found, strict=True))

    def _loaded(self, checkpoint: Checkpoint, route: str) -> Assembly:
        request = checkpoint.request
        tapped = bool(request.provider and request.taps)
        key = (replace(request, output="", layer="", layers=()), tapped, checkpoint.revision, route)
        if key != self._key or self._assembly is None:
            self._assembly = None
            announce(f"Loading {checkpoint.name}")
            with checkpoint.working(), CPU:
                assembly = checkpoint.library.load(route, torch.float32)
                settle(assembly, CPU, checkpoint.name)
            assembly.model.eval()
            self._key, self._assembly = key, assembly
        return self._assembly


def _results(assembly: Assembly, x: torch.Tensor, paths: Sequence[str], field: str) -> list[Any]:
    if not paths:
        return [assembly.run(assembly.model, x, None)[field]]
    root, caught = assembly.model.get_submodule(assembly.root), dict[Any, Any]()
    modules = [root.get_submodule(path) for path in paths]

    def catch(call: ModuleCall) -> None:
        if call.module not in caught and (tensor := first_tensor(call.output)) is not None:
            caught[call.module] = tensor.clone()  # a later in-place ReLU would change the tensor itself
        if len(caught) == len(modules):
            raise _Done

    with Recorder(dict(zip(paths, modules)), after=catch, keep_values=False), contextlib.suppress(_Done):
        assembly.run(assembly.model, x, None)
    return [caught[module] for module in modules]


def takes(opened: Opened) -> str:
    """`"text"` or `"image"` if the page can supply an example, and otherwise nothing."""
    sizes = opened.sizes or ()
    pictured = opened.kind in ("image", "tensor") and len(sizes) == 3 and sizes[0] in (1, 3)
    return "text" if opened.kind == "text" else "image" if pictured else ""


def _example(opened: Opened, data: Any) -> Example:
    checkpoint, sizes = opened.checkpoint, opened.sizes or ()
    if isinstance(data, torch.Tensor) and data.dtype != torch.uint8 and (opened.kind != "audio" or data.dim() > 1):
        x = data.detach().cpu()
        x = x[None] if x.dim() == len(sizes) else x[:1]
        fits = x.dim() == len(sizes) + 1 and all(size in ("T", own) for size, own in zip(sizes, x.shape[1:]))
        if not fits or not x.numel() or x.is_floating_point() == (opened.kind == "text"):
            message = (
                f"the input is {READS[opened.kind]} {format_shape(('B', *sizes))}, not {data.dtype} {[*data.shape]}"
            )
            raise HNDLError("E_ARGUMENT", message, help="pass one example of that shape, or set .input_shape")
        return Example(x.long(), [*map(str, x[0].tolist())]) if opened.kind == "text" else Example(x.float())
    if opened.kind == "text":
        return _text(checkpoint, data, opened.max_length if sizes == ("T",) else int(sizes[0]))
    if opened.kind == "audio":
        return Example(processors.sound(checkpoint, [data])[0])
    if takes(opened) != "image":
        remedy = f"pass a floating-point tensor {format_shape(sizes)}"
        raise HNDLError("E_ARGUMENT", f"a {type(data).__name__} is no example for {checkpoint.name}", help=remedy)
    channels, height, width = map(int, sizes)
    if checkpoint.source:
        return Example(processors.pixels(checkpoint, [data], channels, (height, width)))
    picture = processors.as_picture(data).convert("RGB" if channels == 3 else "L").resize((width, height))
    x = torch.from_numpy(np.array(picture, dtype=np.float32) / 255).reshape(height, width, channels)
    remark = "A provider has no image settings, so the pixels were only resized and scaled to 0–1."
    return Example(x.permute(2, 0, 1)[None].contiguous(), remark=remark)


def _text(checkpoint: Checkpoint, text: Any, most: int | None) -> Example:
    if not isinstance(text, str):
        raise HNDLError(
            "E_ARGUMENT", f"{checkpoint.name} reads text, not a {type(text).__name__}", help="pass a string"
        )
    ids, remark = processors.tokenize(checkpoint, [text])[0][0], ""
    if most and len(ids) > most:
        ids, remark = processors.truncate(checkpoint, [text], most)[0], f"The text was cut to {most} tokens."
    if not ids:
        raise HNDLError("E_ARGUMENT", "the text has no tokens", help="write a few words")
    return Example(torch.tensor([ids], device=CPU), processors.spell(checkpoint, ids), remark)
