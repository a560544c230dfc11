"""The solver's state: write-once facts about tensors and arguments."""

from __future__ import annotations

from typing import Any

from ..errors import Span
from ..graph import Call, Ref
from ..operator.view import Advice
from ..shapes import format_shape, same

RANK, DTYPE = "rank", "dtype"


class Fact:
    """One value, and how it was reached.

    `key` is an axis, `RANK`, `DTYPE` or an argument's name. `kind` is `"input"` or `"output"` for the contract,
    `"written"` for an argument, else `"derived"`. `origin` skips the facts that merely copied the value.
    """

    __slots__ = ("holder", "key", "value", "kind", "node", "causes", "rule", "role", "origin")

    def __init__(
        self, holder: Tensor | NodeState, key: int | str, value: Any, kind: str = "derived",
        node: NodeState | None = None, causes: tuple[Fact, ...] = (), rule: str = "", role: str = "",
    ) -> None:  # fmt: skip
        self.holder, self.key, self.value, self.kind = holder, key, value, kind
        self.node, self.causes, self.rule, self.role = node, causes, rule, role
        copied = len(causes) == 1 and not role and (causes[0].value is value or same(causes[0].value, value))
        self.origin: Fact = causes[0].origin if copied else self

    @property
    def mark(self) -> str:
        """The role that a relation gave this value. (A contract's facts keep their port's name in `role`.)"""
        return self.origin.role if self.origin.kind == "derived" else ""


class Tensor:
    __slots__ = ("ref", "producer", "facts", "bounds", "watchers")

    def __init__(self, ref: Ref | None, producer: NodeState | None = None) -> None:
        self.ref, self.producer = ref, producer
        self.facts: dict[Any, Fact] = {}
        self.bounds: dict[int, tuple[Any, Any]] = {}
        self.watchers: list[NodeState] = []

    def get(self, key: int | str) -> Any:
        fact = self.facts.get(key)
        return None if fact is None else fact.value

    @property
    def shape(self) -> tuple[Any, ...] | None:
        facts = self.facts
        if RANK not in facts:
            return None
        return tuple([facts[axis].value if axis in facts else None for axis in range(facts[RANK].value)])

    @property
    def complete(self) -> bool:
        facts = self.facts
        return RANK in facts and len(facts) - (DTYPE in facts) == facts[RANK].value + 1

    def __str__(self) -> str:
        if RANK not in self.facts and (axes := [key for key in self.facts if isinstance(key, int)]):
            return format_shape([*map(self.get, range(max(axes) + 1)), "..."])
        return format_shape(self.shape)


class Arguments(dict[str, Any]):
    def __missing__(self, name: str) -> None:
        return None


class NodeState:
    __slots__ = (
        "call", "index", "ports", "args", "facts", "watchers", "queued", "failed", "doubted", "probed", "settled",
        "warnings", "precedent",
    )  # fmt: skip

    def __init__(self, call: Call, index: int) -> None:
        self.call, self.index = call, index
        self.ports: dict[str, Tensor] = {}
        self.args = Arguments(call.args)
        self.facts: dict[Any, Fact] = {}
        self.watchers: list[NodeState] = []
        self.queued = self.probed = self.settled = False
        self.failed = call.operator is None
        self.doubted = False
        """Whether its shapes rest on a guess, made after a mistake."""
        self.warnings: dict[tuple[str, str], tuple[Advice, ...]] = {}
        self.precedent: Any = None

    def argument(self, name: str) -> Fact | None:
        """An argument's fact. Those of written arguments are made on demand, since most are never asked for."""
        if name not in self.facts and name in self.args:
            self.facts[name] = Fact(self, name, self.args[name], "written", self)
        return self.facts.get(name)

    @property
    def span(self) -> Span | None:
        return self.call.site.call if self.call.site else None

    def span_of(self, part: object) -> Span | None:
        """Where an argument or a port is written, if it is."""
        site = self.call.site
        return site.parts[part].value if site and isinstance(part, str) and part in site.parts else None

    def port_of(self, tensor: object) -> str | None:
        return next((port for port, other in self.ports.items() if other is tensor), None)

    @property
    def by_line(self) -> str:
        """The call as it is written, which in a loop or a block stands for many nodes."""
        return f"{self.call.alias} (line {self.span.line})" if self.span else f"{self.call.alias} ({self.call.id})"

    def __str__(self) -> str:
        if self.span and self.call.groups:
            return f"{self.call.alias} ({self.call.id}, line {self.span.line})"
        return self.by_line


class Failure(Exception):
    """A node cannot be satisfied. `facts` are the numbers involved."""

    def __init__(
        self, code: str, message: str, facts: tuple[Fact, ...] = (), help: str = "", notes: tuple[str, ...] = (),
        advice: tuple[Advice, ...] = (), clashes: int = 0,
    ) -> None:  # fmt: skip
        self.code, self.message, self.facts = code, message, facts
        self.help, self.notes, self.advice = help, notes, advice
        self.clashes = clashes
        """How many axes clash, if that is what is wrong."""


class Mismatch(Exception):
    """A fact was about to be given a second, different value."""

    def __init__(self, old: Fact, new: Fact) -> None:
        self.old, self.new = old, new
