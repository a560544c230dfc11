"""Outputs that bring their own viewer: in classic Notebook, in JupyterLab without the extension, and exported."""

import re

import nbformat
import pytest
from nbconvert import HTMLExporter
from playwright.sync_api import expect

from hndl import analyze, gallery
from hndl.render import to_bundle
from hndl.torch.describe import describe

pytestmark = pytest.mark.browser

SMALL = "%%hndl model -i B,1,8,8 --device cpu\nconv(4, 3); relu()\nflatten(); linear(10)"
CELLS = [
    "%load_ext hndl",
    f"%%hndl\n{gallery.source('unet')}",
    SMALL,
    "model",
    "import torch\nnet = torch.nn.Sequential(torch.nn.Linear(4, 2))\n%hndl show net -i B,4",
    "%%hndl -i B,4\nlinear(8)\nadd(x, linear(5))",
]
NETWORKS = len(CELLS) - 1
PACKED = re.compile(r"[A-Za-z0-9+/]{100}")
PATIENT = {"timeout": 120_000}


def write(lab, name, cells):
    notebook = nbformat.v4.new_notebook(cells=cells)
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
    nbformat.write(notebook, lab.folder / name)


def carriers(path):
    """The cells whose saved outputs hold a copy of the viewer."""
    cells = nbformat.read(path, 4).cells
    pages = ["".join(output.get("data", {}).get("text/html", "") for output in cell.outputs) for cell in cells]
    return [index for index, page in enumerate(pages) if "<script" in page]


def diagrams(page):
    return page.locator(".hndl-viewport > svg")


def press_the_notebooks_shortcuts(page, cell):
    """In the search box and in the table. Among them are those that delete, cut, convert and add cells."""
    search = cell.get_by_label("Find nodes")
    search.click()
    page.keyboard.type("ddxmab relu")
    expect(search).to_have_value("ddxmab relu")
    for key in ("Control+a", "Control+x", "Control+v", "Control+v"):
        page.keyboard.press(key)
    expect(search).to_have_value("ddxmab relu" * 2)
    page.keyboard.press("Escape")
    cell.locator(".hndl-explorer tr.hndl-node").first.click()
    page.keyboard.type("ddxmab")
    page.keyboard.press("ArrowDown")
    expect(cell.locator(".hndl-details header")).to_contain_text("relu")


def open_classic(lab, name):
    lab.page.goto(lab.address.replace("?", f"nbclassic/notebooks/{name}?"))
    lab.page.wait_for_function("window.Jupyter?.notebook?.kernel?.info_reply?.status")
    return lab.page


@pytest.fixture(scope="module")
def classic(lab):
    """A notebook that classic Notebook has run and saved. It is still open."""
    write(lab, "classic.ipynb", [nbformat.v4.new_code_cell(cell) for cell in CELLS])
    page = open_classic(lab, "classic.ipynb")
    page.evaluate("Jupyter.notebook.execute_all_cells()")
    expect(diagrams(page)).to_have_count(NETWORKS, **PATIENT)
    page.wait_for_selector(".output_error")
    page.evaluate("Jupyter.notebook.save_notebook()")
    return lab.folder / "classic.ipynb"


def test_classic_notebook(lab, classic):
    page = lab.page
    cells = page.locator(".cell")
    expect(page.locator(".output_scroll, .hndl-body")).to_have_count(0)

    press_the_notebooks_shortcuts(page, cells.nth(2))
    assert page.evaluate("Jupyter.notebook.get_cells().map((cell) => cell.get_text())") == CELLS
    expect(page.locator(".code_cell")).to_have_count(len(CELLS))
    # After the selection, Escape gives the keys back to the notebook.
    for key in ("Escape", "Escape", "d", "d"):
        page.keyboard.press(key)
    expect(cells).to_have_count(len(CELLS) - 1)

    page.evaluate("Jupyter.notebook.move_cell_up(2); Jupyter.notebook.clear_output(2)")
    expect(diagrams(page)).to_have_count(NETWORKS - 2)
    page.evaluate("Jupyter.notebook.execute_cells([2])")
    expect(diagrams(page)).to_have_count(NETWORKS - 1, **PATIENT)


def test_classic_notebook_opens_it_again_and_an_untrusted_copy_stays_static(lab, classic):
    page = open_classic(lab, classic.name)
    expect(diagrams(page)).to_have_count(NETWORKS, **PATIENT)

    write(lab, "untrusted.ipynb", nbformat.read(classic, 4).cells[2:])
    page = open_classic(lab, "untrusted.ipynb")
    expect(page.locator(".output_area tr", has_text="flatten").first).to_be_visible()
    expect(diagrams(page)).to_have_count(0)
    text = page.locator("#notebook").inner_text()
    assert "customElements" not in text and not PACKED.search(text)


def test_the_extension_draws_what_classic_notebook_saved(lab, classic):
    lab.start()
    lab.read(classic.name)
    expect(diagrams(lab.page)).to_have_count(NETWORKS, **PATIENT)
    assert lab.page.locator("[data-network]").count() == 0


@pytest.mark.parametrize("sanitize", [False, True])
def test_nbconvert(lab, classic, sanitize):
    markup, _ = HTMLExporter(sanitize_html=sanitize).from_filename(str(classic))
    page = lab.page.context.browser.new_page(offline=True)
    page.set_content(markup)
    expect(diagrams(page)).to_have_count(0 if sanitize else NETWORKS, **PATIENT)
    text = page.locator("body").inner_text()
    assert "customElements" not in text and not PACKED.search(text)
    page.close()


def save(lab):
    lab.page.evaluate("() => jupyterapp.shell.currentWidget.context.save()")


def test_with_the_extension_nothing_is_added(lab):
    lab.open("with.ipynb", ['import hndl\nhndl.analyze("linear(8)", ("B", 4))'])
    lab.run(0)
    expect(diagrams(lab.page)).to_have_count(1, **PATIENT)
    save(lab)
    (output,) = nbformat.read(lab.folder / "with.ipynb", 4).cells[0].outputs
    assert output.data["text/html"] == to_bundle(describe(analyze("linear(8)", ("B", 4))))["text/html"]


def test_without_the_extension_jupyterlab_keeps_one_copy(lab):
    page = lab.page
    page.route("**/extensions/jupyterlab-hndl/**", lambda route: route.abort())
    try:
        lab.open("without.ipynb", ["%load_ext hndl", SMALL, "model", "model.plan"])
        lab.command("notebook:run-all-cells")
        for index in (2, 1, 3):
            lab.run(index)
        expect(page.locator("[data-network] .hndl-viewport > svg")).to_have_count(3, **PATIENT)
        press_the_notebooks_shortcuts(page, lab.cell(2))
        expect(page.locator(".jp-CodeCell")).to_have_count(4)
        lab.theme("dark")
        expect(lab.cell(2).locator("thead")).to_have_css("background-color", "rgb(17, 17, 17)")
        lab.theme("light")
        save(lab)
        assert carriers(lab.folder / "without.ipynb") == [1]

        lab.start()
        lab.read("without.ipynb")
        expect(page.locator("[data-network] .hndl-viewport > svg")).to_have_count(3, **PATIENT)
    finally:
        page.unroute_all()
