"""`explore` and `probe` in real JupyterLab."""

import nbformat
import pytest
from editing import Editor, expect
from widget_input import open_and_run

pytestmark = pytest.mark.browser

CELLS = [
    "%load_ext hndl\nimport gc, torch, hndl, ipywidgets\nfrom hndl.notebook import explore, probe",
    'what = explore("width = 32\\nbias = True\\nlinear(width, bias=bias)\\ngroup_norm(4)", ("B", 4))\nwhat',
    'net = hndl.torch.network("linear(8); relu(name=\'act\')", ("B", 4))\nseen = probe(net, torch.ones(2, 4))\nseen',
    "",
]


@pytest.fixture(scope="module")
def notebook(lab):
    return open_and_run(lab, "widgets.ipynb", CELLS)


def printed(lab, code):
    last = lab.page.locator(".jp-Cell").count() - 1
    lab.page.evaluate(
        "([index, text]) => jupyterapp.shell.currentWidget.model.cells.get(index).sharedModel.setSource(text)",
        [last, code],
    )
    lab.run(last)
    output = lab.cell(last).locator(".jp-OutputArea-output")
    expect(output).not_to_be_empty()  # it is drawn a moment after the cell has ended
    return output.text_content().strip()


def test_a_probe_s_selection_goes_both_ways(notebook):
    widget = notebook.cell(2).locator(".hndl-live")
    widget.get_by_text("n0", exact=True).click()
    expect(widget.locator(".hndl-closeup b")).to_have_text("n0")
    notebook.page.keyboard.press("ArrowDown")
    expect(widget.locator(".hndl-closeup b")).to_have_text("act")
    assert printed(notebook, "print(seen.selected); seen.selected = 'x'") == "act"
    expect(widget.locator(".hndl-closeup b")).to_have_text("x")
    expect(notebook.cell(2).locator(".hndl-saved")).to_be_hidden()


def test_running_cells_fifty_times_leaves_as_many_widgets_and_models_as_once(notebook):
    census = """gc.collect()
live = [o for o in gc.get_objects() if ipywidgets.Widget in type(o).__mro__ and o.comm]
print([len(live), sum(hndl.torch.Model in type(o).__mro__ for o in gc.get_objects())]); del live"""
    before = printed(notebook, census)
    notebook.page.evaluate(
        """async () => {
            const {content, sessionContext} = jupyterapp.shell.currentWidget;
            const {kernel} = sessionContext.session;
            const runs = Array.from({length: 100}, (_, n) => content.widgets[1 + n % 2].model).map(cell =>
                kernel.requestExecute({code: cell.sharedModel.source}, true, {cellId: cell.id}));
            await Promise.all(runs.map(run => run.done));
        }"""
    )
    for index in (1, 2):
        notebook.run(index)
    assert printed(notebook, census) == before == "[4, 1]"


def test_explore_follows_its_controls_and_hands_over_a_cell(notebook):
    widget = notebook.cell(1).locator(".hndl-live")
    parameters, box = widget.locator(".hndl-tiles > div").first, widget.get_by_label("width", exact=True)
    expect(parameters).to_have_text("Parameters 224")
    box.click()
    notebook.page.keyboard.press("Shift+Tab")
    expect(widget.get_by_label("width slider", exact=True)).to_be_focused()
    for _ in range(4):
        notebook.page.keyboard.press("ArrowRight")
    expect(parameters).to_have_text("Parameters 448 ×2.0")
    box.fill("30")
    box.press("Enter")
    expect(widget.locator(".hndl-error")).to_contain_text("E_CONSTRAINT")
    assert printed(notebook, "print(what.constants['width']); what.constants = {'width': 16}") == "30"
    expect(box).to_have_value("16")
    widget.get_by_label("bias").uncheck()
    expect(parameters).to_have_text("Parameters 96 −57%")

    notebook.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    widget.get_by_role("button", name="Copy cell").click()
    expect(widget.get_by_role("button", name="Copied")).to_be_visible()
    widget.get_by_role("button", name="Insert below").click()
    expect(Editor(notebook.cell(2)).shapes.last).to_have_text("[B, 16]")
    assert Editor(notebook.cell(2)).text == notebook.page.evaluate("navigator.clipboard.readText()")
    notebook.run(2)
    assert printed(notebook, "print(sum(p.numel() for p in model.parameters()))") == "96"


def test_a_saved_notebook_shows_each_widget_as_it_was_left(notebook):
    notebook.command("docmanager:save")
    notebook.page.wait_for_function("!jupyterapp.shell.currentWidget.model.dirty")
    assert "widgets" not in nbformat.read(notebook.folder / "widgets.ipynb", 4).metadata
    notebook.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    notebook.open("widgets.ipynb")
    expect(notebook.cell(1).locator(".hndl-saved .hndl-tiles > div").first).to_have_text("Parameters 96 −57%")
    expect(notebook.cell(3).locator(".hndl-saved .hndl-spark").first).to_be_visible()
    assert "widget" not in notebook.cell(1).locator(".jp-OutputArea").inner_text()
