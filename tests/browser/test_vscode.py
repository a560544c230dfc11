"""The extension in real VS Code, with the real language server. There is no kernel, so no cell is run."""

import csv
import json
import os
import re
import shlex
import shutil
import sys
import venv
from pathlib import Path

import nbformat
import pytest
from code_server import CODE_SERVER, code_server
from lab import CHROMIUM
from playwright.sync_api import expect
from support.helpers import ROOT

from hndl import analyze
from hndl.render import to_bundle
from hndl.torch.describe import describe

pytestmark = pytest.mark.browser

MISSING = "VS Code's tests need Chromium and code-server (conda-forge has it; HNDL_CODE_SERVER names it)"
if not (CODE_SERVER and CHROMIUM) and not os.environ.get("CI"):
    pytest.skip(MISSING, allow_module_level=True)

SAMPLES = ROOT / "tests" / "formats"
FOLDER_SETTINGS = {"hndl.python": "${workspaceFolder}/python"}
CNN = "# hndl: -i B,3,32,32\nconv(8, 3)\n"


@pytest.fixture(scope="module")
def window(tmp_path_factory):
    """VS Code on a folder that is not trusted yet. It names a Python, and has files that must never be imported."""
    if not (CODE_SERVER and CHROMIUM):
        pytest.fail(MISSING, pytrace=False)
    with code_server(
        tmp_path_factory.mktemp("vscode"),
        folder_settings=FOLDER_SETTINGS,
        extensions=[Path(__file__).with_name("python-extension")],
        trusted=False,
    ) as opened:
        watched_python(opened.folder / "python")
        for name in ("hndl.py", "random.py", "torch.py"):
            (opened.folder / name).write_text("raise SystemExit('the workspace was imported')")
        yield opened


@pytest.fixture
def code(window):
    window.trust()
    window.configure(FOLDER_SETTINGS)
    yield window
    window.close_all()


def shows(locator, text):
    expect(locator).to_contain_text(text)


def watched_python(path):
    """This Python, behind a script that notes each start."""
    log = shlex.quote(str(path.with_suffix(".log")))
    path.write_text(f'#!/bin/sh\necho "${{2:-serve}}" >> {log}\nexec {shlex.quote(sys.executable)} "$@"\n')
    path.chmod(0o755)


def starts(python):
    log = python.with_suffix(".log")
    return log.read_text().splitlines() if log.exists() else []


def write_notebook(path, *cells):
    notebook = nbformat.v4.new_notebook(cells=list(cells))
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
    notebook.metadata.language_info = {"name": "python"}
    nbformat.write(notebook, path)


def colour(line, word):
    return line.get_by_text(word, exact=True).first.evaluate("element => getComputedStyle(element).color")


def test_a_folders_python_is_run_only_once_the_folder_is_trusted(window):
    python = window.folder / "python"
    window.open("trust.hndl", CNN)
    window.open_preview()
    shows(window.webview().get_by_role("status"), "Restricted Mode")
    assert starts(python) == []
    window.trust()
    shows(window.line("conv(8"), "[B, 8, 30, 30]")
    assert starts(python) == ["--check", "serve"]
    window.close_all()


def test_no_marketplace_can_replace_it(window):
    installed = json.loads((window.home / "extensions" / "extensions.json").read_text())
    (ours,) = [entry for entry in installed if entry["identifier"]["id"].endswith(".hndl")]
    assert ours["metadata"]["pinned"]
    assert not re.fullmatch(r"[a-z0-9][a-z0-9-]*\.hndl", ours["identifier"]["id"])  # what vsce can publish


def test_hints_follow_the_typing_and_a_fix_is_applied(code):
    keyboard = code.page.keyboard
    code.open("typing.hndl", CNN)
    shows(code.line("conv(8"), "[B, 8, 30, 30]")
    code.line("conv(8").click(position={"x": 5, "y": 5})
    keyboard.press("Control+End")
    keyboard.type("max_po", delay=30)
    shows(code.page.locator(".suggest-widget .monaco-list-row.focused"), "max_pool")
    keyboard.press("Tab")
    keyboard.type("2", delay=30)
    shows(code.line("max_pool(2)"), "[B, 8, 15, 15]")

    keyboard.press("End")
    keyboard.type("\nrleu()", delay=30)
    code.page.locator(".squiggly-error").wait_for()
    keyboard.press("Home")
    keyboard.press("Control+.")
    shows(code.page.locator(".action-widget .monaco-list-row.focused"), "relu")
    keyboard.press("Enter")
    shows(code.line("relu()"), "[B, 8, 15, 15]")
    expect(code.page.locator(".squiggly-error")).to_have_count(0)


def test_the_preview_follows_the_text_and_the_editor(code):
    keyboard = code.page.keyboard
    preview = code.webview()
    code.open("first.hndl", CNN)
    code.open_preview()
    shows(preview.locator(".hndl-header"), "224 parameters")
    preview.get_by_role("searchbox").fill("conv")

    code.line("conv(8").click(position={"x": 5, "y": 5})
    keyboard.press("Control+End")
    keyboard.insert_text("conv(4, 1); relu()")
    shows(preview.locator(".hndl-header"), "260 parameters")
    expect(preview.locator("tr.hndl-node")).to_have_count(2)  # the search still hides relu
    expect(preview.locator(".hndl-viewport .hndl-box", has_text="relu")).to_be_attached()
    with code.page.expect_download() as download:
        preview.get_by_label("Download the table as CSV").click()
    assert download.value.suggested_filename == "first.csv"

    code.line("conv(8").click(position={"x": 5, "y": 5})
    blocks = code.folder / "blocks.hndl"
    blocks.write_text("def head(h):\n    linear(7)\n")
    code.open("second.hndl", "# hndl: -i B,4\nfrom blocks import head\nhead()\n")
    shows(preview.locator(".hndl-header"), "[B, 7]")
    blocks.write_text("def head(h):\n    linear(9)\n")
    shows(preview.locator(".hndl-header"), "[B, 9]")

    code.open("third.hndl", "# hndl: -i B,4\nlinear(<img src=x>)\n")
    shows(preview.locator(".hndl-message"), "<img src=x>")


def test_a_cell_has_hints_and_stays_a_python_cell(code):
    sources = ["linear(4)", "# A comment may stand first.\n%%hndl -i B,3,32,32\nconv(8, 3)\n"]
    write_notebook(code.folder / "cells.ipynb", *map(nbformat.v4.new_code_cell, sources))
    code.open("cells.ipynb")
    shows(code.line("conv(8"), "[B, 8, 30, 30]")
    code.line("conv(8").click(position={"x": 5, "y": 5})
    code.page.keyboard.press("Control+End")
    code.page.keyboard.type("flatten()", delay=30)
    shows(code.line("flatten()"), "[B, 7200]")
    expect(code.line("linear(4)")).to_have_text("linear(4)")
    # Python's grammar leaves a called name in the colour of plain text.
    assert colour(code.line("conv(8"), "conv") != colour(code.line("linear(4)"), "linear")

    code.close_all()
    saved = nbformat.read(code.folder / "cells.ipynb", 4).cells[1]
    assert saved.source == f"{sources[1]}flatten()"
    assert saved.metadata == {}  # where VS Code would note another language, which no Python kernel runs


@pytest.mark.parametrize("name", ["output-1.ipynb", "output-1-with-fields.ipynb"])
def test_a_saved_output_is_folded_searched_and_downloaded(code, name):
    keyboard = code.page.keyboard
    shutil.copy(SAMPLES / name, code.folder)
    code.open(name)
    output = code.webview().locator(".hndl-output", has_text="21,170 parameters")
    rows = output.locator("tr.hndl-node")
    output.locator(".hndl-viewport .hndl-box", has_text="relu").wait_for()

    rows.first.click()
    for key in ("ArrowDown", "ArrowLeft", "d", "d"):  # the notebook would delete the cell at the second d
        keyboard.press(key)
    expect(rows).to_have_count(3)
    expect(output.locator(".hndl-viewport")).to_contain_text("×12 (48 nodes)")
    keyboard.type("/head")
    expect(rows).to_have_text([re.compile("head.*linear")])

    with code.page.expect_download() as download:
        output.get_by_label("Download the table as CSV").click()
    with open(download.value.path(), encoding="utf-8-sig") as table:
        assert sum(int(row["parameters"]) for row in csv.DictReader(table)) == 21_170
    expect(code.page.locator(".tab.dirty")).to_have_count(0)

    output.get_by_role("searchbox").click()
    for _ in ("the search", "the selection", "the output"):
        keyboard.press("Escape")
    expect(code.page.locator(".notebookOverlay .monaco-editor.focused")).to_contain_text("%%hndl model")


def test_an_output_with_only_an_error_shows_it_in_the_themes_colours(code):
    output = nbformat.v4.new_output("display_data", to_bundle(describe(analyze("linear(", ("B", 4)))))
    write_notebook(code.folder / "wrong.ipynb", nbformat.v4.new_code_cell("pass", outputs=[output]))
    code.open("wrong.ipynb")
    shown = code.webview().locator(".hndl-output")
    shows(shown, "E_SYNTAX")
    for theme, text in [("dark", "204, 204, 204"), ("high-contrast", "255, 255, 255"), ("light", "59, 59, 59")]:
        code.theme(theme)
        expect(shown).to_have_css("color", f"rgb({text})")


def test_it_follows_the_selected_python_and_says_once_that_one_lacks_hndl(code):
    venv.create(code.home / "bare", symlinks=True)
    bare = code.home / "bare" / "bin" / "python"
    warnings = code.notifications().filter(has_text="HNDL")
    code.open("choice.hndl", CNN)
    code.configure({"python.selected": str(bare)})
    shows(warnings, f"HNDL is not installed in {bare}, so shapes come from {sys.executable}.")
    shows(warnings, f"run: {bare} -m pip install -e {ROOT}")
    shows(code.line("conv(8"), "[B, 8, 30, 30]")
    code.command("Notifications: Clear All Notifications")

    # The setting wins, and nothing stands in for it.
    code.configure({"hndl.python": str(bare), "python.selected": sys.executable})
    expect(code.line("conv(8")).to_have_text("conv(8, 3)")
    code.open_preview()
    shows(code.webview().get_by_role("status"), "so there are no shapes while you type")
    expect(warnings).to_have_count(0)

    python = code.home / "selected"
    watched_python(python)
    code.configure({"python.selected": str(python)})
    shows(code.line("conv(8"), "[B, 8, 30, 30]")
    assert starts(python) == ["--check", "serve"]


def test_a_server_that_cannot_start_gives_one_message(code):
    python = code.home / "damaged"
    python.write_text('#!/bin/sh\n[ "$2" = --check ] && echo ready\n')
    python.chmod(0o755)
    code.configure({"hndl.python": str(python)})
    code.open("damaged.hndl", CNN)
    code.open_preview()
    shows(code.webview().get_by_role("status"), f"{python} -m hndl doctor")
    expect(code.notifications()).to_have_text([re.compile("HNDL's language server stopped")])
