"""`analyze` and `resolve`: from a description of a network to its shapes."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from .errors import HNDLError, warn_caller
from .graph import NO_UNKNOWNS, Contract, Graph, Unknowns
from .language.capture import capture
from .language.contract import DTypeArgument, ShapeArgument, make_constants, make_contract
from .language.declared import NOTHING_DECLARED, Declared, merged_contract
from .language.flags import Flags, header_flags
from .language.imports import Library
from .language.lowering import Watch, lower
from .language.source import Source, read_file
from .language.venues import Venue, reworded
from .limits import Limits
from .plan import Analysis, ResolvedPlan
from .registry import Registry, registry_or_default
from .repairs import FixSearch, Trials
from .solver import GrowingSolver, Solution, solve
from .supplying import plain_constants, supply
from .values import FrozenDict


def analyze(
    source: str | bytes,
    input_shape: ShapeArgument = None,
    output_shape: ShapeArgument = None,
    *,
    dtype: DTypeArgument = None,
    input_dtype: DTypeArgument = None,
    constants: Mapping[str, Any] | None = None,
    registry: Registry | None = None,
    limits: Mapping[str, int] | None = None,
) -> Analysis:
    """Work out all that can be known of a config; a wrong one does not raise. The arguments are those of `resolve`.

    >>> analysis = analyze("linear(8)\\nrleu()", input_shape=("B", 4))
    >>> analysis.nodes[0].output_shapes["out"], analysis.diagnostics[0].code, analysis.plan
    (('B', 8), 'E_OPERATOR', None)
    """
    declared = Declared(input_shape, output_shape, dtype, input_dtype)
    return analyze_with(source, Flags(), declared, constants=constants, registry=registry, limits=limits)


def resolve(
    source: str | bytes,
    input_shape: ShapeArgument = None,
    output_shape: ShapeArgument = None,
    *,
    dtype: DTypeArgument = None,
    input_dtype: DTypeArgument = None,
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
        constants: Values for names in the config. They override its top-level assignments. A module, a
            module class, a function, a plan or a model can be called by its name, like a layer.
        registry: The operators and providers to use; the built-in ones by default.
        limits: Overrides such as `{"max_nodes": 100_000}`.
    """
    declared = Declared(input_shape, output_shape, dtype, input_dtype)
    return plan_of(analyze_with(source, Flags(), declared, constants=constants, registry=registry, limits=limits))


def resolve_file(
    path: str | os.PathLike[str], input_shape: ShapeArgument = None, output_shape: ShapeArgument = None, **options: Any
) -> ResolvedPlan:
    """Resolve a `.hndl` file, with the options of `resolve`. With a `# hndl: -i B,3,32,32` header it needs none."""
    return resolve(read_file(path, Limits.of(options.get("limits"))), input_shape, output_shape, **options)


def resolve_callable(
    function: Callable[..., Any],
    input_shape: ShapeArgument = None,
    output_shape: ShapeArgument = None,
    *,
    dtype: DTypeArgument = None,
    input_dtype: DTypeArgument = None,
    constants: Mapping[str, Any] | None = None,
    registry: Registry | None = None,
    limits: Mapping[str, int] | None = None,
) -> ResolvedPlan:
    """Resolve a Python function that calls `ops`. It gives the same plan as the same calls written as a config.

    >>> from hndl import ops
    >>> resolve_callable(lambda x: ops.linear(x, 8), input_shape=("B", 4)) == resolve("linear(8)", ("B", 4))
    True

    The function is called once, with a stand-in for each input. It returns the output, a mapping of named outputs,
    or nothing for the current tensor. `constants` names modules, functions and networks, to call as `ops.name(h)`.
    """
    _, registry = supply(constants, registry_or_default(registry))
    bounds = Limits.of(limits)
    contract = make_contract(input_shape, output_shape, dtype, input_dtype, registry, bounds)
    graph = capture(function, contract, registry, bounds, _solver_for(registry, bounds))
    return plan_of(_analysis(graph, None, {}, registry, bounds))


def analyze_with(
    text: str | bytes,
    flags: Flags,
    declared: Declared = NOTHING_DECLARED,
    *,
    constants: Mapping[str, Any] | None = None,
    registry: Registry | None = None,
    limits: Mapping[str, int] | None = None,
    watch: Watch | None = None,
    is_file: bool = False,
    variables: Mapping[str, object] = FrozenDict(),
    unsaved: Mapping[Path, str] = FrozenDict(),
    unknowns: Unknowns = NO_UNKNOWNS,
) -> Analysis:
    """`analyze` under a cell's flags, or a command's.

    What is `declared` wins over the flags, which win over the source's header.
    `is_file` says that the config is a file of its own, with no Python or cell around it for advice to refer to.
    `variables` are a notebook's, among which an import looks for a cell of definitions.
    `unsaved` and `unknowns` are an editor's: the files that it has open, and what it cannot know without running code.
    """
    venue: Venue = "cell" if flags.span else "python"
    if is_file:
        venue = "file"
    try:
        constants, registry = supply(constants, registry_or_default(registry))
        bounds = Limits.of(limits)
        source = Source(text, bounds)
        header = header_flags(source)
        contract = replace(merged_contract(declared, (flags, header), registry, bounds), unknowns=unknowns)
        values = make_constants(constants, contract, registry)
        library = Library(source, bounds, variables, unsaved)
        graph = lower(source, contract, values, registry, bounds, library, _solver_for(registry, bounds), watch)
        output_flags = None
        if declared.output_shape is None:
            output_flags = next((layer for layer in (flags, header) if layer.outputs), None)
        analysis = _analysis(graph, source, values, registry, bounds, library, output_flags)
        declares_nothing = not any([*contract.inputs.values(), *contract.outputs.values()])
        if venue != "python" and graph.definitions and declares_nothing:
            analysis = replace(analysis, diagnostics=tuple(graph.diagnostics), definitions=graph.definitions)
    except HNDLError as error:
        analysis = failed(error, text if isinstance(text, str) else None)
    if analysis.plan:
        return analysis
    return replace(analysis, diagnostics=tuple(reworded(diagnostic, venue) for diagnostic in analysis.diagnostics))


def failed(error: HNDLError, source: str | None = None) -> Analysis:
    """The analysis of something that went wrong before any node was made."""
    return Analysis((), (), (), "float32", (), error.diagnostics, source, Registry.builtins())


def plan_of(analysis: Analysis) -> ResolvedPlan:
    """The plan, after issuing the analysis's warnings. Its errors are raised."""
    if analysis.plan is None:
        raise HNDLError.of(analysis.diagnostics)
    for diagnostic in analysis.diagnostics:
        warn_caller(str(diagnostic))
    return analysis.plan


def _solver_for(registry: Registry, limits: Limits) -> Callable[[Graph], GrowingSolver]:
    return functools.partial(GrowingSolver, registry=registry, limits=limits)


def _analysis(
    graph: Graph,
    source: Source | None,
    constants: Mapping[str, Any],
    registry: Registry,
    limits: Limits,
    library: Library | None = None,
    output_flags: Flags | None = None,
) -> Analysis:
    """Solve a graph, and find the fixes for its problems."""

    def rerun(original: Graph, text: str | None, contract: Contract) -> tuple[Solution, Source | None]:
        if text is None:
            return solve(replace(original, contract=contract), registry, limits), None
        edited = Source(text, limits)
        assert library
        variant = lower(edited, contract, constants, registry, limits, library, _solver_for(registry, limits))
        return solve(variant, registry, limits), edited

    solution = solve(graph, registry, limits)
    finished = FixSearch(Trials(solution, source, rerun), output_flags).diagnostics()
    for problem, diagnostic in zip(solution.problems, finished):
        problem.diagnostic = diagnostic
    plan = None if solution.errors else ResolvedPlan.of(solution, registry, limits)
    if plan and constants:
        plan = replace(plan, constants=FrozenDict(plain_constants(constants)))
    return Analysis(
        inputs=solution.inputs,
        outputs=solution.outputs,
        nodes=solution.nodes,
        dtype=graph.contract.dtype,
        requirements=solution.conditions,
        diagnostics=tuple(finished),
        source=graph.source,
        registry=registry,
        plan=plan,
        _solution=solution,
    )
