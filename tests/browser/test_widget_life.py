"""The widgets in real JupyterLab, in a user's order: hasty actions, a reload, a moved cell and the kernel's end."""

import nbformat
import pytest
from editing import expect
from widget_input import open_and_run, retype

pytestmark = pytest.mark.browser

NAME = "life.ipynb"
CELLS = [
    """%load_ext hndl
import os, time, torch, hndl
from hndl.notebook import browse, explore, probe
known = hndl.Registry.builtins()
known.pretrained_provider("mine", build := lambda: torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.Tanh()))
torch.save(build().state_dict(), "mine.pth")
depth = 2""",
    """%%hndl net -i B,4 --device cpu --seed 7 --use depth --quiet
width = 32
for _ in range(depth):
    linear(width)
linear(64, name="head")""",
    'browse("mine.pth", known)',
    "seen = probe(net, torch.ones(2, 4))\nseen",
    "explore(net)",
]
BROWSE, PROBE, EXPLORE = 2, 3, 4
SOURCES = "() => [...jupyterapp.shell.currentWidget.model.cells].map(cell => cell.sharedModel.source)"
KERNEL = "jupyterapp.shell.currentWidget.sessionContext.session.kernel"


@pytest.fixture(scope="module")
def notebook(lab):
    return open_and_run(lab, NAME, CELLS)


def widget(lab, index):
    return lab.cell(index).locator(".hndl-live")


def box(lab, label):
    return widget(lab, EXPLORE).get_by_label(label, exact=True)


def execute(lab, code):
    lab.page.evaluate(f"async code => {{ await {KERNEL}.requestExecute({{ code }}).done }}", code)


def take_inserted(lab, count=1):
    """The cells that Insert added below `explore`, the latest first. They are then deleted."""
    expect(lab.page.locator(".jp-Cell")).to_have_count(len(CELLS) + count)
    sources = lab.page.evaluate(SOURCES)[len(CELLS) :]
    for _ in sources:
        lab.page.evaluate("index => jupyterapp.shell.currentWidget.model.sharedModel.deleteCell(index)", len(CELLS))
    return sources


def saved_picture(lab, index):
    lab.command("docmanager:save")
    lab.page.wait_for_function("!jupyterapp.shell.currentWidget.model.dirty")
    view, picture = nbformat.read(lab.folder / NAME, 4).cells[index].outputs[-2:]
    assert "application/vnd.jupyter.widget-view+json" in view.data
    return picture.data


def test_a_value_that_was_only_typed_is_in_the_cell_that_is_handed_over(notebook):
    retype(box(notebook, "width"), "48")
    widget(notebook, EXPLORE).locator(".hndl-insert").click()
    [inserted] = take_inserted(notebook)
    assert inserted == CELLS[1].replace("width = 32", "depth = 2\nwidth = 48")

    notebook.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    execute(notebook, "depth = 3")  # --use would now override the 2 that its control shows
    retype(box(notebook, "line 6: linear out_features"), "10")
    widget(notebook, EXPLORE).get_by_role("button", name="Copy cell").click()
    expect(widget(notebook, EXPLORE).get_by_role("button", name="Copied")).to_be_visible()
    copied = notebook.page.evaluate("navigator.clipboard.readText()")
    assert copied == inserted.replace("linear(64", "linear(10").replace(" --use depth", "")


def test_undo_in_a_box_undoes_the_typing_and_not_the_cell_s_source(notebook):
    notebook.cell(EXPLORE).locator(".cm-content").press("End")
    notebook.page.keyboard.type("  # mine")
    width = box(notebook, "width")
    width.click()
    width.press("End")
    width.press("0")
    expect(width).to_have_value("480")
    for key, value in (("z", "48"), ("Shift+z", "480"), ("z", "48"), ("z", "48")):
        width.press(f"ControlOrMeta+{key}")
        expect(width).to_have_value(value)
    assert notebook.page.evaluate(SOURCES)[EXPLORE] == "explore(net)  # mine"


def test_refused_text_stops_insert_even_if_its_error_comes_during_the_click(notebook):
    insert = widget(notebook, EXPLORE).locator(".hndl-insert")
    retype(box(notebook, "width"), "4x")
    insert.hover()
    notebook.page.mouse.down()
    execute(notebook, "pass")  # the answer is here now, and would push the button down
    notebook.page.mouse.up()
    expect(insert).to_have_text("Not inserted")
    expect(widget(notebook, EXPLORE).locator(".hndl-error")).to_contain_text("4x is not a value for width")
    expect(box(notebook, "width")).to_have_value("4x")
    assert len(notebook.page.evaluate(SOURCES)) == len(CELLS)


def test_actions_beside_a_running_cell_apply_in_their_order(notebook):
    (hold := notebook.folder / "hold").touch()
    wait = 'while os.path.exists("hold"): time.sleep(0.02)'
    notebook.page.evaluate(f"code => {{ {KERNEL}.requestExecute({{ code }}) }}", wait)
    explorer = widget(notebook, EXPLORE)
    retype(box(notebook, "depth"), "1")
    retype(box(notebook, "width"), "5")
    explorer.locator(".hndl-insert").click()
    explorer.get_by_role("button", name="Reset").click()
    retype(box(notebook, "width"), "6")
    explorer.locator(".hndl-insert").click()
    retype(box(notebook, "width"), "7")
    box(notebook, "width").press("Enter")
    hold.unlink()
    constants = [cell.split("\n")[1:3] for cell in take_inserted(notebook, 2)]
    assert constants == [["depth = 2", "width = 6"], ["depth = 1", "width = 5"]]
    expect(explorer.locator(".hndl-lines")).to_contain_text("width = 7")


def test_a_widget_works_though_the_page_stalled_while_it_loaded(notebook):
    # anywidget makes a URL for each widget's module, and allows two seconds to import it.
    notebook.page.evaluate(
        """() => {
            const original = URL.createObjectURL;
            URL.createObjectURL = blob => {
                URL.createObjectURL = original;
                for (const start = Date.now(); Date.now() - start < 2100; );
                return original(blob);
            };
        }"""
    )
    notebook.run(EXPLORE)
    expect(box(notebook, "width")).to_have_value("32")
    retype(box(notebook, "width"), "9")
    box(notebook, "width").press("Enter")
    expect(widget(notebook, EXPLORE).locator(".hndl-lines")).to_contain_text("width = 9")


def test_the_saved_pictures_follow_after_a_reload(notebook):
    before = saved_picture(notebook, PROBE)["text/html"]
    notebook.open(NAME)

    retype(box(notebook, "width"), "80")
    box(notebook, "width").press("Enter")
    expect(widget(notebook, EXPLORE).locator(".hndl-lines")).to_contain_text("width = 80")
    assert "width = 80" in saved_picture(notebook, EXPLORE)["text/plain"]

    widget(notebook, BROWSE).get_by_label("0", exact=True).click()
    expect(widget(notebook, BROWSE).locator(".hndl-cell")).to_contain_text('layer="0"')
    assert 'layer="0"' in saved_picture(notebook, BROWSE)["text/plain"]

    execute(notebook, "seen.selected = 'head'")
    expect(widget(notebook, PROBE).locator(".hndl-closeup b").first).to_have_text("head")
    assert "<b>head</b>" in saved_picture(notebook, PROBE)["text/html"] and "<b>head</b>" not in before


def test_the_saved_picture_follows_in_a_cell_that_was_moved(notebook):
    notebook.run(EXPLORE)
    notebook.command("notebook:move-cell-up")
    notebook.command("notebook:move-cell-down")
    expect(box(notebook, "width")).to_have_value("32")
    retype(box(notebook, "width"), "24")
    box(notebook, "width").press("Enter")
    expect(widget(notebook, EXPLORE).locator(".hndl-lines")).to_contain_text("width = 24")
    assert "width = 24" in saved_picture(notebook, EXPLORE)["text/plain"]


def test_an_action_that_was_lost_with_the_connection_is_repeated(notebook):
    notebook.page.evaluate("() => { window.realSend = WebSocket.prototype.send; WebSocket.prototype.send = () => {} }")
    retype(box(notebook, "depth"), "4")
    box(notebook, "depth").press("Enter")
    expect(widget(notebook, EXPLORE)).to_have_attribute("aria-busy", "true")
    notebook.page.evaluate(f"async () => {{ WebSocket.prototype.send = realSend; await {KERNEL}.reconnect() }}")
    expect(widget(notebook, EXPLORE).locator(".hndl-lines")).to_contain_text("depth = 4")
    expect(box(notebook, "depth")).to_be_editable()  # a new connection is not a new kernel


def test_each_widget_says_to_run_its_cell_after_a_restart_and_loses_nothing(notebook):
    notebook.page.evaluate("async () => { await jupyterapp.shell.currentWidget.sessionContext.restartKernel() }")
    for index, kept in {BROWSE: 'layer="0"', PROBE: "head", EXPLORE: "width = 24"}.items():
        expect(widget(notebook, index).get_by_role("status")).to_contain_text("Run the cell again")
        expect(widget(notebook, index)).to_contain_text(kept)
        expect(widget(notebook, index).locator("input")).to_have_count(0)
    widget(notebook, EXPLORE).locator(".hndl-insert").click()
    assert "width = 24" in take_inserted(notebook)[0]


def test_running_the_cell_brings_the_controls_back_until_the_kernel_is_shut_down(notebook):
    cell = 'import hndl.notebook\nhndl.notebook.explore("linear(3)", ("B", 4))'
    notebook.page.evaluate(
        "([index, text]) => jupyterapp.shell.currentWidget.model.cells.get(index).sharedModel.setSource(text)",
        [EXPLORE, cell],
    )
    notebook.run(EXPLORE)
    expect(box(notebook, "line 2: linear out_features")).to_have_value("3")
    notebook.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    expect(widget(notebook, EXPLORE).get_by_role("status")).to_contain_text("Run the cell again")
