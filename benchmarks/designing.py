"""From an edited ResNet-50 to its table and its diagram, beside the tools that need a model for them; and `diff`."""

from __future__ import annotations

import itertools
import re
import shutil
from collections.abc import Iterator, Sequence
from typing import Any

import pygraphviz
import torch
import torchinfo
import torchview
from torch import nn
from torchvision.models.resnet import Bottleneck, ResNet

from hndl import analyze, gallery, resolve
from hndl.render import to_svg
from hndl.torch.describe import describe

from .measuring import Pair, Result, Work, timed

_SHAPE = (1, 3, 224, 224)
_WIDTHS = (64, 128, 256, 512)
_SOURCE = gallery.source("resnet50")
_STAGES = re.compile(r"^stages = .*", re.MULTILINE)
_DIFF_EDITS = {"relu to tanh": ("linear(8); tanh()", 1.0), "wider and deeper": ("linear(9); relu()", 1.2)}
"""What each line becomes, and by what factor their number grows."""


def _edits(first: int) -> Iterator[list[int]]:
    """Each edit gives one stage, in turn, a width that it has never had, so that no cache knows its layers."""
    widths = list(_WIDTHS)
    for number in itertools.count():
        widths[number % 4] = _WIDTHS[number % 4] + first + number // 4
        yield widths


def _config(widths: Sequence[int]) -> str:
    return _STAGES.sub(f"stages = {tuple(zip(widths, (3, 4, 6, 3), (1, 2, 2, 2)))}", _SOURCE)


class _ResNet50(ResNet):
    def __init__(self, widths: Sequence[int]) -> None:
        self.widths = dict(zip(_WIDTHS, widths))
        super().__init__(Bottleneck, [3, 4, 6, 3])
        self.fc = nn.Linear(4 * widths[-1], 1000)

    def _make_layer(self, block: Any, planes: int, *args: Any, **kwargs: Any) -> nn.Sequential:
        return super()._make_layer(block, self.widths[planes], *args, **kwargs)


def tables() -> Pair:
    ours, theirs = _edits(-12), _edits(-12)
    return Pair(
        lambda: str(analyze(_config(next(ours)))),
        lambda: str(torchinfo.summary(_ResNet50(next(theirs)), _SHAPE, device="cpu", verbose=0)),
    )


def diagrams() -> Pair:
    ours, theirs = _edits(1), _edits(1)

    def by_torchview() -> str:
        with torch.device("meta"):
            model = _ResNet50(next(theirs))
        graph = torchview.draw_graph(model, input_size=_SHAPE, device="meta").visual_graph
        svg = graph.pipe("svg") if shutil.which("dot") else pygraphviz.AGraph(graph.source).draw(None, "svg", "dot")
        return svg.decode()

    return Pair(lambda: to_svg(describe(analyze(_config(next(ours))), details=False)), by_torchview)


def table(device: torch.device) -> Iterator[Result]:
    yield Result("ResNet-50, edit to table", "building it, then torchinfo", 1 / 10, *timed(tables(), 40))


def diagram(device: torch.device) -> Iterator[Result]:
    yield Result("ResNet-50, edit to diagram", "torchview on the meta device", 1 / 2, *timed(diagrams(), 16))


def _diff_of(nodes: int, edited_line: str, growth: float) -> Work:
    lines = nodes // 2
    old = resolve("linear(8); relu()\n" * lines, ("B", 8))
    new = resolve(f"{edited_line}\n" * round(lines * growth), ("B", 8))
    return lambda: old.diff(new)


def diff(device: torch.device) -> Iterator[Result]:
    for nodes in (100, 1_000):
        for edit, (line, growth) in _DIFF_EDITS.items():
            pair = Pair(_diff_of(10 * nodes, line, growth), _diff_of(nodes, line, growth))
            yield Result(f"diff of {10 * nodes:,} nodes, {edit}", f"diff of {nodes:,}", 15, *timed(pair, 7))
