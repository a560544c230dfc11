"""`build` and `network`: check a plan's size on the meta device, then construct it where it will run."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch

from ..api import resolve, resolve_callable
from ..errors import HNDLError
from ..isolation.randomness import seeded
from ..language.contract import DTypeArgument, ShapeArgument
from ..language.flags import header_flags
from ..language.source import Source, read_file
from ..limits import Limits
from ..plan import ResolvedPlan
from ..registry import Registry, keeping_supplied, registry_or_default
from ..supplying import supply
from ..tracing.meta import META, meta_copy
from .memory import allocating
from .model import Model
from .runtime.recompute import Recompute, stretches
from .state.devices import DeviceLike, check_seed, choose_device
from .state.initialization import initialized, refresh_estimates, replaces_weights
from .state.inventory import inventory_of
from .state.options import apply_arrangement, arrange
from .state.survey import Survey
from .state.users_modules import beside_users_modules, borrowed_modules, check_borrowed, check_places, modules_in_use
from .weights.flag import load_from_header


def build(
    plan: ResolvedPlan,
    device: DeviceLike = None,
    *,
    initialization_seed: int | None = None,
    registry: Registry | None = None,
    limits: Mapping[str, int] | None = None,
    recompute: Recompute = False,
    constants: Mapping[str, Any] | None = None,
) -> Model:
    """Build a plan into a PyTorch model.

    >>> from hndl import resolve
    >>> build(resolve("linear(8)", input_shape=("B", 4)), "cpu")(torch.zeros(2, 4)).shape
    torch.Size([2, 8])

    Args:
        plan: What `resolve` returned.
        device: `None` is PyTorch's default; `"auto"` takes CUDA, then MPS, then the CPU.
        initialization_seed: Makes the weights repeatable on a kind of device, and leaves your random state alone.
        registry: Needed only for a pickled plan with custom operators or providers; others remember theirs.
        limits: Replaces the limits that the plan was resolved with.
        recompute: Activation checkpointing. `True` takes each pass of a loop and each call of a block; or name nodes
            and blocks, with `*` as a wildcard.
        constants: Needed only for a pickled plan that calls your own modules or functions.
    """
    if not isinstance(plan, ResolvedPlan):
        message = f"build takes a plan, not a {type(plan).__name__}"
        raise HNDLError("E_ARGUMENT", message, help="pass what resolve returns; network() takes a config's text")
    if registry is not None:
        plan = replace(plan, registry=keeping_supplied(plan.registry, registry_or_default(registry)))
    if constants is not None:
        plan = replace(plan, registry=supply(constants, plan.registry)[1])
    if limits is not None:
        plan = replace(plan, limits=Limits.of(limits))
    target = choose_device(beside_users_modules(plan, device))
    check_places(plan, target)
    seed = check_seed(initialization_seed)
    repeated = stretches(plan, recompute)
    check_borrowed(plan, check_on_meta(plan, target))

    in_use = modules_in_use(plan)
    modules = borrowed_modules(plan)
    untouched = {node_id for node_id in modules if plan._borrowed[node_id].keeps_flags}
    with seeded(seed):
        for node in plan.nodes:
            if node.options.share:
                modules[node.id] = modules[node.options.share]
                continue
            if node.id not in modules:
                with allocating(plan, target, node, modules):
                    modules[node.id] = initialized(node, plan, target)
            if node.id in in_use and target == META:
                modules[node.id] = meta_copy(modules[node.id])
    inventories = {node_id: inventory_of(module) for node_id, module in modules.items()}
    arrangement = arrange(plan.nodes, inventories, plan.registry)
    if arrangement.problems:
        raise HNDLError.of(arrangement.problems)
    apply_arrangement(arrangement, modules, untouched)
    for node in filter(replaces_weights, plan.nodes):
        if node.id not in plan._borrowed:
            refresh_estimates(modules[node.id])
    return Model(plan, modules, target, repeated, in_use=in_use)


def check_on_meta(plan: ResolvedPlan, target: torch.device) -> Survey:
    """Refuse a plan that cannot be built, or is too large, before anything is allocated."""
    survey = Survey.sound(plan, plan.registry)
    sizes = [survey.state_bytes(node) for node in plan.nodes]
    if sum(sizes) > plan.limits.max_state_bytes and target != META:
        largest = plan.nodes[sizes.index(max(sizes))]
        what = f"the model would take {sum(sizes):,} bytes, {max(sizes):,} of them in {largest.op} ({largest.id})"
        raise plan.limits.exceeded("max_state_bytes", what, largest.span)
    return survey


def network(
    source: str | bytes,
    input_shape: ShapeArgument = None,
    output_shape: ShapeArgument = None,
    *,
    dtype: DTypeArgument = None,
    input_dtype: DTypeArgument = None,
    constants: Mapping[str, Any] | None = None,
    registry: Registry | None = None,
    limits: Mapping[str, int] | None = None,
    device: DeviceLike = None,
    initialization_seed: int | None = None,
    recompute: Recompute = False,
) -> Model:
    """Resolve a config and build it, with the arguments of `resolve` and `build`.

    >>> model = network("linear(64); relu(); linear()", input_shape=("B", 40), output_shape=("B", 7))
    >>> model(torch.zeros(5, 40)).shape
    torch.Size([5, 7])

    A `# hndl:` header's `--device` and `--seed` apply where those arguments are not passed, and its
    `--weights` are loaded.
    """
    plan = resolve(
        source,
        input_shape,
        output_shape,
        dtype=dtype,
        input_dtype=input_dtype,
        constants=constants,
        registry=registry,
        limits=limits,
    )
    config = Source(source, plan.limits)
    header = header_flags(config)
    if device is None:
        device = header.device
    if initialization_seed is None:
        initialization_seed = header.seed
    model = build(plan, device, initialization_seed=initialization_seed, recompute=recompute)
    load_from_header(model, header, config.path)
    return model


def network_file(
    path: str | os.PathLike[str], input_shape: ShapeArgument = None, output_shape: ShapeArgument = None, **options: Any
) -> Model:
    """Build a `.hndl` file, with the options of `network`."""
    return network(read_file(path, Limits.of(options.get("limits"))), input_shape, output_shape, **options)


def network_from_callable(
    function: Callable[..., Any],
    input_shape: ShapeArgument = None,
    output_shape: ShapeArgument = None,
    *,
    device: DeviceLike = None,
    initialization_seed: int | None = None,
    recompute: Recompute = False,
    **options: Any,
) -> Model:
    """Build a Python function that calls `ops`, with the options of `resolve_callable` and `build`."""
    plan = resolve_callable(function, input_shape, output_shape, **options)
    return build(plan, device, initialization_seed=initialization_seed, recompute=recompute)
