"""Take the manual's pictures of `probe`: `python tests/browser/probe_pictures.py`."""

import tempfile
from pathlib import Path

from editing import expect
from lab import THEMES, jupyterlab

IMAGES = Path(__file__).parents[2] / "docs" / "images"
CELLS = [
    "%load_ext hndl\nimport hndl, torch\nfrom torch.nn import functional as F",
    """%%hndl model -i B,64 -o B,10 --seed 0 --device cpu --quiet
linear(128); gelu()
linear(128, init={"weight": normal(std=2)}, name="hidden")
tanh()
linear(name="head")
softmax()""",
    """torch.manual_seed(0)
x, labels = torch.randn(256, 64), torch.randint(10, (256,))
hndl.notebook.probe(model, x, lambda out: F.cross_entropy(out, labels))""",
]

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, jupyterlab(folder, width=1200, height=1300, scale=1.5) as lab:
        lab.open("probe.ipynb", CELLS)
        for index in range(len(CELLS)):
            lab.run(index)
        widget = lab.page.locator(".hndl-probe")
        expect(widget.locator(".hndl-finding")).to_have_count(2)
        lab.run(0)  # takes the cell's toolbar out of the picture
        for theme in THEMES:
            lab.theme(theme)
            widget.screenshot(path=IMAGES / f"probe-{theme}.png")
