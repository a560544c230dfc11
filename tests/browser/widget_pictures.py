"""Take the manual's pictures of `explore`: `python tests/browser/widget_pictures.py`."""

import tempfile
from pathlib import Path

from editing import expect
from lab import THEMES, jupyterlab

IMAGES = Path(__file__).parents[2] / "docs" / "images"
CELLS = {
    "start": "%load_ext hndl\nimport hndl",
    "network": """%%hndl model -i B,3,32,32 -o B,10 --quiet
width = 32
depth = 2
conv(width, 3, padding=1); relu()
for _ in range(depth):
    resblock(width)
conv(2 * width, policy="down2"); relu()
flatten()
linear(64); relu()
linear()""",
    "explore": "hndl.notebook.explore(model)",
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, jupyterlab(folder, width=1200, height=1700, scale=1.5) as lab:
        lab.open("widgets.ipynb", list(CELLS.values()))
        for index in range(len(CELLS)):
            lab.run(index)
        for label, text in (("width", "48"), ("x: height, width", "24")):
            lab.page.get_by_label(label, exact=True).fill(text)
            lab.page.keyboard.press("Enter")
        expect(lab.page.locator(".hndl-live").first).to_contain_text("[B, 48, 24, 24]")
        lab.run(0)
        for theme in THEMES:
            lab.theme(theme)
            lab.page.locator(".hndl-explore").screenshot(path=IMAGES / f"explore-{theme}.png")
