"""Run one `%%hndl` cell."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from IPython.display import display

from ..api import analyze_with
from ..editor.variables import read_magic
from ..errors import Diagnostic, HNDLError
from ..language.flags import USAGE, Flags, header_flags
from ..language.source import Source
from ..render import to_bundle
from ..solver import Analysis
from ..text import listing
from ..torch import Model, build, copy_weights
from ..torch.costs import Survey
from ..torch.wrappers import inside_wrappers
from .origins import remember_flags

_EXAMPLE = "%%hndl model -i B,1,28,28 -o B,10\nconv(16, 3); relu()\nflatten(); linear()"


class CellError(HNDLError):
    """Stops Run All. IPython shows `summary` in place of a traceback."""

    summary = ""

    @classmethod
    def saying(cls, summary: str, diagnostics: Iterable[Diagnostic]) -> CellError:
        error = cls.of(diagnostics)
        assert isinstance(error, CellError)
        error.summary = summary
        return error

    def _render_traceback_(self) -> list[str]:
        return self.summary.split("\n")


def run_cell(line: str, body: str, namespace: dict[str, Any]) -> None:
    try:
        flags, constants, registry = read_magic(f"%%hndl {line}", 1, namespace)
    except HNDLError as error:
        raise usage_error(error) from None

    # The blank line stands for the magic's, so that line numbers are those in the cell's margin.
    analysis = analyze_with("\n" + body, flags, constants=constants, registry=registry)
    if not analysis.inputs and flags.span and analysis.errors[0].span == flags.span:
        raise usage_error(HNDLError.of(analysis.errors))
    model, problems = None, Survey.of(analysis, registry).problems
    if analysis.plan and flags.name and not problems:
        header = header_flags(Source(body, analysis.plan.limits))
        seed = header.seed if flags.seed is None else flags.seed
        device = flags.device or header.device
        try:
            model = build(analysis.plan, device or "auto", initialization_seed=seed)
            remember_flags(model.plan, replace(flags, seed=seed, device=device))
        except HNDLError as error:
            problems = list(error.diagnostics)
    if problems or analysis.errors:
        raise _failure(
            replace(analysis, diagnostics=HNDLError.of([*problems, *analysis.diagnostics]).diagnostics, plan=None),
            flags,
            namespace,
        )

    remarks = []
    if model is not None and flags.name:
        remarks = _keep_weights(model, flags.name, namespace) if flags.keep_weights else []
        namespace[flags.name] = model
    if not flags.quiet:
        display(to_bundle(analysis, model, flags.name or "", remarks), raw=True)
    elif remarks or analysis.diagnostics:
        display(to_bundle(replace(analysis, inputs=(), outputs=(), nodes=()), remarks=remarks), raw=True)


def usage_error(error: HNDLError) -> CellError:
    example = _EXAMPLE.replace("\n", "\n       ")
    usage = USAGE.replace("\n", "\n       ")
    return CellError.saying(f"{error}\n\nusage: {usage}\n\ne.g.   {example}", error.diagnostics)


def _failure(analysis: Analysis, flags: Flags, namespace: Mapping[str, Any]) -> CellError:
    display(to_bundle(analysis, name=flags.name or ""), raw=True)
    places = dict.fromkeys(
        f"{error.code} on line {error.line}" if error.line else error.code for error in analysis.errors
    )
    outcome = (
        ""
        if not flags.name
        else f" {flags.name} is unchanged."
        if flags.name in namespace
        else f" {flags.name} was not built."
    )
    return CellError.saying(f"{listing(list(places), most=4)}, shown above.{outcome}", analysis.diagnostics)


def _keep_weights(model: Model, name: str, namespace: Mapping[str, Any]) -> list[str]:
    if not isinstance(previous := inside_wrappers(namespace.get(name)), Model):
        return [f"No weights were kept: {name} held no earlier model."]
    return copy_weights(model, previous).summary(name)
