"""How long each config that asks for too much takes to be refused: `python benchmarks/limits.py`."""

from __future__ import annotations

import contextlib
import runpy
import time
from pathlib import Path

from hndl import HNDLError
from hndl.language import builder
from hndl.language.line_parser import parse_line_cached
from hndl.solver import memo
from hndl.torch import network

RUNAWAYS = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "support" / "runaways.py"))["RUNAWAYS"]


def seconds(source: str) -> float:
    """The best of three attempts to build a config."""
    times = []
    for _ in range(3):
        parse_line_cached.cache_clear()
        memo.cache.clear()
        builder.matches.clear()
        start = time.process_time()
        with contextlib.suppress(HNDLError):
            network(source, ("B", 4))
        times.append(time.process_time() - start)
    return min(times)


if __name__ == "__main__":
    baseline = seconds("linear(4); relu()\n" * 500)
    print(f"{'baseline: 1,000 valid nodes':28}{baseline:7.3f} s")
    for name, (source, _) in RUNAWAYS.items():
        taken = seconds(source)
        print(f"{name:28}{taken:7.3f} s {taken / baseline:6.2f}×")
