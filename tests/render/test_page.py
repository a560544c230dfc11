"""The text of an exported page. tests/browser/test_page.py opens it."""

import re

import pytest
import torch
import torchvision
from torch import nn

from hndl import HNDLWarning, analyze, gallery, resolve
from hndl.description import ArgumentInfo, Description, NodeInfo, SourceLine, TensorInfo
from hndl.errors import Diagnostic, Fix, Span
from hndl.render import built, payload, to_html
from hndl.torch import trace
from hndl.torch.describe import describe

pytestmark = pytest.mark.skipif(not built.read_built("page.js"), reason="HNDL was built without Node")


def page_of(source, **options):
    return to_html(describe(analyze(source, ("B", 4))), **options)


def test_resnet50_takes_under_500_kb():
    with torch.device("meta"):
        module = torchvision.models.resnet50()
    pages = [analyze(gallery.source("resnet50")).plan.to_html(), trace(module, ("B", 3, 224, 224)).to_html()]
    for page in pages:
        assert "25,557,032" in page and "<script>" in page
        assert len(page.encode()) < 500_000


@pytest.mark.parametrize(
    ("source", "title", "expected"),
    [
        ("# Tiny net: Someone 2020\nrelu()", None, "Tiny net"),
        ("# Tiny net: Someone 2020\nrelu()", "A & B", "A &amp; B"),
        ("# TODO: make it deeper\nrelu()", None, "Network"),
    ],
)
def test_the_title(source, title, expected):
    assert f"<title>{expected}</title>" in page_of(source, title=title)


def test_the_same_network_gives_the_same_page():
    assert page_of("linear(8); relu()") == page_of("linear(8); relu()")


def test_comments_stay_with_the_author():
    assert "secret" not in page_of("# a secret\nlinear(8)  # another secret\nrelu()")


@pytest.mark.parametrize(
    ("home", "path", "expected"),
    [
        ("/home/ann", "/home/ann/nets/a", "~/nets/a"),
        ("/home/ann/", "file:///home/ann/a", "file:~/a"),
        ("/home/ann", "/home/anna/a", "/home/anna/a"),
        ("/home/ann", "/old/home/ann/a", "/old/home/ann/a"),
        ("/", "/nets/a", "/nets/a"),
        ("C:\\Users\\Ann", "c:\\\\users\\\\ann\\\\a", "~\\\\a"),
        ("C:\\Users\\Ann", "C:/Users/Ann/a", "~/a"),
    ],
)
def test_the_home_folder_is_not_named(monkeypatch, home, path, expected):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, home)

    def naming(path):
        line = f'load("{path}"); wrong()'
        span = Span(1, line.index("wrong") + 1, 1, len(line) + 1, line)
        node = NodeInfo(id="n", op="load", arguments=(ArgumentInfo("source", path),), place=SourceLine("a.py", 1, line))
        problem = Diagnostic("E_NAME", f"{path} is missing", span, notes=(path,), help=path, fixes=(Fix(path),))
        return Description(inputs=(TensorInfo("x", ("B", 4)),), body=(node,), diagnostics=(problem,), remarks=(path,))

    page = to_html(naming(path))
    monkeypatch.setenv("HOME", "/nobody")
    monkeypatch.setenv("USERPROFILE", "/nobody")
    assert page == to_html(naming(expected))
    assert '<b class="hndl-culprit">wrong()</b>' in page


def test_without_the_viewer_the_page_is_static_and_a_warning_names_the_remedy(monkeypatch, tmp_path):
    monkeypatch.setattr(built, "FOLDER", tmp_path)
    with pytest.warns(HNDLWarning, match="install Node.js") as caught:
        page = page_of("linear(8)")
    assert caught[0].filename == __file__
    assert "<table>" in page and "<svg" in page and "script" not in page


def test_a_network_too_large_to_explore_is_static_too(monkeypatch):
    monkeypatch.setattr(payload, "MOST_NODES", 2)
    with pytest.warns(HNDLWarning, match="too large to explore"):
        page = page_of("relu(); relu(); relu()")
    assert "<table>" in page and "<script" not in page


def test_the_page_names_no_address():
    assert set(re.findall(r"\w+://[^\s\"']*", page_of("linear(8)"))) == {"http://www.w3.org/2000/svg"}


def test_a_plan_and_a_trace_take_a_title():
    for network in (resolve("relu()", ("B", 4)), trace(nn.ReLU(), ("B", 4))):
        assert "<h1>Bird songs</h1>" in network.to_html(title="Bird songs")
