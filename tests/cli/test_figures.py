"""`hndl export` for figures and web pages."""

import io
import shlex
import sys
from pathlib import Path

import pypdf
import pytest
from PIL import Image
from support.figures import Figure, texts

from hndl import gallery, resolve
from hndl.cli import main
from hndl.render import built
from hndl.render.figure.printing import to_pdf, to_png

SOURCE = gallery.source("resnet50")


@pytest.fixture
def export(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("net.hndl").write_text(SOURCE, encoding="utf-8")

    def run(line):
        status = main(["export", *shlex.split(line)])
        return status, *capsys.readouterr()

    return run


def test_the_svg_is_that_of_the_plan(export):
    plan = resolve(SOURCE)
    assert export("svg net.hndl") == (0, plan.to_svg(), "")
    assert export("svg net.hndl --direction lr --depth 1") == (0, plan.to_svg(direction="LR", depth=1), "")


@pytest.mark.skipif(not built.read_built("page.js"), reason="HNDL was built without Node")
def test_the_page_is_that_of_the_plan(export):
    plan = resolve(SOURCE)
    assert export("html net.hndl --to net.html") == (0, "", "")
    assert Path("net.html").read_text(encoding="utf-8").rstrip() == plan.to_html().rstrip()


def test_a_pdf_is_one_page_of_text_and_lines_with_its_fonts(export):
    assert export("pdf net.hndl --direction LR --to net.pdf") == (0, "", "")
    svg = resolve(SOURCE).to_svg(direction="LR")
    (page,) = pypdf.PdfReader("net.pdf").pages
    assert (page.mediabox.width, page.mediabox.height) == tuple(0.75 * pixels for pixels in Figure(svg).size)
    extracted = "".join(page.extract_text().split())
    assert [text for text in texts(svg) if text.replace(" ", "") not in extracted] == []
    assert len(page.images) == 0
    fonts = [font.get_object()["/DescendantFonts"][0] for font in page["/Resources"]["/Font"].values()]
    assert fonts and all({"/FontFile2", "/FontFile3"} & set(font["/FontDescriptor"]) for font in fonts)
    assert Path("net.pdf").read_bytes() == to_pdf(svg)


def test_a_png_is_for_print_and_on_white(export):
    assert export("png net.hndl --depth 0 --to net.png") == (0, "", "")
    figure = Figure(resolve(SOURCE).to_svg(depth=0))
    picture = Image.open(io.BytesIO(Path("net.png").read_bytes()))
    assert picture.info["dpi"] == pytest.approx((300, 300), abs=0.1)
    assert picture.size == pytest.approx([pixels * 300 / 96 for pixels in figure.size], abs=1)
    assert picture.getchannel("A").getextrema() == (255, 255) and picture.getpixel((0, 0))[:3] == (255, 255, 255)
    head = figure.box("linear")
    corner = [round((edge + 4) * 300 / 96) for edge in head.rect[:2]]
    assert "#" + bytes(picture.getpixel(corner)[:3]).hex() == head.paint["fill"]


def test_a_huge_figure_is_scaled_down():
    svg = resolve("concat(*[linear(x, 10 + i) for i in range(300)])", ("B", 4)).to_svg()
    assert Figure(svg).size[0] > 20_000
    width, height = Image.open(io.BytesIO(to_png(svg))).size
    assert 15_000 < width <= 16_000 and width * height <= 40_000_000
    assert pypdf.PdfReader(io.BytesIO(to_pdf(svg))).pages[0].mediabox.width == 14_400


def test_a_name_is_not_read_as_markup():
    svg = resolve("linear(2)", ("B", 4)).to_svg().replace(">linear, 2<", '>#read("x") $a$ *b*<')
    assert '#read("x") $a$ *b*' in pypdf.PdfReader(io.BytesIO(to_pdf(svg))).pages[0].extract_text()


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("pdf net.hndl", "add --to figure.pdf"),
        ("png net.hndl", "add --to figure.png"),
        ("svg net.hndl --direction up", "--direction cannot be 'up'"),
        ("svg net.hndl --depth=-1", "--depth cannot be '-1'"),
        ("png net.hndl --depth 1.5 --to net.png", "--depth cannot be '1.5'"),
        ("dot net.hndl --depth 1", "--depth is only for the format svg, pdf or png"),
        ("html net.hndl --direction LR", "--direction is only for"),
    ],
)
def test_a_wrong_flag_gets_a_remedy(export, line, said):
    status, out, err = export(line)
    assert (status, out) == (2, "") and said in err and "E_ARGUMENT" in err and "help: " in err


def test_without_typst_it_names_the_extra(export, monkeypatch):
    monkeypatch.setitem(sys.modules, "typst", None)
    status, _, err = export("pdf net.hndl --to net.pdf")
    assert status == 1 and "E_RUNTIME" in err and "[figures]" in err and not Path("net.pdf").exists()
    assert export("svg net.hndl")[0] == 0


def test_a_suffix_of_another_format_gets_a_note(export):
    assert export("svg net.hndl --to net.PNG") == (0, "", "note: net.PNG gets svg; for png, write hndl export png\n")


def test_a_static_page_gets_a_note(export, monkeypatch, tmp_path):
    monkeypatch.setattr(built, "FOLDER", tmp_path)
    status, _, note = export("html net.hndl --to net.html")
    assert status == 0 and note.startswith("note: ") and "Node" in note and note.count("\n") == 1
