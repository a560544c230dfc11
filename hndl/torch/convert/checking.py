"""Build a config with the module's weights, and compare what it computes with the recorded runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch

from ...plan import ResolvedPlan
from ...tracing.flow import Scope, Value, values_in
from ...tracing.meta import Uninitialized
from ...tracing.recorder import ModuleCall, Recorder
from ...tracing.tensors import all_tensors
from ..building import build
from ..model import Model, module_of
from .draws import repeatable
from .observing import Run, is_pytorch_class, sample_of
from .runs import Runs
from .steps import Failure, Network, Step, Weight, Wire
from .subject import Subject

_TOLERANCE = 1e-3
"""Of a tensor's largest value. The order of a sum may differ, and a deep network in training mode magnifies that."""
_HUGE = 1e30
_TINY = 1e-16


def build_empty(plan: ResolvedPlan, device: torch.device) -> Model:
    """Its weights are not drawn, since `fill` replaces them all."""
    with Uninitialized():
        return build(plan, device, initialization_seed=0)


def fill(model: Model, steps: Sequence[Step], state: Mapping[str, torch.Tensor]) -> None:
    """Copy in the weights and the tables."""
    with torch.no_grad():
        for node, step in zip(model.plan.nodes, steps):
            own = module_of(model, node).state_dict(keep_vars=True)
            for name, weight in step.weights.items():
                own[name].copy_(part_of(state[weight.path], weight).reshape(own[name].shape))
            if step.table is not None:
                own["table"].copy_(step.table.reshape(own["table"].shape))


def part_of(tensor: torch.Tensor, weight: Weight) -> torch.Tensor:
    tensor = tensor.T if weight.transposed else tensor
    return tensor[slice(*weight.rows)] if weight.rows else tensor


def first_difference(model: Model, network: Network, subject: Subject, runs: Runs) -> Failure | None:
    """Make the three runs again, in their order, and blame the first step whose result differs."""
    for run, matches in ((runs.small, runs.in_small), (runs.large, None), (runs.eval, runs.in_eval)):
        if failure := _Comparison(model, network, runs, run, matches).failure(subject):
            return failure
    return None


class _Comparison:
    """`matches` has the like in `run` of each value of the translated run, and is `None` for that run itself."""

    def __init__(
        self, model: Model, network: Network, runs: Runs, run: Run, matches: Mapping[Value, Value] | None
    ) -> None:
        self.model = model
        self.network = network
        self.runs = runs
        self.run = run
        self.matches = matches
        self.position = 0
        self.differing: Step | None = None

    def failure(self, subject: Subject) -> Failure | None:
        mode = "training" if self.run.is_training else "eval mode"
        tensors = list(dict.fromkeys(all_tensors(tuple(subject.inputs(self.run.batch)))))
        nodes = {node.id: module_of(self.model, node) for node in self.model.plan.nodes}
        self.model.train(self.run.is_training)
        try:
            with repeatable(), torch.no_grad(), Recorder(nodes, after=self._compare_step, keep_values=False):
                result = self.model(*tensors)
        except Exception as error:
            step = self.differing or self.network.steps[min(self.position, len(self.network.steps) - 1)]
            return Failure(culprit(step), f"fails with {type(error).__name__} when it is written as a config")
        reason = f"gives another result in {mode} when it is written as a config"
        if self.differing:
            return Failure(culprit(self.differing, in_eval=not self.run.is_training), reason)
        expected = values_in(self.run.flow.root.result)
        if not all(
            is_close(sample_of(tensor), self.run.samples.get(value))
            for tensor, value in zip(all_tensors(result), expected)
        ):
            return Failure(self.runs.large.flow.root, reason)
        return None

    def _compare_step(self, call: ModuleCall) -> None:
        if call.parent is not None:
            return
        step = self.network.steps[self.position]
        self.position += 1
        with torch._C._DisableTorchDispatch():
            for wire, tensor in zip(step.outputs, all_tensors(call.output)):
                if self.differing is None and not self._agrees(wire, tensor):
                    self.differing = step

    def _agrees(self, wire: Wire, tensor: torch.Tensor) -> bool:
        if wire.traced is None:
            return True
        value = wire.traced.value if self.matches is None else self.matches.get(wire.traced.value)
        if value not in self.run.samples or value is None:
            return True
        tensor = tensor[0] if wire.traced.batch_axis is None else tensor.movedim(0, wire.traced.batch_axis)
        return tensor.shape == value.shape and is_close(sample_of(tensor), self.run.samples[value])


def is_close(found: torch.Tensor, expected: torch.Tensor | None) -> bool:
    if expected is None or found.shape != expected.shape:
        return False
    # A mask's minus infinity is the largest number of the dtype in a config.
    found, expected = (torch.nan_to_num(each, nan=-1234.5).clamp(-_HUGE, _HUGE) for each in (found, expected))
    ordinary = expected.abs() < _HUGE
    scale = float((expected.abs() * ordinary).max()) if expected.numel() else 0.0
    return bool(((found - expected).abs() <= _TOLERANCE * scale + _TINY).all())


def culprit(step: Step, in_eval: bool = False) -> Scope:
    """The call to keep. In eval mode only the results of calls are compared, so the cause may lie just before one."""
    scope = step.called or step.scope
    if in_eval and not step.called:
        return next(outer for outer in scope.lineage() if not is_pytorch_class(outer.module) or outer.parent is None)
    return scope
