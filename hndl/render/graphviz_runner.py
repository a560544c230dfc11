"""Run Graphviz in another process, where it can be timed out and cannot block the kernel or print into a cell."""

from __future__ import annotations

import functools
import json
import shutil
import subprocess
import sys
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


class LayoutError(Exception):
    """Why there is no diagram, as a sentence for the reader."""


def lay_out(dot: str) -> dict[str, Any]:
    """Graphviz's positions for a graph: by `dot` if it is on the PATH and works, else by pygraphviz's own copy."""
    commands: list[tuple[str, ...]] = [(sys.executable, "-c", _BUNDLED)]
    if program := shutil.which("dot"):
        commands.insert(0, (program, "-Tjson0"))
    for command in commands:
        try:
            return _run(command, dot)
        except subprocess.TimeoutExpired:
            raise LayoutError("The diagram took too long to lay out; plan.to_graphviz() has its source.") from None
        except (OSError, subprocess.CalledProcessError, ValueError):
            continue
    raise LayoutError("Graphviz could not lay out the diagram. Install it with: pip install 'pygraphviz>=2'")


@functools.lru_cache(maxsize=32)
def _run(command: tuple[str, ...], dot: str) -> dict[str, Any]:
    done = subprocess.run(command, input=dot.encode(), capture_output=True, timeout=TIMEOUT, check=True)
    return json.loads(done.stdout.decode(errors="replace"), strict=False)
