"""`preprocess`: from texts, images or waveforms to the inputs of a model that starts with a checkpoint."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import torch

from ..errors import HNDLError, warn_caller
from ..graph import Ref
from ..operator import CheckpointSupport
from ..plan import ResolvedPlan
from ..plan.to_graph import checkpoint_support, padding_ports
from ..solver import Node
from ..text import listing
from .model import Model, input_dtype


class _Reader(NamedTuple):
    """A checkpoint that reads one of the network's inputs directly."""

    node: Node
    support: CheckpointSupport
    shape: tuple[int | str, ...]

    @property
    def version(self) -> list[object]:
        return [self.node.args[name] for name in self.support.pinned_args]


def preprocess(model: Model, texts_or_images: object) -> dict[str, torch.Tensor]:
    """Make the keyword inputs for `model(**...)` with its checkpoint's own tokenizer, image or audio settings.

    >>> from hndl.torch import network
    >>> model = network('pretrained("hf://openai-community/gpt2")')  # doctest: +SKIP
    >>> preprocess(model, "A short text")["x"].shape  # doctest: +SKIP
    torch.Size([1, 3])

    Args:
        model: A model with a transformers or timm checkpoint that reads one of its inputs directly.
        texts_or_images: One item or several: strings, or a list of pairs of them; PIL images, paths or `uint8`
            arrays; or sound files, waveforms at the checkpoint's sampling rate, or mappings with an `"array"` and its
            `"sampling_rate"`. If checkpoints read several inputs, a mapping from input names to those.

    The tensors are on the model's device, and have the sizes that its inputs declare. A text's mask and its
    `token_type_ids` come with its ids.
    """
    if not isinstance(model, Model):
        message = f"preprocess takes a built model, not a {type(model).__name__}"
        raise HNDLError("E_ARGUMENT", message, help="pass what network or build returns")
    readers = _readers(model.plan)
    if isinstance(texts_or_images, Mapping) and "sampling_rate" not in texts_or_images:  # that is one recording
        given = texts_or_images
    elif len(readers) == 1:
        given = dict.fromkeys(readers, texts_or_images)
    else:
        example = ", ".join(f'"{name}": ...' for name in readers)
        message = f"checkpoints read the inputs {listing(list(readers))}"
        raise HNDLError("E_ARGUMENT", message, help=f"say which is which: preprocess(model, {{{example}}})")

    inputs: dict[str, torch.Tensor] = {}
    for name, data in given.items():
        if name not in readers:
            message = f"no checkpoint reads an input called {name}"
            raise HNDLError("E_ARGUMENT", message, help=f"use {listing(list(readers), 'or')}")
        inputs |= _prepare(model, name, readers[name], data)
    ports = {port.name: port for port in model.plan.inputs}
    return {name: tensor.to(model.device, input_dtype(model, ports[name])) for name, tensor in inputs.items()}


def _readers(plan: ResolvedPlan) -> dict[str, _Reader]:
    """The checkpoints that can prepare an input, by the input's name."""
    readers: dict[str, _Reader] = {}
    for node in plan.nodes:
        support = checkpoint_support(node, plan.registry)
        port, source = next(iter(node.inputs.items()))
        if support is None or source is None or source.node is not None or not support.can_preprocess(node.args):
            continue
        reader = _Reader(node, support, node.input_shapes[port])
        first = readers.setdefault(source.port, reader)
        if first.version != reader.version:
            message = f"{first.support.label(first.node.args)} and {support.label(node.args)} both read {source.port}"
            raise HNDLError("E_PRETRAINED", message, help="their settings may differ, so give each its own input")
    if not readers:
        message = "no input of this model goes straight into a transformers or timm checkpoint"
        raise HNDLError("E_PRETRAINED", message, help="only those carry a tokenizer or image settings; make the tensor")
    return readers


def _prepare(model: Model, name: str, reader: _Reader, data: object) -> dict[str, torch.Tensor]:
    """The input `name`, and those of the network's other inputs that go with it, such as its mask."""
    plan = model.plan
    node = reader.node
    tensor, mask, others = reader.support.preprocess(model[node.id], data, name, reader.shape, plan.registry)
    inputs = {name: tensor}
    for port, other in others.items():
        if (source := node.inputs.get(port)) and source.node is None:
            inputs[source.port] = other
    if mask is None:
        return inputs

    masks = _masks_read_by(node, plan, reader.shape)
    if not masks:
        if not mask.all():
            warn_caller(
                f"the texts were padded to {mask.shape[1]} tokens, but {node.id} has no mask and reads the padding as "
                f"text; add an input for the mask, and write {node.op}(..., mask=mask)"
            )
        # A later layer may still take a mask for these tokens, as a pooling does.
        masks = {ref for other in plan.nodes for ref in _masks_read_by(other, plan, reader.shape)}
    names = [ref.port for ref in masks if ref.node is None]
    if len(names) == 1:
        inputs[names[0]] = mask
    return inputs


def _masks_read_by(node: Node, plan: ResolvedPlan, shape: tuple[int | str, ...]) -> set[Ref]:
    """The tensors of this shape that a node takes as padding masks."""
    masks = set()
    for port in padding_ports(node, plan.registry):
        source = node.inputs.get(port)
        if source and node.input_shapes[port] == shape:
            masks.add(source)
    return masks
