"""Take the pictures of `fit` and `compare` in real JupyterLab: `python tests/browser/fit_pictures.py [FOLDER]`."""

import sys
import tempfile
from pathlib import Path

from lab import THEMES, jupyterlab

SETUP = """import torch
from sklearn.datasets import load_digits
from hndl.notebook import compare
from hndl.torch import fit, network

digits = load_digits()
x, y = digits.images[:, None] / 16, digits.target
sources = {
    "linear": "flatten(); linear()",
    "mlp": "flatten(); linear(64); relu(); linear()",
    "cnn": "conv(16, 3); batch_norm(); relu(); max_pool(2); flatten(); linear()",
}

def train(name):
    torch.manual_seed(0)
    model = network(sources[name], ("B", 1, 8, 8), ("B", 10))
    data = (x[:1400], y[:1400]), (x[1400:], y[1400:])
    return fit(model, *data, loss="cross_entropy", metrics=["accuracy"], epochs=12, lr=3e-3, progress=name == "cnn")"""
CELLS = [SETUP, "runs = {name: train(name) for name in sources}", "compare(**runs, batch_size=64, latency=True)", ""]

if __name__ == "__main__":
    images = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[2] / "docs" / "images"
    with tempfile.TemporaryDirectory() as folder, jupyterlab(folder, width=1150, height=1250, scale=1.5) as lab:
        lab.open("fit.ipynb", CELLS)
        for index in range(len(CELLS)):
            lab.run(index)
        lab.page.mouse.move(0, 0)
        for theme in THEMES:
            lab.theme(theme)
            lab.cell(1).screenshot(path=images / f"fit-{theme}.png")
            lab.cell(2).screenshot(path=images / f"compare-{theme}.png")
