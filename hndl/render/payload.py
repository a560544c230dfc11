"""The network as data, from which the viewer in the browser draws any folding of it. docs/output.md has the format."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from ..description import FIGURES, ArgumentInfo, BlockInfo, NodeInfo, SourceLine
from ..errors import Diagnostic, excerpt
from ..text import printable, shorten, with_unix_lines
from .captions import name_caption, operation_caption, section_caption
from .colours import colour_of
from .columns import FIGURE_COLUMNS, Column, field_cells
from .outline import Leaf, Section
from .report import Report

MIME_TYPE = "application/vnd.hndl.network+json"
VERSION = 1

MOST_NODES = 20_000
MOST_BYTES = 3 * 2**20
_LISTED_PARAMETERS = 500
_FEWEST_LISTED = 4
_LONGEST_LINE = 2_000

JsonRow = tuple[object, ...]


class _Kind(NamedTuple):
    """What nodes share that differ only in their name and place."""

    operator: int
    status: str
    arguments: tuple[int, ...]
    input_ports: tuple[str, ...]
    outputs: tuple[tuple[str, str], ...]
    cost: tuple[int | None, ...]
    reason_titles: tuple[str, ...]
    parameters: tuple[JsonRow, ...]
    caption: str


def write_data(report: Report) -> dict[str, Any]:
    """`network` is JSON text, because a notebook gives each nested value a line of its own, at four times the size."""
    description = report.description
    if description.has_network and len(description.nodes) <= MOST_NODES:
        text = json.dumps(_Writer(report).network(), ensure_ascii=False, separators=(",", ":"))
        encoded = text.encode(errors="replace")  # a lone surrogate could not be saved
        if len(encoded) <= MOST_BYTES:
            return {"version": VERSION, "network": encoded.decode()}
    return {"version": VERSION}


class _Writer:
    """Rows refer to each other by position. Each of the dicts here gives a value its position."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._description = report.description
        self._tensors = {ref: index for index, ref in enumerate(report.tensors)}
        self._operators: dict[tuple[str, str, str, bool], int] = {}
        self._arguments: dict[ArgumentInfo, int] = {}
        self._kinds: dict[_Kind, int] = {}
        self._places: dict[SourceLine, int] = {}
        self._fields: dict[tuple[str, str], int] = {}

    def network(self) -> dict[str, object]:
        report = self._report
        description = self._description
        outline = report.outline
        nodes = [self._node(leaf) for leaf in outline.leaves]  # which fills the tables below
        groups = [self._group(section) for section in outline.sections]
        places = [(printable(file), line, printable(text)) for file, line, text in self._places]
        return {
            **({"places": places} if places else {}),
            **({"fields": list(self._fields)} if self._fields else {}),
            "header": self._header(),
            "note": report.note,
            "sizes": report.sizes,
            "columns": [_column(column) for column in FIGURE_COLUMNS],
            "inputs": [(port.name, report.tensor_text(port)) for port in description.inputs],
            "outputs": [(port.name, self._tensors.get(port.source)) for port in description.outputs],
            "operators": [
                (printable(op), colour_of(category), printable(text), is_joint)
                for op, category, text, is_joint in self._operators
            ],
            "arguments": [(name, _short(value), origin) for name, value, origin in self._arguments],
            "kinds": self._kind_rows(),
            "nodes": nodes,
            "groups": groups,
            "closed": [index for index, section in enumerate(outline.sections) if section.closed],
            "hidden": [(gap.first, gap.count, gap.depth) for gap in outline.gaps()],
            "steps": [(_short(step.sentence), step.node, step.causes) for step in description.reasons],
            "problems": self._problems(),
            "lines": self._lines(),
        }

    def _header(self) -> dict[str, object]:
        report = self._report
        description = self._description
        facts = [*report.facts, report.conditions] if report.conditions else report.facts
        return {
            "name": printable(description.name),
            "outputs": [report.tensor_text(port) for port in description.outputs],
            "facts": [list(map(printable, fact)) for fact in facts],
            "messages": [_message(diagnostic) for diagnostic in description.diagnostics],
            "remarks": list(map(printable, description.remarks)),
        }

    def _node(self, leaf: Leaf) -> JsonRow:
        node = leaf.node
        kind = self._kinds.setdefault(self._kind(node), len(self._kinds))
        sources = [self._tensors.get(ref) for ref in node.inputs.values()]
        row = (node.id, kind, node.line, sources, list(node.reasons.values()), name_caption(leaf))
        if node.cost.sees and self._report.has_fields:
            field = self._fields.setdefault(field_cells(node.cost.sees), len(self._fields))
            return *row, self._place(node.place), field
        return (*row, self._place(node.place)) if node.place else row

    def _place(self, place: SourceLine | None) -> int | None:
        return None if place is None else self._places.setdefault(place, len(self._places))

    def _group(self, section: Section) -> JsonRow:
        part = section.part
        extent = (section.first, section.count, section.repeats, section.period)
        row = (section.title, section.name, part.line, *extent, section_caption(section))
        if isinstance(part, BlockInfo) and part.node:
            return *row, None, self._opened_node(part.node, part, section)
        return (*row, self._place(section.place)) if section.place else row

    def _opened_node(self, node: NodeInfo, block: BlockInfo, section: Section) -> JsonRow:
        leaf = Leaf(node, section.first, section.depth, section.block_name)
        own = [diagnostic for diagnostic in self._description.diagnostics if diagnostic.node == node.id]
        problems = [(diagnostic.heading, printable(diagnostic.message)) for diagnostic in own]
        return self._node(leaf), [self._tensors.get(ref) for ref in block.results], problems

    def _kind(self, node: NodeInfo) -> _Kind:
        parameters = [
            (shorten(printable(path), 120), shape, trainable, printable(tied_to))
            for path, shape, trainable, tied_to in node.parameters
        ]
        return _Kind(
            operator=self._operators.setdefault(
                (node.op, node.category, node.summary, bool(node.symbol)), len(self._operators)
            ),
            status=self._description.status(node),
            arguments=tuple([self._arguments.setdefault(item, len(self._arguments)) for item in node.arguments]),
            input_ports=tuple(node.inputs),
            outputs=tuple([(output.name, self._report.tensor_text(output)) for output in node.outputs]),
            cost=tuple([getattr(node.cost, figure) for figure in FIGURES]),
            reason_titles=tuple(node.reasons),
            parameters=tuple(parameters),
            caption=printable(operation_caption(node)),
        )

    def _kind_rows(self) -> list[JsonRow]:
        """The kinds share an allowance of listed parameters, and each says how many it leaves out."""
        with_parameters = [kind for kind in self._kinds if kind.parameters]
        most = max(_FEWEST_LISTED, _LISTED_PARAMETERS // max(1, len(with_parameters)))
        rows = []
        for *fields, parameters, caption in self._kinds:
            assert isinstance(parameters, tuple)
            rows.append((*fields, parameters[:most], len(parameters[most:]), caption))
        return rows

    def _problems(self) -> list[JsonRow]:
        positions: dict[str | None, int] = {node.id: index for index, node in enumerate(self._description.nodes)}
        return [
            (positions[diagnostic.node], diagnostic.heading, printable(diagnostic.message))
            for diagnostic in self._description.diagnostics
            if diagnostic.node in positions
        ]

    def _lines(self) -> list[tuple[int, str]]:
        """What the lines said, so that an editor can tell whether they still do."""
        wanted = {node.line for node in self._description.nodes}
        wanted |= {section.part.line for section in self._report.outline.sections}
        lines = enumerate(with_unix_lines(self._description.source).split("\n"), 1)
        return [(number, text) for number, text in lines if number in wanted and 0 < len(text) <= _LONGEST_LINE]


def _short(text: str) -> str:
    return printable(shorten(text, 200))


def _column(column: Column) -> JsonRow:
    return column.title, column.figure, FIGURES.index(column.figure), column.format, column.has_bar, column.drop_order


def _message(diagnostic: Diagnostic) -> JsonRow:
    span = diagnostic.span
    quotation = (span.line, *excerpt(span), printable(diagnostic.label)) if span and span.text else None
    return (
        diagnostic.severity,
        diagnostic.heading,
        printable(diagnostic.message),
        quotation,
        list(map(printable, diagnostic.notes)),
        list(map(printable, diagnostic.remedies)),
    )
