"""What `make lab` and `make test` say on a machine that lacks Node, or a way to the Hub."""

import os
import shutil
import socket
import subprocess
import sys

import pytest
from support.helpers import ROOT


@pytest.fixture
def make_lab(tmp_path):
    """Runs the real Makefile, with scripts that only say their arguments in place of pip and JupyterLab."""
    if not shutil.which("make"):
        pytest.skip("there is no make")
    tools, environment = tmp_path / "tools", tmp_path / "environment"
    for folder in (tools, environment / "bin"):
        folder.mkdir(parents=True)
    for name in ("make", "find", "touch", "test"):
        (tools / name).symlink_to(shutil.which(name))

    def script(path, body):
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)

    for name in ("python", "hndl"):
        script(environment / "bin" / name, f'echo "ran {name} $*"')

    def run(node_is_recent=None):
        if node_is_recent is not None:
            script(tools / "npm", "")
            script(tools / "node", f"echo {str(node_is_recent).lower()}")
        command = [tools / "make", "--silent", "lab", f"VENV={environment}"]
        return subprocess.run(command, cwd=ROOT, env={"PATH": tools}, capture_output=True, text=True, check=True).stdout

    return run


@pytest.mark.parametrize("node_is_recent", [None, False])
def test_make_lab_says_first_that_it_needs_node_and_installs_again_once_it_is_there(make_lab, node_is_recent):
    said = make_lab(node_is_recent)
    assert said.startswith("Node.js 20 or later") and "install Node.js" in said
    assert said.index("run make again") < said.index("ran python -m pip install") < said.index("ran hndl lab")
    assert "pip install" not in make_lab(node_is_recent)
    said = make_lab(node_is_recent=True)
    assert "Node.js" not in said and "pip install" in said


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
