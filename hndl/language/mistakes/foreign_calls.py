"""Rewrite PyTorch's and Keras's ways of calling, and arithmetic on tensors, as calls of this language.

A rewrite is offered only where it computes the same thing.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from ...registry import Registry
from ...text import shorten
from .. import syntax_tree as s
from ..tensors import JOINS
from .other_libraries import operator_meant

Text = Callable[[s.Node], str]

_BATCH = re.compile(r"\w+\.(size\(0\)|shape\[0\])|len\(\w+\)|[BbNn]|bs|bsz|batch(_size)?")
_SHAPE_READ = "sizes are inferred, so a config never reads one; leave the size out, or write -1 in reshape"
_NO_EFFECT = "leave it out: layers take any memory layout, and the device is chosen for the whole network"
_METHODS = {
    **dict.fromkeys(("size", "dim", "numel"), _SHAPE_READ),
    **dict.fromkeys(("contiguous", "clone", "cuda", "cpu"), _NO_EFFECT),
}
_FALSE_FRIENDS = {"normalize": "PyTorch's normalize is l2_norm here; normalize shifts and scales each channel"}


class Refusal(NamedTuple):
    message: str
    node: s.Node
    remedy: str
    better: str | None = None
    certain: bool = False


def _rewrite(message: str, node: s.Node, better: str, caveat: str = "") -> Refusal:
    return Refusal(message, node, f"write {shorten(better, 80)}{caveat and ': '}{caveat}", better)


def _call(alias: str, *arguments: str) -> str:
    return f"{alias}({', '.join(filter(None, arguments))})"


def _arguments(node: s.Call, text: Text) -> list[str]:
    return [f"{key.name}={text(value)}" if key else text(value) for key, value in node.arguments]


def foreign_call(node: s.Call, text: Text, is_variable: Callable[[str], bool], registry: Registry) -> Refusal:
    """`nn.Linear(8)`, `h.relu()` and `Dense(8)(h)`."""
    callee, arguments = node.callee, _arguments(node, text)
    if isinstance(callee, s.Attribute):
        receiver, name = callee.value, callee.name.name
        remedy, alias, exact = operator_meant(name, registry)
        method = isinstance(receiver, s.Call) or (isinstance(receiver, s.Name) and is_variable(receiver.name))
        prefixed = f"{shorten(text(callee))}: operators are called without a prefix"
        message = "tensors have no methods" if method else prefixed
        if name in _FALSE_FRIENDS:
            return Refusal(message, callee, _FALSE_FRIENDS[name])
        if method or (name.islower() and node.arguments and not node.arguments[0][0]):
            rest = node.arguments if method else node.arguments[1:]
            listed = rest[0][1].items if len(rest) == 1 and isinstance(rest[0][1], s.Tuple) else None
            tensor, *words = (text(receiver), *arguments) if method else arguments
            if better := _same_call(name, tensor, list(map(text, listed)) if listed else words):
                return _rewrite(message, node, better, "the batch axis is never written")
        if name in ("view", "reshape") and (method or text(receiver) == "torch"):
            return Refusal(message, callee, "write reshape(h, ...), with the sizes that follow the batch axis")
        if method and alias and name not in _METHODS and not remedy.startswith("did you mean"):
            return _rewrite(message, node, _call(alias, text(receiver), *arguments), "" if exact else remedy)
        if method:
            return Refusal(message, callee, _METHODS.get(name, remedy))
        if exact and not remedy.startswith("did you mean"):
            remedy = f"write {alias}(...)"
        # A function such as F.linear takes its weights, so its name is not all that differs.
        return Refusal(message, callee, remedy, alias, certain=exact and not name.islower())
    if isinstance(callee, s.Call) and isinstance(callee.callee, s.Name):
        name, message = callee.callee.name, "a layer takes its tensor and its arguments in one call"
        remedy, alias, exact = ("", name, True) if is_variable(name) else operator_meant(name, registry)
        if alias:
            return _rewrite(message, node, _call(alias, *arguments, *_arguments(callee, text)), "" if exact else remedy)
        return Refusal(message, node, remedy)
    return Refusal(f"{shorten(text(callee))} cannot be called", node, "call an operator or a block by name")


def without_batch(node: s.Call, text: Text, is_variable: Callable[[str], object]) -> Refusal | None:
    """`reshape(B, -1)` and `reshape(h, h.size(0), -1)`, which would otherwise be told that B is not defined."""
    words = _arguments(node, text)
    for index, word in enumerate(words[:-1][:2]):
        if (
            _BATCH.fullmatch(word)
            and not is_variable(word)
            and (not index or not words[0][-1].isdigit() or is_variable(words[0]))
        ):
            better = _same_call("reshape", words[0] if index else "", words[index:]) or ""
            return _rewrite(f"reshape leaves the batch axis out, but its sizes start with {word}", node, better)
    return None


def _same_call(name: str, tensor: str, words: list[str]) -> str | None:
    """PyTorch's shape methods list the batch axis, which this language leaves out."""
    if name in ("view", "reshape") and len(words) > 1 and (words[0] == "-1" or _BATCH.fullmatch(words[0])):
        return _call("flatten", tensor) if words[1:] == ["-1"] else _call("reshape", tensor, *words[1:])
    if name == "permute" and len(words) > 1 and words[0] == "0":
        return _call("permute", tensor, *words[1:])
    if name == "flatten" and words in (["1"], ["start_dim=1"], ["1", "-1"]):
        return _call("flatten", tensor)
    return None


def tensor_arithmetic(node: s.Node, text: Text, left: object, right: object) -> Refusal:
    """`left` and `right` are the operands' numbers, or `None` for a tensor."""
    if isinstance(node, s.Unary):
        operand = text(node.operand)
        better = _call("scale", operand, "-1") if node.sign == "-" else operand
        return _rewrite(f"{node.sign} works on numbers, not on a tensor", node, better)
    assert isinstance(node, s.Binary)
    symbol, a, b, both = node.operator, text(node.left), text(node.right), left is None and right is None
    message = f"{symbol} works on numbers, not on {'tensors' if both else 'a tensor'}"
    tensor, number = (node.left, b) if left is None else (node.right, a)
    # Evaluating a call twice would make its layer twice, so these rewrites need a name.
    name = text(tensor) if isinstance(tensor, s.Name) else "h"
    call, twice = "", False
    if both:
        call = _call(JOINS[symbol], a, b) if symbol in JOINS else ""
    elif symbol == "*":
        call = _call("scale", text(tensor), number)
    elif symbol == "/" and right:
        call = _call("scale", a, f"1 / {b}")
    elif symbol == "**" and right == 2:
        call, twice = _call("mul", name, name), True
    elif symbol in ("+", "-"):
        filled = f"constant({name}, value={number})"
        call, twice = _call(JOINS[symbol], *((name, filled) if left is None else (filled, name))), True
    if not call:
        return Refusal(message, node, f"no built-in operator does this {symbol}; put it in a custom operator")
    if twice and not isinstance(tensor, s.Name):
        return Refusal(message, node, f"give the tensor a name, h = {shorten(text(tensor))}, then write {call}")
    updates = text(node)[len(a) :].lstrip().startswith(f"{symbol}=")  # h += y
    return _rewrite(message, node, f"{a} = {call}" if updates else call)
