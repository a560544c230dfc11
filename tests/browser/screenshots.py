"""Take the pictures of a cell's output in real JupyterLab: `python tests/browser/screenshots.py`."""

import tempfile
from pathlib import Path

from lab import THEMES, jupyterlab

CELL = """%%hndl model -i B,3,224,224 -o B,10
pretrained("hf://timm/resnet18.a1_in1k", name="trunk")
h = global_avg_pool()
for _ in range(4):
    linear(h, 128); gelu()
    h = add(h, linear())  # the sum fixes this width
linear(h, name="head")    # the output fixes this one"""

if __name__ == "__main__":
    images = Path(__file__).parents[2] / "docs" / "images"
    with tempfile.TemporaryDirectory() as folder, jupyterlab(folder, width=1380, height=1250, scale=1.5) as lab:
        lab.open("readme.ipynb", ["%load_ext hndl", CELL, ""])
        for index in range(3):
            lab.run(index)
        lab.cell(1).locator("tr.hndl-node", has_text="n4").first.click()
        lab.page.mouse.move(0, 0)
        for theme in THEMES:
            lab.theme(theme)
            lab.cell(1).screenshot(path=images / f"cell-{theme}.png")
