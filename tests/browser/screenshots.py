"""Take the README's pictures in real JupyterLab: `python tests/browser/screenshots.py`."""

import tempfile
from pathlib import Path

from lab import THEMES, jupyterlab

CELL = """%%hndl model -i B,3,224,224 -o B,10
pretrained("hf://timm/resnet18.a1_in1k", name="trunk")
h = global_avg_pool()
linear(128); gelu()
add(h, linear())     # the sum fixes this width
linear(name="head")  # the output fixes this one"""

if __name__ == "__main__":
    images = Path(__file__).parents[2] / "docs" / "images"
    with tempfile.TemporaryDirectory() as folder, jupyterlab(folder, width=1340, scale=1.5) as lab:
        lab.open("readme.ipynb", ["%load_ext hndl", CELL, ""])
        for index in range(3):
            lab.run(index)
        for theme in THEMES:
            lab.theme(theme)
            lab.cell(1).screenshot(path=images / f"cell-{theme}.png")
