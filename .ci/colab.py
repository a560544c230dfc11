"""Run the first tutorial as near to Colab as can be: `python colab.py PYTHON PINS`.

`PYTHON` has HNDL, and the folder `PINS` has Colab's IPython and ipykernel. The cells run in a kernel of those, with
requests like Colab's. Their outputs then go into sandboxed frames, in Chromium with no network.

Run it with the development environment's Python, and with tests/browser on `PYTHONPATH`.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

import nbformat
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from offline import BOXES, COLAB_METADATA, chromium, offline_page, show_in_frames
from playwright.sync_api import expect

from hndl.render import MIME_TYPE

TUTORIAL = Path(__file__).resolve().parent.parent / "notebooks" / "01-first-network.ipynb"

# Colab has no `comm`, but PYTHON may, beside JupyterLab. Its ipywidgets then cannot load, of which tqdm warns.
PREPARATION = """
import sys, warnings, IPython, ipykernel
assert (IPython.__version__, ipykernel.__version__) == ("7.34.0", "6.17.1")
assert "comm" not in sys.modules
sys.modules["comm"] = None
warnings.filterwarnings("ignore", "IProgress not found")
"""


def run_tutorial(python: str, pins: str) -> nbformat.NotebookNode:
    notebook = nbformat.read(TUTORIAL, 4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(PREPARATION))
    command = [python, "-m", "ipykernel_launcher", "-f", "{connection_file}"]

    class PinnedKernel(AsyncKernelManager):
        @property
        def kernel_spec(self) -> KernelSpec:
            return KernelSpec(argv=command)

    manager = PinnedKernel()
    manager.session.metadata = COLAB_METADATA
    client = NotebookClient(notebook, km=manager, timeout=600)
    return client.execute(env={**os.environ, "PYTHONPATH": pins}, cleanup_kc=True)


def kinds_of(cell: Any) -> list[tuple[str, ...]]:
    """Each output's type, and its MIME types or its stream."""
    return [(output.output_type, output.get("name", ""), *sorted(output.get("data", ()))) for output in cell.outputs]


def check_outputs(notebook: nbformat.NotebookNode) -> list[str]:
    """Compare them with the tutorial's own, and give the HTML of those that show a network."""
    saved = nbformat.read(TUTORIAL, 4)
    networks = []
    for cell, original in zip(notebook.cells[1:], saved.cells, strict=True):
        if cell.cell_type != "code":
            continue
        assert kinds_of(cell) == kinds_of(original), f"{cell.source}\ngave {str(cell.outputs)[:2000]}"
        networks += [output.data["text/html"] for output in cell.outputs if MIME_TYPE in output.get("data", ())]
    assert networks, "the tutorial showed no network"
    return networks


def explore(networks: list[str]) -> None:
    with chromium() as browser, offline_page(browser) as page:
        for frame in show_in_frames(page, networks):
            frame.locator(BOXES, has_text="head").click()
            expect(frame.locator(".hndl-details header")).to_contain_text("linear")
            frame.get_by_label("Find nodes").fill("head")
            expect(frame.locator("tr.hndl-node")).to_have_count(1)


if __name__ == "__main__":
    shown = check_outputs(run_tutorial(*sys.argv[1:]))
    explore(shown)
    print(f"The first tutorial runs on Colab's pins, and its {len(shown)} networks can be explored in frames")
