"""`hndl lab`: start JupyterLab with this Python."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys

from . import components


def run(options: argparse.Namespace) -> int:
    """Only JupyterLab itself is needed. What else is missing is said first, with the way to get it."""
    if not (lab := components.jupyterlab()).ok:
        print(lab, file=sys.stderr)
        return 1
    for component in (components.extension(), components.kernel(), components.widgets()):
        if not component.ok:
            print(component, file=sys.stderr)
    # Unlike `-m jupyterlab`, this keeps the working folder off the path, where a user's random.py would break it.
    start = "import sys; sys.path[:] = filter(None, sys.path); from jupyterlab.labapp import main; sys.exit(main())"
    command = [sys.executable, "-c", start, *options.arguments]
    sys.stderr.flush()
    if os.name != "nt":  # JupyterLab takes this process over, and so gets Ctrl-C and signals itself
        os.execv(sys.executable, command)
    return subprocess.call(command)
