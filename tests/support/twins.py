"""Give a model the weights of the same network from another library, and compare the two."""

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode


def weights(*modules):
    """The parameters and batch statistics of some modules, in order. A shared one comes once."""
    tensors = (tensor for module in modules for tensor in module.state_dict(keep_vars=True).values())
    return [tensor.data for tensor in dict.fromkeys(tensors) if tensor.is_floating_point()]


@torch.no_grad()
def shake(model):
    """Move the values that start as constants or next to zero, and would hide a mistake."""
    for name, tensor in model.state_dict().items():
        if "bias_table" in name:
            tensor.normal_()
        elif tensor.is_floating_point() and tensor.ndim == 1:
            is_scale = name.endswith(("weight", "running_var"))
            tensor.uniform_(*((0.5, 1.5) if is_scale else (-0.1, 0.1)))
    return model


def fill(model, tensors):
    for ours, theirs in zip(weights(model), tensors, strict=True):
        assert ours.squeeze().shape == theirs.squeeze().shape  # a linear layer may stand for a 1 × 1 convolution
        ours.copy_(theirs.view_as(ours))


def seeded(model, *inputs):
    """The model's result, with the same random draws at each call."""
    torch.manual_seed(1)
    return model(*inputs)


def assert_same(result, wanted):
    torch.testing.assert_close(result, wanted, rtol=0, atol=1e-4 * wanted.abs().max().item())


def dropout_rates(model):
    return [module.p for module in model.modules() if isinstance(module, nn.Dropout) and module.p]


def parameter_count(model):
    return sum(parameter.numel() for parameter in model.parameters())


def macs(model, *inputs):
    with FlopCounterMode(display=False) as counter:
        model(*inputs)
    return counter.get_total_flops() // 2
