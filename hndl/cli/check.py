"""`hndl check`: resolve files, and report their problems."""

from __future__ import annotations

import argparse
import glob
import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence

from ..errors import Diagnostic
from ..shapes import format_shape
from ..text import count, listing, printable, shorten
from .arguments import misuse
from .files import Opened, open_file
from .settings import Settings

_NOT_THE_PROJECT = ("node_modules", "site-packages", "__MACOSX")


def run(options: argparse.Namespace) -> int:
    settings = Settings.of(options)
    paths = _files(options.paths or ["."])
    results = []
    severities: Counter[str] = Counter()
    failed = 0
    for path in paths:
        opened = open_file(path, settings, needs_network=False)
        ok = (opened.plan is not None or bool(opened.definitions)) and not (options.strict and opened.diagnostics)
        results.append(_result(opened, ok))
        severities.update(diagnostic.severity for diagnostic in opened.diagnostics)
        if not ok:
            failed += 1
        if not options.json and opened.diagnostics:
            print(opened.problems, end="\n\n", flush=True)
        if ok and not (options.json or options.quiet):
            print(f"{printable(path)}: {_summary(opened)}", flush=True)

    if options.json:
        report = {
            "format": "hndl.check",
            "format_version": 1,
            "ok": not failed,
            "errors": severities["error"],
            "warnings": severities["warning"],
            "files": results,
        }
        print(json.dumps(report, indent=2))
    elif failed or (len(paths) > 1 and not options.quiet):
        print(_totals(len(paths), failed, severities))
    return 1 if failed else 0


def _totals(files: int, failed: int, severities: Counter[str]) -> str:
    outcome = f"{failed:,} of {count(files, 'file')} failed" if failed else f"{files:,} files passed"
    found = [count(severities[severity], severity) for severity in ("error", "warning") if severities[severity]]
    return f"{outcome}: {', '.join(found)}" if found else outcome


def _files(paths: Sequence[str]) -> list[str]:
    """Each file once. A folder without configs is refused, since a check of nothing would always pass."""
    found: dict[str, str] = {}
    for path in (match for written in paths for match in _expanded(written)):
        inside = list(_configs_in(path)) if os.path.isdir(path) else [path]
        if not inside:
            where = "this folder" if path == "." else shorten(path, 200)
            raise misuse(f"there is no .hndl file in {where}", "name a file, or another folder")
        for file in inside:
            found.setdefault(os.path.realpath(file), file)
    return list(found.values())


def _expanded(written: str) -> list[str]:
    """The shells of Windows leave `~` and wildcards to the program. A path without a match stays, and fails."""
    if os.path.lexists(written):
        return [written]
    path = os.path.expanduser(written)
    pattern = path.replace("[", "[[]")  # there a bracket is only part of a name
    return sorted(glob.glob(pattern, recursive=True)) or [written]


def _configs_in(folder: str) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise misuse(f"cannot read the folder {error.filename}: {error.strerror}", "check its permissions")

    for parent, folders, files in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _NOT_THE_PROJECT)
        names = (name for name in sorted(files) if name.lower().endswith(".hndl") and not name.startswith("."))
        yield from (os.path.join(parent, name).removeprefix(os.curdir + os.sep) for name in names)


def _summary(opened: Opened) -> str:
    if opened.plan is None:
        return f"ok, defines {listing(opened.definitions)}"
    inputs = ", ".join(format_shape(port.shape) for port in opened.plan.inputs)
    outputs = ", ".join(format_shape(port.shape) for port in opened.plan.outputs)
    size = "" if opened.parameters is None else f", {count(opened.parameters, 'parameter')}"
    return f"ok, {inputs} → {outputs}{size}"


def _result(opened: Opened, ok: bool) -> dict[str, object]:
    plan = opened.plan
    network = plan and {
        "inputs": {port.name: {"shape": port.shape, "dtype": port.dtype} for port in plan.inputs},
        "outputs": {port.name: {"shape": port.shape, "dtype": port.dtype} for port in plan.outputs},
        "conditions": plan.conditions,
        "parameters": opened.parameters,
        "semantic_digest": plan.semantic_digest,
    }
    diagnostics = [_diagnostic(diagnostic, opened.kind == "config") for diagnostic in opened.diagnostics]
    return {"path": opened.path, "kind": opened.kind, "ok": ok, "diagnostics": diagnostics, "network": network}


def _diagnostic(diagnostic: Diagnostic, has_lines: bool) -> dict[str, object]:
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
