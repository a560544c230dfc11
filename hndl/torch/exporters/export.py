"""`export`: one traced program for every size that the plan allows."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

import torch

from ...errors import HNDLError, warn_caller
from ..model import Model
from ..wrappers import unwrapped
from .comparing import first_fault, trials_around
from .decompositions import sizes_may_be_one
from .program import at_sizes, check_pytorch, exporting, sizes_argument, trace_program
from .sample_inputs import checked_sizes, working_sizes


def export(model: Model, *, sizes: Mapping[str, int] | None = None) -> torch.export.ExportedProgram:
    """Trace a model's eval mode with `torch.export`. The free axes stay free, and the program checks the conditions.

    >>> from hndl.torch import network
    >>> program = export(network("linear(8)", input_shape=("B", "T", 4)))
    >>> program.module()(torch.zeros(1, 50, 4)).shape
    torch.Size([1, 50, 8])

    Args:
        model: What `network`, `build` or `load` returned. Its modes are put back afterwards.
        sizes: Free axes to fix, such as `{"B": 1}`.
    """
    check_pytorch("export")
    model = unwrapped(model, "export")
    fixed = checked_sizes(model.plan, sizes)
    with exporting(model):
        traced_at = next(working_sizes(model, fixed))
        trials = list(trials_around(model, fixed, traced_at))
        program = trace_program(model, fixed, traced_at)
        fault = first_fault(program.module(), trials)
        if fault is None:
            return program

        # Neither way of tracing suits every layer: this one keeps an LSTM from taking a batch of 1.
        with contextlib.suppress(HNDLError), sizes_may_be_one():
            second = trace_program(model, fixed, traced_at)
            if first_fault(second.module(), trials) is None:
                return second

        message = f"the exported program {fault.problem} {at_sizes(fault.sizes)}, where the model runs"
        warn_caller(f"{message}; to serve that size, export again with {sizes_argument(fault.sizes)}")
        return program
