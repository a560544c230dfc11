"""What a probe examines: a module, and the description that names its nodes. The rest of the probe knows no plan."""

from __future__ import annotations

import copy
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field, replace

import torch
from torch import nn

from ...description import Description
from ...graph import Options
from ...plan.to_graph import operator_of
from ...registry import Registry
from ...values import FrozenDict
from ..describe import describe
from ..model import Model, built_state
from .sites import Site, Watched


def _as_a_model_returns(outputs: Mapping[str, torch.Tensor]) -> object:
    return outputs if len(outputs) > 1 else next(iter(outputs.values()))


@dataclass(frozen=True, kw_only=True)
class Subject:
    module: nn.Module
    """It takes the description's inputs by name."""
    description: Description
    layers: Mapping[str, nn.Module]
    """The submodule that each node calls, by the node's id."""
    device: torch.device
    known: Container[str] = ()
    """The nodes whose code is HNDL's own. Of the others, less is assumed."""
    checkpoints: Container[str] = ()
    """The nodes that someone has trained already."""
    options: Mapping[str, Options] = field(default_factory=FrozenDict)
    """What the author chose with `init`, `tie` and `trainable`, so that a remedy can refer to it."""
    sites: Mapping[Site, Watched] = field(default_factory=FrozenDict)
    """For a module that was traced, where its nodes run. It has no config, and is a copy already."""
    originals: tuple[torch.Tensor, ...] = ()
    """For a copy, the user's own parameter that each of its parameters stands for."""
    as_returned: Callable[[Mapping[str, torch.Tensor]], object] = _as_a_model_returns
    """Puts the outputs, by name, into the form that the user's loss expects."""

    @classmethod
    def of(cls, model: Model) -> Subject:
        plan = model.plan
        state = built_state(model)
        operators = {node.id: operator_of(node, plan.registry) for node in plan.nodes}
        return cls(
            module=model,
            description=describe(plan, state, macs=False, details=False),
            layers=state.modules,
            device=state.device,
            known={node for node, operator in operators.items() if Registry.is_builtin(operator)},
            checkpoints={node for node, operator in operators.items() if operator.traced},
            options={node.id: node.options for node in plan.nodes},
        )

    def copy(self) -> Subject:
        """Any layer may write to its state in a pass, so only running a copy leaves the module certainly as it was."""
        if self.sites:
            return self
        # deepcopy refuses a tensor that is part of a graph, such as an activation that a layer has kept.
        copies: dict[int, object] = {
            id(value): value.detach()
            for module in self.module.modules()
            for value in vars(module).values()
            if isinstance(value, torch.Tensor) and not value.is_leaf
        }
        module, layers = copy.deepcopy((self.module, dict(self.layers)), copies)
        return replace(self, module=module, layers=layers, originals=tuple(self.module.parameters()))
