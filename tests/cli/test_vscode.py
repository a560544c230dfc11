"""`hndl vscode`, with scripts in the place of editors. tests/browser/test_vscode.py installs into a real one."""

import json
import os
import shlex
import subprocess
import sys
import zipfile
from xml.etree import ElementTree

import pytest
from support.helpers import ROOT

from hndl import __version__
from hndl.cli import installation, main, vscode

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the editors here are scripts with a #! line")

EDITOR = """#!{python}
import json, sys, zipfile
with zipfile.ZipFile(sys.argv[sys.argv.index("--install-extension") + 1]) as archive:
    files = {{name: archive.read(name).decode() for name in archive.namelist()}}
with open(sys.argv[0] + ".json", "w") as record:
    json.dump({{"arguments": sys.argv[1:], "files": files}}, record)
{ending}
"""


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """The only folder on the PATH, with a small .vsix in the package."""
    folder = tmp_path / "programs"
    folder.mkdir()
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(vscode, "_APPLICATION_FOLDERS", ("~/Applications",))
    monkeypatch.setattr(vscode, "VSIX", folder / "hndl.vsix")
    with zipfile.ZipFile(vscode.VSIX, "w") as archive:
        archive.writestr("extension/package.json", "{}")
    return folder


def editor(path, ending=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(EDITOR.format(python=sys.executable, ending=ending))
    path.chmod(0o755)
    return path


def received(path):
    record = path.with_name(f"{path.name}.json")
    return json.loads(record.read_text()) if record.exists() else None


@pytest.mark.parametrize("name", ["code", "code-insiders", "codium", "cursor", "code-server"])
def test_it_installs_into_the_editor_that_there_is(programs, name, capsys):
    program = editor(programs / name)
    before = vscode.VSIX.read_bytes()
    assert main(["vscode"]) == 0
    assert f"Installed HNDL's extension with {program}." in capsys.readouterr().out
    files = received(program)["files"]
    note = json.loads(files["extension/installer.json"])
    assert files["extension/package.json"] == "{}"
    assert note["python"] == sys.executable
    assert shlex.split(note["pipArguments"]) == ["-m", "pip", "install", "-e", str(ROOT)]
    assert vscode.VSIX.read_bytes() == before


def test_a_copy_from_a_wheel_notes_no_install_command(programs, monkeypatch):
    monkeypatch.setattr(installation, "_origin", lambda: {"url": "file:///gone/hndl.whl", "archive_info": {}})
    program = editor(programs / "code")
    assert main(["vscode"]) == 0
    assert json.loads(received(program)["files"]["extension/installer.json"]) == {"python": sys.executable}


def test_of_several_editors_it_takes_one_and_names_the_others(programs, capsys):
    code = editor(programs / "code")
    cursor = editor(programs / "cursor")
    (programs / "code-oss").symlink_to(code)
    assert main(["vscode"]) == 0
    assert received(code) and not received(cursor)
    others = [line for line in capsys.readouterr().out.splitlines() if "--editor" in line]
    assert others == [f"For another editor here, run: hndl vscode --editor {cursor}"]


@pytest.mark.parametrize("words", [[], ["--editor", "code"]])
def test_on_macos_it_looks_inside_the_application(programs, tmp_path, monkeypatch, words):
    monkeypatch.setattr(sys, "platform", "darwin")
    program = editor(tmp_path / "Applications/Visual Studio Code.app/Contents/Resources/app/bin/code")
    assert main(["vscode", *words]) == 0
    assert received(program)


@pytest.mark.parametrize(
    ("given", "arguments"),
    [
        ("./my editor/code", []),
        ("~/my editor/code", []),
        ("'my editor/code' --profile 'At work'", ["--profile", "At work"]),
    ],
)
def test_the_editor_is_a_path_or_a_command_line(programs, tmp_path, given, arguments):
    program = editor(tmp_path / "my editor" / "code")
    assert main(["vscode", "--editor", given]) == 0
    assert received(program)["arguments"][:-3] == arguments


@pytest.mark.parametrize(("to", "written"), [("mine.vsix", "mine.vsix"), (".", "hndl.vsix")])
def test_to_writes_the_file_with_nothing_of_this_machine(programs, tmp_path, to, written):
    program = editor(programs / "code")
    assert main(["vscode", "--to", to]) == 0
    assert (tmp_path / written).read_bytes() == vscode.VSIX.read_bytes()
    assert not received(program)


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ([], 1, "E_RUNTIME: found no VS Code"),
        (["--editor", "cod"], 1, "E_RUNTIME: there is no program 'cod'"),
        (["--editor", ""], 1, "E_RUNTIME: there is no program ''"),
        (["--editor", "'code"], 2, "E_ARGUMENT: --editor has an unclosed quote"),
        (["--editor", "code", "--to", "a.vsix"], 2, "cannot go with --editor"),
        (["--to", "cnn.hndl"], 2, "cnn.hndl is not a folder or a .vsix file"),
        (["--to", "absent/a.vsix"], 1, "E_RUNTIME: cannot write absent/a.vsix: No such file"),
    ],
)
def test_a_mistake_has_a_code_and_a_remedy(programs, capsys, words, status, said):
    assert main(["vscode", *words]) == status
    printed = capsys.readouterr()
    assert said in printed.err and "help: " in printed.err
    assert printed.out == ""


def test_an_editor_that_refuses_is_quoted(programs, capsys):
    editor(programs / "code", "sys.exit('Not compatible with VS Code 1.80.0\\n    at install (cli.js:1:1)')")
    assert main(["vscode"]) == 1
    said = capsys.readouterr().err
    assert "note: Not compatible with VS Code 1.80.0" in said
    assert "cli.js" not in said


def test_a_build_without_node_says_how_to_get_the_extension(programs, capsys):
    assert vscode.component().ok
    vscode.VSIX.unlink()
    assert not vscode.component().ok
    assert main(["vscode"]) == 1
    said = capsys.readouterr().err
    assert "install Node.js 20" in said and f"-e {ROOT}" in said


def test_the_package_has_each_file_that_its_manifest_names():
    if not vscode.VSIX.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("HNDL was built without Node")
    with zipfile.ZipFile(vscode.VSIX) as archive:
        names = archive.namelist()
        text = archive.read("extension/package.json").decode()
        identity = ElementTree.fromstring(archive.read("extension.vsixmanifest")).find(".//{*}Identity")
    named = {word.removeprefix("./") for word in text.split('"') if word.startswith("./")}
    assert "dist/extension.js" in named
    assert {f"extension/{name}" for name in named} <= set(names)
    assert json.loads(text)["version"] == identity.get("Version") == __version__


@pytest.mark.parametrize(
    ("files", "state"),
    [
        ([], "absent"),
        (["hndl.py"], "other"),
        (["hndl/__init__.py"], "other"),
        (["hndl/__init__.py", "hndl/lsp/__init__.py"], "incomplete"),
        (["hndl/__init__.py", "hndl/lsp/__init__.py", "pygls/__init__.py"], "ready"),
    ],
)
def test_the_extension_checks_a_python_without_importing_from_it(tmp_path, files, state):
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("raise SystemExit('imported')")
    command = [sys.executable, "-S", ROOT / "extension" / "vscode" / "launch.py", "--check"]
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    assert subprocess.check_output(command, env=environment, text=True).strip() == state
