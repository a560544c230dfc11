"""Find the `torch.nn` class that a layer comes to, such as `nn.Conv2d(3, 16, kernel_size=3)`.

The class is tried, not trusted: it must hold the same state, draw the same random numbers and make the same calls.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import fx, nn
from torch.nn.utils import parametrizations, parametrize

from ..isolation.randomness import own_randomness
from ..solver import Node
from ..tracing.functions import FunctionCall, FunctionWatcher
from ..tracing.meta import META
from ..tracing.recorder import ModuleCall, Recorder
from .codegen import Code, call
from .copy_definitions import Bundle

# These compute what PyTorch's class does, by other calls. One that gains an argument goes back to its own source.
_RESPELLED = {
    "adaptive_avg_pool": {"output_size"},
    "instance_norm": {"eps", "affine", "num_features"},
    "max_pool1d": {"kernel_size", "stride", "padding", "ceil_mode"},
}
_TRIED = {"__init__", "reset_parameters", "forward", "extra_repr", "_check_input_dim"}
"""The methods whose effect the trial sees, or that do not touch the result."""
_WRITTEN_BY_NAME = ("kernel_size",)
_PER_AXIS = ("kernel_size", "stride", "padding", "output_padding", "dilation", "output_size", "normalized_shape")
_RANDOM = ("rand", "normal", "uniform", "orthogonal")


class TorchLayer(NamedTuple):
    """A call of one of PyTorch's classes."""

    cls: type[nn.Module]
    positional: tuple[Any, ...]
    keywords: Mapping[str, Any]
    spectral: bool

    def make(self) -> nn.Module:
        module = self.cls(*self.positional, **self.keywords)
        return parametrizations.spectral_norm(module) if self.spectral else module

    def write(self, bundle: Bundle) -> Code:
        keywords = {name: bundle.literal(value) for name, value in self.keywords.items()}
        code = call(f"{bundle.nn}.{self.cls.__name__}", *map(bundle.literal, self.positional), **keywords)
        return call(f"{bundle.nn}.utils.parametrizations.spectral_norm", code) if self.spectral else code


def torch_nn_form(node: Node, cls: type[nn.Module], construct: Callable[[], nn.Module]) -> TorchLayer | None:
    """`construct` makes the node's own module, of the class `cls`, on the meta device."""
    base = _counterpart(node, cls)
    if base is None or _own_methods(cls) - _TRIED:
        return None
    with own_randomness():
        with _Draws() as own_draws:
            module = construct()
        layer = _described(module, base, node)
        if layer is None:
            return None
        try:
            with META, _Draws() as draws:
                twin = layer.make()
        except (TypeError, ValueError):  # the attributes only look like its arguments
            return None
    if draws.seen != own_draws.seen or _state(twin) != _state(module):
        return None
    if _RESPELLED.get(node.op) == node.args.keys() or cls.forward is base.forward:
        return layer
    for training in (True, False):
        calls = _calls(module.train(training))
        if calls is None or calls != _calls(twin.train(training)):
            return None
    return layer


def _own_methods(cls: type) -> set[str]:
    """The methods that a class adds to PyTorch's, or overrides."""
    methods = set()
    for base in cls.__mro__:
        if base.__module__.partition(".")[0] != "torch":
            methods |= {name for name, member in vars(base).items() if inspect.isfunction(member)}
    return methods


def _counterpart(node: Node, cls: type) -> type[nn.Module] | None:
    """PyTorch's class that `cls` derives from, or else the one with its name for this rank, such as `BatchNorm2d`."""
    if len(node.inputs) != 1:
        return None
    for base in cls.__mro__:
        if base is not nn.Module and getattr(nn, base.__name__, None) is base:
            return base
    [shape] = node.input_shapes.values()
    return getattr(nn, f"{cls.__name__}{max(len(shape) - 2, 1)}d", None)


def _described(module: nn.Module, base: type[nn.Module], node: Node) -> TorchLayer | None:
    """PyTorch's modules keep their arguments as attributes of the same names."""
    positional = []
    keywords: dict[str, object] = {}
    for name, parameter in inspect.signature(base).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            if base is not nn.Identity and base.__init__ is not nn.Module.__init__:
                return None
            continue
        default = parameter.default
        value = _argument(module, name, node.args.get(name, default), default)
        if value is parameter.empty or isinstance(value, torch.Tensor | nn.Module):
            return None
        if name == "stride" and default is None:
            default = keywords.get("kernel_size")
        if default is parameter.empty and name not in _WRITTEN_BY_NAME and not keywords:
            positional.append(value)
        elif value != default:
            keywords[name] = value
    return TorchLayer(base, tuple(positional), keywords, parametrize.is_parametrized(module))


def _argument(module: nn.Module, name: str, fallback: object, default: object) -> object:
    """The constructor's argument, in its shortest form, from the attribute that holds it."""
    value = getattr(module, name, fallback)
    if name == "bias":  # the attribute is the tensor
        has_weight = getattr(module, "weight", None) is not None
        return value is not None if has_weight else default
    if name in _PER_AXIS and isinstance(value, tuple | list) and len(set(value)) == 1:
        # For a norm, (8, 8) does not mean the same as 8.
        return value[0] if name != "normalized_shape" or len(value) == 1 else value
    return value


def _state(module: nn.Module) -> list[Any]:
    tensors = (*module.named_parameters(), *module.named_buffers())
    return [*module.state_dict(), *((name, t.shape, t.dtype, t.requires_grad) for name, t in tensors)]


class _Draws(FunctionWatcher):
    """Notes each use of random numbers, which is how a layer's initialization is told from another's."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: list[str] = []

    def handle(self, call: FunctionCall) -> object:
        name = getattr(call.function, "__name__", "")
        if any(word in name for word in _RANDOM):
            given = [value for value in (*call.args, *call.kwargs.values()) if not isinstance(value, torch.Tensor)]
            self.seen.append(f"{name}{given}")
        return call.run()


class _Tracer(fx.proxy.GraphAppendingTracer):
    """Unlike `fx.Tracer`, this patches nothing in PyTorch."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__(fx.Graph())
        self.state = {getattr(module, name, None): name for name in ("weight", "bias")}

    def note_weight(self, parametrization: ModuleCall) -> None:
        """A parametrized weight is a new tensor at each use. `parametrize.cached` would hold all threads' weights."""
        self.state[parametrization.output] = "weight"

    def create_arg(self, a: Any) -> Any:
        if isinstance(a, torch.Tensor):
            return self.state[a]
        return super().create_arg(tuple(a) if isinstance(a, list) else a)


def _calls(module: nn.Module) -> list[Any] | None:
    """What `forward` does to an input of any size, or `None` if that cannot be told."""
    try:
        with contextlib.ExitStack() as hooks:
            tracer = _Tracer(module)
            if parametrize.is_parametrized(module, "weight"):
                parametrization = module.get_submodule("parametrizations.weight")
                hooks.enter_context(Recorder({"weight": parametrization}, after=tracer.note_weight))
            result = module.forward(fx.Proxy(tracer.graph.placeholder("x"), tracer))
            tracer.graph.output(result.node)
    except Exception:  # it looks at its input, or uses state that PyTorch's class would not
        return None
    return [(node.target, str(node.args), str(node.kwargs)) for node in tracer.graph.nodes]
