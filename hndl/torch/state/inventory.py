"""What state a module holds, as plain data that can be cached and reasoned about without the module."""

from __future__ import annotations

import contextlib
import functools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import nn

from ...isolation.randomness import own_randomness
from ...operator.declaration import Operator
from ...plan.to_graph import operator_of
from ...registry import Registry
from ...solver import Node
from ...tracing.meta import meta_copy
from ...values import FrozenDict
from .construct import META, cast, construct
from .slots import slots_of

_PARAMETRIZED = re.compile(r"parametrizations\.([^.]+)\.original$")


class Entry(NamedTuple):
    """One parameter. `names` are its keys in the module, several if the module shares it."""

    names: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: torch.dtype
    requires_grad: bool
    reached: bool
    outside: int = 0
    """The `id` of a parameter that the constructor takes from the user rather than makes, so that nodes share it."""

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

    @functools.cached_property
    def entries(self) -> list[Entry]:
        return list(dict.fromkeys(self.paths.values()))


def inventory_of(module: nn.Module, outside: Mapping[str, nn.Parameter] = FrozenDict()) -> Inventory:
    """List a module's state. `outside` has the user's own parameters that it stands for, by name.

    A wrapper may set `parameter_root` to the attribute that paths start from (or to several, of which the first that
    fits counts), and define `unused_parameters()` to name parameters that its output never depends on.
    """
    roots = getattr(module, "parameter_root", ())
    start = re.compile("|".join(rf"^{re.escape(root)}\." for root in ([roots] if isinstance(roots, str) else roots)))
    unused = set(getattr(module, "unused_parameters", tuple)())
    shared: dict[int, tuple[nn.Parameter, list[str]]] = {}
    for name, parameter in module.named_parameters(remove_duplicate=False):
        shared.setdefault(id(parameter), (parameter, []))[1].append(name)
    paths = {}
    for parameter, names in shared.values():
        entry = Entry(
            names=tuple(names),
            shape=tuple(parameter.shape),
            dtype=parameter.dtype,
            requires_grad=parameter.requires_grad,
            reached=unused.isdisjoint(names),
            outside=id(outside[names[0]]) if names[0] in outside else 0,
        )
        paths.update({_PARAMETRIZED.sub(r"\1", start.sub("", name)): entry for name in names})
    buffer_bytes = sum(buffer.numel() * buffer.element_size() for buffer in module.buffers())
    return Inventory(paths, buffer_bytes, tuple(outside.values()))


@dataclass(slots=True)
class Recipe:
    """All that decides a node's module. Layers that are alike share one recipe, and so one measurement."""

    operator: Operator
    dtype: str
    key: tuple[Any, ...]
    node: Node
    registry: Registry

    @classmethod
    def of(cls, node: Node, dtype: str, registry: Registry) -> Recipe:
        operator = operator_of(node, registry)
        host = FrozenDict(registry.providers) if "registry" in operator.injected else None
        return cls(
            operator, dtype, (operator, dtype, node.args, node.input_shapes, node.output_shapes, host), node, registry
        )

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Recipe) and self.key == other.key

    @property
    def plain(self) -> bool:
        """Whether the module is all HNDL's own code, with no library's or host's in it."""
        return self.operator.builtin and not self.operator.traced

    def apart(self) -> contextlib.AbstractContextManager[Any]:
        """Keeps the random state while the module is made or run on the meta device, where a plain one draws none."""
        return contextlib.nullcontext() if self.plain else own_randomness()

    def on_meta(self) -> nn.Module:
        return self.ready(self.construct())

    def construct(self) -> nn.Module:
        with self.apart():
            return construct(self.node, self.operator, META, self.dtype, self.registry)

    def ready(self, module: nn.Module) -> nn.Module:
        """What `construct` gave, safe to measure. It may hold a module of the user's, which must stay as it is."""
        if not self.operator.builtin and not all(slot.tensor.is_meta for slot in slots_of(module).values()):
            module = meta_copy(module)
        cast(module, self.operator, self.dtype)
        return module


_recent = functools.lru_cache(maxsize=64)(Recipe.on_meta)


def specimen(recipe: Recipe) -> nn.Module:
    """A module to look at but not to keep. A new layer's state is listed and its MACs counted on the same one."""
    return _recent(recipe) if recipe.plain else recipe.on_meta()


@functools.lru_cache(maxsize=16_384)
def planned_inventory(recipe: Recipe) -> Inventory:
    if recipe.operator.builtin:
        return inventory_of(specimen(recipe))
    module = recipe.construct()
    outside = {name: parameter for name, parameter in module.named_parameters() if not parameter.is_meta}
    if outside:  # a constructor may also make its own on a device that it names, but never the same one twice
        again = dict(recipe.construct().named_parameters())
        outside = {name: parameter for name, parameter in outside.items() if again.get(name) is parameter}
    return inventory_of(recipe.ready(module), outside)
