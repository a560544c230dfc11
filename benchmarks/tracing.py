"""Showing a module that was written in PyTorch, beside torchinfo and torchview."""

from __future__ import annotations

import shutil
from collections.abc import Iterator

import pygraphviz
import torch
import torchinfo
import torchview
import torchvision
from torch import nn

from hndl.render import graphviz_runner, to_svg
from hndl.torch import trace
from hndl.torch.traces import description_of

from .measuring import Pair, Result, Work, timed, timed_run_after_run

_IMAGE = (3, 224, 224)


def tables() -> Pair:
    module = torchvision.models.resnet50().eval()
    return Pair(
        lambda: str(trace(module, ("B", *_IMAGE))),
        lambda: str(torchinfo.summary(module, (1, *_IMAGE), device="cpu", verbose=0)),
    )


def diagrams() -> Pair:
    module = torchvision.models.resnet50().eval()

    def by_hndl() -> str:
        graphviz_runner._run.cache_clear()  # or every round but the first would skip the layout
        return to_svg(description_of(trace(module, ("B", *_IMAGE))))

    def by_torchview() -> str:
        graph = torchview.draw_graph(module, input_size=(1, *_IMAGE), device="cpu").visual_graph
        svg = graph.pipe("svg") if shutil.which("dot") else pygraphviz.AGraph(graph.source).draw(None, "svg", "dot")
        return svg.decode()

    return Pair(by_hndl, by_torchview)


class _Residual(nn.Module):
    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(8)
        self.up = nn.Linear(8, hidden)
        self.down = nn.Linear(hidden, 8)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.down(self.up(self.norm(x)).relu())


def _table_of(layers: int) -> Work:
    """The blocks differ in width, so that none shares another's work."""
    module = nn.Sequential(*(_Residual(hidden) for hidden in range(1, layers // 5 + 1)))
    return lambda: str(trace(module, ("B", 8)))


def showing(device: torch.device) -> Iterator[Result]:
    yield Result("ResNet-50, module to table", "torchinfo", 1 / 2, *timed(tables(), 30))
    yield Result("ResNet-50, module to diagram", "torchview", 1 / 2, *timed(diagrams(), 16))
    # A full garbage collection takes as long as 1,000 layers do, so the shorter runs need more rounds to even it out.
    for layers, rounds in ((100, 30), (500, 7)):
        pair = Pair(_table_of(10 * layers), _table_of(layers))
        yield Result(
            f"{10 * layers:,} layers, module to table", f"{layers} layers", 12, *timed_run_after_run(pair, rounds)
        )
