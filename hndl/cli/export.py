"""`hndl export`: write a network in another format."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from collections.abc import Callable
from pathlib import Path

from ..atomic_write import path_of, replacing
from ..errors import HNDLError
from ..language.flags import Flags, header_flags
from ..language.source import Source
from ..plan import ResolvedPlan
from ..render import to_svg
from ..render.graphviz_runner import LayoutError
from ..text import printable
from ..torch import build, to_onnx
from ..torch.describe import describe
from ..torch.weights.flag import load_flagged, place
from .arguments import misuse
from .files import Opened, open_file
from .settings import Settings


def _svg(plan: ResolvedPlan, options: argparse.Namespace) -> str:
    try:
        return to_svg(describe(plan, details=False))
    except LayoutError as error:
        raise HNDLError("E_RUNTIME", str(error), help="hndl export dot needs no layout") from None


def _python(plan: ResolvedPlan, options: argparse.Namespace) -> str:
    return plan.to_python_source("Model" if options.class_name is None else options.class_name)


TEXT_FORMATS: dict[str, Callable[[ResolvedPlan, argparse.Namespace], str]] = {
    "python": _python,
    "svg": _svg,
    "dot": lambda plan, _: plan.to_graphviz().source,
    "mermaid": lambda plan, _: plan.to_mermaid(),
    "json": lambda plan, _: plan.to_json(),
}
"""What writes each format but ONNX. `arguments.FORMATS` has the names again, so that `--help` needs no PyTorch."""


def run(options: argparse.Namespace) -> int:
    _check(options)
    settings = Settings.of(options)
    opened = open_file(options.file, settings, weights=options.format == "onnx")
    if opened.diagnostics:
        print(opened.problems, file=sys.stderr)
    if opened.plan is None:
        return 1
    if options.format == "onnx":
        _write_onnx(opened, opened.plan, settings, options)
        return 0
    text = TEXT_FORMATS[options.format](opened.plan, options)
    _write_text(text.rstrip("\n") + "\n", options.to)
    return 0


def _write_text(text: str, path: str | None) -> None:
    """As UTF-8 with Unix line ends, whatever the terminal's: a redirected export is the same file as one from --to."""
    if path is not None:
        with replacing(path_of(path, "--to")) as draft:
            draft.write_bytes(text.encode())
    elif hasattr(sys.stdout, "buffer"):
        sys.stdout.buffer.write(text.encode())
    else:
        sys.stdout.write(text)


def _check(options: argparse.Namespace) -> None:
    for name, format in (("class_name", "python"), ("seed", "onnx"), ("weights", "onnx")):
        if getattr(options, name) is not None and options.format != format:
            raise misuse(f"--{name.replace('_', '-')} is only for the format {format}", "leave it out")
    if options.format == "onnx" and options.to is None:
        raise misuse("an ONNX file is not text, so it needs a path", "add --to model.onnx")
    with contextlib.suppress(OSError):
        if options.to and os.path.samefile(os.path.expanduser(options.to), os.path.expanduser(options.file)):
            raise misuse(f"--to would replace {options.file}, which is being exported", "choose another path")


def _write_onnx(opened: Opened, plan: ResolvedPlan, settings: Settings, options: argparse.Namespace) -> None:
    seed = settings.flags.seed
    if opened.model is not None:
        if seed is not None or options.weights is not None:
            flag = "--weights" if seed is None else "--seed"
            raise misuse("a saved model has its weights already", f"leave out {flag}")
        to_onnx(opened.model, options.to)
        return

    header = header_flags(Source(plan.source or "", plan.limits))
    model = build(plan, "cpu", initialization_seed=header.seed if seed is None else seed)
    remarks = []
    if options.weights:
        remarks = load_flagged(model, Flags(weights=options.weights), str).summary()
    elif header.weights:
        config = Path(options.file).expanduser()
        remarks = load_flagged(model, header, lambda written: place(written, config)).summary()
    elif any(parameter.requires_grad for parameter in model.parameters()):
        remedy = "to export trained ones, name a file written by hndl.torch.save, or add --weights"
        remarks = [f"{options.to} has untrained weights; {remedy}"]
    to_onnx(model, options.to)
    for remark in remarks:
        print(f"note: {printable(remark)}", file=sys.stderr)
