"""What solving yields, as frozen values with public shapes."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from ..errors import Diagnostic, Span
from ..graph import Group, Options, Ref
from ..registry import Registry, era_of
from ..shapes import Shape
from ..shapes.conditions import Condition
from ..values import FrozenDict

if TYPE_CHECKING:
    from ..plan import ResolvedPlan
    from .solve import Solution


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
    input_shapes: Mapping[str, Any]
    output_shapes: Mapping[str, Any]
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
    span: Span | None = field(default=None, compare=False)
    groups: tuple[Group, ...] = field(default=(), compare=False)

    @property
    def line(self) -> int | None:
        return self.span.line if self.span else None


@dataclass(frozen=True)
class Port:
    """An input or an output of the network. `declared` is the shape that the host gave, if any."""

    name: str
    ref: Ref | None
    shape: Any
    dtype: str | None
    declared: Shape | None = None


class _AsResolved:
    """A network's registry: the one that it was given, or an earlier copy once something there is redefined."""

    def __set__(self, network: Network, registry: Registry) -> None:
        vars(network).update(registry=registry, _era=era_of(registry))

    def __get__(self, network: Network | None, owner: type) -> Registry:
        if network is None:
            raise AttributeError("registry")  # tells the dataclass that the field has no default
        era = vars(network).get("_era")  # an unpickled plan has none
        return (era and era.registry) or vars(network)["registry"]


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """What an analysis and a plan have in common, and all that a display needs."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    nodes: tuple[Node, ...]
    dtype: str
    requirements: tuple[Condition, ...]
    """`conditions` as data."""
    diagnostics: tuple[Diagnostic, ...]
    source: str | None
    registry: Registry = _AsResolved()  # type: ignore[assignment]

    @property
    def conditions(self) -> tuple[str, ...]:
        """What the free axes must meet, each as a Python expression such as `H % 16 == 0`."""
        return tuple(map(str, self.requirements))

    @property
    def input_shape(self) -> Any:
        """The input's shape, or a mapping by name when there are several."""
        return _shapes(self.inputs)

    @property
    def output_shape(self) -> Any:
        """The output's shape, or a mapping by name when there are several."""
        return _shapes(self.outputs)

    def to_graphviz(self) -> Any:
        """The diagram as a `graphviz.Digraph`."""
        return late("render").to_graphviz(self)

    def to_mermaid(self) -> str:
        """The diagram as a Mermaid flowchart."""
        return late("render").to_mermaid(self)

    def __str__(self) -> str:
        return late("render").to_text(self, whole=True)

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, Any]:
        return late("render").to_bundle(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(late("render").to_text(self))


@dataclass(frozen=True, eq=False, repr=False)
class Analysis(Network):
    """All that can be said about a config, right or wrong. `plan` is `None` if there is an error."""

    plan: ResolvedPlan | None = None
    _solution: Solution | None = None
    """The solver's facts, from which a display tells why each size is what it is."""

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_solution": None}  # facts link to each other too deeply to pickle

    @property
    def errors(self) -> tuple[Diagnostic, ...]:
        return tuple(diagnostic for diagnostic in self.diagnostics if diagnostic.severity == "error")

    def __repr__(self) -> str:
        return f"<Analysis: {len(self.nodes)} nodes, {', '.join(d.code for d in self.errors) or 'resolved'}>"


def late(module: str) -> Any:
    """A layer above this one. Only the convenience methods of plans, analyses and models may reach upwards."""
    return importlib.import_module(f"hndl.{module}")


def _shapes(ports: tuple[Port, ...]) -> Any:
    return ports[0].shape if len(ports) == 1 else FrozenDict({port.name: port.shape for port in ports})
