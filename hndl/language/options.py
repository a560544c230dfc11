"""The options that any call takes: `trainable`, `init` and `tie`."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from ..errors import HNDLError
from ..operator.checks import INITIALIZERS
from ..text import did_you_mean, listing
from ..values import FrozenDict, Initializer
from .tensors import Value, describe

_KAIMING = ("a", "mode", "nonlinearity")
_KEYWORDS = {
    "xavier_uniform": ("gain",),
    "xavier_normal": ("gain",),
    "kaiming_uniform": _KAIMING,
    "kaiming_normal": _KAIMING,
    "truncated_normal": ("mean", "std", "a", "b"),
    "normal": ("mean", "std"),
    "uniform": ("a", "b"),
    "orthogonal": ("gain",),
}
_WORDS = {
    "mode": ("fan_in", "fan_out"),
    "nonlinearity": (
        "linear",
        "conv1d",
        "conv2d",
        "conv3d",
        "conv_transpose1d",
        "conv_transpose2d",
        "conv_transpose3d",
        "sigmoid",
        "tanh",
        "relu",
        "leaky_relu",
        "selu",
    ),
}
"""The keywords that take a word and not a number."""


def _is_number(value: Value) -> bool:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return False
    return abs(value) < 1e308  # which is false for NaN too


def initializer(scheme: str, /, *positional: Value, **keywords: Value) -> Initializer:
    """Check a call such as `normal(std=0.02)`. Positional values follow `torch.nn.init`'s order."""

    def refuse(message: str, remedy: str) -> HNDLError:
        return HNDLError("E_INITIALIZATION", message, help=remedy)

    if scheme not in _KEYWORDS:
        raise refuse(f"there is no initializer {describe(scheme)}", did_you_mean(scheme, INITIALIZERS, "initializers"))
    names = _KEYWORDS[scheme]
    if len(positional) > len(names) or keywords.keys() & set(names[: len(positional)]):
        raise refuse(f"{scheme} gets too many values", f"it takes {listing(names)}")
    keywords = dict(zip(names, positional)) | keywords
    for name, value in keywords.items():
        if name not in names:
            raise refuse(f"{scheme} has no keyword {name}", did_you_mean(name, names, "its keywords"))
        if name in _WORDS and value not in _WORDS[name]:
            raise refuse(f"{name} cannot be {describe(value)}", did_you_mean(str(value), _WORDS[name], "choices"))
        if name not in _WORDS and (not _is_number(value) or (name in ("std", "gain") and value < 0)):
            raise refuse(f"{name} cannot be {describe(value)}", "write a finite number; std and gain are not negative")
    low, high = (0, 1) if scheme == "uniform" else (-2, 2)
    if "b" in names and keywords.get("a", low) >= keywords.get("b", high):
        raise refuse(f"{scheme} has an empty range", f"a (default {low}) must be below b (default {high})")
    in_order = {name: keywords[name] for name in names if name in keywords}
    canonical = {name: value if name in _WORDS else float(value) for name, value in in_order.items()}
    return Initializer(scheme, FrozenDict(canonical))


def _by_path(
    option: str, code: str, example: str, value: Value, read: Callable[[Value], Value]
) -> FrozenDict[str, Value]:
    """Read a mapping by parameter path. `read` converts one entry, and returns `None` if it is wrong."""
    remedy = f"write {option}={example}"
    if not isinstance(value, Mapping):
        raise HNDLError(code, f"{option} cannot be {describe(value)}", help=remedy)
    found = {}
    for path, item in value.items():
        if not isinstance(path, str) or not all(path.split(".")):
            raise HNDLError(code, f"{describe(path)} is not a parameter's path", help=remedy)
        found[path] = read(item)
        if found[path] is None:
            raise HNDLError(code, f"{option} cannot set {path} to {describe(item)}", help=remedy)
    return FrozenDict(sorted(found.items()))


def read_trainable(value: Value) -> bool | FrozenDict[str, bool]:
    if isinstance(value, bool):
        return value

    def read(item: Value) -> bool | None:
        return item if isinstance(item, bool) else None

    return _by_path("trainable", "E_TRAINABILITY", 'False, or trainable={"bias": False}', value, read)


def read_init(value: Value) -> FrozenDict[str, float | Initializer]:
    def read(item: Value) -> float | Initializer | None:
        if isinstance(item, Initializer):
            return item
        return float(item) if _is_number(item) else None

    return _by_path("init", "E_INITIALIZATION", '{"weight": xavier_uniform(), "bias": 0}', value, read)


def read_tie(value: Value) -> FrozenDict[str, str]:
    def read(item: Value) -> str | None:
        return item if isinstance(item, str) and "." in item and all(item.split(".")) else None

    return _by_path("tie", "E_BINDING", '{"weight": "embed.weight"}', value, read)


READERS: dict[str, Callable[[Value], Value]] = {"trainable": read_trainable, "init": read_init, "tie": read_tie}
