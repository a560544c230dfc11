"""Set up .venv, and run the project's tasks in it. It needs only the standard library, on any system."""

from __future__ import annotations

import argparse
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent
OLDEST_PYTHON = (3, 10)
OLDEST_NODE = 20

NO_NODE = f"""\
Node.js {OLDEST_NODE} or later, with npm, is not on the PATH, so the editors' extensions cannot be built.
Cells will run, but with no shapes while you type, and with plain outputs.
To get those, install Node.js (https://nodejs.org, or: conda install -c conda-forge nodejs) and run this again.
"""

_SOURCE_FILES = ("pyproject.toml", "extension/package.json")
_SOURCE_FOLDERS = ("extension/src", "extension/style", "extension/page", "extension/vscode")
_BUILD_OUTPUT = ("node_modules", "build", "dist")


class Environment:
    """A virtual environment, which may not exist yet."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._programs = folder / ("Scripts" if os.name == "nt" else "bin")

    def program(self, name: str) -> Path:
        return self._programs / (f"{name}.exe" if os.name == "nt" else name)

    def run(self, name: str, *arguments: str | Path, **variables: str) -> None:
        run([self.program(name), *arguments], ROOT, **variables)

    def install(self, extra: str, pins: Sequence[str], with_node: bool) -> None:
        """Install HNDL with this extra, unless no source has changed since the last time."""
        # An install without the extension has a stamp of its own, so that it is made again once Node is there.
        stamp = self.folder / (f".{extra}" if with_node else f".without-node-{extra}")
        if stamp.exists() and stamp.stat().st_mtime >= max(file.stat().st_mtime for file in sources()):
            return
        if not self.program("python").exists():
            self._create()
        self.run("python", "-m", "pip", "install", "-e", f".[{extra}]", *pins)
        self._mend_link()
        stamp.touch()

    def _mend_link(self) -> None:
        """The build links to the clone in UTF-8, which Python 3.11 on Windows reads in the locale's code page."""
        for link in self.folder.glob("Lib/site-packages/_*hndl.pth"):
            if not link.read_bytes().isascii():
                link.write_text(f"import sys; sys.path.append({str(ROOT)!a})\n", encoding="ascii")

    def _create(self) -> None:
        if sys.version_info < OLDEST_PYTHON:
            needed = ".".join(map(str, OLDEST_PYTHON))
            sys.exit(f"{sys.executable} is older than Python {needed}. Run tasks.py with a newer one, or set PYTHON.")
        run([sys.executable, "-m", "venv", self.folder])


def sources() -> Iterator[Path]:
    """The files whose changes an editable install does not follow."""
    yield from (ROOT / name for name in _SOURCE_FILES)
    for top in _SOURCE_FOLDERS:
        for parent, folders, files in os.walk(ROOT / top):
            folders[:] = [name for name in folders if name not in _BUILD_OUTPUT]
            yield from (Path(parent, name) for name in files if not name.startswith("."))


def has_node() -> bool:
    node = shutil.which("node")
    if not (node and shutil.which("npm")):
        return False
    printed = subprocess.run([node, "-p", "parseInt(process.versions.node)"], capture_output=True).stdout.strip()
    return printed.isdigit() and int(printed) >= OLDEST_NODE


def run(command: Sequence[str | Path], folder: Path = ROOT, **variables: str) -> None:
    """Show a command and run it. If it fails, exit with its status."""
    print(*command, flush=True)
    # The command gets Ctrl-C too, and JupyterLab asks before it stops. SIG_IGN would be passed on to it.
    signal.signal(signal.SIGINT, lambda *_: None)
    try:
        process = subprocess.Popen(command, cwd=folder, env={**os.environ, **variables})
    except OSError as error:
        sys.exit(f"{command[0]} cannot be run: {error.strerror}")
    signal.signal(signal.SIGTERM, lambda *_: process.terminate())  # or JupyterLab would outlive this script
    if status := process.wait():
        sys.exit(status)


def lab(environment: Environment) -> None:
    """open the first tutorial in JupyterLab"""
    # Windows locks a running hndl.exe, which the next install would have to replace.
    environment.run("python", "-m", "hndl", "lab", "notebooks/01-first-network.ipynb", "--notebook-dir=.")


def dev(environment: Environment) -> None:
    """only install, with the tools for tests and lint"""


def test(environment: Environment) -> None:
    """run the tests"""
    workers = ("-n", "auto", "--maxprocesses=4", "--dist", "loadfile")
    # conftest.py puts the slowest files first, where xdist would put those with the most tests.
    order = "--no-loadscope-reorder"
    # The tests read their files and their subprocesses as UTF-8, which is not the default on Windows.
    environment.run("pytest", "-q", "-rs", *workers, order, OMP_NUM_THREADS="1", PYTHONUTF8="1")


def lint(environment: Environment) -> None:
    """run ruff, mypy, TypeScript and Prettier, and check the operator pages"""
    environment.run("ruff", "check", ".")
    environment.run("ruff", "format", "--check", ".")
    environment.run("mypy")
    environment.run("python", "-m", "hndl.docs", "--check")
    npm = shutil.which("npm") or "npm"  # on Windows it is npm.cmd, which only this lookup finds
    run([npm, "run", "--silent", "check"], ROOT / "extension")


def docs(environment: Environment) -> None:
    """write the operator pages"""
    environment.run("python", "-m", "hndl.docs")


def notebooks(environment: Environment) -> None:
    """run the tutorials and save their outputs"""
    files = sorted(file.relative_to(ROOT) for file in ROOT.glob("notebooks/*.ipynb"))
    settings = ("--ExecutePreprocessor.record_timing=False", "--ExecutePreprocessor.store_widget_state=False")
    environment.run("jupyter", "nbconvert", "--to", "notebook", "--execute", "--inplace", *files, *settings)


TASKS = {task.__name__: task for task in (lab, test, dev, lint, docs, notebooks)}


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        usage="python tasks.py TASK [TASK ...] [--venv FOLDER] [--pins ...]",
        description=__doc__,
        epilog="tasks:\n" + "\n".join(f"  {name:15}{task.__doc__}" for name, task in TASKS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("tasks", nargs="+", choices=TASKS, metavar="TASK", help="one or more of those below")
    parser.add_argument("--venv", type=Path, default=ROOT / ".venv", metavar="FOLDER", help="instead of .venv")
    parser.add_argument("--pins", nargs=argparse.REMAINDER, default=[], help="all that follows goes to pip install")
    return parser.parse_args(arguments)


def main(arguments: Sequence[str]) -> None:
    options = parse(arguments)
    environment = Environment(options.venv.expanduser().absolute())
    with_node = has_node()
    if not with_node:
        print(NO_NODE, flush=True)
    for name in options.tasks:
        environment.install("lab" if name == "lab" else "dev", options.pins, with_node)
        TASKS[name](environment)


if __name__ == "__main__":
    main(sys.argv[1:])
