"""Take the pictures of the checkpoint browser in real JupyterLab: `python tests/browser/browse_pictures.py`."""

import tempfile
from importlib.resources import files
from pathlib import Path

from lab import THEMES, jupyterlab

if __name__ == "__main__":
    images = Path(__file__).parents[2] / "docs" / "images"
    with tempfile.TemporaryDirectory() as folder, jupyterlab(folder, width=1240, height=1400, scale=1.25) as lab:
        lab.open("browse.ipynb", ["%load_ext hndl", "%hndl browse hf://timm/resnet18.a1_in1k", ""])
        for index in range(3):
            lab.run(index)
        widget = lab.cell(1).locator(".hndl-live")
        for name in ("layer1", "layer3", "Fold layer1"):
            widget.get_by_label(name, exact=True).click()
        widget.locator("input[type=file]").set_input_files(str(files("sklearn.datasets.images") / "china.jpg"))
        widget.locator(".hndl-maps").nth(1).wait_for()
        lab.cell(2).locator(".cm-content").click()
        for theme in THEMES:
            lab.theme(theme)
            lab.cell(1).screenshot(path=images / f"browse-{theme}.png")
