"""The fields of a node that come from solving."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from .nodes import SolvedShape


class Findings(NamedTuple):
    """Equal nodes share one of these, and so share the mappings in it."""

    args: Mapping[str, Any]
    input_shapes: Mapping[str, SolvedShape]
    output_shapes: Mapping[str, SolvedShape]
    input_dtypes: Mapping[str, str | None]
    output_dtypes: Mapping[str, str | None]
    inferred: tuple[str, ...]
    symbols: Mapping[str, int]
    status: Literal["resolved", "open", "failed"]
