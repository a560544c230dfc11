"""The solver's state: write-once facts about tensors and arguments.

A long network has tens of thousands of these objects, and Python's garbage collector visits each. So they have slots,
and hold no container that they can do without.
"""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from ..errors import Span
from ..graph import Call, Ref
from ..operator.view import Advice
from ..shapes import format_shape, same

RANK = "rank"
DTYPE = "dtype"

Key: TypeAlias = int | str
"""What a fact is about: an axis, `RANK` or `DTYPE` of a tensor, or the name of a node's argument."""

Value: TypeAlias = Any
"""A size, which is an `int` or a `Dim`; a rank; a dtype's name; or an argument's value. The key says which."""

Kind: TypeAlias = Literal["input", "output", "written", "derived"]
"""Whether a fact was declared for one of the network's inputs or outputs, written as an argument, or worked out."""


class Fact:
    """One value, and how it was reached.

    Attributes:
        holder: The tensor or the node that it is about.
        node: The node that worked it out.
        rule: The formula, for explanations. In a declared fact, the port's name and shape.
        role: A relation's mark on a size. In a declared fact, the port's name.
        origin: The fact that first had the value, before any that merely copied it.
    """

    __slots__ = ("holder", "key", "value", "kind", "node", "_causes", "rule", "role", "origin")

    def __init__(
        self,
        holder: Tensor | NodeState,
        key: Key,
        value: Value,
        kind: Kind = "derived",
        node: NodeState | None = None,
        causes: tuple[Fact, ...] = (),
        rule: str = "",
        role: str = "",
    ) -> None:
        self.holder = holder
        self.key = key
        self.value = value
        self.kind = kind
        self.node = node
        self.rule = rule
        self.role = role
        self.origin: Fact = self
        self._causes: Fact | tuple[Fact, ...] = causes
        if len(causes) == 1:  # the usual case, which needs no tuple
            self._causes = cause = causes[0]
            if not role and (cause.value is value or same(cause.value, value)):
                self.origin = cause.origin

    @property
    def causes(self) -> tuple[Fact, ...]:
        """The facts that it follows from."""
        causes = self._causes
        return (causes,) if isinstance(causes, Fact) else causes

    @property
    def is_copy(self) -> bool:
        return self.origin is not self

    @property
    def mark(self) -> str:
        """The role that a relation gave this value."""
        return self.origin.role if self.origin.kind == "derived" else ""


class Tensor:
    """What is known of one tensor.

    Attributes:
        port: Its name at its producer, or as an input of the network. It is empty for one that a mistake has hidden.
        bounds: The least and the greatest size of some of the axes that are still unknown.
        watchers: Its producer and its readers, which run again when it gains a fact.
        memo_key: Its facts as text, which `memo.py` keeps here. Any change of the facts resets it.
    """

    __slots__ = ("port", "producer", "facts", "bounds", "watchers", "memo_key")

    def __init__(self, port: str = "", producer: NodeState | None = None) -> None:
        self.port = port
        self.producer = producer
        self.facts: dict[Key, Fact] = {}
        self.bounds: dict[int, tuple[int | None, int | None]] = {}
        self.watchers: list[NodeState] = []
        self.memo_key = ""

    @property
    def ref(self) -> Ref | None:
        if not self.port:
            return None
        return Ref(self.producer.call.id if self.producer else None, self.port)

    def get(self, key: Key) -> Value:
        fact = self.facts.get(key)
        return None if fact is None else fact.value

    @property
    def shape(self) -> tuple[Value, ...] | None:
        facts = self.facts
        if RANK not in facts:
            return None
        return tuple([facts[axis].value if axis in facts else None for axis in range(facts[RANK].value)])

    @property
    def complete(self) -> bool:
        """Whether its whole shape is known."""
        facts = self.facts
        if RANK not in facts:
            return False
        other_facts = 2 if DTYPE in facts else 1
        return len(facts) - other_facts == facts[RANK].value

    def __str__(self) -> str:
        known_axes = [key for key in self.facts if isinstance(key, int)]
        if RANK not in self.facts and known_axes:
            return format_shape([*map(self.get, range(max(known_axes) + 1)), "..."])
        return format_shape(self.shape)


class Arguments(dict[str, Value]):
    """A node's arguments, in which one that is still to be inferred reads as `None`."""

    __slots__ = ()

    def __missing__(self, name: str) -> None:
        return None


class SharedModule:
    """The nodes that run one module. An argument that is inferred at one of them holds for all."""

    __slots__ = ("nodes", "arguments")

    def __init__(self, owner: NodeState) -> None:
        self.nodes = [owner]
        self.arguments: dict[str, Fact] = {}


class NodeState:
    """What is known of one node.

    Attributes:
        queued: Whether it is waiting for a visit.
        doubted: Whether its shapes rest on a guess, made after a mistake.
        probed: Whether its shapes were learnt from sample sizes.
        settled: 1 once it has been told that nothing else can be deduced, and so may apply its defaults; 2 once
            every other node has applied its own.
        shared: What it has in common with the nodes that run the same module, if there are any.
        warnings: The advice for each warning, by code and message.
    """

    __slots__ = (
        "call",
        "index",
        "ports",
        "args",
        "facts",
        "queued",
        "failed",
        "doubted",
        "probed",
        "settled",
        "shared",
        "warnings",
    )

    def __init__(self, call: Call, index: int) -> None:
        self.call = call
        self.index = index
        self.ports: dict[str, Tensor] = {}
        self.args = Arguments(call.args)
        self.facts: dict[Key, Fact] = {}
        self.queued = False
        self.failed = call.operator is None
        self.doubted = False
        self.probed = False
        self.settled = 0
        self.shared: SharedModule | None = None
        self.warnings: dict[tuple[str, str], tuple[Advice, ...]] = {}

    def argument(self, name: str) -> Fact | None:
        """An argument's fact. Those of written arguments are made on demand, since most are never asked for."""
        if name not in self.facts and name in self.args:
            self.facts[name] = Fact(self, name, self.args[name], "written", self)
        return self.facts.get(name)

    @property
    def inputs(self) -> list[Tensor]:
        return [self.ports[port] for port in self.call.inputs]

    @property
    def outputs(self) -> list[Tensor]:
        return [self.ports[port] for port in self.call.outputs]

    @property
    def first_input(self) -> Tensor:
        return self.ports[next(iter(self.call.inputs))]

    @property
    def span(self) -> Span | None:
        return self.call.site.call if self.call.site else None

    def span_of(self, part: object) -> Span | None:
        """Where an argument or a port is written, if it is."""
        site = self.call.site
        if site and isinstance(part, str) and part in site.parts:
            return site.parts[part].value
        return None

    def text_of(self, part: str) -> str:
        """What is written for an argument or a port, if that stands on one line."""
        span = self.span_of(part)
        if span is None or span.line != span.end_line:
            return ""
        return span.text[span.column - 1 : span.end_column - 1]

    def port_of(self, tensor: object) -> str | None:
        return next((port for port, other in self.ports.items() if other is tensor), None)

    @property
    def by_line(self) -> str:
        """The call as it is written, which in a loop or a block stands for many nodes."""
        if self.span:
            return f"{self.call.alias} (line {self.span.line})"
        return f"{self.call.alias} ({self.call.id})"

    def __str__(self) -> str:
        if self.span and self.call.groups:
            return f"{self.call.alias} ({self.call.id}, line {self.span.line})"
        return self.by_line


class Failure(Exception):
    """A node cannot be satisfied.

    Attributes:
        facts: The numbers involved.
        clashes: How many axes clash, if that is what is wrong.
    """

    def __init__(
        self,
        code: str,
        message: str,
        facts: tuple[Fact, ...] = (),
        help: str = "",
        *,
        notes: tuple[str, ...] = (),
        advice: tuple[Advice, ...] = (),
        clashes: int = 0,
    ) -> None:
        self.code = code
        self.message = message
        self.facts = facts
        self.help = help
        self.notes = notes
        self.advice = advice
        self.clashes = clashes


class Mismatch(Exception):
    """A fact was about to be given a second, different value."""

    def __init__(self, old: Fact, new: Fact) -> None:
        self.old = old
        self.new = new
