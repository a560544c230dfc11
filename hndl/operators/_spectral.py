"""Spectral normalisation, on a module that can still be pickled, sharded and recomputed."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import Arg

SPECTRAL_NORM = Arg(
    bool,
    False,
    positional=False,
    help="Keep the weight's gain near 1, as a GAN's discriminator needs. Each training pass refines the estimate.",
)


class SpectralNorm(nn.Module):
    """Takes over from PyTorch's parametrization, with the same state and results.

    That one assigns to itself, which a compiler cannot follow inside a recomputed stretch, and needs its vectors in
    the weight's dtype, which FSDP's mixed precision does not give them.
    """

    _u: torch.Tensor
    _v: torch.Tensor

    def __init__(self, original: Any) -> None:
        super().__init__()
        self.dim = original.dim
        self.eps = original.eps
        for name, vector in original.named_buffers():
            self.register_buffer(name, vector)

    def forward(self, weight: torch.Tensor) -> torch.Tensor:
        matrix = weight.movedim(self.dim, 0).flatten(1).to(self._u.dtype)
        if self.training:  # one step of power iteration
            with torch.no_grad():
                self._u.copy_(F.normalize(matrix.mv(self._v), dim=0, eps=self.eps))
                self._v.copy_(F.normalize(matrix.T.mv(self._u), dim=0, eps=self.eps))
        # Copies, since another pass may move the vectors on before this one's gradient is taken.
        return weight / self._u.clone().dot(matrix.mv(self._v.clone()))

    def right_inverse(self, weight: torch.Tensor) -> torch.Tensor:
        return weight


def apply_spectral_norm(module: nn.Module) -> None:
    steps: Any = nn.utils.parametrizations.spectral_norm(module).get_submodule("parametrizations.weight")
    steps[0] = SpectralNorm(steps[0])
    _allow_pickling(module)


def _allow_pickling(module: nn.Module) -> None:
    """Parametrizing gives a module a class of its own, which pickle cannot find, so say how to make it again."""

    def reduce(self: nn.Module, protocol: int) -> tuple[object, ...]:
        return _blank, (type(self).__base__,), vars(self)

    type(module).__reduce_ex__ = reduce  # type: ignore[method-assign, assignment]


def _blank(cls: type[nn.Module]) -> nn.Module:
    module = cls.__new__(cls)
    nn.Module.__init__(module)
    module.weight = nn.Parameter(torch.empty(0))
    nn.utils.parametrize.register_parametrization(module, "weight", nn.Identity())
    _allow_pickling(module)
    return module
