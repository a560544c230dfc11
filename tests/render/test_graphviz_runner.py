"""The quick way to run the Graphviz inside pygraphviz, against that package's own interface."""

import os
import sys

import pytest

from hndl import gallery, resolve
from hndl.render import graphviz_runner as runner

pytestmark = pytest.mark.skipif(os.name != "posix", reason="Windows always imports the package")


@pytest.fixture(autouse=True)
def without_dot(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))


@pytest.mark.parametrize(
    ("source", "shape"),
    [(gallery.source("resnet50"), None), ('h = linear(8, name="層"); add(h, linear())', ("B", 4))],
    ids=["frames", "wide characters"],
)
def test_the_compiled_module_alone_gives_the_packages_layout(source, shape):
    dot = resolve(source, shape).to_graphviz().source
    bare, package = runner._commands()
    assert runner._run(bare, dot) == runner._run(package, dot)


@pytest.mark.parametrize("stand_in", ["", "import os; os.abort()"], ids=["has changed", "crashes"])
def test_the_package_is_used_if_the_compiled_module_fails(stand_in, monkeypatch, tmp_path):
    (tmp_path / "_graphviz.py").write_text(stand_in)
    monkeypatch.chdir(tmp_path)  # for a core dump
    monkeypatch.setattr(runner, "_pygraphviz_folder", lambda: str(tmp_path))
    assert [item["name"] for item in runner.lay_out("digraph { a -> b }")["objects"]] == ["a", "b"]


def test_nothing_in_the_working_folder_is_run(monkeypatch, tmp_path):
    (tmp_path / "pygraphviz").mkdir()
    for name in ("_graphviz.py", "pygraphviz/__init__.py", "pygraphviz/_graphviz.py"):
        (tmp_path / name).write_text("open('was_run', 'w')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", ["", *sys.path])  # as in a notebook
    assert len(runner.lay_out("digraph { c -> d -> e }")["objects"]) == 3
    assert not (tmp_path / "was_run").exists()


def test_text_that_is_no_graph_is_refused():
    with pytest.raises(runner.LayoutError, match="could not lay out"):
        runner.lay_out("digraph { a ->")
