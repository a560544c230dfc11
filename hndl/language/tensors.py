"""What stands for a tensor while a network is being described."""

from __future__ import annotations

from typing import Any, NoReturn, TypeAlias, TypeGuard

from ..errors import HNDLError
from ..graph import Ref
from ..text import count
from ..values import Initializer, brief

Value: TypeAlias = Any
"""What an expression of a config evaluates to, which only running it can tell.

That is a number, a string, a bool, `None`, a `Tensor`, an `Initializer`, a block, a tuple or a mapping, or `UNKNOWN`.
"""

JOINS = {"+": "add", "-": "sub", "*": "mul", "@": "matmul"}


class Unknown:
    """The value of something that failed. It fits anywhere, so one mistake is reported once."""


UNKNOWN = Unknown()


class Tensor:
    """A reference to a tensor. `vague` marks the result of a failed call, which may have been a tuple."""

    __slots__ = ("ref", "owner", "vague")

    def __init__(self, ref: Ref | None, owner: object, vague: bool = False) -> None:
        self.ref = ref
        self.owner = owner
        self.vague = vague

    def __repr__(self) -> str:
        if self.ref is None:
            return "<tensor ?>"
        return f"<tensor {self.ref.node or self.ref.port}>"

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise _no_data()

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __matmul__ = __neg__ = _refuse
    __getitem__ = __bool__ = __lt__ = __gt__ = __le__ = __ge__ = __pow__ = __call__ = _refuse

    @classmethod
    def __torch_function__(cls, *args: object, **kwargs: object) -> NoReturn:
        raise _no_data()

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("_") else _no_data()

    def __iter__(self) -> NoReturn:
        raise HNDLError("E_OUTPUT_ARITY", "this is one tensor, not a tuple", help="assign it to a single name")


def _no_data() -> HNDLError:
    return HNDLError(
        "E_CAPTURE",
        "this tensor only names a place in the network; it has no values, shape or methods yet",
        help="pass it to ops, as in ops.add(a, b); wrap other PyTorch code in a custom operator",
    )


def is_tensor(value: object) -> TypeGuard[Tensor]:
    return type(value) is Tensor


def may_be_anything(value: object) -> bool:
    """Whether a value comes from a mistake that has been reported, so that no use of it is another."""
    return value is UNKNOWN or (is_tensor(value) and value.vague)


def describe(value: object) -> str:
    """A value as a message refers to it."""
    if isinstance(value, Tensor):
        return "a tensor"
    if type(value) is tuple and any(map(is_tensor, value)):
        return f"a tuple of {count(len(value), 'tensor')}"
    if isinstance(value, str | int | float | tuple | list | dict | Initializer | None):
        return brief(value)
    return f"a {type(value).__name__.lower()}"
