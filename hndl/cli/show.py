"""`hndl show`"""

from __future__ import annotations

import argparse
import sys
from dataclasses import replace

from ..render import to_text
from .files import open_file
from .settings import Settings


def run(options: argparse.Namespace) -> int:
    """A wrong config still shows what did resolve."""
    opened = open_file(options.file, Settings.of(options))
    if opened.network and (opened.plan or opened.network.nodes):
        print(to_text(replace(opened.network, diagnostics=()), opened.model, whole=True), flush=True)
    if opened.diagnostics:
        print(opened.problems, file=sys.stderr)
    return 0 if opened.plan else 1
