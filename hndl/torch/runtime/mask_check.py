"""Refuse an additive mask, which marks real tokens with 0 and so would be read the wrong way round."""

from __future__ import annotations

import warnings

import torch

from ...errors import HNDLWarning
from ...solver import Node
from ...tracing.functions import has_readable_values
from ..state.construct import node_error

_CONVENTION = "here nonzero marks a real token, and 0 marks padding"


def check_mask(node: Node, mask: torch.Tensor) -> None:
    """Check a mask that is not bool. This depends on its values, so it runs on every call and waits for the device."""
    if not has_readable_values(mask):
        return
    lowest, highest = torch.stack(mask.aminmax()).tolist()
    if not lowest >= 0:  # written this way to catch NaN too
        message = f"the mask of {node.op} holds {lowest:g}, so it looks additive; {_CONVENTION}"
        raise node_error(node, "E_RUNTIME", message, "convert an additive mask with (mask == 0).to(mask.dtype)")
    if highest == 0 and mask.is_floating_point():  # probably the additive mask of a batch that has no padding
        message = f"the mask of {node.op} is all zeros, which hides every token: {_CONVENTION}"
        warnings.warn(f"{message}; if you mean it, use bool", HNDLWarning, stacklevel=3)
