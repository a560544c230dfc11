"""The `hndl` command under other shells and code pages, such as those of Windows."""

import io
import os
import subprocess
import sys
from pathlib import Path

import pytest

from hndl.cli import installation, main

RESIDUAL = "# hndl: -i B,4\nh = linear(8)\nfor _ in range(2):\n    h = h + linear(h, 8)\n"


@pytest.fixture
def printed(tmp_path, monkeypatch):
    """Runs the command among some configs, with its output redirected in an encoding."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("USERPROFILE" if os.name == "nt" else "HOME", str(tmp_path))
    for name in ("a.hndl", "b[1].hndl", "nets/c.hndl", "nets/deep/d.hndl"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(RESIDUAL)

    def run(*words, encoding="utf-8"):
        with monkeypatch.context() as patch:
            stream = io.TextIOWrapper(io.BytesIO(), encoding, newline="\n")
            patch.setattr(sys, "stdout", stream)
            main(words)
        return stream.buffer.getvalue().decode(encoding)

    return run


@pytest.mark.parametrize("encoding", ["cp1252", "cp437", "ascii"])
def test_a_code_page_gets_plain_signs_for_those_that_it_lacks(printed, encoding):
    whole = printed("show", "a.hndl")
    plain = printed("show", "a.hndl", encoding=encoding)
    assert b"?" in whole.encode(encoding, "replace")
    assert "?" not in plain
    rows = [(ours, theirs) for ours, theirs in zip(plain.splitlines(), whole.splitlines()) if "linear" in theirs]
    assert rows and all(ours.index("linear") == theirs.index("linear") for ours, theirs in rows)
    assert printed("check", "a.hndl", encoding=encoding) == "a.hndl: ok, [B, 4] -> [B, 8], 184 parameters\n"


@pytest.mark.parametrize(
    ("written", "names"),
    [
        ("*.hndl", ["a.hndl", "b[1].hndl"]),
        ("b[1].*", ["b[1].hndl"]),
        ("nets/**/?.hndl", ["c.hndl", "d.hndl"]),
        ("~/nets", ["c.hndl", "d.hndl"]),
    ],
)
def test_check_expands_what_the_shell_did_not(printed, written, names):
    lines = printed("check", written).splitlines()
    assert [Path(line.partition(": ok")[0]).name for line in lines if ": ok" in line] == names


def test_a_wildcard_without_a_match_fails_the_check(printed):
    assert "cannot read z*.hndl" in printed("check", "z*.hndl")


def test_a_reader_that_stops_early_gets_no_traceback(printed):
    command = [sys.executable, "-m", "hndl", "doctor", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert b"Error" not in process.stderr.read()
    assert process.returncode == 141


@pytest.mark.parametrize(
    ("words", "lines"),
    [
        ([r"C:\venv\python.exe", "-e", r"C:\hndl[lab]"], [r"C:\venv\python.exe -e C:\hndl[lab]"]),
        (["python", r"C:\R&D(1)\a,b", "hndl @ git+x"], [r'python "C:\R&D(1)\a,b" "hndl @ git+x"']),
        ([r"C:\My Files\python.exe", "-m"], [r'"C:\My Files\python.exe" -m', "(in PowerShell, put & before it)"]),
    ],
)
def test_a_remedy_is_quoted_for_cmd_and_powershell(monkeypatch, words, lines):
    monkeypatch.setattr(installation, "_ON_WINDOWS", True)
    monkeypatch.setattr(sys, "executable", words[0])
    assert installation.python_command(*words[1:]).splitlines() == lines


def test_a_remedy_for_cmd_has_no_comment_on_its_line(monkeypatch):
    monkeypatch.setattr(installation, "_ON_WINDOWS", True)
    monkeypatch.setattr(installation, "_origin", dict)
    assert installation.install_command().splitlines()[0].endswith(" -m pip install .")


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows has such paths")
def test_a_remedy_names_a_checkout_on_a_network_share(monkeypatch):
    monkeypatch.setattr(installation, "_origin", lambda: {"url": "file://server/share/hndl"})
    monkeypatch.setattr(Path, "is_file", lambda path: True)
    assert r" install \\server\share\hndl[lab]" in installation.install_command("lab")
