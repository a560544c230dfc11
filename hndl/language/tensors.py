"""The values of a config that are not plain Python: what stands for a tensor, an operator or a mistake."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn, Protocol, TypeAlias, TypeGuard, cast

from ..errors import HNDLError, Span
from ..graph import Ref
from ..supplied import Supplied
from ..text import count
from ..values import Initializer, brief

Value: TypeAlias = Any
"""What an expression of a config evaluates to, which only running it can tell.

That is a number, a string, a bool, `None`, a `Tensor`, a `FreeSize`, an `Initializer`, a block, an `Uncalled`
operator, a tuple, a list or a mapping, or `UNKNOWN`.
"""

_MOST_DESCRIBED = 200


class Unknown:
    """The value of something that failed. It fits anywhere, so one mistake is reported once."""


UNKNOWN = Unknown()


class Described:
    """A value that says itself what a message should call it."""

    @property
    def description(self) -> str:
        raise NotImplementedError


@dataclass(frozen=True)
class Uncalled(Described):
    """An operator as a value, as in `act=gelu`. `span` is where it was named, in case the brackets were forgotten."""

    name: str
    span: Span | None = field(default=None, compare=False)

    @property
    def description(self) -> str:
        return f"the operator {self.name}"


@dataclass(frozen=True)
class Dropped(Described):
    """A result of the user's code that cannot be passed on. As `None` it would silently switch off an option."""

    code: str
    what: str

    @property
    def description(self) -> str:
        return f"{self.what} from {self.code}"


def refuse_dropped(value: object) -> None:
    if isinstance(value, Dropped):
        message = f"{value.description} cannot be used: only tensors with the batch first pass between layers"
        raise HNDLError("E_BINDING", message, help=f"wrap {value.code} in a module that returns it batch first")


class PythonSyntax(Protocol):
    """What the owner of a tensor does for Python's own operators. Only the Python front end's tensors meet those."""

    def arithmetic(self, left: Value, symbol: str, right: Value) -> Value: ...

    def index(self, tensor: Tensor, key: Value) -> Value: ...

    def shape(self, tensor: Tensor) -> Sequence[Value]: ...


def _on_the_left(symbol: str) -> Callable[[Tensor, Value], Value]:
    return lambda tensor, other: tensor._syntax.arithmetic(tensor, symbol, other)


def _on_the_right(symbol: str) -> Callable[[Tensor, Value], Value]:
    return lambda tensor, other: tensor._syntax.arithmetic(other, symbol, tensor)


class Tensor:
    """A reference to a tensor. `vague` marks the result of a failed call, which may have been a tuple."""

    __slots__ = ("ref", "owner", "vague")
    __array_ufunc__ = None  # so that a NumPy number on the left leaves the operation to the tensor

    def __init__(self, ref: Ref | None, owner: object, vague: bool = False) -> None:
        self.ref = ref
        self.owner = owner
        self.vague = vague

    def __repr__(self) -> str:
        if self.ref is None:
            return "<tensor ?>"
        return f"<tensor {self.ref.node or self.ref.port}>"

    @property
    def _syntax(self) -> PythonSyntax:
        return cast(PythonSyntax, self.owner)

    @property
    def shape(self) -> Sequence[Value]:
        return self._syntax.shape(self)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: Value) -> Value:
        return self._syntax.index(self, key)

    def __neg__(self) -> Value:
        return self * -1

    __add__ = _on_the_left("+")
    __sub__ = _on_the_left("-")
    __mul__ = _on_the_left("*")
    __truediv__ = _on_the_left("/")
    __pow__ = _on_the_left("**")
    __matmul__ = _on_the_left("@")
    __floordiv__ = _on_the_left("//")
    __mod__ = _on_the_left("%")
    __radd__ = _on_the_right("+")
    __rsub__ = _on_the_right("-")
    __rmul__ = _on_the_right("*")
    __rtruediv__ = _on_the_right("/")
    __rpow__ = _on_the_right("**")

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise _no_data()

    __bool__ = __lt__ = __gt__ = __le__ = __ge__ = __call__ = _refuse

    @classmethod
    def __torch_function__(cls, *args: object, **kwargs: object) -> NoReturn:
        raise _no_data()

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("_") else _no_data()

    def __iter__(self) -> NoReturn:
        raise HNDLError("E_OUTPUT_ARITY", "this is one tensor, not a tuple", help="assign it to a single name")


PLAIN_TYPES = frozenset({Tensor, int, float, bool, str})
"""The types of the values that hold no others and never change. Nearly every argument has one."""


def _no_data() -> HNDLError:
    return HNDLError(
        "E_CAPTURE",
        "this tensor only names a place in the network; it has no values or methods yet",
        help="pass it to ops, as in ops.relu(h); give other PyTorch code a name in constants=, and call ops.name(h)",
    )


def is_tensor(value: object) -> TypeGuard[Tensor]:
    return type(value) is Tensor


def is_sequence(value: object) -> TypeGuard[Sequence[Value]]:
    """An `Initializer` is a tuple too, but not to a config."""
    return type(value) in (tuple, list)


def holds_tensor(value: object) -> bool:
    return is_tensor(value) or (is_sequence(value) and any(map(is_tensor, value)))


def may_be_anything(value: object) -> bool:
    """Whether a value comes from a mistake that has been reported, so that no use of it is another."""
    return value is UNKNOWN or (is_tensor(value) and value.vague)


def contents(value: Value) -> Iterator[Value]:
    """A value and all that is in it, at any depth. A list may hold itself, so take only as many as you need."""
    stack = [iter([value])]
    while stack:
        for item in stack[-1]:
            yield item
            if is_sequence(item) or isinstance(item, dict):
                stack.append(iter(item.values() if isinstance(item, dict) else item))
                break
        else:
            stack.pop()


def describe(value: object) -> str:
    """A value as a message refers to it."""
    if isinstance(value, Tensor):
        return "a tensor"
    if isinstance(value, Described):
        return value.description
    if isinstance(value, Supplied):
        return f"your {value.name}"
    if is_sequence(value):
        kind = type(value).__name__
        if holds_tensor(value):
            return f"a {kind} of {count(len(value), 'tensor')}"
        inside = list(itertools.islice(contents(value), _MOST_DESCRIBED))
        if len(inside) == _MOST_DESCRIBED or any(isinstance(item, Tensor | Described) for item in inside):
            return f"a {kind} of {count(len(value), 'item')}"
    if isinstance(value, str | int | float | tuple | list | dict | Initializer | None):
        return brief(value)
    return f"a {type(value).__name__.lower()}"
