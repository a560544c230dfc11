"""Describe a network once, as plain text in rows, for each display to draw."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..errors import HNDLError
from ..graph import Ref
from ..plan.to_graph import sizes_of
from ..shapes import names_in, shown_shape
from ..shapes.conditions import Conditions
from ..solver import Node, Port
from ..solver.results import Network
from ..text import printable, shorten
from ..torch.costs import Cost, Profile, Survey, profile, total
from ..torch.runtime.free_axes import batch_axes
from ..values import literal
from . import numbers as figures
from .outline import COMFORTABLE_ROWS, Item, Section, outline, with_repeated_calls

_TYPICAL_SIZE = {4: 224, 5: 32}
_TYPICAL_LENGTH = 128
_MOST_MEASURED = 1_000
"""Counting MACs runs each different layer once, which for thousands of them would hold the display up."""


class Argument(NamedTuple):
    text: str
    inferred: bool = False


class Row(NamedTuple):
    """One line of the table. `kind` is `input`, `node`, `section` or `gap`; `key` links it to the diagram."""

    kind: str
    key: str
    name: str
    operation: str
    arguments: tuple[Argument, ...]
    shape: str
    figures: tuple[str, ...]
    depth: int = 0
    status: str = "resolved"
    repeats: str = ""
    hint: str = ""
    shares: tuple[float, float] = (0.0, 0.0)
    """The row's part of all parameters, and of all MACs."""


class Report:
    def __init__(
        self, network: Network, model: Any = None, name: str = "", remarks: Sequence[str] = (), whole: bool = False
    ) -> None:
        self.network, self.name, self.remarks = network, name, remarks
        self.device = None if model is None else str(model.device)
        self.dtype = network.dtype if model is None else str(model._marker.dtype).removeprefix("torch.")
        """A model may have been cast since it was built."""
        self.modules = None if model is None else {node.id: model[node.id] for node in network.nodes}
        self.survey = Survey.of(network, network.registry)
        self.measured = whole or _distinct(network.nodes) <= _MOST_MEASURED
        self.profile = _typical_profile(network, self.modules, self.survey, self.measured)
        self.costs = {cost.id: cost for cost in self.profile.rows}
        self.failed = {d.node for d in network.diagnostics if d.severity == "error"}
        self.warned = {d.node for d in network.diagnostics if d.severity == "warning"}
        self.nodes = network.nodes if whole else with_repeated_calls(network.nodes)
        self.items = outline(self.nodes, self.failed | self.warned, whole)
        self._index = {node.id: index for index, node in enumerate(network.nodes)}
        self._texts: dict[Any, Any] = {}

    def abridge(self) -> None:
        """Leave out more than the page's length alone would call for."""
        self.items = outline(self.nodes, self.failed | self.warned, most=COMFORTABLE_ROWS)

    def key(self, item: Item | Port) -> str:
        if isinstance(item, Port):
            return f"i{self.network.inputs.index(item)}"
        if isinstance(item, Section):
            return f"s{self._index[item.nodes[0].id]}_{item.nodes[0].groups.index(item.group) if item.group else 'x'}"
        return str(self._index[item.id])

    def status(self, node: Node) -> str:
        if node.id in self.failed or node.status == "failed":
            return "failed"
        return "warned" if node.id in self.warned else node.status

    def cost(self, item: Item) -> Cost:
        return total(self.costs[node.id] for node in item.nodes) if isinstance(item, Section) else self.costs[item.id]

    def port_text(self, port: Port) -> str:
        dtype = "" if port.dtype in (None, self.network.dtype) else f" {port.dtype}"
        return f"{shown_shape(port.shape)}{dtype}"

    @property
    def facts(self) -> list[tuple[str, str]]:
        """The header's figures and what they count. A network that is wrong has only those that are known."""
        cost, found = self.profile, []
        if cost.parameters is not None and cost.trainable_parameters is not None:
            found.append((figures.exact(cost.parameters), "parameters"))
            found += (
                [(figures.share(cost.trainable_parameters, cost.parameters), "trainable")] if cost.parameters else []
            )
            found.append((figures.rounded(cost.macs), "MACs"))
            found.append((figures.size(cost.parameter_bytes), f"in {self.dtype}"))
        return found + ([(self.device, "device")] if self.device else [])

    @property
    def note(self) -> str:
        """What the figures rest on."""
        sizes = ", ".join(f"{name}={size}" for name, size in self.profile.sizes.items())
        if not self.measured:
            return (
                f"Activations are for {sizes}. " * bool(sizes)
                + "For this many different layers, MACs are left to plan.profile()."
            )
        return f"MACs and activations are for {sizes}." if sizes else ""

    @property
    def legend(self) -> str:
        inferred = any(argument.inferred for node in self.network.nodes for argument in self._arguments(node))
        return "* inferred. " * inferred + self.note

    def rows(self, items: Sequence[Item] | None = None, depth: int = 0) -> Iterator[Row | Section]:
        """The rows in order. A section follows its own rows when some of its nodes are hidden."""
        if items is None:
            for port in self.network.inputs:
                yield Row(
                    "input", self.key(port), port.name, "input", (), self.port_text(port), ("",) * len(figures.COLUMNS)
                )
        for item in self.items if items is None else items:
            yield self.row(item, depth)
            if isinstance(item, Section):
                yield from self.rows(item.items, depth + 1)
                yield from [item] if item.hidden and item.group else []

    def row(self, item: Item, depth: int) -> Row:
        cost = self.cost(item)
        shares = (_share(cost.parameters, self.profile.parameters), _share(cost.macs, self.profile.macs))
        if isinstance(item, Section):
            kind, name = ("section", item.group.name) if item.group else ("gap", "")
            title, shape = printable(shorten(" ".join(item.title.split()), 48)), self.shape(item.nodes[-1])
            return Row(
                kind,
                self.key(item),
                name,
                title,
                (),
                shape,
                figures.cells(cost),
                depth,
                repeats=item.repeats,
                shares=shares,
            )
        arguments, shape = (*self._sources(item), *self._arguments(item)), self.shape(item)
        return Row(
            "node", self.key(item), item.id, item.op, arguments, shape, figures.cells(cost), depth, self.status(item),
            hint=self._hint(item), shares=shares,
        )  # fmt: skip

    def _hint(self, node: Node) -> str:
        """A long table has none, which keeps the notebook small."""
        if len(self.nodes) > COMFORTABLE_ROWS:
            return ""
        inputs = ", ".join(map(shown_shape, list(node.input_shapes.values())[:6]))
        return f"{f'line {node.line}: ' if node.line else ''}{inputs} → {self.shape(node)}"

    def shapes(self, node: Node) -> list[str]:
        ports = (Port(port, None, shape, node.output_dtypes[port]) for port, shape in node.output_shapes.items())
        return [self.port_text(port) for port in ports]

    def shape(self, node: Node) -> str:
        like = (*node.output_shapes.values(), *node.output_dtypes.values())
        if like not in self._texts:
            texts = self.shapes(node)
            self._texts[like] = ", ".join(texts if len(texts) <= 6 else [*texts[:5], f"and {len(texts) - 5} more"])
        return self._texts[like]

    def _sources(self, node: Node) -> list[Argument]:
        """Where the inputs come from, unless it is just the row above."""
        index, refs = self._index[node.id], list(node.inputs.values())
        above = Ref(self.network.nodes[index - 1].id, "out") if index else self.network.inputs[-1].ref
        if refs == [above] or not any(refs):
            return []
        names = [str(ref or "?") for ref in refs]
        return [Argument(f"← {', '.join(names if len(names) <= 6 else [*names[:5], '…'])}")]

    def arguments(self, node: Node, defaults: bool = True) -> Iterator[tuple[str, str, str]]:
        """Name, value and origin: `written`, `inferred`, `open` or `default`."""
        registry = self.network.registry
        declared = registry[node.op].args if node.op in registry else {}
        for name, value in node.args.items():
            inferred = name in node.inferred
            if not (defaults or inferred or value is None or name in node.written):
                continue
            # A revision is no use to read, found or not, and would change the output whenever its repository does.
            textual = name not in node.written and name in declared and declared[name].type is str
            noise = textual and (declared[name].inferable if value is None else inferred and len(value) > 28)
            if name != "input_count" and not noise:
                text = "?" if value is None else declared[name].show(value) if name in declared else literal(value)
                origin = "written" if name in node.written else "open" if value is None else "default"
                yield name, printable(shorten(text, 200)), "inferred" if inferred else origin
        for name, value in zip(("policy", *node.options._fields), (node.policy, *node.options)):
            if value not in (None, {}):
                yield name, printable(shorten(literal(value), 200)), "written"

    def _arguments(self, node: Node) -> list[Argument]:
        # The solver gives like nodes the very same arguments.
        like = (id(node.args), node.op, node.written, node.inferred, node.policy, node.options)
        if like not in self._texts:
            self._texts[like] = self._write_arguments(node)
        return self._texts[like]

    def _write_arguments(self, node: Node) -> list[Argument]:
        given = self.arguments(node, defaults=False)
        found = [Argument(f"{name}={shorten(text, 72)}", origin == "inferred") for name, text, origin in given]
        return sorted(found, key=lambda argument: argument.inferred)


def _share(part: int | None, whole: int | None) -> float:
    return part / whole if part and whole else 0.0


def _distinct(nodes: Sequence[Node]) -> int:
    if len(nodes) <= _MOST_MEASURED:
        return len(nodes)
    return len({(node.op, node.args, node.input_shapes) for node in nodes})


def typical_sizes(network: Network) -> dict[str, int]:
    """One example, with each free axis at a size that is usual for its kind and that fits."""
    conditions = Conditions(network.requirements)
    sizes = {name: conditions.nearest(name, 1) for name in batch_axes(network)}
    for port in network.inputs:
        for name in names_in(*sizes_of(port.shape) or ()):
            sizes.setdefault(name, conditions.nearest(name, _TYPICAL_SIZE.get(len(port.shape), _TYPICAL_LENGTH)))
    return sizes


def _typical_profile(network: Network, modules: Any, survey: Survey, macs: bool) -> Profile:
    try:
        return profile(network, typical_sizes(network), modules, survey, macs)
    except HNDLError:
        return profile(network, {}, modules, survey, macs)
