"""Give one thread random generators of its own, so that the shared ones are never rewound or reseeded."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from .modes import DispatchMode
from .shared import SharedChange

aten = torch.ops.aten
_CPU = torch.device("cpu")


@contextlib.contextmanager
def own_randomness(seed: int | None = None) -> Iterator[None]:
    """Inside, this thread draws from generators of its own, and `torch.manual_seed` and `fork_rng` act on those.

    A seed gives the draws that `torch.manual_seed` would. Without one, they go on from the present state.
    """
    with own_seeding(seed) as generators, _Drawing(generators):
        yield


def seeded(seed: int | None) -> AbstractContextManager[None]:
    """With a seed, `own_randomness`. Without one, the shared generators are drawn from as usual."""
    return contextlib.nullcontext() if seed is None else own_randomness(seed)


@contextlib.contextmanager
def own_seeding(seed: int | None = None) -> Iterator[_Generators]:
    """For PyTorch's tracers, which draw nothing and take no other mode, but save and restore the random state."""
    generators = _Generators(seed)
    token = _current.set(generators)
    try:
        with _seeding_redirected:
            yield generators
    finally:
        _current.reset(token)


class _Generators:
    """One for each device."""

    def __init__(self, seed: int | None) -> None:
        self.cpu = torch.Generator(_CPU)
        self._on_accelerators: dict[torch.device, torch.Generator] = {}
        if seed is None:
            self.cpu.set_state(torch.get_rng_state())
        else:
            self.cpu.manual_seed(seed)
        self._first_seed = self.cpu.initial_seed()

    def on(self, device: torch.device) -> torch.Generator:
        if device.type == "cpu":
            return self.cpu
        if device.index is None:
            backend = getattr(torch, device.type)
            device = torch.device(device.type, getattr(backend, "current_device", int)())
        if device not in self._on_accelerators:
            self._on_accelerators[device] = torch.Generator(device).manual_seed(self._first_seed)
        return self._on_accelerators[device]

    def seed_accelerators(self, seed: int) -> None:
        self._first_seed = seed
        self._on_accelerators.clear()


_current: ContextVar[_Generators | None] = ContextVar("generators", default=None)


def _own_generators() -> _Generators | None:
    if generators := _current.get():
        return generators
    # On an accelerator the backward pass runs on PyTorch's threads, which inherit the modes but no Python state.
    modes = [mode for mode in _get_current_dispatch_mode_stack() if isinstance(mode, _Drawing)]
    return modes[-1].generators if modes else None


class _ThreadsGenerator:
    """Stands in for the generator behind `torch.manual_seed` and its kin. Other threads still get the shared one."""

    def __getattr__(self, name: str) -> Any:
        generators = _own_generators()
        return getattr(generators.cpu if generators else torch.default_generator, name)


def _redirect_seeding(undo: contextlib.ExitStack) -> None:
    """A user's constructor may seed, and PyTorch has no hook for that."""

    def put(holder: object, name: str, value: object) -> None:
        undo.callback(setattr, holder, name, getattr(holder, name))
        setattr(holder, name, value)

    put(torch.random, "default_generator", _ThreadsGenerator())
    for kind in ("cuda", "mps"):
        backend = getattr(torch, kind)
        for name, own in _accelerator_functions(kind).items():
            if hasattr(backend, name):
                put(backend, name, _either(own, getattr(backend, name)))


_seeding_redirected = SharedChange(_redirect_seeding)


def _accelerator_functions(kind: str) -> dict[str, Callable[..., object]]:
    def named(device: int | str | torch.device) -> torch.device:
        return torch.device(kind, device) if isinstance(device, int) else torch.device(device)

    def get_rng_state(generators: _Generators, device: int | str | torch.device = kind) -> torch.Tensor:
        return generators.on(named(device)).get_state()

    def set_rng_state(
        generators: _Generators, new_state: torch.Tensor, device: int | str | torch.device = kind
    ) -> None:
        generators.on(named(device)).set_state(new_state)

    return {
        "manual_seed": _Generators.seed_accelerators,
        "manual_seed_all": _Generators.seed_accelerators,
        "get_rng_state": get_rng_state,
        "set_rng_state": set_rng_state,
    }


def _either(own: Callable[..., object], shared: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(shared)
    def call(*args: object, **kwargs: object) -> object:
        if generators := _own_generators():
            return own(generators, *args, **kwargs)
        return shared(*args, **kwargs)

    return call


class _Drawing(DispatchMode):
    """Passes a generator to each operation that draws.

    An accelerator's fused attention and recurrent kernels take none. With dropout, they advance the shared one.
    """

    def __init__(self, generators: _Generators) -> None:
        super().__init__()
        self.generators = generators

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if types or torch.Tag.nondeterministic_seeded not in getattr(func, "tags", ()):
            return func(*args, **kwargs)
        device = _device_of(args, kwargs)
        if device.type == "meta" and func is aten.uniform_.default:
            return args[0]  # most layers start with this, and PyTorch's meta kernel takes long to change nothing
        if device.type == "meta" or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE):
            return func(*args, **kwargs)
        if overload := _overload_with_generator(func):
            if any(isinstance(value, torch.Generator) for value in (*args, *kwargs.values())):
                return func(*args, **kwargs)
            return overload(*args, **{**kwargs, "generator": self.generators.on(device)})

        with self:  # the simpler operations that it is made of come here in their turn
            result = _REWRITES.get(func, func.decompose)(*args, **kwargs)
        return func(*args, **kwargs) if result is NotImplemented else result


def _device_of(args: Sequence[object], kwargs: dict[str, Any]) -> torch.device:
    tensors = (value for value in args if isinstance(value, torch.Tensor))
    return kwargs.get("device") or next((tensor.device for tensor in tensors), _CPU)


@functools.cache
def _overload_with_generator(func: OpOverload) -> OpOverload | None:
    """The form of an operation that takes the same arguments and a generator, or `None`."""

    def signature(overload: OpOverload) -> list[tuple[str, str]]:
        return [(argument.name, str(argument.type)) for argument in overload._schema.arguments]

    def others(overload: OpOverload) -> list[tuple[str, str]]:
        return [argument for argument in signature(overload) if argument[0] != "generator"]

    packet = func.overloadpacket
    for overload in (func, *(getattr(packet, name) for name in packet.overloads())):
        if others(overload) == others(func) and others(overload) != signature(overload):
            return overload
    return None


def _dropout(x: torch.Tensor, p: float, train: bool | None) -> object:
    """`native_dropout`, which takes no generator, in operations that do."""
    if train is False or p in (0, 1):
        return NotImplemented
    kept = torch.empty_like(x).bernoulli_(1 - p)
    return x * kept / (1 - p), kept.bool()


# Older releases of PyTorch have no form of the `_like` functions that takes a generator.
_REWRITES: dict[OpOverload, Callable[..., object]] = {
    aten.native_dropout.default: _dropout,
    aten.rand_like.default: lambda x, **options: aten.empty_like(x, **options).uniform_(),
    aten.randn_like.default: lambda x, **options: aten.empty_like(x, **options).normal_(),
    aten.randint_like.default: lambda x, high, **options: aten.empty_like(x, **options).random_(0, high),
    aten.randint_like.low_dtype: lambda x, low, high, **options: aten.empty_like(x, **options).random_(low, high),
}
