"""`hndl vscode`: install the extension for VS Code, which the package carries."""

from __future__ import annotations

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from ..errors import HNDLError
from ..text import listing, printable, shorten
from .arguments import misuse
from .components import Component
from .installation import command_line, install_arguments, rebuild_command

VSIX = Path(__file__).parent.parent / "_built" / "hndl.vsix"
EDITORS = {
    "code": "Visual Studio Code",
    "code-insiders": "Visual Studio Code - Insiders",
    "codium": "VSCodium",
    "cursor": "Cursor",
    "windsurf": "Windsurf",
    "positron": "Positron",
    "code-oss": None,
    "code-server": None,
}
"""Each editor's command, likeliest first, and the name of its application on macOS."""

_APPLICATION_FOLDERS = ("/Applications", "~/Applications")
_PATIENCE = 300
_BY_HAND = 'or run hndl vscode --to hndl.vsix, and choose "Extensions: Install from VSIX" in the editor'


def run(options: argparse.Namespace) -> int:
    if options.to is not None and options.editor is not None:
        raise misuse("--to writes the file instead of installing it, so it cannot go with --editor", "drop one of them")
    if not VSIX.is_file():
        raise HNDLError("E_RUNTIME", "this HNDL was built without its extension for VS Code", help=_rebuilding())
    if options.to is not None:
        print(f"Wrote {_write(Path(options.to))}")
        return 0

    editors = [_named(options.editor)] if options.editor is not None else [[path] for path in _find_editors()]
    if not editors:
        message = f"found no VS Code: {listing(list(EDITORS), 'and')} are not on the PATH"
        raise HNDLError("E_RUNTIME", message, help=f"name its command with --editor, {_BY_HAND}")
    chosen, *others = editors
    _install(chosen)
    print(f"Installed HNDL's extension with {command_line(*chosen)}.")
    print('In a window that is already open, run "Developer: Reload Window".')
    for (other,) in others:
        print(f"For another editor here, run: {command_line('hndl', 'vscode', '--editor', other)}")
    return 0


def component() -> Component:
    """For `hndl doctor`. It asks no editor what is installed there, which takes seconds."""
    if VSIX.is_file():
        return Component("VS Code", True, "hndl vscode installs the extension")
    return Component("VS Code", False, "this HNDL was built without the extension", _rebuilding())


def _rebuilding() -> str:
    """How to get an extension that the build left out."""
    first = "" if shutil.which("npm") else "install Node.js 20 or later, which compiles it, and then "
    return f"{first}run {rebuild_command()}"


def _find_editors() -> list[str]:
    """The path of each editor's command. On Windows, `which` finds `code.cmd` for `code`."""
    found = (shutil.which(command) or _in_application(command) for command in EDITORS)
    # Some editors also answer to `code`.
    by_target: dict[str, str] = {}
    for path in filter(None, found):
        by_target.setdefault(os.path.realpath(path), os.path.abspath(path))
    return list(by_target.values())


def _in_application(command: str) -> str | None:
    """On macOS, an editor's command is not on the PATH until its user asks for that."""
    application = EDITORS.get(command)
    if sys.platform != "darwin" or application is None:
        return None
    for folder in _APPLICATION_FOLDERS:
        programs = Path(folder, f"{application}.app", "Contents", "Resources", "app", "bin").expanduser()
        if path := shutil.which(command, path=programs) or shutil.which("code", path=programs):
            return path
    return None


def _named(editor: str) -> list[str]:
    """A program, whose path may have spaces, or else a command line such as `code --profile Work`."""
    try:
        words = [editor] if shutil.which(os.path.expanduser(editor)) else _split(editor)
    except ValueError:
        raise misuse(f"--editor has an unclosed quote: {shorten(editor)}", "close it") from None
    name, *arguments = words or [""]
    program = shutil.which(os.path.expanduser(name)) or _in_application(name)
    if program is None:
        remedy = f"give the whole path of the editor's command, {_BY_HAND}"
        raise HNDLError("E_RUNTIME", f"there is no program {printable(shorten(name, 200))!r}", help=remedy)
    return [os.path.abspath(program), *arguments]


def _split(line: str) -> list[str]:
    """A backslash in a Windows path escapes nothing."""
    return shlex.split(line.replace("\\", "\\\\") if os.name == "nt" else line)


def _write(target: Path) -> Path:
    if target.is_dir():
        target /= VSIX.name
    if target.suffix != ".vsix":  # VS Code would take any other name for that of an extension on its marketplace
        raise misuse(f"{printable(str(target))} is not a folder or a .vsix file", "write --to hndl.vsix")
    try:
        shutil.copyfile(VSIX, target)
    except OSError as error:
        message = f"cannot write {printable(str(target))}: {error.strerror or error}"
        raise HNDLError("E_RUNTIME", message, help="name a file in a folder that exists and is yours") from None
    return target


def _install(editor: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copyfile(VSIX, Path(folder, VSIX.name))
        _note_installer(copy)
        # Without --force, an editor keeps a newer version, which a later HNDL installed.
        command = [*editor, "--install-extension", str(copy), "--force"]
        try:
            done = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                timeout=_PATIENCE,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise _not_installed(editor, str(error)) from None
    if done.returncode:
        raise _not_installed(editor, done.stdout or f"its exit status was {done.returncode}")


def _note_installer(vsix: Path) -> None:
    """The extension falls back on this Python, and tells others that lack HNDL where this copy came from."""
    note = {"python": sys.executable}
    pip_arguments = install_arguments()
    if pip_arguments[-1] != ".":  # which stands for a checkout whose place is not known
        note["pipArguments"] = command_line(*pip_arguments)
    with zipfile.ZipFile(vsix, "a") as archive:
        archive.writestr("extension/installer.json", json.dumps(note))


def _not_installed(editor: list[str], output: str) -> HNDLError:
    said = [line.strip() for line in output.splitlines() if line.strip()]
    notes = [printable(shorten(line, 300)) for line in said if not line.startswith("at ")]  # without Node's stack
    message = f"{command_line(*editor)} did not install the extension"
    return HNDLError("E_RUNTIME", message, notes=notes[-5:], help=f"name another editor with --editor, {_BY_HAND}")
