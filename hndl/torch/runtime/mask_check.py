"""Refuse an additive mask, which marks real tokens with 0 and so would be read the wrong way round."""

from __future__ import annotations

import warnings
from typing import Any

import torch

from ...errors import HNDLWarning
from ...solver import Node
from ..state.construct import node_error


def check_mask(node: Node, mask: Any) -> None:
    """This reads values, so it runs on every call, and waits for the device. A bool mask does not come here."""
    if type(mask) is not torch.Tensor or mask.is_meta or not mask.numel() or torch.jit.is_tracing():
        return
    if torch._C._functorch.is_functorch_wrapped_tensor(mask) or (
        mask.is_cuda and torch.cuda.is_current_stream_capturing()
    ):
        return
    low, high = torch.stack(mask.aminmax()).tolist()
    meaning = "here nonzero marks a real token, and 0 marks padding"
    if not low >= 0:
        message = f"the mask of {node.op} holds {low:g}, so it looks additive; {meaning}"
        raise node_error(node, "E_RUNTIME", message, "convert an additive mask with (mask == 0).to(mask.dtype)")
    if high == 0 and mask.is_floating_point():  # an additive mask of a batch that has no padding
        message = f"the mask of {node.op} is all zeros, which hides every token: {meaning}; if you mean it, use bool"
        warnings.warn(message, HNDLWarning, stacklevel=3)
