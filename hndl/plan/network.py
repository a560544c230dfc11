"""What an analysis and a plan have in common.

The methods that draw a network import the layers above this one when they are called. `ResolvedPlan` has a few more of
that kind, and nothing else in HNDL imports upwards.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from ..errors import Diagnostic
from ..registry import Registry, era_of
from ..shapes.conditions import Condition
from ..solver.nodes import Node, Port, SolvedShape
from ..values import FrozenDict

if TYPE_CHECKING:
    import graphviz


class Printer(Protocol):
    """What IPython passes to `_repr_pretty_`."""

    def text(self, text: str) -> None: ...


class _AsResolved:
    """A network's registry: the one that it was given, or an earlier copy once something there is redefined."""

    def __set__(self, network: Network, registry: Registry) -> None:
        vars(network).update(registry=registry, _era=era_of(registry))

    def __get__(self, network: Network | None, owner: type) -> Registry:
        if network is None:
            raise AttributeError("registry")  # tells the dataclass that the field has no default
        era = vars(network).get("_era")  # an unpickled plan has none
        if era is not None and era.registry is not None:
            return era.registry
        return vars(network)["registry"]


@dataclass(frozen=True, eq=False, repr=False)
class Network:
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
    def input_shape(self) -> SolvedShape:
        """The input's shape, or a mapping by name when there are several."""
        return _shapes(self.inputs)

    @property
    def output_shape(self) -> SolvedShape:
        """The output's shape, or a mapping by name when there are several."""
        return _shapes(self.outputs)

    def to_graphviz(self) -> graphviz.Digraph:
        """The diagram as a `graphviz.Digraph`."""
        from ..render import to_graphviz
        from ..torch.describe import describe

        return to_graphviz(describe(self, details=False))

    def to_mermaid(self) -> str:
        """The diagram as a Mermaid flowchart."""
        from ..render import to_mermaid
        from ..torch.describe import describe

        return to_mermaid(describe(self, details=False))

    def to_svg(self, *, direction: str = "TB", depth: int | None = None) -> str:
        """A figure for a paper or a slide, as the text of an SVG file.

        >>> from hndl import resolve
        >>> plan = resolve("for _ in range(12): linear(64); relu()", ("B", 64))
        >>> "× 12" in plan.to_svg(direction="LR")
        True

        Args:
            direction: `"TB"` runs from top to bottom, and `"LR"` from left to right.
            depth: How many levels of blocks and long loops to open. By default, as many as fit a page.
        """
        from ..render import figure
        from ..torch.describe import describe

        figure.check_options(direction, depth)  # before the slow part
        return figure.to_svg(describe(self), direction=direction, depth=depth)

    def to_html(self, *, title: str | None = None) -> str:
        """One web page with the interactive table and diagram, which works offline. `title` is its heading.

        >>> from hndl import resolve
        >>> resolve("linear(8); relu()", ("B", 4)).to_html().lower().startswith("<!doctype html>")
        True
        """
        from ..render import to_html
        from ..torch.describe import describe

        return to_html(describe(self), title=title)

    def __str__(self) -> str:
        from ..render import to_text
        from ..torch.describe import describe

        return to_text(describe(self, macs=True, details=False), whole=True)

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, Any]:
        from ..render import to_bundle
        from ..torch.describe import describe

        return to_bundle(describe(self), shown=self)

    def _repr_pretty_(self, printer: Printer, cycle: bool) -> None:
        from ..render import to_text
        from ..torch.describe import describe

        printer.text(to_text(describe(self, details=False)))


def _shapes(ports: tuple[Port, ...]) -> SolvedShape:
    if len(ports) == 1:
        return ports[0].shape
    return FrozenDict({port.name: port.shape for port in ports})
