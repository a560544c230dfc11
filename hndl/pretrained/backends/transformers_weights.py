"""What a file lacks, or has to spare, for a transformers model."""

from __future__ import annotations

import inspect
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from ...text import listing
from ...tracing.meta import META
from ..optional_imports import need
from ..request import Request, refuse
from ..state_dicts.finding import misshapen
from .backend import Absent


def absent_before_loading(model: Any, header: Mapping[str, Sequence[int]]) -> Absent:
    """What loading a file with these shapes would leave random. `model` is on the meta device."""
    aliases: dict[int, set[str]] = {}
    for name, tensor in model.state_dict(keep_vars=True).items():
        aliases.setdefault(id(tensor), set()).add(name)
    try:
        # transformers has no public dry run. If a release moves these, the build's check still stands.
        mapping = need("transformers.conversion_mapping").get_model_conversion_mapping(model)
        settings = need("transformers.modeling_utils").LoadStateDictConfig(
            device_map={"": "meta"}, dtype=torch.float32, weight_mapping=mapping
        )
        stored = {name: torch.empty(shape, device=META) for name, shape in header.items()}
        loader = need("transformers.core_model_loading").convert_and_load_state_dict_in_model
        older = {"tp_plan": None} if "tp_plan" in inspect.signature(loader).parameters else {}
        report = loader(model=model, state_dict=stored, load_config=settings, **older)[0]
        model._adjust_missing_and_unexpected_keys(report)
        missing = [name for names in aliases.values() if names <= set(report.missing_keys) for name in names]
        return {} if report.conversion_errors else absent_of(model, missing, report.mismatched_keys)
    except Exception:
        return {}


def absent_of(model: nn.Module, missing: Collection[str], mismatched: Iterable[Any]) -> Absent:
    """Integer buffers hold positions and masks, which transformers computes."""
    state = model.state_dict(keep_vars=True) if missing else {}
    absent = {name: "" for name in sorted(missing) if name in state and state[name].is_floating_point()}
    return absent | {name: misshapen(stored, wanted) for name, stored, wanted in sorted(mismatched)}


def check_depth(model: Any, unexpected: Iterable[str], request: Request, checkpoint: str) -> None:
    """Other heads' tensors are rightly left over, but further layers of a stack mean a wrong configuration."""
    if any(re.search("layer|depth", key) for key in request.options):  # it was shortened on purpose
        return
    if not (numbered := [name for name in unexpected if re.search(r"\.\d+\.", name)]):
        return
    prefix = f"{model.base_model_prefix}."

    def pattern(name: str) -> str:
        return re.sub(r"\.\d+\.", ".N.", name.removeprefix(prefix))

    def layer(name: str) -> str:
        return re.sub(r"(\.\d+)\..*", r"\1", name.removeprefix(prefix))

    own = [name for name, _ in model.named_parameters()]
    patterns = set(map(pattern, own))
    layers = set(map(layer, own))
    if deeper := sorted(name for name in numbered if pattern(name) in patterns and layer(name) not in layers):
        message = f"{checkpoint} has weights for layers that its configuration lacks: {listing(deeper, most=3)}"
        raise refuse(message, "use the configuration that they were saved with; layer= stops early", "source")
