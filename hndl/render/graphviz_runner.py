"""Run Graphviz in another process, where it can be timed out and cannot block the kernel or print into a cell."""

from __future__ import annotations

import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib.machinery import PathFinder
from typing import Any

TIMEOUT = 5.0

# The format json0 has the positions without the instructions for drawing, which take long to write.
# The working folder leaves the path, so that a user's own files cannot stand in for a library.
_BUNDLED = """
import sys
sys.path[:] = filter(None, sys.path)
import pygraphviz
graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
graph.layout(prog="dot")
sys.stdout.buffer.write(graph.draw(format="json0"))
"""

# The same calls on pygraphviz's compiled module alone, whose folder is the argument. Importing the package takes longer
# than most layouts. The module is not public, so `_BUNDLED` is still tried if this fails.
_BARE = """
import posix, sys
sys.path.append(sys.argv[1])
import _graphviz as gv
graph = gv.agread(sys.stdin.buffer, None)
context = gv.gvContextWithBuiltins()
if gv.gvLayout(context, graph, b"dot"):
    sys.exit(1)
gv.gvRender(context, graph, b"dot")  # with no file, this stores the positions in the graph
gv.gvFreeLayout(context, graph)
if gv.gvLayout(context, graph, b"nop2"):  # this keeps them, and trims the margins
    sys.exit(1)
status, layout = gv.gvRenderData(context, graph, b"json0")
sys.stdout.buffer.write(layout)
sys.stdout.buffer.flush()
posix._exit(status)  # an orderly exit would add a tenth to the time
"""


class LayoutError(Exception):
    """Why there is no diagram, as a sentence for the reader."""


def lay_out(dot: str) -> dict[str, Any]:
    """Graphviz's positions for a graph: by `dot` if it is on the PATH and works, else by pygraphviz's own copy."""
    for command in _commands():
        try:
            return _run(command, dot)
        except subprocess.TimeoutExpired:
            raise LayoutError("The diagram took too long to lay out; plan.to_graphviz() has its source.") from None
        except (OSError, subprocess.CalledProcessError, ValueError):
            continue
    raise LayoutError('Graphviz could not lay out the diagram. Install it with: pip install "pygraphviz>=2"')


def _commands() -> Iterator[tuple[str, ...]]:
    """The ways to run Graphviz, the quickest first."""
    program = shutil.which("dot")
    if program and os.path.isabs(program):  # Windows looks in the working folder first, whose files are not to be run
        yield program, "-Tjson0"
    # On Windows, only the package can tell the compiled module where its libraries are.
    if os.name == "posix" and (folder := _pygraphviz_folder()):
        yield sys.executable, "-I", "-S", "-c", _BARE, folder  # with neither the working folder nor site-packages
    yield sys.executable, "-c", _BUNDLED


def _pygraphviz_folder() -> str | None:
    """Where the package is installed, without importing it or looking in the working folder."""
    spec = PathFinder.find_spec("pygraphviz", [entry for entry in sys.path if entry])
    if spec is None or not spec.submodule_search_locations:
        return None
    return spec.submodule_search_locations[0]


@functools.lru_cache(maxsize=32)
def _run(command: tuple[str, ...], dot: str) -> dict[str, Any]:
    no_window = getattr(subprocess, "CREATE_NO_WINDOW", 0)  # on Windows, a kernel without a console would flash one
    # Not pipes: after a timeout Windows waits for those to close, and the child of a venv's launcher may hold them.
    with tempfile.TemporaryFile() as graph, tempfile.TemporaryFile() as layout:
        graph.write(dot.encode())
        graph.seek(0)
        streams: dict[str, Any] = {"stdin": graph, "stdout": layout, "stderr": subprocess.DEVNULL}
        subprocess.run(command, **streams, timeout=TIMEOUT, check=True, creationflags=no_window)
        layout.seek(0)
        printed = layout.read()
    return json.loads(printed.decode(errors="replace"), strict=False)
