"""Hold `randn_like` still while an ONNX file is checked, since onnxruntime and PyTorch draw different numbers."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_STAND_IN = 0.75
"""What every draw gives. It is not 0 or 1, which would hide what the noise is multiplied by, or that it is."""
_NO_SPREAD = 1e-12
"""The normal distribution of C++, which onnxruntime uses, needs a deviation above 0."""


class _FixedDraws(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        return torch.full_like(result, _STAND_IN) if func is torch.randn_like else result


def noise_nodes(graph: Any) -> list[Any]:
    """The nodes of an onnx_ir graph that `randn_like` has become."""
    return [node for node in graph.all_nodes() if node.op_type == "RandomNormalLike"]


@contextlib.contextmanager
def without_noise(nodes: list[Any]) -> Iterator[None]:
    """Inside, these nodes and `torch.randn_like` all give one fixed number."""
    onnx_ir = importlib.import_module("onnx_ir")
    originals = [dict(node.attributes) for node in nodes]
    for node in nodes:
        node.attributes["mean"] = onnx_ir.AttrFloat32("mean", _STAND_IN)
        node.attributes["scale"] = onnx_ir.AttrFloat32("scale", _NO_SPREAD)
    try:
        with _FixedDraws():
            yield
    finally:
        for node, attributes in zip(nodes, originals):
            node.attributes.clear()
            node.attributes.update(attributes)
