"""`hndl check`"""

from __future__ import annotations

import argparse
import json
import os
from collections.abc import Iterator, Sequence
from typing import Any

from ..errors import Diagnostic
from ..shapes import format_shape
from ..text import count, printable, shorten
from .arguments import misuse
from .files import Opened, open_file
from .settings import Settings

_NOT_THE_PROJECT = ("node_modules", "site-packages", "__MACOSX")


def run(options: argparse.Namespace) -> int:
    settings, paths = Settings.of(options), _files(options.paths or ["."])
    results = []
    for path in paths:
        opened = open_file(path, settings)
        results.append(_result(opened, options.strict))
        if not options.json and opened.diagnostics:
            print(opened.problems, end="\n\n", flush=True)
        if not (options.json or options.quiet) and results[-1]["ok"]:
            print(f"{printable(path)}: {_summary(opened)}", flush=True)
    severities = [diagnostic["severity"] for result in results for diagnostic in result["diagnostics"]]
    errors, warnings, failed = severities.count("error"), severities.count("warning"), sum(not r["ok"] for r in results)
    if options.json:
        whole = {"format": "hndl.check", "format_version": 1, "ok": not failed, "errors": errors, "warnings": warnings}
        print(json.dumps({**whole, "files": results}, indent=2))
    elif failed or (len(paths) > 1 and not options.quiet):
        outcome = f"{failed:,} of {count(len(paths), 'file')} failed" if failed else f"{len(paths):,} files passed"
        found = [count(number, noun) for number, noun in ((errors, "error"), (warnings, "warning")) if number]
        print(outcome + (f": {', '.join(found)}" if found else ""))
    return 1 if failed else 0


def _files(paths: Sequence[str]) -> list[str]:
    """Each file once. A folder without configs is refused, since a check of nothing would always pass."""
    found: dict[str, str] = {}
    for path in paths:
        inside = list(_configs_in(path)) if os.path.isdir(path) else [path]
        if not inside:
            where = "this folder" if path == "." else shorten(path, 200)
            raise misuse(f"there is no .hndl file in {where}", "name a file, or another folder")
        for file in inside:
            found.setdefault(os.path.realpath(file), file)
    return list(found.values())


def _configs_in(folder: str) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise misuse(f"cannot read the folder {error.filename}: {error.strerror}", "check its permissions")

    for parent, folders, files in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _NOT_THE_PROJECT)
        names = (name for name in sorted(files) if name.lower().endswith(".hndl") and not name.startswith("."))
        yield from (os.path.join(parent, name).removeprefix(os.curdir + os.sep) for name in names)


def _summary(opened: Opened) -> str:
    assert opened.plan
    sides = (
        ", ".join(format_shape(port.shape) for port in ports) for ports in (opened.plan.inputs, opened.plan.outputs)
    )
    size = "" if opened.parameters is None else f", {count(opened.parameters, 'parameter')}"
    return f"ok, {' → '.join(sides)}{size}"


def _result(opened: Opened, strict: bool) -> dict[str, Any]:
    plan = opened.plan
    network = plan and {
        "inputs": {port.name: {"shape": port.shape, "dtype": port.dtype} for port in plan.inputs},
        "outputs": {port.name: {"shape": port.shape, "dtype": port.dtype} for port in plan.outputs},
        "conditions": plan.conditions,
        "parameters": opened.parameters,
        "semantic_digest": plan.semantic_digest,
    }
    ok = plan is not None and not (strict and opened.diagnostics)
    diagnostics = [_diagnostic(diagnostic, opened.kind == "config") for diagnostic in opened.diagnostics]
    return {"path": opened.path, "kind": opened.kind, "ok": ok, "diagnostics": diagnostics, "network": network}


def _diagnostic(diagnostic: Diagnostic, has_lines: bool) -> dict[str, Any]:
    span = diagnostic.span if has_lines else None
    return {
        "severity": diagnostic.severity,
        "code": diagnostic.code,
        "message": diagnostic.message,
        **{name: span and getattr(span, name) for name in ("line", "column", "end_line", "end_column")},
        "node": diagnostic.node,
        "notes": diagnostic.notes,
        "help": diagnostic.remedies,
    }
