"""Which parameters weight decay should reach."""

from __future__ import annotations

import math
import numbers
from fnmatch import fnmatchcase
from typing import Any

from torch import nn

from ...errors import HNDLError
from ...values import brief

# What transformers and timm call the learnt tokens, positions and scales that they store with several axes.
_SPARED = (
    "*bias*", "*token", "*tokens", "*pos_embed*", "*position_embeddings", "*gamma*", "*logit_scale",
)  # fmt: skip


def param_groups(model: nn.Module, weight_decay: float) -> list[dict[str, Any]]:
    if isinstance(weight_decay, bool) or not isinstance(weight_decay, numbers.Real) or not 0 <= weight_decay < math.inf:
        message = f"weight_decay must be a number, 0 or more, not {brief(weight_decay)}"
        raise HNDLError("E_ARGUMENT", message, help="write weight_decay=0.1")
    spared = set()
    for module in model.modules():
        named = getattr(module, "no_weight_decay", None)
        if callable(named) and (patterns := tuple(named())):
            spared |= {id(p) for name, p in module.named_parameters() if any(fnmatchcase(name, n) for n in patterns)}
        is_norm = isinstance(module, nn.LayerNorm | nn.RMSNorm)
        for name, parameter in module.named_parameters(recurse=False):
            if parameter.dim() < 2 or is_norm or any(fnmatchcase(name, pattern) for pattern in _SPARED):
                spared.add(id(parameter))
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return [
        {"params": [p for p in trained if id(p) not in spared], "weight_decay": weight_decay},
        {"params": [p for p in trained if id(p) in spared], "weight_decay": 0.0},
    ]
