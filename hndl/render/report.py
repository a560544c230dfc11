"""A description as plain texts in rows, for the text table, the HTML and the diagram to draw."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from ..caching import cached_property
from ..description import ArgumentInfo, Cost, Description, NodeInfo, SourceLine, Status, TensorInfo, total
from ..graph import Ref
from ..shapes import Shape, shown_shape
from ..text import count, printable, shorten
from . import numbers
from .captions import has_inferred
from .colours import colour_of
from .columns import FIELD_COLUMNS, TITLES, has_fields
from .outline import COMFORTABLE_ROWS, MOST_ROWS, Gap, Leaf, Outline, Section

_MOST_LISTED = 6
"""Of a node's inputs or outputs."""


class ArgumentText(NamedTuple):
    text: str
    inferred: bool = False


class Row(NamedTuple):
    """One line of the table. `key` links it to the diagram."""

    kind: Literal["input", "node", "section", "gap"]
    key: str
    name: str
    operation: str
    shape: str
    cost: Cost | None = None
    arguments: tuple[ArgumentText, ...] = ()
    depth: int = 0
    status: Status = "resolved"
    colour: str = "grey"
    repeats: str = ""
    hint: str = ""
    place: SourceLine | None = None


class Fold(NamedTuple):
    """The line that follows a section's rows when some of its nodes are folded away."""

    key: str
    text: str
    leaves: list[Leaf]
    depth: int


class HeaderFact(NamedTuple):
    """A phrase in the header, of which `value` is stressed."""

    before: str
    value: str
    after: str

    def __str__(self) -> str:
        return " ".join(filter(None, self))


class Report:
    """A description with its folding.

    Args:
        description: What to show.
        whole: Whether to list every node, however many there are.
        most_rows: The length beyond which the middle of a list is left out.
    """

    def __init__(self, description: Description, *, whole: bool = False, most_rows: int = MOST_ROWS) -> None:
        self.description = description
        self.outline = Outline(description.body, find_repeats=not whole)
        if not whole:
            self.outline.fold_to_fit({diagnostic.node for diagnostic in description.diagnostics}, most_rows)
        # Equal nodes share these texts, which keeps a table of thousands of rows quick.
        self._shape_texts: dict[tuple[TensorInfo, ...], str] = {}
        self._argument_texts: dict[tuple[ArgumentInfo, ...], tuple[ArgumentText, ...]] = {}

    @cached_property
    def tensors(self) -> dict[Ref | None, TensorInfo]:
        """Every tensor, in the order in which they are made."""
        tensors: dict[Ref | None, TensorInfo] = {Ref(None, port.name): port for port in self.description.inputs}
        for node in self.description.nodes:
            for output in node.outputs:
                tensors[Ref(node.id, output.name)] = output
        return tensors

    def cost(self, entry: Leaf | Section | Gap) -> Cost:
        if isinstance(entry, Leaf):
            return entry.node.cost
        costs = [leaf.node.cost for leaf in self.outline.leaves_of(entry)]
        return total(costs, sees=costs[-1].sees)  # like its shape, a block's field is that of its last node

    def tensor_text(self, tensor: TensorInfo) -> str:
        """A shape, with the dtype if that is not the network's usual one."""
        if tensor.dtype in (None, self.description.dtype):
            return shown_shape(tensor.shape)
        return f"{shown_shape(tensor.shape)} {tensor.dtype}"

    def output_text(self, node: NodeInfo) -> str:
        text = self._shape_texts.get(node.outputs)
        if text is None:
            texts = [self.tensor_text(output) for output in node.outputs]
            if len(texts) > _MOST_LISTED:
                texts[_MOST_LISTED - 1 :] = [f"and {len(texts) - _MOST_LISTED + 1} more"]
            text = self._shape_texts[node.outputs] = ", ".join(texts)
        return text

    def input_shapes(self, node: NodeInfo) -> list[Shape | None]:
        return [self.tensors[ref].shape if ref else None for ref in node.inputs.values()]

    @property
    def facts(self) -> list[HeaderFact]:
        """The header's figures. A network that is wrong has only those that are known."""
        description = self.description
        cost = description.cost
        facts = []
        if cost.parameters is not None and cost.trainable_parameters is not None:
            facts.append(HeaderFact("", numbers.exact(cost.parameters), "parameters"))
            if cost.parameters:
                facts.append(HeaderFact("", numbers.share(cost.trainable_parameters, cost.parameters), "trainable"))
            facts.append(HeaderFact("", numbers.rounded(cost.macs), "MACs"))
            dtype = description.weight_dtype or description.dtype
            facts.append(HeaderFact("", numbers.size(cost.parameter_bytes), f"in {dtype}"))
        if description.device:
            facts.append(HeaderFact("on", description.device, ""))
        return facts

    @property
    def conditions(self) -> HeaderFact | None:
        if not self.description.conditions:
            return None
        return HeaderFact("needs", ", ".join(self.description.conditions), "")

    @property
    def sizes(self) -> str:
        """The sizes that MACs and activations assume, as in `B=1, T=128`."""
        return ", ".join(f"{name}={size}" for name, size in self.description.sizes.items())

    @property
    def note(self) -> str:
        """What the figures rest on."""
        if not self.description.macs_skipped:
            return f"MACs and activations are for {self.sizes}." if self.sizes else ""
        skipped = "For this many different layers, MACs are left to plan.profile()."
        return f"Activations are for {self.sizes}. {skipped}" if self.sizes else skipped

    @property
    def legend(self) -> str:
        if any(map(has_inferred, self.description.nodes)):
            return f"* inferred. {self.note}"
        return self.note

    @cached_property
    def has_fields(self) -> bool:
        """Whether the table gets columns for receptive fields and strides."""
        return has_fields(node.cost for node in self.description.nodes)

    @property
    def titles(self) -> tuple[str, ...]:
        return (*TITLES, *FIELD_COLUMNS) if self.has_fields else TITLES

    def rows(self) -> Iterator[Row | Fold]:
        for index, port in enumerate(self.description.inputs):
            yield Row("input", f"i{index}", port.name, "input", self.tensor_text(port))
        yield from self._rows_inside(None)

    def _rows_inside(self, parent: Section | None) -> list[Row | Fold]:
        rows: list[Row | Fold] = []
        for entry in self.outline.inside(parent):
            if isinstance(entry, Leaf):
                rows.append(self.node_row(entry, entry.depth))
            elif isinstance(entry, Section):
                rows += self._section_rows(entry)
            elif parent and entry.are_later_passes:
                passes = count((parent.repeats or 1) - 1, "more pass", "more passes")
                rows.append(Fold(parent.key, f"and {passes} like this", self.outline.leaves_of(entry), entry.depth))
            else:
                title = count(entry.count, "more node")
                shape = self._last_output(entry)
                rows.append(Row("gap", entry.key, "", title, shape, self.cost(entry), depth=entry.depth))
        return rows

    def _section_rows(self, section: Section) -> list[Row | Fold]:
        heading = Row(
            kind="section",
            key=section.key,
            name=section.name,
            operation=section.title,
            shape=self._last_output(section),
            cost=self.cost(section),
            depth=section.depth,
            repeats="" if section.repeats is None else f"×{section.repeats:,}",
            place=section.place,
        )
        if section.closed:
            text = f"{count(section.count, 'node')} inside"
            return [heading, Fold(section.key, text, self.outline.leaves_of(section), section.depth + 1)]
        return [heading, *self._rows_inside(section)]

    def _last_output(self, entry: Section | Gap) -> str:
        return self.output_text(self.description.nodes[entry.first + entry.count - 1])

    def node_row(self, leaf: Leaf, depth: int) -> Row:
        node = leaf.node
        status = self.description.status(node)
        return Row(
            kind="node",
            key=leaf.key,
            name=node.id,
            operation=node.op,
            shape=self.output_text(node),
            cost=node.cost,
            arguments=(*self._sources(leaf), *self._arguments(node)),
            depth=depth,
            status=status,
            colour="red" if status == "failed" else colour_of(node.category),
            hint=self._hint(node),
            place=node.place,
        )

    def _hint(self, node: NodeInfo) -> str:
        """A long table has none, which keeps the notebook small."""
        if len(self.description.nodes) > COMFORTABLE_ROWS:
            return ""
        inputs = ", ".join(map(shown_shape, self.input_shapes(node)[:_MOST_LISTED]))
        flow = f"{inputs} → {self.output_text(node)}"
        if node.place:
            return printable(f"{flow}\n{node.place.text}")
        return f"line {node.line}: {flow}" if node.line else flow

    def _sources(self, leaf: Leaf) -> list[ArgumentText]:
        """Where the inputs come from, unless it is just the row above."""
        refs = list(leaf.node.inputs.values())
        if not any(refs):
            return []
        if leaf.first:
            above = Ref(self.description.nodes[leaf.first - 1].id, "out")
        else:
            above = Ref(None, self.description.inputs[-1].name)
        if refs == [above]:
            return []
        names = [str(ref or "?") for ref in refs]
        if len(names) > _MOST_LISTED:
            names[_MOST_LISTED - 1 :] = ["…"]
        return [ArgumentText(f"← {', '.join(names)}")]

    def _arguments(self, node: NodeInfo) -> tuple[ArgumentText, ...]:
        """Those that the config spells out or leaves open, and then the inferred ones."""
        texts = self._argument_texts.get(node.arguments)
        if texts is None:
            shown = []
            for name, value, origin in node.arguments:
                if origin != "default":
                    shown.append(ArgumentText(f"{name}={shorten(printable(value), 72)}", origin == "inferred"))
            shown.sort(key=lambda argument: argument.inferred)
            texts = self._argument_texts[node.arguments] = tuple(shown)
        return texts
