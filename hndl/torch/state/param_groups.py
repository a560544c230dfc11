"""Split a model's parameters into those that get weight decay and those that do not."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Any

from torch import nn

from ...errors import HNDLError
from ...values import brief

# What transformers and timm call the learnt tokens, positions and scales that they store with several axes.
_NO_DECAY = ("*bias*", "*token", "*tokens", "*pos_embed*", "*position_embeddings", "*gamma*", "*logit_scale")


def param_groups(model: nn.Module, weight_decay: float) -> list[dict[str, Any]]:
    if isinstance(weight_decay, bool) or not isinstance(weight_decay, numbers.Real) or not 0 <= weight_decay < math.inf:
        message = f"weight_decay must be a number, 0 or more, not {brief(weight_decay)}"
        raise HNDLError("E_ARGUMENT", message, help="write weight_decay=0.1")
    spared = {parameter for module in model.modules() for parameter in _without_decay(module)}
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return [
        {"params": [parameter for parameter in trained if parameter not in spared], "weight_decay": weight_decay},
        {"params": [parameter for parameter in trained if parameter in spared], "weight_decay": 0.0},
    ]


def _without_decay(module: nn.Module) -> Iterator[nn.Parameter]:
    list_patterns = getattr(module, "no_weight_decay", None)  # timm's convention
    if callable(list_patterns) and (patterns := tuple(list_patterns())):
        for name, parameter in module.named_parameters():
            if _matches(name, patterns):
                yield parameter
    is_norm = isinstance(module, nn.LayerNorm | nn.RMSNorm)
    for name, parameter in module.named_parameters(recurse=False):
        if parameter.dim() < 2 or is_norm or _matches(name, _NO_DECAY):
            yield parameter


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
