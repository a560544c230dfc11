"""Well-known networks on a laptop's screen, with the file browser open: all of an output can be reached."""

import csv
import io
import re
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect

from hndl import analyze, gallery
from hndl.render import to_bundle
from hndl.torch.describe import describe

pytestmark = pytest.mark.browser

HEADS = """# hndl: -i B,3,64,64 -o a=B,10 -o b=B,10 -o c=B,10 -o d=B,10
def head(h):
    adaptive_avg_pool(2); flatten(); batch_norm()
    return linear()
h = conv(8, 3, name="trunk")
a = head(h); b = head(h); c = head(h); d = head(h)"""
SOURCES = {"resnet50": gallery.source("resnet50"), "heads": HEADS, "gpt2": gallery.source("gpt2")}
COLUMNS = ["Name", "Operation", "Arguments", "Output", "Parameters", "Trains", "MACs", "Weights", "Activations"]
COLUMNS += ["Receptive field", "Stride"]
SOURCE_TEXTS = "jupyterapp.shell.currentWidget.model.sharedModel.cells.map(cell => cell.getSource())"


@pytest.fixture(scope="module")
def opened(lab):
    outputs = [
        nbformat.v4.new_output("display_data", to_bundle(describe(analyze(source)))) for source in SOURCES.values()
    ]
    cells = [nbformat.v4.new_code_cell("pass", outputs=[output]) for output in outputs]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), lab.folder / "my sketches.ipynb")
    lab.start()
    lab.read("my sketches.ipynb")
    lab.page.evaluate("jupyterapp.shell.expandLeft()")
    return lab


@pytest.fixture
def draw(opened):
    """Draw a network anew at the top of a window of some width."""

    def draw(name, width=1440):
        index = list(SOURCES).index(name)
        opened.page.set_viewport_size({"width": width, "height": 900})
        opened.page.evaluate(
            """index => {
                const { outputs } = jupyterapp.shell.currentWidget.content.widgets[index].model;
                outputs.fromJSON(outputs.toJSON());
            }""",
            index,
        )
        output = opened.cell(index).locator(".hndl-output")
        output.locator(".hndl-link").first.wait_for(state="attached")
        output.evaluate("element => element.scrollIntoView({block: 'start'})")
        return output

    return draw


def press(output, name):
    output.get_by_role("button", name=name).click()
    output.locator("[aria-busy]").wait_for(state="detached")


def wait_until_on_top(locator):
    """Wait until the middle of an element is in the window, and nothing covers it."""
    locator.page.wait_for_function(
        """element => {
            const { x, y, width, height } = element.getBoundingClientRect();
            return element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
        }""",
        arg=locator.element_handle(),
        timeout=30_000,
    )


@pytest.mark.parametrize("width", [1440, 800])
def test_every_column_can_be_reached_and_sorted(draw, width):
    output = draw("resnet50", width)
    offer = output.get_by_role("button", name="more columns")
    expect(offer).to_be_visible()
    shown, offered = output.evaluate(
        """root => [
            [...root.querySelectorAll(".hndl-sort")].filter((e) => e.checkVisibility()).map((e) => e.textContent),
            root.querySelector(".hndl-columns").title.replace("Show ", "").split(", "),
        ]"""
    )
    assert sorted(shown + offered) == sorted(COLUMNS)
    offer.click()
    for title in COLUMNS:
        output.get_by_role("button", name=title, exact=True).click()
        expect(output.locator('th:not([aria-sort="none"])')).to_have_text(title)
    press(output, "Fewer columns")
    expect(output.locator('th[aria-sort="descending"]')).to_be_visible()


def test_names_are_never_cut(draw):
    output = draw("resnet50")
    press(output, "Expand all")
    cells = output.locator("tr.hndl-node td:first-child")
    assert cells.all_text_contents() == [node.id for node in analyze(SOURCES["resnet50"]).nodes]
    assert cells.evaluate_all("cells => cells.every((cell) => cell.scrollWidth <= cell.clientWidth)")
    assert "…" not in output.locator(".hndl-viewport").text_content()


@pytest.mark.parametrize("width", [1440, 1200, 1000])
@pytest.mark.parametrize(
    ("name", "spine"), [("resnet50", "^(?!shortcut)"), ("heads", r"^(x|conv\* trunk|b)$")], ids=["resnet50", "heads"]
)
def test_the_diagram_opens_in_view_with_a_straight_spine(draw, name, spine, width):
    output = draw(name, width)
    output.page.wait_for_function(
        """pane => {
            const drawing = pane.firstChild;
            const outer = pane.getBoundingClientRect();
            const inner = drawing.getBoundingClientRect();
            const legible = inner.width >= 0.69 * drawing.width.baseVal.value;
            return legible && inner.left >= outer.left - 1 && inner.right <= outer.right + 1;
        }""",
        arg=output.locator(".hndl-viewport").element_handle(),
        timeout=30_000,
    )
    middles = output.locator(".hndl-viewport .hndl-box", has_text=re.compile(spine)).evaluate_all(
        "boxes => boxes.map((box) => box.firstChild.getBBox()).map(({ x, width }) => x + width / 2)"
    )
    assert len(middles) >= 3 and max(middles) - min(middles) <= 1


@pytest.mark.parametrize("width", [1440, 900])
def test_at_full_height_the_details_open_in_view_and_leave_their_subject_in_view(draw, width):
    output = draw("resnet50", width)
    press(output, "Expand all")
    press(output, "Show at full height")
    details = output.get_by_role("region", name="Details")
    for selector in ("tr.hndl-node", ".hndl-box:not(.hndl-port) > text"):
        for index in (1, 90, -1):
            subject = output.locator(selector).nth(index)
            subject.evaluate("element => element.scrollIntoView({block: 'end'})")
            subject.click()
            wait_until_on_top(details.locator("header"))
            wait_until_on_top(subject)
            press(output, "Close the details")


@pytest.mark.parametrize("tall", [False, True])
def test_the_details_open_in_view_in_a_scrolling_output(opened, draw, tall):
    """Notebook 7 turns the scrolling on by itself."""
    output = draw("resnet50")
    cell = "jupyterapp.shell.currentWidget.content.widgets[0]"
    opened.page.evaluate(f"{cell}.outputsScrolled = true")
    try:
        if tall:
            press(output, "Show at full height")
        row = output.locator("tr.hndl-node").nth(3)
        row.click()
        wait_until_on_top(output.get_by_role("region", name="Details").locator("header"))
        wait_until_on_top(row)
    finally:
        opened.page.evaluate(f"{cell}.outputsScrolled = false")


def test_a_double_click_opens_a_block_that_the_details_move(draw):
    output = draw("resnet50")
    press(output, "Show at full height")
    row = output.locator("tr", has_text="entry2_main branch()")
    row.evaluate("element => element.scrollIntoView({block: 'end'})")
    row.dblclick()
    expect(row).to_have_attribute("aria-expanded", "true")


def test_search_finds_a_block_by_name(draw):
    output = draw("resnet50")
    # 12 bottlenecks of 10 nodes; 53 convolutions, each with its norm in a conv_bn.
    for query, count in {"bottleneck": 120, "Bottle relu": 36, "conv_bn": 106, "conv": 53}.items():
        output.get_by_role("searchbox").fill(query)
        expect(output.locator(".hndl-status")).to_have_text(f"{count} of 174 nodes")


def test_fold_all_and_expand_all_leave_a_flat_list(draw):
    output = draw("resnet50")
    press(output, "Parameters")
    output.get_by_role("searchbox").fill("conv")
    press(output, "Fold all")
    expect(output.locator('tr[aria-expanded="false"]')).to_have_count(2)
    expect(output.locator("tr.hndl-node")).to_have_count(4)
    press(output, "Parameters")
    press(output, "Expand all")
    expect(output.locator("tr.hndl-node")).to_have_count(174)


def test_editing_keys_edit_the_search_and_never_the_notebook(opened, draw):
    output = draw("gpt2")
    keys, search = opened.page.keyboard, output.get_by_role("searchbox")
    opened.cell(2).locator(".cm-content").click()
    keys.type("  # edited")
    before = opened.page.evaluate(SOURCE_TEXTS)
    search.click()
    keys.type("embed norm")
    steps = [
        ("Control+Backspace", "embed "),
        ("Escape", ""),
        ("Control+z", "embed "),
        ("Control+z", "embed norm"),
        *[("Control+z", "")] * 4,
        ("Control+Shift+z", "embed norm"),
        ("Control+y", "embed "),
        ("Control+a", "embed "),
        ("Control+x", ""),
        ("Control+v", "embed "),
    ]
    for key, text in steps:
        keys.press(key)
        expect(search).to_have_value(text)
        assert bool(output.locator(".hndl-status").inner_text()) == bool(text)
    for place in (search, output.get_by_role("treegrid")):
        place.focus()
        for key in ("z", "z", "z", "Backspace", "Shift+m", "Shift+ArrowUp", "Shift+Minus", "x", "v"):
            keys.press(f"Control+{key}")
            assert opened.page.evaluate(SOURCE_TEXTS) == before, key


@pytest.mark.parametrize(
    ("name", "file", "sizes"), [("gpt2", "GPT-2_small.csv", "B=1, T=128"), ("heads", "my_sketches.csv", "B=1")]
)
def test_the_csv_has_a_name_and_states_its_sizes(draw, name, file, sizes):
    output = draw(name)
    with output.page.expect_download() as started:
        press(output, "Download the table as CSV")
    rows = list(csv.DictReader(io.StringIO(Path(started.value.path()).read_text("utf-8-sig"))))
    assert started.value.suggested_filename == file and {row["sizes"] for row in rows} == {sizes}


def test_running_all_again_adds_no_copy_from_the_gallery(opened):
    opened.open("gallery.ipynb", ["%load_ext hndl\n%hndl gallery alexnet", "# mine\n%hndl gallery lenet5"])
    for _ in range(3):
        opened.command("notebook:run-all-cells")
        opened.page.evaluate(
            """() => {
                const copy = jupyterapp.shell.currentWidget.model.sharedModel.cells[1];
                copy.setSource(`${copy.getSource()}  # edited`);
            }"""
        )
    magic, alexnet, lenet = filter(None, opened.page.evaluate(SOURCE_TEXTS))
    assert magic.endswith("gallery alexnet") and "# AlexNet" in alexnet and alexnet.count("# edited") == 3
    assert lenet.startswith("%%hndl -i B,1,32,32 -o B,10\n# mine\n# LeNet-5")
    expect(opened.cell(2)).to_contain_text("61,706 parameters")
