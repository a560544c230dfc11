"""`hndl show`"""

from __future__ import annotations

import argparse
import sys
from dataclasses import replace

from ..render import to_text
from ..torch.describe import describe
from ..torch.model import built_state
from .files import open_file
from .settings import Settings


def run(options: argparse.Namespace) -> int:
    """A wrong config still shows what did resolve."""
    opened = open_file(options.file, Settings.of(options))
    if opened.network and (opened.plan or opened.network.nodes):
        built = built_state(opened.model) if opened.model else None
        description = describe(opened.network, built, macs=True, details=False)
        print(to_text(replace(description, diagnostics=()), whole=True), flush=True)  # those go to stderr
    if opened.diagnostics:
        print(opened.problems, file=sys.stderr)
    return 0 if opened.plan else 1
