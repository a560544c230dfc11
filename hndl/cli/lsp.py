"""`hndl lsp`: run the language server."""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path


def run(options: argparse.Namespace) -> int:
    started_in = _leave_workspace()
    from ..lsp.features import offer_features
    from ..lsp.server import Server
    from ..lsp.syncing import follow_documents
    from ..lsp.transport import serve

    server = Server(started_in)
    follow_documents(server)
    offer_features(server)
    status = serve(server)
    sys.stderr.flush()
    os._exit(status)  # an orderly exit can crash on a thread that is still loading PyTorch


def _leave_workspace() -> Path:
    """Leave the folder that the editor started the server in, and return it.

    A file there such as torch.py or dot.exe would otherwise stand in for the real one.
    """
    workspace = Path.cwd()
    if sys.path and Path(sys.path[0]).absolute() == workspace:  # `python -m` puts it there
        del sys.path[0]
    sys.path[:] = [os.path.abspath(entry) for entry in sys.path if entry]
    os.chdir(sys.prefix)
    return workspace
