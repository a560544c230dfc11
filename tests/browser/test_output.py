"""A cell's output in real JupyterLab."""

import shutil
from pathlib import Path

import nbformat
import pytest
from nbconvert import HTMLExporter
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

CELLS = [
    "%load_ext hndl",
    "%%hndl model -i B,3,H,W -o B,2\nconv(8, 3, trainable=False); batch_norm(); relu()\nglobal_avg_pool()\n"
    'for _ in range(4):\n    linear(8); dropout()\nlinear(name="head")',
    "%%hndl model -i B,32,32,3\nconv(8, 1)\nlinear(4)\nrelu(name=\"$x$ <img src=x onerror='window.hacked=1'>\")",
    "%%hndl -i B,8\nfor _ in range(200):\n    linear(8); relu()",
]


@pytest.fixture(scope="module")
def saved(lab):
    lab.open("outputs.ipynb", CELLS)
    for index in range(len(CELLS)):
        lab.run(index)
    lab.command("docmanager:save")
    return lab.folder / "outputs.ipynb"


@pytest.mark.parametrize("theme", ["dark", "light"])
def test_text_has_contrast(lab, saved, theme):
    lab.theme(theme)
    script = Path(__file__).with_name("contrast.js").read_text()
    texts = [pair for index in (1, 2) for pair in lab.cell(index).locator(".hndl").evaluate(script)]
    assert {"frozen", "in_channels=3*", "E_CONSTRAINT", "warning (E_CONSTRAINT)", "[B, 8]"} <= {
        text for text, _ in texts
    }
    assert [(text, ratio) for text, ratio in texts if ratio < 4.5] == []


def test_a_wrong_cell_has_no_traceback_and_its_text_stays_text(lab, saved):
    output = lab.cell(2).locator(".jp-OutputArea")
    expect(output).to_contain_text('relu(name="$x$ <img src=x')
    expect(output).to_contain_text("model is unchanged")
    assert "Traceback" not in output.inner_text() and not lab.page.evaluate("window.hacked")
    assert output.locator("mjx-container").count() == 0


def test_hovering_links_the_table_and_the_diagram(lab, saved):
    box = lab.cell(1).locator('svg [data-node="1"] rect')
    expect(box).to_have_css("stroke-width", "1px")
    lab.cell(1).locator('tr[data-node="1"]').hover()
    expect(box).to_have_css("stroke-width", "2px")


def test_a_loop_unfolds(lab, saved):
    rows = lab.cell(1).locator("tr.hndl-node:visible")
    expect(rows).to_have_count(7)
    lab.cell(1).locator("summary").click()
    expect(rows).to_have_count(13)


def test_200_repeats_fit_a_narrow_output(lab, saved):
    output = lab.cell(3).locator(".hndl")
    output.evaluate("element => { element.style.width = '700px' }")
    frame, diagram = output.bounding_box(), output.locator("svg").bounding_box()
    assert diagram["x"] + diagram["width"] <= frame["x"] + 700 and frame["height"] < 600
    expect(output.locator("tr.hndl-section")).to_contain_text(["×200"])
    expect(output.locator("tr.hndl-section")).to_contain_text(["14,400"])


@pytest.mark.parametrize("trusted", [True, False])
def test_the_saved_output_shows_again_without_running(lab, saved, trusted):
    copy = shutil.copy(saved, lab.folder / f"reopened-{trusted}.ipynb")
    if not trusted:  # any change breaks the signature
        notebook = nbformat.read(copy, 4)
        notebook.cells[0].source += " "
        nbformat.write(notebook, copy)
    lab.open(copy.name)
    lab.command("kernelmenu:shutdown")
    output = lab.cell(1).locator(".hndl")
    expect(output.locator("table")).to_contain_text("[B, 8, H-2, W-2]")
    expect(output.locator("svg" if trusted else "img")).to_be_visible()
    expect(output.locator("img" if trusted else "svg")).to_be_hidden()
    assert output.locator("img").evaluate("image => image.naturalWidth") > 100


def test_the_exported_page_shows_it_too(lab, saved):
    page = lab.page.context.browser.new_page()
    page.route("**/*", lambda route: route.abort())  # the export names scripts on other hosts
    page.set_content(HTMLExporter().from_filename(str(saved))[0])
    expect(page.locator(".hndl table").first).to_contain_text("[B, 8, H-2, W-2]")
    expect(page.locator(".hndl svg").first).to_be_visible()
    page.close()
