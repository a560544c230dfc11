"""Take the picture of a module that fails in real JupyterLab: `python tests/browser/trace_pictures.py`."""

import tempfile
from pathlib import Path

from lab import THEMES, jupyterlab

NET = """%load_ext hndl
import torch.nn.functional as F
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(3, 6, 5)
        self.conv2 = nn.Conv2d(6, 16, 5)
        self.fc = nn.Linear(16 * 5 * 5, 10)

    def forward(self, x):
        x = F.max_pool2d(self.conv1(x).relu(), 2)
        x = F.max_pool2d(self.conv2(x).relu(), 2)
        return self.fc(x.flatten(1))

net = Net()"""

if __name__ == "__main__":
    images = Path(__file__).parents[2] / "docs" / "images"
    with tempfile.TemporaryDirectory() as folder, jupyterlab(folder, width=1380, height=1500, scale=1.5) as lab:
        lab.open("trace.ipynb", [NET, "%hndl show net -i B,3,64,64", ""])
        for index in range(3):
            lab.run(index)
        lab.cell(1).locator(".hndl-viewport svg").wait_for()
        for theme in THEMES:
            lab.theme(theme)
            lab.cell(1).screenshot(path=images / f"trace-{theme}.png")
