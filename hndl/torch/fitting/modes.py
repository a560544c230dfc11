"""Training and eval mode during a run."""

from __future__ import annotations

from torch import nn


def set_mode(model: nn.Module, *, is_training: bool, held: list[nn.Module]) -> None:
    model.train(is_training)
    for part in held:
        part.eval()


def held_in_eval(model: nn.Module) -> list[nn.Module]:
    """The outermost parts that the user has both frozen and put into eval mode. `train()` would undo the latter."""
    parameters = list(model.parameters())
    if parameters and not model.training and not any(parameter.requires_grad for parameter in parameters):
        return [model]
    return [part for child in model.children() for part in held_in_eval(child)]


def has_training_batch_norm(model: nn.Module) -> bool:
    return any(isinstance(part, nn.modules.batchnorm._BatchNorm) and part.training for part in model.modules())
