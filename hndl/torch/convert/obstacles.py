"""Find the module calls that do something which no list of layers can, whatever their operations are."""

from __future__ import annotations

import collections
from collections.abc import Collection, Iterator, Mapping

import torch
from torch import nn

from ...text import listing
from ...tracing.flow import Operation, Scope, Value
from .observing import Kind, Run, operands_of
from .runs import Runs, varying_operations
from .steps import Failure
from .views import COPIES, VIEWS

_HIDDEN_WRITE = "changes a tensor in place without autograd seeing it"
_BACKWARD_HOOKS = ("_backward_hooks", "_backward_pre_hooks")


def obstacles(runs: Runs, state: Mapping[str, torch.Tensor]) -> Iterator[Failure]:
    """Each names a call of the translated run. `state` has the user's own tensors, by path."""
    for operation in runs.large.flow.operations:
        if any(value.source == "parameter" and state[value.name]._backward_hooks for value in operation.inputs):
            yield Failure(operation.scope, "has a hook on a parameter's gradient")
    for scope in runs.large.flow.scopes:
        if any(vars(scope.module).get(name) for name in _BACKWARD_HOOKS):
            yield Failure(scope, "has a backward hook")
        if _may_skip_padding(scope):
            yield Failure(scope, "zeroes its padding in eval mode, unless it is made with enable_nested_tensor=False")
        yield from _differences_in_batch(scope, runs)
        yield from _differences_in_mode(scope, runs)

    from_eval = {theirs: ours for ours, theirs in runs.scopes_in_eval.items()}
    for run in (runs.large, runs.eval):
        for failure in _side_effects(run):
            if run is runs.large:
                yield failure
            else:
                scope = next(from_eval[scope] for scope in failure.scope.lineage() if scope in from_eval)
                yield failure._replace(scope=scope)


def _may_skip_padding(scope: Scope) -> bool:
    """PyTorch takes that path only while nothing watches it, so no recorded run shows it."""
    if not isinstance(scope.module, nn.TransformerEncoder) or not getattr(scope.module, "use_nested_tensor", False):
        return False
    given = dict(zip(("src", "mask", "src_key_padding_mask"), scope.args)) | dict(scope.kwargs)
    return given.get("src_key_padding_mask") is not None and given.get("mask") is None


def _side_effects(run: Run) -> Iterator[Failure]:
    for scope in run.draws_outside_pytorch:
        yield Failure(scope, "draws random numbers outside PyTorch")
    for scope in run.watches_gradients:
        yield Failure(scope, "puts a hook on a tensor's gradient")
    for scope in run.assigns_data:
        yield Failure(scope, _HIDDEN_WRITE)
    for scope in run.replaces_buffers:
        yield Failure(scope, "changes its own buffers as it runs")
    for operation in run.flow.operations:
        kind = max((run.kinds[value] for value in operands_of(operation)), default=Kind.FIXED)
        if not operation.outputs and kind != Kind.FIXED:
            what = "a random draw" if kind == Kind.RANDOM else "a tensor's values"
            yield Failure(operation.scope, f"lets Python decide on {what}", operation)
        if operation.has_custom_backward and kind != Kind.FIXED:
            yield Failure(operation.scope, "calls an autograd function, which has its own backward pass", operation)
        if operation.in_place and (written := _written_state(operation)):
            yield Failure(operation.scope, f"changes {written.name.rpartition('.')[2]} as it runs", operation)
        elif operation.in_place and kind != Kind.FIXED and _is_hidden_from_autograd(operation):
            yield Failure(operation.scope, _HIDDEN_WRITE, operation)


def _is_hidden_from_autograd(write: Operation) -> bool:
    """Whether it changes a tensor's values but not its gradient, as `h.data.clamp_(0, 1)` does."""
    if write.has_custom_backward or write.name in ("batch_norm", "instance_norm"):
        return False
    source = write.inputs[0].producer
    while source and (source.in_place or source.name in (*VIEWS, "getitem")):
        source = source.inputs[0].producer
    if source is None:
        return not write.grad_enabled
    return source.name in ("data", "detach") or (source.grad_enabled and not write.grad_enabled)


def _written_state(operation: Operation) -> Value | None:
    """The parameter or buffer that an operation in place writes to. A batch norm's are part of the layer."""
    if operation.name in ("batch_norm", "instance_norm"):
        return None
    value = operation.argument(1, "weight") if operation.name == "embedding" else operation.inputs[0]
    while value.producer and (value.producer.in_place or value.producer.name in (*VIEWS, "data", "getitem", "detach")):
        value = value.producer.inputs[0]
    is_state = value.source in ("parameter", "buffer", "attribute")
    return value if is_state and not value.name.endswith("num_batches_tracked") else None


def _differences_in_batch(scope: Scope, runs: Runs) -> Iterator[Failure]:
    other = runs.scopes_in_small.get(scope)
    if other is None:
        return  # the call around it differs
    reason = "does other things at another batch size, or on its next call"
    if _children(scope, runs.large) != _children(other, runs.small):
        yield Failure(scope, reason)
    for operation in varying_operations(scope, runs.large):
        like = runs.operations_in_small.get(operation)
        if like is None or _floats(operation) != _floats(like):
            yield Failure(scope, reason, operation)


def _floats(operation: Operation) -> list[float]:
    return [item for item in (*operation.args, *operation.kwargs.values()) if isinstance(item, float) and item == item]


def _differences_in_mode(scope: Scope, runs: Runs) -> Iterator[Failure]:
    """Comparing values would miss a branch that happens to change nothing in the example, as a `clamp` may."""
    other = runs.scopes_in_eval.get(scope)
    if other is None:
        return
    # What draws in training may do nothing in eval mode, or not be called at all.
    dropping = {child.path for child in scope.steps if isinstance(child, Scope) and _only_drops(child, runs.large)}
    training = _work(scope, runs.large, dropping)
    evaluating = _work(other, runs.eval, dropping)
    if _draws(scope, runs.large):
        training &= evaluating  # the rest is what it does with its draws
    for mode, extra in (("training", training - evaluating), ("eval mode", evaluating - training)):
        if extra:
            yield Failure(scope, f"runs {listing(list(extra), most=3)} only in {mode}")


def _work(scope: Scope, run: Run, left_out: Collection[str]) -> collections.Counter[str]:
    """What a call does to its data. Dropout may be called in one mode only, as may what merely rearranges."""
    names = [
        operation.name.removeprefix("i") if operation.in_place and operation.name != "instance_norm" else operation.name
        for operation in varying_operations(scope, run)
        if _gives_data(operation, run) and operation.name not in (*VIEWS, *COPIES) and "dropout" not in operation.name
    ]
    return collections.Counter(names + [path for path in _children(scope, run) if path not in left_out])


def _children(scope: Scope, run: Run) -> list[str]:
    """The paths of the calls inside it that work on data."""
    children = [child for child in scope.steps if isinstance(child, Scope)]
    return [child.path for child in children if _gives_data(child, run)]


def _only_drops(scope: Scope, run: Run) -> bool:
    return _draws(scope, run) or all("dropout" in operation.name for operation in scope.operations())


def _draws(scope: Scope, run: Run) -> bool:
    return any(run.kinds[value] == Kind.RANDOM for each in varying_operations(scope, run) for value in each.outputs)


def _gives_data(step: Operation | Scope, run: Run) -> bool:
    """Whether the module's results depend on data that it gives, or that it writes into another tensor."""
    writes = isinstance(step, Operation) and step.in_place
    return any(run.kinds[value] == Kind.DATA and (writes or value in run.needed) for value in step.outputs)
