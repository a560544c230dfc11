"""What an operator's `relation=` and `advice=` see of a node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NoReturn, Protocol, TypeAlias

Cause: TypeAlias = "tuple[str, int] | str"
"""Where a number came from: `(port, axis)`, or an argument's name."""


@dataclass(frozen=True)
class Advice:
    """A likely remedy.

    With `insert` (a call to put in front of `port`, by default the first input) or `arguments` (values to set; `None`
    removes one) it is an edit, and is offered only if the edited network resolves. `likely` advice is still shown as
    plain text when no edit does. Advice with no edit is always shown.
    """

    text: str
    _: KW_ONLY
    insert: str = ""
    port: str = ""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    likely: bool = False


class NodeView(Protocol):
    """One node during solving. A relation runs again whenever a neighbour learns something, and only adds facts.

    A size is an `int`, a `Dim` when it depends on a free axis, or `None` while unknown. Writing `None` does nothing.
    """

    @property
    def args(self) -> Mapping[str, Any]:
        """The arguments. One that is still to be inferred is absent, and reads as `None`."""

    @property
    def inputs(self) -> tuple[str, ...]:
        """The input ports that the call binds: `x0`, `x1`, ... for a variadic port, without absent optional ones."""

    @property
    def outputs(self) -> tuple[str, ...]:
        """The output ports."""

    @property
    def by_position(self) -> tuple[str, ...]:
        """The arguments that the call passes without a keyword."""

    @property
    def written(self) -> tuple[str, ...]:
        """The arguments that the call spells out, even if with their defaults."""

    @property
    def trainable(self) -> bool:
        """Whether any of the node is to train, by the call's `trainable=` or else by the operator's default."""

    @property
    def policy(self) -> str | None:
        """The identity of the selected policy."""

    @property
    def alias(self) -> str:
        """What the author called the operator."""

    @property
    def compute_dtype(self) -> str:
        """The dtype that the plan's layers work in."""

    @property
    def registry(self) -> Any:
        """The registry that the network is resolved with."""

    @property
    def failed(self) -> bool:
        """In `advice=`: whether this node has the error, rather than having supplied one of its numbers."""

    def shape(self, port: str) -> tuple[Any, ...] | None:
        """The port's sizes, batch first, or `None` while its rank is unknown."""

    def show(self, port: str) -> str:
        """The port's shape as messages write it."""

    def variable(self, port: str) -> str | None:
        """The variable that the call passes to a port, if it passes a plain one."""

    def rank(self, port: str, rank: int | None = None) -> int | None:
        """Read the port's number of axes, after setting it if `rank` is given."""

    def axis(
        self, port: str, index: int, value: Any = None, *, because: Sequence[Cause] = (), rule: str = "", role: str = ""
    ) -> Any:
        """Read an axis, after setting it if `value` is given. A negative index counts from the end.

        `because` and `rule` (such as `"6 × 6 × 24"`) feed explanations. `role` marks the size, wherever it is copied.
        """

    def is_written(self, port: str, index: int) -> bool:
        """Whether an axis has a size that was written as some node's argument, and only copied since."""

    def role(self, port: str, index: int) -> str:
        """The mark on an axis: what `axis(role=)` set, or `"input"` for a size straight from an input shape."""

    def same(self, port: str, index: int, other: str, other_index: int) -> None:
        """Make two axes equal, in whichever direction is known."""

    def equal(self, port: str, other: str) -> None:
        """Make two ports' shapes equal."""

    def arg(self, name: str, value: Any = None, *, because: Sequence[Cause] = (), rule: str = "") -> Any:
        """Read an argument, after inferring it (or checking the written one) if `value` is given."""

    def dtype(self, port: str, name: str | None = None) -> str | None:
        """Read a port's dtype, after setting it if `name` is given. `"compute"` is the plan's."""

    def batch(self, port: str) -> Any:
        """The port's batch size, such as `B` or `2*B`."""

    def share_batch(self, *ports: str) -> None:
        """Give the ports (all of them, if none is named) one batch size."""

    def product(self, port: str, other: str) -> None:
        """Give two ports the same number of elements an example, and solve for a lone unknown axis."""

    def interval(self, port: str, index: int, low: Any, high: Any) -> None:
        """Keep an axis within bounds, both included; `None` leaves a side open. Bounds that meet fix the axis."""

    def require(
        self,
        left: Any,
        relation: str,
        right: Any,
        message: str,
        *,
        because: Sequence[Cause] = (),
        help: str = "",
        code: str = "E_CONSTRAINT",
    ) -> None:
        """Insist on `left relation right`: `==`, `>=`, `<=`, or `%` for "is a multiple of".

        Nothing happens while a side is `None`. If the answer depends on a free axis it becomes a condition of the plan.
        """

    def settled(self, *, last: bool = False) -> bool:
        """False at first; the relation then runs once more, with True, when nothing else can be deduced.

        This is the place for a documented default, such as the rank of `reshape(512)`. With `last`, it waits
        for the other nodes' defaults too.
        """

    def error(self, code: str, message: str, *, because: Sequence[Cause] = (), help: str = "") -> NoReturn:
        """Fail the node. The numbers in `because` are traced to their lines, and an argument among them is marked."""

    def warn(self, code: str, message: str, *advice: Advice) -> None:
        """Report something that resolves but is probably a mistake."""
