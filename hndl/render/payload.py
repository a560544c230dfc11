"""The network as data, from which the JupyterLab extension draws any folding of it. docs/output.md has the format."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

from ..description import FIGURES
from ..graph import Ref
from ..solver import Node
from ..text import printable, shorten, with_unix_lines
from ..torch.state.inventory import inventory_of
from .diagram import colour_of
from .outline import alike, passes_of
from .reasons import Reasons
from .report import Report

MIME_TYPE = "application/vnd.hndl.network+json"
VERSION = 1

MOST_NODES = 20_000
MOST_BYTES = 3 * 2**20
_LISTED_PARAMETERS = 500
_FEWEST_LISTED = 4
_LONGEST_LINE = 2_000


def write_data(report: Report) -> dict[str, Any]:
    """`network` is JSON text, because a notebook gives each nested value a line of its own, at four times the size."""
    if report.network.inputs and len(report.nodes) <= MOST_NODES:
        text = json.dumps(_Writer(report).network(), ensure_ascii=False, separators=(",", ":"))
        if len(encoded := text.encode(errors="replace")) <= MOST_BYTES:  # a lone surrogate could not be saved
            return {"version": VERSION, "network": encoded.decode()}
    return {"version": VERSION}


class _Writer:
    def __init__(self, report: Report) -> None:
        self.report, network = report, report.network
        self.reasons = Reasons(network)
        self.survey = None if report.modules else report.survey
        self.operators = {op: index for index, op in enumerate(dict.fromkeys(node.op for node in network.nodes))}
        self.arguments: dict[tuple[str, str, str], int] = {}
        self.kinds: dict[tuple[Any, ...], int] = {}
        """Nodes that differ only in name and place share a kind."""
        refs = [Ref(None, port.name) for port in network.inputs]
        refs += [Ref(node.id, port) for node in network.nodes for port in node.output_shapes]
        self.tensors: dict[Ref | None, int] = {ref: index for index, ref in enumerate(refs)}

    def network(self) -> dict[str, Any]:
        report, network = self.report, self.report.network
        nodes = [self._node(index, node) for index, node in enumerate(network.nodes)]
        groups = list(_groups(report.nodes, 0, 0))
        index_of = {node.id: index for index, node in enumerate(network.nodes)}
        return {
            "note": report.note,
            "inputs": [(port.name, report.port_text(port)) for port in network.inputs],
            "outputs": [(port.name, self.tensors.get(port.ref)) for port in network.outputs],
            "operators": [(printable(op), colour_of(report, op), self._summary(op)) for op in self.operators],
            "arguments": list(self.arguments),
            "kinds": self._kinds(),
            "nodes": nodes,
            "groups": groups,
            "steps": self.reasons.steps,
            "problems": [
                (index_of[d.node], d.heading, printable(d.message)) for d in network.diagnostics if d.node in index_of
            ],
            "lines": self._lines({*(node[2] for node in nodes), *(group[2] for group in groups)}),
        }

    def _node(self, index: int, node: Node) -> tuple[Any, ...]:
        report, reasons = self.report, self.reasons.of(index, node)
        kind = (
            self.operators[node.op],
            report.status(node),
            tuple(self.arguments.setdefault(argument, len(self.arguments)) for argument in report.arguments(node)),
            tuple(node.inputs),
            tuple(zip(node.output_shapes, report.shapes(node))),
            tuple(getattr(report.cost(node), figure) for figure in FIGURES),
            tuple(reasons),
            tuple(self._parameters(node)),
        )
        sources = [self.tensors.get(ref) for ref in node.inputs.values()]
        return node.id, self.kinds.setdefault(kind, len(self.kinds)), node.line, sources, list(reasons.values())

    def _kinds(self) -> list[tuple[Any, ...]]:
        """The kinds share an allowance of listed parameters, and each says how many it leaves out."""
        most = max(_FEWEST_LISTED, _LISTED_PARAMETERS // max(1, sum(bool(kind[-1]) for kind in self.kinds)))
        return [(*kind, parameters[:most], len(parameters[most:])) for *kind, parameters in self.kinds]

    def _parameters(self, node: Node) -> Iterator[tuple[str, tuple[int, ...], bool, str]]:
        """Path, shape, whether it trains, and what it is tied to. A model's are taken as they are now."""
        survey, modules = self.survey, self.report.modules
        inventory = survey.inventories.get(node.id) if survey else inventory_of(modules[node.id]) if modules else None
        listed = set()
        for path, entry in inventory.paths.items() if inventory else ():
            if entry not in listed:
                listed.add(entry)
                trains = entry.requires_grad
                if survey:
                    key = node.id, entry
                    trains = survey.arrangement.trainable[survey.arrangement.owners.get(key, key)]
                yield shorten(printable(path), 120), entry.shape, trains, printable(node.options.tie.get(path, ""))

    def _summary(self, op: str) -> str:
        registry = self.report.network.registry
        return printable(registry[op].summary) if op in registry else ""

    def _lines(self, wanted: set[int | None]) -> list[tuple[int, str]]:
        """What the lines said, so that an editor can tell whether they still do."""
        network = self.report.network
        source = with_unix_lines(network.source or "")
        return [
            (number, text)
            for number, text in enumerate(source.split("\n"), 1)
            if number in wanted and 0 < len(text) <= _LONGEST_LINE
        ]


def _groups(nodes: Sequence[Node], depth: int, first: int) -> Iterator[tuple[Any, ...]]:
    """Loops and block calls, each before those inside it."""
    for key, run in itertools.groupby(nodes, lambda node: node.groups[depth].key if len(node.groups) > depth else None):
        members = list(run)
        if key is not None:
            group, passes = members[0].groups[depth], passes_of(members, depth)
            title = printable(shorten(" ".join(group.label.split()), 48))
            repeats, period = group.repeats if group.kind == "loop" else None, len(passes[0]) if alike(passes) else None
            yield title if repeats else f"{title}()", group.name, group.line, first, len(members), repeats, period
            yield from _groups(members, depth + 1, first)
        first += len(members)
