"""What both front ends produce: operator calls wired together, with no shapes yet."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .errors import Diagnostic, Span
from .operator.declaration import Operator
from .shapes import Shape, Size
from .values import FrozenDict, Initializer


class Ref(NamedTuple):
    """A tensor: an output port of a node, or with `node=None` an input of the network."""

    node: str | None
    port: str

    def __str__(self) -> str:
        return self.port if self.node is None else self.node if self.port == "out" else f"{self.node}.{self.port}"


class Group(NamedTuple):
    """One pass through a loop, or one call of a block. Passes of the same loop share a `key`."""

    kind: str
    label: str
    key: int
    position: int = 0
    repeats: int = 1
    line: int | None = None
    name: str = ""


class Options(NamedTuple):
    """What any call may say about its parameters. `tie` maps a parameter to `node.parameter`."""

    trainable: bool | FrozenDict[str, bool] | None = None
    init: FrozenDict[str, float | Initializer] = FrozenDict()
    tie: FrozenDict[str, str] = FrozenDict()


class Written(NamedTuple):
    """Where one argument of a call stands: its value, and its keyword if it has one."""

    value: Span
    keyword: Span | None = None


class Site(NamedTuple):
    """Where a call stands. `parts` is keyed by argument, port or option, and is empty for calls made in Python."""

    call: Span
    name: Span
    parts: Mapping[str, Written] = FrozenDict()
    statement: Span | None = None
    """The statement, when this call is the first thing that it evaluates."""
    editable: bool = False


@dataclass(slots=True)
class Call:
    """One node. After a mistake `operator` is `None`, and so is an input that could not be made out."""

    id: str
    alias: str
    operator: Operator | None
    args: dict[str, Any]
    written: tuple[str, ...]
    inputs: dict[str, Ref | None]
    outputs: tuple[str, ...]
    policy: str | None = None
    options: Options = Options()
    site: Site | None = None
    groups: tuple[Group, ...] = ()
    by_position: tuple[str, ...] = ()


@dataclass(frozen=True)
class Contract:
    """What the host declared. A shape, or a size in it, is `None` where it was left open."""

    inputs: Mapping[str, tuple[Size | None, ...] | None]
    input_dtypes: Mapping[str, str | None]
    outputs: Mapping[str, tuple[Size | None, ...] | None]
    dtype: str
    output_dtypes: Mapping[str, str] = field(default_factory=dict)
    output_label: str = "output_shape"
    """What the author wrote to declare the outputs."""


@dataclass
class Graph:
    contract: Contract
    calls: list[Call] = field(default_factory=list)
    outputs: dict[str, Ref | None] = field(default_factory=dict)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    source: str | None = None
    hindsight: dict[tuple[str | None, str], Callable[[Shape | None], Diagnostic]] = field(default_factory=dict)
    """By node and message: a diagnostic again, with the remedies that suit the shape of that node's first input."""

    @property
    def broken(self) -> bool:
        return any(diagnostic.severity == "error" for diagnostic in self.diagnostics)


def whereabouts(groups: tuple[Group, ...]) -> tuple[str, ...]:
    """A note that says which pass of a loop, or which call of a block, a line was reached in."""
    places = [
        f"pass {group.position + 1} of the loop on line {group.line}"
        if group.kind == "loop"
        else f"{group.label}, called on line {group.line}"
        for group in reversed(groups)
        if group.kind == "block" or group.position
    ]
    return ("in " + ", in ".join(places),) if places else ()
