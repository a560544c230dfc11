from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from ..operator import STANDARD_WITH_MASK, Advice, Arg, Example, NodeView, operator
from ..pretrained.backends.backend import READS
from ..pretrained.checkpoint import Checkpoint, find, recorded
from ..pretrained.module import Wrapper
from ..pretrained.request import Refusal, Request, refuse
from ..pretrained.selection import Selection, check_layers, is_channels_last, samples, select, token_axes
from ..pretrained.support import PretrainedSupport
from ..registry import Registry
from ..shapes import axis_noun, format_shape, names_in, same
from ._relations import image_advice


def _relation(s: NodeView) -> None:
    try:
        checkpoint = _checkpoint(s)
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


def _checkpoint(s: NodeView) -> Checkpoint:
    checkpoint = find(Request.of(s.args), s.registry, s.args["revision"])
    check_layers(checkpoint)
    if "mask" in s.inputs and checkpoint.description.kind != "text":
        message = f"mask= is for text checkpoints, but {checkpoint.name} reads {READS[checkpoint.description.kind]}"
        raise refuse(message, "remove it", "source")
    return checkpoint


def _try_sizes(checkpoint: Checkpoint, sizes: Sequence[object], most: int = 1) -> list[Selection]:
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
    for first in _try_sizes(checkpoint, sizes):
        for index, (port, result) in enumerate(zip(s.outputs, first.results)):
            s.rank(port, len(result.shape))
            for axis, size in list(enumerate(result.shape))[1:]:
                if not isinstance(wanted := s.axis(port, axis), int):
                    continue
                runs = _try_sizes(checkpoint, sizes, most=2)
                if len({run.results[index].shape[axis] for run in runs}) > 1:
                    noun = axis_noun(len(result.shape), axis)
                    message = f"the {noun} that {checkpoint.name} gives varies with {s.show('x')}, but must be {wanted}"
                    s.error("E_CONSTRAINT", message, because=[(port, axis)], help="give the input a fixed size")
                s.axis(port, axis, size, rule=f"traced through {checkpoint.name}")


def _infer_length(s: NodeView, checkpoint: Checkpoint) -> None:
    """A text is as long as an output that has one entry a token."""
    known = [(port, a) for port in s.outputs for a in range(1, s.rank(port) or 0) if s.axis(port, a) is not None]
    for first in _try_sizes(checkpoint, ["T"]) if known else ():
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
    if "mask" in s.inputs:
        message = f"the mask {s.show('mask')} does not fit the ids {s.show('x')}"
        lengths = [("x", 1), ("mask", 1)]
        s.require(s.axis("x", 1), "==", s.axis("mask", 1), message, because=lengths, help="give both one shape")
        s.same("x", 1, "mask", 1)
    s.dtype("x", "int64" if known.kind == "text" else "compute")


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
    for port, result in zip(s.outputs, selection.results):
        s.rank(port, len(result.shape))
        channels = 3 if is_channels_last(checkpoint, sizes, result.shape) else None
        for axis, size in list(enumerate(result.shape))[1:]:
            rule = f"traced through {checkpoint.name}"
            s.axis(port, axis, size, rule=rule, role="channels" if axis == channels else "")
        s.dtype(port, "compute" if result.dtype == "float32" else result.dtype)
    for path, times in selection.repeated.items():
        message = f"the submodule {path} runs {times} times in a pass, and this is the result of its first call"
        s.warn("E_PRETRAINED", message, Advice("for a later call, choose the submodule around it"))


def _advice(s: NodeView) -> Iterator[Advice]:
    if not s.failed:
        return
    try:
        checkpoint = _checkpoint(s)
        known = checkpoint.description
        shape = s.shape("x")
        if known.kind == "image":
            yield from image_advice(s)
        sizes = shape[1:] if shape else checkpoint.usual_sizes
        if sizes is None or len(sizes) != len(known.axes or sizes):
            return
        native = known.native if checkpoint.request.native_size else None
        if native and any(size is not None and not same(size, own) for size, own in zip(sizes[-2:], native)):
            text = "add native_size=False to allow any size that the architecture can take"
            yield Advice(text, arguments={"native_size": False}, likely=same(sizes[-3], (known.axes or ())[-3]))
        elif (runs := _try_sizes(checkpoint, sizes)) and _misses_outputs(s, runs[0]):
            yield Advice("add layers that turn its result into that shape, or choose another output= or layer=")
    except Refusal as refusal:
        yield from refusal.advice


def _misses_outputs(s: NodeView, selection: Selection) -> bool:
    """Whether an output must have another size. The solver has its own advice for another rank."""
    for port, result in zip(s.outputs, selection.results):
        wanted = s.shape(port) or result.shape
        sizes = zip(wanted[1:], result.shape[1:]) if len(wanted) == len(result.shape) else ()
        if any(isinstance(size, int) and size != own for size, own in sizes):
            return True
    return False


def _text(help: str, default: str = "", **options: Any) -> Arg:
    return Arg(str, default, positional=False, help=help, **options)


@operator(
    "pretrained",
    summary="Load a transformers, timm or local checkpoint as one frozen node.",
    shape="x:any, mask?[B, T]:any -> out*",
    relation=_relation,
    shape_text="The checkpoint decides what `x` is, and the output's shape is found by tracing its architecture.",
    args={
        "source": Arg(
            str, known_as=("model_name", "repo_id", "path"), help='"hf://owner/repo[@revision]", or a local path.'
        ),
        "output": _text('"features", "pooled", "logits", "embeds", or a field of the model\'s output.', "features"),
        "component": _text("The tower of a checkpoint that has several.", choices=("", "vision", "text", "audio")),
        "config": _text("The config.json of a bare .safetensors file."),
        "provider": _text("The registered architecture that a state dict is loaded into."),
        "sha256": _text("The digest of a provider's file."),
        "layer": _text("Return this submodule's result, and stop there."),
        "layers": Arg("strs", (), positional=False, help="Return a tuple of these submodules' results, from one pass."),
        "readout": _text("Return what this registered function reads from a provider's module."),
        "revision": Arg(
            str, inferable=True, positional=False, help="The commit or the content digest that the source resolved to."
        ),
        "native_size": Arg(bool, True, positional=False, help="Accept only the image size that it was trained at."),
    },
    examples=[
        Example(
            'pretrained("hf://timm/resnet18.a1_in1k", output="pooled")\nlinear()',
            ("B", 3, 224, 224),
            ("B", 10),
            "A new head on a frozen trunk.",
            network=True,
        ),
        Example(
            'early, late = pretrained("hf://timm/resnet18.a1_in1k", layers=("layer1", "layer3"), native_size=False)',
            ("B", 3, 64, 64),
            {"early": ("B", 64, 16, 16), "late": ("B", 256, 4, 4)},
            "Two feature maps from one pass, at another size.",
            network=True,
        ),
        Example(
            'pretrained(ids, "hf://sentence-transformers/all-MiniLM-L6-v2", mask=mask)',
            {"ids": ("B", "T"), "mask": ("B", "T")},
            note="Padded text of any length up to the checkpoint's maximum.",
            input_dtype={"ids": "int64", "mask": "bool"},
            network=True,
        ),
    ],
    category="pretrained",
    capabilities=replace(STANDARD_WITH_MASK, pure=False, checkpoint=PretrainedSupport()),
    outputs_from="layers",
    validate=lambda args: Request.of(args).check(),
    advice=_advice,
    known_as=("from_pretrained", "create_model", "AutoModel", "backbone"),
    trainable=False,
    traced=True,
)
class Pretrained(Wrapper):
    """The checkpoint's own configuration defines the architecture. Resolving loads no weights; building does.

    Text checkpoints read `int64` ids `[B, T]`, with an optional `mask` that is nonzero at real tokens. Image
    checkpoints read `[B, C, H, W]` at the size that they were trained at, unless `native_size=False`. An output whose
    weights the checkpoint lacks is refused.

    The node is frozen and stays in eval mode. `trainable=True` trains it, and `trainable={"layer4": True}` a part.
    The library's module is the attribute `model`, so state keys are `model.` and the library's own key.
    """

    def __init__(
        self,
        source: str,
        output: str,
        component: str,
        config: str,
        provider: str,
        sha256: str,
        layer: str,
        layers: tuple[str, ...],
        readout: str,
        revision: str,
        native_size: bool,
        input_shapes: Mapping[str, Any],
        compute_dtype: torch.dtype,
        registry: Registry,
    ) -> None:
        request = Request(source, output, component, config, provider, sha256, layer, layers, readout, native_size)
        checkpoint = recorded(request, registry, revision)
        super().__init__(checkpoint, input_shapes["x"][1:], "mask" in input_shapes, compute_dtype)
