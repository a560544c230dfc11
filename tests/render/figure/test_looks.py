"""A figure fits a page, prints in grey, and looks the same in every program that opens it."""

import functools
import io
import itertools
import os
import subprocess
import sys

import pytest
import resvg_py
from lab import CHROMIUM
from PIL import Image
from playwright.sync_api import sync_playwright
from support.figures import Figure, texts
from support.helpers import ROOT
from support.pictures import assert_plainly_painted
from torch import nn

from hndl import HNDLError, analyze, gallery, resolve
from hndl.torch import trace

X = ("B", 4)
NAMES = ["<script>&amp;\"'", "nul\x00 and\nnew line\x1b", "编码器的第一层", "WM" * 60, "\ud800 \ufffe", "Ωμέγα ☃"]


@functools.cache
def of_gallery(name, direction="TB"):
    return resolve(gallery.source(name)).to_svg(direction=direction)


@functools.cache
def with_odd_names(direction):
    net = nn.Sequential()
    for index, name in enumerate(NAMES):
        layer = type(name.encode(errors="replace").decode().replace("\0", ""), (nn.Linear,), {})
        net.add_module(f"my {name}", layer(4 + index, 5 + index))
    return trace(net, X).to_svg(direction=direction)


@pytest.mark.parametrize("direction", ["TB", "LR"])
@pytest.mark.parametrize("name", gallery.names())
def test_the_gallery_is_tidy_and_fits_a_page(name, direction):
    svg = of_gallery(name, direction)
    figure = Figure(svg)
    assert figure.faults() == []
    assert_plainly_painted(svg)
    page_width, page_height = (6.67, 8.75) if direction == "TB" else (10, 5.83)
    points = 12 * 72 * min(page_width / figure.size[0], page_height / figure.size[1])
    assert points >= 6.5 or name == "ddpm_unet"  # its twelve skips make a U, which cannot be wrapped


_OVERFLOWS = """font => [...document.querySelectorAll("#boxes > g")].flatMap(group => {
    const box = [...group.querySelectorAll("rect")].at(-1).getBBox();
    return [...group.querySelectorAll("text")].map(text => {
        if (font) text.setAttribute("font-family", font);
        const {x, y, width, height} = text.getBBox();
        const room = Math.min(x - box.x, box.x + box.width - x - width, y - box.y, box.y + box.height - y - height);
        return [room, text.textContent];
    });
})"""


@pytest.mark.browser
def test_text_stays_inside_its_box_in_a_browser_whatever_the_font():
    if CHROMIUM is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no Chromium: install it, or set HNDL_CHROMIUM")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        for direction in ("TB", "LR"):
            figures = [with_odd_names(direction), *(of_gallery(name, direction) for name in gallery.names())]
            page.set_content("".join(figures))
            assert page.locator("script").count() == 0
            for font in ("", "DejaVu Sans", "sans-serif"):
                rooms = page.evaluate(_OVERFLOWS, font)
                assert len(rooms) > 300 and [text for room, text in rooms if room < 0.5] == []


def by_cairo(svg):
    try:
        import cairosvg
    except OSError:  # pip does not install the Cairo library, and Windows has none
        if os.environ.get("CI"):
            raise
        pytest.skip("CairoSVG needs the Cairo library")
    return cairosvg.svg2png(svg.encode())


def by_resvg(svg):
    return bytes(resvg_py.svg_to_bytes(svg))


@pytest.mark.parametrize("render", [by_cairo, by_resvg])
@pytest.mark.parametrize("name", ["resnet50", "seq2seq_attention"])
def test_other_programs_draw_each_box_in_its_colour_with_its_text(name, render):
    svg = of_gallery(name)
    figure = Figure(svg)
    picture = Image.open(io.BytesIO(render(svg))).convert("RGBA")
    assert picture.size == figure.size and picture.getpixel((0, 0)) == (255, 255, 255, 255)
    for box in (box for box in figure.boxes if box.text != "⊕"):
        left, top, right, bottom = box.rect
        inside = picture.crop((left + 4, top + 3, right - 4, bottom - 3))
        commonest = max(inside.getcolors(2**16))[1]
        assert "#" + bytes(commonest[:3]).hex() == box.paint["fill"]
        ink = inside.convert("L").point(lambda level: 255 if level < 130 else 0).getbbox()
        assert ink[0] == pytest.approx(inside.width - ink[2], abs=5), box.text


def luminance(colour):
    """As WCAG 2 defines it."""
    channels = [level / 255 for level in bytes.fromhex(colour[1:])]
    red, green, blue = (each / 12.92 if each <= 0.04045 else ((each + 0.055) / 1.055) ** 2.4 for each in channels)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


def test_kinds_stay_apart_in_grey_and_text_stands_out():
    source = 'relu(); conv(8, 1); max_pool(2); batch_norm(); rearrange("b c h w -> b (h w) c"); attention(2); linear(3)'
    svg = resolve(source, ("B", 3, 8, 8)).to_svg()
    fills = sorted({box.paint["fill"] for box in Figure(svg).boxes}, key=luminance)
    lightness = [116 * luminance(fill) ** (1 / 3) - 16 for fill in fills]
    assert len(fills) == 7 and min(after - before for before, after in itertools.pairwise(lightness)) > 4
    inks = assert_plainly_painted(svg) - {*fills, "none"}
    assert (luminance(fills[0]) + 0.05) / (min(map(luminance, inks)) + 0.05) >= 7


@pytest.mark.parametrize("direction", ["TB", "LR"])
def test_names_stay_text(direction):
    svg = with_odd_names(direction)
    found = " ".join(texts(svg.encode()))
    assert all(name in found for name in (NAMES[0], NAMES[2], NAMES[5], "WMWM…")) and "WM" * 20 not in found
    assert Figure(svg).faults() == [] and by_cairo(svg)


def test_the_same_network_gives_the_same_file_in_another_process():
    names = ["efficientnet_b0", "seq2seq_attention", "unet"]
    code = f"""
import sys, hndl.gallery
for name in {names}:
    sys.stdout.buffer.write(hndl.resolve(hndl.gallery.source(name)).to_svg().encode())"""
    environment = {**os.environ, "PYTHONHASHSEED": "7"}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, check=True)
    assert done.stdout.decode() == "".join(map(of_gallery, names))


def test_each_depth_opens_one_more_level():
    source = """
def inner(h):
    h + linear(linear(h, 9), 4)
def outer(h):
    inner(linear(4, bias=False))
outer(); linear(2)"""
    plan = resolve(source, X)
    titles = [[box.text for box in Figure(plan.to_svg(depth=depth)).boxes[1:-2]] for depth in range(4)]
    opened = ["linear, 4", "linear, 9", "linear, 4", "⊕"]
    assert titles == [["outer"], ["linear, 4", "inner"], opened, opened]


def test_a_long_loop_is_a_level():
    plan = resolve("for _ in range(3):\n  for width in range(5, 11): linear(width)", X)
    assert {"6 operations", "× 3"} <= set(texts(plan.to_svg(depth=0)))
    assert {"linear, 10", "× 3"} <= set(texts(plan.to_svg(depth=1)))


def test_a_long_chain_wraps_in_order():
    figure = Figure(resolve("for i in range(80): linear(10 + i)", X).to_svg())
    assert figure.size[1] < 900 and figure.faults() == []
    assert all(box.arrows[0][0] is before for before, box in itertools.pairwise(figure.boxes))


def test_a_mistake_is_marked_and_the_figure_says_that_it_is_incomplete():
    failed = [analyze("linear(8); rleu(); linear(2)", X), trace(nn.Sequential(nn.Linear(4, 8), nn.Linear(5, 2)), X)]
    for network, title in zip(failed, ["rleu", "linear, 2"]):
        figure = Figure(network.to_svg())
        usual = figure.boxes[0].paint["stroke"]
        assert [box.text for box in figure.boxes if box.paint["stroke"] != usual] == [title]
        assert "has errors" in figure.labels[-1].text


@pytest.mark.parametrize(
    "options",
    [{"direction": "up"}, {"direction": None}, {"direction": ["LR"]}, {"depth": -1}, {"depth": 1.5}, {"depth": True}],
)
def test_a_bad_argument_is_refused(options):
    for network in (resolve("relu()", X), trace(nn.ReLU(), X)):
        with pytest.raises(HNDLError, match=rf"(?s)E_ARGUMENT: {next(iter(options))} cannot be .*help: "):
            network.to_svg(**options)


def test_too_many_boxes_are_refused_with_a_remedy_that_works():
    plan = resolve("def many(h):\n  for i in range(700): scale(2 + i)\nmany(); relu()", X)
    with pytest.raises(HNDLError, match="(?s)E_RESOURCE.*703 boxes.*give a smaller depth"):
        plan.to_svg(depth=1)
    assert "many" in texts(plan.to_svg(depth=0)) and "many" in texts(plan.to_svg())


@pytest.mark.parametrize("name", ["resnet50", "unet"])
def test_the_manuals_figures_are_current(name):
    assert (ROOT / f"docs/images/figure-{name}.svg").read_text(encoding="utf-8") == of_gallery(name)


@pytest.mark.parametrize("direction", ["TB", "LR"])
def test_an_inset_opens_the_small_blocks_inside_it(direction):
    shown = " ".join(texts(of_gallery("resnet50", direction)))
    assert "3×3 conv" in shown and "branch" not in shown
