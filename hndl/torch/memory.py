"""Say which node a device had no memory for."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Iterator

import torch
from torch import nn

from ..errors import HNDLError
from ..plan import ResolvedPlan
from ..solver import Node
from .costs import Survey
from .state.construct import node_error

# Only CUDA's allocator has an exception of its own. The CPU's and MPS's raise a plain RuntimeError.
_SIGNS = ("can't allocate memory", "not enough memory", "out of memory", "Invalid buffer size", "std::bad_alloc")


class OutOfMemory(HNDLError, torch.OutOfMemoryError):
    """Code that catches PyTorch's own error, to try a smaller model, catches this too."""


@contextlib.contextmanager
def allocating(
    plan: ResolvedPlan, device: torch.device, node: Node | None = None, built: dict[str, nn.Module] | None = None
) -> Iterator[None]:
    """Turn a failed allocation into `E_RESOURCE` at `node`, or at the largest, and free the modules in `built`."""
    try:
        yield
    except Exception as error:
        if not _is_out_of_memory(error):
            raise
        # A notebook keeps the last traceback, and with it the variables of its frames.
        traceback.clear_frames(error.__traceback__)
        if built:
            built.clear()
        raise _refusal(plan, device, node) from error


def _is_out_of_memory(error: BaseException | None) -> bool:
    """A checkpoint's loader wraps the error in one of its own."""
    while error is not None:
        if isinstance(error, MemoryError | torch.OutOfMemoryError):
            return True
        if isinstance(error, RuntimeError) and any(sign in str(error) for sign in _SIGNS):
            return True
        error = error.__cause__
    return False


def _refusal(plan: ResolvedPlan, device: torch.device, node: Node | None) -> HNDLError:
    survey = Survey.of(plan, plan.registry)
    sizes = {each.id: survey.state_bytes(each) for each in plan.nodes}
    node = node or max(plan.nodes, key=lambda each: sizes[each.id])
    message = (
        f"there is not enough memory on {device} for {node.op} ({node.id}), which takes {sizes[node.id]:,} of the "
        f"model's {sum(sizes.values()):,} bytes"
    )
    remedy = 'make its sizes smaller, delete other models, or take another device; "meta" builds without any memory'
    return OutOfMemory.of(node_error(node, "E_RESOURCE", message, remedy).diagnostics)
