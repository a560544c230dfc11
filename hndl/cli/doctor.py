"""`hndl doctor`"""

from __future__ import annotations

import argparse
import json
import platform
import sys
from pathlib import Path

from .._version import __version__
from . import findings


def run(options: argparse.Namespace) -> int:
    """Only something that HNDL cannot work without makes it fail."""
    checks = (
        findings.pytorch, findings.graphviz, findings.jupyterlab, findings.extension, findings.kernel,
        findings.widgets, findings.checkpoints, findings.onnx,
    )  # fmt: skip
    found = [
        findings.Finding("HNDL", True, f"{__version__} in {Path(__file__).parent.parent}", required=True),
        findings.Finding("Python", True, f"{platform.python_version()} at {sys.executable}", required=True),
        *(check() for check in checks),
    ]
    ok = all(finding.ok for finding in found if finding.required)
    if options.json:
        whole = {"format": "hndl.doctor", "format_version": 1, "ok": ok}
        print(json.dumps({**whole, "findings": [finding._asdict() for finding in found]}, indent=2))
    else:
        for finding in found:
            state = "ok" if finding.ok else "BROKEN" if finding.required else "missing"
            print(f"{state:9}{finding.name:13}{finding.detail}")
            print("".join(f"{'':24}{line}\n" for line in finding.remedy.splitlines()), end="")
    return 0 if ok else 1
