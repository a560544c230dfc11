"""`parameter_counts`: the number of parameters of each node."""

from __future__ import annotations

from torch import nn

from ..errors import HNDLError
from ..plan.network import Network
from ..registry import Registry
from .costs import weights_as_built
from .model import Model, module_of
from .state.survey import Survey
from .wrappers import inside_wrappers


def parameter_counts(plan: Network | nn.Module, registry: Registry | None = None) -> dict[str, int]:
    """The number of parameters of each node of a plan or model, by id. A shared parameter counts once.

    >>> from hndl import resolve
    >>> parameter_counts(resolve("linear(8); relu()", input_shape=("B", 4)))
    {'n0': 40, 'n1': 0}

    Args:
        plan: A plan, or a model, whose parameters are counted as they are now.
        registry: Needed only for a pickled plan with custom operators or providers.
    """
    network = getattr(plan, "plan", plan)
    if not isinstance(network, Network):
        message = f"parameter_counts takes a plan or a model, not a {type(network).__name__}"
        raise HNDLError("E_ARGUMENT", message, help="pass what resolve or network returns")
    model = inside_wrappers(plan)
    if isinstance(model, Model):
        owned = weights_as_built(network, {node.id: module_of(model, node) for node in network.nodes})
    else:
        survey = Survey.sound(network, registry or network.registry)
        owned = [survey.weights(node) for node in network.nodes]
    return {node.id: weights.parameters or 0 for node, weights in zip(network.nodes, owned)}
