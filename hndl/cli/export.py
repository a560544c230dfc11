"""`hndl export`: write a network in another format."""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
import os
import re
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

from ..atomic_write import path_of, replacing
from ..errors import HNDLError, HNDLWarning
from ..language.flags import Flags, header_flags
from ..language.source import Source
from ..plan import ResolvedPlan
from ..render.figure import DIRECTIONS
from ..render.figure.printing import to_pdf, to_png
from ..text import listing, printable, shorten
from ..torch import build, to_onnx
from ..torch.weights.flag import load_flagged, place
from .arguments import FORMATS, misuse
from .files import Opened, open_file
from .installation import install_command
from .settings import Settings


def _svg(plan: ResolvedPlan, options: argparse.Namespace) -> str:
    depth = None if options.depth is None else int(options.depth)
    return plan.to_svg(direction=(options.direction or "TB").upper(), depth=depth)


def _html(plan: ResolvedPlan, options: argparse.Namespace) -> str:
    with warnings.catch_warnings(record=True) as caught:  # Python would quote the line of the command's own script
        warnings.simplefilter("always", HNDLWarning)
        page = plan.to_html()
    for warning in caught:
        print(f"note: {warning.message}", file=sys.stderr)
    return page


def _python(plan: ResolvedPlan, options: argparse.Namespace) -> str:
    return plan.to_python_source("Model" if options.class_name is None else options.class_name)


TEXT_FORMATS: dict[str, Callable[[ResolvedPlan, argparse.Namespace], str]] = {
    "python": _python,
    "html": _html,
    "svg": _svg,
    "dot": lambda plan, _: plan.to_graphviz().source,
    "mermaid": lambda plan, _: plan.to_mermaid(),
    "json": lambda plan, _: plan.to_json(),
}
"""What writes each format that is text. `arguments.FORMATS` has the names again, so that `--help` needs no PyTorch."""

_PRINTED_FORMATS = {"pdf": to_pdf, "png": to_png}
"""What makes each of a figure's SVG."""

_FIGURE_FORMATS = ("svg", *_PRINTED_FORMATS)
_FORMATS_OF_FLAGS = {
    "class_name": ("python",),
    "seed": ("onnx",),
    "weights": ("onnx",),
    "direction": _FIGURE_FORMATS,
    "depth": _FIGURE_FORMATS,
}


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
    if options.format in _PRINTED_FORMATS:
        _write_file(_PRINTED_FORMATS[options.format](_svg(opened.plan, options)), options.to)
        return 0
    text = TEXT_FORMATS[options.format](opened.plan, options)
    _write_text(text.rstrip("\n") + "\n", options.to)
    return 0


def _write_text(text: str, path: str | None) -> None:
    """As UTF-8 with Unix line ends, whatever the terminal's: a redirected export is the same file as one from --to."""
    if path is not None:
        _write_file(text.encode(), path)
    elif hasattr(sys.stdout, "buffer"):
        sys.stdout.buffer.write(text.encode())
    else:
        sys.stdout.write(text)


def _write_file(content: bytes, path: str) -> None:
    with replacing(path_of(path, "--to")) as draft:
        draft.write_bytes(content)


def _check(options: argparse.Namespace) -> None:
    for name, formats in _FORMATS_OF_FLAGS.items():
        if getattr(options, name) is not None and options.format not in formats:
            raise misuse(f"--{name.replace('_', '-')} is only for the format {listing(formats, 'or')}", "leave it out")
    suffix = Path(options.to or "").suffix.lower().removeprefix(".")
    if suffix in FORMATS and suffix != options.format:
        remark = f"{printable(options.to)} gets {options.format}; for {suffix}, write hndl export {suffix}"
        print(f"note: {remark}", file=sys.stderr)
    if options.format in _FIGURE_FORMATS:
        _check_figure(options)
    if options.format == "onnx" and options.to is None:
        raise misuse("an ONNX file is not text, so it needs a path", "add --to model.onnx")
    with contextlib.suppress(OSError):
        if options.to and os.path.samefile(os.path.expanduser(options.to), os.path.expanduser(options.file)):
            raise misuse(f"--to would replace {options.file}, which is being exported", "choose another path")


def _check_figure(options: argparse.Namespace) -> None:
    if options.direction is not None and options.direction.upper() not in DIRECTIONS:
        message = f"--direction cannot be {printable(shorten(repr(options.direction)))}"
        raise misuse(message, "use TB for top to bottom, or LR for left to right")
    if options.depth is not None and not re.fullmatch("[0-9]{1,9}", options.depth):
        message = f"--depth cannot be {printable(shorten(repr(options.depth)))}"
        raise misuse(message, "give the number of levels to open, from 0, or leave it out to fit a page")
    if options.format not in _PRINTED_FORMATS:
        return
    name = options.format.upper()
    if options.to is None:
        raise misuse(f"a {name} file is not text, so it needs a path", f"add --to figure.{options.format}")
    if importlib.util.find_spec("typst") is None:
        message = f"writing a {name} file needs the package typst, which is not installed"
        raise HNDLError(
            "E_RUNTIME", message, notes=("hndl export svg does without it",), help=install_command("figures")
        )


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
