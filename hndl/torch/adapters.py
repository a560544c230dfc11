"""Keep a network's results the same when peft merges an adapter into it.

peft merges by adding to a layer's `weight`. That is silently wrong where the layer scales or normalizes the weight on
each call (`equalized`, `spectral_norm`), or shares it with another layer (`tie`). So HNDL wraps `merge` and `unmerge`
on each adapter instance inside a model. peft's classes, and the adapters of other models, are not touched.

The wrapping happens in `Model.named_modules`, because that is the only code of ours that is sure to run between
attaching an adapter and merging it:

- peft attaches an adapter with `setattr` on the layer's parent, which may be any library's module. Only a hook on
  every module in the process would see that.
- It has no hook for a merge, and the model may be neither called nor put in a mode before one.
- Both `merge_adapter` and `merge_and_unload` find the adapters by walking the modules.

Pickles of adapted models hold the names `_merge` and `_unmerge`, with their arguments.
"""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Iterator
from typing import Any, TypeAlias

import torch
from torch import nn
from torch.nn.utils import parametrize

from ..errors import HNDLError, HNDLWarning
from ..text import listing
from .freezing import in_eval_mode
from .state.slots import slots_of

Adapter: TypeAlias = Any
"""peft's `BaseTunerLayer`. HNDL does not depend on peft, so it cannot import the class."""

Layer: TypeAlias = Any
"""The module that an adapter wraps: anything with a `weight`."""


def take_over_merging(module: nn.Module, model: nn.Module) -> None:
    """If `module` is a peft adapter, make its `merge` and `unmerge` go through this file."""
    is_adapter = "base_layer" in module._modules and hasattr(module, "merged_adapters")
    if is_adapter and "merge" not in vars(module):
        adapter: Adapter = module
        adapter.merge = functools.partial(_merge, adapter, model)
        adapter.unmerge = functools.partial(_unmerge, adapter)


def _merge(
    adapter: Adapter, model: nn.Module, safe_merge: bool = False, adapter_names: list[str] | None = None
) -> None:
    layer = adapter.get_base_layer()
    path = _path_of(adapter, model)
    # peft 0.21 attaches an adapter to such a convolution. Later releases cannot.
    if _hndl_setting(layer, "margins") or _hndl_setting(layer, "channels_last"):
        message = f"the adapter of {path} cannot be merged: the convolution is causal, channels_last or unevenly padded"
        raise HNDLError("E_RUNTIME", message, help="keep it unmerged, or move the layer to modules_to_save")

    # Once some adapters are merged peft runs no others, so only a merge of all must leave the results as they were.
    merges_all = adapter_names is None and not adapter.merged
    before = None
    if merges_all and _gain(layer) != 1:
        before = _sample_output(adapter)

    with torch.no_grad():
        _fold_parametrization(layer, path)
        _untie(layer, model, path)
    with _gain_applied(layer):
        type(adapter).merge(adapter, safe_merge=safe_merge, adapter_names=adapter_names)

    if before is not None and not _still_gives(adapter, before):
        _unmerge(adapter)
        message = f"merging would change what {path} computes: this kind of adapter ignores an equalized layer's gain"
        raise HNDLError("E_RUNTIME", message, help="keep it unmerged, or use plain LoRA on that layer")


def _unmerge(adapter: Adapter) -> None:
    with _gain_applied(adapter.get_base_layer()):
        type(adapter).unmerge(adapter)


def _path_of(adapter: Adapter, model: nn.Module) -> str:
    """The adapter's place as a config would write it, such as `block0.q_proj`."""
    for path, module in model.named_modules():
        if module is adapter:
            return path.removeprefix("nodes.n_")
    return "the layer"


def _hndl_setting(layer: Layer, name: str) -> Any:
    """An attribute of one of HNDL's own layers. In another library's layer, the same name may mean something else."""
    if type(layer).__module__.startswith("hndl."):
        return vars(layer).get(name)
    return None


def _gain(layer: Layer) -> float:
    """What an equalized layer multiplies its weight by on each call, and 1 for any other layer."""
    return _hndl_setting(layer, "gain") or 1


@contextlib.contextmanager
def _gain_applied(layer: Layer) -> Iterator[None]:
    """Inside, `layer.weight` is the weight that the layer computes with, which is what peft assumes."""
    gain = _gain(layer)
    if gain == 1:
        yield
        return
    layer.weight.data *= gain
    try:
        yield
    finally:
        layer.weight.data /= gain


@torch.no_grad()
def _sample_output(adapter: Adapter) -> torch.Tensor:
    """What an adapted linear layer gives for a fixed random input."""
    weight = adapter.get_base_layer().weight
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(8, weight.shape[1], generator=generator, device="cpu")
    with in_eval_mode(adapter):
        return adapter(x.to(weight)).float()


def _still_gives(adapter: Adapter, expected: torch.Tensor) -> bool:
    is_half_precision = adapter.get_base_layer().weight.dtype.itemsize < 4
    tolerance = 1e-1 if is_half_precision else 1e-2
    difference = _sample_output(adapter) - expected
    return bool(difference.norm() <= tolerance * expected.norm())


def _fold_parametrization(layer: Layer, path: str) -> None:
    """Replace a normalized weight by its present value. Otherwise the merged adapter would be normalized too."""
    if not parametrize.is_parametrized(layer, "weight"):
        return
    message = f"merging folds the normalization of {path} into its weight, so hndl.torch.save will refuse the model"
    warnings.warn(f"{message}; to keep it, leave the adapter unmerged", HNDLWarning, stacklevel=3)
    requires_grad = any(parameter.requires_grad for parameter in layer.parametrizations.weight.parameters())
    weight = layer.weight.clone()
    # `remove_parametrizations` would delete the property from a class that the layer's deep copies share.
    layer.__class__ = type(layer).__base__
    del layer.parametrizations
    layer.weight = nn.Parameter(weight, requires_grad)


def _untie(layer: Layer, model: nn.Module, path: str) -> None:
    """Give the layer a copy of each parameter that it shares, so that the merge changes no other layer."""
    slots = slots_of(model.get_submodule("nodes"))
    for name, parameter in list(layer.named_parameters(recurse=False)):
        others = [key for key, slot in slots.items() if slot.tensor is parameter and slot.module is not layer]
        if not others:
            continue
        shown = listing([key.removeprefix("n_").replace(".base_layer", "") for key in others], most=3)
        message = f"merging gives {path} a {name} of its own, since {shown} must not change with it"
        warnings.warn(f"{message}; to keep the tie, leave the adapter unmerged", HNDLWarning, stacklevel=3)
        setattr(layer, name, nn.Parameter(parameter.clone(), parameter.requires_grad))
