"""The outputs that each release saved in a notebook are still drawn by the extension, with no kernel."""

import json

import nbformat
import pytest
from formats import samples
from playwright.sync_api import expect

from hndl.render import MIME_TYPE

pytestmark = pytest.mark.browser


@pytest.mark.parametrize("release", samples.RELEASES, ids=lambda release: release.name)
def test_each_output_is_drawn(lab, release):
    samples.unpack(release, lab.folder, ["outputs.ipynb"])
    cells = nbformat.read(lab.folder / "outputs.ipynb", 4).cells
    lab.start()
    lab.read("outputs.ipynb")
    for index, cell in enumerate(cells[1:], 1):
        network = json.loads(cell.outputs[-1].data[MIME_TYPE]["network"])
        last_id = network["nodes"][-1][0]
        output = lab.cell(index).locator(".hndl-output")
        output.scroll_into_view_if_needed()
        expect(output.locator(".hndl-viewport .hndl-box").first).to_be_attached(timeout=60_000)
        expect(output.locator("table").first).to_contain_text(last_id)
