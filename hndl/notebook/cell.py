"""Run one `%%hndl` cell."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Mapping
from dataclasses import replace

from IPython.display import display

from ..api import analyze_with
from ..description import Description
from ..editor.variables import read_magic
from ..errors import Diagnostic, HNDLError
from ..language.flags import USAGE, Flags, header_flags
from ..language.imports import Definitions
from ..language.source import Source
from ..plan import Analysis, ResolvedPlan
from ..render import to_bundle
from ..render.shown import Find
from ..text import listing
from ..torch import Model, build, copy_weights
from ..torch.describe import describe
from ..torch.model import built_state
from ..torch.state.survey import Survey
from ..torch.wrappers import inside_wrappers
from .origins import remember_flags
from .weights import load_in_cell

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


def run_cell(line: str, body: str, namespace: dict[str, object]) -> None:
    try:
        flags, constants, registry = read_magic(f"%%hndl {line}", 1, namespace)
    except HNDLError as error:
        raise usage_error(error) from None

    # The blank line stands for the magic's, so that line numbers are those in the cell's margin.
    analysis = analyze_with("\n" + body, flags, constants=constants, registry=registry, variables=namespace)
    flags_are_wrong = not analysis.inputs and flags.span and analysis.errors[0].span == flags.span
    if flags_are_wrong:
        raise usage_error(HNDLError.of(analysis.errors))
    if analysis.definitions and not analysis.errors:
        _define(analysis, flags, namespace)
        return
    problems = Survey.of(analysis, analysis.registry).problems
    if problems or analysis.plan is None:
        raise _failure(analysis, problems, flags, namespace)

    model = None
    remarks = []
    if flags.name:
        try:
            model = _build(analysis.plan, body, flags)
            header = header_flags(Source("\n" + body, analysis.plan.limits))
            remarks = load_in_cell(model, flags if flags.weights else header, namespace)
        except HNDLError as error:
            raise _failure(analysis, error.diagnostics, flags, namespace) from None
        if flags.keep_weights:
            remarks += _keep_weights(model, flags.name, namespace)
        namespace[flags.name] = model

    if not flags.quiet:
        description = describe(analysis, built_state(model) if model else None)
        description = replace(description, name=flags.name or "", remarks=tuple(remarks))
        display(to_bundle(description, find=_finder(analysis, model)), raw=True)
    elif remarks or analysis.diagnostics:
        _show(Description(diagnostics=analysis.diagnostics, remarks=tuple(remarks)))


def _define(analysis: Analysis, flags: Flags, namespace: dict[str, object]) -> None:
    """A cell of definitions is kept as text, and read by each cell that imports from it."""
    if not flags.name or flags.use:
        message = "a cell that only defines blocks needs a name, and takes no --use"
        remedy = "start it with %%hndl blocks, and pass values to the blocks as arguments"
        raise usage_error(HNDLError("E_ARGUMENT", message, flags.span, help=remedy))
    namespace[flags.name] = Definitions(analysis.source or "", analysis.definitions)
    if not flags.quiet:
        remark = f"Use these in another cell with: from {flags.name} import {', '.join(analysis.definitions)}"
        _show(Description(diagnostics=analysis.diagnostics, remarks=(remark,)))


def usage_error(error: HNDLError) -> CellError:
    example = _EXAMPLE.replace("\n", "\n       ")
    usage = USAGE.replace("\n", "\n       ")
    return CellError.saying(f"{error}\n\nusage: {usage}\n\ne.g.   {example}", error.diagnostics)


def _finder(analysis: Analysis, model: Model | None) -> Find:
    """For the header's memory estimate. A plan that calls the user's modules would keep their weights alive."""
    if model:
        return weakref.ref(model)
    plan = None if analysis.registry.supplied else analysis.plan
    return lambda: plan


def _show(description: Description) -> None:
    display(to_bundle(description), raw=True)


def _build(plan: ResolvedPlan, body: str, flags: Flags) -> Model:
    """The magic's flags win over those of a `# hndl:` header in the body."""
    header = header_flags(Source(body, plan.limits))
    seed = header.seed if flags.seed is None else flags.seed
    device = flags.device or header.device
    model = build(plan, device or "auto", initialization_seed=seed)
    remember_flags(model.plan, replace(flags, seed=seed, device=device))
    return model


def _failure(
    analysis: Analysis, problems: Iterable[Diagnostic], flags: Flags, namespace: Mapping[str, object]
) -> CellError:
    """Show the network with what is wrong, and return the error to stop with. `problems` add to the analysis's."""
    diagnostics = HNDLError.of([*problems, *analysis.diagnostics]).diagnostics
    analysis = replace(analysis, diagnostics=diagnostics, plan=None)
    _show(replace(describe(analysis), name=flags.name or ""))

    places = [f"{error.code} on line {error.line}" if error.line else error.code for error in analysis.errors]
    summary = f"{listing(list(dict.fromkeys(places)), most=4)}, shown above."
    if flags.name in namespace:
        summary += f" {flags.name} is unchanged."
    elif flags.name:
        summary += f" {flags.name} was not built."
    return CellError.saying(summary, diagnostics)


def _keep_weights(model: Model, name: str, namespace: Mapping[str, object]) -> list[str]:
    """Copy weights from the model that `name` held, and return remarks on how that went."""
    previous = inside_wrappers(namespace.get(name))
    if not isinstance(previous, Model):
        return [f"No weights were kept: {name} held no earlier model."]
    return copy_weights(model, previous).summary(name)
