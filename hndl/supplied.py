"""The user's own code and networks, passed in as constants and called like layers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from .graph import Graph

EXAMPLE_BATCH = 7
"""The batch size at which the user's code is run. Another axis is unlikely to have it by chance."""

Example: TypeAlias = tuple[tuple[int, ...], str]
"""The shape and the dtype of a tensor."""

Path: TypeAlias = tuple[int | str, ...]
"""The positions and keys that lead to a tensor inside a result."""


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

    def layout(self, values: Mapping[str, Any], inputs: Mapping[str, Example]) -> Any:
        """What it returns, with the `Path` of each tensor that keeps the batch first, and `None` for all else.

        Both arguments are by keyword, or by the position written as a string. Containers become lists and dicts.
        """
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class SuppliedNetwork(Supplied):
    """A plan or a model, whose nodes are copied into the config's graph."""

    graph: Graph
    nodes: Sequence[Any]
    """The same calls, as they were resolved."""
    modules: Mapping[str, Any] | None
    """A model's, by node id."""
