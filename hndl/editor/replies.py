"""What an editor is told. In all of the texts, what stands in backticks is code."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Literal, NamedTuple, TypeAlias, TypeVar

from ..errors import Span

T = TypeVar("T")

ItemKind: TypeAlias = Literal["operator", "block", "tensor", "constant", "argument", "option", "value", "keyword"]


@dataclass(frozen=True)
class Reply(Generic[T]):
    value: T | None
    """`None` if there is nothing to say, or if nothing can be said before the pending work is done."""
    pending: tuple[str, ...] = ()
    """The slow work that a hurried request left undone. A patient request does it."""


class TextRange(NamedTuple):
    """A range of the text. Lines and columns count from 1, in code points, and the end is excluded."""

    line: int
    column: int
    end_line: int
    end_column: int

    @classmethod
    def of(cls, span: Span) -> TextRange:
        return cls(span.line, span.column, span.end_line, span.end_column)


@dataclass(frozen=True)
class Hint:
    """What to write at the end of a line."""

    line: int
    value: str = ""
    """A shape, or a constant's value."""
    inferred: tuple[str, ...] = ()
    """The arguments that were left out, such as `in_features=8`."""
    passes: tuple[str, ...] = ()
    """The value in each pass of a loop or call of a block, where they differ."""


@dataclass(frozen=True)
class TextEdit:
    place: TextRange
    text: str


@dataclass(frozen=True)
class QuickFix:
    title: str
    edits: tuple[TextEdit, ...]


@dataclass(frozen=True)
class Underline:
    """A diagnostic, as an editor underlines it."""

    code: str
    severity: str
    message: str
    place: TextRange
    unfinished: bool
    """Whether it only says that the last shape is not yet the output's, as is normal while lines are being added."""
    label: str
    notes: tuple[str, ...]
    help: tuple[str, ...]
    """The remedies that are not among the fixes."""
    fixes: tuple[QuickFix, ...]


@dataclass(frozen=True)
class Wait:
    """A line whose shape is unknown until some slow work is done."""

    line: int
    text: str


@dataclass(frozen=True)
class Annotations:
    """All that an editor draws over the text."""

    hints: tuple[Hint, ...]
    problems: tuple[Underline, ...]
    waits: tuple[Wait, ...]


@dataclass(frozen=True)
class Item:
    """An entry of the completion list."""

    text: str
    kind: ItemKind
    detail: str = ""
    needs_arguments: bool = False
    """Whether a call or a flag is incomplete until something follows its name."""


@dataclass(frozen=True)
class Completions:
    word: str
    """The text just before the cursor that an item replaces."""
    items: tuple[Item, ...] = ()
    """All that could stand there, likeliest first. The editor filters them by the word."""


@dataclass(frozen=True)
class Signature:
    """The call around the cursor."""

    name: str
    parameters: tuple[str, ...]
    active: int
    """The position of the parameter that is being typed, or -1."""
    help: str


@dataclass(frozen=True)
class Card:
    """What hovering over a word shows."""

    title: str
    paragraphs: tuple[str, ...] = ()
    rows: tuple[tuple[str, str], ...] = ()
    """Facts about this use of the word, each with its heading."""
    reasons: tuple[Reason, ...] = ()


@dataclass(frozen=True)
class Reason:
    """Why a size is what it is."""

    title: str
    """Such as `in_features = 8`."""
    steps: tuple[str, ...]


@dataclass(frozen=True)
class Definition:
    """Where a name comes from. With neither a file nor a cell, that is in the text itself."""

    place: TextRange
    file: Path | None = None
    cell: str = ""
    """The name of a cell of definitions."""
