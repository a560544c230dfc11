"""`hndl/tracing` is the only code that hooks a module, and cached traces depend on it."""

import ast
import re
import shutil

import pytest
from support.helpers import ROOT

from hndl.pretrained import cache

PACKAGE = ROOT / "hndl"
REGISTERS_A_HOOK = re.compile(r"register_(module_)?forward_(pre_)?hook")


def registers_a_hook(path):
    tree = ast.parse(path.read_text(encoding="utf-8"))
    names = [getattr(node, field, None) for node in ast.walk(tree) for field in ("attr", "id", "name", "value")]
    return any(isinstance(name, str) and REGISTERS_A_HOOK.fullmatch(name) for name in names)


def test_only_the_tracing_package_registers_forward_hooks():
    files = {path.relative_to(PACKAGE).as_posix() for path in PACKAGE.rglob("*.py") if registers_a_hook(path)}
    assert files == {"tracing/recorder.py", "tracing/taps.py"}


@pytest.mark.parametrize(
    ("edited", "matters"),
    [("tracing/recorder.py", True), ("pretrained/backends/timm.py", True), ("errors.py", False)],
)
def test_cached_traces_end_when_the_code_that_made_them_changes(tmp_path, monkeypatch, edited, matters):
    package = shutil.copytree(PACKAGE, tmp_path / "hndl", ignore=shutil.ignore_patterns("__pycache__", "labextension"))
    monkeypatch.setattr(cache, "__file__", str(package / "pretrained" / "cache.py"))
    before = cache.versions.__wrapped__()
    with (package / edited).open("a", encoding="utf-8") as file:
        file.write("# edited\n")
    assert (cache.versions.__wrapped__() != before) == matters
