"""Count a node's multiply-accumulates (MACs) by running it on the meta device, so that no operator needs a formula."""

from __future__ import annotations

import contextlib
import functools
from contextlib import AbstractContextManager
from typing import NamedTuple

import torch
from torch import nn

from ..isolation.silence import warnings_ignored
from ..operator.declaration import Operator
from ..tracing.fields.programs import Program, program_of
from ..tracing.macs import FastMacCounter, MacCounter
from ..tracing.meta import META, Insulated
from .freezing import in_eval_mode
from .runtime.codegen import in_port_order
from .state.inventory import Recipe, specimen

Shapes = tuple[tuple[int, ...], ...]


class Measurement(NamedTuple):
    """What one run of a node showed. `None` stands for unknown."""

    macs: int | None
    output_shapes: Shapes | None
    program: Program | None = None
    """What it does to receptive fields."""


def measure(recipe: Recipe, shapes: Shapes) -> Measurement:
    """Run a node in eval mode on inputs of these shapes. If it cannot run without values, nothing is known."""
    return _measure(recipe, shapes) if recipe.holds_users_code else _remembered(recipe, shapes)


def _measure(recipe: Recipe, shapes: Shapes) -> Measurement:
    try:
        return _run_on_meta(recipe, shapes)
    except Exception:  # any operator's forward may need real values, and fail in any way without them
        return Measurement(macs=None, output_shapes=None)


_remembered = functools.lru_cache(maxsize=4096)(_measure)


def _run_on_meta(recipe: Recipe, shapes: Shapes) -> Measurement:
    node = recipe.node
    operator = recipe.operator
    module = specimen(recipe)
    inputs = {}
    for port, shape in zip(node.inputs, shapes):
        dtype = getattr(torch, node.input_dtypes[port] or "")
        inputs[port] = torch.empty(shape, dtype=dtype, device=META)
    arguments = [inputs.get(port) for port in operator.input_ports(node.args)]

    # The fast counter does not check that a convolution fits its input, so the operator must vouch for its shapes.
    kind = FastMacCounter if operator.capabilities.exact_outputs else MacCounter
    counter = kind(keeps_kernels=True)
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        recipe.keeping_random_state(),
        _eval_mode(module, operator),
        warnings_ignored(),
        Insulated(META) if recipe.holds_users_code else contextlib.nullcontext(),
        counter,
    ):
        result = module(*arguments)

    outputs = in_port_order(result, tuple(node.output_shapes)) if operator.returns_tuple(node.args) else [result]
    return Measurement(
        macs=counter.macs if counter.complete else None,
        output_shapes=tuple(tuple(output.shape) for output in outputs),
        program=program_of(counter.kernels, list(inputs.values()), outputs),
    )


def _eval_mode(module: nn.Module, operator: Operator) -> AbstractContextManager[None]:
    if operator.capabilities.pure:
        # Its module is cached and may be running on another thread, so it must not go back to training mode.
        module.eval()
        return contextlib.nullcontext()
    return in_eval_mode(module)  # it may hold a module of the user's, whose mode must be restored
