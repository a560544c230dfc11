"""`probe` in real JupyterLab."""

import pytest
from editing import expect

pytestmark = pytest.mark.browser

CELLS = [
    """import torch
from torch.nn import functional as F
from hndl.notebook import probe
from hndl.torch import network
torch.manual_seed(0)
x, labels = torch.randn(32, 16), torch.arange(32) % 4
loss = lambda out: F.cross_entropy(out, labels)
blocks = "for _ in range(15):\\n    linear(16); layer_norm(); gelu()\\n"
fault = 'linear(16, init={"bias": -9}); relu(name="gate")\\n'""",
    """model = network(blocks + fault + blocks + "linear(4); softmax(name='last')", ("B", 16), device="cpu")
faulty = probe(model, x, loss)
faulty""",
    'probe(network("linear(8); relu(); linear(4)", ("B", 16), device="cpu"), x, loss)',
    "faulty.selected = 'x'",
]
IS_IN_VIEW = """([table, id]) => {
    const view = table.getBoundingClientRect();
    const row = table.querySelector(`tr[data-id="${id}"]`).getBoundingClientRect();
    return row.top >= view.top + table.querySelector("thead").offsetHeight - 1 && row.bottom <= view.bottom + 1;
}"""


@pytest.fixture(scope="module")
def notebook(lab):
    lab.open("probe.ipynb", CELLS)
    for index in range(3):
        lab.run(index)
    return lab


def wait_until_in_view(widget, row):
    table = widget.locator(".hndl-scroll")
    expect(table).to_be_visible()
    assert table.evaluate("table => table.scrollHeight > 3 * table.clientHeight")
    widget.page.wait_for_function(IS_IN_VIEW, arg=[table.element_handle(), row], timeout=20_000)


def test_the_row_of_a_finding_is_in_view(notebook):
    widget = notebook.cell(1).locator(".hndl-live")
    expect(widget.locator(".hndl-finding")).to_have_count(2)
    wait_until_in_view(widget, "gate")
    expect(widget.locator('tr[data-id="gate"] td').first).to_have_text("gate dead")

    widget.locator(".hndl-finding").last.click()
    wait_until_in_view(widget, "last")
    expect(widget.locator(".hndl-closeup b")).to_have_text("last")

    widget.locator(".hndl-finding").first.press("Enter")
    wait_until_in_view(widget, "gate")

    notebook.run(3)
    wait_until_in_view(widget, "x")


def test_what_it_looked_for_is_open_only_if_it_found_nothing(notebook):
    clear = notebook.cell(2).locator(".hndl-live")
    expect(clear).to_contain_text("No fault found.")
    expect(clear.get_by_text("the wrong sign")).to_be_visible()
    faulty = notebook.cell(1).locator(".hndl-live")
    expect(faulty.get_by_text("the wrong sign")).to_be_hidden()
    faulty.get_by_text("What probe looked for").click()
    expect(faulty.get_by_text("the wrong sign")).to_be_visible()


def test_a_saved_notebook_opens_at_the_first_finding(notebook):
    notebook.command("docmanager:save")
    notebook.page.wait_for_function("!jupyterapp.shell.currentWidget.model.dirty")
    notebook.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    notebook.open("probe.ipynb")
    picture = notebook.cell(1).locator(".hndl-saved")
    expect(picture.locator(".hndl-finding").first).to_contain_text("units of gate")
    wait_until_in_view(picture, "gate")
