"""A cell's output in real JupyterLab: run, explored, saved and read again."""

import csv
import io
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import nbformat
import pytest
from nbconvert import HTMLExporter
from playwright.sync_api import expect
from support.pictures import assert_plainly_painted

from hndl.render.numbers import size
from hndl.torch import network

pytestmark = pytest.mark.browser

NETWORK = """conv(8, 3, trainable=False, name="stem"); batch_norm(); relu()
h = global_avg_pool()
for _ in range(4):
    linear(8); dropout()
add(h, linear())
linear(name="head")"""
CELLS = [
    "%load_ext hndl",
    f"%%hndl model -i B,3,H,W -o B,2\n{NETWORK}",
    "%%hndl model -i B,32,32,3\nconv(8, 1)\nlinear(4)\nrelu(name=\"$x$ <img src=x onerror='window.hacked=1'>\")",
    "%%hndl -i B,8\nfor _ in range(200):\n    linear(8); relu()",
    "%%hndl -i B,1,28,28\n" + "max_pool(2)\n" * 5,
]
BOXES = ".hndl-viewport .hndl-box"


@pytest.fixture(scope="module")
def saved(lab):
    lab.open("outputs.ipynb", CELLS)
    for index in range(len(CELLS)):
        lab.run(index)
    lab.command("docmanager:save")
    lab.page.evaluate("document.addEventListener('hndl:point-at-line', (event) => { window.pointed = event.detail })")
    return lab.folder / "outputs.ipynb"


@pytest.fixture
def output(lab, saved):
    """The first network, drawn anew from what the cell holds."""
    lab.page.mouse.move(0, 0)
    lab.page.evaluate(
        """() => {
            const { outputs } = jupyterapp.shell.currentWidget.content.widgets[1].model;
            outputs.fromJSON(outputs.toJSON());
        }"""
    )
    found = lab.cell(1).locator(".hndl-output")
    expect(found.locator(BOXES)).to_have_count(11)
    found.evaluate("element => element.scrollIntoView({block: 'start'})")
    return found


def names(output):
    return output.locator("tr.hndl-node td:first-child").all_inner_texts()


def box(output, text):
    return output.locator(BOXES, has_text=text).first


def download(lab, output, label):
    with lab.page.expect_download() as started:
        output.get_by_role("button", name=label).press("Enter")
    return started.value.suggested_filename, Path(started.value.path()).read_text("utf-8-sig")


def test_hovering_links_the_table_the_diagram_and_the_source(lab, output):
    outline = box(output, "batch_norm").locator("rect")
    expect(outline).to_have_css("stroke-width", "1px")
    output.locator("tr", has_text="batch_norm").hover()
    expect(outline).to_have_css("stroke-width", "2px")
    assert lab.page.evaluate("pointed") == {"line": 2, "text": NETWORK.split("\n")[0]}
    box(output, "head").hover()
    expect(output.locator("tr.hndl-lit")).to_contain_text("head")
    assert lab.page.evaluate("pointed") == {"line": 7, "text": 'linear(name="head")'}
    lab.page.mouse.move(0, 0)
    expect(output.locator(".hndl-lit")).to_have_count(0)
    assert lab.page.evaluate("pointed") is None


def test_the_header_asks_the_kernel_for_the_memory(output):
    plan = network(NETWORK, ("B", 3, "H", "W"), ("B", 2), device="meta").plan
    button = output.locator(".hndl-memory-button")
    button.press("Enter")
    expect(button).to_have_text(f"{size(plan.memory(B=32, H=224, W=224).peak)} to train at B=32", timeout=60_000)

    output.get_by_label("Batch").fill("0")
    expect(output.locator(".hndl-memory-result")).to_contain_text("must be a whole number")
    output.get_by_label("Batch").press("Backspace")
    output.get_by_label("Batch").press("5")  # in a notebook's command mode, that would make the cell a heading
    output.get_by_label("Task").select_option("Inference")
    output.get_by_label("Device").select_option("CUDA")
    peak = size(plan.memory(None, device="cuda", B=5, H=224, W=224).peak)
    expect(output.locator(".hndl-memory-result")).to_contain_text(f"{peak} at the peak for B=5, H=224, W=224")


def test_a_selected_node_shows_its_arguments_parameters_cost_and_reasons(lab, output):
    box(output, "head").click()
    lab.page.mouse.move(0, 0)
    expect(output.locator('tr[aria-selected="true"]')).to_contain_text("head")
    details = output.get_by_role("region", name="Details")
    for text in ("out_features=2*", "bias=True", "weight [2, 8] 16", "18 parameters", "16 MACs", "line 7"):
        expect(details).to_contain_text(text)
    expect(details).to_contain_text("2 is the width of -o [B, 2]")
    assert lab.page.evaluate("pointed.line") == 7
    details.get_by_role("button", name="8 is out_channels of conv (line 2)").click()
    expect(details).to_contain_text("weight [8, 3, 3, 3] 216 frozen")
    expect(output.locator(f"{BOXES}.hndl-selected")).to_contain_text("stem")


def test_a_link_into_a_folded_loop_opens_it(output):
    output.locator("tr", has_text="n12").first.click()
    output.get_by_role("button", name="n11", exact=True).click()
    expect(output.locator('tr[aria-selected="true"]')).to_contain_text("dropout")
    expect(output.locator(f'{BOXES}.hndl-selected[data-node="11"]')).to_be_visible()


def test_a_loop_folds_and_expands_in_both_panes(output):
    def shows(rows, boxes):
        expect(output.locator("tr.hndl-node")).to_have_count(rows)
        expect(output.locator(BOXES)).to_have_count(boxes)

    expect(output.locator("tr.hndl-section")).to_contain_text(re.compile(r"×4 .*288"))
    output.get_by_text("and 3 more passes like this").click()
    shows(15, 17)
    output.locator('.hndl-frame [data-action="fold"]').click()
    shows(9, 11)
    output.locator('.hndl-frame [data-action="fold"]').click()
    shows(7, 10)
    expect(output.locator(".hndl-closed")).to_contain_text("×4 (8 nodes)")
    output.locator('.hndl-closed [data-action="unfold"]').click()
    shows(9, 11)
    output.get_by_role("button", name="Expand all").click()
    shows(15, 17)
    output.get_by_role("button", name="Fold all").click()
    shows(7, 10)


def test_search_looks_inside_folded_loops(output):
    search = output.get_by_role("searchbox")
    search.fill("DROPOUT [B,8]")
    assert names(output) == ["n5", "n7", "n9", "n11"]
    expect(output.locator(".hndl-status")).to_have_text("4 of 15 nodes")
    expect(output.locator(".hndl-found")).to_have_text(["dropout"])
    for _ in range(4):
        search.press("Enter")
    search.press("Escape")
    expect(output.locator(f'{BOXES}.hndl-selected[data-node="11"]')).to_be_visible()
    search.fill("frozen")
    assert names(output) == ["stem"]
    search.fill("(.*")
    expect(output).to_contain_text("No node matches.")


def test_columns_sort_and_have_bars(output):
    model, before = network(NETWORK, ("B", 3, "H", "W"), ("B", 2)), names(output)
    counts = {node.id: sum(p.numel() for p in model[node.id].parameters()) for node in model.plan.nodes}
    heading = output.get_by_role("button", name="Parameters")
    heading.click()
    assert names(output) == sorted(counts, key=counts.get, reverse=True)
    bars = output.locator("td:nth-child(5)").evaluate_all("cells => cells.map(c => c.style.getPropertyValue('--bar'))")
    assert bars[:2] == ["max(1px, 100.0%)", f"max(1px, {72 / 224:.1%})"]
    expect(output.locator("td:nth-child(7)").first).to_have_css("background-image", re.compile("gradient"))
    heading.click()
    assert names(output) == sorted(counts, key=counts.get)
    heading.click()
    assert names(output) == before


def test_the_diagram_pans_zooms_and_fits_but_leaves_the_wheel_to_the_notebook(lab, output):
    window, head, mouse = output.locator(".hndl-viewport"), box(output, "relu"), lab.page.mouse
    head.hover()
    start = head.bounding_box()
    lab.page.keyboard.down("Control")
    for _ in range(3):
        mouse.wheel(0, -100)
    lab.page.keyboard.up("Control")
    lab.page.wait_for_function(
        "([box, old]) => box.getBoundingClientRect().width > 2 * old", arg=[head.element_handle(), start["width"]]
    )
    zoomed = head.bounding_box()
    centre = (zoomed["x"] + zoomed["width"] / 2, zoomed["y"] + zoomed["height"] / 2)
    assert centre == pytest.approx((start["x"] + start["width"] / 2, start["y"] + start["height"] / 2), abs=4)
    mouse.down()
    mouse.move(centre[0] + 20, centre[1] + 50, steps=3)
    mouse.up()
    assert head.bounding_box()["y"] == pytest.approx(zoomed["y"] + 50, abs=4)
    expect(output.locator(".hndl-selected")).to_have_count(0)

    output.get_by_role("button", name="Fit the diagram").click()
    outer, inner = window.bounding_box(), window.locator("svg").bounding_box()
    assert inner["width"] <= outer["width"] + 1 and inner["height"] <= outer["height"] + 1
    assert inner["y"] >= outer["y"] - 1 and inner["x"] >= outer["x"] - 1
    head.hover()
    view = window.locator("svg").get_attribute("style")
    mouse.wheel(0, 120)
    lab.page.wait_for_function(
        "([box, y]) => box.getBoundingClientRect().y < y - 100", arg=[window.element_handle(), outer["y"]]
    )
    assert window.locator("svg").get_attribute("style") == view


def test_the_keyboard_reaches_everything_and_no_notebook_shortcut(lab, output):
    keys, selected = lab.page.keyboard, output.locator('tr[aria-selected="true"]')
    state = "JSON.stringify(jupyterapp.shell.currentWidget.model.toJSON().cells.map(c => [c.cell_type, c.source]))"
    before, stops = lab.page.evaluate(state), []
    output.get_by_role("searchbox").focus()
    while "Fit the diagram" not in stops and len(stops) < 30:
        keys.press("Tab")
        stops.append(lab.page.evaluate("document.activeElement.ariaLabel ?? document.activeElement.innerText"))
    assert {"Expand all", "Download the table as CSV", "Layers", "MACs", "Diagram", "Fit the diagram"} <= set(stops)

    output.get_by_role("treegrid").focus()
    for key in ["ArrowDown"] * 6:
        keys.press(key)
    expect(selected).to_contain_text("×4")
    for key, rows in (("ArrowRight", 15), ("ArrowLeft", 9), ("ArrowLeft", 7), ("Enter", 9)):
        keys.press(key)
        expect(output.locator("tr.hndl-node")).to_have_count(rows)
    expect(output.locator(BOXES)).to_have_count(11)
    keys.press("End")
    expect(selected).to_contain_text("head")
    views = []
    for key in ("+", "Shift+ArrowUp", "-", "0"):
        keys.press(key)
        views.append(output.locator(".hndl-viewport svg").get_attribute("style"))
    assert len(set(views)) == 4
    lab.cell(0).locator(".cm-content").click()
    output.locator("tr", has_text="head").click()
    keys.type("ddxabmz10ii")
    keys.type("/relu")
    assert names(output) == ["n2"] and lab.page.evaluate(state) == before
    keys.press("Escape")
    keys.press("Escape")
    expect(selected).to_have_count(0)

    output.get_by_role("treegrid").focus()
    lab.page.evaluate("jupyterapp.commands.commandExecuted.connect((_, { id }) => { window.executed = id })")
    keys.press("Control+s")
    lab.page.wait_for_function("window.executed === 'docmanager:save'")


def test_downloads(lab, output):
    model = network(NETWORK, ("B", 3, "H", "W"), ("B", 2))
    name, text = download(lab, output, "Download the table as CSV")
    rows = list(csv.DictReader(io.StringIO(text)))
    assert name == "model.csv" and [row["name"] for row in rows] == [node.id for node in model.plan.nodes]
    assert sum(int(row["parameters"]) for row in rows) == sum(p.numel() for p in model.parameters())
    assert (rows[0]["inferred"], rows[0]["macs"]) == ("in_channels=3", str(222 * 222 * 8 * 27))

    name, text = download(lab, output, "Download the diagram as SVG")
    drawn = ["".join(part.itertext()) for part in ElementTree.fromstring(text).iterfind(".//{*}text")]
    assert name == "model.svg" and {"conv* stem (frozen)", "×4", "[B, 2]"} <= set(drawn)
    assert {"#3b82f6", "#22a55e"} <= assert_plainly_painted(text)


@pytest.mark.parametrize("theme", ["dark", "light"])
def test_text_has_contrast(lab, output, theme):
    lab.theme(theme)
    box(output, "stem").click()
    lab.cell(2).locator("tr.hndl-node").first.click()
    script = Path(__file__).with_name("contrast.js").read_text()
    texts = [pair for index in (1, 2, 4) for pair in lab.cell(index).locator(".hndl").evaluate(script)]
    wanted = {"frozen", "in_channels=3*", "E_CONSTRAINT", "warning (E_CONSTRAINT)", "[B, 8]", "Why these sizes", "✗"}
    assert wanted <= {text for text, _ in texts}
    assert [(text, ratio) for text, ratio in texts if ratio < 4.5] == []


def test_a_wrong_cell_has_no_traceback_and_its_text_stays_text(lab, saved):
    output = lab.cell(2).locator(".jp-OutputArea")
    expect(output).to_contain_text('relu(name="$x$ <img src=x')
    expect(output).to_contain_text("model is unchanged")
    assert "Traceback" not in output.inner_text() and not lab.page.evaluate("window.hacked")
    assert output.locator("mjx-container").count() == 0


def test_the_rows_before_a_failure_still_show(lab, saved):
    output = lab.cell(4).locator(".hndl")
    expect(output.locator("tr.hndl-node .hndl-shape")).to_contain_text(["14, 14", "7, 7", "3, 3", "1, 1", "?"])
    expect(output.locator("tr.hndl-failed")).to_contain_text("max_pool ✗")
    expect(output.locator(f"{BOXES}.hndl-failed")).to_have_text("max_pool ✗")


@pytest.mark.parametrize("width", [700, 380])
def test_200_repeats_fit_a_narrow_output(lab, saved, width):
    output = lab.cell(3).locator(".hndl-output")
    output.evaluate("(element, width) => { element.style.maxWidth = `${width}px` }", width)
    lab.page.wait_for_function(
        "pane => pane.scrollWidth <= pane.clientWidth", arg=output.locator(".hndl-rows").element_handle()
    )
    frame, diagram = output.bounding_box(), output.locator(".hndl-viewport svg").bounding_box()
    assert frame["x"] <= diagram["x"] and diagram["x"] + diagram["width"] <= frame["x"] + width
    assert frame["height"] < 600
    expect(output.locator("tr.hndl-section")).to_have_text([re.compile("×200.*14,400")])
    expect(output.locator("tr.hndl-section").get_by_text("14,400")).to_be_visible()


def reopen(lab, saved, name, trusted):
    copy = shutil.copy(saved, lab.folder / name)
    if not trusted:  # any change breaks the signature
        notebook = nbformat.read(copy, 4)
        notebook.cells[0].source += " "
        nbformat.write(notebook, copy)
    lab.read(name)
    assert lab.page.evaluate("jupyterapp.shell.currentWidget.model.cells.get(1).trusted") is trusted
    assert lab.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.session") is None
    output = lab.cell(1).locator(".hndl")
    expect(output.locator("table")).to_contain_text("[B, 8, H-2, W-2]")
    return output


@pytest.mark.parametrize("trusted", [True, False])
def test_the_saved_output_can_be_explored_with_no_kernel(lab, saved, trusted):
    output = reopen(lab, saved, f"reopened-{trusted}.ipynb", trusted)
    output.get_by_role("button", name="Expand all").click()
    expect(output.locator(BOXES)).to_have_count(17)
    box(output, "stem").click()
    expect(output.get_by_role("region", name="Details")).to_contain_text("3 is the channel count of the input")


def test_the_exported_page_shows_it_too(lab, saved):
    page = lab.page.context.browser.new_page()
    page.route("**/*", lambda route: route.abort())  # the export names scripts on other hosts
    page.set_content(HTMLExporter().from_filename(str(saved))[0])
    expect(page.locator(".hndl table").first).to_contain_text("[B, 8, H-2, W-2]")
    expect(page.locator(".hndl svg").first).to_be_visible()
    page.close()


@pytest.mark.parametrize("template", ["lab", "classic"])
def test_a_sanitised_export_shows_a_table_a_diagram_and_no_markup(lab, saved, template):
    notebook = nbformat.read(saved, 4)
    del notebook.cells[2]  # it quotes markup on purpose
    page = lab.page.context.browser.new_page()
    page.route("**/*", lambda route: route.abort())
    page.set_content(HTMLExporter(sanitize_html=True, template_name=template).from_notebook_node(notebook)[0])
    shown = page.inner_text("body")
    rows = [row.split("\t") for row in page.locator(".hndl").first.locator("tr:visible").all_inner_texts()]
    page.close()
    assert "<" not in shown and "{" not in shown
    assert rows[0][:5] == ["Name", "Operation", "Arguments", "Output", "Parameters"]
    assert ["×4 for _ in range(4)", "", "", "[B, 8]", "288"] in [row[:5] for row in rows]
    assert re.search("●─╯ +add", shown) and "E_CONSTRAINT" in shown


def test_without_the_extension_the_table_and_the_diagram_still_show(lab, saved):
    lab.page.route("**/jupyterlab-hndl/**", lambda route: route.abort())
    lab.start()

    output = reopen(lab, saved, "plain-untrusted.ipynb", trusted=False)
    expect(output.locator("img")).to_be_visible()
    expect(output.locator(".hndl-wiring")).to_be_hidden()
    assert output.locator("img").evaluate("image => image.naturalWidth") > 100

    output = reopen(lab, saved, "plain-trusted.ipynb", trusted=True)
    expect(output.locator("img")).to_be_hidden()
    expect(output.get_by_role("searchbox")).to_have_count(0)
    output.locator('tr[data-node="1"]').hover()
    expect(output.locator('svg [data-node="1"] rect')).to_have_css("stroke-width", "2px")
    expect(output.locator(".hndl-wiring")).to_be_hidden()
    output.locator("summary").click()
    expect(output.locator("tr.hndl-node:visible")).to_have_count(15)
    script = Path(__file__).with_name("contrast.js").read_text()
    for theme in ("dark", "light"):
        lab.theme(theme)
        texts = [pair for index in (1, 2) for pair in lab.cell(index).locator(".hndl").evaluate(script)]
        assert len(texts) > 100 and [(text, ratio) for text, ratio in texts if ratio < 4.5] == []
