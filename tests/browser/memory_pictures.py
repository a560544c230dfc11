"""Take the pictures of the header's memory estimate in real JupyterLab: `python tests/browser/memory_pictures.py`."""

import tempfile
from pathlib import Path

from lab import THEMES, jupyterlab

CELL = """%%hndl model -i B,3,224,224 -o B,10
conv(64, 7, stride=2, padding=3); max_pool(2)
resblock(256, stride=2)
resblock(1024, stride=2)
global_avg_pool(); linear()"""

if __name__ == "__main__":
    images = Path(__file__).parents[2] / "docs" / "images"
    with tempfile.TemporaryDirectory() as folder, jupyterlab(folder, width=1380, height=1250, scale=1.5) as lab:
        lab.open("memory.ipynb", ["%load_ext hndl", CELL, ""])
        for index in range(3):
            lab.run(index)
        lab.cell(1).locator(".hndl-memory-button").click()
        lab.cell(1).locator(".hndl-memory-key").first.wait_for()
        lab.page.mouse.move(0, 0)
        for theme in THEMES:
            lab.theme(theme)
            lab.cell(1).locator(".hndl-output").screenshot(path=images / f"memory-{theme}.png")
