"""Turn a failed allocation into an error that names the node and its size."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Iterator

import torch
from torch import nn

from ..errors import HNDLError
from ..plan import ResolvedPlan
from ..solver import Node
from .state.construct import node_error
from .state.survey import Survey

# Only CUDA's allocator has an exception of its own. The CPU's and MPS's raise a RuntimeError with one of these.
_ALLOCATOR_MESSAGES = (
    "can't allocate memory",
    "not enough memory",
    "out of memory",
    "Invalid buffer size",
    "std::bad_alloc",
)


class OutOfMemory(HNDLError, torch.OutOfMemoryError):
    """Code that catches PyTorch's own error, to try a smaller model, catches this too."""


@contextlib.contextmanager
def allocating(
    plan: ResolvedPlan, device: torch.device, node: Node | None = None, built: dict[str, nn.Module] | None = None
) -> Iterator[None]:
    """Turn a failed allocation inside the block into `E_RESOURCE`.

    Args:
        plan: The plan that is being built.
        device: Where it is being built.
        node: The node to blame. By default it is the largest.
        built: The modules that were built so far. They are dropped on failure, to free their memory.
    """
    try:
        yield
    except Exception as error:
        if not _is_out_of_memory(error):
            raise
        # A notebook keeps the last traceback, and with it the variables of its frames.
        traceback.clear_frames(error.__traceback__)
        if built:
            built.clear()
        raise _out_of_memory_error(plan, device, node) from error


def _is_out_of_memory(error: BaseException | None) -> bool:
    """The causes count too, since a checkpoint's loader wraps the error in one of its own."""
    while error is not None:
        if isinstance(error, MemoryError | torch.OutOfMemoryError):
            return True
        if isinstance(error, RuntimeError) and any(words in str(error) for words in _ALLOCATOR_MESSAGES):
            return True
        error = error.__cause__
    return False


def _out_of_memory_error(plan: ResolvedPlan, device: torch.device, node: Node | None) -> HNDLError:
    survey = Survey.of(plan, plan.registry)
    if node is None:
        node = max(plan.nodes, key=survey.state_bytes)
    total_bytes = sum(map(survey.state_bytes, plan.nodes))
    message = (
        f"there is not enough memory on {device} for {node.op} ({node.id}), "
        f"which takes {survey.state_bytes(node):,} of the model's {total_bytes:,} bytes"
    )
    remedy = 'make its sizes smaller, delete other models, or use another device; "meta" builds without any memory'
    return OutOfMemory.of(node_error(node, "E_RESOURCE", message, remedy).diagnostics)
