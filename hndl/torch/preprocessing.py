"""`preprocess`: from texts, images or waveforms to the inputs of a model that starts with a checkpoint."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import torch

from ..errors import HNDLError, HNDLWarning
from ..shapes import format_shape
from ..solver import Node
from ..text import count, listing
from .model import Model

if TYPE_CHECKING:
    from ..pretrained.checkpoint import Checkpoint


def preprocess(model: Model, texts_or_images: Any) -> dict[str, torch.Tensor]:
    """Make the keyword inputs for `model(**...)` with its checkpoint's own tokenizer, image or audio settings.

    >>> from hndl.torch import network
    >>> model = network('pretrained("hf://openai-community/gpt2")')  # doctest: +SKIP
    >>> preprocess(model, "A short text")["x"].shape  # doctest: +SKIP
    torch.Size([1, 3])

    Args:
        model: A model with a transformers or timm checkpoint that reads one of its inputs directly.
        texts_or_images: One item or several: strings; PIL images, paths or `uint8` arrays; or mono waveforms at the
            checkpoint's sampling rate. If checkpoints read several inputs, a mapping from input names to those.

    The tensors are on the model's device, and have the sizes that its inputs declare. A text's mask comes with its ids.
    """
    if not isinstance(model, Model):
        message = f"preprocess takes a built model, not a {type(model).__name__}"
        raise HNDLError("E_ARGUMENT", message, help="pass what network or build returns")
    readers = _readers(model)
    if not isinstance(texts_or_images, Mapping) and len(readers) > 1:
        example = ", ".join(f'"{name}": ...' for name in readers)
        message = f"checkpoints read the inputs {listing(list(readers))}"
        raise HNDLError("E_ARGUMENT", message, help=f"say which is which: preprocess(model, {{{example}}})")
    given = texts_or_images if isinstance(texts_or_images, Mapping) else dict.fromkeys(readers, texts_or_images)
    inputs = {}
    for name, data in given.items():
        if name not in readers:
            message = f"no checkpoint reads an input called {name}"
            raise HNDLError("E_ARGUMENT", message, help=f"use {listing(list(readers), 'or')}")
        inputs.update(_prepare(model, name, readers[name], data))
    dtypes = {port.name: getattr(torch, port.dtype or "") for port in model.plan.inputs}
    # The model may have been cast since it was planned.
    dtypes |= {name: model._marker.dtype for name, dtype in dtypes.items() if dtype == getattr(torch, model.plan.dtype)}
    return {name: tensor.to(model.device, dtypes[name]) for name, tensor in inputs.items()}


def _readers(model: Model) -> dict[str, Node]:
    """For each input that a checkpoint reads, its node."""
    readers: dict[str, Node] = {}
    for node in model.plan.nodes:
        ref = node.inputs.get("x")
        if node.identity == "pretrained" and not node.args["provider"] and ref and ref.node is None:
            first = readers.setdefault(ref.port, node)
            if first.args["revision"] != node.args["revision"]:
                message = f"{first.args['source']} and {node.args['source']} both read {ref.port}"
                raise HNDLError("E_PRETRAINED", message, help="their settings may differ, so give each its own input")
    if not readers:
        message = "no input of this model goes straight into a transformers or timm checkpoint"
        raise HNDLError("E_PRETRAINED", message, help="only those carry a tokenizer or image settings; make the tensor")
    return readers


def _prepare(model: Model, name: str, node: Node, data: Any) -> dict[str, torch.Tensor]:
    from ..pretrained.checkpoint import recorded
    from ..pretrained.preprocessing import processors  # slow to import, and most models have no checkpoint

    checkpoint = recorded(model[node.id].request, model.plan.registry, node.args["revision"])
    kind, shape = checkpoint.description.kind, node.input_shapes["x"]
    items = _items(data, kind)
    if kind == "text":
        return _text(model, name, node, checkpoint, items)
    if kind == "image":
        fixed = all(isinstance(size, int) for size in shape[2:])
        tensor = processors.pixels(checkpoint, items, shape[1], shape[2:] if fixed else None)
    elif kind == "audio":
        tensor, kept = processors.sound(checkpoint, items)
        if kept:
            warnings.warn(f"only the first {kept:g} seconds of a waveform are used", HNDLWarning, stacklevel=3)
    else:
        raise HNDLError("E_PRETRAINED", f"preprocess does not prepare {kind} input", help="make the tensor yourself")
    if tensor.dim() != len(shape) or any(isinstance(a, int) and a != b for a, b in zip(shape[1:], tensor.shape[1:])):
        message = f"the settings of {checkpoint.name} give {format_shape(tuple(tensor.shape))}"
        remedy = "build the model for that size, or with free axes"
        raise HNDLError("E_PRETRAINED", f"{message}, but {name} must be {format_shape(shape)}", help=remedy)
    return {name: tensor}


def _items(data: Any, kind: str) -> list[Any]:
    """A batch, from one item or from several."""
    if isinstance(data, str | bytes | os.PathLike) or not isinstance(data, Iterable):
        return [data]
    shape = getattr(data, "shape", None)
    if kind == "image" and shape is not None and len(shape) in (2, 3):
        if len(shape) == 2 or {shape[0], shape[2]} & {1, 3, 4}:
            return [data]
    elif kind == "audio" and shape is not None and len(shape) < 2:
        return [data]
    if not (items := list(data)):
        raise HNDLError("E_ARGUMENT", "preprocess got nothing to prepare", help="pass at least one item")
    return [items] if kind == "audio" and isinstance(items[0], float) else items


def _text(model: Model, name: str, node: Node, checkpoint: Checkpoint, texts: list[Any]) -> dict[str, torch.Tensor]:
    from ..pretrained.preprocessing import processors

    if odd := [text for text in texts if not isinstance(text, str)]:
        message = f"{checkpoint.name} reads text, but got a {type(odd[0]).__name__}"
        raise HNDLError("E_ARGUMENT", message, help="pass a string, or a list of strings")
    rows, filler = processors.tokenize(checkpoint, texts)
    declared = node.input_shapes["x"][1]
    most = declared if isinstance(declared, int) else checkpoint.description.max_length
    if most and (long := sum(len(row) > most for row in rows)):
        warnings.warn(f"{count(long, 'text')} had to be cut to {most} tokens", HNDLWarning, stacklevel=4)
        rows = processors.truncate(checkpoint, texts, most)
    if not all(rows):
        raise HNDLError("E_ARGUMENT", f"text {rows.index([])} has no tokens", help="leave out empty texts")
    length = declared if isinstance(declared, int) else max(map(len, rows))
    ids = torch.tensor([[*row, *[filler] * (length - len(row))] for row in rows])
    real = torch.arange(length) < torch.tensor([[len(row)] for row in rows])
    if "mask" not in node.inputs and not real.all():
        message = (
            f"the texts were padded to {length} tokens, but {node.id} has no mask and reads the padding as text; "
            "add an input for the mask, and write pretrained(..., mask=mask)"
        )
        warnings.warn(message, HNDLWarning, stacklevel=4)
    return {name: ids} | dict.fromkeys(_masks(model, node), real)


def _masks(model: Model, node: Node) -> list[str]:
    """The input that masks this node's tokens: its own, or else the only one that later layers use for them."""
    users = [node] if "mask" in node.inputs else model.plan.nodes
    fitting = (user.inputs.get("mask") for user in users if user.input_shapes.get("mask") == node.input_shapes["x"])
    names = list({ref.port for ref in fitting if ref and ref.node is None})
    return names if len(names) == 1 else []
