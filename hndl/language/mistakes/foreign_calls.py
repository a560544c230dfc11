"""Rewrite PyTorch's and Keras's ways of calling as calls of this language.

A rewrite is offered only where it computes the same thing.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import NamedTuple

from ...registry import Registry
from ...text import shorten
from .. import syntax_tree as s
from ..functions import FUNCTIONS
from .other_libraries import Meant, operator_meant

Text = Callable[[s.Node], str]

_BATCH = re.compile(r"\w+\.(size\(0\)|shape\[0\])|len\(\w+\)|[BbNn]|bs|bsz|batch(_size)?")
_CONSTANTS = {"pi": repr(math.pi), "e": repr(math.e)}
_NO_EFFECT = "leave it out: layers take any memory layout, and the device is chosen for the whole network"
_NO_BATCH = "the batch axis is never written"
_USE_RESHAPE = "write reshape(h, ...), with the sizes that follow the batch axis"
_METHODS = {
    "numel": "multiply the sizes in h.shape[1:]",
    "masked_fill": "choose between two tensors with where(mask, a, b)",
    "expand": "leave it out: in arithmetic a size of 1 stretches by itself; repeat makes copies",
    "insert": "a list has append, extend and pop; build another with +, as in [item] + items",
    **dict.fromkeys(("contiguous", "clone", "cuda", "cpu"), _NO_EFFECT),
}
_FALSE_FRIENDS = {"normalize": "PyTorch's normalize is l2_norm here; normalize shifts and scales each channel"}


class ForeignCall(NamedTuple):
    """What is wrong at `node`. `better` is text to put in its place, which is `certain` if it needs no trial."""

    message: str
    node: s.Node
    remedy: str
    better: str | None = None
    certain: bool = False


def _rewrite(message: str, node: s.Node, better: str, caveat: str = "") -> ForeignCall:
    remedy = f"write {shorten(better, 80)}"
    return ForeignCall(message, node, f"{remedy}: {caveat}" if caveat else remedy, better)


def _call(alias: str, *arguments: str) -> str:
    return f"{alias}({', '.join(filter(None, arguments))})"


def _arguments(node: s.Call, text: Text) -> list[str]:
    return [f"{key.name}={text(value)}" if key else text(value) for key, value in node.arguments]


def foreign_call(node: s.Call, text: Text, is_variable: Callable[[str], bool], registry: Registry) -> ForeignCall:
    """`h.relu()`, `nn.Linear(8)` and `Dense(8)(h)`."""
    callee = node.callee
    if isinstance(callee, s.Attribute):
        receiver = callee.value
        is_module = isinstance(receiver, s.Name) and not is_variable(receiver.name)
        if not is_module and not isinstance(receiver, s.Attribute):
            return _method_call(node, callee, text, registry)
        return _prefixed_call(node, callee, text, registry)
    if isinstance(callee, s.Call) and isinstance(callee.callee, s.Name):
        name = callee.callee.name
        meant = Meant("", name, exact=True) if is_variable(name) else operator_meant(name, registry)
        message = "a layer takes its tensor and its arguments in one call"
        if not meant.alias:
            return ForeignCall(message, node, meant.help)
        better = _call(meant.alias, *_arguments(node, text), *_arguments(callee, text))
        return _rewrite(message, node, better, "" if meant.exact else meant.help)
    return ForeignCall(f"{shorten(text(callee))} cannot be called", node, "call an operator or a block by name")


def _method_call(node: s.Call, callee: s.Attribute, text: Text, registry: Registry) -> ForeignCall:
    message = "tensors have no methods"
    name = callee.name.name
    tensor = text(callee.value)
    if name in _FALSE_FRIENDS:
        return ForeignCall(message, callee, _FALSE_FRIENDS[name])
    if name == "size":
        return _rewrite(message, node, "".join([f"{tensor}.shape", *(f"[{text(axis)}]" for _, axis in node.arguments)]))
    if name == "dim":
        return _rewrite(message, node, f"{tensor}.ndim")
    if better := _same_call(name, tensor, _sizes(node, text, first=0)):
        return _rewrite(message, node, better, _NO_BATCH)
    if name in ("view", "reshape"):
        return ForeignCall(message, callee, _USE_RESHAPE)
    if name in _METHODS:
        return ForeignCall(message, callee, _METHODS[name])
    meant = operator_meant(name, registry)
    if not meant.alias or _is_a_guess(meant):
        return ForeignCall(message, callee, meant.help)
    return _rewrite(
        message, node, _call(meant.alias, tensor, *_arguments(node, text)), "" if meant.exact else meant.help
    )


def _prefixed_call(node: s.Call, callee: s.Attribute, text: Text, registry: Registry) -> ForeignCall:
    message = f"{shorten(text(callee))}: operators are called without a prefix"
    name = callee.name.name
    is_function = name.islower()
    if name in _FALSE_FRIENDS:
        return ForeignCall(message, callee, _FALSE_FRIENDS[name])
    if text(callee.value) in ("math", "np", "numpy") and name in FUNCTIONS:
        return ForeignCall(message, callee, f"write {name}(...)", name, certain=True)
    if text(callee.value) in ("np", "numpy", "jnp") and name in ("var", "std"):
        return ForeignCall(message, callee, f"write {name}(h, dim, correction=0): NumPy's default is not PyTorch's")
    if is_function and node.arguments:
        keyword, tensor = node.arguments[0]
        if not keyword and (better := _same_call(name, text(tensor), _sizes(node, text, first=1))):
            return _rewrite(message, node, better, _NO_BATCH)
    if name in ("view", "reshape") and text(callee.value) == "torch":
        return ForeignCall(message, callee, _USE_RESHAPE)
    meant = operator_meant(name, registry)
    remedy = f"write {meant.alias}(...)" if meant.exact and not _is_a_guess(meant) else meant.help
    # A function such as F.linear takes its weights, so its name is not all that differs.
    return ForeignCall(message, callee, remedy, meant.alias, certain=meant.exact and not is_function)


def _is_a_guess(meant: Meant) -> bool:
    return meant.help.startswith("did you mean")


def _sizes(node: s.Call, text: Text, first: int) -> list[str]:
    """The arguments from `first` on. PyTorch takes sizes one by one, or as a tuple."""
    values = [value for _, value in node.arguments[first:]]
    if len(values) == 1 and isinstance(values[0], s.Tuple) and values[0].items:
        return list(map(text, values[0].items))
    return _arguments(node, text)[first:]


def without_batch(node: s.Call, text: Text, is_variable: Callable[[str], object]) -> ForeignCall | None:
    """`reshape(B, -1)` and `reshape(h, h.size(0), -1)`, which would otherwise be told that B is not defined."""
    words = _arguments(node, text)
    for index, word in enumerate(words[:-1][:2]):
        follows_a_size = index == 1 and words[0][-1].isdigit() and not is_variable(words[0])
        if _BATCH.fullmatch(word) and not is_variable(word) and not follows_a_size:
            better = _same_call("reshape", words[0] if index else "", words[index:]) or ""
            return _rewrite(f"reshape leaves the batch axis out, but its sizes start with {word}", node, better)
    return None


def batch_written(node: s.Call, text: Text, position: int) -> ForeignCall:
    """`reshape(B, T, 4, 8)`, where the argument at `position` is known to be the batch size."""
    words = _arguments(node, text)
    message = f"reshape leaves the batch axis out, but its sizes start with {words.pop(position)}"
    return _rewrite(message, node, _call("reshape", *words))


def _same_call(name: str, tensor: str, words: list[str]) -> str | None:
    """PyTorch's shape methods list the batch axis, which this language leaves out."""
    if name in ("view", "reshape") and len(words) > 1 and (words[0] == "-1" or _BATCH.fullmatch(words[0])):
        return _call("flatten", tensor) if words[1:] == ["-1"] else _call("reshape", tensor, *words[1:])
    if name == "permute" and len(words) > 1 and words[0] == "0":
        return _call("permute", tensor, *words[1:])
    if name == "flatten" and words in (["1"], ["start_dim=1"], ["1", "-1"]):
        return _call("flatten", tensor)
    return None


def foreign_attribute(node: s.Attribute, text: Text) -> ForeignCall:
    """Any attribute but `shape` and `ndim`."""
    name = node.name.name
    message = f"{shorten(text(node))}: the only attributes here are a tensor's shape and ndim"
    if name in ("T", "mT"):
        return _rewrite(message, node, _call("transpose", text(node.value), "-2", "-1"))
    if name in _CONSTANTS:
        return _rewrite(message, node, _CONSTANTS[name])
    if name in ("device", "dtype"):
        return ForeignCall(message, node, f"leave it out: the {name} is chosen for the whole network")
    if text(node.value) == "self":
        return ForeignCall(message, node, "a config has no self: write a plain name, or the layer itself")
    return ForeignCall(message, node, "name an operator without a prefix, and pass a setting in as a constant")
