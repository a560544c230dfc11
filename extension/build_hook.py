"""Compile the extensions for JupyterLab and VS Code, and the viewer's script, into the wheel.

Without Node, or if that fails, the wheel is built without them.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

FOLDER = Path(__file__).parent
INSTALLED_AS = "share/jupyter/labextensions/jupyterlab-hndl"
IN_PACKAGE = "/hndl/_built/"
"""The .vsix and the viewer's script. Git ignores them, which keeps them out of the sdist."""


class ExtensionHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """`HNDL_EXTENSION=skip` leaves them out, and `require` makes their failure the build's."""
        wish = os.environ.get("HNDL_EXTENSION")
        if wish == "skip":
            return
        try:
            compile_extension()
        except (OSError, subprocess.SubprocessError) as error:
            if wish == "require":
                raise
            self.app.display_warning(
                f"HNDL is built without its JupyterLab extension, VS Code's and the viewer: {error}"
            )
        else:
            build_data["shared_data"][str(FOLDER / "dist")] = INSTALLED_AS
            build_data["artifacts"].append(IN_PACKAGE)


def compile_extension() -> None:
    if not (npm := shutil.which("npm")):
        raise FileNotFoundError("it needs Node.js 20 or later on the PATH")
    installed = FOLDER / "node_modules" / ".package-lock.json"
    if not installed.exists() or installed.stat().st_mtime < (FOLDER / "package-lock.json").stat().st_mtime:
        subprocess.run([npm, "ci", "--include=dev", "--ignore-scripts"], cwd=FOLDER, check=True, timeout=900)
    subprocess.run([npm, "run", "build"], cwd=FOLDER, check=True, timeout=900)
    subprocess.run([sys.executable, FOLDER / "vscode" / "pack.py"], check=True, timeout=900)
