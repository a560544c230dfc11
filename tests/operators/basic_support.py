"""Helpers for the tests of the activations, arithmetic, shape, token and recurrent operators."""

import pytest
import torch

from hndl import HNDLError, analyze, resolve
from hndl.torch import network


def refusal(source, input_shape, output_shape=None, **options):
    with pytest.raises(HNDLError) as caught:
        resolve(source, input_shape, output_shape, **options)
    return caught.value


def check_refusal(source, input_shape, code, *texts, output_shape=None, **options):
    error = refusal(source, input_shape, output_shape, **options)
    assert error.code == code, error
    assert all(text in str(error) for text in texts), error


def repaired(source, input_shape, output_shape=None, **options):
    """The source after the first edit that is offered for its one problem."""
    (problem,) = analyze(source, input_shape, output_shape, **options).diagnostics
    return next(fix for fix in problem.fixes if fix.edits).apply(source)


def shaken(source, input_shape, device, **options):
    """A model whose parameters have left their starting values, which are often 0 or 1."""
    model = network(source, input_shape=input_shape, device=device, **options)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    return model


def random_sizes(rng, least=1, most=4):
    """The sizes after the batch."""
    return tuple(rng.randint(1, 6) for _ in range(rng.randint(least, most)))


def assert_agree(model, expected, *inputs):
    """Compare outputs, and the gradients of the inputs and of the model's parameters."""
    found = []
    for function in (model, expected):
        given = [tensor.clone().requires_grad_(tensor.is_floating_point()) for tensor in inputs]
        out = function(*given)
        weights = torch.arange(out.numel(), device=out.device).cos().view(out.shape)
        leaves = [tensor for tensor in (*given, *model.parameters()) if tensor.requires_grad]
        found.append((out, torch.autograd.grad((out * weights).sum(), leaves, materialize_grads=True)))
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)


def padded_batch(width, device, filler=torch.nan):
    """Rows with no padding, padding on the right, the left and both sides, gaps, one real token, and none."""
    rows = ["111111", "111000", "000111", "011100", "101001", "000010", "000000"]
    mask = torch.tensor([[flag == "1" for flag in row] for row in rows], device=device)
    return torch.randn(*mask.shape, width, device=device).masked_fill(~mask[..., None], filler), mask
