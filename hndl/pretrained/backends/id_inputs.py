"""Tell whether a provider's module reads token ids. It does not say, so it is shown numbers and watched."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from ...tracing.meta import META

_LOOKUPS = (F.embedding, F.embedding_bag, F.one_hot)
_SHAPES = ((2, 8), (2, 8, 8))


class _FloatLookup(Exception):
    """Floating-point numbers were used as ids."""


class _Watch(TorchFunctionMode):
    def __torch_function__(self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None) -> Any:
        if func in _LOOKUPS and args and args[0].is_floating_point():
            raise _FloatLookup
        return func(*args, **(kwargs or {}))


def reads_ids(model: nn.Module, run: Callable[..., object]) -> bool:
    """Whether a floating-point input reaches a table. A table of positions, as in a ViT, gets integers all the same."""
    for shape in _SHAPES:
        with contextlib.suppress(Exception), META, _Watch():  # the shape is only a guess
            try:
                run(model.eval(), torch.ones(shape), None)
            except _FloatLookup:
                return True
            return False
    return False


def embedding_rows(model: nn.Module) -> int | None:
    """The rows of the module's largest embedding table, if it has one."""
    tables = [module for module in model.modules() if isinstance(module, nn.Embedding | nn.EmbeddingBag)]
    return max((table.num_embeddings for table in tables), default=None)
