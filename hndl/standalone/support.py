"""Small helpers that an exported file gets a copy of when it needs them. HNDL itself does not run them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch


class NetworkError(ValueError):
    def __init__(self, code: str, message: str, help: str = "") -> None:
        super().__init__(code, f"{message}; {help}" if help else message)

    def __str__(self) -> str:
        return ": ".join(self.args)


class LeftOut:
    """Stands for a part that this network's options do not use."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(f"this file has no {type(self).__name__}; set the option in the config, and export")


def refuse_additive_mask(mask: torch.Tensor) -> None:
    """Here nonzero marks a real token, so a mask of 0 and -inf would be read the wrong way round."""
    readable = type(mask) is torch.Tensor and not (mask.is_meta or torch.compiler.is_compiling())
    if readable and not (mask >= 0).all():
        raise ValueError("the mask looks additive; convert it with (mask == 0).to(mask.dtype)")


@torch.no_grad()
def initialize_in_float32(scheme: Callable[..., Any], parameter: torch.Tensor, **keywords: Any) -> None:
    parameter.copy_(scheme(parameter.float(), **keywords))
