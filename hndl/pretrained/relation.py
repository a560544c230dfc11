"""The shapes of a `pretrained` node: what its checkpoint reads, and what a trace says that it gives."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from ..operator import Advice, NodeView
from ..shapes import axis_noun, format_shape, names_in, same
from ..text import listing
from ..values import literal
from .backends.backend import READS
from .checkpoint import Checkpoint, find
from .doubts import doubts
from .layer_paths import check_layers
from .request import DECODER_IDS, TOKEN_TYPES, Refusal, Request, refuse
from .selection import Selection, decoder_axes, is_channels_last, samples, select, token_axes


def relation(s: NodeView) -> None:
    try:
        is_new = s.args["revision"] is None
        checkpoint = checkpoint_of(s)
        _check_file(s, checkpoint, is_new)
        s.arg("revision", checkpoint.revision)
        _fix_input(s, checkpoint)
        shape = s.shape("x")
        if shape is not None and all(size is not None for size in shape[1:]):
            if names_in(*shape[1:]):
                _check_free(s, checkpoint, shape[1:])
            _fix_outputs(s, checkpoint, [int(size) for size in shape[1:]])
    except Refusal as refusal:
        input_axes = [("x", axis) for axis in range(1, s.rank("x") or 0)]
        because: list[Any] = [refusal.argument] if refusal.argument else input_axes
        s.error(refusal.code, refusal.message, because=because, help=refusal.diagnostics[0].help)


def checkpoint_of(s: NodeView) -> Checkpoint:
    checkpoint = find(Request.of(s.args, s.inputs), s.registry, s.args["revision"])
    check_layers(checkpoint)
    known = checkpoint.description
    if "mask" in s.inputs and known.kind != "text":
        raise refuse(
            f"mask= is for text checkpoints, but {checkpoint.name} reads {READS[known.kind]}", "remove it", "source"
        )
    for port in checkpoint.request.ports:
        if port not in known.ports:
            raise refuse(f"{checkpoint.name} takes no {port}", f"remove {port}=", "source")
    return checkpoint


def _check_file(s: NodeView, checkpoint: Checkpoint, is_new: bool) -> None:
    """Which state dict of a file is meant must be settled now. Whether it fits is for the build to say."""
    try:
        reading = checkpoint.reading
    except Refusal as refusal:
        if refusal.argument == "key" and is_new:  # a saved plan still opens
            raise
        return
    if reading.beside and not checkpoint.request.key:
        message = f"only the tensors under {reading.key} are loaded, and not {listing(reading.beside, most=3)}"
        s.warn(
            "E_PRETRAINED", message, Advice(f"say so with key={literal(reading.key)}", arguments={"key": reading.key})
        )


def try_sizes(checkpoint: Checkpoint, sizes: Sequence[object], most: int = 1) -> list[Selection]:
    """Raise what is wrong at every size, so that it is blamed on its argument rather than on a probed size."""
    axes = [size if isinstance(size, int) else "free" for size in sizes]
    try:
        return list(itertools.islice(samples(checkpoint, axes), most))
    except Refusal as refusal:
        if refusal.code != "E_CONSTRAINT":
            raise
        return []


def _check_free(s: NodeView, checkpoint: Checkpoint, sizes: Sequence[object]) -> None:
    """Find a conflict with what is known of the outputs here, since probing would trace every size for it in vain."""
    for first in try_sizes(checkpoint, sizes):
        for index, (port, result) in enumerate(zip(s.outputs, first.results)):
            follow_decoder = decoder_axes(checkpoint, first)[index]
            s.rank(port, len(result.shape))
            for axis, size in list(enumerate(result.shape))[1:]:
                if not isinstance(wanted := s.axis(port, axis), int) or axis in follow_decoder:
                    continue
                runs = try_sizes(checkpoint, sizes, most=2)
                if len({run.results[index].shape[axis] for run in runs}) > 1:
                    noun = axis_noun(len(result.shape), axis)
                    message = f"the {noun} that {checkpoint.name} gives varies with {s.show('x')}, but must be {wanted}"
                    s.error("E_CONSTRAINT", message, because=[(port, axis)], help="give the input a fixed size")
                s.axis(port, axis, size, rule=f"traced through {checkpoint.name}")


def _infer_length(s: NodeView, checkpoint: Checkpoint) -> None:
    """A text is as long as an output that has one entry a token."""
    known = [(port, a) for port in s.outputs for a in range(1, s.rank(port) or 0) if s.axis(port, a) is not None]
    for first in try_sizes(checkpoint, ["T"]) if known else ():
        for port, result, axes in zip(s.outputs, first.results, token_axes(checkpoint)):
            s.rank(port, len(result.shape))
            for axis in axes:
                s.same("x", 1, port, axis)


def _fix_input(s: NodeView, checkpoint: Checkpoint) -> None:
    known = checkpoint.description
    name = checkpoint.name
    _fix_input_axes(s, checkpoint)
    for axis, step in zip((-2, -1), known.patch or ()):
        message = f"{name} cuts images into patches of {step}, which does not divide {s.show('x')}"
        s.require(s.axis("x", axis), "%", step, message, because=[("x", axis)], help=f"use a multiple of {step}")
    if known.max_length:
        message = f"{name} has positions for {known.max_length} tokens, but gets {s.show('x')}"
        s.require(s.axis("x", 1), "<=", known.max_length, message, because=[("x", 1)], help="use shorter sequences")
    for port, noun in (("mask", "the mask {} does"), (TOKEN_TYPES, "the token types {} do")):
        if port in s.inputs:
            message = f"{noun.format(s.show(port))} not fit the ids {s.show('x')}"
            lengths = [("x", 1), (port, 1)]
            s.require(s.axis("x", 1), "==", s.axis(port, 1), message, because=lengths, help="give both one shape")
            s.same("x", 1, port, 1)
    if checkpoint.request.decodes:
        _fix_decoder_input(s, checkpoint)
    for port in checkpoint.request.ports:
        s.dtype(port, "int64")

    # A provider's module that casts its input to ids itself takes either.
    may_take_ids = known.kind == "tensor" and known.vocabulary and s.dtype("x") == "int64"
    s.dtype("x", "int64" if known.takes_ids or may_take_ids else "compute")


def _fix_decoder_input(s: NodeView, checkpoint: Checkpoint) -> None:
    if most := checkpoint.description.decoder_length:
        message = f"the decoder of {checkpoint.name} has positions for {most} tokens, but gets {s.show(DECODER_IDS)}"
        length = s.axis(DECODER_IDS, 1)
        s.require(length, "<=", most, message, because=[(DECODER_IDS, 1)], help="use shorter sequences")


def _fix_input_axes(s: NodeView, checkpoint: Checkpoint) -> None:
    known = checkpoint.description
    axes = list(known.axes or ())
    if not axes:  # a provider does not say what it takes
        return
    native = known.native if checkpoint.request.native_size else None
    if native:
        axes[-2:] = native
    rank = len(axes) + 1
    wanted = f"{checkpoint.name} reads {READS[known.kind]} {format_shape(('B', *axes))}"
    if s.rank("x") not in (None, rank):
        s.error("E_CONSTRAINT", f"{wanted}, but gets {s.show('x')}", help="give the input that shape")
    s.rank("x", rank)

    for axis, size in enumerate(axes, 1):
        actual = s.axis("x", axis)
        if isinstance(size, str):
            if actual is None and s.settled():
                _default_to_free(s, checkpoint, axis, size)
        elif actual is None:
            s.axis("x", axis, size, because=["source"], rule=f"what {checkpoint.name} reads")
        elif not same(actual, size):
            is_image_side = native and axis >= rank - 2
            remedy = "resize the input" if is_image_side else f"the {axis_noun(rank, axis)} must be {size}"
            s.error("E_CONSTRAINT", f"{wanted}, but gets {s.show('x')}", because=[("x", axis)], help=remedy)


def _default_to_free(s: NodeView, checkpoint: Checkpoint, axis: int, name: str) -> None:
    """An axis that nothing else fixes stays free, under the checkpoint's name for it."""
    if checkpoint.description.kind == "text":
        _infer_length(s, checkpoint)
    if s.axis("x", axis) is None:
        s.axis("x", axis, name)


def _fix_outputs(s: NodeView, checkpoint: Checkpoint, sizes: list[int]) -> None:
    selection = select(checkpoint, sizes)
    for port, result, follow_decoder in zip(s.outputs, selection.results, decoder_axes(checkpoint, selection)):
        s.rank(port, len(result.shape))
        is_map = bool(checkpoint.request.attention_maps)
        channels = 3 if not is_map and is_channels_last(checkpoint, sizes, result.shape) else None
        for axis, size in list(enumerate(result.shape))[1:]:
            if axis in follow_decoder:
                s.same(DECODER_IDS, 1, port, axis)
            else:
                rule = f"traced through {checkpoint.name}"
                s.axis(port, axis, size, rule=rule, role="channels" if axis == channels else "")
        s.dtype(port, "compute" if result.dtype == "float32" else result.dtype)
    if checkpoint.request.decodes and s.axis(DECODER_IDS, 1) is None and s.settled():
        s.axis(DECODER_IDS, 1, "U")  # nothing else fixes the decoder's length, so it stays free
    for message, advice in doubts(checkpoint, selection, chosen="output" in s.written, trains=s.trainable):
        s.warn("E_PRETRAINED", message, advice)
