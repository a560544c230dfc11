"""One way to run a transformers model. Exported source gets a copy."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from ..request import ATTENTION, FIELD_NAMES


@dataclass(frozen=True)
class Run:
    """Runs a transformers model. Pickles hold its name, and lack the fields that have defaults."""

    path: str
    """The submodule to call."""
    method: str
    """What to call in place of `forward`, such as `get_image_features`."""
    input: str
    """The keyword of the input, such as `input_ids`."""
    options: dict[str, bool]
    masked: bool
    scores_last_token: bool = False
    embeds_sentence: bool = False
    unshuffled_patch: int = 0
    """The patch size of a masked autoencoder that hides no patches. Left alone, it would still shuffle them."""

    def __call__(
        self, model: Any, x: torch.Tensor, mask: torch.Tensor | None, others: Mapping[str, torch.Tensor] | None = None
    ) -> dict[str, Any]:
        target = model.get_submodule(self.path) if self.path else model
        inputs = {self.input: x, **(others or {})}
        if self.masked and mask is not None:
            inputs["attention_mask"] = mask
        if self.unshuffled_patch:
            patches = (x.shape[2] // self.unshuffled_patch) * (x.shape[3] // self.unshuffled_patch)
            inputs["noise"] = torch.arange(patches, device=x.device).expand(x.shape[0], -1)
        if self.method:
            embeds = getattr(target, self.method)(**inputs, **self.options)
            if not isinstance(embeds, torch.Tensor):
                embeds = embeds.pooler_output
            return {"embeds": embeds} if isinstance(embeds, torch.Tensor) else {}

        result = target(**inputs, **self.options)
        if self.scores_last_token:
            hidden = result[0]
            rows = torch.arange(hidden.shape[0], device=hidden.device)
            last = hidden[:, -1] if mask is None else hidden[rows, mask.sum(1) - 1]
            return {"logits": model.score(last)}
        outputs = self.by_name(result)
        if self.embeds_sentence:
            if mask is None:
                mask = torch.ones(x.shape, dtype=x.dtype, device=x.device)
            outputs["sentence"] = model.sentence(outputs["features"], mask)
        return outputs

    def by_name(self, result: Any) -> dict[str, Any]:
        if not isinstance(result, Mapping):
            return {"features": result if isinstance(result, torch.Tensor) else result[0]}
        tensors = {name: value for name, value in result.items() if isinstance(value, torch.Tensor)}
        outputs = {FIELD_NAMES.get(name) or name: tensor for name, tensor in tensors.items()}
        maps = result.get("attentions") or result.get("decoder_attentions") or ()
        for index in range(-len(maps), len(maps)):
            if isinstance(maps[index], torch.Tensor):
                outputs[f"{ATTENTION} {index}"] = maps[index]
        return outputs
