"""What solving yields: frozen nodes and ports, with shapes as users see them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from ..errors import Span
from ..graph import Group, Options, Ref
from ..shapes import Shape
from ..values import FrozenDict

SolvedShape: TypeAlias = Any
"""A tuple of numbers, and of expressions such as `"H//2"`.

In an analysis a size may be `None`, and so may the whole shape. In a plan neither is, so a strict type would force
every reader of a plan to check for `None`.
"""


@dataclass(frozen=True)
class Node:
    """One operator call. In an `Analysis` an unknown size is `None`, and so is a shape of unknown rank."""

    id: str
    op: str
    """The operator's alias."""
    identity: str
    version: int
    args: Mapping[str, Any]
    inputs: Mapping[str, Ref | None]
    input_shapes: Mapping[str, SolvedShape]
    output_shapes: Mapping[str, SolvedShape]
    input_dtypes: Mapping[str, str | None]
    output_dtypes: Mapping[str, str | None]
    options: Options = Options()
    policy: str | None = None
    written: tuple[str, ...] = ()
    """The arguments that the call spells out."""
    inferred: tuple[str, ...] = ()
    symbols: Mapping[str, int] = field(default_factory=FrozenDict)
    """The shape symbols that the constructor asks for."""
    status: Literal["resolved", "open", "failed"] = "resolved"
    probed: bool = False
    """Whether its shapes were learnt from sample sizes, so that a model checks them again at each new size."""
    span: Span | None = field(default=None, compare=False)
    groups: tuple[Group, ...] = field(default=(), compare=False)

    @property
    def line(self) -> int | None:
        return self.span.line if self.span else None


@dataclass(frozen=True)
class Port:
    """An input or an output of the network. `declared` is the shape that the user gave, if any."""

    name: str
    ref: Ref | None
    shape: SolvedShape
    dtype: str | None
    declared: Shape | None = None
