"""What sort of layer a node is, whether a config or a traced module made it."""

from __future__ import annotations

import functools
import re
from typing import Literal, TypeAlias

from ...description import NodeInfo

Kind: TypeAlias = Literal["other", "activation", "normalization", "spatial", "convolution", "sequence", "linear"]

_SYNONYMS = {
    "cat": "concat",
    "concatenate": "concat",
    "convtranspose": "deconv",
    "addmm": "linear",
    "stochasticdepth": "droppath",
    "broadcastadd": "add",
    "broadcastmul": "mul",
    "multiheadattention": "attention",
}
_BY_CATEGORY: dict[str, Kind] = {
    "activation": "activation",
    "normalization": "normalization",
    "spatial": "spatial",
    "convolution": "convolution",
    "vision": "convolution",
    "sequence": "sequence",
    "pretrained": "sequence",
    "core": "linear",
    "memory": "linear",
}
_BY_FAMILY: dict[str, Kind] = {
    **dict.fromkeys(["embedding", "feedforward", "swiglu", "moe", "patchmerging"], "linear"),
    **dict.fromkeys(["posembed", "sinusoidalpos", "sinusoidalembed", "clstoken", "rope"], "other"),
    **dict.fromkeys(["cast", "where", "buffer", "parameter", "learnedscale"], "other"),
    **dict.fromkeys(["pooltokens", "gathertoken"], "spatial"),
    "shiftedwindowattention": "sequence",
    "clamp": "activation",
}
_RESHAPES = frozenset(
    ["view", "reshape", "flatten", "unflatten", "permute", "transpose", "rearrange", "squeeze", "unsqueeze"]
)
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "matmul": "@"}


def family(node: NodeInfo) -> str:
    """One name for a kind of layer: `max_pool`, `max_pool1d` and `MaxPool2d` are all `maxpool`."""
    return _family(node.op)


@functools.lru_cache(maxsize=1024)
def _family(op: str) -> str:
    name = re.sub(r"_|[123]d$", "", op.lower())
    return _SYNONYMS.get(name, name)


def kind_of(node: NodeInfo) -> Kind:
    return _BY_FAMILY.get(family(node)) or _BY_CATEGORY.get(node.category, "other")


def argument(node: NodeInfo, *names: str) -> str:
    """The value of the first of these arguments that the node has, without quotes, or nothing."""
    values = {each.name: each.value for each in node.arguments}
    return next((values[name].strip("\"'") for name in names if name in values), "")


def sign_of(node: NodeInfo) -> str:
    """For arithmetic, its sign and any number, as in `+` or `* 0.5`."""
    return node.symbol or (_SIGNS.get(family(node), "") if node.category == "arithmetic" else "")


def merges_equals(node: NodeInfo) -> bool:
    """Whether no input comes first by its role, as the data does before a mask."""
    return bool(sign_of(node)) or node.category == "arithmetic" or family(node) in ("concat", "stack")


def is_reshape(node: NodeInfo) -> bool:
    """Whether it only lays the same values out differently."""
    if family(node) == "index":
        return set(re.findall(r"[^\s,\[\]]+", argument(node, "key", "at"))) <= {":", "0:", "None", "..."}
    return family(node) in _RESHAPES and not node.parameters


def is_minor(node: NodeInfo) -> bool:
    """Whether it is a norm, an activation or a dropout, which a figure writes on the layer beside it."""
    return kind_of(node) in ("normalization", "activation") or is_dropout(node)


def is_dropout(node: NodeInfo) -> bool:
    return family(node) in ("dropout", "droppath")


def is_frozen(node: NodeInfo) -> bool:
    return bool(node.parameters) and not any(parameter.trainable for parameter in node.parameters)
