"""A config as statements, blocks and loops, ready to be written."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from .steps import Step, Wire


@dataclass(frozen=True, slots=True)
class Variable:
    """A block's parameter or a loop's variable, in the place of a value."""

    name: str


@dataclass(eq=False)
class Parameter:
    name: str
    role: str
    """The name of the first argument that it sets, such as `out_channels`."""
    default: Any = ...
    """`...` if it has none."""


@dataclass(eq=False)
class Loop:
    variables: tuple[str, ...]
    """The parameters of the block that change from pass to pass."""
    first_number: int
    """The number that the first pass has in its path."""
    renamed: dict[str, str] = field(default_factory=dict)
    """The loop's own name for each variable."""


PASSES = "passes"
"""The argument of a looped statement that has its count, or else a row of values for each pass."""


@dataclass(eq=False)
class Statement:
    """A call of an operator or a block. A block may be called in a loop, each pass taking the last one's result."""

    callee: str | Block
    inputs: list[Wire]
    outputs: list[Wire]
    arguments: dict[str, Any]
    path: str
    step: Step | None = None
    loop: Loop | None = None
    name: str = ""


@dataclass(eq=False)
class Body:
    inputs: list[Wire]
    statements: list[Statement]
    outputs: list[Wire]


@dataclass(eq=False)
class Block:
    """A `def`. Its body is that of its first call, with a `Variable` wherever the calls differ."""

    kind: type
    path: str
    body: Body
    calls: int
    parameters: list[Parameter] = field(default_factory=list)
    name: str = ""


@dataclass(eq=False)
class Program:
    blocks: list[Block]
    main: Body
