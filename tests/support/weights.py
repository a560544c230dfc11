"""For the tests of loading weights."""

import pytest
import torch

from hndl import HNDLError
from hndl.torch import load_weights


@torch.no_grad()
def scrambled(module):
    """In eval mode, with no two norms or biases alike, so that any mix-up changes the output."""
    for name, tensor in module.state_dict().items():
        if not tensor.is_floating_point() or name.endswith(("_u", "_v", "mask")):
            continue
        if tensor.squeeze().dim() <= 1:
            tensor.uniform_(*((-0.3, 0.3) if name.endswith(("bias", "mean")) else (0.5, 1.5)))
        else:
            tensor.normal_(0, tensor[0].numel() ** -0.5)
    return module.eval()


def by_name(module):
    """Its state dict in the order of a safetensors file."""
    return dict(sorted(module.state_dict().items()))


both_ways = pytest.mark.parametrize("form", [lambda module: module, by_name], ids=["module", "state dict"])


@torch.no_grad()
def assert_same(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=2e-5 * theirs.abs().max())


def refusal(model, source, code="E_WEIGHTS", **options):
    """The error's text, once it is checked that the model is as it was."""
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    with pytest.raises(HNDLError) as caught:
        load_weights(model, source, **options)
    assert caught.value.code == code
    assert caught.value.diagnostics[0].remedies
    torch.testing.assert_close(dict(model.state_dict()), before, rtol=0, atol=0)
    return str(caught.value)
