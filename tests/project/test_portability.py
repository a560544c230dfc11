"""Nothing assumes POSIX or a UTF-8 locale. These run on every system; some imitate one trait of Windows."""

import ast
import dataclasses
import importlib
import os
import pkgutil
import shutil
import subprocess
import sys
from pathlib import Path, PureWindowsPath

import pytest
from support.helpers import ROOT, raised

import hndl
from hndl import atomic_write
from hndl.language.flags import parse_flags
from hndl.torch import load, network, save
from hndl.torch.traces import source_lines
from hndl.torch.weights.flag import place

SOURCES = [ROOT / "tasks.py", ROOT / "extension/build_hook.py", *sorted((ROOT / "hndl").rglob("*.py"))]
ONLY_ON_POSIX = {"fcntl", "grp", "posix", "pty", "pwd", "resource", "termios", "tty"}
CALLS_ONLY_ON_POSIX = {
    "os": {"fork", "getuid", "geteuid", "killpg", "mkfifo", "setsid", "sched_getaffinity", "sysconf", "O_NONBLOCK"},
    "signal": {"alarm", "setitimer", "SIGALRM", "SIGHUP", "SIGKILL", "SIGPIPE"},
}


def is_true(keywords, name):
    return getattr(keywords.get(name), "value", False) is True


def uses_the_locale(call):
    """Whether a call turns bytes into text, or back, in the locale's encoding."""
    keywords = {keyword.arg: keyword.value for keyword in call.keywords}
    if "encoding" in keywords:
        return False
    method = getattr(call.func, "attr", None)
    if method == "read_text":
        return not call.args
    if method == "write_text":
        return len(call.args) == 1
    if getattr(call.func, "id", None) == "open" or method == "fdopen":
        modes = call.args[1:2]
    elif method == "open" and all(isinstance(argument, ast.Constant) for argument in call.args):  # that of a Path
        modes = call.args[:1]
    else:
        return is_true(keywords, "text") or is_true(keywords, "universal_newlines")
    return not any("b" in getattr(mode, "value", "") for mode in (*modes, keywords.get("mode")))


def assumptions(text):
    """The lines that assume POSIX or the locale's encoding."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            assumes = any(alias.name in ONLY_ON_POSIX for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assumes = not node.level and node.module in ONLY_ON_POSIX
        elif isinstance(node, ast.Attribute):
            assumes = node.attr in CALLS_ONLY_ON_POSIX.get(getattr(node.value, "id", None), ())
        else:
            assumes = isinstance(node, ast.Call) and uses_the_locale(node)
        if assumes:
            yield node.lineno


def test_no_source_assumes_posix_or_the_locales_encoding():
    samples = ["import fcntl", "from pwd import getpwuid", "os.getuid()", "open(p)", "p.open(errors='replace')"]
    samples += ["p.read_text()", "p.write_text(t)", "run(c, text=True)"]
    assert all(list(assumptions(sample)) for sample in samples)
    found = [f"{path}:{line}" for path in SOURCES for line in assumptions(path.read_bytes())]
    assert found == []


def test_a_checkout_on_windows_has_the_same_files():
    if not ((ROOT / ".git").exists() and shutil.which("git")):
        pytest.skip("this needs git and a clone")

    def git(*words):
        return subprocess.run(["git", *words], cwd=ROOT, capture_output=True, check=True).stdout

    for name in ("binder/postBuild", "tests/formats/release-1/digests.jsonl", "tests/formats/model-1.safetensors"):
        converted = git("-c", "core.autocrlf=true", "cat-file", "--filters", f"HEAD:{name}")
        assert converted == git("cat-file", "blob", f"HEAD:{name}"), name
    entries = git("ls-files", "--stage").decode().lower().splitlines()
    names = [entry.partition("\t")[2] for entry in entries]
    assert len(set(names)) == len(names)
    assert [entry for entry in entries if entry.startswith("120000")] == []  # links
    devices = {"con", "prn", "aux", "nul"}
    assert [name for name in names if set(name) & set('<>:"|?*\\') or Path(name).stem in devices] == []


@pytest.mark.parametrize(
    ("written", "path"),
    [
        (r"C:\new\trained.pt", r"C:\new\trained.pt"),
        (r"\\server\share\my nets\a - Copy.pt", r"\\server\share\my nets\a - Copy.pt"),
        (r'"C:\Program Files (x86)\#1 -old\a.pt"', r"C:\Program Files (x86)\#1 -old\a.pt"),
        (r'r"C:\#1 -old\a.pt"', r"C:\#1 -old\a.pt"),
        (r'"D:\runs\"', "D:\\runs\\"),
    ],
)
def test_a_flag_takes_a_windows_path_as_it_is(written, path):
    flags = parse_flags(f"net --weights {written} -i B,4  # from C:\\")
    assert place(flags.weights) == path and flags.inputs == parse_flags("-i B,4").inputs


@pytest.mark.parametrize(
    ("file", "folder", "name"),
    [
        (r"c:\Users\Me\work\nets\a.py", r"C:\users\me\work", "nets/a.py"),
        ("C:/work/nets\\a.py", r"C:\work", "nets/a.py"),
        (r"\\server\share\work\nets\a.py", r"\\server\share\work", "nets/a.py"),
    ],
)
def test_a_traced_line_names_its_file_from_the_working_folder(monkeypatch, file, folder, name):
    monkeypatch.setattr(source_lines, "PurePath", PureWindowsPath)
    assert source_lines._short_path(file, folder) == name


@pytest.mark.parametrize(
    ("path", "said"),
    [
        ("C:\new\trained.hndl", "raw string"),
        ("C:/Program Files (x86)/net.hndl", "paths start from"),
        ("~no such user/net.hndl", "cannot read"),
        (".", "it is a folder"),
    ],
)
def test_an_unreadable_path_gets_its_own_cause(path, said):
    assert said in str(raised(hndl.resolve_file, path))


@pytest.fixture
def as_on_windows(monkeypatch, tmp_path):
    monkeypatch.setattr(atomic_write, "_ON_WINDOWS", True)
    monkeypatch.setattr(atomic_write, "_PAUSES", (0, 0, 0))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("name", "said"), [("run 12:30.safetensors", "':'"), ("runs\best.safetensors", "raw string")])
def test_a_name_that_windows_forbids_is_refused(as_on_windows, name, said):
    error = raised(save, network("linear(2)", ("B", 4)), name)
    assert error.code == "E_ARGUMENT" and said in str(error)
    assert os.listdir() == []


def test_a_file_that_is_held_for_a_moment_is_replaced(as_on_windows, monkeypatch):
    def replace(*paths):
        if refusals:
            raise refusals.pop()
        really_replace(*paths)

    really_replace = os.replace
    refusals = [PermissionError(13, "Access is denied")] * 3
    monkeypatch.setattr(os, "replace", replace)
    save(network("linear(2)", ("B", 4)), "model.safetensors")
    refusals += [PermissionError(13, "Access is denied")] * 4
    assert "has it open" in str(raised(save, network("linear(3)", ("B", 4)), "model.safetensors"))
    assert os.listdir() == ["model.safetensors"] and load("model.safetensors").plan.source == "linear(2)"


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows locks an open file")
def test_a_file_that_is_open_stays_as_it_was(tmp_path):
    path = tmp_path / "model.safetensors"
    save(network("linear(2)", ("B", 4)), path)
    with path.open("rb"):
        assert "has it open" in str(raised(save, network("linear(3)", ("B", 4)), path))
    assert list(tmp_path.iterdir()) == [path] and load(path).plan.source == "linear(2)"


def test_no_dataclass_has_a_default_that_python_3_10_takes_for_mutable():
    """It refuses any subclass of these, such as `FrozenDict`. Later versions refuse only what cannot be hashed."""
    names = [found.name for found in pkgutil.walk_packages(hndl.__path__, "hndl.") if "__main__" not in found.name]
    values = [value for name in names for value in vars(importlib.import_module(name)).values()]
    classes = {value for value in values if isinstance(value, type) and dataclasses.is_dataclass(value)}
    fields = [(cls, field) for cls in classes if cls.__module__.startswith("hndl") for field in dataclasses.fields(cls)]
    assert len(fields) > 100
    assert [(cls, field.name) for cls, field in fields if isinstance(field.default, list | dict | set)] == []
