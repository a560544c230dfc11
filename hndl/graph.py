"""What both front ends produce: operator calls wired together, with no shapes yet."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .errors import Diagnostic, Span
from .operator.declaration import Operator
from .shapes import Shape, Size, names_in
from .values import FrozenDict, Initializer


class Ref(NamedTuple):
    """A tensor: an output port of a node, or with `node=None` an input of the network."""

    node: str | None
    port: str

    def __str__(self) -> str:
        if self.node is None:
            return self.port
        return self.node if self.port == "out" else f"{self.node}.{self.port}"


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
    """What any call may say about its parameters.

    `tie` maps a parameter to `node.parameter`. `share` is the id of the earlier node whose module this one runs again.
    """

    trainable: bool | FrozenDict[str, bool] | None = None
    init: FrozenDict[str, float | Initializer] = FrozenDict()
    tie: FrozenDict[str, str] = FrozenDict()
    share: str | None = None


NO_OPTIONS = Options()
_NOTHING_WRITTEN: Mapping[str, range] = FrozenDict()


class Written(NamedTuple):
    """Where one argument of a call stands: its value, and its keyword if it has one."""

    value: Span
    keyword: Span | None = None


class Site:
    """Where a call stands. This class is for one made in Python; `language/sites.py` has that for a config's text.

    Attributes:
        statement: The statement, when this call is the first thing that it evaluates.
        positions: For each argument, port and option, which of the written arguments it is.
    """

    __slots__ = ("call", "statement", "positions")
    editable = False
    """Whether a fix can change the call's text."""

    def __init__(self, call: Span, statement: Span | None = None) -> None:
        self.call = call
        self.statement = statement
        self.positions: Mapping[str, range] = _NOTHING_WRITTEN

    @property
    def name(self) -> Span:
        """Where the operator's alias stands."""
        return self.call

    @property
    def parts(self) -> Mapping[str, Written]:
        """Where each argument, port and option stands."""
        return {}

    def place(self, positions: range) -> Written | None:
        """Where these written arguments stand."""
        return None


@dataclass(slots=True)
class Call:
    """One node. After a mistake `operator` is `None`, and so is an input that could not be made out."""

    id: str
    alias: str
    operator: Operator | None
    args: Mapping[str, Any]
    """With the defaults, but without those that are to be inferred. Equal calls share it."""
    written: tuple[str, ...]
    inputs: FrozenDict[str, Ref | None]
    outputs: tuple[str, ...]
    policy: str | None = None
    options: Options = NO_OPTIONS
    site: Site | None = None
    groups: tuple[Group, ...] = ()
    by_position: tuple[str, ...] = ()
    origin: str = ""
    """For a call in an imported file, a note with its line there. Its `site` is the config's call that led to it."""

    @property
    def notes(self) -> tuple[str, ...]:
        """Where it is, beyond what its site shows."""
        return whereabouts(self.groups, self.origin)


class BlockPorts(NamedTuple):
    """What one call of a block takes and gives, so that it can run alone."""

    inputs: FrozenDict[str, Ref]
    """The tensors among its arguments, by parameter."""
    outputs: tuple[Ref, ...]
    returns_tuple: bool


class Borrowed(NamedTuple):
    """A node that came from a model of the user's, and so uses that model's module."""

    model: str
    """The name that the model was supplied under."""
    node: str
    keeps_flags: bool
    """Whether the config says nothing about which of its parameters train."""


class SizeRead(NamedTuple):
    """A number that `h.shape` gave: the size of an axis, or with `axis=None` the number of axes."""

    ref: Ref
    axis: int | None
    value: int
    span: Span


class Unknowns(NamedTuple):
    """What an editor cannot know of a config, because only running code supplies it. Each fits anywhere."""

    constants: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    registry: bool = False
    """Whether there may be more operators and providers than the built-in ones."""


NO_UNKNOWNS = Unknowns()
DEPENDS_ON_UNKNOWNS = "part of the network is known only when it runs"
"""The message of the error that keeps such a config from having a plan. The editor does not show it."""


@dataclass(frozen=True)
class Contract:
    """The inputs and outputs that the user declared. A shape, or a size in it, is `None` where it was left open."""

    inputs: Mapping[str, tuple[Size | None, ...] | None]
    input_dtypes: Mapping[str, str | None]
    outputs: Mapping[str, tuple[Size | None, ...] | None]
    dtype: str
    output_dtypes: Mapping[str, str] = field(default_factory=dict)
    output_label: str = "output_shape"
    """What the author wrote to declare the outputs."""
    unknowns: Unknowns = NO_UNKNOWNS

    @property
    def free_axes(self) -> tuple[str, ...]:
        """The names in the inputs' shapes."""
        return names_in(*(size for shape in self.inputs.values() for size in shape or ()))


@dataclass
class Graph:
    contract: Contract
    calls: list[Call] = field(default_factory=list)
    outputs: dict[str, Ref | None] = field(default_factory=dict)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    source: str | None = None
    hindsight: dict[tuple[str | None, str], Callable[[Shape | None], Diagnostic]] = field(default_factory=dict)
    """By node and message: a diagnostic again, with the remedies that suit the shape of that node's first input."""
    blocks: dict[str, BlockPorts] = field(default_factory=dict)
    """By the name of the call."""
    borrowed: dict[str, Borrowed] = field(default_factory=dict)
    size_reads: list[SizeRead] = field(default_factory=list)
    postponed: list[Diagnostic] = field(default_factory=list)
    """Errors that most likely follow from one in the shapes. They are reported only if the solver finds none."""
    definitions: tuple[str, ...] = ()
    """If there are no calls: the blocks and constants that the config defines."""

    @property
    def broken(self) -> bool:
        return bool(self.postponed) or any(diagnostic.severity == "error" for diagnostic in self.diagnostics)


def whereabouts(groups: tuple[Group, ...], origin: str = "") -> tuple[str, ...]:
    """A note that says which pass of a loop, or which call of a block, a line was reached in.

    For a line of an imported file, `origin` says all that: its groups' lines are those of the config.
    """
    if origin:
        return (origin,)
    places = []
    for group in reversed(groups):
        if group.kind == "block":
            places.append(f"{group.label}, called on line {group.line}")
        elif group.position > 0:  # the first pass goes without saying
            places.append(f"pass {group.position + 1} of the loop on line {group.line}")
    return ("in " + ", in ".join(places),) if places else ()
