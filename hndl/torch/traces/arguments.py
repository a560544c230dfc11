"""The arguments that a traced layer was made with, and those that a function was called with."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from ...description import ArgumentInfo, Origin
from ...text import shorten
from ...tracing.flow import Operation, Value, values_in
from .constructions import constructor_defaults
from .rows import function_name

_LONGEST_VALUE = 80
_SQUARE = re.compile(r"\((\d+)(?:, \1)*,?\)")
_KEYWORD = re.compile(r"(\w+)\s*=\s*(.*)", re.DOTALL)
_NOT_SHOWN = ("inplace", "_stacklevel", "device", "training", "out")
_RESHAPES = frozenset(["view", "reshape", "expand", "unflatten", "view_as", "expand_as", "reshape_as", "broadcast_to"])
"""Their sizes hold the batch as a number, and the output's column says them better."""

# PyTorch's built-in functions have no signature. These are the names of their arguments after the first.
_NAMES = {
    "flatten": ("start_dim", "end_dim"),
    "transpose": ("dim0", "dim1"),
    "chunk": ("chunks", "dim"),
    "split": ("size", "dim"),
    "roll": ("shifts", "dims"),
    "clamp": ("min", "max"),
    "masked_fill": ("mask", "value"),
    "linear": ("weight", "bias"),
    "to": ("dtype",),
    "setitem": ("at", "value"),
    "index": ("at",),
    "topk": ("k", "dim"),
    "scaled_dot_product_attention": ("key", "value", "attn_mask", "dropout_p", "is_causal"),
    **dict.fromkeys(["add", "sub", "mul", "div", "pow", "matmul", "eq", "ne", "lt", "le", "gt", "ge"], ("other",)),
    **dict.fromkeys(["avg_pool1d", "avg_pool2d", "avg_pool3d"], ("kernel_size", "stride", "padding")),
    **dict.fromkeys(["conv1d", "conv2d", "conv3d"], ("weight", "bias", "stride", "padding", "dilation", "groups")),
    **dict.fromkeys(["mean", "sum", "max", "min", "amax", "amin", "argmax", "std", "var"], ("dim", "keepdim")),
    **dict.fromkeys(["cat", "stack", "softmax", "log_softmax", "squeeze", "unsqueeze", "unbind", "cumsum"], ("dim",)),
}
_VARIADIC = {"permute": "dims", "repeat": "repeats", "flip": "dims"}


def layer_arguments(module: nn.Module) -> tuple[ArgumentInfo, ...]:
    """As the module prints them. Those at their defaults show only in the details."""
    try:
        printed = module.extra_repr()
    except Exception:  # it is the user's code
        return ()
    if isinstance(module, nn.MultiheadAttention) and not printed:  # it prints none of its arguments
        printed = f"embed_dim={module.embed_dim}, num_heads={module.num_heads}, dropout={module.dropout}"
    cls: type = type(module)
    return _read_repr(cls, printed)


@functools.lru_cache(maxsize=4096)
def _read_repr(cls: type, printed: str) -> tuple[ArgumentInfo, ...]:
    defaults = constructor_defaults(cls)
    names = list(defaults)
    is_pytorchs = cls.__module__.startswith("torch.")
    arguments = []
    for position, item in enumerate(_split(printed)):
        if match := _KEYWORD.fullmatch(item):
            name, value = match.groups()
        else:
            name = names[position] if position < len(names) else f"arg{position}"
            value = item
        if square := _SQUARE.fullmatch(value):
            value = square[1]
        # A rate of stochastic depth differs from block to block, which would keep like blocks from folding.
        is_rate = not is_pytorchs and re.fullmatch(r"0\.\d+", value) is not None
        is_usual = name in _NOT_SHOWN or is_rate or (name in defaults and value == str(defaults[name]))
        arguments.append(ArgumentInfo(name, shorten(value, _LONGEST_VALUE), "default" if is_usual else "written"))
    return tuple(arguments)


def _split(printed: str) -> Iterator[str]:
    """The parts between the commas that are outside brackets."""
    depth = 0
    start = 0
    for index, character in enumerate(printed + ","):
        if character in "([{":
            depth += 1
        elif character in ")]}":
            depth -= 1
        elif character == "," and depth == 0:
            if part := printed[start:index].strip():
                yield part
            start = index + 1


def function_arguments(operation: Operation) -> tuple[ArgumentInfo, ...]:
    """All but the tensors that come from other rows. A parameter or a buffer goes by its name."""
    name = function_name(operation)
    first, *others = operation.args or (None,)
    defaults = _signature(operation.function)
    names: Any = list(defaults)[1:] or _NAMES.get(name, ())
    if name in _VARIADIC and others:
        names = (_VARIADIC[name],)
        others = [tuple(others) if isinstance(others[0], int) else others[0]]
    if name in _RESHAPES or name.startswith("new_") or not isinstance(first, Value | tuple | list | str):
        others = []
    given = {"equation" if isinstance(first, str) else "input": first} if _is_named(first) else {}
    given |= {names[index] if index < len(names) else f"arg{index + 1}": item for index, item in enumerate(others)}
    given |= operation.kwargs

    arguments = []
    for keyword, item in given.items():
        is_wired = any(value.source in ("input", "operation") for value in values_in(item)) and keyword != "at"
        if item is None or is_wired or keyword in _NOT_SHOWN or isinstance(item, torch.device):
            continue
        text = f"[{_index(item)}]" if keyword == "at" else _text(item, operation)
        origin: Origin = "default" if keyword in defaults and text == repr(defaults[keyword]) else "written"
        arguments.append(ArgumentInfo(keyword, shorten(text, _LONGEST_VALUE), origin))
    return tuple(arguments)


def _is_named(first: object) -> bool:
    return isinstance(first, str) or (isinstance(first, Value) and first.source in ("parameter", "buffer", "attribute"))


@functools.lru_cache(maxsize=1024)
def _python_signature(function: Callable[..., Any]) -> dict[str, object]:
    parameters = inspect.signature(function).parameters.values()
    return {each.name: each.default for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD}


def _signature(function: Callable[..., Any]) -> dict[str, object]:
    if not inspect.isfunction(function) or function.__module__ != "torch.nn.functional":
        return {}
    # A max pool takes `*args`, and passes them on to one of two functions.
    return _python_signature(getattr(nn.functional, f"{function.__name__}_with_indices", function))


def _text(item: object, operation: Operation) -> str:
    if isinstance(item, Value):
        return item.name.removeprefix(f"{operation.scope.path}.") or "tensor"
    if isinstance(item, tuple | list):
        return f"({', '.join(_text(part, operation) for part in item)})"
    if isinstance(item, float):
        return f"{item:.4g}" if item != round(item, 4) else repr(item)
    if isinstance(item, torch.dtype | torch.memory_format):
        return str(item).removeprefix("torch.")
    return repr(item) if isinstance(item, int | str | None) else type(item).__name__


def _index(item: object) -> str:
    if isinstance(item, tuple):
        return ", ".join(map(_index, item))
    if isinstance(item, slice):
        bounds = ["" if bound is None else _index(bound) for bound in (item.start, item.stop, item.step)]
        return ":".join(bounds).removesuffix(":")
    if item is Ellipsis:
        return "..."
    return repr(item) if isinstance(item, int | None) else "tensor"
