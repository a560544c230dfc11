"""What state a module holds, as plain data that can be cached and reasoned about without the module."""

from __future__ import annotations

import contextlib
import functools
import math
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import nn

from ...caching import cached_property
from ...isolation.randomness import own_randomness
from ...operator.declaration import Operator
from ...plan.to_graph import operator_of
from ...registry import USER_LAYER, Registry, without_supplied
from ...solver import Node
from ...tracing.meta import META, Uninitialized, meta_copy
from ...values import FrozenDict
from .construct import cast, construct
from .slots import slots_of

_PARAMETRIZED = re.compile(r"parametrizations\.([^.]+)\.original$")


class Entry(NamedTuple):
    """One parameter. `names` are its keys in the module, several if the module shares it."""

    names: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: torch.dtype
    requires_grad: bool
    reached: bool
    """Whether the node's output depends on it."""
    outside: int = 0
    """The `id` of a parameter that the constructor takes from the user rather than makes, so that nodes share it."""
    is_new: bool = False
    """Whether it was added to a checkpoint, as an adapter is, and so trains although the rest is frozen."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Inventory:
    paths: Mapping[str, Entry]
    """By the paths that `init`, `trainable` and `tie` use."""
    buffer_bytes: int
    outside: tuple[nn.Parameter, ...] = ()
    """The user's own parameters among them, held so that no other object gets their ids."""

    @cached_property
    def entries(self) -> list[Entry]:
        return list(dict.fromkeys(self.paths.values()))


def inventory_of(module: nn.Module, outside: Mapping[str, nn.Parameter] = FrozenDict()) -> Inventory:
    """List a module's state. `outside` has the user's own parameters that it stands for, by name.

    A wrapper may set `parameter_root` to the attribute that paths start from (or to several, of which the first that
    fits counts). It may define `unused_parameters()` to name parameters that its output never depends on, and
    `new_parameters()` to name those that it has added to a checkpoint.
    """
    roots = getattr(module, "parameter_root", ())
    if isinstance(roots, str):
        roots = [roots]
    unused = _listed(module, "unused_parameters")
    new = _listed(module, "new_parameters")
    names_of: dict[nn.Parameter, list[str]] = {}
    for name, parameter in module.named_parameters(remove_duplicate=False):
        names_of.setdefault(parameter, []).append(name)

    paths = {}
    for parameter, names in names_of.items():
        entry = Entry(
            names=tuple(names),
            shape=tuple(parameter.shape),
            dtype=parameter.dtype,
            requires_grad=parameter.requires_grad,
            reached=unused.isdisjoint(names),
            is_new=names[0] in new,
            outside=id(outside[names[0]]) if names[0] in outside else 0,
        )
        for name in names:
            paths[_path_in_configs(name, roots)] = entry
    buffer_bytes = sum(buffer.numel() * buffer.element_size() for buffer in module.buffers())
    return Inventory(paths, buffer_bytes, tuple(outside.values()))


def _listed(module: nn.Module, method: str) -> set[str]:
    return set(getattr(module, method)()) if hasattr(module, method) else set()


def _path_in_configs(name: str, roots: Sequence[str]) -> str:
    """A parameter's name without the wrapper's root, and with `weight` for `parametrizations.weight.original`."""
    for root in roots:
        if name.startswith(f"{root}."):
            name = name.removeprefix(f"{root}.")
            break
    return _PARAMETRIZED.sub(r"\1", name)


@dataclass(slots=True)
class Recipe:
    """All that decides a node's module. Layers that are alike share one recipe, and so one measurement."""

    operator: Operator
    dtype: str
    key: Hashable
    node: Node
    registry: Registry

    @classmethod
    def of(cls, node: Node, dtype: str, registry: Registry) -> Recipe:
        operator = operator_of(node, registry)
        if registry.supplied and node.identity != USER_LAYER:
            registry = without_supplied(registry)
        providers = FrozenDict(registry.providers) if "registry" in operator.injected else None
        key = (operator, dtype, node.args, node.input_shapes, node.output_shapes, providers)
        return cls(operator, dtype, key, node, registry)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Recipe) and self.key == other.key

    @property
    def is_pure(self) -> bool:
        return self.operator.capabilities.pure

    @property
    def holds_users_code(self) -> bool:
        """Then no cache may keep it: the code can change, and a module's weights must be freed with the module."""
        return bool(self.registry.supplied)

    def keeping_random_state(self) -> contextlib.AbstractContextManager[object]:
        """For running the module on the meta device, where a pure operator draws no random numbers."""
        return contextlib.nullcontext() if self.is_pure else own_randomness()

    def on_meta(self) -> nn.Module:
        """A new module on the meta device, in the plan's dtype."""
        return self.ready(self.construct())

    def construct(self) -> nn.Module:
        with Uninitialized() if self.is_pure else own_randomness():
            return construct(self.node, self.operator, META, self.dtype, self.registry)

    def ready(self, module: nn.Module) -> nn.Module:
        """What `construct` gave, safe to measure. It may hold a module of the user's, which must stay as it is."""
        if not self.is_pure and not all(slot.tensor.is_meta for slot in slots_of(module).values()):
            module = meta_copy(module)
        cast(module, self.operator, self.dtype)
        return module


_recent = functools.lru_cache(maxsize=64)(Recipe.on_meta)


def specimen(recipe: Recipe) -> nn.Module:
    """A module to look at but not to keep. A new layer's state is listed and its MACs counted on the same one."""
    return _recent(recipe) if recipe.is_pure else recipe.on_meta()


def planned_inventory(recipe: Recipe) -> Inventory:
    """The state that a node's module will have."""
    return _inventory(recipe) if recipe.holds_users_code else _remembered_inventory(recipe)


def _inventory(recipe: Recipe) -> Inventory:
    if recipe.is_pure:
        return inventory_of(specimen(recipe))
    module = recipe.construct()
    outside = {name: parameter for name, parameter in module.named_parameters() if not parameter.is_meta}
    if outside:  # a constructor may also make its own on a device that it names, but never the same one twice
        again = dict(recipe.construct().named_parameters())
        outside = {name: parameter for name, parameter in outside.items() if again.get(name) is parameter}
    return inventory_of(recipe.ready(module), outside)


_remembered_inventory = functools.lru_cache(maxsize=16_384)(_inventory)
