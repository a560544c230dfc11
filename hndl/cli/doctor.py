"""`hndl doctor`: say what works in this installation, and how to get what is missing."""

from __future__ import annotations

import argparse
import json
import platform
import sys
from pathlib import Path

from .._version import __version__
from . import components, vscode


def run(options: argparse.Namespace) -> int:
    """Only something that HNDL cannot work without makes it fail."""
    checks = (
        components.pytorch,
        components.graphviz,
        components.jupyterlab,
        components.extension,
        components.kernel,
        components.widgets,
        vscode.component,
        components.checkpoints,
        components.figures,
        components.onnx,
    )
    found = [
        components.Component("HNDL", True, f"{__version__} in {Path(__file__).parent.parent}", required=True),
        components.Component("Python", True, f"{platform.python_version()} at {sys.executable}", required=True),
        *(check() for check in checks),
    ]
    ok = all(component.ok for component in found if component.required)
    if options.json:
        whole = {"format": "hndl.doctor", "format_version": 1, "ok": ok}
        print(json.dumps({**whole, "findings": [component._asdict() for component in found]}, indent=2))
    else:
        for component in found:
            print(f"{component.state:9}{component.name:13}{component.detail}")
            for line in component.remedy.splitlines():
                print(f"{'':24}{line}")
    return 0 if ok else 1
