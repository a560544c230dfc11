"""What the tests of the checkpoint browser share."""

import collections
import threading

import torch
from PIL import Image
from torch import nn

from hndl import resolve
from hndl.notebook import browse

PHOTO = Image.fromarray(torch.arange(40 * 50 * 3).mul(37).remainder(251).byte().view(40, 50, 3).numpy())
Row = collections.namedtuple("Row", "path parent cells share marks obstacle")


def rows(widget):
    return {row[0]: Row(*row) for row in widget._checkpoint["rows"]}


def tell(widget, kind, value="", *buffers, wait=True, **more):
    widget._receive({"kind": kind, "value": value, **more}, list(buffers))
    while wait and (running := [thread for thread in threading.enumerate() if thread.name == "hndl-browse"]):
        running[0].join()


def planned(widget, registry=None):
    plan = resolve(widget.cell, registry=registry)
    return [tuple(port.shape) for port in plan.outputs]


def opened(made, **settings):
    widget = browse(made.path, getattr(made, "registry", None))
    for name, value in settings.items():
        setattr(widget, name, value)
    return widget


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.second, self.relu = nn.Conv2d(2 * width, 2 * width, 1), nn.ReLU(inplace=True)
        self.spare, self.first = nn.Linear(2, 2), nn.Conv2d(width, 2 * width, 3, 2, 1)

    def forward(self, x):
        return self.relu(self.second(self.relu(self.first(x))))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.head, self.norm, self.merge = nn.Linear(12, 5), nn.LayerNorm(12), nn.Flatten(0, 1)
        self.blocks = nn.ModuleList([Block(3), Block(6)])

    def forward(self, x):
        x = self.norm(self.blocks[1](self.blocks[0](x)).permute(0, 2, 3, 1))
        self.merge(x)
        return self.head(x.mean((1, 2)))
