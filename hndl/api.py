"""`analyze` and `resolve`: from a description of a network to its shapes."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from .errors import HNDLError, HNDLWarning
from .graph import Contract, Graph
from .language.capture import capture
from .language.contract import make_constants, make_contract
from .language.flags import Flags, header_flags
from .language.lowering import Watch, lower
from .language.source import Source, read_file
from .language.venues import Venue, reworded
from .limits import Limits
from .plan import ResolvedPlan
from .registry import Registry, registry_or_default
from .repairs import FixSearch, Trials
from .solver import Analysis, Solution, solve
from .values import FrozenDict


def analyze(
    source: str | bytes,
    input_shape: Any = None,
    output_shape: Any = None,
    *,
    dtype: Any = None,
    input_dtype: Any = None,
    constants: Mapping[str, Any] | None = None,
    registry: Registry | None = None,
    limits: Mapping[str, int] | None = None,
) -> Analysis:
    """Work out all that can be known of a config; a wrong one does not raise. The arguments are those of `resolve`.

    >>> analysis = analyze("linear(8)\\nrleu()", input_shape=("B", 4))
    >>> analysis.nodes[0].output_shapes["out"], analysis.diagnostics[0].code, analysis.plan
    (('B', 8), 'E_OPERATOR', None)
    """
    return analyze_with(source, Flags(), input_shape, output_shape, dtype, input_dtype, constants, registry, limits)


def resolve(
    source: str | bytes,
    input_shape: Any = None,
    output_shape: Any = None,
    *,
    dtype: Any = None,
    input_dtype: Any = None,
    constants: Mapping[str, Any] | None = None,
    registry: Registry | None = None,
    limits: Mapping[str, int] | None = None,
) -> ResolvedPlan:
    """Settle every size of a config, or raise an `HNDLError` that lists all of its problems.

    >>> plan = resolve("conv(8, 3); flatten(); linear()", input_shape=("B", 1, 6, 6), output_shape=("B", 10))
    >>> plan.nodes[1].output_shapes["out"]
    ('B', 128)

    Args:
        source: The config. A `# hndl:` header in it supplies the shapes and dtypes that are not passed here.
        input_shape: Batch first, such as `("B", 3, "H", "W")`, or a mapping by name for several inputs.
        output_shape: Likewise, and optional. `None` in a shape leaves that axis open.
        dtype: What the layers compute in: `"float32"` (the default), `"float16"` or `"bfloat16"`.
        input_dtype: The inputs' dtype where it differs, such as `"int64"` for token ids, or a mapping by name.
        constants: Values for names in the config. They override its top-level assignments.
        registry: The operators and providers to use; the built-in ones by default.
        limits: Overrides such as `{"max_nodes": 100_000}`.
    """
    return plan_of(
        analyze_with(source, Flags(), input_shape, output_shape, dtype, input_dtype, constants, registry, limits)
    )


def resolve_file(
    path: str | os.PathLike[str], input_shape: Any = None, output_shape: Any = None, **options: Any
) -> ResolvedPlan:
    """Resolve a `.hndl` file, with the options of `resolve`. With a `# hndl: -i B,3,32,32` header it needs none."""
    return resolve(read_file(path, Limits.of(options.get("limits"))), input_shape, output_shape, **options)


def resolve_callable(
    function: Callable[..., Any],
    input_shape: Any = None,
    output_shape: Any = None,
    *,
    dtype: Any = None,
    input_dtype: Any = None,
    registry: Registry | None = None,
    limits: Mapping[str, int] | None = None,
) -> ResolvedPlan:
    """Resolve a Python function that calls `ops`. It gives the same plan as the same calls written as a config.

    >>> from hndl import ops
    >>> resolve_callable(lambda x: ops.linear(x, 8), input_shape=("B", 4)) == resolve("linear(8)", ("B", 4))
    True

    The function is called once, with a stand-in for each input. It returns the output, a mapping of named outputs,
    or nothing for the current tensor.
    """
    registry, bounds = registry_or_default(registry), Limits.of(limits)
    contract = make_contract(input_shape, output_shape, dtype, input_dtype, registry, bounds)
    return plan_of(_analysis(capture(function, contract, registry, bounds), None, {}, registry, bounds))


def analyze_with(
    text: str | bytes,
    flags: Flags,
    input_shape: Any = None,
    output_shape: Any = None,
    dtype: Any = None,
    input_dtype: Any = None,
    constants: Any = None,
    registry: Any = None,
    limits: Any = None,
    watch: Watch | None = None,
    is_file: bool = False,
) -> Analysis:
    """`analyze` under a cell's flags, or a command's. Arguments win over those, which win over the source's header.

    `is_file` says that the config is a file of its own, with no Python or cell around it for advice to refer to.
    """
    venue: Venue = "file" if is_file else "cell" if flags.span else "python"
    try:
        registry, bounds = registry_or_default(registry), Limits.of(limits)
        source = Source(text, bounds)
        header = header_flags(source)
        contract = _contract((flags, header), input_shape, output_shape, dtype, input_dtype, registry, bounds)
        values = make_constants(constants, contract, registry)
        graph = lower(source, contract, values, registry, bounds, watch)
        output_flags = None
        if output_shape is None:
            output_flags = next((layer for layer in (flags, header) if layer.outputs), None)
        analysis = _analysis(graph, source, values, registry, bounds, output_flags)
    except HNDLError as error:
        analysis = failed(error, text if isinstance(text, str) else None)
    if analysis.plan:
        return analysis
    return replace(analysis, diagnostics=tuple(reworded(diagnostic, venue) for diagnostic in analysis.diagnostics))


def failed(error: HNDLError, source: str | None = None) -> Analysis:
    """The analysis of something that went wrong before any node was made."""
    return Analysis((), (), (), "float32", (), error.diagnostics, source, Registry.builtins())


def plan_of(analysis: Analysis) -> ResolvedPlan:
    if analysis.plan is None:
        raise HNDLError.of(analysis.diagnostics)
    frame: Any = sys._getframe()
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("hndl."):
        frame, level = frame.f_back, level + 1
    for diagnostic in analysis.diagnostics:
        warnings.warn(str(diagnostic), HNDLWarning, stacklevel=level)
    return analysis.plan


def _contract(
    layers: tuple[Flags, Flags],
    input_shape: Any,
    output_shape: Any,
    dtype: Any,
    input_dtype: Any,
    registry: Registry,
    limits: Limits,
) -> Contract:
    input_span = output_span = output_dtype = None
    for flags in layers:
        if input_shape is None and flags.inputs:
            input_shape, input_span = flags.inputs, flags.span
        if output_shape is None and flags.outputs:
            output_shape, output_dtype, output_span = flags.outputs, flags.output_dtypes, flags.span
        if (
            input_dtype is None
            and flags.inputs
            and flags.inputs.keys() == set(input_shape if isinstance(input_shape, Mapping) else "x")
        ):
            input_dtype = flags.input_dtypes
        dtype = flags.dtype if dtype is None else dtype
    try:
        contract = make_contract(input_shape, output_shape, dtype, input_dtype, registry, limits, output_dtype)
        return replace(contract, output_label="-o") if output_span else contract
    except HNDLError as error:
        failure, span = error, output_span or input_span
    if input_span not in (None, span):  # the inputs and the outputs come from different lines of flags
        try:
            make_contract(input_shape, None, dtype, input_dtype, registry, limits)
        except HNDLError:
            span = input_span
    raise HNDLError.of([replace(failure.diagnostics[0], span=span)])


def _analysis(
    graph: Graph,
    source: Source | None,
    constants: Mapping[str, Any],
    registry: Registry,
    limits: Limits,
    output_flags: Flags | None = None,
) -> Analysis:
    def rerun(original: Graph, text: str | None, contract: Contract) -> tuple[Solution, Source | None]:
        if text is None:
            return solve(replace(original, contract=contract), registry, limits), None
        edited = Source(text, limits)
        return solve(lower(edited, contract, constants, registry, limits), registry, limits), edited

    solution = solve(graph, registry, limits)
    finished = FixSearch(Trials(solution, source, rerun), output_flags).diagnostics()
    for problem, diagnostic in zip(solution.problems, finished):
        problem.diagnostic = diagnostic
    plan = None if solution.errors else ResolvedPlan.of(solution, registry, limits)
    plan = replace(plan, constants=FrozenDict(constants)) if plan and constants else plan
    parts = (solution.inputs, solution.outputs, solution.nodes, graph.contract.dtype, solution.conditions)
    return Analysis(*parts, tuple(finished), graph.source, registry, plan, solution)
