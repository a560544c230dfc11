"""The exported page, and outputs in frames as Colab shows them, in Chromium with no network."""

import csv
import io
import os
import random
from pathlib import Path

import pytest
import torch
import torchvision
from offline import BOXES, chromium, offline_page, show_in_frames
from playwright.sync_api import expect

from hndl import analyze, gallery
from hndl.description import ArgumentInfo, BlockInfo, Description, NodeInfo, TensorInfo, nodes_in
from hndl.graph import Ref
from hndl.render import to_bundle, to_html
from hndl.torch import trace
from hndl.torch.describe import describe

pytestmark = pytest.mark.browser

GEOMETRY = Path(__file__).with_name("geometry.js").read_text(encoding="utf-8")
PHONE = {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True}


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def resnet():
    return to_html(describe(analyze(gallery.source("resnet50"))))


def visit(page, markup, folder):
    path = folder / "page.html"
    path.write_text(markup, encoding="cp1252", newline="\r\n")  # as Windows would by default
    page.goto(path.as_uri())


def settled(page):
    page.wait_for_selector(".hndl-diagram:not([aria-busy]) .hndl-box")
    expect(page.locator(".hndl-notice")).to_be_empty()
    return page.locator(".hndl-viewport > svg")


def test_a_reader_folds_searches_and_downloads(browser, resnet, tmp_path):
    with offline_page(browser) as page:
        visit(page, resnet, tmp_path)
        settled(page)
        assert page.title() == "ResNet-50"
        panes = page.locator(".hndl-panes").bounding_box()
        assert panes["y"] + panes["height"] > 830 and page.evaluate("document.documentElement.scrollHeight") <= 860

        page.get_by_label("Expand all").click()
        layers = list(torchvision.models.resnet50().modules())
        convolutions = sum(isinstance(layer, torch.nn.Conv2d) for layer in layers)
        expect(page.locator(BOXES, has_text="conv*")).to_have_count(convolutions)
        page.get_by_label("Find nodes").fill("max_pool")
        page.keyboard.press("Enter")
        expect(page.locator(".hndl-details")).to_contain_text("[B, 64, 56, 56]")

        with page.expect_download() as saved:
            page.get_by_label("Download the table as CSV").click()
        assert saved.value.suggested_filename == "ResNet-50.csv"
        rows = csv.DictReader(io.StringIO(Path(saved.value.path()).read_text(encoding="utf-8-sig")))
        assert sum(int(row["parameters"]) for row in rows) == sum(p.numel() for p in layers[0].parameters())


def test_it_reads_without_scripts(browser, resnet, tmp_path):
    with offline_page(browser, java_script_enabled=False) as page:
        visit(page, resnet, tmp_path)
        expect(page.locator(".hndl-header")).to_contain_text("→ out [B, 1000]")
        expect(page.locator("tr", has_text="max_pool")).to_be_visible()
        expect(page.locator(".hndl-inline > svg")).to_be_visible()
        assert "function" not in page.locator("body").inner_text()


def test_it_follows_the_readers_theme_and_prints_whole_on_white(browser, resnet, tmp_path):
    with offline_page(browser, color_scheme="dark") as page:
        visit(page, resnet, tmp_path)
        drawing = settled(page)
        expect(page.locator("body")).to_have_css("background-color", "rgb(20, 22, 26)")
        page.emulate_media(media="print")
        expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
        expect(page.locator(".hndl-toolbar")).to_be_hidden()
        for part in (page.locator(".hndl-rows"), page.locator(".hndl-viewport")):
            assert part.evaluate("part => part.scrollHeight - part.clientHeight") <= 1
        assert drawing.bounding_box()["height"] > 1000


def test_on_a_phone_two_fingers_zoom_the_diagram(browser, resnet, tmp_path):
    with offline_page(browser, **PHONE) as page:
        visit(page, resnet, tmp_path)
        drawing = settled(page)
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        before = drawing.bounding_box()
        y = page.locator(".hndl-viewport").bounding_box()["y"] + 200
        devtools = page.context.new_cdp_session(page)
        for kind, spread in [("touchStart", 40), ("touchMove", 60), ("touchMove", 80)]:
            fingers = [{"x": 190 - spread, "y": y}, {"x": 190 + spread, "y": y}]
            devtools.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
        devtools.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        assert drawing.bounding_box()["width"] == pytest.approx(2 * before["width"], rel=0.02)


def test_each_sandboxed_frame_has_a_viewer_of_a_steady_height(browser, monkeypatch):
    monkeypatch.setenv("HNDL_VIEWER", "always")
    outputs = [to_bundle(describe(analyze(gallery.source(name))))["text/html"] for name in ("gpt2", "unet")]
    with offline_page(browser) as page:
        gpt, unet = show_in_frames(page, outputs, "dark")
        gpt.get_by_label("Expand all").click()
        expect(gpt.locator(BOXES, has_text="transformer_block")).to_have_count(12)
        with page.expect_download() as saved:
            gpt.get_by_label("Download the diagram as SVG").click()
        assert saved.value.suggested_filename == "GPT-2_small.svg"
        # The frame is as high as the output. Were the output as high as the frame allows, both would shrink.
        expect(unet.locator(".hndl-diagram")).to_have_css("height", "600px")
        expect(unet.locator("thead")).to_have_css("background-color", "rgb(30, 30, 30)")


NAMES = [
    "</script><script>ran=1</script>",
    "<!--<script>",
    "</title></style><img src=x onerror=ran=1>",
    "]]>&amp;\"'`${ran=1}{policy}",
    "畳み込み 🙂 \\u003c",
]


@pytest.mark.parametrize(
    ("name", "shown"), [*zip(NAMES, NAMES), ("a\u2028b", "a b"), ("a\ud800b\0", "a\ufffdb\ufffd")], ids=range(7)
)
def test_names_stay_text(browser, tmp_path, name, shown):
    node = NodeInfo(
        id="node",
        op=name,
        inputs={"x": Ref(None, "x")},
        outputs=(TensorInfo("out", ("B", 4)),),
        arguments=(ArgumentInfo("mode", name),),
    )
    body = (BlockInfo(label=name, name="block", body=(node,)),)
    description = Description(inputs=(TensorInfo("x", ("B", 4)),), body=body, name=name, remarks=(name,))
    with offline_page(browser) as page:
        visit(page, to_html(description), tmp_path)
        settled(page)
        assert page.title() == page.locator("h1").text_content() == shown
        assert page.locator(".hndl-remark").text_content() == shown
        assert f"mode={shown}" in page.locator("tr.hndl-node").text_content()
        assert page.evaluate("[window.ran, document.scripts.length, document.images.length]") == [None, 2, 0]


def test_the_policy_refuses_what_the_page_did_not_come_with(browser, resnet, tmp_path):
    page = browser.new_page(offline=True)
    visit(page, resnet.replace("<main>", "<script>ran = 1</script><main>"), tmp_path)
    settled(page)
    assert page.evaluate("window.ran") is None
    page.close()


def random_network(seed):
    """Blocks within blocks, of nodes that take any earlier tensors and give up to three."""
    rng = random.Random(seed)
    inputs = tuple(TensorInfo(f"x{index}", ("B", 4)) for index in range(rng.randint(1, 3)))
    tensors = [Ref(None, port.name) for port in inputs]

    def part(depth):
        name = f"{'n' * rng.randint(1, 14)}_{len(tensors)}"
        if depth < 3 and rng.random() < 0.25:
            return BlockInfo(label="block", name=name, body=tuple(part(depth + 1) for _ in range(rng.randint(1, 4))))
        sources = [rng.choice(tensors[-rng.choice([1, 3, 99]) :]) for _ in range(rng.choice([0, 1, 1, 1, 2, 2, 4]))]
        outputs = tuple(TensorInfo(f"o{port}", ("B", rng.randint(1, 999))) for port in range(rng.choice([1, 1, 1, 3])))
        tensors.extend(Ref(name, port.name) for port in outputs)
        ports = {f"i{port}": source for port, source in enumerate(sources)}
        return NodeInfo(id=name, op="op", inputs=ports, outputs=outputs, symbol=rng.choice(["", "", "+"]))

    body = tuple(part(0) for _ in range(rng.randint(1, 12)))
    outputs = tuple(TensorInfo(f"y{port}", None, source=rng.choice(tensors)) for port in range(rng.randint(1, 3)))
    return Description(inputs=inputs, body=body, outputs=outputs)


def blocks_in(parts):
    for part in parts:
        if isinstance(part, BlockInfo):
            yield part
            yield from blocks_in(part.body)


def measured(page):
    if page.get_by_label("Expand all").count():
        page.get_by_label("Expand all").click()
    return settled(page).evaluate(GEOMETRY)


def test_random_networks_are_drawn_with_their_wiring_and_with_nothing_in_the_way(browser, tmp_path):
    with offline_page(browser) as page:
        for seed in range(int(os.environ.get("HNDL_BROWSER_SEEDS", 12))):
            network = random_network(seed)
            visit(page, to_html(network), tmp_path)
            drawn = measured(page)
            assert drawn["faults"] == [], seed

            keys = {node.id: str(index) for index, node in enumerate(network.nodes)}
            uses = [(ref, keys[node.id]) for node in network.nodes for ref in node.inputs.values()]
            uses += [(port.source, f"o{index}") for index, port in enumerate(network.outputs)]
            wiring = [f"{keys.get(ref.node) or ref.port.replace('x', 'i')} {target}" for ref, target in set(uses)]
            assert sorted(drawn["arrows"]) == sorted(wiring), seed
            blocks = [sorted(keys[node.id] for node in nodes_in(block.body)) for block in blocks_in(network.body)]
            assert sorted(map(sorted, drawn["framed"])) == sorted(blocks), seed


def test_a_traced_network_keeps_its_spine_straight(browser, tmp_path):
    with torch.device("meta"):
        module = torchvision.models.resnet18()
    with offline_page(browser) as page:
        visit(page, trace(module, ("B", 3, 224, 224)).to_html(), tmp_path)
        drawn = measured(page)
    assert drawn["faults"] == []
    aside = [key for key, middle in drawn["middles"].items() if middle != drawn["middles"]["i0"]]
    assert len(aside) == sum(".downsample." in name for name, _ in module.named_modules())
