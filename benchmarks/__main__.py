"""Run the benchmarks, or those named. The exit status is 1 if one misses its target."""

from __future__ import annotations

import argparse
import runpy
import subprocess
import sys
from pathlib import Path

import torch

from . import converting, designing, fitting, language_server, loading, resolving, running, tracing
from .measuring import Result

RATIOS = {
    function.__name__: function
    for function in (
        running.forward,
        running.training,
        running.tap,
        fitting.fitting,
        loading.loading,
        designing.table,
        designing.diagram,
        designing.diff,
        tracing.showing,
        converting.converting,
        resolving.chain,
        resolving.scaling,
        resolving.repeated,
        resolving.cell,
        resolving.mistakes,
        resolving.checkpoint,
        language_server.lsp,
    )
}
IN_CHROMIUM = ("display", "editor")
AS_MODULES = ("importing", "memory")
SCRIPTS = ("limits", "browse", "published", "weights", *AS_MODULES, *IN_CHROMIUM)
_HERE = Path(__file__).parent
_ROW = "{:41}{:30}{:>10}{:>10}{:>14}  {}"


def met(result: Result) -> bool:
    return result.target is None or result.ratio <= result.target


def row(result: Result) -> str:
    costs = (f"{cost / 2**20:.1f} MiB" if result.unit == "B" else _duration(cost) for cost in result.costs)
    if result.target and result.target < 1:
        ratio, target = f"{1 / result.ratio:.1f}× faster", f"{1 / result.target:g}× faster"
    else:
        ratio, target = f"{result.ratio:.3f}×", f"{result.target:g}× or less" if result.target else ""
    return _ROW.format(result.work, result.baseline, *costs, ratio, target + ("" if met(result) else "  MISSED"))


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def _has_chromium() -> bool:
    try:
        return bool(runpy.run_path(str(_HERE.parent / "tests" / "browser" / "lab.py"))["CHROMIUM"])
    except ModuleNotFoundError:
        return False


def main() -> int:
    known = [*RATIOS, *SCRIPTS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="for forward, training, tap, memory")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"there is no benchmark called {unknown[0]}; choose from {', '.join(known)}")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA device; leave --device out to use the CPU")
    torch.set_num_threads(1)
    torch.manual_seed(0)

    names, passed = options.names or known, True
    if ratios := [RATIOS[name] for name in names if name in RATIOS]:
        print(_ROW.format("Work", "Baseline", "HNDL", "Baseline", "Ratio", "Target"))
    for benchmark in ratios:
        for result in benchmark(torch.device(options.device)):
            print(row(result), flush=True)
            passed &= met(result)
    for name in (name for name in names if name in SCRIPTS):
        runs = name not in IN_CHROMIUM or _has_chromium()
        print(f"\n{name}" if runs else f"\n{name} is skipped: it needs Chromium and the dev extra", flush=True)
        script = ["-m", f"{__package__}.{name}"] if name in AS_MODULES else [str(_HERE / f"{name}.py")]
        if name == "memory":
            script += ["--device", options.device]
        passed &= not runs or subprocess.run([sys.executable, *script]).returncode == 0
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
