"""Give a node's module the initial values that its `init` asks for."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import nn

from ...plan import ResolvedPlan
from ...plan.to_graph import operator_of
from ...solver import Node
from ...values import Initializer
from .construct import cast, construct
from .inventory import inventory_of


def initialized(node: Node, plan: ResolvedPlan, device: torch.device) -> nn.Module:
    """The node's module with its initial values, in the plan's dtype."""
    operator = operator_of(node, plan.registry)
    module = construct(node, operator, device, plan.dtype, plan.registry)
    # This comes before the cast, so that a seed gives the same weights, rounded, in every dtype.
    if node.options.init:
        paths = inventory_of(module).paths
        for path, value in node.options.init.items():
            parameter = module.get_parameter(paths[path].names[0])
            _initialize(parameter, value)
            if (row := row_starting_at_zero(module, path)) is not None:
                nn.init.zeros_(parameter[row])
    cast(module, operator, plan.dtype)
    return module


def row_starting_at_zero(module: nn.Module, path: str) -> int | None:
    """The row of a parameter that `init` must leave at zero, as an embedding's `padding_idx` is."""
    return getattr(module, "rows_starting_at_zero", {}).get(path)


@torch.no_grad()
def _initialize(parameter: nn.Parameter, value: float | Initializer) -> None:
    if parameter.is_meta:
        return
    values: torch.Tensor = parameter
    if parameter.dtype not in (torch.float32, torch.float64):
        values = parameter.float()
    if isinstance(value, Initializer):
        if value.scheme == "orthogonal" and values.is_mps:  # MPS has no QR decomposition
            values = values.cpu()
        init_function(value.scheme)(values, **value.keywords)
    else:
        values.fill_(value)
    parameter.copy_(values)


def init_function(scheme: str) -> Callable[..., torch.Tensor]:
    """The function in `torch.nn.init` for a scheme's name in a config."""
    return getattr(nn.init, f"{scheme.replace('truncated', 'trunc')}_")


def replaces_weights(node: Node) -> bool:
    return bool(node.options.init or node.options.tie)


# `to_python_source` copies this function into the exported file.
@torch.no_grad()
def refresh_estimates(layer: nn.Module) -> None:
    """Spectral norm estimates a weight's size over many steps, so it must catch up with one that was replaced."""
    for part in layer.modules():
        for name, parametrization in getattr(part, "parametrizations", {}).items():
            if not parametrization.original.is_meta:
                for _ in range(15):  # as many as PyTorch takes for a new layer
                    getattr(part, name)  # each read of the weight is one step
