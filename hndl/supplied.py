"""The user's own code and networks, passed in as constants and called like layers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from .graph import Graph

EXAMPLE_BATCH = 7
"""The batch size at which the user's code is run. Another axis is unlikely to have it by chance."""

Example: TypeAlias = tuple[tuple[int, ...], str]
"""The shape and the dtype of a tensor."""

Path: TypeAlias = tuple[int | str, ...]
"""The positions and keys that lead to a tensor inside a result."""


@dataclass(frozen=True)
class Unusable:
    """A result that no node can give: a tensor whose first axis is not the batch, or something that is no tensor."""

    what: str


class Behaviour(NamedTuple):
    """What must be known of the user's code to add its node."""

    layout: Any
    """What it returns, in lists and dicts: the `Path` of each tensor that is batch first, `None`, or an `Unusable`."""
    changes_inputs: bool = False


@dataclass(frozen=True, eq=False)
class Supplied:
    name: str


@dataclass(frozen=True, eq=False)
class SuppliedCode(Supplied):
    """A module, a module class or a function. `operators/_user_code.py` has the subclass that can run it."""

    kind: str
    code: Any
    first_parameter: str
    """That of the function, or of `forward`."""
    parameters: tuple[str, ...]
    """All that a call may pass, as a `def` would write them."""

    def behaviour(self, values: Mapping[str, Any], inputs: Mapping[str, Example]) -> Behaviour:
        """Both arguments are by keyword, or by position as a string. `"1.0"` is the first item of argument 1."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class SuppliedNetwork(Supplied):
    """A plan or a model, whose nodes are copied into the config's graph."""

    graph: Graph
    nodes: Sequence[Any]
    """The same calls, as they were resolved."""
    modules: Mapping[str, Any] | None
    """A model's, by node id."""
