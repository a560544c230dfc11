"""The plain values that configs and plans are made of, and how they are written."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn, TypeVar

from .errors import HNDLError
from .text import did_you_mean, listing, shorten

K = TypeVar("K")
V = TypeVar("V")

COMPUTE_DTYPES = ("float32", "float16", "bfloat16")
FLOAT_DTYPES = (*COMPUTE_DTYPES, "float64")
DTYPES = (*FLOAT_DTYPES, "int64", "int32", "int16", "int8", "uint8", "bool")
_DTYPE_SPELLINGS = {
    "float": "float32",
    "fp32": "float32",
    "half": "float16",
    "fp16": "float16",
    "bf16": "bfloat16",
    "double": "float64",
    "long": "int64",
}


class FrozenDict(dict[K, V]):
    """A dict that cannot change, and so can be hashed and shared."""

    __slots__ = ("_hash",)
    _hash: int

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("plans cannot be changed; edit the source and resolve it again")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        try:
            return self._hash
        except AttributeError:
            self._hash = hash(frozenset(self.items()))
            return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


class Initializer(NamedTuple):
    """A `torch.nn.init` scheme and its keywords, as in `xavier_uniform(gain=0.5)`."""

    scheme: str
    keywords: FrozenDict[str, Any]


def literal(value: Any) -> str:
    """Write a value as a config would."""
    if type(value) in (bool, float) or (type(value) is int and value.bit_length() <= 256):
        return repr(value)
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, Initializer):
        keywords = ", ".join(f"{key}={literal(item)}" for key, item in value.keywords.items())
        return f"{value.scheme}({keywords})"
    if isinstance(value, tuple | list):
        items = ", ".join(map(literal, value))
        return f"({items},)" if len(value) == 1 else f"({items})"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{literal(key)}: {literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, int) and value.bit_length() > 256:  # Python refuses to print the largest integers
        return "a huge number"
    return repr(value)


def brief(value: Any) -> str:
    """A value as a message quotes it."""
    return shorten(literal(value))


def dtype_name(value: object, allowed: tuple[str, ...] = DTYPES, what: str = "dtype") -> str:
    """The canonical name of a dtype given as a string or a `torch.dtype`."""
    name = str(value).removeprefix("torch.")
    name = _DTYPE_SPELLINGS.get(name, name)
    if name not in allowed:
        if name in DTYPES:
            remedy = f"layers compute in {listing(allowed, 'or')}; an input's own dtype goes with its shape"
        else:
            remedy = did_you_mean(name, allowed, "dtypes")
        raise HNDLError("E_DTYPE", f"{what} cannot be {shorten(name)}", help=remedy)
    return name
