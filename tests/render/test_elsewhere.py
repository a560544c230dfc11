"""Outputs outside JupyterLab: in a sanitised export, in SVG readers, and on a dark page."""

import base64
import io
import random
import re
from dataclasses import replace
from pathlib import Path

import nbformat
import pytest
from bs4 import BeautifulSoup
from nbclient import NotebookClient
from nbconvert.filters import clean_html
from PIL import Image
from support.pictures import assert_plainly_painted

from hndl import analyze, gallery, resolve
from hndl.render import graphviz_runner as layout
from hndl.render import to_bundle, to_svg
from hndl.torch.describe import describe

X = ("B", 4)
WIDE = 'def f(h):\n  add(h, linear(tanh()))\nfor _ in range(4): f()\na, b = chunk(2)\nmul(a, b, name="both")'


def sanitised(bundle):
    """What is left to see of an output. tests/browser/test_output.py checks that nbconvert's pages hide the rest."""
    page = BeautifulSoup(clean_html(bundle["text/html"]), "html.parser")
    for hidden in page.select(".collapse"):
        hidden.extract()
    return page


@pytest.mark.parametrize(
    "source",
    [WIDE, "conv(8, 3)\nrleu()\nlinear()", 'pretrained("./no/such/folder")', "relu(); tanh()\n" * 200],
    ids=["folds", "mistakes", "a path", "abridged"],
)
def test_sanitising_leaves_no_markup_and_every_figure_under_its_heading(source):
    page = sanitised(to_bundle(replace(describe(analyze(source, X)), name="model", remarks=("Kept 2 of 4 tensors.",))))
    assert not re.search(r"</?[a-z]+[ >]", page.text) and "Kept 2 of 4 tensors." in page.text
    headings, *rows = ([cell.text for cell in row("td")] for row in page.select("tr:not(.hndl-folded)"))
    assert headings[3] == "Output" and {len(row) for row in rows} == {len(headings)}
    assert all(row[3].startswith(("[", "?")) for row in rows)


def test_sanitising_leaves_the_gallerys_list_whole(notebook):
    page = sanitised(notebook.ok("%hndl gallery").bundles[0])
    assert "<" not in page.text and [row.td.text for row in page("tr")] == ["Name", *gallery.names()]


def read_wiring(drawn):
    """Follow the lines of a text diagram, and give each box's sources by name."""
    lanes, sources = {}, {}
    for line in drawn.splitlines():
        picture, name = re.match(r"([^\w]*)(?:add )?(\w+)", line).groups()
        marks = dict(enumerate(picture[::2]))
        own = picture[::2].index("●")
        joined = [lane for lane, mark in marks.items() if mark in "├┤┼╰╯┴●" and lane in lanes]
        assert all(picture[2 * gap + 1] == "─" for lane in joined for gap in range(min(lane, own), max(lane, own)))
        assert all(marks[lane] not in " ─" for lane in lanes)
        sources[name] = {lanes[lane] for lane in joined}
        lanes = {lane: source for lane, source in lanes.items() if marks[lane] not in "╰╯┴"}
        lanes[own] = name
    return sources


@pytest.mark.parametrize("seed", range(8))
def test_the_text_diagram_has_the_networks_wiring(seed):
    rng = random.Random(seed)
    sources = {"x": set()}
    for index in range(12):
        sources[f"v{index}"] = set(rng.choices(list(sources), k=2))
    for unread in sorted(set(sources).difference(*sources.values())):
        sources[f"{unread}_end"] = {unread, list(sources)[-1]}
    calls = [f'{name} = add({min(read)}, {max(read)}, name="{name}")' for name, read in sources.items() if read]
    sources["out"] = {list(sources)[-1]}
    assert (
        read_wiring(sanitised(to_bundle(describe(resolve("\n".join(calls), X)))).select_one("pre code").text) == sources
    )


def test_an_svg_file_has_plain_attributes():
    drawing = to_svg(describe(analyze(f"linear(4, trainable=False)\n{WIDE}\nrleu()", X), details=False))
    assert {"#8b5cf6", "#d9a400", "#ef4444"} <= assert_plainly_painted(drawing)


def test_resvg_draws_an_svg_file_in_colour_on_white():
    resvg = pytest.importorskip("resvg_py")
    picture = Image.open(
        io.BytesIO(bytes(resvg.svg_to_bytes(to_svg(describe(resolve("linear(4); linear(4)", X), details=False)))))
    )
    commonest = [colour for _, colour in sorted(picture.convert("RGBA").getcolors(2**16), reverse=True)[:2]]
    assert commonest == [(255, 255, 255, 255), (238, 231, 254, 255)]


def positions(plan):
    objects = layout.lay_out(plan.to_graphviz().source)["objects"]
    return [(item["label"], float(item["pos"].split(",")[0])) for item in objects if "pos" in item]


def test_the_main_branch_of_resnet_50_is_straight():
    boxes = positions(resolve(gallery.source("resnet50")))
    assert len({x for label, x in boxes if not label.startswith("shortcut")}) == 1 and len(boxes) > 20


@pytest.mark.parametrize("seed", range(6))
def test_branches_do_not_push_the_spine_sideways(seed):
    """Each block has a long branch of `tanh` and short ones of `relu`, written in any order."""
    rng = random.Random(seed)
    lines = []
    for block in range(4):
        branches = ["tanh(tanh(tanh(h)))", *rng.choices(["h", "relu(h)", "relu(relu(h))"], k=rng.randint(1, 2))]
        rng.shuffle(branches)
        lines += [f"def f{block}(h):", f"  linear(concat({', '.join(branches)}), 4)"]
        lines.append(rng.choice([f"f{block}()", f"for _ in range(2): f{block}()"]))
    assert len({x for label, x in positions(resolve("\n".join(lines), X)) if label != "relu"}) == 1


def test_long_names_can_be_told_apart_in_the_diagram():
    calls = "".join(f'relu(name="{"a_long_name_" * 6}{index}")\n' for index in range(3))
    labels = [label for label, _ in positions(resolve(calls, X))]
    assert len(set(labels)) == 5 and max(map(len, labels)) < 50


def test_the_tutorials_plots_have_no_background_and_ask_for_none():
    setups = set()
    for path in (Path(__file__).parents[2] / "notebooks").glob("*.ipynb"):
        code = "\n".join(cell.source for cell in nbformat.read(path, 4).cells)
        if "plt." in code:
            setups.add("\n".join(re.findall("^(?:plt.style|%config InlineBackend).*", code, re.MULTILINE)))
    (setup,) = setups
    cell = nbformat.v4.new_code_cell(f"import matplotlib.pyplot as plt\n{setup}\nplt.plot([1, 2])\nplt.show()")
    ran = NotebookClient(nbformat.v4.new_notebook(cells=[cell]), startup_timeout=300).execute()
    plot = ran.cells[0].outputs[-1]
    opacity = Image.open(io.BytesIO(base64.b64decode(plot.data["image/png"]))).getchannel("A")
    assert opacity.histogram()[0] > 0.9 * opacity.width * opacity.height
    assert "needs_background" not in plot.metadata
