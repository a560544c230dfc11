"""What stands for a tensor while a network is being described."""

from __future__ import annotations

from typing import Any, NoReturn

from ..errors import HNDLError
from ..graph import Ref
from ..values import Initializer, brief

JOINS = {"+": "add", "-": "sub", "*": "mul", "@": "matmul"}


class Unknown:
    """The value of something that failed. It fits anywhere, so one mistake is reported once."""


UNKNOWN = Unknown()


class Tensor:
    """A reference to a tensor. `vague` marks the result of a failed call, which may have been a tuple."""

    __slots__ = ("ref", "owner", "vague")

    def __init__(self, ref: Ref | None, owner: object, vague: bool = False) -> None:
        self.ref, self.owner, self.vague = ref, owner, vague

    def __repr__(self) -> str:
        return f"<tensor {self.ref.node or self.ref.port if self.ref else '?'}>"

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise _no_data()

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __matmul__ = __neg__ = _refuse
    __getitem__ = __bool__ = __lt__ = __gt__ = __le__ = __ge__ = __pow__ = __call__ = _refuse

    @classmethod
    def __torch_function__(cls, *args: Any, **kwargs: Any) -> NoReturn:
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


def is_tensor(value: object) -> bool:
    return type(value) is Tensor


def describe(value: object) -> str:
    """A value as a message refers to it."""
    if isinstance(value, Tensor):
        return "a tensor"
    if type(value) is tuple and any(map(is_tensor, value)):
        return f"a tuple of {len(value)} tensors" if len(value) > 1 else "a tuple of 1 tensor"
    if isinstance(value, str | int | float | tuple | list | dict | Initializer | None):
        return brief(value)
    return f"a {type(value).__name__.lower()}"
