"""Describe a call as data, so that an operator can say how exported source makes its module.

The arguments of a `Construction` are plain values, dtypes, or the classes of this file.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Construction:
    """A call of a function or a class. The exported file gets a copy of its source."""

    function: Callable[..., object]
    args: tuple[object, ...] = ()
    kwargs: Mapping[str, object] = field(default_factory=dict)
    name: str = ""
    """What to call the copy, if not by its own name."""


@dataclass(frozen=True)
class Constant:
    """A long plain value, such as a configuration. It is written once, under a name at the top of the file."""

    name: str
    value: object


@dataclass(frozen=True)
class FromCaller:
    """Code of the user's, which becomes a required argument of the exported class."""

    key: tuple[str, ...]
    """Equal keys stand for the same argument. The last part is the name that it should have."""
    meaning: str
    """Its description in the class's docstring."""


@dataclass(frozen=True)
class IfLoadingWeights:
    """A call that reads the checkpoint's weights. It gives `None` instead if the caller asks for no weights."""

    reader: Construction
