"""The modules that sentence-transformers puts after a transformer. Exported source gets a copy of them.

Its own classes are not used, since importing them takes seconds and their pooling reads values.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
"""How older files name the ways to pool, in the order in which their results are joined."""


class SentencePooling(nn.Module):
    def __init__(self, settings: Mapping[str, Any], skipped_tokens: int) -> None:
        super().__init__()
        modes = settings.get("pooling_mode") or [mode for flag, mode in _POOLING_FLAGS.items() if settings.get(flag)]
        self.modes = (modes,) if isinstance(modes, str) else tuple(modes or ["mean"])
        self.skipped_tokens = skipped_tokens
        if unknown := set(self.modes) - set(_POOLING_FLAGS.values()):
            raise ValueError(f"there is no pooling called {unknown.pop()}")

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """Any padding is at the end."""
        positions = torch.arange(1, tokens.shape[1] + 1, device=tokens.device)
        counted = (mask != 0) & (positions > self.skipped_tokens)
        pooled = [self.pool(mode, tokens.float(), counted[..., None], positions[:, None]) for mode in self.modes]
        return torch.cat(pooled, -1).to(tokens.dtype)

    def pool(self, mode: str, tokens: torch.Tensor, counted: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        if mode == "max":
            return tokens.masked_fill(~counted, -torch.inf).amax(1)
        if mode == "cls":
            weights = counted & (positions == self.skipped_tokens + 1)
        elif mode == "lasttoken":
            weights = counted & (positions == (counted * positions).amax(1, keepdim=True))
        elif mode == "weightedmean":
            weights = counted * positions
        else:
            weights = counted
        total = weights.float().sum(1).clamp(min=1e-9)
        return (tokens * weights).sum(1) / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)

    def extra_repr(self) -> str:
        return ", ".join(self.modes)


class SentenceDense(nn.Module):
    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__()
        sizes = settings["in_features"], settings["out_features"]
        self.linear = nn.Linear(*sizes, bias=settings.get("bias", True))
        self.residual: nn.Module | None = None
        if settings.get("use_residual"):
            self.residual = nn.Identity() if sizes[0] == sizes[1] else nn.Linear(*sizes, bias=False)
        name = settings.get("activation_function", "torch.nn.Tanh")
        activation = getattr(nn, name.rpartition(".")[2], None) if name.startswith("torch.nn.") else None
        if not isinstance(activation, type) or not issubclass(activation, nn.Module):
            raise ValueError(f"the activation {name} is not one of torch.nn")
        self.activation_function = activation()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        result = self.activation_function(self.linear(x))
        return result if self.residual is None else result + self.residual(x)


class SentenceLayerNorm(nn.Module):
    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(settings["dimension"])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.norm(x)


class SentenceNormalize(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return F.normalize(x, dim=-1)


class SentenceHead(nn.ModuleList):
    """From the tokens' vectors to the text's. `modules` are as `SentenceSettings` lists them."""

    def __init__(self, modules: Sequence[Mapping[str, Any]], skipped_tokens: int, truncate_dim: int | None) -> None:
        super().__init__()
        self.truncate_dim = truncate_dim
        for module in modules:
            kind = module["kind"]
            settings = module["settings"]
            names = {settings.get("module_input_name"), settings.get("module_output_name")}
            if names - {None, "sentence_embedding"} or (kind == "Pooling") != (len(self) == 0):
                raise ValueError(f"its {kind} does not work on the pooled vector")
            if kind == "Pooling":
                self.append(SentencePooling(settings, skipped_tokens))
            elif kind == "Dense":
                self.append(SentenceDense(settings))
            elif kind == "LayerNorm":
                self.append(SentenceLayerNorm(settings))
            elif kind == "Dropout":
                self.append(nn.Dropout(settings.get("dropout", 0.2)))
            else:
                self.append(SentenceNormalize())

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        pooling, *others = self
        vector = pooling(tokens, mask)
        for module in others:
            vector = module(vector)
        return vector[:, : self.truncate_dim]


def add_sentence_head(model: nn.Module, settings: Mapping[str, Any], dtype: torch.dtype, *weights: Any) -> nn.Module:
    """`weights` are the state dicts of the modules that have some. For `None`, the values are to be set later."""
    head = SentenceHead(**settings)
    holders = [module for module in head if isinstance(module, SentenceDense | SentenceLayerNorm)]
    for module, state in zip(holders, weights):
        if state is not None:
            module.load_state_dict(state)
    model.add_module("sentence", head.to(dtype).eval())
    return model
