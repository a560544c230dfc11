"""Name layers and shapes as papers do: `3×3 conv, 64, /2` and `64×56×56`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...description import NodeInfo
from ...shapes import Shape, shown_shape
from ...text import shorten
from .kinds import argument, family, kind_of, sign_of

_NAMES = {
    "deconv": "up-conv",
    "maxpool": "max pool",
    "avgpool": "avg pool",
    "globalavgpool": "global avg pool",
    "globalmaxpool": "global max pool",
    "adaptiveavgpool": "adaptive avg pool",
    "adaptivemaxpool": "adaptive max pool",
    "batchnorm": "BN",
    "layernorm": "LayerNorm",
    "groupnorm": "GroupNorm",
    "instancenorm": "InstanceNorm",
    "rmsnorm": "RMSNorm",
    "l2norm": "L2 norm",
    "relu": "ReLU",
    "relu6": "ReLU6",
    "leakyrelu": "leaky ReLU",
    "prelu": "PReLU",
    "silu": "SiLU",
    "quickgelu": "quick GELU",
    "swiglu": "SwiGLU",
    "logsoftmax": "log softmax",
    "droppath": "drop path",
    "learnedscale": "learned scale",
    "crossattention": "cross-attention",
    "scaleddotproductattention": "dot-product attention",
    "shiftedwindowattention": "window attention",
    "transformerblock": "Transformer block",
    "feedforward": "feed-forward",
    "moe": "mixture of experts",
    "resblock": "residual block",
    "patchembed": "patch embedding",
    "patchmerging": "patch merging",
    "posembed": "+ learned positions",
    "sinusoidalpos": "+ sinusoidal positions",
    "sinusoidalembed": "sinusoidal embedding",
    "clstoken": "prepend class token",
    "pooltokens": "pool tokens",
    "pixelshuffle": "pixel shuffle",
    "pixelunshuffle": "pixel unshuffle",
    "randnlike": "Gaussian noise",
    **{name: name.upper() for name in ("gelu", "elu", "selu", "glu", "lstm", "gru", "rnn")},
    **{name: name for name in ("conv", "linear", "embedding", "attention", "dropout", "concat", "upsample")},
    **{name: name for name in ("flatten", "tanh", "sigmoid", "softmax", "hardswish", "hardsigmoid")},
}
_WIDTHS = ("out_channels", "out_features", "hidden", "hidden_size", "embedding_dim")
_DETAILS = {
    "kind": "{}",
    "heads": "{} heads",
    "num_heads": "{} heads",
    "kv_heads": "{} kv heads",
    "experts": "{} experts",
    "top_k": "top {}",
    "layers": "{} layers",
    "num_layers": "{} layers",
    "window_size": "window {}",
    "shift_size": "shift {}",
    "dilation": "dilation {}",
    "bidirectional": "bidirectional",
    "causal": "causal",
    "is_causal": "causal",
    "post_norm": "post-norm",
    "rope": "RoPE",
    "mode": "{}",
    "output_size": "to {}",
}
_NOTHING_TO_SAY = ("False", "None", "0", "?", "")
_NEVER_SHOWN = ("policy", "init", "tie", "share", "trainable", "eps", "bias", "keepdim")
_SIGNS = {"*": "×", "-": "−", "/": "/", "**": "^", "@": "@", "+": "+"}
_LONGEST_NAME = 32
_LONGEST_VALUE = 24
_MOST_ARGUMENTS = 2


class Wording(NamedTuple):
    """A layer's label, as in `{kernel} {name}, {width}, /{stride}`. Any part but the name may be empty."""

    name: str
    kernel: str = ""
    width: str = ""
    stride: str = ""
    rate: str = ""
    details: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        return " ".join(filter(None, [self.kernel, self.name, self.rate]))

    @property
    def sizes(self) -> list[str]:
        return [text for text in (self.width, self.stride) if text]


def wording_of(twins: Sequence[NodeInfo]) -> Wording:
    """The label of one box that stands for these calls of one operation. What varies becomes a range or a letter."""
    wordings = list(dict.fromkeys(map(_wording, twins)))
    first, *others = wordings
    if not others:
        return first
    names, kernels, widths, strides, rates, details = (set(values) for values in zip(*wordings))
    return Wording(
        name=first.name if len(names) == 1 else _NAMES.get(family(twins[0]), clipped(twins[0].op)),
        kernel=first.kernel if len(kernels) == 1 else "k×k",
        width=_span(widths),
        stride=first.stride if len(strides) == 1 else "/s",
        rate=_span(rates),
        details=tuple(text for text in first.details if all(text in each for each in details)),
    )


def _span(values: set[str]) -> str:
    if len(values) == 1:
        return next(iter(values))
    if not all(re.fullmatch(r"\d+(\.\d+)?", value) for value in values):
        return ""
    return f"{min(values, key=float)}–{max(values, key=float)}"


def _wording(node: NodeInfo) -> Wording:
    kind = family(node)
    if sign := sign_of(node):
        return Wording(clipped(" ".join(_SIGNS.get(word, word) for word in sign.split(" "))))
    if kind == "index":
        # A trace has a slice's bounds as numbers, even where they follow a free axis.
        key = argument(node, "at")
        return Wording("slice" if re.search(r":-?\d", key) else clipped(key or node.op))
    if kind == "clamp" and (_number(argument(node, "min")), _number(argument(node, "max"))) == ("0", "6"):
        return Wording("ReLU6")
    if kind in ("dropout", "droppath"):
        return Wording(_NAMES[kind], rate=_number(argument(node, "p", "drop_prob")))
    if kind == "pretrained":
        return Wording(clipped(re.split(r"[/\\]", argument(node, "source").rstrip("/\\"))[-1]), details=("pretrained",))
    if kind == "adaptiveavgpool" and set(re.findall(r"\w+", argument(node, "output_size"))) == {"1"}:
        return Wording(_NAMES["globalavgpool"])

    name = _NAMES.get(kind) or clipped(node.op.removesuffix("Activation") or node.op)
    details = list(_details(node))
    groups = argument(node, "groups") if node.category == "convolution" else ""
    if groups not in ("", "1", "?"):
        if groups in ("depthwise", argument(node, "in_channels")):
            name = f"depthwise {name}"
        else:
            details.insert(0, f"{groups} groups")
    kernel = _kernel(node)
    if kernel.isdigit():  # along a single axis
        details.insert(0, f"kernel {kernel}")
        kernel = ""
    return Wording(name, kernel, _width(node), _stride(node), details=tuple(details))


def _kernel(node: NodeInfo) -> str:
    sizes = re.findall(r"\d+", argument(node, "kernel_size", "patch_size"))
    if len(sizes) == 1:
        axes = re.search(r"([13])d$", node.op.lower())
        sizes *= int(axes[1]) if axes else 2
    return "×".join(sizes)


def _width(node: NodeInfo) -> str:
    names = (*_WIDTHS, "dim") if family(node) in ("embedding", "patchembed") else _WIDTHS
    width = argument(node, *names)
    shape = node.outputs[0].shape if node.outputs else None
    if not width and family(node) == "linear" and shape:  # the function has no such argument
        width = str(shape[-1])
    return width if width.isdigit() and width != "0" else ""  # 0 is an operator's way to leave it out


def _stride(node: NodeInfo) -> str:
    """`/2` where the resolution halves, and `↑2` where it doubles."""
    is_growing = family(node) in ("deconv", "upsample", "interpolate")
    steps = [_number(step) for step in re.findall(r"[\d.]+", argument(node, "stride", "scale_factor"))]
    if set(steps) <= {"0"} and family(node) in ("maxpool", "avgpool"):  # by default it is the kernel's size
        steps = re.findall(r"\d+", argument(node, "kernel_size"))
    if set(steps) <= {"0", "1"}:
        return ""
    amount = steps[0] if len(set(steps)) == 1 else f"({', '.join(steps)})"
    return ("↑" if is_growing else "/") + amount


def _details(node: NodeInfo) -> Iterator[str]:
    """The arguments that a paper would name. Of a layer that is not known here, the first that were written."""
    given = [each for each in node.arguments if each.origin == "written" and each.name not in _NEVER_SHOWN]
    for each in given:
        value = shorten(each.value.strip("\"'"), _LONGEST_VALUE)
        is_neutral = value in _NOTHING_TO_SAY or (value == "1" and each.name in ("dilation", "layers", "num_layers"))
        if each.name in _DETAILS and not is_neutral:
            text = _DETAILS[each.name].format(value)
            yield text.removesuffix("s") if value == "1" else text
    if family(node) not in _NAMES and kind_of(node) not in ("normalization", "convolution"):
        told = (*_DETAILS, *_WIDTHS, "kernel_size", "stride", "scale_factor")
        others = [each for each in given if each.name not in told]
        for each in others[:_MOST_ARGUMENTS]:
            yield shorten(f"{each.name}={each.value}", _LONGEST_VALUE)


def _number(text: str) -> str:
    try:
        return f"{float(text):.3g}"
    except ValueError:
        return ""


def clipped(name: str) -> str:
    """A user's name, at a length that leaves room for the rest. Long names mostly differ at their ends."""
    if len(name) <= _LONGEST_NAME:
        return name
    half = _LONGEST_NAME // 2
    return f"{name[:half]}…{name[1 - half :]}"


def common_name(names: Sequence[str]) -> str:
    """The name of one box that stands for several: `fc` for `fc0` and `fc1`."""
    if len(set(names)) == 1:
        return clipped(names[0])
    stems = {re.sub(r"[_.]?\d+$", "", name) for name in names}
    return clipped(os.path.commonprefix(list(stems))) if len(stems) == 1 else ""


def shape_text(shape: Shape | None, batch: object, conditions: Sequence[str] = ()) -> str:
    """One example's shape, as in `64×56×56`. One that does not start with the batch has all its axes, in brackets."""
    if shape is None or (shape and all(size is None for size in shape)):
        return ""
    if len(shape) < 2 or batch is None or shape[0] != batch:
        return shorten(shown_shape(shape), 40)
    sizes = ["?" if size is None else _size_text(str(size), conditions) for size in shape[1:]]
    if len(sizes) > 1:
        sizes = [size if re.fullmatch(r"[\w?]+(/\d+)?", size) else f"({size})" for size in sizes]
    return shorten("×".join(sizes), 40)


def _size_text(size: str, conditions: Sequence[str]) -> str:
    """`H//4` is `H/4` where a condition such as `H % 16 == 0` leaves no remainder."""
    size = size.replace(" ", "")
    if division := re.fullmatch(r"(\w+)//(\d+)", size):
        axis, divisor = division.groups()
        multiples = (re.fullmatch(rf"{axis} % (\d+) == 0", condition) for condition in conditions)
        if any(multiple and int(multiple[1]) % int(divisor) == 0 for multiple in multiples):
            return f"{axis}/{divisor}"
    return size
