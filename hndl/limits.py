"""Bounds on how much work and memory a config may ask for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields

from .errors import HNDLError, Span
from .text import did_you_mean
from .values import brief


@dataclass(frozen=True)
class Limits:
    max_source_bytes: int = 2**20
    max_bracket_depth: int = 50
    max_block_depth: int = 8
    max_nodes: int = 50_000
    max_dimension: int = 2**31 - 1
    max_state_bytes: int = 64 * 2**30

    @classmethod
    def of(cls, overrides: Mapping[str, int] | Limits | None) -> Limits:
        if isinstance(overrides, Limits):
            return overrides
        if not isinstance(overrides, Mapping | None):
            raise HNDLError("E_ARGUMENT", "limits must be a mapping", help='write limits={"max_nodes": 100_000}')
        names = [field.name for field in fields(cls)]
        for name, value in (overrides or {}).items():
            if name not in names:
                remedy = did_you_mean(str(name), names, "limits")
                raise HNDLError("E_ARGUMENT", f"there is no limit called {brief(name)}", help=remedy)
            if type(value) is not int or value < 1:
                remedy = f"its default is {getattr(cls, name)}"
                raise HNDLError("E_ARGUMENT", f"{name} must be a positive integer, not {brief(value)}", help=remedy)
        return cls(**(overrides or {}))

    def exceeded(self, name: str, what: str, span: Span | None = None) -> HNDLError:
        return HNDLError(
            "E_RESOURCE",
            f"{what}, past the limit {name} = {getattr(self, name):,}",
            span,
            help=f'if this is intended, raise the limit with limits={{"{name}": ...}}',
        )
