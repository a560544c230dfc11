"""Refuse an additive mask, which marks real tokens with 0 and so would be read the wrong way round."""

from __future__ import annotations

import warnings

import torch

from ...errors import HNDLWarning
from ...solver import Node
from ...tracing.functions import is_inside_transform
from ..state.construct import node_error

_CONVENTION = "here nonzero marks a real token, and 0 marks padding"


def check_mask(node: Node, mask: torch.Tensor) -> None:
    """Check a mask that is not bool. This depends on its values, so it runs on every call and waits for the device."""
    if not _has_readable_values(mask):
        return
    lowest, highest = torch.stack(mask.aminmax()).tolist()
    if not lowest >= 0:  # written this way to catch NaN too
        message = f"the mask of {node.op} holds {lowest:g}, so it looks additive; {_CONVENTION}"
        raise node_error(node, "E_RUNTIME", message, "convert an additive mask with (mask == 0).to(mask.dtype)")
    if highest == 0 and mask.is_floating_point():  # probably the additive mask of a batch that has no padding
        message = f"the mask of {node.op} is all zeros, which hides every token: {_CONVENTION}"
        warnings.warn(f"{message}; if you mean it, use bool", HNDLWarning, stacklevel=3)


def _has_readable_values(mask: torch.Tensor) -> bool:
    if type(mask) is not torch.Tensor:  # a tracer's proxy, or a fake or distributed tensor
        return False
    if mask.is_meta or mask.numel() == 0 or torch.jit.is_tracing():
        return False
    if is_inside_transform(mask):
        return False
    is_in_cuda_graph = mask.is_cuda and torch.cuda.is_current_stream_capturing()
    return not is_in_cuda_graph
