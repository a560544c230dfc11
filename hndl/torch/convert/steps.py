"""The nodes of the config that is being written, before they are grouped into blocks."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import torch

from ...tracing.flow import Operation, Scope, Value

INFIX = ("+", "-", "*", "/", "**", "@")
INDEX = "[]"
STATE = ("parameter", "constant", "buffer")
"""These take nothing from their input but the batch size, so any tensor will do. `ordering` chooses it in the end."""
KEPT = "kept"
"""The `op` of a step that calls one of the user's modules."""
UNSAID = "?"
"""The `op` of a step that stands in for what could not be translated."""

_serials = itertools.count()


class Unsayable(Exception):
    """The language has no words for something. The message goes on from "it": `calls fft_rfft`."""

    def __init__(self, reason: str, involving: Scope | None = None) -> None:
        super().__init__(reason)
        self.involving = involving
        """Another call that must be kept together with the present one."""


class Failure(NamedTuple):
    """The reason why a module call must be kept as it is."""

    scope: Scope
    reason: str
    operation: Operation | None = None


class Dimension:
    """Where the size of an axis comes from. Axes that copy a size have one dimension.

    Two dimensions are *joined* when an operation needs them equal, as `a + b` does. The older one then leads.
    """

    __slots__ = ("letter", "serial", "is_open", "_leader")

    def __init__(self, letter: str = "n") -> None:
        self.letter = letter
        """What a `rearrange` pattern calls it."""
        self.serial = next(_serials)
        self.is_open = False
        """Whether its size is left out, and known only from a later line."""
        self._leader = self

    @property
    def leader(self) -> Dimension:
        found = self
        while found._leader is not found:
            found = found._leader
        self._leader = found
        return found

    def join(self, other: Dimension) -> None:
        older, newer = sorted((self.leader, other.leader), key=lambda dimension: dimension.serial)
        newer._leader = older


class Traced(NamedTuple):
    """The recorded tensor that a wire must equal."""

    value: Value
    batch_axis: int | None
    """The axis of `value` that is the wire's first. With `None`, each row of the wire is the whole of `value`."""


@dataclass(eq=False, slots=True)
class Wire:
    """A tensor of the config. Its first axis is the batch, at the size of the run that is translated."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    dimensions: tuple[Dimension, ...]
    step: Step | None = field(default=None, repr=False)
    name: str = ""
    """Of an input."""
    traced: Traced | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)


@dataclass(frozen=True, slots=True)
class Axis:
    """The size `wire.shape[index]`, as the config reads it."""

    wire: Wire
    index: int


@dataclass(frozen=True, slots=True)
class Formula:
    sign: str
    left: Any
    right: Any


@dataclass(frozen=True, slots=True)
class Slice:
    start: Any = None
    stop: Any = None
    step: Any = None

    def in_numbers(self) -> slice:
        """As it is in the run that is translated."""
        return slice(*(bound and number_of(bound) for bound in (self.start, self.stop, self.step)))


@dataclass(frozen=True, slots=True)
class Several:
    """Values that are written one by one: the sizes of `reshape`, or the parts of an index."""

    items: tuple[Any, ...]


@dataclass(frozen=True, slots=True)
class Pattern:
    """That of a `rearrange`, with a number for each name. Patterns that differ only in their names are equal."""

    left: tuple[tuple[int, ...], ...]
    right: tuple[tuple[int, ...], ...]
    given: tuple[int, ...]
    """The names whose sizes the call gives, in the order of its `sizes`."""
    names: tuple[str, ...] = field(compare=False)


@dataclass(frozen=True, slots=True)
class KeptName:
    """The name that one of the user's modules is passed in under."""

    text: str


@dataclass(frozen=True, slots=True)
class Operand:
    """In the arguments of a `KEPT` step: the input with this position."""

    position: int


@dataclass(frozen=True, slots=True)
class Results:
    """Where the outputs of a `KEPT` step are in what its module returns."""

    paths: tuple[tuple[int | str, ...], ...]
    length: int
    """Of what it returns, if that is a tuple that can be unpacked into them. Otherwise 0."""


Size: TypeAlias = "int | Axis | Formula"


class Weight(NamedTuple):
    """Where a node's parameter or buffer gets its values. They are reshaped to fit it."""

    path: str
    """In the user's module."""
    transposed: bool = False
    rows: tuple[int, int] | None = None
    """The start and the end of the rows that it takes, after any transposing."""


@dataclass(eq=False, slots=True)
class Step:
    """One node of the config."""

    op: str
    """An operator's alias, a sign of `INFIX`, `INDEX`, `KEPT` or `UNSAID`."""
    inputs: list[Wire]
    arguments: dict[str, Any]
    scope: Scope = field(repr=False)
    order: tuple[int, int]
    """The position of its operation in the run, and a running number."""
    outputs: list[Wire] = field(default_factory=list)
    ports: tuple[str, ...] = ()
    """The keywords of the last of its inputs."""
    weights: dict[str, Weight] = field(default_factory=dict)
    """By their names in the node's module."""
    table: torch.Tensor | None = field(default=None, repr=False)
    """The values of a `buffer`."""
    path: str = ""
    """The path that it is named after. Without one, it gets no name."""
    failure: Failure | None = None
    called: Scope | None = field(default=None, repr=False)
    """For a `KEPT` step, the call that it makes. `scope` is the call around that."""
    owner: Step | None = field(default=None, repr=False)
    """The earlier step that it shares its module with."""
    ties: dict[str, tuple[Step, str]] = field(default_factory=dict, repr=False)

    @property
    def output(self) -> Wire:
        return self.outputs[0]

    @property
    def operands(self) -> list[Wire]:
        """The inputs whose values it takes."""
        return [] if self.op in STATE else self.inputs

    def linked_steps(self) -> list[Step]:
        """The earlier steps whose weights it uses."""
        return [self.owner] if self.owner else [owner for owner, _ in self.ties.values()]

    def read_wires(self) -> Iterator[Wire]:
        """The wires whose shapes its arguments read."""
        return (leaf.wire for leaf in leaves_of(self.arguments) if isinstance(leaf, Axis))


@dataclass(eq=False)
class Network:
    inputs: list[Wire]
    steps: list[Step]
    outputs: dict[str, Wire]

    def drop_unused(self) -> None:
        """Remove the steps that reach no output, and put the rest in order."""
        needed = set(self.outputs.values())
        kept = []
        for step in sorted(self.steps, key=lambda step: step.order, reverse=True):
            if needed.intersection(step.outputs):
                needed.update(step.operands)
                kept.append(step)
        self.steps = kept[::-1]

    def readers(self) -> dict[Wire, list[Step | None]]:
        """The steps that take each wire, once for each time. `None` stands for an output of the network."""
        found: dict[Wire, list[Step | None]] = {wire: [] for wire in self.inputs}
        found.update((wire, []) for step in self.steps for wire in step.outputs)
        for step in self.steps:
            for wire in step.operands:
                found[wire].append(step)
        for wire in self.outputs.values():
            found[wire].append(None)
        return found


def map_leaves(tree: Any, change: Callable[[Any], Any]) -> Any:
    """An argument, or a dict of them, with each number, string and `Axis` changed. A tuple is one leaf."""
    if isinstance(tree, dict):
        return {name: map_leaves(item, change) for name, item in tree.items()}
    if isinstance(tree, Formula):
        return Formula(tree.sign, map_leaves(tree.left, change), map_leaves(tree.right, change))
    if isinstance(tree, Slice):
        return Slice(*(map_leaves(bound, change) for bound in (tree.start, tree.stop, tree.step)))
    if isinstance(tree, Several):
        return Several(tuple(map_leaves(item, change) for item in tree.items))
    return change(tree)


def leaves_of(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(tree, found.append)
    return found


def number_of(size: Size) -> int:
    """The size in the run that is translated."""
    if isinstance(size, Axis):
        return size.wire.shape[size.index]
    if isinstance(size, Formula):
        return SIGNS[size.sign](number_of(size.left), number_of(size.right))
    return size


SIGNS: Mapping[str, Callable[[int, int], int]] = {
    "+": int.__add__,
    "-": int.__sub__,
    "*": int.__mul__,
    "//": int.__floordiv__,
    "%": int.__mod__,
}


def formula(sign: str, left: Size, right: Size) -> Size:
    """`left sign right`, worked out as far as it can be."""
    if isinstance(left, int) and isinstance(right, int):
        return SIGNS[sign](left, right)
    if right == (0 if sign in "+-" else 1) and sign != "%":
        return left
    if (sign, left) in (("*", 1), ("+", 0)):
        return right
    return Formula(sign, left, right)


def product(sizes: list[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = formula("*", result, size)
    return result


def common_scope(first: Scope, second: Scope) -> Scope:
    """The innermost call that has both inside it."""
    around_first = set(first.lineage())
    return next(scope for scope in second.lineage() if scope in around_first)
