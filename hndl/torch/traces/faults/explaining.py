"""Find the check that explains a failed run."""

from __future__ import annotations

from torch import nn
from torch.nn.modules.batchnorm import _NormBase

from ....tracing.flow import Flow, Scope
from ..recording import TraceRecorder
from ..rows import failing_scope
from . import layers, sequences, shapes
from .calls import call_fault
from .fault import Fault, Scene, Setting, Tensor

_RANKS = {"1d": "[B, C] or [B, C, L]", "2d": "[B, C, H, W]", "3d": "[B, C, D, H, W]"}


def has_known_cause(recorder: TraceRecorder) -> bool:
    """Whether the run failed for a reason that values could not change."""
    return find_fault(recorder.flow, Scene(id_ranges=recorder.id_ranges)) is not None


def find_fault(flow: Flow, scene: Scene) -> Fault | None:
    scope = failing_scope(flow)
    operation = flow.failed_operation
    if scope is None or (
        operation and not isinstance(operation.error, layers.Refused) and _lacks_values(operation.error)
    ):
        return None
    if fault := _of_module(scope, scene):
        return fault
    for checks in (shapes.CHECKS, sequences.CHECKS, layers.CHECKS) if operation else ():
        if operation and (check := checks.get(operation.name)) and (fault := check(operation, scene)):
            return fault
    return call_fault(flow, scope, scene)


def _lacks_values(error: Exception | None) -> bool:
    return "meta" in str(error).lower()


def _of_module(scope: Scope, scene: Scene) -> Fault | None:
    """These layers check their inputs in Python, before any operation."""
    module = scope.module
    if isinstance(module, nn.MultiheadAttention):
        return sequences.multi_head_attention(scope, scene)
    if isinstance(module, nn.RNNBase | nn.RNNCellBase):
        return sequences.recurrent(scope, scene)
    if isinstance(module, _NormBase) and scope.inputs:
        return _normalization(scope, module, scene)
    return None


def _normalization(scope: Scope, module: _NormBase, scene: Scene) -> Fault | None:
    x = scope.inputs[0]
    names = [base.__name__ for base in type(module).__mro__ if base.__name__[-2:] in _RANKS]
    try:
        module._check_input_dim(_Ranked(len(x.shape)))
    except (ValueError, NotImplementedError):
        if not names:
            return None
        family = names[-1][:-2]
        message = f"{scene.layer} takes {_RANKS[names[-1][-2:]]}, but gets {scene.shape(x)}"
        remedy = f"use nn.{family}{min(3, max(1, len(x.shape) - 2))}d for this input"
        return Fault("E_CONSTRAINT", message, (Tensor(x),), remedy if len(x.shape) > 1 else "add an axis for the batch")
    if not scope.steps and len(x.shape) > 1 and x.shape[1] != module.num_features:
        return layers.channels_fault(x, module.num_features, Setting(scope, "num_features"), scene)
    return None


class _Ranked:
    """All that a norm's own check of the rank asks of a tensor."""

    def __init__(self, rank: int) -> None:
        self.ndim = rank

    def dim(self) -> int:
        return self.ndim
