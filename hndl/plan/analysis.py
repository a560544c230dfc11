"""`Analysis`: what `analyze` returns."""

from __future__ import annotations

from dataclasses import dataclass

from ..errors import Diagnostic
from ..solver import Solution
from .network import Network
from .plan import ResolvedPlan


@dataclass(frozen=True, eq=False, repr=False)
class Analysis(Network):
    """All that can be said about a config, right or wrong. `plan` is `None` if there is an error."""

    plan: ResolvedPlan | None = None
    _solution: Solution | None = None
    """The solver's facts, from which a display tells why each size is what it is."""
    definitions: tuple[str, ...] = ()
    """For a cell or a file that only defines blocks, their names. It has no plan, and need have no error."""

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_solution": None}  # facts link to each other too deeply to pickle

    @property
    def errors(self) -> tuple[Diagnostic, ...]:
        return tuple(diagnostic for diagnostic in self.diagnostics if diagnostic.severity == "error")

    def __repr__(self) -> str:
        codes = ", ".join(error.code for error in self.errors)
        return f"<Analysis: {len(self.nodes)} nodes, {codes or 'resolved'}>"
