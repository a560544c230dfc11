"""The manual's examples run, print what it says they print, and its links lead somewhere.

A `python` block is a notebook cell, or a config if it starts with `# hndl:`. A `text output` block after it holds what
it prints or the error that it raises.
"""

import re
import subprocess
import sys

import pytest
from support.helpers import ROOT, need_torch

from hndl import HNDLError, Registry, analyze
from hndl.docs.__main__ import main as write_pages
from hndl.errors import CODES
from hndl.torch import build, building
from hndl.torch.state.devices import choose_device

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)\n```\n(?:\n```text output\n(.*?)\n```\n)?", re.DOTALL | re.MULTILINE)


def outcome(code, notebook):
    """What an example prints, and whether it failed."""
    if code.startswith("# hndl:"):
        analysis = analyze(code)
        if analysis.plan:
            build(analysis.plan, "meta")
        return "\n\n".join(map(str, analysis.diagnostics)), bool(analysis.diagnostics)
    notebook.run(code)
    assert isinstance(notebook.error, HNDLError | None), notebook.printed
    return str(notebook.error or notebook.printed).rstrip(), bool(notebook.error)


each_page = [
    pytest.param(p, id=p.name, marks=[pytest.mark.network] * ("hf://" in p.read_text(encoding="utf-8"))) for p in PAGES
]


@pytest.mark.parametrize("page", each_page)
def test_examples(page, notebook, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for code, expected in BLOCK.findall(page.read_text(encoding="utf-8")):
        if re.search(r"\b(export|to_onnx)\(", code):
            need_torch("2.9", "exporting")
        printed, failed = outcome(code, notebook)
        assert printed == expected if expected else not failed, f"{code}\n{printed}"


def test_each_error_code_has_an_example():
    sections = re.findall(
        r"^## (E_\w+)\n.*?```text output\n(E_\w+):", (ROOT / "docs/errors.md").read_text(encoding="utf-8"), re.S | re.M
    )
    assert sections == [(code, code) for code in CODES]


def test_links():
    broken = []
    for page in (*PAGES, *(ROOT / "docs/operators").glob("*.md"), *(ROOT / "notebooks").glob("*.ipynb")):
        text = re.sub(r"`[^`\n]*\]\([^`\n]*`", "", BLOCK.sub("", page.read_text(encoding="utf-8")))
        # A quote before the bracket is code, as in model["decoder"](z).
        for link in re.findall(r'(?<!")\]\(([\w./#-]+)\)', text) + re.findall(r'src(?:set)?="([\w./-]+)"', text):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            titles = (
                re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M) if anchor and target.exists() else []
            )
            if not target.exists() or (
                anchor and anchor not in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
            ):
                broken.append(f"{page.name}: {link}")
    assert broken == []


def test_the_files_that_the_manual_names_exist():
    names = {
        name
        for page in ("architecture.md", "adding-an-operator.md")
        for name in re.findall(r"`([\w/]+/(?:\w+\.\w+)?)`", (ROOT / "docs" / page).read_text(encoding="utf-8"))
    }
    folders = (ROOT, ROOT / "hndl", ROOT / "hndl/torch", ROOT / "extension", ROOT / "extension/src")
    assert len(names) > 40
    assert [name for name in names if not any((folder / name).exists() for folder in folders)] == []


def test_operator_pages_are_written_and_checked(tmp_path):
    folder = tmp_path / "operators"
    assert write_pages([str(folder), "--check"]) == 1 and not folder.exists()
    assert write_pages([str(folder)]) == write_pages([str(folder), "--check"]) == 0
    assert {path.stem for path in folder.iterdir()} == {"index", *Registry.builtins()}
    assert "| `n2` | `linear` | out_features=7, in_features=64 | `[B, 7]` | 455 |" in (folder / "linear.md").read_text(
        encoding="utf-8"
    )
    (folder / "relu.md").write_text("stale")
    assert subprocess.run([sys.executable, "-m", "hndl.docs", folder, "--check"], capture_output=True).returncode == 1


@pytest.mark.parametrize("page", [page for page in each_page if "\n%%hndl " in page.values[0].read_text("utf-8")])
def test_examples_run_on_the_device_that_auto_takes(page, notebook, tmp_path, monkeypatch):
    """The meta device stands in for a GPU. It has no values, so only an error about the device counts."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(building, "choose_device", lambda wanted: choose_device("meta" if wanted == "auto" else wanted))
    for code, _ in BLOCK.findall(page.read_text(encoding="utf-8")):
        if not code.startswith("# hndl:"):
            assert not re.search("is on cpu|same device|expected device", str(notebook.run(code).error)), code
