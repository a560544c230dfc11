"""Saved outputs in real JupyterLab, with no kernel: the stored sample, large networks, and edited files."""

import csv
import io
import json
import random
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import nbformat
import pytest
from playwright.sync_api import expect
from torch import nn

from hndl import analyze
from hndl.render import MIME_TYPE, to_bundle
from hndl.torch import trace
from hndl.torch.describe import describe

pytestmark = pytest.mark.browser

SAMPLE = Path(__file__).parents[1] / "formats" / "output-1.ipynb"
BOXES = ".hndl-viewport .hndl-box"


@pytest.fixture(scope="module")
def sample(lab):
    shutil.copy(SAMPLE, lab.folder)
    lab.start()
    lab.read(SAMPLE.name)
    return lab


@pytest.fixture
def show(sample):
    """Draw a bundle through the registry, untrusted, in a panel outside any notebook. Page errors fail the test."""
    page, errors = sample.page, []

    def note(error):
        if "@jupyter-widgets" not in (error.stack or ""):  # their manager fails once in a notebook with no kernel
            errors.append(error)

    def draw(bundle, width=1100):
        page.evaluate(
            """async ([type, data, width]) => {
                const { rendermime } = jupyterapp.shell.currentWidget.content;
                window.panel ??= rendermime.createRenderer(rendermime.preferredMimeType(data, "ensure"));
                panel.id = "panel";
                panel.node.style = `position: fixed; top: 0; z-index: 999; background: white; width: ${width}px`;
                document.body.append(panel.node);
                await panel.renderModel(rendermime.createModel({ data, trusted: false }));
            }""",
            [MIME_TYPE, bundle, width],
        )
        return page.locator("#panel")

    page.on("pageerror", note)
    yield draw
    page.evaluate("panel.node.remove(); panel.dispose(); delete window.panel")
    page.remove_listener("pageerror", note)
    assert errors == []


def stored(change=None):
    """The sample's first output, after an edit of its network."""
    bundle = dict(nbformat.read(SAMPLE, 4).cells[1].outputs[0].data)
    found = json.loads(bundle[MIME_TYPE]["network"])
    found = (change and change(found)) or found
    return {**bundle, MIME_TYPE: {"version": 1, "network": json.dumps(found)}}


@pytest.mark.parametrize(
    "name", [*(f"output-1-with-{new}.ipynb" for new in ("fields", "joints", "header")), SAMPLE.name]
)
def test_each_stored_sample_opens(sample, name):
    shutil.copy(SAMPLE.with_name(name), sample.folder / f"copy-of-{name}")
    sample.read(f"copy-of-{name}")
    first, wrong, tied = (sample.cell(index).locator(".hndl-output") for index in (1, 2, 3))
    expect(first).to_contain_text("21,170 parameters")
    expect(first.locator("tr.hndl-section").first).to_contain_text(re.compile("×12.*15,648"))
    expect(wrong.locator(".hndl-message")).to_contain_text("E_CONSTRAINT max_pool has a window of 2")
    first.locator('.hndl-frame [data-action="unfold"]').click()
    expect(first.locator(BOXES)).to_have_count(53)
    first.locator("tr", has_text="head").click()
    expect(first).to_contain_text("flatten (line 8) gives the width 512 = 8 × 8 × 8")
    wrong.locator(f"{BOXES}.hndl-failed").click()
    expect(wrong.get_by_role("region", name="Details")).to_contain_text("E_CONSTRAINT max_pool has a window of 2")
    expect(tied.locator("tr", has_text=re.compile("mul|times"))).to_contain_text("← n2.out0, n2.out1")
    tied.locator("tr", has_text="linear").click()
    expect(tied).to_contain_text("weight [50, 8] tied to embed.weight")


def test_without_a_kernel_the_memory_says_what_it_needs(sample):
    shutil.copy(SAMPLE.with_name("output-1-with-fields.ipynb"), sample.folder / "memory.ipynb")
    sample.read("memory.ipynb")
    sample.cell(1).locator(".hndl-memory-button").click()
    expect(sample.cell(1).locator(".hndl-memory-result")).to_contain_text("needs a kernel")


def test_receptive_fields_are_columns(show):
    output = show(to_bundle(describe(analyze("conv(4, (3, 5), stride=2); global_avg_pool()", ("B", 3, 33, 33)))))
    rows = output.locator("tr.hndl-node")
    assert [row.locator("td").all_text_contents()[-2:] for row in rows.all()] == [["3×5", "2"], ["all", ""]]
    with output.page.expect_download() as download:
        output.get_by_label("Download the table as CSV").click()
    first, _ = csv.DictReader(io.StringIO(Path(download.value.path()).read_text(encoding="utf-8-sig")))
    assert (first["receptive_field"], first["stride"]) == ("3×5", "2")


def random_config(rng):
    def lines(depth):
        found = []
        for _ in range(rng.randint(1, 3)):
            layer = rng.choice(["linear(8)", "relu()", "linear(8, trainable=False)", "f()", "f(); f(); f()"])
            wide = f"linear({rng.choice([33, 96, 640, 1125, 2**15])}); linear(8)"
            inner = lines(depth + 1) if depth < 2 else ["relu()"]
            loop = [f"for _ in range({rng.randint(1, 6)}):", *(f"  {line}" for line in inner)]
            found += rng.choice([[layer], [wide], loop])
        return found

    return "\n".join(["def f(h):", "  add(h, linear(tanh()))", *lines(0)])


ROWS = """root => [...root.querySelectorAll("tr.hndl-node, tr.hndl-section")]
    .filter((row) => row.style.display !== "none")
    .map((row) => [row.dataset.node, row.textContent.replace(/\\s/g, "")])"""


@pytest.mark.parametrize("seed", range(6))
def test_any_folding_shows_each_node_once_and_the_first_is_that_of_the_html(show, seed):
    rng = random.Random(seed)
    analysis = analyze(random_config(rng), ("B", 8))
    bundle, parameters = to_bundle(describe(analysis)), analysis.plan.profile().parameters
    plain = show({**bundle, MIME_TYPE: {"version": 2}}).evaluate(ROWS)
    saved_header = show({**bundle, MIME_TYPE: {"version": 2}}).locator(".hndl-header").inner_text()
    output = show(bundle)
    assert output.locator(".hndl-header").inner_text() == saved_header
    assert [[key, re.sub(r"(?<=\))[\d,]+nodes?", "", text)] for key, text in output.evaluate(ROWS)] == plain

    for _ in range(4):
        controls = output.locator("[data-action]")
        if controls.count():
            controls.nth(rng.randrange(controls.count())).dispatch_event("click")
        expect(output.locator("[aria-busy]")).to_have_count(0)
        rows, boxes, top = output.evaluate(
            """root => [
                ["tr.hndl-node, tr.hndl-section, tr.hndl-gap", (row) => row.dataset.node],
                [".hndl-box:not(.hndl-port), .hndl-frame", (box) => box.dataset.node],
                ["tr[aria-level='1'] > td:nth-last-child(5)", (cell) => Number(cell.textContent.replaceAll(",", ""))],
            ].map(([selector, read]) => [...root.querySelectorAll(selector)].map(read))"""
        )
        assert sorted(rows) == sorted(boxes) and len(set(rows)) == len(rows) and sum(top) == parameters


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(4, 4)

    def forward(self, x):
        return x + self.inner(x).relu()  # <b>stays text</b>


def test_a_traced_row_has_its_source_line(show):
    output = show(trace(Residual(), ("B", 4))._repr_mimebundle_())
    row = output.locator("tr.hndl-node").first
    expect(row.locator(".hndl-source")).to_have_text(re.compile(r"^test_output_saved.py:\d+$"))
    row.click()
    expect(output.locator(".hndl-details")).to_contain_text("self.inner(x).relu()  # <b>stays text</b>")


def test_a_module_used_as_a_layer_opens_in_the_table_and_the_diagram(show):
    analysis = analyze('own(name="block")\nlinear(2, name="head")', ("B", 4), constants={"own": Residual()})
    output = show(to_bundle(describe(analysis)))
    names = output.locator("tr.hndl-node .hndl-id")
    expect(names).to_have_text(["block", "head"])
    expect(output.locator(BOXES)).to_have_count(4)
    output.locator(f'{BOXES} [data-action="unfold"]').click()
    expect(names).to_have_text(["block", "inner", "relu", "add", "head"])
    expect(output.locator(BOXES)).to_have_count(6)
    names.last.click()
    expect(output.locator(".hndl-details")).to_contain_text("[B, 4] from block")
    output.locator(".hndl-toggle").click()
    expect(names).to_have_text(["block", "head"])


def test_messages_look_the_same_with_and_without_the_saved_html(show):
    source = 'linear(8, name="a")\n  rleu("<b>$x$")\nlinear(2)\nconv(4, 3)'
    bundle = to_bundle(describe(analyze(source, ("B", 4))))
    looks = "all => all.map((part) => [part.innerText, part.offsetHeight])"
    parts = ".hndl-header, .hndl-message"
    saved = show({**bundle, MIME_TYPE: {"version": 2}}).locator(parts).evaluate_all(looks)
    assert len(saved) > 1
    assert show({MIME_TYPE: bundle[MIME_TYPE]}).locator(parts).evaluate_all(looks) == saved


def test_a_column_that_the_viewer_has_never_heard_of_is_shown_and_sorts(show):
    bundle = to_bundle(describe(analyze("linear(8); relu(); linear(2)", ("B", 4))))
    found = json.loads(bundle[MIME_TYPE]["network"])
    found["columns"].append(["Reach", "reach", 5, "exact", False, 0])
    for kind, reach in zip(found["kinds"], (7, 1234, 56), strict=True):
        kind[5].append(reach)
    output = show({MIME_TYPE: {"version": 1, "network": json.dumps(found)}})
    output.get_by_role("button", name="Reach").click()
    expect(output.locator("tr.hndl-node td:last-child")).to_have_text(["1,234", "56", "7"])


def test_5000_nodes_open_abridged_and_each_can_be_found(show):
    output = show(to_bundle(describe(analyze("h = x\n" + "h = add(h, tanh(h))\n" * 2500, ("B", 4)))))
    shown = output.locator("tr.hndl-node").count()
    assert shown < 100
    expect(output.locator(".hndl-closed")).to_contain_text(f"{5000 - shown:,} more nodes")
    output.get_by_role("searchbox").fill("n2718")
    output.get_by_role("searchbox").press("Enter")
    expect(output.locator(".hndl-closed.hndl-selected")).to_have_count(1)
    output.get_by_role("searchbox").press("Escape")
    expect(output.locator(f'{BOXES}.hndl-selected[data-node="2718"]')).to_be_in_viewport(timeout=30_000)
    expect(output.locator('tr[data-node="2718"]')).to_be_in_viewport()
    output.get_by_role("button", name="MACs").click()
    expect(output.locator("tr.hndl-node")).to_have_count(100)
    output.get_by_text("4,900 more nodes").click()
    expect(output.locator("tr.hndl-node")).to_have_count(200)


def test_a_layout_that_does_not_end_is_stopped(sample, show):
    output = show(stored())
    sample.page.evaluate(
        """() => {
            const [post, wait] = [Worker.prototype.postMessage, window.setTimeout];
            window.setTimeout = (action, delay, ...rest) => wait(action, delay === 5000 ? 50 : delay, ...rest);
            Worker.prototype.postMessage = () => {};
            window.restore = () => { [Worker.prototype.postMessage, window.setTimeout] = [post, wait] };
        }"""
    )
    try:
        output.locator(".hndl-toggle").last.click()
        expect(output.locator(".hndl-notice")).to_contain_text("took too long")
        expect(output.locator(BOXES)).to_have_count(9)
    finally:
        sample.page.evaluate("restore()")
    output.get_by_role("button", name="Fold all").click()
    expect(output.locator(BOXES)).to_have_count(6, timeout=30_000)
    expect(output.locator(".hndl-notice")).to_be_empty()


def test_a_preview_keeps_its_selection_when_it_is_drawn_again(show):
    output = show(to_bundle(describe(analyze('linear(8)\nlinear(2, name="head")', ("B", 4)))), width=360)
    output.locator("tr", has_text="head").click()
    show(to_bundle(describe(analyze('linear(9); relu()\nlinear(2, name="head")', ("B", 4)))), width=360)
    expect(output.get_by_role("region", name="Details")).to_contain_text("in_features=9*")
    assert output.evaluate(
        "root => [root, root.querySelector('.hndl-rows')].every(e => e.scrollWidth <= e.clientWidth)"
    )


def put(*path, value):
    def change(found):
        for key in path[:-1]:
            found = found[key]
        found[path[-1]] = value

    return change


def test_a_newer_or_damaged_output_falls_back_to_its_html(show):
    text = stored()[MIME_TYPE]["network"]
    cases = [({"version": 2, "network": text}, "newer HNDL"), ({"version": 1}, "too large")]
    damaged = [None, "x", [], {"network": text}, {"version": 1, "network": text[:-9]}, {"version": 1, "network": 3}]
    edits = [
        put("nodes", 1, 1, value=99),
        put("nodes", 1, 3, value=[40]),
        put("steps", 0, 2, value=[0]),
        put("groups", 0, 4, value=10**9),
        put("groups", 1, 3, value=0),
        put("operators", 0, 1, value="x jp-Dialog"),
        put("kinds", 0, 5, 0, value="many"),
        put("inputs", value={}),
    ]
    cases += [(value, "is damaged") for value in (*damaged, *(stored(edit)[MIME_TYPE] for edit in edits))]
    for value, why in cases:
        output = show({**stored(), MIME_TYPE: value})
        expect(output.locator(".hndl-fallback")).to_contain_text(why)
        expect(output.locator("table")).to_contain_text("15,648")
        expect(output.locator("svg", has_text="×12")).to_be_visible()
    output = show({**to_bundle(describe(analyze("for _ in range(4): linear(4); relu()", ("B", 4)))), MIME_TYPE: None})
    expect(output.locator("tr.hndl-node:visible")).to_have_count(2)
    expect(output.locator(".hndl-wiring")).to_be_hidden()
    output.locator("summary").click()
    expect(output.locator("tr.hndl-node:visible")).to_have_count(8)
    expect(show({"text/plain": "the <b>table</b>", MIME_TYPE: {"version": 2}})).to_contain_text("the <b>table</b>")
    expect(show({MIME_TYPE: stored()[MIME_TYPE]}).locator(BOXES)).to_have_count(9)


HOSTILE = '=1+1 "<img src=/leak onerror=window.hacked=1></text><script>window.hacked=1</script>\\N"];$x$\x01'


def test_text_in_the_data_stays_text(sample, show):
    def spoil(value):
        if isinstance(value, list):
            return [spoil(item) for item in value]
        kept = ("resolved", "written", "inferred", "default", "blue", "yellow", "grey", "violet")
        return HOSTILE if isinstance(value, str) and value not in kept else value

    output = show(stored(lambda found: {key: spoil(value) for key, value in found.items()}))
    for row in (0, 1, 2, 3, 9):
        output.locator("tbody tr").nth(row).dispatch_event("click")
        expect(output.get_by_role("region", name="Details")).to_contain_text("<img src=/leak")
        assert output.locator("img, script").count() == 0
    files = []
    for kind in ("CSV", "SVG"):
        with sample.page.expect_download() as started:
            output.get_by_role("button", name=kind).click()
        files.append(Path(started.value.path()).read_text("utf-8-sig"))
    rows = list(csv.reader(io.StringIO(files[0])))
    assert len(rows) == 52 and {len(row) for row in rows} == {14} and rows[1][0] == f"'{HOSTILE}"
    assert not any(cell.startswith("=") for row in rows for cell in row)
    tags = {element.tag.partition("}")[2] for element in ElementTree.fromstring(files[1]).iter()}
    assert tags == {"svg", "rect", "g", "path", "text"} and not sample.page.evaluate("window.hacked")


EDITED = """<style>body { display: none } @import "/leak-import";</style><link rel=stylesheet href=/leak-link>
<script>window.hacked = 1</script><img src=/leak-image onerror="window.hacked = 1"><iframe src=/leak-frame></iframe>
<p id=main class="jp-Dialog hndl-cause" style="position:fixed;inset:0;background:url(/leak-style)"
   onclick="window.hacked = 1" data-commandlinker-command="application:reset">still text</p>
<a href="javascript:window.hacked = 1">link</a>
<form action=/leak-form><input autofocus onfocus="window.hacked = 1"></form>
<table background=/leak-table><tr><td style="--bar:url(/leak-bar)">cell</td></tr></table>
<video poster=/leak-video></video>
<svg onload="window.hacked = 1"><image href="/leak-svg"/><use href="/leak-use#a"/><rect fill="url(/leak-fill#a)"/>
<foreignObject><img src=/leak-foreign></foreignObject><set attributeName=onclick to="window.hacked = 1"/></svg>"""


@pytest.mark.parametrize("version", [1, 2])
def test_edited_html_loads_nothing_runs_nothing_and_stays_inside(sample, show, version):
    bundle, requests = stored(), []
    bundle[MIME_TYPE]["version"] = version
    bundle["text/html"] = bundle["text/html"].replace('<div class="hndl-header">', f'{EDITED}<div class="hndl-header">')
    sample.page.on("request", lambda request: requests.append(request.url))
    output = show(bundle)
    for text in ("still text", "link", "cell"):
        output.get_by_text(text).first.dispatch_event("click")
    sample.page.evaluate("fetch('/api/status')")
    assert requests and [url for url in requests if "leak" in url] == [] and not sample.page.evaluate("window.hacked")
    assert output.get_by_text("still text").evaluate("p => p.outerHTML") == '<p class="hndl-cause">still text</p>'
    assert output.locator("style, link, script, img, iframe, a, form, video, image, use, set, [fill]").count() == 0
    expect(sample.page.locator("#jp-main-dock-panel")).to_be_visible()


def test_notebook_7_shows_it_and_gets_none_of_its_keys(sample):
    page = sample.page
    page.goto(sample.address.replace("?", f"notebooks/{SAMPLE.name}?"))
    output = page.locator(".hndl-output").first
    expect(output.locator(BOXES)).to_have_count(9, timeout=60_000)
    for part in (
        output.locator(".hndl-notes"),
        output.locator(BOXES).first,
        output.locator("tr", has_text="stem").first,
    ):
        part.click()
        page.keyboard.type("ddbx")
    page.keyboard.press("ArrowDown")
    expect(output.locator('tr[aria-selected="true"]')).to_contain_text("×12")
    expect(page.locator(".jp-Cell")).to_have_count(4)
    for key in ("Escape", "Escape", "b"):  # the second leaves the output
        page.keyboard.press(key)
    expect(page.locator(".jp-Cell")).to_have_count(5)
