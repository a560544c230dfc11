"""`from blocks import se`: files, cells and the gallery."""

import pytest
from support.helpers import link, raised, refusal

from hndl import ResolvedPlan, analyze, gallery, resolve, resolve_file
from hndl.cli import main
from hndl.editor.requests import EditorRequest, annotate
from hndl.torch import network_file

BLOCKS = """# hndl: -i B,4
ratio = 2
def widen(n): return n * ratio
hidden = widen(4)
def mlp(h, act=relu):
    linear(hidden); act()
    return h + linear()

first = linear(x, 99)
for _ in range(3): mlp()
"""
USE = "from blocks import mlp\nmlp()"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "project" / "parts").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    (tmp_path / "project" / "blocks.hndl").write_text(BLOCKS)
    return tmp_path / "project"


def test_an_imported_block_is_the_block_with_its_own_files_constants(folder):
    written_out = BLOCKS.partition("first =")[0] + "mlp()"
    assert resolve(f"hidden = 1\n{USE}", ("B", 4)) == resolve(written_out)


@pytest.mark.parametrize(
    "line",
    [
        "from blocks import mlp as f, hidden",
        "from blocks import (\n    hidden,\n    mlp as f,\n)",
        "from .blocks import *; f = mlp",
    ],
)
def test_ways_to_import(folder, line):
    assert resolve(f"{line}\nf(); linear(hidden)", ("B", 4)).output_shape == ("B", 8)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(folder, encoding):
    expected = resolve(USE, ("B", 4))
    (folder / "blocks.hndl").write_bytes(BLOCKS.replace("\n", "\r\n").encode(encoding))
    assert resolve(USE, ("B", 4)) == expected


def test_a_file_imports_from_beside_itself_and_its_plan_needs_no_file(folder, monkeypatch):
    (folder / "parts" / "base.hndl").write_text("width = 5")
    (folder / "parts" / "heads.hndl").write_text("from base import width\ndef head(h): linear(width)")
    (folder / "net.hndl").write_text(f"# hndl: -i B,4\nfrom parts.heads import head\n{USE}\nhead()")
    monkeypatch.chdir(folder.parent)
    plan = resolve_file("project/net.hndl")
    assert plan.output_shape == ("B", 5) and network_file(folder / "net.hndl").plan == plan
    (folder / "blocks.hndl").unlink()
    assert ResolvedPlan.from_json(plan.to_json()) == plan


def test_every_block_of_the_gallery_can_be_imported():
    for name in gallery.names():
        defined = [line[4:].partition("(")[0] for line in gallery.source(name).split("\n") if line.startswith("def ")]
        if defined:
            assert len(resolve(f"from gallery.{name} import {', '.join(defined)}\nrelu()", ("B", 4)).nodes) == 1
    plan = resolve("from gallery.resnet50 import bottleneck\nbottleneck(16)", ("B", 64, 8, 8))
    assert [node.args["out_channels"] for node in plan.nodes if node.op == "conv"][:3] == [16, 16, 64]


@pytest.mark.parametrize(
    ("wrong", "code", "line"),
    [
        ("linear(hiden)", "E_NAME", 3),
        ("conv(4, 3)", "E_CONSTRAINT", 3),
        ("linear(4", "E_SYNTAX", 1),
        ("linear()", "E_AMBIGUOUS", 3),
    ],
)
def test_a_diagnostic_names_the_file_and_offers_no_edit_of_the_wrong_one(folder, wrong, code, line):
    (folder / "wrong.hndl").write_text(f"hidden = 4\ndef f(h):\n    {wrong}\n")
    [error] = analyze("from wrong import f\nrelu()\nf()", ("B", 4)).diagnostics
    assert (error.code, error.line) == (code, line)
    assert f"in wrong.hndl, line 3: {wrong}" in error.notes and not any(fix.edits for fix in error.fixes)


def test_a_cycle(folder):
    (folder / "a.hndl").write_text("from b import g\ndef f(h): g()")
    (folder / "b.hndl").write_text("from a import f\ndef g(h): relu()")
    error = refusal("from a import f\nf()")
    assert [problem.message for problem in error.diagnostics] == [
        "these imports form a cycle: a.hndl imports b.hndl imports a.hndl"
    ]
    assert "cycle: a.hndl imports b.hndl imports a.hndl" in raised(resolve_file, "a.hndl", ("B", 4)).message


def test_nothing_outside_the_folder_is_read(folder):
    (folder.parent / "outer.hndl").write_text("def f(h): relu()")
    link(folder / "link.hndl", folder.parent / "outer.hndl")
    link(folder / "up", folder.parent)
    for module in ("..outer", "link", "up.outer", "parts...outer"):
        assert "is outside the folder" in refusal(f"from {module} import f\nf()").message


def test_python_files_are_not_run(folder):
    (folder / "layers.py").write_text("raise SystemExit")
    assert "layers.py is Python" in refusal("from layers import Net\nNet()").diagnostics[0].help


def test_imports_count_against_the_limits(folder):
    assert refusal(USE, limits={"max_source_bytes": len(BLOCKS) + 5}).code == "E_RESOURCE"
    (folder / "endless.hndl").write_text("for a in range(9999):\n    for b in range(9999): c = a + b")
    assert refusal("from endless import c\nrelu()").code == "E_RESOURCE"
    for number in range(12):
        (folder / f"deep{number}.hndl").write_text(f"from deep{number + 1} import *")
    assert refusal("from deep0 import *\nrelu()").code == "E_RESOURCE"


def test_a_cell_of_definitions(notebook, folder):
    notebook.ok("%%hndl parts\nwidth = 3\ndef head(h): linear(width)")
    assert "from parts import width, head" in notebook.shown
    cell = "%%hndl model -i B,4\nfrom parts import head\nhead()"
    assert notebook.ok(cell).variables["model"].plan.output_shape == ("B", 3)
    reply = annotate(EditorRequest(cell, namespace=notebook.variables)).value
    assert [(hint.line, hint.value) for hint in reply.hints] == [(3, "[B, 3]")] and not reply.problems

    assert not annotate(EditorRequest("%%hndl parts\ndef head(h): conv(5, 3)")).value.problems
    notebook.ok("%%hndl parts\ndef head(h): conv(5, 3)")
    assert "in the cell parts, line 2: def head(h): conv(5, 3)" in notebook.run(cell).shown
    assert notebook.run("%%hndl\ndef head(h): relu()").error.code == "E_ARGUMENT"


def test_the_command_checks_a_file_of_definitions_but_cannot_show_it(folder, capsys):
    (folder / "only.hndl").write_text("def head(h): linear(3)")
    assert main(["check", "only.hndl"]) == 0
    assert capsys.readouterr().out == "only.hndl: ok, defines head\n"
    assert main(["show", "only.hndl"]) != 0
    assert "only defines blocks" in "".join(capsys.readouterr())
