"""Keep a network's results the same when peft merges an adapter into it.

peft edits a layer's `weight`, trusting that the layer uses that very tensor as it is, and that no other layer does.
"""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.nn.utils import parametrize

from ..errors import HNDLError, HNDLWarning
from ..text import listing
from .freezing import in_eval_mode
from .state.slots import slots_of


def watch(module: Any, model: nn.Module) -> None:
    """If `module` is an adapter, route its merging through here."""
    if "base_layer" in module._modules and hasattr(module, "merged_adapters") and "merge" not in vars(module):
        module.merge = functools.partial(_merge, module, model)
        module.unmerge = functools.partial(_unmerge, module)


def _merge(adapter: Any, model: nn.Module, safe_merge: bool = False, adapter_names: list[str] | None = None) -> None:
    layer = adapter.get_base_layer()
    path = next((path for path, module in model.named_modules() if module is adapter), "the layer")
    path = path.removeprefix("nodes.n_")
    if _own(layer, "margins") or _own(layer, "channels_last"):  # later releases of peft cannot even attach one
        message = f"the adapter of {path} does not line up with it, as it is causal, channels_last or unevenly padded"
        raise HNDLError("E_RUNTIME", message, help="keep it unmerged, or move the layer to modules_to_save")
    # Once some adapters are merged peft runs no others, so only a merge of all must leave the results as they were.
    compared = _gain(layer) != 1 and adapter_names is None and not adapter.merged
    before = _response(adapter) if compared else None
    with torch.no_grad():
        _fold_parametrization(layer, path)
        _untie(layer, model, path)
    with _scaled(layer):
        type(adapter).merge(adapter, safe_merge=safe_merge, adapter_names=adapter_names)
    if before is None:
        return
    tolerance = 1e-2 if layer.weight.dtype.itemsize >= 4 else 1e-1
    if not (_response(adapter) - before).norm() <= tolerance * before.norm():
        _unmerge(adapter)
        message = f"merging would change what {path} computes: this kind of adapter overlooks an equalized layer's gain"
        raise HNDLError("E_RUNTIME", message, help="keep it unmerged, or use plain LoRA on that layer")


def _unmerge(adapter: Any) -> None:
    with _scaled(adapter.get_base_layer()):
        type(adapter).unmerge(adapter)


def _own(layer: nn.Module, setting: str) -> Any:
    return vars(layer).get(setting) if type(layer).__module__.startswith("hndl.") else None


def _gain(layer: nn.Module) -> float:
    """What an equalized layer multiplies its weight by on each call."""
    return _own(layer, "gain") or 1


@contextlib.contextmanager
def _scaled(layer: Any) -> Iterator[None]:
    """Show peft the weight that the layer computes with."""
    if (gain := _gain(layer)) != 1:
        layer.weight.data *= gain
    try:
        yield
    finally:
        if gain != 1:
            layer.weight.data /= gain


@torch.no_grad()
def _response(adapter: Any) -> torch.Tensor:
    weight = adapter.get_base_layer().weight
    given = torch.randn(8, weight.shape[1], generator=torch.Generator().manual_seed(0), device="cpu")
    with in_eval_mode(adapter):
        return adapter(given.to(weight)).float()


def _fold_parametrization(layer: Any, path: str) -> None:
    """The sum of a normalized weight and an adapter is not normalized, so the normalizing has to end."""
    if not parametrize.is_parametrized(layer, "weight"):
        return
    message = f"merging folds the normalization of {path} into its weight, so hndl.torch.save will refuse the model"
    warnings.warn(f"{message}; to keep it, leave the adapter unmerged", HNDLWarning, stacklevel=3)
    trains = any(parameter.requires_grad for parameter in layer.parametrizations.weight.parameters())
    # remove_parametrizations would take the property off a class that the layer's deep copies share.
    weight, layer.__class__ = layer.weight.clone(), type(layer).__base__
    del layer.parametrizations
    layer.weight = nn.Parameter(weight, trains)


def _untie(layer: Any, model: nn.Module, path: str) -> None:
    slots = slots_of(model.nodes).items()  # type: ignore[arg-type]
    for name, parameter in list(layer.named_parameters(recurse=False)):
        if others := [key for key, slot in slots if slot.tensor is parameter and slot.module is not layer]:
            shown = listing([key.removeprefix("n_").replace(".base_layer", "") for key in others], most=3)
            message = f"merging gives {path} a {name} of its own, since {shown} must not change with it"
            warnings.warn(f"{message}; to keep the tie, leave the adapter unmerged", HNDLWarning, stacklevel=3)
            setattr(layer, name, nn.Parameter(parameter.clone(), parameter.requires_grad))
