"""What a figure shows, before anything has a place: boxes, and frames around them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ...description import NodeInfo
from ...graph import Ref
from .kinds import Kind
from .style import Font


class Phrase(NamedTuple):
    """Pieces of text that are joined by commas, and may be broken into lines there."""

    pieces: tuple[str, ...]
    font: Font


@dataclass(eq=False, kw_only=True)
class Item:
    inputs: list[Ref] = field(default_factory=list)
    outputs: list[Ref] = field(default_factory=list)
    """Those that something reads."""
    sources: dict[Ref | None, Ref | None] = field(default_factory=dict)
    """For each output, the input that its main path comes from. An item with no outputs has one under `None`."""
    name: str = ""
    shape: str = ""
    """Its output's, if that is worth saying."""
    count: int = 1


@dataclass(eq=False, kw_only=True)
class Box(Item):
    form: Literal["layer", "block", "joint", "port", "end"]
    """A `joint` is a sign in a circle. An `end` is invisible: a wire starts or stops there."""
    kind: Kind = "other"
    phrases: list[Phrase] = field(default_factory=list)
    sign: str = ""
    operands: dict[Ref, str] = field(default_factory=dict)
    """The letters that its title has for its inputs, where their order matters."""
    nodes: tuple[NodeInfo, ...] = ()
    """All that it stands for, in every pass."""
    is_frozen: bool = False
    has_failed: bool = False


@dataclass(eq=False, kw_only=True)
class Frame(Item):
    members: list[Item]
    carried: list[Ref] = field(default_factory=list)
    """Of a repeat's inputs, those whose place its outputs take in the next pass, in the same order."""
    is_numbered: bool = False
    """Whether numbers pair those inputs with the outputs, because a single straight path does not."""


def has_numbers(item: Item) -> bool:
    return isinstance(item, Frame) and (item.is_numbered or any(map(has_numbers, item.members)))


def boxes_in(items: Iterable[Item]) -> Iterator[Box]:
    for item in items:
        if isinstance(item, Frame):
            yield from boxes_in(item.members)
        elif isinstance(item, Box):
            yield item
