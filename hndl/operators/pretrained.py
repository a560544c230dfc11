from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from ..operator import STANDARD_WITH_MASK, Advice, Arg, Example, NodeView, operator
from ..pretrained.checkpoint import Checkpoint, recorded
from ..pretrained.module import Wrapper
from ..pretrained.relation import checkpoint_of, relation, try_sizes
from ..pretrained.request import Refusal, Request
from ..pretrained.selection import Selection
from ..pretrained.support import PretrainedSupport
from ..registry import Registry
from ..shapes import same
from ._relations import image_advice


def _advice(s: NodeView) -> Iterator[Advice]:
    if not s.failed:
        return
    try:
        checkpoint = checkpoint_of(s)
        _ = checkpoint.reading  # which raises, with a fix for each state dict, if several fit
        known = checkpoint.description
        shape = s.shape("x")
        if known.kind == "image":
            yield from image_advice(s)
            yield from _channel_advice(checkpoint, shape)
        sizes = shape[1:] if shape else checkpoint.usual_sizes
        if sizes is None or len(sizes) != len(known.axes or sizes):
            return
        native = known.native if checkpoint.request.native_size else None
        if native and any(size is not None and not same(size, own) for size, own in zip(sizes[-2:], native)):
            text = "add native_size=False to allow any size that the architecture can take"
            yield Advice(text, arguments={"native_size": False}, likely=same(sizes[-3], (known.axes or ())[-3]))
        elif (runs := try_sizes(checkpoint, sizes)) and _misses_outputs(s, runs[0]):
            yield Advice("add layers that turn its result into that shape, or choose another output= or layer=")
    except Refusal as refusal:
        yield from refusal.advice


def _channel_advice(checkpoint: Checkpoint, shape: Sequence[object] | None) -> Iterator[Advice]:
    channels = shape[1] if shape and len(shape) == 4 else None
    known = checkpoint.description
    if not isinstance(channels, int) or channels == (known.axes or [channels])[0]:
        return
    if shape and shape[3] == known.own_channels:  # they come last, which has advice of its own
        return
    if channels == known.own_channels:
        yield Advice("remove in_channels=", arguments={"in_channels": None}, likely=True)
    else:
        text = f"write in_channels={channels} to adapt its first convolution"
        yield Advice(text, arguments={"in_channels": channels}, likely=True)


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
    shape="x:any, mask?[B, T]:any, token_type_ids?[B, S]:any, decoder_input_ids?[B, U]:any -> out*",
    relation=relation,
    shape_text="The checkpoint decides what `x` is, and the output's shape is found by tracing its architecture.",
    args={
        "source": Arg(
            str, known_as=("model_name", "repo_id", "path"), help='"hf://owner/repo[@revision]", or a local path.'
        ),
        "output": _text(
            '"features", "pooled", "logits", "embeds", "sentence", or a field of the model\'s output.', "features"
        ),
        "component": _text("The tower of a checkpoint that has several.", choices=("", "vision", "text", "audio")),
        "config": _text("The config.json of a bare file of weights."),
        "provider": _text("The registered architecture that a state dict is loaded into."),
        "sha256": _text("The digest of a provider's file."),
        "layer": _text("Return this submodule's result, and stop there."),
        "layers": Arg("strs", (), positional=False, help="Return a tuple of these submodules' results, from one pass."),
        "readout": _text("Return what this registered function reads from a provider's module."),
        "revision": Arg(
            str, inferable=True, positional=False, help="The commit or the content digest that the source resolved to."
        ),
        "native_size": Arg(bool, True, positional=False, help="Accept only the image size that it was trained at."),
        "outputs": Arg("strs", (), positional=False, help="Return a tuple of these outputs, from one pass."),
        "attention_maps": Arg(
            "ints",
            (),
            positional=False,
            known_as=("output_attentions",),
            help="Return a tuple of these blocks' attention weights. -1 is the last block.",
        ),
        "in_channels": Arg(
            int,
            0,
            min=0,
            max=4096,
            positional=False,
            known_as=("in_chans", "num_channels"),
            help="Adapt the first convolution to this many channels. 0 keeps the checkpoint's.",
        ),
        "options": Arg(
            dict, {}, positional=False, help="Values for timm.create_model, or for the transformers configuration."
        ),
        "lora": Arg(
            dict,
            {},
            main_key="r",
            positional=False,
            redefines=("*.lora_*",),
            help='Add trainable LoRA adapters: their rank, or a mapping with "r", "alpha", "dropout" and "targets".',
        ),
        "key": _text("Which state dict to take, of a file that holds several."),
        "subfolder": _text("The folder of the source that holds the checkpoint."),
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
    outputs_from=("layers", "outputs", "attention_maps"),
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

    `token_type_ids` tell the two texts of a pair apart. With `decoder_input_ids`, an encoder-decoder runs whole.

    The node is frozen and stays in eval mode. `trainable=True` trains it, and `trainable={"layer4": True}` a part.
    The adapters that `lora=` adds train by themselves.
    The library's module is the attribute `model`, so state keys are `model.` and the library's own key.
    """

    def __init__(
        self,
        revision: str,
        input_shapes: Mapping[str, Any],
        compute_dtype: torch.dtype,
        registry: Registry,
        **arguments: Any,
    ) -> None:
        checkpoint = recorded(Request.of(arguments, input_shapes), registry, revision)
        super().__init__(checkpoint, input_shapes["x"][1:], "mask" in input_shapes, compute_dtype)
