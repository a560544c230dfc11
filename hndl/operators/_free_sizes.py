"""Sizes such as `like[2] // 2`, which a layer works out from the shape of its input `like` each time that it runs."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

from ..operator import NodeView

_SIGNS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "//", ast.Mod: "%"}


def formula(size: Any) -> Any:
    """A free size's text as nested tuples. A number stays as it is. Nothing is executed."""
    if not isinstance(size, str):
        return size
    try:
        return formula_of(ast.parse(size.strip(), mode="eval").body)
    except SyntaxError:
        raise ValueError(f"{size} is not a size; read one from a tensor, as in h.shape[1]") from None


def formula_of(node: ast.expr) -> Any:
    if isinstance(node, ast.Constant) and type(node.value) is int:
        return node.value
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        operand = formula_of(node.operand)
        return -operand if isinstance(operand, int) else ("-", 0, operand)
    if isinstance(node, ast.Subscript) and ast.unparse(node.value) == "like" and ast.unparse(node.slice).isdigit():
        return ("axis", formula_of(node.slice))
    if isinstance(node, ast.BinOp) and type(node.op) in _SIGNS:
        return (_SIGNS[type(node.op)], formula_of(node.left), formula_of(node.right))
    raise SyntaxError


def worked_out(size: Any, shape: Sequence[Any]) -> Any:
    """What a formula comes to, for the shape of `like`."""
    if not isinstance(size, tuple):
        return size
    if size[0] == "axis":
        return shape[size[1]]
    left = worked_out(size[1], shape)
    right = worked_out(size[2], shape)
    if size[0] == "+":
        return left + right
    if size[0] == "-":
        return left - right
    if size[0] == "*":
        return left * right
    return left // right if size[0] == "//" else left % right


def solved(s: NodeView, size: Any) -> Any:
    """In a relation: what a formula comes to, or `None` while the sizes that it reads are unknown."""
    if not isinstance(size, tuple):
        return size
    if "like" not in s.inputs:
        s.error("E_ARGUMENT", f"{s.alias} takes numbers, not text", help="read a size from a tensor: h.shape[1]")
    sizes = {axis: s.axis("like", axis) for axis in _axes(size)}
    if any(known is None for known in sizes.values()):
        return None
    return worked_out(size, [sizes.get(axis) for axis in range(max(sizes, default=0) + 1)])


def _axes(size: Any) -> list[int]:
    if not isinstance(size, tuple):
        return []
    return [size[1]] if size[0] == "axis" else [*_axes(size[1]), *_axes(size[2])]
