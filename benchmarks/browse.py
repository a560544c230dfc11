"""How long the checkpoint browser takes with 2,000 modules, beside resolving the cell that it writes.

Run `python benchmarks/browse.py`.
"""

from __future__ import annotations

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from hndl import Registry, resolve
from hndl.notebook import browse
from hndl.pretrained.checkpoint import forget


def deep() -> nn.Module:
    return nn.Sequential(*(nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.LayerNorm(8)) for _ in range(500)))


def seconds(work: Callable[..., Any], *args: Any, **options: Any) -> float:
    start = time.process_time()
    work(*args, **options)
    return time.process_time() - start


if __name__ == "__main__":
    registry = Registry.builtins()
    registry.pretrained_provider("deep", deep)
    with tempfile.TemporaryDirectory() as folder:
        torch.save(deep().state_dict(), path := Path(folder, "deep.pth"))
        widget, runs = browse(path, registry), []
        for turn in range(3):
            picking = seconds(setattr, widget, "layers", [str(turn), "499"])
            forget()
            resolving = seconds(resolve, widget.cell, registry=registry)
            forget()
            runs.append((resolving, seconds(browse, path, registry), picking))
    medians = [statistics.median(column) for column in zip(*runs)]
    for name, median in zip(("baseline: resolve the cell", "open the checkpoint", "pick layers"), medians):
        print(f"{name:28}{median:8.3f} s of CPU{median / medians[0]:8.3f}×")
