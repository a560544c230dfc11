"""The category of a traced layer or function, which chooses its colour, and the sign of an arithmetic one."""

from __future__ import annotations

import functools

from torch import nn

from ...operator.declaration import declaration_of
from ...tracing.flow import Operation, Value
from ...values import literal
from .rows import Row, function_name

# The first word that a function's name has decides.
_CATEGORY_BY_WORD = {
    "convolution": ("conv",),
    "normalization": ("norm",),
    "sequence": ("attention", "lstm", "gru", "rnn"),
    "memory": ("embedding",),
    "core": ("linear", "matmul", "einsum", "addmm", "bmm"),
    "spatial": ("pool", "interpolate", "upsample", "pixel_", "grid_sample", "pad"),
    "regularization": ("dropout",),
    "activation": ("relu", "elu", "silu", "glu", "mish", "swish", "sigmoid", "tanh", "softmax", "softplus"),
}
_RESHAPES = frozenset(
    ["view", "reshape", "flatten", "unflatten", "permute", "transpose", "contiguous", "squeeze", "unsqueeze"]
)
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "pow": "**", "matmul": "@"}


def category_of(row: Row) -> str:
    """A layer goes by the most telling function that it calls, so that a subclass is coloured like its base."""
    module = row.scope.module
    if row.is_layer and (declared := declaration_of(type(module))):
        return declared.category
    if row.is_layer and "norm" in type(module).__name__.lower():
        return "normalization"
    if row.is_layer and isinstance(module, nn.RNNBase | nn.RNNCellBase):
        return "sequence"
    if row.is_layer and any(word in type(module).__name__ for word in ("DropPath", "StochasticDepth")):
        return "regularization"
    if row.operations and all(operation.name in _RESHAPES for operation in row.operations):
        return "shape"
    found = {_category_by_name(operation.name) for operation in row.operations}
    return next((category for category in _CATEGORY_BY_WORD if category in found), "")


@functools.lru_cache(maxsize=1024)
def _category_by_name(name: str) -> str:
    if name.startswith(("normal", "pack_", "pad_")) and name != "normalize":
        return ""
    return next((category for category, words in _CATEGORY_BY_WORD.items() if any(word in name for word in words)), "")


def symbol_of(operation: Operation) -> str:
    """The sign of arithmetic between tensors or with a number, as in `+`, `* 0.5` or `1 -`."""
    sign = _SIGNS.get(function_name(operation), "")
    if not sign or len(operation.args) != 2 or operation.kwargs:
        return ""
    operands = operation.args[::-1] if operation.name.startswith("r") else operation.args
    words = [_operand(operands[0]), sign, _operand(operands[1])]
    return " ".join(filter(None, words))


def _operand(operand: object) -> str:
    if isinstance(operand, Value):
        return operand.name.rpartition(".")[2] if operand.source in ("parameter", "buffer", "attribute") else ""
    return f"{operand:.4g}" if isinstance(operand, float) else literal(operand)
