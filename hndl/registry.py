"""What configs may name: operators, and the providers and readouts of local checkpoints."""

from __future__ import annotations

import copy
import functools
import importlib
import importlib.metadata
import pkgutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .deferral import LOADING_PYTORCH, before_slow_work, is_loaded
from .errors import HNDLError
from .operator.declaration import Operator, declaration_of
from .operator.decorator import ModuleClass, operator
from .text import did_you_mean
from .values import FrozenDict

# Only these built-ins are reserved words. One added later must not break a config that uses its alias for a variable,
# a block or a custom operator, so this list never grows.
RESERVED = frozenset(
    """adaln_zero adaptive_avg_pool adaptive_norm add attention avg_pool avg_pool1d batch_norm broadcast_add
    broadcast_mul cast chunk clamp cls_token concat constant conv conv1d conv3d coordinate_grid cross_attention deconv
    deconv1d drop_path dropout dy_tanh elu embedding feed_forward flatten fourier_features gated_delta_attention
    gather_token gelu global_avg_pool grid_sample grn group_norm gru hardswish hopfield identity instance_norm
    joint_attention l2_norm latent_attention layer_norm leaky_relu learned_scale linear lstm mamba2 matmul max_pool
    max_pool1d mean mish moe mul normalize pad patch_embed permute pixel_shuffle pool_tokens pos_embed pretrained
    quick_gelu relu resblock reshape resize rms_norm rope scale sigmoid silu sinusoidal_embed snake softmax softplus
    spatial_attention split sub sum swiglu tanh transformer_block transpose upsample where""".split()  # noqa: SIM905
)

BUILTIN_PREFIX = "hndl."
"""The identity of each later built-in is this and its alias, so a saved plan never takes it for a user's namesake."""
USER_LAYER = "hndl.user_layer"
"""The identity of the nodes that run the user's own code. Their `op` is the name that it was passed in under."""
_UNLISTED = frozenset(["user_layer"])
"""Built-ins that only HNDL itself calls."""


@dataclass(frozen=True, eq=False)
class Provider:
    """Host code that builds an architecture for a `.pth` file, and the named ways to read a tensor from it."""

    build: Callable[[], Any]
    readouts: Mapping[str, Callable[[Any, Any], Any]]


class Era:
    """The time between two redefinitions in a registry. A plan remembers the one that it was resolved in."""

    registry: Registry | None = None
    """A copy of the registry as it was when the era ended."""


class Registry:
    """The operators and providers that a config may use. Registries share nothing with each other.

    >>> "conv" in Registry.builtins(), "conv" in Registry()
    (True, False)
    """

    _successor: Registry | None = None
    """In a copy that an era kept, the registry that it is a copy of."""

    supplied: Mapping[str, Any] = FrozenDict()
    """In the copy that a plan keeps: the modules, functions and networks that were passed in as constants."""

    def __init__(self) -> None:
        self._builtins: frozenset[str] = frozenset()
        self._operators: dict[str, Operator] = {}
        self._providers: dict[str, Provider] = {}

    @classmethod
    def builtins(cls, *, plugins: bool = False) -> Registry:
        """A new registry with the built-in operators, and with `plugins` those of installed packages too."""
        registry = cls()
        registry._builtins = _builtin_aliases() - _UNLISTED
        if plugins:
            registry.load_plugins()
        return registry

    @property
    def aliases(self) -> tuple[str, ...]:
        return tuple(sorted(self._builtins | self._operators.keys()))

    def __contains__(self, alias: object) -> bool:
        return alias in self._operators or alias in self._builtins

    def __iter__(self) -> Iterator[str]:
        return iter(self.aliases)

    def __getitem__(self, alias: str) -> Operator:
        if (found := self.get(alias)) is None:
            remedy = did_you_mean(str(alias), self.aliases, "operators")
            raise HNDLError("E_OPERATOR", f"there is no operator called {alias}", help=remedy)
        return found

    def get(self, alias: str) -> Operator | None:
        return self._operators.get(alias) or (load_builtin(alias) if alias in self._builtins else None)

    @staticmethod
    def is_builtin(operator: Operator) -> bool:
        """Whether an operator came with HNDL. For what an operator can do, read its `capabilities` instead.

        >>> registry = Registry.builtins()
        >>> registry.is_builtin(registry["conv"])
        True
        """
        if operator.alias not in _builtin_aliases():
            return False
        # Compare the classes, because unpickling a registry copies its declarations.
        return operator.module is load_builtin(operator.alias).module

    def is_custom(self, alias: str) -> bool:
        """Whether the user added an operator with this alias."""
        return alias in self._operators

    def reserves(self, name: str) -> bool:
        """Whether `name` is an alias that a config cannot use for anything else."""
        return name in self._operators or (name in self._builtins and name in RESERVED)

    def operator(self, alias: str, **fields: Any) -> Callable[[ModuleClass], ModuleClass]:
        """Declare an operator, with the fields of `hndl.operator`, and add it here."""
        declare = operator(alias, **fields)
        return lambda cls: self.add(declare(cls))

    def add(self, cls: ModuleClass) -> ModuleClass:
        """Add a class declared with `hndl.operator`. From a notebook cell, this replaces an earlier definition."""
        declared = declaration_of(cls)
        if declared is None:
            raise _refuse(f"{getattr(cls, '__name__', cls)} has no declaration", "decorate it with @hndl.operator(...)")
        alias = declared.alias
        identity = declared.identity
        if alias in self._builtins and alias in RESERVED:
            raise _refuse(f"{alias} is a built-in operator", f"choose another alias, such as my_{alias}")
        if alias in self._operators and not _called_interactively():
            raise _refuse(f"the operator {alias} is already registered", "choose another alias, or a new Registry")
        twins = [other for other in self._operators.values() if other.identity == identity and other.alias != alias]
        if twins or (identity in self._builtins and identity in RESERVED):
            raise _refuse(f"the identity {identity} is already taken", f'write identity="yourpackage.{alias}"')
        if alias in self:
            self._end_era()
        self._operators[alias] = declared
        return cls

    def load_plugins(self) -> None:
        """Import the `hndl.operators` entry points: each is a declared class, or a function that takes the registry."""
        for entry in importlib.metadata.entry_points(group="hndl.operators"):
            try:
                plugin = entry.load()
                if isinstance(plugin, type):
                    self.add(plugin)
                else:
                    plugin(self)
            except Exception as error:
                message = f"the plug-in {entry.name} ({entry.value}) failed: {error}"
                raise _refuse(message, "repair or uninstall the package that provides it") from error

    @property
    def providers(self) -> Mapping[str, Provider]:
        return FrozenDict(self._providers)

    def pretrained_provider(
        self, name: str, build: Callable[[], Any], readouts: Mapping[str, Callable[[Any, Any], Any]] | None = None
    ) -> None:
        """Register `build()`, which returns the `nn.Module` that `pretrained(..., provider=name)` loads into."""
        _check_entry("provider", name, build, self._providers, "a function or class that takes no arguments")
        if hasattr(build, "state_dict") and not isinstance(build, type):
            raise _refuse(f"the provider {name} is a model", "pass its class, or a function that builds a new one")
        for readout, function in (readouts or {}).items():
            _check_entry("readout", readout, function, {}, "a function of (model, x)")
        if name in self._providers:
            self._end_era()
        self._providers[name] = Provider(build, FrozenDict(readouts or {}))

    def pretrained_readout(self, provider: str, name: str, readout: Callable[[Any, Any], Any]) -> None:
        """Add `readout(model, x)` to a provider, for `pretrained(..., readout=name)`."""
        old = self._provider(provider)
        _check_entry("readout", name, readout, old.readouts, "a function of (model, x)")
        if name in old.readouts:
            self._end_era()
        self._providers[provider] = Provider(old.build, FrozenDict({**old.readouts, name: readout}))

    def pretrained_readouts(self, provider: str) -> tuple[str, ...]:
        """The names of a provider's readouts."""
        return tuple(sorted(self._provider(provider).readouts))

    def _provider(self, name: str) -> Provider:
        if name not in self._providers:
            raise _refuse(f"there is no provider called {name}", did_you_mean(str(name), self._providers, "providers"))
        return self._providers[name]

    def _end_era(self) -> None:
        """Call before a definition is replaced, so that the plans which were resolved with it can keep it."""
        if era := vars(self).pop("_era", None):
            era.registry = copy_of(self)
            era.registry._successor = self

    def __repr__(self) -> str:
        return f"<Registry: {len(self.aliases)} operators, {len(self._providers)} providers>"


def with_identity(registry: Registry, identity: str, alias: str) -> Operator | None:
    """The operator that has this identity. `alias` is what it was last called, and so the first place to look."""
    operator = registry.get(alias)
    if not identity or (operator and operator.identity == identity):  # a call that is wrong has no identity
        return operator
    # A user's operator may hide a built-in that `a / b` or `h[:, 0]` still stands for.
    own_alias = identity.removeprefix(BUILTIN_PREFIX)
    if own_alias != identity and own_alias in _builtin_aliases() and load_builtin(own_alias).identity == identity:
        return load_builtin(own_alias)
    return next((registry[alias] for alias in registry if registry[alias].identity == identity), None)


def era_of(registry: Registry) -> Era:
    """The registry's current era. It is made on first use, since a pickled registry may have none."""
    return vars(registry).setdefault("_era", Era())


def copy_of(registry: Registry) -> Registry:
    copied = copy.copy(registry)
    copied._operators = dict(registry._operators)
    copied._providers = dict(registry._providers)
    vars(copied).pop("_era", None)
    return copied


def with_supplied(registry: Registry, supplied: Mapping[str, Any], others: Iterable[Registry] = ()) -> Registry:
    """A copy that also has these constants, and all that the supplied networks' own registries define."""
    copied = copy_of(registry)
    copied._successor = in_use(registry)
    inherited = dict(registry.supplied)
    for other in others:
        _merge("operator", copied._operators, other._operators)
        _merge("provider", copied._providers, other._providers)
        for name, item in other.supplied.items():
            if not hasattr(item, "code"):  # a network, whose nodes the plan has by now
                continue
            if getattr(supplied.get(name, inherited.setdefault(name, item)), "code", None) is not item.code:
                raise _refuse(f"a supplied network was made with another {name}", "pass one of them under a new name")
    copied.supplied = FrozenDict({**inherited, **supplied})
    return copied


def keeping_supplied(earlier: Registry, registry: Registry) -> Registry:
    """For a plan that is given another registry, and still needs the constants that it was resolved with."""
    return with_supplied(registry, earlier.supplied) if earlier.supplied else registry


def without_supplied(registry: Registry) -> Registry:
    copied = copy.copy(registry)
    copied.supplied = FrozenDict()
    vars(copied).pop("_era", None)
    return copied


def _merge(kind: str, own: dict[str, Any], theirs: Mapping[str, Any]) -> None:
    for name, definition in theirs.items():
        if own.setdefault(name, definition) is not definition:
            raise _refuse(f"a supplied network was made with another {kind} {name}", "make both with one registry")


def in_use(registry: Registry) -> Registry:
    """The registry that the user holds, where a plan has kept a copy with earlier definitions."""
    return registry._successor or registry


def registry_or_default(registry: object) -> Registry:
    if registry is None:
        return Registry.builtins()
    if not isinstance(registry, Registry):
        message = f"the registry is a {type(registry).__name__}, not a Registry"
        raise _refuse(message, "make one with Registry.builtins()")
    return registry


def _refuse(message: str, remedy: str) -> HNDLError:
    return HNDLError("E_REGISTRY", message, help=remedy)


def _check_entry(kind: str, name: object, function: object, taken: Mapping[str, Any], expected: str) -> None:
    if not isinstance(name, str) or not name:
        raise _refuse(f"a {kind} needs a name, not {name!r}", "pass a non-empty string")
    if not callable(function):
        raise _refuse(f"the {kind} {name} cannot be called", f"pass {expected}")
    if name in taken and not _called_interactively():
        raise _refuse(f"the {kind} {name} is already registered", "choose another name, or a new Registry")


def _called_interactively() -> bool:
    """Whether the caller is a notebook cell or a prompt, where running a definition again is normal.

    Only the caller's frame tells. That the process has a kernel does not: two libraries that claim one alias must
    get an error there too. Nor does the class's module: a cell may add a class that it has imported.
    """
    frame: Any = sys._getframe()
    while frame.f_back and frame.f_globals is globals():
        frame = frame.f_back
    return frame.f_globals.get("__name__") == "__main__" and "__file__" not in frame.f_globals


@functools.cache
def _builtin_aliases() -> frozenset[str]:
    files = pkgutil.iter_modules([str(Path(__file__).with_name("operators"))])
    return frozenset(file.name for file in files if not file.name.startswith("_"))


@functools.cache
def load_builtin(alias: str) -> Operator:
    """Built-ins are found by file name and loaded like plug-ins, so that listing them does not import PyTorch."""
    if not is_loaded("torch"):
        before_slow_work(LOADING_PYTORCH)
    try:
        module = importlib.import_module(f"{__package__}.operators.{alias}")
    except HNDLError:
        raise
    except Exception as error:
        message = f"hndl/operators/{alias}.py cannot be imported: {type(error).__name__}: {error}"
        raise _refuse(message, f'python -c "import hndl.operators.{alias}" shows where') from error
    for value in vars(module).values():
        if (declared := declaration_of(value)) and declared.alias == alias:
            return declared
    raise _refuse(f"hndl/operators/{alias}.py declares no operator {alias}", "name the file after its alias")
