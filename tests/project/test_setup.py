"""The Makefile and tasks.py, also on a machine that lacks Node or a way to the Hub."""

import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
import venv

import pytest
from support.helpers import ROOT

posix = pytest.mark.skipif(os.name != "posix", reason="the stand-ins for pip and Node are shell scripts")
SOURCES = ["pyproject.toml", "extension/package.json"]
SOURCES += [f"extension/{folder}/deep/a.ts" for folder in ("src", "style", "page", "vscode")]


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


class Clone:
    """The real Makefile and tasks.py, with scripts that only say their arguments in place of pip and the tools."""

    def __init__(self, folder, driver):
        self.folder = folder
        self.driver = driver
        self.tools = folder / "tools"
        self.environment = folder / "my environment"
        for name in ("Makefile", "tasks.py"):
            shutil.copy(ROOT / name, folder)
        for name in (*SOURCES, "notebooks/2.ipynb", "notebooks/1.ipynb"):
            self.write(name, age=60)
        for name in ("python", "pytest", "ruff", "mypy", "jupyter"):
            script(self.environment / "bin" / name, f'echo "ran {name} $*"')

    def write(self, name, age):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        os.utime(path, (time.time() - age,) * 2)

    def add_node(self, version):
        script(self.tools / "npm", 'echo "ran npm $* in ${PWD##*/}"')
        script(self.tools / "node", f"echo {version}")

    def run(self, *tasks, pins=""):
        if self.driver == "make":
            variables = [f"PYTHON={sys.executable}", f"VENV={self.environment}", f"PINS={pins}"]
            command = [shutil.which("make"), *tasks, *variables]
        else:
            command = [sys.executable, "tasks.py", *tasks, "--venv", self.environment, "--pins", *shlex.split(pins)]
        done = subprocess.run(command, cwd=self.folder, env={"PATH": self.tools}, capture_output=True, text=True)
        self.said = done.stdout + done.stderr
        self.status = done.returncode
        return [line.removeprefix("ran ") for line in done.stdout.splitlines() if line.startswith("ran ")]


@pytest.fixture(params=["make", "python"])
def clone(request, tmp_path):
    if request.param == "make" and not shutil.which("make"):
        pytest.skip("there is no make")
    return Clone(tmp_path, request.param)


@posix
@pytest.mark.parametrize("node", [None, 18])
def test_lab_says_first_that_it_needs_node_and_installs_again_once_it_is_there(clone, node):
    install = "python -m pip install -e .[lab]"
    lab = "python -m hndl lab notebooks/01-first-network.ipynb --notebook-dir=."
    if node:
        clone.add_node(node)
    assert clone.run("lab") == [install, lab]
    assert clone.said.startswith("Node.js 20 or later") and "install Node.js" in clone.said
    assert clone.run("lab") == [lab]
    clone.add_node(20)
    assert clone.run("lab") == [install, lab]
    assert "Node.js" not in clone.said


@posix
def test_only_a_changed_source_installs_again(clone):
    assert clone.run("dev", pins="torch==2.14.1 --pre 'a<2'") == [
        "python -m pip install -e .[dev] torch==2.14.1 --pre a<2"
    ]
    for name in ("hndl/api.py", "extension/vscode/dist/a.js", "extension/page/node_modules/a.js", "extension/src/.swp"):
        clone.write(name, age=-60)
    assert clone.run("dev") == []
    for name in SOURCES:
        clone.write(name, age=-60)
        assert clone.run("dev"), name
        clone.write(name, age=60)


@posix
def test_tasks_run_in_order_after_one_install(clone):
    clone.add_node(22)
    ran = clone.run("lint", "docs", "test", "notebooks")
    assert ran[:7] == [
        "python -m pip install -e .[dev]",
        "ruff check .",
        "ruff format --check .",
        "mypy ",
        "python -m hndl.docs --check",
        "npm run --silent check in extension",
        "python -m hndl.docs",
    ]
    assert ran[7].startswith("pytest ") and "--inplace notebooks/1.ipynb notebooks/2.ipynb " in ran[8]
    assert clone.status == 0


@posix
def test_a_failure_stops_the_rest_and_a_failed_install_is_tried_again(clone):
    script(clone.environment / "bin/python", 'echo "ran pip"; exit 3')
    for _ in range(2):
        assert clone.run("test") == ["pip"] and clone.status != 0
    script(clone.environment / "bin/python", "")
    script(clone.environment / "bin/ruff", 'echo "ran ruff"; exit 1')
    assert clone.run("lint", "test") == ["ruff"] and clone.status != 0


@posix
def test_a_clone_whose_path_is_not_ascii_is_found_in_any_code_page(tmp_path):
    (folder := tmp_path / "Ágnes").mkdir()
    clone = Clone(folder, "python")
    clone.write("found.py", age=0)
    packages = clone.environment / "Lib/site-packages"  # as on Windows
    packages.mkdir(parents=True)
    link = packages / "_editable_impl_hndl.pth"
    link.write_text(str(folder), encoding="utf-8")
    clone.run("dev")
    assert link.read_bytes().isascii()
    subprocess.run([sys.executable, "-c", f"import site; site.addsitedir({str(packages)!r}); import found"], check=True)


@posix
def test_ctrl_c_is_left_to_jupyterlab_which_ends_with_the_script(tmp_path):
    clone = Clone(tmp_path, "python")
    clone.add_node(20)
    (clone.environment / ".lab").touch()
    traps = "trap 'echo really?' INT; trap 'echo stopped; exit 0' TERM"
    script(clone.environment / "bin/python", f"{traps}; echo up; for _ in $(seq 100); do sleep 0.1; done")
    command = [sys.executable, tmp_path / "tasks.py", "lab", "--venv", clone.environment]
    variables = {"PATH": f"{clone.tools}:{os.defpath}"}
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        assert "up\n" in process.stdout
        os.killpg(process.pid, signal.SIGINT)
        assert process.stdout.readline() == "really?\n"
        process.terminate()
        assert process.stdout.read() == "stopped\n"
    assert process.returncode == 0


def test_the_script_runs_the_python_of_a_real_environment_from_any_folder(tmp_path):
    Clone(tmp_path, "python")
    environment = tmp_path / ".venv"
    venv.create(environment)
    # The working folder comes first on the path, so these stand in for pip and HNDL.
    (tmp_path / "hndl").mkdir()
    (tmp_path / "hndl/__init__.py").touch()
    for name in ("pip", "hndl/docs"):
        (tmp_path / f"{name}.py").write_text(f"import os, sys; print('{name} in', os.path.basename(sys.prefix))")
    command = [sys.executable, tmp_path / "tasks.py", "docs"]
    said = subprocess.run(command, cwd=environment, capture_output=True, text=True, check=True).stdout
    assert said.index("pip in .venv") < said.index("hndl/docs in .venv")


@pytest.mark.parametrize("in_ci", [False, True])
def test_what_downloads_skips_with_one_line_and_fails_in_ci(in_ci):
    with socket.socket() as refusing:  # bound, but not listening
        refusing.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{refusing.getsockname()[1]}"
        environment = {**os.environ, "HF_ENDPOINT": address, "CI": "true" if in_ci else ""}
        targets = [
            "notebooks/04-text.ipynb",
            "tests/operators/test_catalog.py::test_examples_pass_the_harness[pretrained]",
        ]
        command = [sys.executable, "-m", "pytest", "-q", "-rs", "-p", "no:cacheprovider", *targets]
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    reasons = [line for line in done.stdout.splitlines() if "cannot be reached" in line]
    assert "passed" not in done.stdout, done.stdout
    if in_ci:
        assert done.returncode == 1 and reasons and "skipped" not in done.stdout, done.stdout
    else:
        assert done.returncode == 0 and len(reasons) == 1 and reasons[0].startswith("SKIPPED"), done.stdout
